//! Names the addresses of compiled code, by symbols and debug information.
//!
//! The files are untrusted, and may change at any time. So they are read and never mapped, and
//! every size in them is held to a limit.

mod debug_file;
mod debug_info;
mod demangle;
mod elf;
mod resolver;
mod symbol_table;

pub use demangle::{is_mangled, short_name};
pub use resolver::{Object, Problem, Resolution, Resolver};

/// Opens a regular file for reading, by the path that the traced process has for it.
pub type Open<'a> = &'a dyn Fn(&std::path::Path) -> Option<std::fs::File>;
