//! Loads a library into a running process, on x86-64 and aarch64.
//!
//! One thread of the process is borrowed with `ptrace`, only to call `pthread_create`. The new
//! thread does all the rest, so it does not matter who holds the locks of the loader or of other
//! libraries. Only the allocator's must be free to the borrowed thread.
//!
//! ```text
//! search ─ moment ─ borrow ─ stub: pthread_create ─ the thread goes on as before
//!                                        └ loader: memfd_create, dlopen, dlsym, the call
//! ```
//!
//! The caller may be killed at any point. The process is changed by single system calls, and can
//! go on by itself after each of them. [`borrow`] has the argument.

mod activity;
mod arch;
mod borrow;
mod contract;
pub mod elf;
mod error;
mod loader;
pub mod maps;
mod memory;
mod moment;
mod process;
mod program;
mod search;
mod seccomp;
mod stub;
mod tracee;
mod wait;

pub use error::{Error, Obstacle};
pub use loader::{Library, Loader};
pub use process::{Process, Status};
pub use program::Program;
pub use tracee::is_ptrace_available;
