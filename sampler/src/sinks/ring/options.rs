//! The options of the flight recorder.

use std::time::Duration;

use clap::Args;

use super::rule::Rule;
use crate::system::arguments::{duration, trace_size};

#[derive(Args, Clone)]
#[group(skip)]
#[command(next_help_heading = "Flight recorder")]
pub struct RingOptions {
    /// Keep this much of the past in memory, and write it only on a trigger, a crash, SIGUSR1 or
    /// `sampler snapshot`
    #[arg(long, value_name = "T", value_parser = duration, group = "series", conflicts_with_all = ["no_file", "replay"])]
    pub ring: Option<Duration>,

    /// Take a snapshot when this holds: 'range:frame*>40ms', 'period:KERNEL>50ms', 'gap>20ms',
    /// 'gpu0.temp>90'
    #[arg(long, value_name = "RULE", value_parser = Rule::parse, requires = "ring")]
    pub(super) trigger: Vec<Rule>,

    /// Keep this much time after the trigger in a snapshot
    #[arg(long, value_name = "T", default_value = "2s", value_parser = duration, requires = "ring")]
    pub(super) after: Duration,

    /// Wait this long between snapshots for one rule. A crash always gets one
    #[arg(long, value_name = "T", default_value = "1min", value_parser = duration, requires = "ring")]
    pub(super) cooldown: Duration,

    /// Limit the memory of the ring, even if it then holds less time
    #[arg(long, value_name = "SIZE", default_value = "64MB", value_parser = trace_size, requires = "ring")]
    pub(super) ring_size: u64,
}
