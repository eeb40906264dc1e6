//! Where every source's records meet, get the recording's numbering, and fan out to the sinks.
//!
//! Sources call in from their own threads. Nothing here waits for a disk or a link: a sink behind one that is
//! slow loses events.

mod devices;
mod subscription;
mod tally;

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use secrets::Secrets;
use wire::ProcessId;
use wire::codes::Level;
use wire::record::{End, Header, Note};
use wire::{Batch, Catalog, Metadata, Record};

use crate::clock::Clock;
pub use devices::Devices;
use subscription::Feed;
pub use subscription::{Item, Subscription};
pub use tally::Tally;

/// Notes about programs, of which there could be any number, stop here. The sampler's own have as many more.
const MAX_NOTES: usize = 256;

/// Well within the time for which an exiting probe waits for progress.
const ENCODER_TIMEOUT: Duration = Duration::from_millis(100);

pub struct Hub {
    pub recording: u32,
    pub clock: Clock,
    state: Mutex<State>,
}

/// The hub while one source has it.
#[derive(Default)]
pub struct State {
    pub catalog: Catalog,
    /// Rises whenever the catalog has forgotten its ids.
    pub catalog_generation: u64,
    pub devices: Devices,
    pub tally: Tally,
    header: Header<String>,
    /// Those of the command line.
    secrets: Secrets,
    standing: Metadata,
    feeds: Vec<Feed>,
    processes: u32,
    /// By process, for those that are being recorded.
    activities: HashMap<ProcessId, Activity>,
    note_subjects: HashSet<String>,
    unsaid: Vec<String>,
    closed: bool,
}

/// What a process has been doing, whether or not `--delay` and `--capture-range` kept it.
#[derive(Clone, Copy)]
pub struct Activity {
    pub last_event: Instant,
    pub uses_cuda: bool,
}

impl Hub {
    /// The header's command line may be of any length, and may hold secrets.
    pub fn new(clock: Clock, mut header: Header<String>) -> Arc<Self> {
        let mut state = State::default();
        header.command = wire::limits::clip(&state.secrets.hide_command(&header.command)).to_owned();
        state.edit_header(|fresh| *fresh = header);
        // Every frame holds these bytes, so they must cost a console no escapes.
        let random = RandomState::new().hash_one(std::process::id()) as u32;
        let plain = random.to_le_bytes().map(|byte| if wire::console::needs_escape(byte) { byte ^ 0x20 } else { byte });
        let recording = u32::from_le_bytes(plain);
        Arc::new(Hub { recording, clock, state: Mutex::new(state) })
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn publish(&self, record: impl Into<Record>) {
        self.lock().publish(record.into());
    }

    /// Tells both the user and the trace, once.
    pub fn note(&self, level: Level, text: &str) {
        self.add_note(text, Note { level, text: text.to_owned(), ..Note::default() }, 2 * MAX_NOTES);
    }

    /// A warning that something may be missing from the recording, which then cannot claim that nothing was lost.
    pub fn warn_of_gap(&self, text: &str) {
        self.note(Level::WARNING, text);
        self.lock().tally.has_warned_of_gaps = true;
    }

    /// Like [`note`](Self::note), about a program. Only the first note on each `subject` counts, so that eight ranks do not say one thing
    /// eight times.
    pub fn note_on(&self, subject: &str, process: ProcessId, level: Level, text: &str) {
        self.add_note(subject, Note { process, level, text: text.to_owned(), ..Note::default() }, MAX_NOTES);
    }

    fn add_note(&self, subject: &str, mut note: Note<String>, most: usize) {
        let mut state = self.lock();
        state.secrets.hide_in(&mut note.text);
        if state.note_subjects.len() < most && state.note_subjects.insert(subject.to_owned()) {
            state.unsaid.push(note.text.clone());
            let (id, time_ns) = (state.note_subjects.len() as u32, self.clock.now());
            state.publish(Note { id, time_ns, text: wire::limits::clip(&note.text).to_owned(), ..note }.into());
        }
    }

    /// A new reader of the recording from `begin_ns` on, which may fall `capacity_bytes` behind.
    /// It first gets all that still stands.
    pub fn subscribe(&self, begin_ns: u64, capacity_bytes: usize) -> Subscription {
        let mut state = self.lock();
        let (feed, subscription) = Feed::open(begin_ns.max(state.header.begin_ns), capacity_bytes, &state.standing);
        state.feeds.push(feed);
        subscription
    }

    /// Gives the sinks that keep the recording time to encode. A probe's backlog can be read faster than that, and is
    /// safer where it is.
    pub fn await_encoders(&self) {
        let deadline = Instant::now() + ENCODER_TIMEOUT;
        while self.lock().feeds.iter().any(Feed::needs_time) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// What is left of `--delay`.
    pub fn until_begin(&self) -> Duration {
        Duration::from_nanos(self.lock().header.begin_ns.saturating_sub(self.clock.now()))
    }

    /// Ends the recording. Every subscription gets what it was owed, and then an `End`.
    pub fn close(&self) {
        let end = End::at(self.clock.now());
        let state = &mut *self.lock();
        state.closed = true;
        state.feeds.drain(..).for_each(|feed| feed.close(end, &state.standing));
    }
}

impl State {
    pub fn publish(&mut self, mut record: Record) {
        self.secrets.hide_in_record(&mut record);
        if let Record::ProcessEnd(end) = &record {
            self.activities.remove(&end.process);
        }
        let is_early = matches!(record, Record::Hole(hole) if hole.end_ns < self.header.begin_ns);
        if !self.closed && !is_early && self.standing.absorb(&record) {
            self.tally.count_record(&record);
            self.deliver(Item::Record(Arc::new(record)));
        }
    }

    /// Its events have valid times, and its names and devices are the recording's.
    pub fn publish_events(&mut self, mut batch: Batch) {
        if self.header.begin_ns > 0 {
            batch.events.retain(|event| event.end >= self.header.begin_ns);
        }
        if !self.closed && !batch.events.is_empty() {
            batch.labels.iter_mut().for_each(|label| self.secrets.hide_in_label(&mut label.text));
            self.tally.count_events(&batch);
            self.deliver(Item::Events(Arc::new(batch)));
        }
    }

    fn deliver(&mut self, item: Item) {
        self.feeds.retain_mut(|feed| feed.deliver(&item, &self.standing));
    }

    pub fn edit_header(&mut self, edit: impl FnOnce(&mut Header<String>)) {
        edit(&mut self.header);
        self.publish(self.header.clone().into());
    }

    /// The command line, without its secrets.
    pub fn command(&self) -> &str {
        &self.header.command
    }

    /// Those that are being recorded now.
    pub fn live_processes(&self) -> impl Iterator<Item = &wire::record::Process<String>> {
        self.standing.live_processes()
    }

    /// The same processes by their pids on the node, with what each has been doing.
    pub fn activities(&self) -> impl Iterator<Item = (u32, Activity)> {
        self.live_processes().filter_map(|process| Some((process.node_pid, *self.activities.get(&process.id)?)))
    }

    pub fn note_activity(&mut self, process: ProcessId, uses_cuda: bool) {
        self.activities.insert(process, Activity { last_event: Instant::now(), uses_cuda });
    }

    pub fn new_process_id(&mut self) -> ProcessId {
        self.processes += 1;
        ProcessId(self.processes)
    }

    /// The notes that the user has not been shown yet.
    pub fn take_unsaid(&mut self) -> Vec<String> {
        std::mem::take(&mut self.unsaid)
    }
}
