//! Frames on their way to the sampler. When it does not keep up, events are dropped and counted, never waited for.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use cupti::clock::monotonic_ns;
use wire::block::{RowBlock, Summary};
use wire::codes::{HoleCause, Level};
use wire::frame::Body;
use wire::measure::Losses;
use wire::probe::spool::{Field, QUEUE_BYTES};
use wire::record::{Hole, Note};

use crate::spool::{Ring, Spool};
use crate::system::lock;

/// About a second of the fastest graphs, or ten of ordinary inference.
const CAPACITY_BYTES: usize = 24 << 20;

/// Room beyond the capacity that is kept for holes and for the records that must not be dropped.
const RESERVED_BYTES: usize = 1 << 20;

/// The most that the link takes at a time, since others wait while it is copied.
const CHUNK_BYTES: usize = 128 << 10;

/// Whole frames that are sent or dropped together.
#[derive(Default)]
pub struct Parcel {
    bytes: Vec<u8>,
    /// What would be lost with it.
    contents: Losses,
}

impl Parcel {
    pub fn of(body: &impl Body) -> Self {
        let mut parcel = Parcel::default();
        parcel.add(body);
        parcel
    }

    /// The socket is reliable and carries one recording, so the envelope's numbers are left at 0.
    pub fn add(&mut self, body: &impl Body) {
        // Nothing that the probe writes comes near the size limit, the only possible failure.
        let _ = wire::frame::append(0, 0, body, &mut self.bytes);
    }

    /// Moves the events of `rows` into the parcel.
    pub fn take_rows<const ROWS: usize, const LABELS: usize, const OVERRIDES: usize>(
        &mut self,
        rows: &mut RowBlock<ROWS, LABELS, OVERRIDES>,
    ) {
        let &Summary { events, first_ns: start_ns, last_ns: end_ns, .. } = rows.summary();
        if events > 0 {
            self.add(rows);
            self.contents.add(Hole {
                process: wire::ProcessId::NODE,
                start_ns,
                end_ns,
                cause: HoleCause::PROBE_QUEUE,
                events: events.into(),
            });
            rows.clear();
        }
    }

    /// Adds a hole, in such a way that it is not lost with the parcel.
    pub fn add_hole(&mut self, hole: Hole) {
        self.add(&hole);
        self.contents.add(hole);
    }
}

#[derive(Default)]
pub struct Outbox {
    queue: Mutex<Queue>,
    changed: Condvar,
    /// A copy of `Queue::open`, so that a sleeping probe takes no lock.
    is_open: AtomicBool,
}

#[derive(Default)]
struct Queue {
    open: bool,
    /// Nothing more will be added; the link hangs up once the rest is sent.
    sealed: bool,
    /// Whether the sampler can read what is in the store after this process has ended.
    outlives_process: bool,
    store: Store,
    dropped: Losses,
    dropped_events: u64,
}

/// The bytes that have not been sent.
enum Store {
    /// Until there is a spool, and where none can be made.
    Private(VecDeque<u8>),
    Shared(Ring),
}

impl Default for Store {
    fn default() -> Self {
        Store::Private(VecDeque::new())
    }
}

impl Store {
    fn len(&self) -> usize {
        match self {
            Store::Private(bytes) => bytes.len(),
            Store::Shared(ring) => ring.len(),
        }
    }

    fn push(&mut self, new: &[u8]) {
        match self {
            _ if self.len() + new.len() > QUEUE_BYTES => {}
            Store::Private(bytes) => bytes.extend(new),
            Store::Shared(ring) => ring.push(new),
        }
    }

    fn front(&mut self) -> &[u8] {
        match self {
            Store::Private(bytes) => bytes.as_slices().0,
            Store::Shared(ring) => ring.front(),
        }
    }

    fn consume(&mut self, length: usize) {
        match self {
            Store::Private(bytes) => drop(bytes.drain(..length)),
            Store::Shared(ring) => ring.consume(length),
        }
    }
}

/// What the link should do next.
pub enum Next {
    /// Send the chunk, and then call [`Outbox::consume`].
    Send,
    Idle,
    HangUp,
}

impl Queue {
    fn has_room_for(&self, parcel: &Parcel) -> bool {
        self.store.len() < CAPACITY_BYTES && self.store.len() + parcel.bytes.len() <= QUEUE_BYTES - RESERVED_BYTES
    }

