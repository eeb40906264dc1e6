//! The options of the flight recorder.

use std::time::Duration;

use clap::Args;

use super::rule::Rule;
use crate::system::arguments::{duration, trace_size};

#[derive(Args, Clone)]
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

    /// How much of the time after its trigger a snapshot holds
    #[arg(long, value_name = "T", default_value = "2s", value_parser = duration, requires = "ring")]
    pub(super) after: Duration,

    /// The least time between two snapshots for one rule. A crash always gets one
    #[arg(long, value_name = "T", default_value = "1min", value_parser = duration, requires = "ring")]
    pub(super) cooldown: Duration,

    /// The most memory for the ring, which holds less than its time if that is too little
    #[arg(long, value_name = "SIZE", default_value = "64MB", value_parser = trace_size, requires = "ring")]
    pub(super) ring_size: u64,
}
