//! Finds where the steps start that are told apart by their GPU work.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use wire::measure::Span;

use super::detect::LoopEvidence;
use crate::job::Job;
use crate::reader::Reader;
use crate::reader::step_starts::{StepSearch, StepSource, StepStart};
use crate::store::blocks::BlockEntry;

/// The starts of the steps in the evidence's span, in order. The result is `None` if work is
/// missing or the job was cancelled.
pub(super) fn find(
    reader: Reader<'_>,
    source: StepSource,
    evidence: LoopEvidence<'_>,
    job: &Job,
) -> Option<Vec<u64>> {
    if evidence.lacks_work {
        return None;
    }
    let search = StepSearch {
        epoch: reader.state.epoch,
        source,
    };
    reader.cache.step_starts.look_for(search);

    let window = Span::new(evidence.span.start, evidence.span.end + 1);
    let entries: Vec<&BlockEntry> = reader
        .state
        .blocks
        .within(window)
        .filter(|entry| entry.summary.gpu_events > 0)
        .collect();
    let mut starts = job
        .map(&entries, |entry| Some(in_block(reader, search, entry)))?
        .concat();
    starts.sort_unstable();
    if let StepSource::Graph { .. } = source {
        let mut seen = FxHashSet::default();
        starts.retain(|start| seen.insert(start.correlation));
    }
    Some(
        starts
            .into_iter()
            .map(|start| start.time)
            .filter(|&time| window.contains(time))
            .collect(),
    )
}

fn in_block(reader: Reader<'_>, search: StepSearch, entry: &BlockEntry) -> Arc<[StepStart]> {
    let starts = &reader.cache.step_starts;
    starts
        .cached(search, entry)
        .unwrap_or_else(|| starts.find(search, entry, &reader.chunk(entry)))
}