    /// A hole goes ahead of everything later, above all of the checkpoint that would call its span complete.
    fn push(&mut self, parcel: &Parcel) {
        for hole in self.dropped.take() {
            self.store.push(&Parcel::of(&hole).bytes);
        }
        self.set_dropped_events(0);
        self.store.push(&parcel.bytes);
    }

    fn drop_parcel(&mut self, mut parcel: Parcel) {
        for lost in parcel.contents.take() {
            self.set_dropped_events(self.dropped_events + lost.events);
            self.dropped.add(lost);
        }
    }

    fn set_dropped_events(&mut self, events: u64) {
        self.dropped_events = events;
        if let Store::Shared(ring) = &self.store {
            ring.spool.set(Field::LostEvents, events);
        }
    }
}

impl Outbox {
    pub fn is_open(&self) -> bool {
        self.is_open.load(Relaxed)
    }

    fn change(&self, edit: impl FnOnce(&mut Queue)) {
        let mut queue = lock(&self.queue);
        edit(&mut queue);
        self.is_open.store(queue.open && !queue.sealed, Relaxed);
        drop(queue);
        self.changed.notify_all();
    }

    pub fn open(&self) {
        self.change(|queue| queue.open = true);
    }

    pub fn seal(&self) {
        self.change(|queue| queue.sealed = queue.open);
    }

    /// Moves what is waiting into a spool's ring, where all later frames go too. Nothing may have been sent yet.
    pub fn move_to(&self, mut ring: Ring) {
        self.change(|queue| {
            if let Store::Private(bytes) = &mut queue.store {
                ring.push(bytes.make_contiguous());
                queue.store = Store::Shared(ring);
            }
        });
    }

    pub fn spool(&self) -> Option<Arc<Spool>> {
        match &lock(&self.queue).store {
            Store::Private(_) => None,
            Store::Shared(ring) => Some(ring.spool.clone()),
        }
    }

    /// Says whether the sampler has the spool.
    pub fn set_outlives_process(&self, outlives_process: bool) {
        self.change(|queue| queue.outlives_process = outlives_process);
    }

    /// Throws away what is left.
    pub fn close(&self) {
        self.change(|queue| *queue = Queue::default());
    }

    /// Queues the parcel if there is room, and says whether there was.
    pub fn offer(&self, parcel: Parcel) -> bool {
        let mut accepted = parcel.bytes.is_empty();
        if !accepted {
            self.change(|queue| {
                accepted = queue.open && !queue.sealed && queue.has_room_for(&parcel);
                if accepted {
                    queue.push(&parcel);
                } else if queue.open && !queue.sealed {
                    queue.drop_parcel(parcel);
                }
            });
        }
        accepted
    }

    /// Queues a record regardless of room. Only for those of which a recording has a handful.
    pub fn insist(&self, body: &impl Body) {
        self.change(|queue| {
            if queue.open && !queue.sealed {
                queue.push(&Parcel::of(body));
            }
        });
    }

    pub fn note(&self, level: Level, text: &str) {
        self.insist(&Note { time_ns: monotonic_ns(), level, text: wire::limits::clip(text), ..Note::default() });
    }

    /// Copies the oldest bytes into `chunk`. They stay queued until they are sent, in case the process ends first.
    pub fn next(&self, limit: Duration, chunk: &mut Vec<u8>) -> Next {
        let mut queue = self.wait(limit, |queue| queue.store.len() == 0 && !queue.sealed);
        let front = queue.store.front();
        chunk.clear();
        chunk.extend_from_slice(&front[..front.len().min(CHUNK_BYTES)]);
        match (chunk.is_empty(), queue.sealed) {
            (false, _) => Next::Send,
            (true, true) => Next::HangUp,
            (true, false) => Next::Idle,
        }
    }

    pub fn consume(&self, length: usize) {
        lock(&self.queue).store.consume(length);
    }

    /// Waits until the process can end without loss: the sampler has the spool, or the link has sent everything.
    pub fn wait_until_safe(&self, limit: Duration) {
        drop(self.wait(limit, |queue| queue.open && !queue.outlives_process));
    }

    fn wait(&self, patience: Duration, waiting: impl FnMut(&mut Queue) -> bool) -> MutexGuard<'_, Queue> {
        self.changed.wait_timeout_while(lock(&self.queue), patience, waiting).unwrap_or_else(PoisonError::into_inner).0
    }
}
