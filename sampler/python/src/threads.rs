//! The stacks of other threads, in this process or in a worker.

mod list;
mod stack;

use std::sync::Arc;

use local::cpu_time;
use rustc_hash::FxHashMap;
use wire::stack::SharedStack;

use crate::interpreter::{GilTurn, Interpreter};
use crate::snapshot::Snapshot;
use list::{ListedThread, ThreadList};
use stack::StackReader;

/// A thread that the interpreter knows.
#[derive(Clone, Debug)]
pub struct PythonThread {
    /// Linux's id of the thread.
    pub thread: u32,
    /// `None` if it has no Python frames, or they changed too fast to be read. Calls that began or
    /// ended during the few microseconds of the read are left out.
    pub stack: Option<SharedStack>,
    pub holds_gil: bool,
    /// Whether it holds the GIL during a garbage collection. With 3.6 this is never set.
    pub is_collecting: bool,
}

/// Reads the threads of one process's main interpreter, without stopping them.
pub struct ThreadReader {
    pid: u32,
    /// The process's interpreter, if that is not at the addresses of ours.
    relocated: Option<Arc<Interpreter>>,
    /// Whether a thread's CPU time shows if it has run. Only a process's own threads have such clocks.
    has_clocks: bool,
    list_memory: Snapshot,
    stacks: StackReader,
    /// By the address of their state.
    threads: FxHashMap<usize, KnownThread>,
}

struct KnownThread {
    tid: u32,
    memory: Snapshot,
    latest: Option<Reading>,
}

/// A thread's stack, and what was found just before it was read.
struct Reading {
    stack: Option<SharedStack>,
    turn: Option<GilTurn>,
    cpu_time: Option<u64>,
}

/// A thread, and the time for which it had run by the time of its stack.
pub(crate) struct TimedThread {
    pub thread: PythonThread,
    pub state: usize,
    pub cpu_time: Option<u64>,
}

impl ThreadReader {
    /// `pid` is this process, or a child that it forked after it had loaded Python. Any other needs
    /// [`relocate`](Self::relocate).
    pub fn new(pid: u32) -> ThreadReader {
        ThreadReader {
            pid,
            relocated: None,
            has_clocks: pid == std::process::id() && cpu_time::is_exact(),
            list_memory: Snapshot::new(pid),
            stacks: StackReader::new(pid),
            threads: FxHashMap::default(),
        }
    }

    /// Looks for `interpreter` in a process that has started it anew. Returns whether it was found.
    pub fn relocate(&mut self, interpreter: &Interpreter) -> bool {
        let mut memory = Snapshot::new(self.pid);
        let relocated = interpreter.in_process(self.pid, &mut memory.view(0));
        self.relocated = relocated.map(Arc::new);
        self.relocated.is_some()
    }

    /// All threads. There are none if the process has ended, has called `exec` or may not be read.
    pub fn read(&mut self, interpreter: &Interpreter) -> Vec<PythonThread> {
        self.read_some(interpreter, &|_| true)
    }

    /// The threads whose ids are `wanted`.
    pub fn read_some(
        &mut self,
        interpreter: &Interpreter,
        wanted: &dyn Fn(u32) -> bool,
    ) -> Vec<PythonThread> {
        let timed = self.read_timed(interpreter, &|thread| wanted(thread.thread));
        timed.into_iter().map(|timed| timed.thread).collect()
    }

    pub(crate) fn pid(&self) -> u32 {
        self.pid
    }

    /// `wanted` is shown each thread without its stack.
    pub(crate) fn read_timed(
        &mut self,
        interpreter: &Interpreter,
        wanted: &dyn Fn(&PythonThread) -> bool,
    ) -> Vec<TimedThread> {
        let relocated = self.relocated.clone();
        let interpreter = relocated.as_deref().unwrap_or(interpreter);
        self.list_memory.retake(1);
        let Some(list) = ThreadList::read(interpreter, &mut self.list_memory.view(0)) else {
            self.threads.clear();
            return Vec::new();
        };
        let mut before = std::mem::take(&mut self.threads);
        self.threads.reserve(list.threads.len());
        let mut found = Vec::new();
        for ListedThread { state, tid } in list.threads {
            let known = before.remove(&state).filter(|known| known.tid == tid);
            let mut known = known.unwrap_or_else(|| KnownThread {
                tid,
                memory: Snapshot::new(self.pid),
                latest: None,
            });
            let holds_gil = state == list.gil.holder;
            let mut thread = PythonThread {
                thread: tid,
                stack: None,
                holds_gil,
                is_collecting: holds_gil && list.is_collecting,
            };
            if wanted(&thread) {
                self.update(interpreter, state, list.gil.turn, &mut known);
                let latest = known.latest.as_ref();
                thread.stack = latest.and_then(|latest| latest.stack.clone());
                let cpu_time = latest.and_then(|latest| latest.cpu_time);
                let timed = TimedThread {
                    thread,
                    state,
                    cpu_time,
                };
                add(&mut found, timed);
            }
            self.threads.insert(state, known);
        }
        found
    }

    /// Reads a thread's stack again, unless it cannot have changed.
    fn update(
        &mut self,
        interpreter: &Interpreter,
        state: usize,
        turn: Option<GilTurn>,
        known: &mut KnownThread,
    ) {
        let is_others_turn = turn.is_some_and(|turn| turn.last_holder != state);
        let latest = known.latest.as_mut();
        if is_others_turn && latest.as_ref().is_some_and(|latest| latest.turn == turn) {
            return;
        }
        let tid = Some(known.tid).filter(|_| self.has_clocks);
        let cpu_time = tid.and_then(cpu_time::of_thread);
        if let Some(latest) =
            latest.filter(|latest| cpu_time.is_some() && latest.cpu_time == cpu_time)
        {
            latest.turn = turn;
            return;
        }
        let read = self.stacks.read(interpreter, state, &mut known.memory);
        known.latest = read.ok().map(|stack| Reading {
            stack,
            turn,
            cpu_time,
        });
    }
}

/// Up to 3.11, the state of a thread that has yet to start has its parent's id, and no frames.
fn add(found: &mut Vec<TimedThread>, new: TimedThread) {
    let tid = new.thread.thread;
    match found.iter_mut().find(|timed| timed.thread.thread == tid) {
        Some(twin) if new.thread.stack.is_some() => *twin = new,
        Some(_) => {}
        None => found.push(new),
    }
}
