//! The stack of the thread for which PyTorch's autograd thread works.

use local::cpu_time;
use wire::stack::SharedStack;

use crate::interpreter::{GilTurn, Interpreter};
use crate::threads::ThreadReader;

/// After this many searches in a row have found nobody, calls begin to be skipped.
const PATIENCE: u32 = 16;
/// At most 2 to the power of this many calls are skipped between two searches.
const MAX_SKIP_EXPONENT: u32 = 10;

/// Finds the Python thread that waits for a backward pass. Each calling thread needs one.
#[derive(Default)]
pub struct BackwardCaller {
    reader: Option<ThreadReader>,
    stack: Option<SharedStack>,
    /// What shows that the latest search still holds.
    watch: Option<Watch>,
    /// Whether this thread has ever seen a backward pass. If so, no call is skipped.
    has_found: bool,
    fruitless_searches: u32,
    calls_to_skip: u32,
}

/// No stack changes while the GIL stays with one thread, and that thread does not run.
struct Watch {
    turn: GilTurn,
    last_holder: Option<ThreadClock>,
}

struct ThreadClock {
    tid: u32,
    cpu_time: u64,
}

impl BackwardCaller {
    /// The stack of the one thread that waits in `torch/autograd`. `None` if none or several do.
    /// The calling thread must have no Python frames.
    pub fn read(&mut self, interpreter: &Interpreter) -> Option<&SharedStack> {
        if self.calls_to_skip > 0 {
            self.calls_to_skip -= 1;
            return None;
        }
        let turn = interpreter.own_gil().and_then(|gil| gil.turn);
        let watch = self.watch.as_ref().filter(|watch| Some(watch.turn) == turn);
        if !watch.is_some_and(|watch| watch.is_holder_still(interpreter)) {
            self.search(interpreter, turn);
        }
        self.stack.as_ref()
    }

    fn search(&mut self, interpreter: &Interpreter, turn: Option<GilTurn>) {
        let pid = std::process::id();
        self.reader.take_if(|reader| reader.pid() != pid);
        let reader = self.reader.get_or_insert_with(|| ThreadReader::new(pid));
        // PyTorch releases the GIL before it starts the pass.
        let threads = reader.read_timed(interpreter, &|thread| !thread.holds_gil);

        let stacks = threads
            .iter()
            .filter_map(|timed| timed.thread.stack.as_ref());
        let mut waiting = stacks.filter(|stack| waits_for_backward(stack));
        let first = waiting.next();
        self.stack = first.filter(|_| waiting.next().is_none()).cloned();
        self.watch = turn.map(|turn| {
            let holder = threads.iter().find(|timed| timed.state == turn.last_holder);
            let last_holder = holder.and_then(|timed| {
                Some(ThreadClock {
                    tid: timed.thread.thread,
                    cpu_time: timed.cpu_time?,
                })
            });
            Watch { turn, last_holder }
        });

        self.has_found |= first.is_some();
        if !self.has_found {
            self.fruitless_searches = self.fruitless_searches.saturating_add(1);
            if let Some(excess) = self.fruitless_searches.checked_sub(PATIENCE) {
                self.calls_to_skip = 1 << excess.min(MAX_SKIP_EXPONENT);
            }
        }
    }
}

impl Watch {
    fn is_holder_still(&self, interpreter: &Interpreter) -> bool {
        // The autograd thread takes the GIL itself, for hooks and to free tensors.
        if interpreter.own_state() == Some(self.turn.last_holder) {
            return true;
        }
        let clock = self.last_holder.as_ref();
        clock.is_some_and(|clock| cpu_time::of_thread(clock.tid) == Some(clock.cpu_time))
    }
}

fn waits_for_backward(stack: &SharedStack) -> bool {
    stack.last().is_some_and(|entry| {
        let function = &*entry.function;
        matches!(function, "_engine_run_backward" | "backward" | "grad")
            && entry.file.contains("torch/autograd/")
    })
}
