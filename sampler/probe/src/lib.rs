//! The library that CUDA and NVTX load into a traced program. It copies records out; policy stays in the sampler.
//!
//! It must never harm the program, so it prints nothing, installs no signal handler, lets no panic out, holds
//! bounded memory, and never makes a thread of the program wait for the sampler beyond a short limit at the start
//! and the exit.
//!
//! ```text
//! CUPTI ─ activity ────┐                         ┌ link thread ─ socket ─ sampler
//! NVTX ── annotations ─┼─ outbox (bounded) ──────┘      │ Start, Stop
//!      control thread ─┘ flushes, checkpoints ──────────┘
//! ```

mod activity;
mod canary;
mod control;
mod counters;
mod descriptor;
mod entry;
mod exit_hook;
mod gpu;
mod imports;
mod leak;
mod link;
mod nvtx;
mod outbox;
mod own_calls;
mod probe;
mod session;
mod socket;
mod spool;
mod stalls;
mod standby;
mod system;
mod threads;
