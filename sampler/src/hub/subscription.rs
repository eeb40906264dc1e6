//! The bounded queue between the hub and one sink.
//!
//! When the queue is full, the hub drops what comes and keeps only an account of it. Once there is
//! room again the sink gets all the metadata anew, and then the holes, so its stream is true again.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::{Condvar, Mutex};
use wire::codes::HoleCause;
use wire::record::{End, Header};
use wire::{Metadata, Record};

use super::item::Item;
use super::pending_loss::PendingLoss;

/// The backlog that wakes a sink which lets items gather. It is a small part of any sink's
/// capacity.
const WAKE_THRESHOLD_BYTES: usize = 2 << 20;

struct Channel {
    queue: Mutex<Queue>,
    filled: Condvar,
}

#[derive(Default)]
struct Queue {
    items: VecDeque<Item>,
    bytes: usize,
    /// Where this sink's stream begins, which its header must say.
    begin_ns: u64,
    /// Why the sink has asked for everything to be dropped, if it has.
    paused: Option<HoleCause>,
    has_backpressure: bool,
    /// Whether the sink is letting items gather, and so need not be woken for each.
    is_gathering: bool,
    lost_events: u64,
}

impl Queue {
    /// Whether the items can wait for the sink's deadline.
    fn can_gather_more(&self) -> bool {
        self.bytes < WAKE_THRESHOLD_BYTES && self.items.back().and_then(Item::as_end).is_none()
    }

    fn push(&mut self, mut item: Item) {
        if let Item::Record(record) = &item
            && let Record::Header(header) = &**record
        {
            item = Item::record(Header {
                begin_ns: self.begin_ns,
                ..header.clone()
            });
        }
        self.bytes += item.bytes();
        self.items.push_back(item);
    }
}

/// The sink's end of a queue. The hub forgets the queue when the last clone is dropped.
#[derive(Clone)]
pub struct Subscription(Arc<Channel>);

impl Subscription {
    /// Takes the next item, or returns `None` if none comes by `deadline`. The last is an `End`.
    pub fn recv(&self, deadline: Instant) -> Option<Item> {
        let mut queue = self.0.queue.lock();
        self.0
            .filled
            .wait_while_until(&mut queue, |queue| queue.items.is_empty(), deadline);
        let item = queue.items.pop_front()?;
        queue.bytes -= item.bytes();
        Some(item)
    }

    /// Lets items gather until `deadline`, the end or a large backlog, and returns how many there
    /// are. The items stay in the queue, so that they count against its capacity until each is
    /// taken.
    pub fn gather(&self, deadline: Instant) -> usize {
        let mut queue = self.0.queue.lock();
        queue.is_gathering = true;
        self.0
            .filled
            .wait_while_until(&mut queue, |queue| queue.can_gather_more(), deadline);
        queue.is_gathering = false;
        queue.items.len()
    }

    /// Has the hub drop this sink's events, and blame this cause, until [`resume`](Self::resume).
    pub fn pause(&self, cause: HoleCause) {
        self.0.queue.lock().paused = Some(cause);
    }

    pub fn resume(&self) {
        self.0.queue.lock().paused = None;
    }

    /// Sets whether probes are read no faster than this sink takes their records. A sink that turns
    /// this on must wait for nothing but the CPU.
    pub fn set_backpressure(&self, has_backpressure: bool) {
        self.0.queue.lock().has_backpressure = has_backpressure;
    }

    /// The number of events that the hub has dropped for this sink.
    pub fn lost_events(&self) -> u64 {
        self.0.queue.lock().lost_events
    }
}

/// The hub's end of a queue.
pub(super) struct Subscriber {
    channel: Weak<Channel>,
    capacity_bytes: usize,
    /// The account of what has been dropped, while the queue is too full.
    loss: Option<PendingLoss>,
}

impl Subscriber {
    /// Makes both ends of a queue that starts with the metadata.
    pub fn open(begin_ns: u64, capacity_bytes: usize, metadata: &Metadata) -> (Self, Subscription) {
        let mut queue = Queue {
            begin_ns,
            ..Queue::default()
        };
        for record in metadata.records() {
            queue.push(Item::Record(record.clone()));
        }
        let channel = Arc::new(Channel {
            queue: Mutex::new(queue),
            filled: Condvar::new(),
        });
        let subscriber = Subscriber {
            channel: Arc::downgrade(&channel),
            capacity_bytes,
            loss: None,
        };
        (subscriber, Subscription(channel))
    }

    /// Queues or drops an item, which `metadata` already includes. Returns `false` if the sink has
    /// gone.
    pub fn deliver(&mut self, item: &Item, metadata: &Metadata) -> bool {
        let Some(channel) = self.channel.upgrade() else {
            return false;
        };
        let mut queue = channel.queue.lock();

        // Resuming only at half keeps a slow sink from alternating between every two items.
        let limit = if self.loss.is_some() {
            self.capacity_bytes / 2
        } else {
            self.capacity_bytes
        };
        if queue.paused.is_some() || queue.bytes >= limit {
            self.drop_item(item, &mut queue);
            return true;
        }

        self.report_loss(&mut queue, metadata);
        queue.push(item.clone());
        if !(queue.is_gathering && queue.can_gather_more()) {
            channel.filled.notify_one();
        }
        true
    }

