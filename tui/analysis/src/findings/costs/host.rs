//! The findings about what the host does while the GPU waits for it.

use std::collections::BTreeMap;
use std::sync::Arc;

use trace::{Stack, StackEntry};
use wire::codes::CallClass;
use wire::stack::{EntryKind, ThreadState};

use super::trial::{MIN_GAIN, MIN_GENERAL_GAIN, MIN_SINGLE_PAUSE_NS, Suspect, Trial, charge};
use crate::code::words;
use crate::findings::finding::Finding;
use crate::model::{Activity, HostCost, Mend, Places, Share};
use crate::text;
use crate::units::{duration, percent};

/// So many of the lines that block are tried.
const MAX_BLOCKED_LINES: usize = 3;

/// Fewer allocations than this are those of a start or an end.
const MIN_ALLOCATIONS: u64 = 5;

/// Parts of the names of the calls that give memory back.
const RELEASING_WORDS: [&str; 5] = ["Free", "Release", "Unmap", "Unregister", "Destroy"];

/// Functions of PyTorch's DataLoader that start and stop its workers.
const WORKER_LIFE_FUNCTIONS: [&str; 2] = ["_get_iterator", "_shutdown_workers"];

fn removing<'a>(wanted: impl Fn(&Share) -> bool + 'a) -> Box<Mend<'a>> {
    Box::new(move |part, replay| part.host.remove(replay, &wanted))
}

/// Tries the `wanted` host time, and has `describe` word the finding if it matters.
fn try_host_time<'a>(
    trial: Trial<'a>,
    wanted: impl Fn(&Share) -> bool + 'a,
    describe: impl FnOnce(&HostCost) -> Finding,
) -> Option<Suspect<'a>> {
    let cost = trial.model.host_cost(&wanted);
    let verdict = trial.by_gain_or_pauses(removing(wanted), &cost.pauses)?;
    Some(trial.convict(verdict, located(trial, &cost, describe(&cost))))
}

/// Gives a finding the longest pause of its cost, and the main line unless it has one.
fn located(trial: Trial<'_>, cost: &HostCost, finding: Finding) -> Finding {
    let place = cost.places(trial.names, |_| true).main(trial.names);
    let stack = finding.stack.clone().or(place.map(|place| place.stack));
    finding.in_stack(stack).at(cost.pauses.longest())
}

/// Says what a cost does, in words that follow its subject.
fn keeps_waiting(trial: Trial<'_>, cost: &HostCost) -> String {
    format!(
        "keeps GPU {} waiting {}: {}",
        trial.gpu.id,
        trial.gpu.share_text(cost.idle_ns),
        cost.pauses.describe("pause")
    )
}

/// Names the work that most of a cost comes right before, in a sentence that may be empty.
fn before_work(trial: Trial<'_>, cost: &HostCost) -> String {
    match cost.main_next_work() {
        Some((name, fraction)) if fraction >= 0.5 => {
            let name = trial.gpu.run.quoted(name);
            format!(" Of that, {} comes right before {name}.", percent(fraction))
        }
        _ => String::new(),
    }
}

fn has_function(stack: &Stack, parts: &[&str]) -> bool {
    let mut entries = stack.entries().iter();
    entries.any(|entry| parts.iter().any(|part| entry.function.contains(part)))
}

/// The fraction of a cost that is under a function with one of `parts` in its name.
fn fraction_under(trial: Trial<'_>, cost: &HostCost, parts: &[&str]) -> f64 {
    cost.fraction(|share| {
        share
            .stack
            .is_some_and(|stack| has_function(trial.names.stack(stack), parts))
    })
}

