//! `sampler counters`: what a GPU offers.

use std::fmt::Write as _;
use std::io::Write as _;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use cupti::Needs;
use cupti::counters::{Host, Plan};

use super::machine::{self, Machine};
use super::{Mode, sets};
use crate::report;

#[derive(clap::Args)]
pub struct Listing {
    /// List the metrics with this text in their name or description, or all with ""
    #[arg(value_name = "TEXT")]
    text: Option<String>,

    /// The mode to list for
    #[arg(long, value_name = "MODE", default_value = "exact")]
    counter_mode: Mode,

    /// Show the passes that these would take, in place of the sets
    #[arg(long, value_name = "SET|NAME,...", value_delimiter = ',', conflicts_with = "text")]
    counters: Vec<String>,

    /// Answer for a chip that is not here, such as GA10B (Orin) or GH100
    #[arg(long)]
    chip: Option<String>,

    /// The CUPTI library to ask, or a folder that holds it
    #[arg(long, value_name = "PATH")]
    cupti: Option<PathBuf>,
}

impl Listing {
    pub fn run(&self) -> Result<ExitCode> {
        let (library, chip) = match &self.chip {
            Some(chip) => (machine::library(self.cupti.as_deref(), &Needs::default())?, chip.to_uppercase()),
            None => {
                let Machine { library, gpus, .. } = Machine::open(self.cupti.as_deref())?;
                (library, library.chip_of(&gpus[0])?)
            }
        };
        let (host, mode) = (library.host(&chip, self.counter_mode.into())?, self.counter_mode);
        let mut out = format!("{chip}, {} mode, CUPTI {}\n", mode.name(), library.cupti.release);
        if let Some(text) = &self.text {
            out += &metrics(&*host, text)?;
        } else if self.counters.is_empty() {
            for set in &sets::SETS {
                out += &format!("\n{}: {}\n{}", set.name, set.purpose, passes(&*host, &[set.name.to_owned()], mode)?);
            }
            let count = report::count(host.base_metrics()?.len() as u64, "metric", "metrics");
            writeln!(out, "\nNVIDIA's names work too. `sampler counters TEXT` searches this chip's {count}.")?;
        } else {
            if let Some(mistake) = machine::mistake(&*host, &chip, &self.counters, mode)? {
                bail!("--counters: {mistake}");
            }
            out += &passes(&*host, &self.counters, mode)?;
        }
        let _ = std::io::stdout().write_all(out.as_bytes());
        Ok(ExitCode::SUCCESS)
    }
}

fn passes(host: &dyn Host, words: &[String], mode: Mode) -> Result<String> {
    let wishes = sets::wishes(words, mode)?;
    let (plan, mut out, mut first) = (Plan::new(host, &wishes), String::new(), 1);
    for group in plan.groups.iter().take(if mode == Mode::Sampled { 1 } else { usize::MAX }) {
        let last = first + group.passes() - 1;
        let pass = if last == first { format!("pass {first}") } else { format!("passes {first}-{last}") };
        for counter in group.wishes.iter().map(|&wish| sets::describe(wire::CounterId(0), &wishes[wish].name)) {
            writeln!(out, "  {pass:<12}{:<14}{}", counter.unit, counter.name)?;
        }
        first = last + 1;
    }
    Ok(if out.is_empty() { "  not on this chip\n".to_owned() } else { out })
}

fn metrics(host: &dyn Host, text: &str) -> Result<String> {
    let (all, text, mut out) = (host.base_metrics()?, text.to_lowercase(), String::new());
    for metric in
        all.iter().filter(|metric| metric.name.contains(&text) || metric.description.to_lowercase().contains(&text))
    {
        writeln!(
            out,
            "{:<72} {}",
            format!("{}{}", metric.name, metric.suffixes[0]),
            report::visible(&metric.description)
        )?;
    }
    if out.is_empty() {
        let guess = sets::nearest(&text, all.iter().map(|metric| metric.name.as_str())).unwrap_or_default();
        bail!("no metric of this chip mentions {text:?}. The nearest is {guess}");
    }
    Ok(out + "\nA name that ends in .sum also takes .avg, .max, .sum.per_second and " + sets::OF_PEAK + ".\n")
}
