//! The recordings that the viewer has, and the one that its screens are about.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use analysis::session::{Clock, Recording};
use trace::{Job, Span, Window};

use super::task::{Message, Task};

/// Recordings that grow are indexed again after this pause.
const INDEXING_PAUSE: Duration = Duration::from_secs(1);

/// One or more recordings on one axis, at one moment of their loading.
#[derive(Clone)]
pub struct Recordings {
    /// There is at least one.
    pub all: Vec<Recording>,
    /// The index of the current one.
    pub index: usize,
    /// Whether their places on the axis are about to change, so that analysing them must wait.
    pub are_moving: bool,
}

/// All that can differ between two moments of the same recordings.
#[derive(Clone, PartialEq, Eq)]
pub struct Version {
    revisions: Vec<u64>,
    clocks: Vec<Clock>,
}

impl Version {
    /// Whether the recordings are at the same places in both.
    pub fn has_axis_of(&self, other: &Version) -> bool {
        self.clocks == other.clocks
    }
}

impl Recordings {
    /// Makes the first of them the current one.
    pub fn new(all: Vec<Recording>) -> Self {
        Recordings {
            all,
            index: 0,
            are_moving: false,
        }
    }

    pub fn current(&self) -> &Recording {
        &self.all[self.index]
    }

    pub fn are_several(&self) -> bool {
        self.all.len() > 1
    }

    /// Takes a later moment. The current recording stays, though their order may change.
    pub fn replace(&mut self, newest: Vec<Recording>) {
        let name = &self.current().name;
        self.index = newest.iter().position(|own| own.name == *name).unwrap_or(0);
        self.all = newest;
    }

    pub fn version(&self) -> Version {
        Version {
            revisions: self.all.iter().map(|own| own.view.revision()).collect(),
            clocks: self.all.iter().map(|own| own.clock).collect(),
        }
    }

    /// Whether all bytes of all of them have arrived.
    pub fn are_finished(&self) -> bool {
        self.all.iter().all(|own| own.view.is_finished())
    }

    /// The time from the start of the first to the end of the last.
    pub fn span(&self) -> Span {
        span_of(&self.all)
    }
}

/// The time from the start of the first of some recordings to the end of the last.
pub fn span_of(recordings: &[Recording]) -> Span {
    let spans = recordings.iter().map(|own| own.view.span());
    spans.reduce(Span::hull).unwrap_or_default()
}

/// Makes the tiles of each of several recordings. Those of a single one are made with its analysis.
pub struct Indexer {
    task: Option<Task<()>>,
    /// What the last task was started for.
    version: Option<Version>,
    done: Arc<AtomicUsize>,
    count: usize,
    due: Instant,
}

impl Indexer {
    pub fn new() -> Self {
        Indexer {
            task: None,
            version: None,
            done: Arc::default(),
            count: 0,
            due: Instant::now() + INDEXING_PAUSE,
        }
    }

    /// Starts the next task if that is due. Returns whether one has ended.
    pub fn update(&mut self, recordings: &Recordings, waker: &Sender<Message>) -> bool {
        let has_ended = Task::take_result(&mut self.task).is_some();
        if has_ended {
            self.due = Instant::now() + INDEXING_PAUSE;
        }
        let version = Some(recordings.version());
        let is_due =
            recordings.are_finished() || (self.task.is_none() && Instant::now() >= self.due);
        if !recordings.are_several() || recordings.are_moving || version == self.version || !is_due
        {
            return has_ended;
        }

        self.version = version;
        self.done = Arc::default();
        self.count = recordings.all.len();
        let done = self.done.clone();
        // The current recording comes last, since its analysis is making the same tiles.
        let mut all = recordings.all.clone();
        let current = all.remove(recordings.index);
        all.push(current);
        self.task = Some(Task::start(Job::painting(), waker, move |job| {
            for recording in all.iter().take_while(|_| !job.is_cancelled()) {
                recording.view.try_totals(Window::ALL, job);
                done.fetch_add(1, Relaxed);
            }
        }));
        has_ended
    }

    /// Says how far the running task has come, from 0 to 1, if there is one.
    pub fn progress(&self) -> Option<f64> {
        self.task.as_ref()?;
        Some(self.done.load(Relaxed) as f64 / self.count as f64)
    }
}
