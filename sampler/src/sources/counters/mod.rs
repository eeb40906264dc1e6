//! Hardware counters: what each mode needs from the sampler.
//!
//! Exact counters are read by the probe, under a [`Policy`] from here. Whatever else needs CUDA
//! runs in a child of the sampler, which may crash and takes its memory with it.

pub mod child;
pub mod cuda;
pub mod options;
mod orders;
mod rows;
mod sampled;
pub mod sets;
pub mod verdict;

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use anyhow::{Result, bail};
use wire::codes::Level;
use wire::counters::{Policy, StallSampling};
use wire::probe::Start;
use wire::stalls::Stalls;

use self::child::Task;
use self::options::{CounterOptions, Mode};
use self::sampled::Sampling;
use self::sets::Wanted;
use self::verdict::Verdict;
use super::node_sensors::GpuDiscovery;
use super::schedule::Schedule;
use crate::hub::Hub;

const DEFAULT_BUDGET_PERMILLE: u32 = 200;

/// Which counters are wanted, and where a CUPTI for them is found.
pub struct CounterSettings<'a> {
    pub options: &'a CounterOptions,
    /// The library or folder that the user chose.
    pub cupti: Option<&'a Path>,
    /// Whether CUPTI is kept out of the program.
    pub no_cupti: bool,
    /// The program to be recorded, whose installation may hold a CUPTI.
    pub program: Option<&'a OsStr>,
}

impl CounterSettings<'_> {
    /// Refuses options that do not go with the mode.
    fn check(&self) -> Result<()> {
        let options = self.options;
        match options.counter_mode {
            Mode::Exact if options.counter_interval.is_some() => {
                bail!("--counter-interval needs --counter-mode sampled")
            }
            Mode::Exact if self.no_cupti && !options.counters.is_empty() => bail!(
                "exact counters need CUPTI in the program. Drop --no-cupti, or add --counter-mode \
                 sampled"
            ),
            Mode::Sampled
                if options.counter_kernels.is_some() || options.counter_budget.is_some() =>
            {
                bail!(
                    "--counter-kernels and --counter-budget are for exact counters; sampling \
                        covers \
                 the whole GPU"
                )
            }
            Mode::Exact | Mode::Sampled => Ok(()),
        }
    }

    /// Makes `command` the child that does this task.
    fn configure_child<'c>(&self, command: &'c mut Command, task: Task) -> &'c mut Command {
        child::configure(
            command,
            task,
            self.options.counter_mode,
            self.cupti,
            self.program,
        );
        command.arg(format!("--counters={}", self.options.counters.join(",")));
        if let Some(interval) = self.options.counter_interval {
            command.arg(format!("--interval={}ns", interval.as_nanos()));
        }
        command
    }
}

/// The counters of one recording.
pub struct Counters<'a> {
    settings: CounterSettings<'a>,
    wanted: Wanted,
    /// Why the names could not be checked, if they could not.
    unchecked_because: Option<String>,
    sampling: Option<Sampling>,
}

impl<'a> Counters<'a> {
    /// Refuses options that cannot work, and names that this GPU does not have.
    pub fn check(settings: CounterSettings<'a>) -> Result<Self> {
        settings.check()?;
        let words = &settings.options.counters;
        let wanted = sets::wanted(words, settings.options.counter_mode)?;

        let mut unchecked_because = None;
        if words.iter().any(|word| !sets::is_set(word)) {
            match Verdict::of_child(|command| settings.configure_child(command, Task::Names)) {
                Verdict::Mistake(mistake) => bail!("--counters: {mistake}"),
                Verdict::Refused(reason) => unchecked_because = Some(reason),
                Verdict::Works(_) => {}
            }
        }
        Ok(Counters {
            settings,
            wanted,
            unchecked_because,
            sampling: None,
        })
    }

    /// Fills in what probes are told to measure.
    pub fn instruct(&self, start: &mut Start) {
        let options = self.settings.options;
        let requests = match options.counter_mode {
            Mode::Exact => self.wanted.requests.clone(),
            Mode::Sampled => Vec::new(),
        };
        start.counters = Policy {
            requests,
            kernels: options.counter_kernels.clone().unwrap_or_default(),
            budget_permille: options.counter_budget.unwrap_or(DEFAULT_BUDGET_PERMILLE),
        };
        start.counter_triggers = self.wanted.triggers.clone();
        start.stalls = self.wanted.stalls;
    }

    /// Describes the counters to the hub, and starts sampling if that is the mode. Returns once
    /// sampling runs or has failed, so that the command's first kernels are covered.
    pub fn start(&mut self, hub: &Arc<Hub>, discovery: &GpuDiscovery) {
        let counters = sets::describe_all(&self.wanted.requests);
        for counter in &counters {
            hub.publish(counter.clone());
        }
        if self.wanted.stalls != StallSampling::Off {
            hub.publish(Stalls::<String>::default());
        }

        if self.settings.options.counter_mode == Mode::Sampled {
            self.sampling = Sampling::start(
                |command| self.settings.configure_child(command, Task::Sample),
                counters,
                hub,
                discovery,
            );
        } else if let Some(reason) = &self.unchecked_because {
            hub.note(
                Level::WARNING,
                &format!("the counters' names could not be checked: {reason}"),
            );
        }
    }

    /// Has sampling run only in the turns of this schedule from now on.
    pub fn follow(&mut self, schedule: Schedule) {
        if let Some(sampling) = &mut self.sampling {
            sampling.follow(schedule);
        }
    }

    /// Lets sampling wind down while the probes do.
    pub fn request_stop(&mut self) {
        if let Some(sampling) = &mut self.sampling {
            sampling.request_stop();
        }
    }

    /// Waits for the last samples.
    pub fn stop(&mut self) {
        self.sampling = None;
    }
}
