//! Python's stacks, in the real interpreters that `tests/python/install` fetches.

mod interpreters;
mod layouts;
mod qemu;
mod readers;
mod recorded;
