//! Looks at the threads of one process: this one, or a forked worker.

use local::cpu_time;
use native::BlockedStacks;
use python::{PythonThread, ThreadReader};
use rustc_hash::{FxHashMap, FxHashSet};
use wire::ThreadId;
use wire::stack::{HostActivity, ThreadState};

use super::relatives::owner_of_mutex;
use super::runs::Sample;
use crate::collectors::stack_sources::StackSources;
use crate::task::{Status, Task};

/// How many threads of the program are sampled.
const MAX_THREADS: usize = 256;

#[derive(Default)]
struct Watched {
    /// The thread's CPU time at the last look. While that stays, so does all else.
    cpu_ns: Option<u64>,
    sample: Option<Sample>,
}

pub struct Watcher {
    pub pid: u32,
    is_worker: bool,
    python: ThreadReader,
    native: BlockedStacks,
    threads: FxHashMap<ThreadId, Watched>,
    /// The threads that have been added since this was last taken.
    pub newcomers: Vec<ThreadId>,
}

impl Watcher {
    /// Watches every thread that runs Python, and those that are [added](Self::add).
    pub fn of_own_process() -> Self {
        Watcher::new(std::process::id(), false)
    }

    /// Watches a worker's main thread, which does its work.
    pub fn of_worker(pid: u32) -> Self {
        let mut watcher = Watcher::new(pid, true);
        watcher.add(ThreadId(pid));
        watcher
    }

    fn new(pid: u32, is_worker: bool) -> Self {
        Watcher {
            pid,
            is_worker,
            python: ThreadReader::new(pid),
            native: BlockedStacks::default(),
            threads: FxHashMap::default(),
            newcomers: Vec::new(),
        }
    }

    pub fn add(&mut self, thread: ThreadId) {
        if self.threads.len() < MAX_THREADS && !self.threads.contains_key(&thread) {
            self.threads.insert(thread, Watched::default());
            self.newcomers.push(thread);
        }
    }

    pub fn tasks(&self) -> impl Iterator<Item = Task> {
        let pid = self.pid;
        self.threads.keys().map(move |&thread| Task { pid, thread })
    }

    /// Takes one sample of each thread.
    pub fn sample(&mut self, sources: &StackSources, samples: &mut Vec<(ThreadId, Sample)>) {
        let moved = self.threads_that_have_run();
        if !moved.is_empty() || self.threads.is_empty() {
            self.look_at(&moved, sources);
        }
        for (&thread, watched) in &self.threads {
            samples.extend(watched.sample.clone().map(|sample| (thread, sample)));
        }
    }

    /// Also forgets the threads that have ended.
    fn threads_that_have_run(&mut self) -> FxHashSet<ThreadId> {
        let mut moved = FxHashSet::default();
        self.threads.retain(|&thread, watched| {
            let cpu_ns = if self.is_worker {
                cpu_time::of_process(self.pid)
            } else {
                cpu_time::of_thread(thread.0)
            };
            if std::mem::replace(&mut watched.cpu_ns, cpu_ns) != cpu_ns {
                moved.insert(thread);
            }
            cpu_ns.is_some()
        });
        moved
    }

    fn look_at(&mut self, moved: &FxHashSet<ThreadId>, sources: &StackSources) {
        let mut in_python = FxHashMap::default();
        if let Some(interpreter) = sources.interpreter() {
            for found in self.python.read_some(interpreter, &|thread| {
                let is_new = !self.is_worker && !self.threads.contains_key(&ThreadId(thread));
                is_new || moved.contains(&ThreadId(thread))
            }) {
                in_python.insert(ThreadId(found.thread), found);
            }
        }
        for (&thread, found) in &in_python {
            if found.stack.is_some() && !self.is_worker {
                self.add(thread);
            }
        }

        for &thread in moved {
            let task = Task {
                pid: self.pid,
                thread,
            };
            let python = in_python.remove(&thread);
            let sample = task
                .status()
                .map(|status| self.describe(&status, python, sources));
            if let Some(watched) = self.threads.get_mut(&thread) {
                watched.sample = sample;
            }
        }
    }

    fn describe(
        &mut self,
        status: &Status,
        python: Option<PythonThread>,
        sources: &StackSources,
    ) -> Sample {
        let mut activity = HostActivity {
            state: status.state,
            holds_gil: python.as_ref().is_some_and(|found| found.holds_gil),
            is_collecting: python.as_ref().is_some_and(|found| found.is_collecting),
            is_in_worker: self.is_worker,
        };
        if let Some(futex) = status.futex {
            if sources
                .interpreter()
                .is_some_and(|interpreter| interpreter.is_gil_futex(futex))
            {
                activity.state = ThreadState::GIL;
            } else if !self.is_worker
                && let Some(owner) = owner_of_mutex(futex)
                && cpu_time::of_thread(owner.0).is_some()
            {
                self.add(owner);
            }
        }

        // Compiled code that is running cannot be unwound without stopping it.
        let stack = python.and_then(|found| found.stack).or_else(|| {
            let at = status.registers?;
            self.native.read(
                &sources.modules,
                self.pid,
                at.stack_pointer,
                at.program_counter,
            )
        });
        Sample { activity, stack }
    }
}
