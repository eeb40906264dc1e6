//! A stream that holds one span of a recording and is whole in itself: a rotated file, a snapshot,
//! or a segment of the ring.

use std::collections::{BTreeMap, HashSet};

use wire::measure::Span;
use wire::record::{Checkpoint, End, Header, Hole};
use wire::{Batch, Encoder, EncoderOptions, Event, Kind, Metadata, ProcessId, Record};

pub struct Excerpt {
    pub encoder: Encoder,
    pub span: Span,
    /// Which file of a rotated recording this is, from 1. It is 0 for any other excerpt.
    pub part: u32,
}

impl Excerpt {
    pub fn new(recording: u32, span: Span, options: EncoderOptions) -> Self {
        Excerpt {
            encoder: Encoder::new(recording, options),
            span,
            part: 0,
        }
    }

    /// Begins the excerpt with all the metadata, apart from that of processes which have ended.
    pub fn push_metadata(&mut self, metadata: &Metadata) {
        let live: HashSet<ProcessId> = metadata
            .live_processes()
            .map(|process| process.id)
            .collect();
        for record in metadata.records() {
            if process_that_needs(record).is_none_or(|process| live.contains(&process)) {
                self.push_record(record);
            }
        }
    }

    /// Adds a record. Whatever speaks of a time after the span is cut back or left out.
    pub fn push_record(&mut self, record: &Record) {
        if let Some(clipped) = self.clip(record) {
            self.encoder.push_record(&clipped);
        } else if record.latest_time() <= self.span.end {
            self.encoder.push_record(record);
        }
    }

    /// Fits a record into the span. Returns `None` for a record that is only ever kept whole.
    fn clip(&self, record: &Record) -> Option<Record> {
        let Span { start, end } = self.span;
        match record {
            Record::Header(header) => Some(
                Header {
                    begin_ns: header.begin_ns.max(start),
                    part: self.part,
                    ..header.clone()
                }
                .into(),
            ),
            Record::Checkpoint(checkpoint) => Some(
                Checkpoint {
                    complete_ns: checkpoint.complete_ns.min(end),
                    ..*checkpoint
                }
                .into(),
            ),
            // A process that hands over all it has after the span is complete to the span's end.
            Record::ProcessEnd(ended) if ended.flushed && ended.time_ns > end => Some(
                Checkpoint {
                    process: ended.process,
                    complete_ns: end,
                    ..Checkpoint::default()
                }
                .into(),
            ),
            Record::Hole(hole) if hole.start_ns < end => Some(
                Hole {
                    end_ns: hole.end_ns.min(end),
                    ..*hole
                }
                .into(),
            ),
            Record::Hole(_)
            | Record::Name(_)
            | Record::Shape(_)
            | Record::Stack(_)
            | Record::Metric(_)
            | Record::Device(_)
            | Record::Process(_)
            | Record::Thread(_)
            | Record::ProcessEnd(_)
            | Record::Note(_)
            | Record::Exit(_)
            | Record::End(_)
            | Record::Trigger(_)
            | Record::Cut(_)
            | Record::Outline(_)
            | Record::Output(_)
            | Record::Totals(_)
            | Record::Stalls(_)
            | Record::Holdings(_)
            | Record::Counter(_)
            | Record::Counts(_) => None,
        }
    }

    /// Adds those events of a batch for which `belongs` holds. Samples from after the span are left
    /// out, or the excerpt would seem to last longer than its records are complete.
    pub fn push_events(&mut self, batch: &Batch, belongs: impl Fn(&Event) -> bool) {
        let end_ns = self.span.end;
        let mut events = batch.events.iter();
        if events.all(|event| belongs(event) && !has_samples_after(event, end_ns)) {
            self.encoder.push_batch(batch);
        } else if batch.events.iter().any(&belongs) {
            let events = batch.events.iter().copied().filter(belongs);
            let events = events.filter_map(|event| without_samples_after(event, end_ns));
            self.encoder
                .push_batch(&batch.with_events(events.collect()));
        }
    }

    /// Ends a snapshot, or a rotated file that another will follow.
    pub fn close(&mut self) {
        let end = End {
            time_ns: self.span.end,
            continues: self.part > 0,
        };
        self.encoder.push_record(&end.into());
    }

    pub fn take_output(&mut self) -> Vec<u8> {
        std::mem::take(self.encoder.output())
    }
}

fn has_samples_after(event: &Event, time_ns: u64) -> bool {
    event.kind == Kind::HostSample && event.end > time_ns
}

