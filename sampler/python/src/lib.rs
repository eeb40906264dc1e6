//! Reads the stacks of CPython 3.6 to 3.14 from inside its process.
//!
//! Nothing here takes the global interpreter lock (GIL) or writes to the interpreter's memory. A
//! thread follows its own frames directly, since they cannot change while it does so. All that
//! belongs to other threads is copied by the kernel, which answers a bad address with an error.

mod backward;
mod cache;
mod code;
mod evidence;
mod frames;
mod interpreter;
mod layout;
mod lines;
mod memory;
mod own;
mod relocation;
mod snapshot;
mod symbols;
mod system;
mod threads;
mod trail;
mod validate;

pub use backward::BackwardCaller;
pub use interpreter::{Interpreter, Unreadable};
pub use layout::LineFormat;
pub use lines::find as find_line;
pub use own::OwnStacks;
pub use threads::{PythonThread, ThreadReader};
