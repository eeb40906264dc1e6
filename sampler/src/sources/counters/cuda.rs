//! CUDA and CUPTI, loaded to ask about counters. A sampler that records never loads them itself.

use std::ffi::CString;
use std::path::Path;

use anyhow::Result;
use cupti::counters::{Host, Library, Plan, Refusal};
use cupti::driver::{Driver, Gpu};
use cupti::search::Places;
use cupti::{Cupti, Needs};

use super::options::Mode;
use super::sets;

/// The driver, its GPUs, and a CUPTI that suits them.
pub struct Cuda {
    pub library: Library,
    pub driver: Driver,
    /// The GPUs, of which there is at least one.
    pub gpus: Vec<Gpu>,
}

impl Cuda {
    pub fn open(cupti: Option<&Path>) -> Result<Self> {
        let driver = Driver::load().map_err(Refusal::from)?;
        let gpus = driver.start().map_err(Refusal::from)?;
        let compute_capabilities = gpus.iter().map(|gpu| gpu.compute_capability).collect();
        let needs = Needs {
            compute_capabilities,
            driver: driver.release(),
        };
        Ok(Cuda {
            library: load_library(cupti, &needs)?,
            driver,
            gpus,
        })
    }
}

/// Loads the counter functions of the CUPTI that the user chose, or else of the best that is found.
pub fn load_library(chosen: Option<&Path>, needs: &Needs) -> Result<Library> {
    let cupti = Cupti::load_best(chosen, &Places::from_environment(), needs)?;
    Ok(Library::load(Box::leak(Box::new(cupti)))?)
}

/// Says what is wrong with the first of the `words` that `chip` cannot collect, if there is one.
pub fn find_mistake(
    host: &dyn Host,
    chip: &str,
    words: &[String],
    mode: Mode,
) -> Result<Option<String>> {
    let requests = sets::wanted(words, mode)?.requests;
    let plan = Plan::new(host, &requests);
    for (position, request) in requests.iter().enumerate() {
        let name = &request.name;
        if !words.contains(name) {
            continue;
        }
        if !plan.grants(position) {
            let guess = suggest(host, name)?
                .map(|guess| format!(" Did you mean {guess}?"))
                .unwrap_or_default();
            let unit = name.split("__").next().unwrap_or_default();
            let mode = mode.name();
            return Ok(Some(format!(
                "{chip} has no {name} in {mode} mode.{guess} `sampler \
                    counters {unit}` lists more"
            )));
        }
        if name.contains("sass") {
            return Ok(Some(format!(
                "{name} is counted by rewriting the kernel, which gptui never does. Use Nsight \
                 Compute for it"
            )));
        }
        if mode == Mode::Sampled && !fits_one_pass(&plan, position) {
            return Ok(Some(format!(
                "{name} does not fit the one pass that sampling has. Drop a name, or use \
                 --counter-mode exact"
            )));
        }
    }
    Ok(None)
}

fn fits_one_pass(plan: &Plan, position: usize) -> bool {
    plan.groups
        .first()
        .is_some_and(|group| group.passes() == 1 && group.requests.contains(&position))
}

/// Finds the nearest name that works.
fn suggest(host: &dyn Host, name: &str) -> Result<Option<String>> {
    let (base, suffix) = name.split_at(name.find('.').unwrap_or(name.len()));
    let metrics = host.base_metrics()?;
    let nearest = sets::nearest(base, metrics.iter().map(|metric| metric.name.as_str()));
    let Some(metric) = metrics
        .iter()
        .find(|metric| Some(metric.name.as_str()) == nearest)
    else {
        return Ok(None);
    };

    let nearest_suffix = sets::nearest(suffix, metric.suffixes.iter().copied());
    for suffix in std::iter::once(suffix).chain(nearest_suffix) {
        let candidate = format!("{}{suffix}", metric.name);
        if CString::new(candidate.as_str()).is_ok_and(|name| host.config(&[name]).is_ok()) {
            return Ok(Some(candidate));
        }
    }
    Ok(None)
}
