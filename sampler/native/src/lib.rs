//! Reads the stacks of compiled code from inside the traced program.
//!
//! A stack is unwound by the tables that the loaded objects carry for exceptions, `.eh_frame`, so
//! no frame pointers are needed. Where the tables say nothing, the stack ends: following a frame
//! pointer on trust would skip callers or make them up.
//!
//! Entries are of the kind `ADDRESS`, and the sampler names them.

mod entries;
mod finder;
mod memory;
mod memos;
mod module;
mod modules;
mod other;
mod own;
#[cfg(target_arch = "x86_64")]
mod prologue;
mod rule;
mod unwinder;

pub use modules::Modules;
pub use other::{OtherStacks, StackImage};
pub use own::OwnStacks;
