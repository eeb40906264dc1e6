//! Stacks that lead through a library of C. This program stands where the probe does, so its own
//! innermost entries are left out.
#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
mod blocked;
mod library;
mod own;
