//! Makes stacks and host samples of the `python_function` events in PyTorch's traces.
//!
//! PyTorch records each run of a function as a span on its thread, so the stack at a moment is the
//! spans around it. They are sorted apart from the other events, and replayed beside them.

mod entries;
mod packages;
mod replay;

pub use entries::{BACKWARD_NODE, entries, is_backward_call};
pub use replay::{FunctionRun, Level, Replay, Role};

/// What the reader of such stacks should know.
pub const NOTE: &str = "Stacks, and host samples every 100 µs, were rebuilt from PyTorch's record \
    of Python functions. Where a function is marked \"(entered here)\", the file has only the line \
    at which it was entered, which is mostly its def, and not the line that ran.";

/// What the user is told if the replay [was given up](Replay::was_given_up).
pub const GIVEN_UP_WARNING: &str = "Too many Python functions ran at once, so the rest of the \
    trace has no stacks and no host samples.";
