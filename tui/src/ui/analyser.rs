//! Keeps the analysis of one window up to date while the trace grows.

use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use analysis::Analysis;
use trace::{Job, View, Window};

use super::task::{Message, Task};

/// A growing trace is analysed again after this pause, or after as long as the last analysis took.
/// So it costs half a core at most.
const MIN_PAUSE: Duration = Duration::from_secs(1);

/// The newest analysis of a window, and the task that works out the next.
pub struct Analyser {
    window: Window,
    pub analysis: Option<Arc<Analysis>>,
    task: Option<Task<Option<Analysis>>>,
    last_start: Option<Start>,
    /// The time at which a trace that is still growing may be analysed again.
    due: Instant,
}

/// The start of a task.
#[derive(Clone, Copy)]
struct Start {
    /// The revision of the trace that the task analyses.
    revision: u64,
    time: Instant,
}

impl Analyser {
    /// Makes an analyser that has not started yet.
    pub fn new(window: Window) -> Self {
        Analyser {
            window,
            analysis: None,
            task: None,
            last_start: None,
            due: Instant::now() + MIN_PAUSE,
        }
    }

    /// Takes a task's result, and starts the next task if that is due. Returns whether there is a
    /// new analysis.
    pub fn update(&mut self, view: &View, waker: &Sender<Message>) -> bool {
        let finished = Task::take_result(&mut self.task).flatten();
        let has_new_analysis = finished.is_some();
        if let Some(analysis) = finished
            && let Some(start) = self.last_start
        {
            self.analysis = Some(Arc::new(analysis));
            self.due = Instant::now() + start.time.elapsed().max(MIN_PAUSE);
        }
        if self.should_start(view) {
            self.last_start = Some(Start {
                revision: view.revision(),
                time: Instant::now(),
            });
            let view = view.clone();
            let window = self.window;
            self.task = Some(Task::start(Job::painting(), waker, move |job| {
                Analysis::new(&view, window, job)?.for_screens(job)
            }));
        }
        has_new_analysis
    }

    fn should_start(&self, view: &View) -> bool {
        let is_behind = self
            .last_start
            .is_none_or(|start| start.revision != view.revision());
        let was_just_marked = self.last_start.is_none() && self.window != Window::ALL;
        let is_due = self.task.is_none() && Instant::now() >= self.due;
        is_behind && (view.is_finished() || was_just_marked || is_due)
    }

    /// Says how far the running task has come, from 0 to 1, if there is one.
    pub fn progress(&self) -> Option<f64> {
        self.task.as_ref().map(Task::progress)
    }
}
