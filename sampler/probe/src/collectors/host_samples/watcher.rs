//! Looks at the threads of one process: this one, or a worker.

use local::cpu_time;
use native::OtherStacks;
use python::{Interpreter, PythonThread, ThreadReader};
use rustc_hash::{FxHashMap, FxHashSet};
use wire::ThreadId;
use wire::stack::{HostActivity, SharedStack, ThreadState};

use super::relatives::{Worker, owner_of_mutex};
use super::running::{self, RunningThread};
use super::runs::Sample;
use crate::collectors::stack_sources::StackSources;
use crate::task::{Status, Task};

/// How many threads of the program are sampled.
const MAX_THREADS: usize = 256;

/// How many of them have stacks while they run compiled code.
const MAX_RUNNING_THREADS: usize = 16;

/// How often the interpreter is looked for in a worker that is no fork, which may still be starting.
const INTERPRETER_SEARCHES: u8 = 20;

#[derive(Default)]
struct Watched {
    /// The thread's CPU time at the last look. While that stays, so does all else.
    cpu_ns: Option<u64>,
    sample: Option<Sample>,
}

pub struct Watcher {
    pid: u32,
    is_worker: bool,
    /// Whether the process has its libraries where this one has them.
    has_same_addresses: bool,
    searches_left: u8,
    python: ThreadReader,
    native: OtherStacks,
    threads: FxHashMap<ThreadId, Watched>,
    /// The threads that have been seen running compiled code, and the event of each that got one.
    running: FxHashMap<ThreadId, Option<RunningThread>>,
    /// The threads that have been added since this was last taken.
    pub newcomers: Vec<ThreadId>,
}

impl Watcher {
    /// Watches every thread that runs Python, and those that are [added](Self::add).
    pub fn of_own_process() -> Self {
        Watcher::new(std::process::id(), false)
    }

    /// Watches a worker's main thread, which does its work.
    pub fn of_worker(worker: Worker) -> Self {
        let mut watcher = Watcher::new(worker.pid, true);
        if !worker.is_fork {
            watcher.has_same_addresses = false;
            watcher.searches_left = INTERPRETER_SEARCHES;
        }
        watcher.add(ThreadId(worker.pid));
        watcher
    }

    pub fn watches(&self, worker: Worker) -> bool {
        self.pid == worker.pid && self.has_same_addresses == worker.is_fork
    }

    /// Looks for the interpreter in a worker that has started its own, unless that is over.
    pub fn look_for(&mut self, interpreter: &Interpreter) {
        if self.searches_left == 0 {
            return;
        }
        self.searches_left -= 1;
        if self.python.relocate(interpreter) {
            self.searches_left = 0;
            // Its last sample had no stack, and would stay until it next runs.
            for watched in self.threads.values_mut() {
                watched.cpu_ns = None;
            }
        }
    }

    fn new(pid: u32, is_worker: bool) -> Self {
        Watcher {
            pid,
            is_worker,
            has_same_addresses: true,
            searches_left: 0,
            python: ThreadReader::new(pid),
            native: OtherStacks::default(),
            threads: FxHashMap::default(),
            running: FxHashMap::default(),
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
        self.running
            .retain(|thread, _| self.threads.contains_key(thread));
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
                .map(|status| self.describe(thread, &status, python, sources));
            if let Some(watched) = self.threads.get_mut(&thread) {
                watched.sample = sample;
            }
        }
    }

    fn describe(
        &mut self,
        thread: ThreadId,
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

        let stack = python.and_then(|found| found.stack);
        Sample {
            activity,
            stack: stack.or_else(|| self.native_stack(thread, status, sources)),
        }
    }

    fn native_stack(
        &mut self,
        thread: ThreadId,
        status: &Status,
        sources: &StackSources,
    ) -> Option<SharedStack> {
        if !self.has_same_addresses {
            return None;
        }
        if let Some(at) = status.registers {
            return self.native.read(
                &sources.modules,
                self.pid,
                at.stack_pointer,
                at.program_counter,
            );
        }
        // In a Python program, compiled code on its own is a library's, and has no line to change.
        if status.state != ThreadState::RUNNING || sources.interpreter().is_some() {
            return None;
        }
        if self.running.len() >= MAX_RUNNING_THREADS && !self.running.contains_key(&thread) {
            return None;
        }
        let event = self.running.entry(thread).or_insert_with(|| {
            running::may_be_tried()
                .then(|| RunningThread::open(thread))
                .flatten()
        });
        let image = event.as_mut()?.sample()?;
        self.native.read_image(&sources.modules, &image)
    }
}
