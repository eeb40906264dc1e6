//! Tells whether the threads that the gate does not hold may be in the middle of a CUDA call.
//!
//! The end of a call cannot be seen. But the stack of a thread that sleeps shows whether it does so
//! in the driver. A thread that runs, or waits for a CPU, may be anywhere.

use local::cpu_time;
use native::{Modules, OtherStacks};
use wire::ThreadId;
use wire::stack::ThreadState;

use super::gate::GATE;
use super::stack::{self, Sleeper};
use crate::system;
use crate::task::Task;

/// How much CPU time a thread needs to notice that the GPU has finished, and to end its call.
const CALL_END_NS: u64 = 1_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Whereabouts {
    /// It is held, sleeps outside CUDA, or has ended.
    Outside,
    Running,
    AsleepInDriver(Sleeper),
}

/// A thread that may still be in a call which it began before the queued work had ended.
struct Straggler {
    thread: ThreadId,
    /// Its CPU time when the work had ended.
    cpu_ns: u64,
}

pub struct Lookout {
    modules: Modules,
    stacks: OtherStacks,
    stragglers: Vec<Straggler>,
}

impl Lookout {
    /// Call it before any thread is held, since it takes the loader's lock.
    pub fn new() -> Self {
        let modules = Modules::default();
        modules.refresh();
        Lookout {
            modules,
            stacks: OtherStacks::default(),
            stragglers: Vec::new(),
        }
    }

    /// Notes the threads that may be in a call, whether or not the gate has seen them. Call it once
    /// the queued work has ended.
    pub fn note_stragglers(&mut self) {
        let own_thread = system::current_thread();
        let threads = Task::own_threads().filter(|&thread| thread != own_thread);
        self.stragglers = threads
            .filter_map(|thread| {
                let cpu_ns = cpu_time::of_thread(thread.0)?;
                Some(Straggler { thread, cpu_ns })
            })
            .collect();
        self.forget_those_who_moved_on();
    }

    /// Whether one of those threads has not yet had the chance to end its call.
    pub fn has_straggler(&mut self) -> bool {
        self.forget_those_who_moved_on();
        !self.stragglers.is_empty()
    }

    /// Whether a thread that has come to the driver in this attempt may still be there.
    pub fn may_have_visitor_inside(&mut self) -> bool {
        let Some(mut visitors) = GATE.visitors() else {
            return true;
        };
        visitors.any(|thread| self.find(thread) != Whereabouts::Outside)
    }

    fn forget_those_who_moved_on(&mut self) {
        let mut stragglers = std::mem::take(&mut self.stragglers);
        stragglers.retain(|straggler| match self.find(straggler.thread) {
            Whereabouts::Outside => false,
            Whereabouts::Running => cpu_time::of_thread(straggler.thread.0)
                .is_some_and(|cpu_ns| cpu_ns < straggler.cpu_ns + CALL_END_NS),
            // The driver's own threads sleep there all the time.
            Whereabouts::AsleepInDriver(sleeper) => sleeper == Sleeper::OfProgram,
        });
        self.stragglers = stragglers;
    }

    fn find(&mut self, thread: ThreadId) -> Whereabouts {
        if GATE.holds(thread) {
            return Whereabouts::Outside;
        }
        let task = Task::own(thread);
        let Some(status) = task.status() else {
            return Whereabouts::Outside;
        };
        if status.state == ThreadState::RUNNING {
            return Whereabouts::Running;
        }
        let Some(at) = status.registers else {
            return Whereabouts::Outside;
        };
        let addresses = self.stacks.addresses(
            &self.modules,
            task.pid,
            at.stack_pointer,
            at.program_counter,
        );
        match stack::sleeper_in_driver(&addresses) {
            Some(sleeper) => Whereabouts::AsleepInDriver(sleeper),
            // The stack means nothing if the thread has woken since, and a page fault is no sleep.
            None if task.status() != Some(status) || task.is_running() => Whereabouts::Running,
            None => Whereabouts::Outside,
        }
    }
}