/// Shortens a run of host samples to those that were taken by this time, if there are any.
fn without_samples_after(event: Event, time_ns: u64) -> Option<Event> {
    if !has_samples_after(&event, time_ns) {
        return Some(event);
    }
    let period_ns = event.duration() / event.value.max(1) as u64;
    let count = time_ns.checked_sub(event.start)?.checked_div(period_ns)?;
    (count > 0).then_some(Event {
        end: event.start + count * period_ns,
        value: count as i64,
        ..event
    })
}

/// The process after whose end a new excerpt has no use for the record. `None` if it always has.
fn process_that_needs(record: &Record) -> Option<ProcessId> {
    match record {
        Record::Process(process) => Some(process.id),
        Record::Thread(thread) => Some(thread.process),
        Record::ProcessEnd(end) => Some(end.process),
        Record::Counts(counts) => Some(counts.process),
        Record::Stalls(stalls) => Some(stalls.process).filter(|&id| id != ProcessId::NODE),
        Record::Holdings(holdings) => Some(holdings.process),
        Record::Header(_)
        | Record::Checkpoint(_)
        | Record::Name(_)
        | Record::Shape(_)
        | Record::Stack(_)
        | Record::Metric(_)
        | Record::Device(_)
        | Record::Hole(_)
        | Record::Note(_)
        | Record::Exit(_)
        | Record::End(_)
        | Record::Trigger(_)
        | Record::Cut(_)
        | Record::Outline(_)
        | Record::Output(_)
        | Record::Totals(_)
        | Record::Counter(_) => None,
    }
}

/// The time up to which the records of the node, and of each running process, have arrived.
#[derive(Default)]
pub struct Watermarks(BTreeMap<ProcessId, u64>);

impl Watermarks {
    /// How long an excerpt waits for a process whose records are behind. The process's tail is then
    /// marked unknown.
    pub const TIMEOUT_NS: u64 = 3_000_000_000;

    pub fn observe(&mut self, record: &Record) {
        match record {
            Record::Process(process) => {
                self.0.entry(process.id).or_insert(process.start_ns);
            }
            Record::Checkpoint(checkpoint) => {
                self.0.insert(checkpoint.process, checkpoint.complete_ns);
            }
            Record::ProcessEnd(end) => {
                self.0.remove(&end.process);
            }
            Record::Header(_)
            | Record::Name(_)
            | Record::Shape(_)
            | Record::Stack(_)
            | Record::Metric(_)
            | Record::Device(_)
            | Record::Thread(_)
            | Record::Hole(_)
            | Record::Note(_)
            | Record::Exit(_)
            | Record::End(_)
            | Record::Trigger(_)
            | Record::Cut(_)
            | Record::Outline(_)
            | Record::Output(_)
            | Record::Totals(_)
            | Record::Stalls(_)
            | Record::Holdings(_)
            | Record::Counter(_)
            | Record::Counts(_) => {}
        }
    }

    pub fn of(&self, process: ProcessId) -> u64 {
        self.0.get(&process).copied().unwrap_or(0)
    }

    /// The time up to which everyone's records have arrived.
    pub fn of_all(&self) -> u64 {
        self.0.values().copied().min().unwrap_or(0)
    }

    /// Whether an excerpt that ends at this time has no more to wait for.
    pub fn have_passed(&self, time_ns: u64) -> bool {
        self.of_all() >= time_ns
            || self.of(ProcessId::NODE) >= time_ns.saturating_add(Self::TIMEOUT_NS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_that_ends_well_just_after_the_span_is_complete_to_its_end() {
        let excerpt = Excerpt::new(1, Span::new(0, 100), EncoderOptions::default());
        let mut end = wire::record::ProcessEnd::flushed(ProcessId(1), 101);
        let checkpoint = Checkpoint {
            process: ProcessId(1),
            complete_ns: 100,
            ..Checkpoint::default()
        };
        assert_eq!(excerpt.clip(&end.into()), Some(checkpoint.into()));

        end.flushed = false;
        assert_eq!(excerpt.clip(&end.into()), None);
    }

    #[test]
    fn a_run_of_samples_keeps_those_that_were_taken_by_the_end() {
        let run = Event {
            kind: Kind::HostSample,
            start: 100,
            end: 150,
            value: 5,
            ..Event::default()
        };
        let kept = [50, 109, 135, 150]
            .map(|end_ns| without_samples_after(run, end_ns).map(|kept| (kept.end, kept.value)));
        assert_eq!(kept, [None, None, Some((130, 3)), Some((150, 5))]);
    }
}
