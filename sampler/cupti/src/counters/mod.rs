//! Hardware counters: exact ones for single launches, and periodic samples of a whole GPU.
//!
//! NVIDIA has replaced its interfaces for these once, so two parts stand in two forms:
//!
//! | Part | Interface | From CUPTI 12.6 Update 2 | 11.3 to 12.6 (JetPack 5 and 6) |
//! |---|---|---|---|
//! | Names, passes, evaluation | `host` | `newer_host` | `older_host` |
//! | Measuring a launch | `session` | `newer_session` | `older_session` |
//!
//! A [`Profiler`] measures launches with either form. A [`Sampler`] needs CUPTI 12.6. A
//! [`PcSampler`] finds where in their code kernels stall.

mod callbacks;
mod host;
mod host_choice;
mod library;
mod newer_host;
mod newer_session;
mod older_host;
mod older_session;
mod pc_sampling;
mod plan;
mod profiler;
mod refusal;
mod sampling;
mod session;

pub use callbacks::{Call, Launch, Listener, Purpose, Subscription, Topics};
pub use host::{BaseMetric, Host, Mode};
pub use host_choice::open_host;
pub use library::Library;
pub use pc_sampling::{PcSampler, PcSamples};
pub use plan::{Group, Plan};
pub use profiler::{Image, Profiler};
pub use refusal::{OPEN_TO_ALL_USERS, Refusal};
pub use sampling::{Sample, Sampler};
