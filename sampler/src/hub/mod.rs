//! The hub, where every source's records meet, get the recording's numbering, and fan out to the
//! sinks.
//!
//! Sources call in from their own threads. Nothing here waits for a disk or a link: a sink behind
//! one that is slow loses events.

mod clock;
mod devices;
mod item;
mod pending_loss;
mod subscription;
mod tally;

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use secrets::Secrets;
use wire::codes::Level;
use wire::record::{End, Header, Note, Process};
use wire::{Batch, Catalog, Metadata, ProcessId, Record};

pub use clock::Clock;
use devices::Devices;
pub use item::Item;
use subscription::Subscriber;
pub use subscription::Subscription;
pub use tally::Tally;

/// The limit for notes about programs, of which there could be any number. The sampler's own notes
/// may go on to twice this number.
const MAX_NOTES: usize = 256;

/// How long a probe's connection waits for the sinks to catch up. This is well within the time for
/// which an exiting probe waits for progress.
const BACKPRESSURE_TIMEOUT: Duration = Duration::from_millis(100);

pub struct Hub {
    /// The random id that every frame of the recording carries.
    pub recording: u32,
    pub clock: Clock,
    state: Mutex<HubState>,
}

/// The part of the hub that one thread at a time may use.
#[derive(Default)]
pub struct HubState {
    pub catalog: Catalog,
    /// A number that rises whenever the catalog has forgotten its ids.
    pub catalog_generation: u64,
    pub devices: Devices,
    pub tally: Tally,
    header: Header<String>,
    /// The secrets in the command line.
    secrets: Secrets,
    /// The records that a reader needs whenever it joins.
    metadata: Metadata,
    subscribers: Vec<Subscriber>,
    process_count: u32,
    /// The activity of each process that is being recorded.
    activities: HashMap<ProcessId, Activity>,
    note_subjects: HashSet<String>,
    /// The notes that the user has not been shown yet.
    new_notes: Vec<String>,
    is_closed: bool,
}

/// What a process has been doing, whether or not `--delay` and `--capture-range` kept it.
#[derive(Clone, Copy)]
pub struct Activity {
    /// The process's pid as the sampler sees it.
    pub node_pid: u32,
    pub last_event: Instant,
    pub uses_cuda: bool,
}

impl Hub {
    /// Begins a recording. The header's command line may be of any length, and may hold secrets.
    pub fn new(clock: Clock, mut header: Header<String>) -> Arc<Self> {
        let mut state = HubState::default();
        let command = state.secrets.hide_command(&header.command);
        header.command = wire::limits::clip(&command).to_owned();
        state.edit_header(|empty| *empty = header);
        Arc::new(Hub {
            recording: new_recording_id(),
            clock,
            state: Mutex::new(state),
        })
    }

