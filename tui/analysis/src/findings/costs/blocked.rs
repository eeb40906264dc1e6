//! The finding `blocked`: the launching thread waits for a file, a socket, a lock, a sleep or
//! another thread.

use std::collections::BTreeMap;
use std::sync::Arc;

use trace::StackEntry;
use wire::stack::ThreadState;

use super::host::{keeps_waiting, try_host_time};
use super::trial::{Suspect, Trial, charge};
use crate::model::{Activity, HostCost, Share};
use crate::units::percent;

/// So many of the lines that block are tried.
const MAX_BLOCKED_LINES: usize = 3;

fn is_blocking(share: &Share) -> bool {
    matches!(share.activity, Activity::Blocked(_) | Activity::SavingFiles)
}

/// Reports each of the lines at which the launching thread waits most for something else than the
/// GPU.
pub fn blocked(trial: Trial<'_>) -> Vec<Suspect<'_>> {
    let all = trial.model.host_cost(is_blocking);
    let places = all.places(trial.names, |_| true).ranked(trial.names);
    let mut operations = Vec::new();
    for place in places.iter().take(MAX_BLOCKED_LINES) {
        let operation = Operation::at(trial, place.stack.location());
        if !operations.contains(&operation) {
            operations.push(operation);
        }
    }
    let suspects = operations.into_iter();
    suspects
        .filter_map(|operation| blocked_in(trial, &all, operation))
        .collect()
}

/// Reports another thread that makes the launching thread's input too slowly, at that thread's line.
pub fn slow_producer(trial: Trial<'_>) -> Option<Suspect<'_>> {
    let wanted = |share: &Share| share.activity == Activity::InProducer;
    try_host_time(trial, wanted, |cost| {
        let mut text = format!(
            "Waiting for another thread's results {}.",
            keeps_waiting(trial, cost)
        );
        if let Some(place) = cost.places(trial.names, wanted).main(trial.names) {
            let part = percent(place.fraction);
            text += &format!(" That thread spends {part} of this time at this line.");
        }
        let advice = "Make this line cheaper, do its work ahead of time, or share it among more \
                      threads (in Python, processes).";
        charge("blocked", text, advice)
    })
}

/// The code that is mended together with a line which blocks.
#[derive(Clone, PartialEq)]
struct Operation {
    file: Arc<str>,
    function: Arc<str>,
    /// The line, or `None` for the whole function.
    line: Option<u32>,
}

impl Operation {
    /// A function that launches no kernels is one operation, as when it opens, writes and flushes a
    /// file. In one that does, each line stands alone.
    fn at(trial: Trial<'_>, location: &StackEntry) -> Operation {
        let function = Operation {
            file: location.file.clone(),
            function: location.function.clone(),
            line: None,
        };
        let launched = trial.gpu.run.usual().launched.iter();
        let mut launching = launched.filter(|(_, work)| work.copied_bytes == 0);
        let launches = launching.any(|(&stack, _)| {
            let mut entries = trial.names.stack(stack).entries().iter();
            entries.any(|entry| function.holds(entry))
        });
        Operation {
            line: launches.then_some(location.line),
            ..function
        }
    }

    fn holds(&self, entry: &StackEntry) -> bool {
        self.line.is_none_or(|line| line == entry.line)
            && self.function == entry.function
            && self.file == entry.file
    }
}

fn blocked_in<'a>(trial: Trial<'a>, all: &HostCost, operation: Operation) -> Option<Suspect<'a>> {
    let is_here = move |share: &Share| {
        let stack = share.stack.map(|stack| trial.names.stack(stack));
        stack.is_some_and(|stack| operation.holds(stack.location()))
    };
    // Code that reads or writes also runs between its waits, and that goes with them.
    let running = |share: &Share| share.activity == Activity::HostCode && !share.is_before_stack;
    let blocked_ns = all.fraction(&is_here) * all.idle_ns as f64;
    let running_cost = trial
        .model
        .host_cost(|share| is_here(share) && running(share));
    let has_running = running_cost.idle_ns as f64 <= 2.0 * blocked_ns;
    let wanted = move |share: &Share| {
        is_here(share) && (is_blocking(share) || (has_running && running(share)))
    };
    try_host_time(trial, wanted, |cost| {
        let mut by_activity = BTreeMap::<Activity, f64>::new();
        for (share, ns) in cost.shares.iter().filter(|(share, _)| is_blocking(share)) {
            *by_activity.entry(share.activity).or_default() += ns;
        }
        let main = by_activity.into_iter().max_by(|a, b| a.1.total_cmp(&b.1));
        let Blocker { subject, advice } = Blocker::of(main.map(|(activity, _)| activity));
        let text = format!("{subject} {}.", keeps_waiting(trial, cost));
        charge("blocked", text, advice)
    })
}

/// What is said of one way to be blocked.
struct Blocker {
    subject: &'static str,
    advice: &'static str,
}

impl Blocker {
    fn of(activity: Option<Activity>) -> Blocker {
        match activity {
            Some(Activity::SavingFiles | Activity::Blocked(ThreadState::FILE)) => Blocker {
                subject: "Reading or writing a file",
                advice: "Read ahead or write behind on another thread, so that the loop goes on \
                         meanwhile, or do it less often.",
            },
            Some(Activity::Blocked(ThreadState::SOCKET)) => Blocker {
                subject: "Waiting for a socket or a pipe",
                advice: "Send and receive on another thread, ask ahead, or ask for more at once. \
                         A program that waits here for its next request needs no change.",
            },
            Some(Activity::Blocked(ThreadState::LOCK)) => Blocker {
                subject: "Waiting for another thread, at a lock or a queue,",
                advice: "Have that thread hold the lock only briefly, and never while it reads, \
                         writes or sleeps. If it fills a queue, make it faster or add another.",
            },
            Some(Activity::Blocked(ThreadState::SLEEP)) => Blocker {
                subject: "Sleeping",
                advice: "Sleep less, or wait for the very thing that is needed. If the sleep \
                         keeps a pace on purpose, the GPU has room to spare.",
            },
            _ => Blocker {
                subject: "Waiting for a device or another process",
                advice: "Wait on another thread, so that the loop goes on meanwhile.",
            },
        }
    }
}
