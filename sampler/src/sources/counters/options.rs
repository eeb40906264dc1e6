//! The options for hardware counters.

use std::time::Duration;

use clap::{Args, ValueEnum};

use super::sets;

#[derive(Args, Clone)]
#[group(skip)]
#[command(next_help_heading = "Counters")]
pub struct CounterOptions {
    /// Measure these hardware counters: default, a set such as stalls or l2, or NVIDIA's names.
    /// `sampler counters` lists them
    #[arg(long, value_name = "SET|NAME,...", value_delimiter = ',')]
    pub(super) counters: Vec<String>,

    /// Choose how to measure them
    #[arg(
        long,
        value_name = "MODE",
        default_value = "exact",
        requires = "counters"
    )]
    pub(super) counter_mode: Mode,

    /// In exact mode, measure only kernels whose name has a match
    #[arg(long, value_name = "REGEX", requires = "counters", value_parser = parse_regex)]
    pub(super) counter_kernels: Option<String>,

    /// In exact mode, take at most this share of the program's time [default: 20%]
    #[arg(long, value_name = "PERCENT", requires = "counters", value_parser = parse_permille)]
    pub(super) counter_budget: Option<u32>,

    /// In sampled mode, sample at this interval [default: 200us, or 2ms on a Jetson]
    #[arg(long, value_name = "T", requires = "counters", value_parser = parse_interval)]
    pub(super) counter_interval: Option<Duration>,
}

impl CounterOptions {
    /// Whether exact counters are asked for.
    pub fn are_exact(&self) -> bool {
        self.counters.iter().any(|word| word != sets::STALLS) && self.counter_mode == Mode::Exact
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Mode {
    /// Hold up a few launches of each kernel, and count them alone
    Exact,
    /// Sample the whole GPU, which disturbs nothing. Values for kernels are estimates
    Sampled,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Mode::Exact => "exact",
            Mode::Sampled => "sampled",
        }
    }
}

impl From<Mode> for cupti::counters::Mode {
    fn from(mode: Mode) -> Self {
        match mode {
            Mode::Exact => Self::Exact,
            Mode::Sampled => Self::Sampled,
        }
    }
}

/// Checks a regular expression, which the probe will compile again.
fn parse_regex(text: &str) -> Result<String, String> {
    if text.len() > 2000 {
        return Err("it may have 2,000 bytes at most".to_owned());
    }
    regex_lite::Regex::new(text).map_err(|error| error.to_string())?;
    Ok(text.to_owned())
}

/// Reads a percentage, and returns it in thousandths.
fn parse_permille(text: &str) -> Result<u32, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text);
    match number.parse::<f64>() {
        Ok(percent) if (0.1..=100.0).contains(&percent) => Ok((percent * 10.0).round() as u32),
        _ => Err("write a share from 0.1% to 100%"),
    }
}

fn parse_interval(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_micros(20)..=Duration::from_millis(100);
    match quantity::duration(text) {
        Ok(interval) if allowed.contains(&interval) => Ok(interval),
        _ => Err("write a time from 20us to 100ms"),
    }
}
