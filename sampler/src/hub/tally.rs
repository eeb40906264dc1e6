//! Running counts for the status line and the closing lines.

use std::collections::BTreeSet;

use wire::ProcessId;
use wire::block::Summary;
use wire::codes::HoleCause;
use wire::{Batch, Kind, Record};

#[derive(Clone, Default)]
pub struct Tally {
    pub kernels: u64,
    pub copies: u64,
    pub memsets: u64,
    pub graphs: u64,
    pub ranges: u64,
    pub samples: u64,
    /// Processes that started CUDA.
    pub cuda_processes: u64,
    /// Whether a note has already told why kernels are missing.
    pub absence_is_explained: bool,
    /// Whether a warning has told of something that is missing, and that nobody could count.
    pub has_warned_of_gaps: bool,
    /// Whether processes of the command were still running at the end.
    pub has_left_processes: bool,
    /// Processes that could have had events which they never handed over.
    pub unflushed_processes: u64,
    /// Lost before they reached the sampler.
    pub lost_events: u64,
    pub loss_causes: BTreeSet<HoleCause>,
}

impl Tally {
    pub(super) fn count_events(&mut self, batch: &Batch) {
        let summary = Summary::of(batch.process, &batch.events);
        let count = |kind| batch.events.iter().filter(|event| event.kind == kind).count() as u64;
        self.kernels += u64::from(summary.kernels);
        self.copies += u64::from(summary.copies);
        self.memsets += u64::from(summary.memsets);
        self.graphs += u64::from(summary.gpu_events - summary.kernels - summary.copies - summary.memsets);
        match batch.process {
            ProcessId::NODE => self.samples += count(Kind::Sample),
            _ if batch.labels.is_empty() => {}
            _ => self.ranges += count(Kind::Range),
        }
    }

    pub(super) fn count_record(&mut self, record: &Record) {
        if let Record::Hole(hole) = record
            && (hole.events > 0 || hole.cause != HoleCause::NOT_RECORDED)
        {
            self.lost_events = self.lost_events.saturating_add(hole.events);
            self.loss_causes.insert(hole.cause);
        }
    }

    pub fn gpu_events(&self) -> u64 {
        self.kernels + self.copies + self.memsets + self.graphs
    }
}
