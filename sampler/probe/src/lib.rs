//! The library that CUDA and NVTX load into a traced program. It copies records out; policy stays
//! in the sampler.
//!
//! The probe must never harm the program. So it prints nothing, installs no signal handler, lets no
//! panic out, holds bounded memory, and never makes a thread of the program wait for the sampler
//! beyond a short limit at the start and the exit.
//!
//! ```text
//! CUPTI's records ── gpu ──────────┐
//! CUPTI's clock ──── call_stacks ──┤
//! PyTorch's tensors ─ memory ──────┤
//! launches ───────── counters ─────┤
//! NVTX ───────────── nvtx ─────────┼─ outbox (bounded) ─ link thread ─ socket ─ sampler
//! /proc ──────────── threads ──────┤                          │
//! sampling thread ── host_samples ─┘                          │
//!                    collectors ◀── start, flush, stop ── control thread
//! ```

mod attach;
mod collectors;
mod control;
mod copies;
mod cubin;
mod elf;
mod entry;
mod exit_hook;
mod imports;
mod link;
mod nvtx;
mod outbox;
mod probe;
mod process;
mod safepoint;
mod spool;
mod system;
mod task;