    /// Whether the sink has turned backpressure on, and is behind.
    pub fn holds_probes_back(&self) -> bool {
        let Some(channel) = self.channel.upgrade() else {
            return false;
        };
        let queue = channel.queue.lock();
        queue.has_backpressure && queue.bytes >= self.capacity_bytes / 2
    }

    /// Ends the sink's stream, however full its queue is.
    pub fn close(mut self, end: End, metadata: &Metadata) {
        if let Some(channel) = self.channel.upgrade() {
            let mut queue = channel.queue.lock();
            self.report_loss(&mut queue, metadata);
            queue.push(Item::record(end));
            channel.filled.notify_one();
        }
    }

    fn drop_item(&mut self, item: &Item, queue: &mut Queue) {
        if let Item::Events(batch) = item {
            queue.lost_events += batch.events.len() as u64;
        }
        let cause = queue.paused.unwrap_or(HoleCause::SLOW_OUTPUT);
        self.loss.get_or_insert_default().add(item, cause);
    }

    fn report_loss(&mut self, queue: &mut Queue, metadata: &Metadata) {
        if let Some(loss) = self.loss.take() {
            for item in loss.into_items(metadata) {
                queue.push(item);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use wire::frame::{self, Frame};
    use wire::record::{Hole, Output};
    use wire::{Batch, Content, Event, Kind, MetricId, ProcessId};

    use super::*;

    const END: End = End::at(30);

    /// Publishes the items to a queue of this capacity, closes it, and returns the records in it.
    fn records_received(capacity_bytes: usize, items: &[Item]) -> Vec<Record> {
        let mut metadata = Metadata::default();
        let (mut subscriber, subscription) = Subscriber::open(0, capacity_bytes, &metadata);
        for item in items {
            if let Item::Record(record) = item {
                metadata.absorb(record);
            }
            subscriber.deliver(item, &metadata);
        }
        subscriber.close(END, &metadata);

        let mut records = Vec::new();
        while let Some(item) = subscription.recv(Instant::now()) {
            if let Item::Record(record) = item {
                records.push(Record::clone(&record));
            }
        }
        records
    }

    fn events_of_process_1(event: Event) -> Item {
        Item::Events(Arc::new(Batch {
            events: vec![event],
            ..Batch::new(ProcessId(1))
        }))
    }

    /// One record of each type that this release can read. Fields that a body lacks read as zero.
    fn one_record_of_each_type() -> Vec<Record> {
        let mut records = vec![Header::new().into()];
        for kind in 0..256 {
            let frame = Frame {
                kind,
                recording: 0,
                sequence: 0,
                body: &[],
            };
            if let Ok(Content::Record(record)) = Content::parse(&frame) {
                assert_eq!(frame::Body::kind(&record), kind);
                records.push(record);
            }
        }
        records
    }

    #[test]
    fn a_dropped_record_of_any_type_comes_later_or_leaves_a_hole() {
        let records = one_record_of_each_type();
        assert!(records.len() >= 20, "only {} types", records.len());

        for record in records {
            let received = records_received(0, &[Item::record(record.clone())]);
            let has_hole = received
                .iter()
                .any(|other| matches!(other, Record::Hole(_)));
            assert!(
                received.contains(&record) || has_hole,
                "{record:?} left {received:?}"
            );
        }
    }

    #[test]
    fn a_dropped_event_of_any_kind_known_or_not_leaves_a_hole() {
        for kind in (0..=u8::MAX).map(Kind::from_code) {
            let item = events_of_process_1(Event {
                kind,
                start: 5,
                end: 9,
                ..Event::default()
            });
            let hole = Hole {
                process: ProcessId(1),
                start_ns: 5,
                end_ns: 9,
                cause: HoleCause::SLOW_OUTPUT,
                events: 1,
            };
            assert_eq!(
                records_received(0, &[item]),
                [hole.into(), END.into()],
                "{kind:?}"
            );
        }
    }

    #[test]
    fn output_that_a_full_queue_drops_is_marked() {
        let items = [0, 1, 2].map(|time_ns| {
            Item::record(Output {
                time_ns,
                text: "x".repeat(1000),
            })
        });
        let received = records_received(1000, &items);

        let mut text = String::new();
        for record in &received {
            if let Record::Output(output) = record {
                text += &output.text;
            }
        }
        assert!(
            text.starts_with(&("x".repeat(1000) + "\n[2000 bytes of output were dropped")),
            "{text}"
        );
        let hole = Hole {
            process: ProcessId::NODE,
            start_ns: 1,
            end_ns: 2,
            cause: HoleCause::SLOW_OUTPUT,
            events: 0,
        };
        assert!(received.contains(&hole.into()), "{received:?}");
    }

    #[test]
    fn a_full_queue_passes_a_probes_hole_on_under_its_own_cause() {
        let theirs = Hole {
            process: ProcessId(1),
            start_ns: 10,
            end_ns: 20,
            cause: HoleCause::PROBE_QUEUE,
            events: 7,
        };
        let items = [
            events_of_process_1(Event::sample(MetricId(1), 5, 0)),
            Item::record(theirs),
        ];

        let ours = Hole {
            start_ns: 5,
            end_ns: 5,
            cause: HoleCause::SLOW_OUTPUT,
            events: 1,
            ..theirs
        };
        assert_eq!(
            records_received(0, &items),
            [ours.into(), theirs.into(), END.into()]
        );
    }
}
