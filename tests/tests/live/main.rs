//! Live links between the real programs: sockets, ptys, a shell on a paced pty, and a real sshd.

mod console;
mod copies;
mod following;
mod pipes;
mod secrets;
mod serial;
mod several;
mod ssh;
mod support;
mod tcp;
