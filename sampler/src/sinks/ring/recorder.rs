//! The ring's consumer: fills the buffer, watches for triggers, and decides when a snapshot begins
//! and when it is complete.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, TrySendError};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use wire::codes::TriggerKind;
use wire::measure::Span;
use wire::record::{End, Trigger};
use wire::{Batch, Metadata, ProcessId, Record};

use super::buffer::{RingBuffer, Segment};
use super::open_ranges::OpenRanges;
use super::options::RingOptions;
use super::snapshot::{ReplySender, Snapshot};
use super::status::RingStatus;
use super::triggers::TriggerDetector;
use crate::hub::{Clock, Hub};
use crate::sinks::consumer::{Consumer, Wake};
use crate::sinks::excerpt::Watermarks;

/// How often requests are looked for while nothing arrives.
const TICK_PERIOD: Duration = Duration::from_millis(100);

/// How often events are compressed. Until then they are several times larger.
const FLUSH_PERIOD: Duration = Duration::from_secs(1);

/// How far past its limit a range or a pause that has not ended sets its rule off, at most.
const MAX_OVERDUE: Duration = Duration::from_secs(5);

const MAX_TRIGGERS: usize = 64;

/// A user's request for a snapshot.
pub struct SnapshotRequest {
    pub trigger: Trigger<String>,
    pub reply: ReplySender,
}

pub struct Recorder {
    clock: Clock,
    status: Arc<Mutex<RingStatus>>,
    requests: Receiver<SnapshotRequest>,
    /// The way to the thread that writes snapshots.
    writer: SyncSender<Snapshot>,
    length_ns: u64,
    after_ns: u64,
    cooldown_ns: u64,
    capacity_bytes: usize,
    metadata: Metadata,
    watermarks: Watermarks,
    buffer: RingBuffer,
    last_flush: Instant,
    detector: TriggerDetector,
    open_ranges: OpenRanges,
    /// When each rule last began a snapshot.
    last_fired_ns: HashMap<String, u64>,
    /// The snapshot that is waiting for the time after its trigger.
    pending: Option<Snapshot>,
}

impl Recorder {
    pub fn new(
        length: Duration,
        options: &RingOptions,
        hub: &Hub,
        status: Arc<Mutex<RingStatus>>,
        requests: Receiver<SnapshotRequest>,
        writer: SyncSender<Snapshot>,
    ) -> Self {
        let length_ns = length.as_nanos() as u64;
        let overdue_ns = MAX_OVERDUE.min(length / 2).as_nanos() as u64;
        let capacity_bytes = options.ring_size as usize;
        // A trigger is known only once its records have arrived, and the whole length counts back
        // from it.
        let buffer = RingBuffer::new(
            hub.recording,
            length_ns + Watermarks::TIMEOUT_NS,
            capacity_bytes,
        );
        Recorder {
            clock: hub.clock,
            status,
            requests,
            writer,
            length_ns,
            after_ns: options.after.as_nanos() as u64,
            cooldown_ns: options.cooldown.as_nanos() as u64,
            capacity_bytes,
            metadata: Metadata::default(),
            watermarks: Watermarks::default(),
            buffer,
            last_flush: Instant::now(),
            detector: TriggerDetector::new(&options.trigger, overdue_ns),
            open_ranges: OpenRanges::default(),
            last_fired_ns: HashMap::new(),
            pending: None,
        }
    }

    fn take_requests(&mut self) {
        while let Ok(request) = self.requests.try_recv() {
            self.fire(request.trigger, Some(request.reply));
        }
    }

    /// Fires what the detector has found, except for the end of a process that was told to end.
    fn fire_all(&mut self, triggers: Vec<Trigger<String>>) {
        for trigger in triggers {
            let is_process_end =
                trigger.kind == TriggerKind::CRASH && trigger.process != ProcessId::NODE;
            let was_expected = is_process_end && self.status.lock().was_told_to_end(trigger.end_ns);
            if !was_expected {
                self.fire(trigger, None);
            }
        }
    }

    /// Adds a trigger to the pending snapshot if it lies within that, or else begins a new
    /// snapshot.
    fn fire(&mut self, trigger: Trigger<String>, reply: Option<ReplySender>) {
        if let Some(pending) = &mut self.pending
            && trigger.end_ns <= pending.span.end
        {
            if pending.triggers.len() < MAX_TRIGGERS {
                pending.triggers.push(trigger);
            }
            pending.requesters.extend(reply);
            return;
        }

        if !matches!(trigger.kind, TriggerKind::REQUEST | TriggerKind::CRASH) {
            if self.is_cooling_down(&trigger) {
                self.status.lock().passed_over += 1;
                return;
            }
            self.last_fired_ns
                .insert(trigger.rule.clone(), trigger.end_ns);
        }

        self.complete_pending(u64::MAX);
        let start_ns = trigger
            .end_ns
            .saturating_sub(self.length_ns)
            .max(self.buffer.whole_from_ns);
        self.pending = Some(Snapshot {
            span: Span::new(start_ns, start_ns.max(trigger.end_ns) + self.after_ns),
            triggers: vec![trigger],
            segments: self.buffer.segments.iter().cloned().collect(),
            open_ranges: self.open_ranges.reported_before(start_ns),
            later_bytes: 0,
            requesters: Vec::from_iter(reply),
        });
    }

