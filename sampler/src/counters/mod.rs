//! Hardware counters: the options, and what each mode needs from the sampler.
//!
//! Exact counters are read by the probe, under a [`Policy`] from here. Whatever else needs CUDA runs in a child of the
//! sampler, which may crash and takes its memory with it.

mod child;
mod listing;
mod machine;
mod sampled;
mod sets;

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use wire::codes::Level;
use wire::counters::{CounterRequest, Policy};

use crate::cli::Options;
use crate::hub::Hub;
use crate::sources::node::Discovery;
use crate::throwaway;
pub use child::CountersChild;
pub use listing::Listing;
use sampled::Sampling;

#[derive(Args, Clone)]
#[command(next_help_heading = "Counters")]
pub struct CounterOptions {
    /// Hardware counters for each kernel: default, a set such as l2, or NVIDIA's names. `sampler counters` lists them
    #[arg(long, value_name = "SET|NAME,...", value_delimiter = ',')]
    counters: Vec<String>,

    /// How to collect them
    #[arg(long, value_name = "MODE", default_value = "exact", requires = "counters")]
    counter_mode: Mode,

    /// Exact: measure only kernels whose name, mangled or not, has a match
    #[arg(long, value_name = "REGEX", requires = "counters", value_parser = regex)]
    counter_kernels: Option<String>,

    /// Exact: the share of the program's time that measuring may take, until it is done [default: 20%]
    #[arg(long, value_name = "PERCENT", requires = "counters", value_parser = permille)]
    counter_budget: Option<u32>,

    /// Sampled: the time between samples [default: 200us, or 2ms on a Jetson]
    #[arg(long, value_name = "T", requires = "counters", value_parser = interval)]
    counter_interval: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Mode {
    /// Hold up a few launches of each kernel, and count them alone
    Exact,
    /// Sample the whole GPU, which disturbs nothing. Values for kernels are estimates
    Sampled,
}

impl Mode {
    fn name(self) -> &'static str {
        match self {
            Mode::Exact => "exact",
            Mode::Sampled => "sampled",
        }
    }
}

const DEFAULT_BUDGET_PERMILLE: u32 = 200;

/// The counters of one recording.
pub struct Counters {
    wishes: Vec<CounterRequest>,
    /// Why the names could not be checked.
    doubt: Option<String>,
    sampling: Option<Sampling>,
}

impl Counters {
    /// Refuses options that cannot work, and names that this GPU does not have.
    pub fn check(options: &Options) -> Result<Self> {
        let asked = &options.counters;
        match asked.counter_mode {
            Mode::Exact if asked.counter_interval.is_some() => bail!("--counter-interval needs --counter-mode sampled"),
            Mode::Exact if options.no_cupti && !asked.counters.is_empty() => {
                bail!("exact counters need CUPTI in the program. Drop --no-cupti, or add --counter-mode sampled")
            }
            Mode::Sampled if asked.counter_kernels.is_some() || asked.counter_budget.is_some() => {
                bail!("--counter-kernels and --counter-budget are for exact counters; sampling covers the whole GPU")
            }
            _ => {}
        }
        let wishes = sets::wishes(&asked.counters, asked.counter_mode)?;
        let mut doubt = None;
        if asked.counters.iter().any(|word| !sets::is_set(word)) {
            match Verdict::of(|child| arrange(child, options, "names")) {
                Verdict::Mistake(mistake) => bail!("--counters: {mistake}"),
                Verdict::Refused(reason) => doubt = Some(reason),
                Verdict::Works(_) => {}
            }
        }
        Ok(Counters { wishes, doubt, sampling: None })
    }

    pub fn policy(&self, options: &Options) -> Policy {
        let asked = &options.counters;
        Policy {
            requests: if asked.counter_mode == Mode::Exact { self.wishes.clone() } else { Vec::new() },
            kernels: asked.counter_kernels.clone().unwrap_or_default(),
            budget_permille: asked.counter_budget.unwrap_or(DEFAULT_BUDGET_PERMILLE),
        }
    }

