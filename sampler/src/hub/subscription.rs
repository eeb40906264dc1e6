//! The bounded queue between the hub and one sink.
//!
//! When it is full the hub drops what comes and remembers only the spans. Once there is room again the sink gets
//! every standing record anew, then a hole for each span, so its stream is true again.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Instant;

use wire::ProcessId;
use wire::block::Summary;
use wire::codes::HoleCause;
use wire::measure::Losses;
use wire::record::{End, Header, Hole, Output};
use wire::{Batch, Encoder, Metadata, Record};

/// A backlog of this size ends a nap. It is a small part of any sink's room.
const ROUSING_BYTES: usize = 2 << 20;

#[derive(Clone)]
pub enum Item {
    Record(Arc<Record>),
    Events(Arc<Batch>),
}

impl Item {
    pub fn bytes(&self) -> usize {
        match self {
            Item::Record(record) => match &**record {
                Record::Name(name) => size_of::<Record>() + name.text.len(),
                Record::Output(output) => size_of::<Record>() + output.text.len(),
                _ => size_of::<Record>(),
            },
            Item::Events(batch) => batch.bytes(),
        }
    }

    pub fn is_end(&self) -> bool {
        matches!(self, Item::Record(record) if matches!(**record, Record::End(_)))
    }

    pub fn encode(&self, encoder: &mut Encoder) {
        match self {
            Item::Record(record) => encoder.push_record(record),
            Item::Events(batch) => drop(encoder.push_batch(batch)),
        }
    }
}

struct Shared {
    queue: Mutex<Queue>,
    filled: Condvar,
}

#[derive(Default)]
struct Queue {
    items: VecDeque<Item>,
    bytes: usize,
    begin_ns: u64,
    paused: Option<HoleCause>,
    is_awaited: bool,
    is_napping: bool,
    lost_events: u64,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Queue {
    fn may_wait(&self) -> bool {
        self.bytes < ROUSING_BYTES && !self.items.back().is_some_and(Item::is_end)
    }

    fn push(&mut self, item: Item) {
        let item = match item {
            Item::Record(record) => Item::Record(match &*record {
                Record::Header(header) => Arc::new(Header { begin_ns: self.begin_ns, ..header.clone() }.into()),
                _ => record,
            }),
            events => events,
        };
        self.bytes += item.bytes();
        self.items.push_back(item);
    }
}

/// The sink's end. The hub forgets the queue when the last clone is dropped.
#[derive(Clone)]
pub struct Subscription(Arc<Shared>);

impl Subscription {
    /// `None` if nothing came by `deadline`. The last item is an `End`.
    pub fn next(&self, deadline: Instant) -> Option<Item> {
        let patience = deadline.saturating_duration_since(Instant::now());
        let waited = self.0.filled.wait_timeout_while(self.0.lock(), patience, |queue| queue.items.is_empty());
        let mut queue = waited.unwrap_or_else(PoisonError::into_inner).0;
        queue.items.pop_front().inspect(|item| queue.bytes -= item.bytes())
    }

    /// Lets items gather until `deadline`, and takes them all. Waking for each, with cold caches, costs a good part of
    /// what encoding them does. It returns early with an `End` or a large backlog.
    pub fn nap(&self, deadline: Instant) -> impl Iterator<Item = Item> {
        let (patience, mut queue) = (deadline.saturating_duration_since(Instant::now()), self.0.lock());
        queue.is_napping = true;
        let waited = self.0.filled.wait_timeout_while(queue, patience, |queue| queue.may_wait());
        let mut queue = waited.unwrap_or_else(PoisonError::into_inner).0;
        queue.is_napping = false;
        // One at a time, so that what the sink has not reached still counts against its room.
        std::iter::from_fn(move || self.next(deadline)).take(queue.items.len())
    }

    /// With a cause, has the hub drop events for that reason until this is called with `None`.
    pub fn pause(&self, cause: Option<HoleCause>) {
        self.0.lock().paused = cause;
    }

    /// Whether probes are read no faster than this sink takes their records. It must then need nothing but the CPU.
    pub fn set_awaited(&self, is_awaited: bool) {
        self.0.lock().is_awaited = is_awaited;
    }

    /// How many events the hub has dropped for this sink.
    pub fn lost_events(&self) -> u64 {
        self.0.lock().lost_events
    }
}

/// The hub's end.
pub(super) struct Feed {
    shared: Weak<Shared>,
    capacity_bytes: usize,
    /// While items are being dropped: what each process is owed.
    debts: Option<BTreeMap<ProcessId, Debt>>,
    dropped_output: DroppedOutput,
}

/// How much of the command's output has been dropped since the sink was last told, and when the last of it was.
#[derive(Default)]
struct DroppedOutput {
    bytes: usize,
    time_ns: u64,
}

#[derive(Default)]
struct Debt {
    holes: Losses,
    checkpoint: Option<Arc<Record>>,
}

impl Feed {
    pub fn open(begin_ns: u64, capacity_bytes: usize, standing: &Metadata) -> (Self, Subscription) {
        let mut queue = Queue { begin_ns, ..Queue::default() };
        standing.records().for_each(|record| queue.push(Item::Record(record.clone())));
        let shared = Arc::new(Shared { queue: Mutex::new(queue), filled: Condvar::new() });
        (
            Feed {
                shared: Arc::downgrade(&shared),
                capacity_bytes,
                debts: None,
                dropped_output: DroppedOutput::default(),
            },
            Subscription(shared),
        )
    }

