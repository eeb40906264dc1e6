//! The one loop in which every sink takes the recording, and the thread that runs it.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use wire::record::End;
use wire::{Batch, Record};

use crate::hub::{Item, Subscription};
use crate::system::thread;

/// How far a sink that keeps the recording, and that probes wait for, may fall behind.
pub const STORAGE_QUEUE_BYTES: usize = 16 << 20;

/// When a consumer's thread is woken.
pub enum Wake {
    /// The thread wakes for each item, for a consumer that must react at once.
    ForEachItem,
    /// Items gather until the next tick, the end or a large backlog. Waking for each, with cold
    /// caches, costs a good part of what encoding them does.
    ForBatches,
}

/// The half of a sink that takes the recording. An error from any method ends the sink.
pub trait Consumer {
    const WAKE: Wake;

    /// The time from the start to the first tick.
    const FIRST_TICK: Duration = Duration::ZERO;

    /// Takes any record but the end.
    fn take_record(&mut self, record: &Record) -> io::Result<()>;

    fn take_events(&mut self, batch: &Batch) -> io::Result<()>;

    /// Does the periodic work that was due at `due`, such as a flush, and returns when the next
    /// tick is due. Ticks come whether or not anything arrives.
    fn tick(&mut self, due: Instant) -> io::Result<Instant>;

    /// Takes the end of the recording, and hands on all that the consumer still holds.
    fn finish(self, end: End) -> io::Result<()>;
}

/// Feeds a consumer until the recording ends or the consumer fails.
pub fn run<C: Consumer>(subscription: &Subscription, mut consumer: C) -> io::Result<()> {
    let mut tick_due = Instant::now() + C::FIRST_TICK;
    loop {
        let count = match C::WAKE {
            Wake::ForEachItem => 1,
            Wake::ForBatches => subscription.gather(tick_due),
        };
        for _ in 0..count {
            let Some(item) = subscription.recv(tick_due) else {
                break;
            };
            if let Some(end) = item.as_end() {
                return consumer.finish(end);
            }
            match &item {
                Item::Record(record) => consumer.take_record(record)?,
                Item::Events(batch) => consumer.take_events(batch)?,
            }
        }

        if Instant::now() >= tick_due {
            tick_due = consumer.tick(tick_due)?;
        }
    }
}

/// A thread of a sink, whose end can be waited for with a time limit.
pub struct Worker {
    outcome: Receiver<io::Result<()>>,
}

impl Worker {
    /// Starts a thread that feeds a consumer.
    pub fn consume(
        name: &str,
        subscription: &Subscription,
        consumer: impl Consumer + Send + 'static,
    ) -> io::Result<Self> {
        let subscription = subscription.clone();
        Worker::spawn(name, move || run(&subscription, consumer))
    }

    pub fn spawn(
        name: &str,
        work: impl FnOnce() -> io::Result<()> + Send + 'static,
    ) -> io::Result<Self> {
        let (sender, outcome) = mpsc::channel();
        thread::spawn(name, move || sender.send(work()))?;
        Ok(Worker { outcome })
    }

    /// Waits for the thread's end, for as long as `progress` grows within each `stall_timeout`.
    pub fn wait(&self, progress: &AtomicU64, stall_timeout: Duration) -> io::Result<()> {
        loop {
            let before = progress.load(Relaxed);
            match self.outcome.recv_timeout(stall_timeout) {
                Ok(outcome) => return outcome,
                Err(RecvTimeoutError::Timeout) if progress.load(Relaxed) > before => {}
                Err(_) => {
                    return Err(io::Error::other(format!(
                        "it took nothing for {stall_timeout:?}"
                    )));
                }
            }
        }
    }
}