    /// Returns once sampling runs or has failed, so that the command's first kernels are covered.
    pub fn start(&mut self, options: &Options, hub: &Arc<Hub>, discovery: &Discovery) {
        for (id, wish) in (0..).zip(&self.wishes) {
            hub.publish(sets::describe(wire::CounterId(id), &wish.name));
        }
        if options.counters.counter_mode == Mode::Sampled {
            self.sampling = Sampling::start(|child| arrange(child, options, "sample"), &self.wishes, hub, discovery);
        } else if let Some(doubt) = &self.doubt {
            hub.note(Level::WARNING, &format!("the counters' names could not be checked: {doubt}"));
        }
    }

    /// Lets sampling wind down while the probes do.
    pub fn begin_to_stop(&mut self) {
        self.sampling.iter_mut().for_each(Sampling::begin_to_end);
    }

    /// Takes the last samples.
    pub fn stop(&mut self) {
        self.sampling = None;
    }
}

fn arrange<'a>(child: &'a mut Command, options: &Options, task: &str) -> &'a mut Command {
    let (asked, program) = (&options.counters, options.command.first());
    as_child(child, task, asked.counter_mode, options.cupti.as_deref(), program.map(AsRef::as_ref));
    child.arg(format!("--counters={}", asked.counters.join(",")));
    child.args(asked.counter_interval.map(|interval| format!("--interval={}ns", interval.as_nanos())))
}

fn as_child<'a>(
    child: &'a mut Command,
    task: &str,
    mode: Mode,
    cupti: Option<&Path>,
    program: Option<&OsStr>,
) -> &'a mut Command {
    throwaway::in_place_of(child, program).args(["counters-child", task, "--mode", mode.name()]);
    child.args(cupti.iter().flat_map(|path| [Path::new("--cupti"), path]))
}

/// What a child found out.
pub enum Verdict {
    Works(String),
    /// The user's.
    Mistake(String),
    /// With the cause and the remedy.
    Refused(String),
}

impl Verdict {
    /// Counts something with the default set, for `sampler doctor`.
    pub fn of_trial(mode: Mode, cupti: Option<&Path>) -> Self {
        Verdict::of(|child| as_child(child, "try", mode, cupti, None).arg("--counters=default"))
    }

    fn of(arrange: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        let remains = match throwaway::run(arrange) {
            Ok(remains) => remains,
            Err(error) => return Verdict::Refused(format!("the sampler cannot start a child: {error}")),
        };
        let said = String::from_utf8_lossy(&remains.stdout);
        let verdict = said.lines().filter_map(|line| line.split_once(' ')).find_map(|(word, text)| match word {
            "works" => Some(Verdict::Works(text.to_owned())),
            "mistake" => Some(Verdict::Mistake(text.to_owned())),
            "refused" => Some(Verdict::Refused(text.to_owned())),
            _ => None,
        });
        let failure = remains.failure.unwrap_or_else(|| "said nothing".to_owned());
        verdict.unwrap_or_else(|| {
            Verdict::Refused(format!("a test process {failure}. Run as root, or name another CUPTI with --cupti"))
        })
    }
}

fn regex(text: &str) -> Result<String, String> {
    if text.len() > 2000 {
        return Err("it may have 2,000 bytes at most".to_owned());
    }
    regex_lite::Regex::new(text).map(|_| text.to_owned()).map_err(|error| error.to_string())
}

fn permille(text: &str) -> Result<u32, String> {
    let percent = text.strip_suffix('%').unwrap_or(text).parse::<f64>().ok();
    let percent = percent.filter(|percent| (0.1..=100.0).contains(percent)).ok_or("write a share from 0.1% to 100%")?;
    Ok((percent * 10.0).round() as u32)
}

fn interval(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_micros(20)..=Duration::from_millis(100);
    let interval = quantity::duration(text).ok().filter(|interval| allowed.contains(interval));
    interval.ok_or_else(|| "write a time from 20us to 100ms".to_owned())
}
