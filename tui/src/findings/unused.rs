//! The finding `unused_gpu`: the recorded program gave the GPU nothing to do.

use super::Finding;
use crate::analysis::{self, Analysis};

/// Words of the sampler's warnings. It gives them only if it knows of nothing else that kept kernels out of the trace.
const NO_CUDA: &str = "because no process started CUDA";
const NO_WORK: &str = "although CUDA was started and traced";

/// A desktop alone loads a GPU by a few percent.
const MAX_IDLE_LOAD: f64 = 5.0;

pub fn unused_gpu(analysis: &Analysis) -> Option<Finding> {
    let facts = analysis.view.facts();
    if analysis.view.gpu_span().is_some() {
        return None;
    }
    let is_noted = |words: &str| facts.notes.values().any(|note| note.text.contains(words));
    let loads = facts
        .gpus_with_sensors()
        .into_iter()
        .filter_map(|id| Some(analysis::metric(facts, &analysis.totals, &format!("gpu{id}.load"))?.level.mean));
    let load = loads.reduce(f64::max);
    let subject = match facts.exit {
        Some(_) => "The program never used the GPU",
        None => "The program never used the GPU while it was recorded",
    };
    let text = match load {
        Some(load) if load > MAX_IDLE_LOAD && is_noted(NO_CUDA) => format!(
            "{subject}, unless the sampler could not follow it: no recorded process started CUDA, but something \
             loaded the GPU {load:.0}%."
        ),
        _ if is_noted(NO_CUDA) => format!("{subject}: no recorded process started CUDA."),
        Some(load) if load <= MAX_IDLE_LOAD && is_noted(NO_WORK) => {
            format!("{subject}: it started CUDA, but launched nothing, and the GPU stayed idle.")
        }
        _ => return None,
    };
    let next_step = "Check that its framework was built with CUDA and sees the GPU (torch.cuda.is_available()), and \
                     that the model and the data are moved there.";
    Some(Finding::new("unused_gpu", 1.0, text, next_step))
}
