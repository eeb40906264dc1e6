//! The findings about idle time that says nothing of the program.

use trace::Cause;

use super::evidence::{Evidence, GpuEvidence};
use super::finding::Finding;
use crate::describe;
use crate::model::Model;

pub const PROFILER: &str = "profiler";

/// Reports idle time that the recording itself caused.
pub fn profiler(gpu: GpuEvidence) -> Option<Finding> {
    let ns = gpu.idle_ns(Cause::Profiler);
    if gpu.share(ns) < 0.1 {
        return None;
    }

    let text = format!(
        "The profiler itself kept GPU {} waiting {}. That is no fault of the program.",
        gpu.id,
        gpu.share_text(ns)
    );
    let advice = "Record for longer, or without counters.";
    let mut gaps = gpu.totals.longest.iter();
    let longest = gaps.find(|gap| gap.causes[Cause::Profiler] > 0);
    Some(Finding::new(PROFILER, 0.0, text, advice).at(longest.map(|gap| gap.span)))
}

/// Reports much idle time without a known cause, which must not pass for all being well.
pub fn unexplained(gpu: GpuEvidence) -> Option<Finding> {
    let model = gpu
        .run
        .model
        .as_ref()
        .filter(|model| model.device == gpu.id);
    let explained_ns = model.map_or(0, Model::host_function_ns);
    let ns = gpu.idle_ns(Cause::Unknown).saturating_sub(explained_ns);
    // The edges of turns have no cause only because the recording pauses there.
    if gpu.share(ns.saturating_sub(gpu.totals.turn_edges_ns)) < 0.25 {
        return None;
    }

    let why;
    let advice;
    if gpu.run.usual().has_launches {
        why = describe::cause(Cause::Unknown);
        advice = "Judge a part that is whole with --from and --to.";
    } else {
        why = "the trace has no launch calls";
        advice = "Record with sampler, or with the CUDA calls traced too.";
    }
    let text = format!(
        "What GPU {} does or waits for is unknown {}: {why}.",
        gpu.id,
        gpu.share_text(ns)
    );
    Some(Finding::new("unexplained", 0.0, text, advice))
}

/// Reports that a link left calls out. No GPU is judged then, which must not pass for all being
/// well.
pub fn reduced(run: &Evidence) -> Option<Finding> {
    if !run.usual().lacks_calls {
        return None;
    }

    let text = "The link had no room for every event, so why the GPU waits is not judged here.";
    let advice = "Open the file that the sampler wrote beside the link, which has everything.";
    Some(Finding::new("reduced", 0.0, text.into(), advice))
}