    pub fn lock(&self) -> MutexGuard<'_, HubState> {
        self.state.lock()
    }

    pub fn publish(&self, record: impl Into<Record>) {
        self.lock().publish(record.into());
    }

    /// A copy of the counts so far.
    pub fn tally(&self) -> Tally {
        self.lock().tally.clone()
    }

    /// Tells both the user and the trace, once.
    pub fn note(&self, level: Level, text: &str) {
        let note = Note {
            level,
            text: text.to_owned(),
            ..Note::default()
        };
        self.add_note(text, note, 2 * MAX_NOTES);
    }

    /// Warns that something may be missing. The recording then cannot claim that nothing was lost.
    pub fn warn_of_gap(&self, text: &str) {
        self.note(Level::WARNING, text);
        self.lock().tally.has_warned_of_gaps = true;
    }

    /// Tells the user and the trace about a program. Only the first note on each `subject` counts,
    /// so that eight ranks do not say one thing eight times.
    pub fn note_on(&self, subject: &str, process: ProcessId, level: Level, text: &str) {
        let note = Note {
            process,
            level,
            text: text.to_owned(),
            ..Note::default()
        };
        self.add_note(subject, note, MAX_NOTES);
    }

    fn add_note(&self, subject: &str, mut note: Note<String>, max_notes: usize) {
        let mut state = self.lock();
        if state.note_subjects.len() >= max_notes || !state.note_subjects.insert(subject.to_owned())
        {
            return;
        }
        state.secrets.hide_in(&mut note.text);
        state.new_notes.push(note.text.clone());

        note.id = state.note_subjects.len() as u32;
        note.time_ns = self.clock.now();
        note.text = wire::limits::clip(&note.text).to_owned();
        state.publish(note.into());
    }

    /// Adds a reader of the recording from `begin_ns` on, which may fall `capacity_bytes` behind.
    /// The reader first gets all the metadata.
    pub fn subscribe(&self, begin_ns: u64, capacity_bytes: usize) -> Subscription {
        let mut state = self.lock();
        let begin_ns = begin_ns.max(state.header.begin_ns);
        let (subscriber, subscription) =
            Subscriber::open(begin_ns, capacity_bytes, &state.metadata);
        state.subscribers.push(subscriber);
        subscription
    }

    /// Gives the sinks that keep the recording time to encode. A probe's backlog can be read faster
    /// than they work, and is safer where it is.
    pub fn wait_for_sinks(&self) {
        let deadline = Instant::now() + BACKPRESSURE_TIMEOUT;
        while self
            .lock()
            .subscribers
            .iter()
            .any(Subscriber::holds_probes_back)
            && Instant::now() < deadline
        {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// The time that is left of `--delay`.
    pub fn until_begin(&self) -> Duration {
        let begin_ns = self.lock().header.begin_ns;
        Duration::from_nanos(begin_ns.saturating_sub(self.clock.now()))
    }

    /// Ends the recording. Every subscription is told what it has lost, and then gets an `End`.
    pub fn close(&self) {
        self.close_at(self.clock.now());
    }

    /// Like [`close`](Self::close), with an end at `time_ns`. No record may speak of a later time.
    pub fn close_at(&self, time_ns: u64) {
        let end = End::at(time_ns);
        let state = &mut *self.lock();
        state.is_closed = true;
        for subscriber in state.subscribers.drain(..) {
            subscriber.close(end, &state.metadata);
        }
    }
}

/// Makes a random id. Every frame holds its bytes, so none of them may cost a console an escape.
fn new_recording_id() -> u32 {
    let random = RandomState::new().hash_one(std::process::id()) as u32;
    let mut bytes = random.to_le_bytes();
    for byte in &mut bytes {
        if wire::console::needs_escape(*byte) {
            *byte ^= 0x20;
        }
    }
    u32::from_le_bytes(bytes)
}

impl HubState {
    /// Sends a record to every sink, unless it repeats metadata that they have.
    pub fn publish(&mut self, mut record: Record) {
        self.secrets.hide_in_record(&mut record);
        if let Record::ProcessEnd(end) = &record {
            self.activities.remove(&end.process);
        }

        let is_within_delay =
            matches!(record, Record::Hole(hole) if hole.end_ns < self.header.begin_ns);
        if self.is_closed || is_within_delay {
            return;
        }
        if self.metadata.absorb(&record) {
            self.tally.count_record(&record);
            self.deliver(&Item::record(record));
        }
    }

    /// Sends events to every sink. They must have valid times, and the recording's ids.
    pub fn publish_events(&mut self, mut batch: Batch) {
        if self.header.begin_ns > 0 {
            batch
                .events
                .retain(|event| event.end >= self.header.begin_ns);
        }
        if self.is_closed || batch.events.is_empty() {
            return;
        }

        for label in &mut batch.labels {
            self.secrets.hide_in_label(&mut label.text);
        }
        self.tally.count_events(&batch);
        self.deliver(&Item::Events(Arc::new(batch)));
    }

    fn deliver(&mut self, item: &Item) {
        self.subscribers
            .retain_mut(|subscriber| subscriber.deliver(item, &self.metadata));
    }

    /// Changes the header, and publishes it again.
    pub fn edit_header(&mut self, edit: impl FnOnce(&mut Header<String>)) {
        edit(&mut self.header);
        self.publish(self.header.clone().into());
    }

    /// The command line, without its secrets.
    pub fn command(&self) -> &str {
        &self.header.command
    }

    /// The processes that are being recorded now.
    pub fn live_processes(&self) -> impl Iterator<Item = &Process<String>> {
        self.metadata.live_processes()
    }

    /// What each process that is being recorded has been doing.
    pub fn activities(&self) -> impl Iterator<Item = &Activity> {
        self.activities.values()
    }

    /// Remembers that a process has just done something.
    pub fn note_activity(&mut self, process: &Process<String>) {
        let activity = Activity {
            node_pid: process.node_pid,
            last_event: Instant::now(),
            uses_cuda: process.cuda_since_ns.is_some(),
        };
        self.activities.insert(process.id, activity);
    }

    pub fn new_process_id(&mut self) -> ProcessId {
        self.process_count += 1;
        ProcessId(self.process_count)
    }

    /// Takes the notes that the user has not been shown yet.
    pub fn take_new_notes(&mut self) -> Vec<String> {
        std::mem::take(&mut self.new_notes)
    }
}
