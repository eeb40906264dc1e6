//! What every other part needs from Linux: signals, child processes, files and the terminal.
//!
//! Nothing here knows about a recording, or imports another part of the sampler.

pub mod arguments;
pub mod file_view;
pub mod helper;
pub mod in_root;
pub mod inherited;
pub mod isolated_child;
pub mod messages;
pub mod procfs;
pub mod program;
pub mod ptrace_policy;
pub mod runtime_dir;
pub mod signals;
pub mod storage;
pub mod sudo;
pub mod sysroot;
pub mod thread;
pub mod wait;
