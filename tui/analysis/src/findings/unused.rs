//! The finding `unused_gpu`: the recorded program gave the GPU nothing to do.

use wire::metrics::Role;

use super::evidence::Evidence;
use super::finding::Finding;

/// The kind of the finding.
pub const UNUSED_GPU: &str = "unused_gpu";

// These are words of the sampler's warnings. It gives them only if it knows of nothing else that
// kept kernels out of the trace.
const NO_CUDA: &str = "because no process started CUDA";
const NO_WORK: &str = "although CUDA was started and traced";

/// The highest load of an idle GPU, in percent. A desktop alone loads a GPU by a few percent.
const MAX_IDLE_LOAD: f64 = 5.0;

/// Reports a program that is known to have launched nothing.
pub fn unused_gpu(run: &Evidence) -> Option<Finding> {
    if run.view.gpu_span().is_some() {
        return None;
    }

    let subject = match run.facts.exit {
        Some(_) => "The program never used the GPU",
        None => "The program never used the GPU while it was recorded",
    };
    let text = match highest_load(run) {
        Some(load) if load > MAX_IDLE_LOAD && is_noted(run, NO_CUDA) => format!(
            "{subject}, unless the sampler could not follow it: no recorded process started CUDA, \
             but something loaded the GPU {load:.0}%."
        ),
        _ if is_noted(run, NO_CUDA) => format!("{subject}: no recorded process started CUDA."),
        Some(load) if load <= MAX_IDLE_LOAD && is_noted(run, NO_WORK) => {
            format!("{subject}: it started CUDA, but launched nothing, and the GPU stayed idle.")
        }
        _ => return None,
    };
    let advice = "Check that its framework was built with CUDA and sees the GPU \
                  (torch.cuda.is_available()), and that the model and the data are moved there.";
    Some(Finding::new(UNUSED_GPU, 1.0, text, advice))
}

fn is_noted(run: &Evidence, words: &str) -> bool {
    run.facts
        .notes
        .values()
        .any(|note| note.text.contains(words))
}

/// Gives the mean load of the GPU that was loaded most, in percent.
fn highest_load(run: &Evidence) -> Option<f64> {
    let gpus = run.facts.gpus_with_sensors().into_iter();
    let loads = gpus.filter_map(|id| run.readings(Role::GpuLoad, Some(id)));
    loads.map(|load| load.level.mean).reduce(f64::max)
}
