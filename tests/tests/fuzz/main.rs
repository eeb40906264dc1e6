//! Every parser and both programs, on good input that has been mutated. None may panic, hang or
//! pass its limit on memory.
//!
//! Each test tries what is kept in `finds/` and a few fixed cases. With `FUZZ_SECONDS` it tries new
//! ones for that long. An input that fails is written to `target/tmp/fuzz`, from where it belongs
//! in `finds/` once it passes. `tests/parsers` fuzzes the parsers with coverage feedback too.
#![cfg(target_os = "linux")]

mod campaign;
mod frames;
mod imports;
mod mutate;
mod mutate_frames;
mod probe;
mod programs;
mod sensors;
mod targets;
