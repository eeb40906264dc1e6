//! Chooses a round's samples: all of them if they fit, or else the latest of each series in turn.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use wire::kinds::OpField;
use wire::{Batch, Event, ProcessId};

use super::announcer::Announcer;
use super::held::{HeldEvents, copy_event};
use super::writer::{BlockSize, PackedBlock, RoundWriter, could_fit};

/// Identifies one series of samples.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct SeriesKey {
    process: ProcessId,
    op: u32,
    lane: u32,
}

/// A sample with the batch that it is in.
#[derive(Clone, Copy)]
struct Sample<'a> {
    process: ProcessId,
    event: &'a Event,
    batch: &'a Batch,
}

impl Sample<'_> {
    fn series(&self) -> SeriesKey {
        SeriesKey {
            process: self.process,
            op: self.event.op,
            lane: self.event.lane,
        }
    }

    fn is_of_metric(&self) -> bool {
        self.event.kind.info().op == OpField::Metric
    }
}

/// Takes turns among the series when not all of them fit.
#[derive(Default)]
pub struct SampleThinner {
    /// The series that was sent last, the last time that samples were thinned.
    cursor: SeriesKey,
}

impl SampleThinner {
    /// Packs as many of the samples in `events` as fit in `free_bytes`.
    pub fn pack(
        &mut self,
        events: &BTreeMap<ProcessId, HeldEvents>,
        free_bytes: usize,
        writer: &mut RoundWriter,
        announcer: &Announcer,
    ) -> Vec<PackedBlock> {
        let mut samples = Vec::new();
        for (&process, held) in events {
            samples.extend(held.samples.events.iter().map(|event| Sample {
                process,
                event,
                batch: &held.samples,
            }));
        }
        samples.retain(|sample| {
            !sample.is_of_metric() || announcer.has_described(sample.event.metric())
        });
        if let Some(blocks) = try_pack(&samples, free_bytes, writer) {
            return blocks;
        }

        // Only a metric's reading holds until the next. One in a thousand of any other kind of
        // sample, such as a counter's, would be of no use.
        samples.retain(Sample::is_of_metric);
        samples.sort_by_key(|sample| {
            let has_had_its_turn = sample.series() <= self.cursor;
            (
                has_had_its_turn,
                sample.series(),
                Reverse(sample.event.start),
            )
        });
        samples.dedup_by_key(|sample| sample.series());
        loop {
            if let Some(blocks) = try_pack(&samples, free_bytes, writer) {
                self.cursor = samples.last().map_or(self.cursor, Sample::series);
                return blocks;
            }
            samples.truncate(samples.len() * 3 / 4);
        }
    }
}

fn try_pack(
    samples: &[Sample<'_>],
    free_bytes: usize,
    writer: &mut RoundWriter,
) -> Option<Vec<PackedBlock>> {
    if !could_fit(samples.len(), free_bytes) {
        return None;
    }
    let mut batches = BTreeMap::new();
    for sample in samples {
        let batch = batches
            .entry(sample.process)
            .or_insert_with(|| Batch::new(sample.process));
        copy_event(sample.event, sample.batch, batch);
    }
    writer.pack(batches.into_values(), BlockSize::Small, free_bytes)
}
