//! Runs work that may take long on a thread of its own, so that keys keep working.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};

use crossterm::event::Event;
use trace::Job;

/// Something that another thread tells the viewer's event loop.
pub enum Message {
    Input(Event),
    /// A task has ended.
    Wake,
    #[cfg_attr(not(unix), allow(dead_code))]
    Suspend,
    /// The viewer must end, because of this signal or else because its input has closed.
    Quit(Option<i32>),
}

/// Work on another thread that gives a `T`. Dropping the task cancels the work.
pub struct Task<T> {
    job: Arc<Job>,
    result: Receiver<T>,
}

impl<T: Send + 'static> Task<T> {
    /// Starts `work`. When it ends, `waker` gets a [`Message::Wake`].
    pub fn start(
        job: Job,
        waker: &Sender<Message>,
        work: impl FnOnce(&Job) -> T + Send + 'static,
    ) -> Self {
        let (sender, result) = mpsc::channel();
        let job = Arc::new(job);
        let task = Task {
            job: job.clone(),
            result,
        };
        let waker = waker.clone();
        std::thread::spawn(move || {
            if sender.send(work(&job)).is_ok() {
                let _ = waker.send(Message::Wake);
            }
        });
        task
    }

    /// Says how far the work has come, from 0 to 1.
    pub fn progress(&self) -> f64 {
        self.job.progress()
    }

    /// Empties the slot if its task has ended, and gives the result.
    pub fn take_result(slot: &mut Option<Self>) -> Option<T> {
        let result = slot.as_ref()?.result.try_recv();
        if !matches!(result, Err(TryRecvError::Empty)) {
            *slot = None;
        }
        result.ok()
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.job.cancel();
    }
}
