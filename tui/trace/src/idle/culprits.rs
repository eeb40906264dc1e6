//! Finds the threads that a blocked one waits for.

use wire::stack::ThreadState;

use super::stacks::Role;
use crate::ids::ThreadKey;
use crate::store::names::Names;
use crate::tracks::host_samples::SampleRun;

/// A run of samples, with its thread.
#[derive(Clone, Copy)]
pub(super) struct ThreadRun<'a> {
    pub thread: ThreadKey,
    pub run: &'a SampleRun,
}

/// The runs that share the blame for a moment.
pub(super) struct Culprits<'a> {
    /// There is at least one.
    pub runs: Vec<ThreadRun<'a>>,
    pub role: Role,
}

impl<'a> Culprits<'a> {
    pub fn alone(run: ThreadRun<'a>, role: Role) -> Self {
        Culprits {
            runs: vec![run],
            role,
        }
    }
}

/// Whether a thread is blocked in a way that another can end. A sleep or a file is its own affair.
pub(super) fn may_wait_for_others(run: &SampleRun) -> bool {
    matches!(
        run.activity().state,
        ThreadState::GIL | ThreadState::LOCK | ThreadState::SOCKET | ThreadState::BLOCKED
    )
}

/// Whether a worker is busy with a task. One of a DataLoader may also wait for its storage.
fn has_task(run: &SampleRun, names: &Names) -> bool {
    let stack = run.stack.map(|stack| names.stack(stack));
    run.activity().state == ThreadState::RUNNING || stack.is_some_and(|stack| stack.fetches_data())
}

/// The thread that keeps the GIL from `waiter`. If that is blocked otherwise, the workers that have a
/// task, or else the threads that make what it waits for.
pub(super) fn holding_up<'a>(
    waiter: ThreadRun<'a>,
    all: &[ThreadRun<'a>],
    names: &Names,
) -> Option<Culprits<'a>> {
    let others = all.iter().filter(|other| other.thread != waiter.thread);
    if waiter.run.activity().state == ThreadState::GIL {
        // A worker has a GIL of its own.
        let holders = others.filter(|other| {
            let activity = other.run.activity();
            !activity.is_in_worker && (activity.holds_gil || activity.is_collecting)
        });
        let holder = holders.max_by_key(|holder| holder.run.activity().holds_gil)?;
        return Some(Culprits::alone(*holder, Role::GilHolder));
    }

    let workers =
        others.filter(|other| other.run.activity().is_in_worker && has_task(other.run, names));
    let runs: Vec<_> = workers.copied().collect();
    if !may_wait_for_others(waiter.run) {
        return None;
    }
    if runs.is_empty() {
        return producers(waiter, all, names);
    }
    Some(Culprits {
        runs,
        role: Role::Worker,
    })
}

/// The threads that `waiter` waits for at a queue or the like: those that are busiest in the user's
/// code. A process with workers waits for those, and its threads only pass their results on.
fn producers<'a>(
    waiter: ThreadRun<'a>,
    all: &[ThreadRun<'a>],
    names: &Names,
) -> Option<Culprits<'a>> {
    let has_workers = all.iter().any(|other| other.run.activity().is_in_worker);
    if has_workers || !names.stack(waiter.run.stack?).awaits_handover() {
        return None;
    }
    let effort_of = |other: &ThreadRun<'_>| Effort::of(other.run, names);
    let most = all.iter().filter_map(effort_of).max()?;
    let mut runs = all.to_vec();
    runs.retain(|other| effort_of(other) == Some(most));

    // Of threads that are blocked at different lines, nothing says which one matters.
    let line_of = |other: &ThreadRun<'_>| Some(names.stack(other.run.stack?).location_id());
    let are_alike = runs.iter().all(|other| line_of(other) == line_of(&runs[0]));
    (most == Effort::Running || are_alike).then_some(Culprits {
        runs,
        role: Role::Producer,
    })
}

/// How busy a thread is in the user's code, from the least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Effort {
    Sleeping,
    Transferring,
    Running,
}

impl Effort {
    /// There is none in a thread that waits for another itself, or whose code is not the user's.
    fn of(run: &SampleRun, names: &Names) -> Option<Effort> {
        if !names.stack(run.stack?).location().is_own {
            return None;
        }
        match run.activity().state {
            ThreadState::RUNNING => Some(Effort::Running),
            ThreadState::FILE | ThreadState::SOCKET => Some(Effort::Transferring),
            ThreadState::SLEEP => Some(Effort::Sleeping),
            _ => None,
        }
    }
}
