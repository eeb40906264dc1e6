//! Keeps the analysis of one window up to date while the trace grows.

use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use trace::{Job, View, Window};

use super::Message;
use super::task::Task;
use crate::analysis::Analysis;

/// A growing trace is analysed again after this, or after as long as it took, so that it costs half a core at most.
const REST: Duration = Duration::from_secs(1);

pub struct Scope {
    window: Window,
    pub analysis: Option<Arc<Analysis>>,
    task: Option<Task<Option<Analysis>>>,
    /// The revision last started on, and when.
    started: Option<(u64, Instant)>,
    due: Instant,
}

impl Scope {
    pub fn new(window: Window) -> Self {
        Scope { window, analysis: None, task: None, started: None, due: Instant::now() + REST }
    }

    /// True if there is a new analysis.
    pub fn update(&mut self, view: &View, waker: &Sender<Message>) -> bool {
        let fresh = Task::harvest(&mut self.task).flatten().map(Arc::new);
        let is_fresh = fresh.is_some();
        if let Some((_, since)) = self.started.filter(|_| is_fresh) {
            (self.analysis, self.due) = (fresh, Instant::now() + since.elapsed().max(REST));
        }
        let is_behind = self.started.is_none_or(|(revision, _)| revision != view.revision());
        let is_asked_for = self.started.is_none() && self.window != Window::ALL;
        if is_behind && (view.is_finished() || is_asked_for || (self.task.is_none() && Instant::now() >= self.due)) {
            self.started = Some((view.revision(), Instant::now()));
            let (view, window) = (view.clone(), self.window);
            self.task = Some(Task::start(Job::painting(), waker, move |job| Analysis::for_screens(&view, window, job)));
        }
        is_fresh
    }

    /// From 0 to 1, while it is being worked out.
    pub fn progress(&self) -> Option<f64> {
        self.task.as_ref().map(Task::progress)
    }
}
