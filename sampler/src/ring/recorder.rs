//! The ring's thread: fills the buffer, watches the rules, and decides when a snapshot begins and is complete.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, TrySendError};
use std::time::{Duration, Instant};

use wire::ProcessId;
use wire::codes::TriggerKind;
use wire::measure::Span;
use wire::record::Trigger;
use wire::{Metadata, Record};

use super::buffer::{Buffer, Piece};
use super::open_ranges::OpenRanges;
use super::snapshot::{Asker, Snapshot};
use super::watch::Watch;
use super::{Request, RingOptions, Shared};
use crate::hub::{Hub, Item, Subscription};
use crate::sinks::excerpt::Arrived;

/// How often requests are looked for while nothing arrives.
const TICK: Duration = Duration::from_millis(100);

/// Events are several times larger until they are compressed.
const FLUSH_PERIOD: Duration = Duration::from_secs(1);

/// How far past its limit a range or a pause that has not ended sets its rule off, at most.
const OVERDUE: Duration = Duration::from_secs(5);

const MAX_TRIGGERS: usize = 64;

pub struct Recorder {
    hub: Arc<Hub>,
    shared: Arc<Shared>,
    writer: SyncSender<Snapshot>,
    length_ns: u64,
    after_ns: u64,
    cooldown_ns: u64,
    capacity_bytes: usize,
    standing: Metadata,
    arrived: Arrived,
    buffer: Buffer,
    watch: Watch,
    open_ranges: OpenRanges,
    /// When each rule last began a snapshot.
    last_fired: HashMap<String, u64>,
    /// Waits for the time after its trigger.
    pending: Option<Snapshot>,
}

impl Recorder {
    pub fn new(
        length: Duration,
        options: &RingOptions,
        hub: Arc<Hub>,
        shared: Arc<Shared>,
        writer: SyncSender<Snapshot>,
    ) -> Self {
        let [length_ns, after_ns, cooldown_ns, overdue_ns] =
            [length, options.after, options.cooldown, OVERDUE.min(length / 2)].map(|time| time.as_nanos() as u64);
        let capacity_bytes = options.ring_size as usize;
        Recorder {
            // A trigger is known only once its records have arrived, and the whole length counts back from it.
            buffer: Buffer::new(hub.recording, length_ns + Arrived::TIMEOUT_NS, capacity_bytes),
            watch: Watch::new(&options.trigger, overdue_ns),
            open_ranges: OpenRanges::default(),
            standing: Metadata::default(),
            arrived: Arrived::default(),
            last_fired: HashMap::new(),
            pending: None,
            hub,
            shared,
            writer,
            length_ns,
            after_ns,
            cooldown_ns,
            capacity_bytes,
        }
    }

    pub fn run(mut self, subscription: &Subscription, requests: &Receiver<Request>) {
        let mut flushed = Instant::now();
        loop {
            let item = subscription.next(Instant::now() + TICK);
            requests.try_iter().for_each(|(trigger, asker)| self.fire(trigger, asker));
            let now = self.hub.clock.now();
            if let Some(Item::Record(record)) = &item
                && let Record::End(end) = **record
            {
                self.post_status(now);
                return self.complete(end.time_ns, true);
            }
            item.inspect(|item| self.take(item));
            if flushed.elapsed() >= FLUSH_PERIOD {
                flushed = Instant::now();
                self.buffer.flush();
                self.post_status(now);
            }
            if self.buffer.is_due(now) {
                self.seal();
            }
            match &self.pending {
                Some(pending) if self.arrived.has_passed(pending.span.end) => self.complete(u64::MAX, false),
                Some(pending) if pending.later_bytes > self.capacity_bytes / 2 => self.complete(now, false),
                _ => {}
            }
        }
    }

    fn take(&mut self, item: &Item) {
        let fired = match item {
            Item::Events(batch) => self.watch.events(batch, &self.standing),
            Item::Record(record) if self.standing.absorb(record) => {
                self.arrived.observe(record);
                self.watch.record(record, &self.arrived)
            }
            Item::Record(_) => return,
        };
        match item {
            Item::Events(batch) => {
                let filled = self.buffer.push_events(batch, self.hub.clock.now(), &self.standing);
                filled.into_iter().for_each(|piece| self.offer(piece));
            }
            Item::Record(record) => self.buffer.push_record(record),
        }
        for trigger in fired {
            let is_process_end = trigger.kind == TriggerKind::CRASH && trigger.process != ProcessId::NODE;
            if !(is_process_end && self.shared.was_told_to_end(trigger.end_ns)) {
                self.fire(trigger, None);
            }
        }
        match item {
            Item::Events(batch) => self.open_ranges.observe(batch),
            Item::Record(record) => {
                if let Record::ProcessEnd(end) = &**record {
                    self.open_ranges.forget(end.process);
                }
            }
        }
    }

    fn fire(&mut self, trigger: Trigger<String>, asker: Option<Asker>) {
        if let Some(pending) = self.pending.as_mut().filter(|pending| trigger.end_ns <= pending.span.end) {
            pending.triggers.extend((pending.triggers.len() < MAX_TRIGGERS).then_some(trigger));
            return pending.askers.extend(asker);
        }
        if !matches!(trigger.kind, TriggerKind::REQUEST | TriggerKind::CRASH) {
            let is_recent = |&last: &u64| trigger.end_ns < last + self.cooldown_ns;
            if self.last_fired.get(&trigger.rule).is_some_and(is_recent) {
                self.shared.lock().passed_over += 1;
                return;
            }
            self.last_fired.insert(trigger.rule.clone(), trigger.end_ns);
        }
        self.complete(u64::MAX, false);
        let start_ns = trigger.end_ns.saturating_sub(self.length_ns).max(self.buffer.whole_from_ns);
        self.pending = Some(Snapshot {
            span: Span::new(start_ns, start_ns.max(trigger.end_ns) + self.after_ns),
            triggers: vec![trigger],
            pieces: self.buffer.pieces.iter().cloned().collect(),
            open_ranges: self.open_ranges.told_before(start_ns),
            later_bytes: 0,
            askers: asker.into_iter().collect(),
        });
    }

    fn seal(&mut self) {
        let piece = self.buffer.seal(self.hub.clock.now(), &self.standing);
        self.offer(piece);
    }

    fn offer(&mut self, piece: Arc<Piece>) {
        if let Some(pending) = &mut self.pending {
            pending.later_bytes += piece.bytes.len();
            pending.pieces.push(piece);
        }
    }

    /// Hands the pending snapshot to the writer, ending it at `end_ns` at the latest.
    fn complete(&mut self, end_ns: u64, may_wait: bool) {
        if self.pending.is_some() {
            self.seal();
        }
        let Some(mut snapshot) = self.pending.take() else { return };
        snapshot.span.end = snapshot.span.end.min(end_ns).max(snapshot.span.start);
        if may_wait || snapshot.triggers.iter().any(|trigger| trigger.kind == TriggerKind::CRASH) {
            let _ = self.writer.send(snapshot);
        } else if let Err(TrySendError::Full(snapshot)) = self.writer.try_send(snapshot) {
            self.shared.report(&snapshot, Err("the disk is still busy with the two before it".to_owned()));
        }
    }

    fn post_status(&self, now: u64) {
        let mut status = self.shared.lock();
        status.held_ns = now.saturating_sub(self.buffer.whole_from_ns).min(self.length_ns);
        (status.held_bytes, status.unmatched) = (self.buffer.bytes as u64, self.watch.unmatched());
    }
}