    fn is_cooling_down(&self, trigger: &Trigger<String>) -> bool {
        let last_ns = self.last_fired_ns.get(&trigger.rule);
        last_ns.is_some_and(|last_ns| trigger.end_ns < last_ns + self.cooldown_ns)
    }

    /// Compresses, seals a segment and completes the pending snapshot, each if it is time to.
    fn advance(&mut self) {
        let now = self.clock.now();
        if self.last_flush.elapsed() >= FLUSH_PERIOD {
            self.last_flush = Instant::now();
            self.buffer.flush();
            self.update_status();
        }
        if self.buffer.is_due_for_seal(now) {
            self.seal();
        }

        let Some(pending) = &self.pending else { return };
        if self.watermarks.have_passed(pending.span.end) {
            self.complete_pending(u64::MAX);
        } else if pending.later_bytes > self.capacity_bytes / 2 {
            self.complete_pending(now);
        }
    }

    fn seal(&mut self) {
        let segment = self.buffer.seal(self.clock.now(), &self.metadata);
        self.add_to_pending(segment);
    }

    fn add_to_pending(&mut self, segment: Arc<Segment>) {
        if let Some(pending) = &mut self.pending {
            pending.later_bytes += segment.bytes.len();
            pending.segments.push(segment);
        }
    }

    /// Takes the pending snapshot with all that has arrived, and ends it at `end_ns` at the latest.
    fn take_pending(&mut self, end_ns: u64) -> Option<Snapshot> {
        if self.pending.is_some() {
            self.seal();
        }
        let mut snapshot = self.pending.take()?;
        snapshot.span.end = snapshot.span.end.min(end_ns).max(snapshot.span.start);
        Some(snapshot)
    }

    /// Hands the pending snapshot to the writer. Only a crash's snapshot waits for a busy disk.
    fn complete_pending(&mut self, end_ns: u64) {
        let Some(snapshot) = self.take_pending(end_ns) else {
            return;
        };
        if snapshot
            .triggers
            .iter()
            .any(|trigger| trigger.kind == TriggerKind::CRASH)
        {
            let _ = self.writer.send(snapshot);
        } else if let Err(TrySendError::Full(snapshot)) = self.writer.try_send(snapshot) {
            let failure = "the disk is still busy with the two before it".to_owned();
            self.status.lock().report(&snapshot, Err(failure));
        }
    }

    fn update_status(&self) {
        let mut status = self.status.lock();
        status.held_ns = self
            .clock
            .now()
            .saturating_sub(self.buffer.whole_from_ns)
            .min(self.length_ns);
        status.held_bytes = self.buffer.bytes as u64;
        status.unmatched_rules = self.detector.unmatched_rules();
    }
}

impl Consumer for Recorder {
    const WAKE: Wake = Wake::ForEachItem;

    fn take_record(&mut self, record: &Record) -> io::Result<()> {
        self.take_requests();
        if self.metadata.absorb(record) {
            self.watermarks.observe(record);
            self.buffer.push_record(record);
            let triggers = self.detector.check_record(record, &self.watermarks);
            self.fire_all(triggers);
            // This comes last, because the snapshot of a crash needs the ranges that were open.
            if let Record::ProcessEnd(end) = record {
                self.open_ranges.forget(end.process);
            }
            if let Record::Hole(hole) = record
                && hole.is_pause_in_recording()
            {
                self.open_ranges.forget_before(hole.start_ns);
            }
        }
        self.advance();
        Ok(())
    }

    fn take_events(&mut self, batch: &Batch) -> io::Result<()> {
        self.take_requests();
        for segment in self
            .buffer
            .push_events(batch, self.clock.now(), &self.metadata)
        {
            self.add_to_pending(segment);
        }
        let triggers = self.detector.check_events(batch, &self.metadata);
        self.fire_all(triggers);
        self.open_ranges.observe(batch);
        self.advance();
        Ok(())
    }

    fn tick(&mut self, _due: Instant) -> io::Result<Instant> {
        self.take_requests();
        self.advance();
        Ok(Instant::now() + TICK_PERIOD)
    }

    fn finish(mut self, end: End) -> io::Result<()> {
        self.take_requests();
        self.update_status();
        // Nothing more can be lost by waiting for the disk.
        if let Some(snapshot) = self.take_pending(end.time_ns) {
            let _ = self.writer.send(snapshot);
        }
        Ok(())
    }
}
