//! `sampler counters`: lists the hardware counters that a GPU offers.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use cupti::Needs;
use cupti::counters::{Host, Library, Plan, open_host};
use wire::counters::{OF_PEAK, StallSampling};

use crate::sources::counters::cuda::{self, Cuda};
use crate::sources::counters::options::Mode;
use crate::sources::counters::sets;

#[derive(clap::Args)]
#[group(skip)]
pub struct ListCounters {
    /// List the metrics with this text in their name or description, or all with ""
    #[arg(value_name = "TEXT")]
    text: Option<String>,

    /// List those of this mode
    #[arg(long, value_name = "MODE", default_value = "exact")]
    counter_mode: Mode,

    /// Show the passes that these would take, in place of the sets
    #[arg(
        long,
        value_name = "SET|NAME,...",
        value_delimiter = ',',
        conflicts_with = "text"
    )]
    counters: Vec<String>,

    /// Answer for a chip that is not here, such as GA10B (Orin) or GH100
    #[arg(long)]
    chip: Option<String>,

    /// Use this CUPTI library, or the one in this folder
    #[arg(long, value_name = "PATH")]
    cupti: Option<PathBuf>,
}

impl ListCounters {
    pub fn run(&self) -> Result<ExitCode> {
        let text = match &self.chip {
            Some(chip) => {
                let library = cuda::load_library(self.cupti.as_deref(), &Needs::default())?;
                self.list(library, &chip.to_uppercase())?
            }
            None => {
                let cuda = Cuda::open(self.cupti.as_deref())?;
                self.list(cuda.library, &cuda.library.chip_of(&cuda.gpus[0])?)?
            }
        };
        let _ = std::io::stdout().write_all(text.as_bytes());
        Ok(ExitCode::SUCCESS)
    }

    fn list(&self, library: Library, chip: &str) -> Result<String> {
        let mode = self.counter_mode;
        let host = open_host(library, chip, mode.into())?;
        let list = if let Some(text) = &self.text {
            list_metrics(&*host, text)?
        } else if self.counters.is_empty() {
            list_sets(&*host, mode)?
        } else if let Some(mistake) = cuda::find_mistake(&*host, chip, &self.counters, mode)? {
            bail!("--counters: {mistake}");
        } else {
            list_passes(&*host, &self.counters, mode)?
        };
        Ok(format!(
            "{chip}, {} mode, CUPTI {}\n{list}",
            mode.name(),
            library.cupti.release
        ))
    }
}

fn list_sets(host: &dyn Host, mode: Mode) -> Result<String> {
    let mut out = String::new();
    for set in sets::SETS.iter().filter(|set| set.works_in(mode)) {
        out += &format!("\n{}: {}\n", set.name, set.purpose);
        out += &list_passes(host, &[set.name.to_owned()], mode)?;
    }
    let count = printable::counted(host.base_metrics()?.len() as u64, "metric");
    out += &format!(
        "\nNVIDIA's names work too. `sampler counters TEXT` searches \
        this chip's {count}.\n"
    );
    Ok(out)
}

/// Lists the counters that the words ask for, each with the passes that collect it.
fn list_passes(host: &dyn Host, words: &[String], mode: Mode) -> Result<String> {
    let wanted = sets::wanted(words, mode)?;
    let counters = sets::describe_all(&wanted.requests);
    let plan = Plan::new(host, &wanted.requests);
    let max_groups = if mode == Mode::Sampled { 1 } else { usize::MAX };

    let mut out = String::new();
    let mut first = 1;
    for group in plan.groups.iter().take(max_groups) {
        let last = first + group.passes() - 1;
        let passes = if last == first {
            format!("pass {first}")
        } else {
            format!("passes {first}-{last}")
        };
        let waits = |&request: &usize| {
            wanted
                .triggers
                .iter()
                .any(|trigger| trigger.request == request)
        };
        let remark = if group.requests.iter().all(waits) {
            " (if needed)"
        } else {
            ""
        };
        for &position in &group.requests {
            let counter = &counters[position];
            out += &format!(
                "  {passes:<12}{:<14}{}{remark}\n",
                counter.unit, counter.name
            );
        }
        first = last + 1;
    }
    if wanted.stalls != StallSampling::Off {
        out += "  no pass     samples       the program counter, from compute capability 7.5\n";
    }
    if out.is_empty() {
        out += "  not on this chip\n";
    }
    Ok(out)
}

/// Lists the metrics that have this text in their name or description.
fn list_metrics(host: &dyn Host, text: &str) -> Result<String> {
    let metrics = host.base_metrics()?;
    let text = text.to_lowercase();
    let mut out = String::new();
    for metric in metrics.iter() {
        if metric.name.contains(&text) || metric.description.to_lowercase().contains(&text) {
            let name = format!("{}{}", metric.name, metric.suffixes[0]);
            out += &format!("{name:<72} {}\n", printable::inert(&metric.description));
        }
    }

    if out.is_empty() {
        let guess = sets::nearest(&text, metrics.iter().map(|metric| metric.name.as_str()))
            .unwrap_or_default();
        bail!("no metric of this chip mentions {text:?}. The nearest is {guess}");
    }
    Ok(format!(
        "{out}\nA name that ends in .sum also takes .avg, .max, \
        .sum.per_second and {OF_PEAK}.\n"
    ))
}
