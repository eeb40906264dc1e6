//! Starts threads that have names.

use std::io;
use std::thread::{Builder, JoinHandle};

/// Starts a thread under the name that `top` and debuggers show for it.
pub fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    Builder::new().name(name.to_owned()).spawn(work)
}