/// Reports Python's garbage collector.
pub fn garbage_collection(trial: Trial<'_>) -> Option<Suspect<'_>> {
    let wanted = |share: &Share| share.activity == Activity::CollectingGarbage;
    try_host_time(trial, wanted, |cost| {
        let text = format!("Garbage collection {}.", keeps_waiting(trial, cost));
        let advice = "Call gc.freeze() after start-up, so that Python skips the objects which \
                      stay, or collect less often.";
        charge("garbage_collection", text, advice)
    })
}

/// Reports a data loader that does not keep up.
pub fn data_loading(trial: Trial<'_>) -> Option<Suspect<'_>> {
    let in_workers = |share: &Share| share.activity == Activity::InWorkers;
    let wanted = move |share: &Share| in_workers(share) || share.activity == Activity::LoadingData;
    try_host_time(trial, wanted, |cost| {
        let mut text = format!("Loading data {}.", keeps_waiting(trial, cost));
        let mut stack = None;
        let advice;
        if fraction_under(trial, cost, &WORKER_LIFE_FUNCTIONS) - cost.fraction(in_workers) >= 0.5 {
            text += " Most of that goes to starting and stopping the loader's workers.";
            advice = "Keep the workers from one epoch to the next (persistent_workers=True).";
        } else if cost.fraction(in_workers) >= 0.25
            && let Some(place) = cost.places(trial.names, in_workers).main(trial.names)
        {
            text += &format!(
                " The program waits for its worker processes, which spend {} of their time at \
                 this line.",
                percent(place.fraction)
            );
            stack = Some(place.stack);
            advice = "Make this line cheaper, do its work ahead of time or on the GPU, or add \
                      workers (num_workers).";
        } else {
            advice = "Make the loading cheaper, or give it to more worker processes \
                      (num_workers), which load the next batch while the GPU works.";
        }
        charge("data_loading", text, advice).in_stack(stack)
    })
}

/// Reports a thread that keeps Python's lock from the one that launches.
pub fn gil(trial: Trial<'_>) -> Option<Suspect<'_>> {
    let wanted = |share: &Share| share.activity == Activity::WaitingForGil;
    try_host_time(trial, wanted, |cost| {
        let text = format!(
            "Another Python thread {}. Python runs one thread at a time, and that one holds its \
             lock (the GIL) while the thread that feeds the GPU needs it.",
            keeps_waiting(trial, cost)
        );
        let advice = "Move that thread's work to another process (multiprocessing), or give it \
                      less to do.";
        charge("gil", text, advice)
    })
}

/// Reports kernels that are compiled or loaded while the program runs.
pub fn compilation(trial: Trial<'_>) -> Option<Suspect<'_>> {
    let wanted = |share: &Share| share.activity == Activity::Compiling;
    try_host_time(trial, wanted, |cost| {
        let text = format!(
            "Compiling and loading kernels {}.{}",
            keeps_waiting(trial, cost),
            before_work(trial, cost),
        );
        let is_torch = cost.fraction(|share| {
            let entries = share.stack.map(|stack| trial.names.stack(stack).entries());
            let mut entries = entries.into_iter().flatten();
            entries.any(|entry| entry.file.contains("torch/_dynamo/"))
        });
        let is_of_cudnn = |(name, _)| trial.names.raw(name).contains("cudnn");
        let advice = if is_torch >= 0.25 {
            "torch.compile compiles again for each new shape or constant. Pad the inputs to one \
             shape, or pass dynamic=True. TORCH_LOGS=recompiles says what changed."
        } else if cost.main_next_work().is_some_and(is_of_cudnn) {
            "cuDNN prepares a kernel anew for each shape of its inputs. Pad them to a few fixed \
             shapes. For attention, torch.backends.cuda.enable_cudnn_sdp(False) avoids it."
        } else {
            "Compile each kernel once, before the loop. Keep the shapes of inputs fixed, and pass \
             values that change as arguments."
        };
        charge("compilation", text, advice)
    })
}

/// Reports memory that is allocated and freed again and again.
pub fn allocation(trial: Trial<'_>) -> Option<Suspect<'_>> {
    let wanted = |share: &Share| share.activity == Activity::Allocating;
    let cost = trial.model.host_cost(wanted);
    let calls = AllocatingCalls::new(trial);
    // Memory that is only allocated is being filled, and that which is freed at once is let go.
    let recurring_ns = cost.idle_ns.saturating_sub(cost.pauses.longest_ns());
    if calls.count < MIN_ALLOCATIONS as f64 || !trial.reaches(recurring_ns, MIN_GAIN / 2.0) {
        return None;
    }
    let verdict = trial.by_gain(removing(wanted), MIN_GAIN, &[])?;

    let text = format!(
        "Allocating and freeing memory keeps GPU {} waiting {}: {}{}, with most of the time in {}.",
        trial.gpu.id,
        trial.gpu.share_text(cost.idle_ns),
        trial.count_text(calls.count, "call"),
        trial.gpu.rate_text(calls.count as u64),
        calls.costliest_name.as_ref()?,
    );
    let emptying = |share: &Share| {
        let stack = share.stack.map(|stack| trial.names.stack(stack));
        stack.is_some_and(|stack| has_function(stack, &["empty_cache", "free_all_blocks"]))
    };
    // What empties a pool is the cause of all that is then allocated.
    let emptier = cost.places(trial.names, emptying).main(trial.names);
    let advice = match emptier {
        Some(_) => {
            "Do not empty the framework's pool of memory in the loop: it must then \
                    allocate all of it again."
        }
        None => {
            "Allocate once before the loop and reuse the buffers, or use a pool \
                 (cudaMallocAsync). Freeing also waits until the GPU has finished all its work."
        }
    };
    let place = emptier.or_else(|| calls.allocating.main(trial.names));
    let finding = charge("allocation", text, advice).in_stack(place.map(|place| place.stack));
    Some(trial.convict(verdict, located(trial, &cost, finding)))
}

/// The calls that allocate or free.
struct AllocatingCalls {
    count: f64,
    costliest_name: Option<String>,
    /// Where memory is allocated, which is the line to move out of the loop.
    allocating: Places,
}

impl AllocatingCalls {
    fn new(trial: Trial<'_>) -> Self {
        let mut count = 0.0;
        let mut by_name = BTreeMap::new();
        let mut allocating = Places::default();
        for part in &trial.model.parts {
            let calls = part.excerpt.calls.iter();
            for call in calls.filter(|call| call.class == CallClass::ALLOCATE) {
                count += part.scaled(1);
                let (_, ns) = by_name.entry(call.name).or_insert((call, 0.0));
                *ns += part.scaled(call.own_ns());
                let name = trial.names.raw(call.name);
                if !RELEASING_WORDS.iter().any(|word| name.contains(word)) {
                    allocating.add(trial.names, call.stack, part.scaled(call.own_ns()));
                }
            }
        }
        let costliest = by_name.into_values().max_by(|a, b| a.1.total_cmp(&b.1));
        AllocatingCalls {
            count,
            allocating,
            costliest_name: costliest.map(|(call, _)| trial.call_name(call)),
        }
    }
}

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

/// Reports long stretches of host code that are of no known kind.
pub fn pauses<'a>(trial: Trial<'a>, earlier: &[Suspect<'a>]) -> Option<Suspect<'a>> {
    let wanted = |share: &Share| share.activity == Activity::HostCode;
    let cost = trial.model.host_cost(wanted);
    let long_ns = cost
        .pauses
        .ns_from(MIN_SINGLE_PAUSE_NS.max(trial.step_ns()));
    let verdict = if long_ns > 0 {
        trial.by_delay(removing(wanted), long_ns)?
    } else {
        trial.by_gain(removing(wanted), MIN_GENERAL_GAIN, earlier)?
    };

    let mut text = format!("Host code {}.", keeps_waiting(trial, &cost));
    text += &before_work(trial, &cost);
    let advice = match describe_main_line(trial, &cost) {
        Some(line) => {
            text += &line;
            "Make this code faster, or run it ahead of time or in another process, so that the \
             GPU has work meanwhile."
        }
        None => {
            text += &trial.main_range_text();
            "Record with stacks to see which code that is. If the program keeps a pace on \
             purpose, the GPU has room to spare."
        }
    };
    let finding = located(trial, &cost, charge("pauses", text, advice));
    Some(trial.convict(verdict, finding))
}

/// Says how much of some host code is at its main line, and what runs there.
fn describe_main_line(trial: Trial<'_>, cost: &HostCost) -> Option<String> {
    let place = cost.places(trial.names, |_| true).main(trial.names)?;
    let time = duration((cost.idle_ns as f64 * place.fraction) as u64);
    let is_only_before = cost.fraction(|share| {
        let stack = share.stack.map(|stack| trial.names.stack(stack));
        share.is_before_stack
            && stack.is_some_and(|stack| stack.location_id() == place.stack.location_id())
    });
    if is_only_before > place.fraction / 2.0 {
        return Some(format!(
            " The code has no stack of its own, but {time} of it runs just before this line."
        ));
    }
    let innermost = place.stack.entries().last()?;
    if innermost == place.stack.location() || innermost.kind != EntryKind::PYTHON {
        return Some(format!(" This line takes {time} of it."));
    }
    let inside = text::squeeze(&words::entry(innermost), 80);
    Some(format!(" This line takes {time} of it, most at {inside}."))
}
