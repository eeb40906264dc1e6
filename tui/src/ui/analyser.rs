//! Keeps the analysis of one window up to date while the traces grow.

use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use analysis::Analysis;
use analysis::ranks::{Effort, Ranks};
use trace::{Job, Window};

use super::recordings::{Recordings, Version};
use super::task::{Message, Task};

/// A growing trace is analysed again after this pause, or after as long as the last analysis took.
/// So it costs half a core at most.
const MIN_PAUSE: Duration = Duration::from_secs(1);

/// The newest analysis of a window of the current recording, and the task that works out the next.
pub struct Analyser {
    window: Window,
    pub analysis: Option<Arc<Analysis>>,
    /// The newest comparison of the ranks, which outlasts a change of the current recording.
    compared: Option<Compared>,
    task: Option<Task<Option<Analysis>>>,
    last_start: Option<Start>,
    /// The time at which a trace that is still growing may be analysed again.
    due: Instant,
}

struct Compared {
    version: Version,
    ranks: Arc<Ranks>,
}

/// The start of a task.
struct Start {
    /// The moment of the recordings that the task analyses.
    version: Version,
    time: Instant,
}

impl Analyser {
    /// Makes an analyser that has not started yet.
    pub fn new(window: Window) -> Self {
        Analyser {
            window,
            analysis: None,
            compared: None,
            task: None,
            last_start: None,
            due: Instant::now() + MIN_PAUSE,
        }
    }

    /// Makes an analyser that has analysed a window on this thread.
    pub fn at_once(recordings: &Recordings, window: Window) -> Self {
        let mut analyser = Analyser::new(window);
        if let Some(analysis) = analyse(recordings, window, None, &Job::painting()) {
            analyser.take(analysis, recordings.version());
        }
        analyser
    }

    /// The comparison of the ranks, once it is worked out.
    pub fn ranks(&self) -> Option<&Arc<Ranks>> {
        Some(&self.compared.as_ref()?.ranks)
    }

    /// Drops what is about a recording that is no longer the current one, or about another axis.
    pub fn start_again(&mut self, version: &Version) {
        self.analysis = None;
        self.task = None;
        self.last_start = None;
        self.due = Instant::now();
        self.compared
            .take_if(|compared| !compared.version.has_axis_of(version));
    }

    /// Takes a task's result, and starts the next task if that is due. Returns whether there is a
    /// new analysis.
    pub fn update(&mut self, recordings: &Recordings, waker: &Sender<Message>) -> bool {
        let finished = Task::take_result(&mut self.task).flatten();
        let has_new_analysis = finished.is_some();
        if let Some(analysis) = finished
            && let Some(start) = &self.last_start
        {
            self.due = Instant::now() + start.time.elapsed().max(MIN_PAUSE);
            self.take(analysis, start.version.clone());
        }

        let version = recordings.version();
        if self.should_start(recordings, &version) {
            let compared = self.compared.as_ref();
            let compared = compared.filter(|compared| compared.version == version);
            let ranks = compared.map(|compared| compared.ranks.clone());
            self.last_start = Some(Start {
                version,
                time: Instant::now(),
            });
            let recordings = recordings.clone();
            let window = self.window;
            self.task = Some(Task::start(Job::painting(), waker, move |job| {
                analyse(&recordings, window, ranks, job)
            }));
        }
        has_new_analysis
    }

    fn take(&mut self, analysis: Analysis, version: Version) {
        let ranks = analysis.ranks.clone();
        self.compared = Some(Compared { version, ranks });
        self.analysis = Some(Arc::new(analysis));
    }

    fn should_start(&self, recordings: &Recordings, version: &Version) -> bool {
        let is_behind = self
            .last_start
            .as_ref()
            .is_none_or(|start| start.version != *version);
        let was_just_marked = self.last_start.is_none() && self.window != Window::ALL;
        let is_due = self.task.is_none() && Instant::now() >= self.due;
        is_behind
            && !recordings.are_moving
            && (recordings.are_finished() || was_just_marked || is_due)
    }

    /// Says how far the running task has come, from 0 to 1, if there is one.
    pub fn progress(&self) -> Option<f64> {
        self.task.as_ref().map(Task::progress)
    }
}

/// Analyses the current recording. `ranks` is the comparison of all of them, if that is at hand.
fn analyse(
    recordings: &Recordings,
    window: Window,
    ranks: Option<Arc<Ranks>>,
    job: &Job,
) -> Option<Analysis> {
    let current = recordings.current();
    if !recordings.are_several() {
        return Analysis::new(&current.view, window, job)?.for_screens(job);
    }
    let ranks = match ranks {
        Some(ranks) => ranks,
        None => Arc::new(Ranks::new(&recordings.all, window, Effort::Bounded, job)?),
    };
    Analysis::among(current, ranks, window, None, job)?.for_screens(job)
}
