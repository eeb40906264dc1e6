//! The traced command: starting it, passing signals to it, and following what it leaves behind.

pub mod child;
pub mod descendants;
pub mod key_catcher;
pub mod witness;