    /// Returns `false` if the sink has gone. `standing` already includes `item`.
    pub fn deliver(&mut self, item: &Item, standing: &Metadata) -> bool {
        let Some(shared) = self.shared.upgrade() else { return false };
        let mut queue = shared.lock();
        // Resuming only at half keeps a slow sink from alternating between every two items.
        let limit = if self.debts.is_some() { self.capacity_bytes / 2 } else { self.capacity_bytes };
        if queue.paused.is_none() && queue.bytes < limit {
            self.repay(&mut queue, standing);
            queue.push(item.clone());
            if !(queue.is_napping && queue.may_wait()) {
                shared.filled.notify_one();
            }
        } else {
            self.owe(item, &mut queue);
        }
        true
    }

    pub fn needs_time(&self) -> bool {
        self.shared.upgrade().is_some_and(|shared| {
            let queue = shared.lock();
            queue.is_awaited && queue.bytes >= self.capacity_bytes / 2
        })
    }

    pub fn close(mut self, end: End, standing: &Metadata) {
        if let Some(shared) = self.shared.upgrade() {
            let mut queue = shared.lock();
            self.repay(&mut queue, standing);
            queue.push(Item::Record(Arc::new(end.into())));
            shared.filled.notify_one();
        }
    }

    fn owe(&mut self, item: &Item, queue: &mut Queue) {
        let debts = self.debts.get_or_insert_default();
        match item {
            Item::Events(batch) => {
                let Summary { process, events, first_ns: start_ns, last_ns: end_ns, .. } =
                    Summary::of(batch.process, &batch.events);
                let (cause, events) = (queue.paused.unwrap_or(HoleCause::SLOW_OUTPUT), events.into());
                queue.lost_events += events;
                debts.entry(process).or_default().holes.add(Hole { process, start_ns, end_ns, cause, events });
            }
            Item::Record(record) => match **record {
                Record::Hole(hole) => debts.entry(hole.process).or_default().holes.add(hole),
                Record::Checkpoint(checkpoint) => {
                    debts.entry(checkpoint.process).or_default().checkpoint = Some(record.clone());
                }
                Record::Output(ref output) => {
                    self.dropped_output.bytes += output.text.len();
                    self.dropped_output.time_ns = output.time_ns;
                }
                _ => {}
            },
        }
    }

    /// A process's end must come after its holes and its last checkpoint.
    fn repay(&mut self, queue: &mut Queue, standing: &Metadata) {
        let Some(debts) = self.debts.take() else { return };
        let (ends, others): (Vec<_>, Vec<_>) =
            standing.records().cloned().partition(|record| matches!(**record, Record::ProcessEnd(_)));
        let owed = debts
            .into_values()
            .flat_map(|mut debt| debt.holes.take().map(|hole| Arc::new(hole.into())).chain(debt.checkpoint));
        others.into_iter().chain(owed).chain(ends).for_each(|record| queue.push(Item::Record(record)));
        if let DroppedOutput { bytes: bytes @ 1.., time_ns } = std::mem::take(&mut self.dropped_output) {
            let text = format!("\n[{bytes} bytes of output were dropped here, and are only in the node's log]\n");
            queue.push(Item::Record(Arc::new(Output { time_ns, text }.into())));
        }
    }
}

#[cfg(test)]
mod tests {
    use wire::Event;

    use super::*;

    #[test]
    fn output_that_a_full_queue_drops_is_marked() {
        let standing = Metadata::default();
        let (mut feed, subscription) = Feed::open(0, 1000, &standing);
        for time_ns in 0..3 {
            feed.deliver(&Item::Record(Arc::new(Output { time_ns, text: "x".repeat(1000) }.into())), &standing);
        }
        feed.close(End::at(30), &standing);

        let mut text = String::new();
        while let Some(Item::Record(record)) = subscription.next(Instant::now()) {
            if let Record::Output(output) = &*record {
                text += &output.text;
            }
        }
        assert!(text.starts_with(&("x".repeat(1000) + "\n[2000 bytes of output were dropped")), "{text}");
    }

    #[test]
    fn a_full_queue_passes_a_probes_hole_on_under_its_own_cause() {
        let standing = Metadata::default();
        let (mut feed, subscription) = Feed::open(0, 0, &standing);
        let batch =
            Batch { process: ProcessId(1), events: vec![Event::sample(wire::MetricId(1), 5, 0)], ..Batch::default() };
        let theirs = Hole { process: ProcessId(1), start_ns: 10, end_ns: 20, cause: HoleCause::PROBE_QUEUE, events: 7 };
        feed.deliver(&Item::Events(Arc::new(batch)), &standing);
        feed.deliver(&Item::Record(Arc::new(theirs.into())), &standing);
        feed.close(End::at(30), &standing);

        let records = std::iter::from_fn(|| subscription.next(Instant::now())).filter_map(|item| match item {
            Item::Record(record) => Some(Record::clone(&record)),
            Item::Events(_) => None,
        });
        let ours = Hole { start_ns: 5, end_ns: 5, cause: HoleCause::SLOW_OUTPUT, events: 1, ..theirs };
        assert_eq!(records.collect::<Vec<_>>(), [ours.into(), theirs.into(), End::at(30).into()]);
    }
}
