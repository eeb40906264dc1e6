//! Runs a long question on all cores, and lets another thread watch or cancel it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use rayon::iter::{ParallelBridge, ParallelIterator};
use rayon::{ThreadBuilder, ThreadPoolBuilder};

/// More threads than this only fight over the cache of unpacked blocks.
const MAX_THREADS: usize = 8;

/// The progress of a long question, and the means to cancel it.
#[derive(Default)]
pub struct Job {
    paints: bool,
    cancelled: AtomicBool,
    done: AtomicUsize,
    total: AtomicUsize,
}

impl Job {
    /// A job that also makes the tiles that pictures are drawn from, which costs little more while
    /// the events are at hand.
    pub fn painting() -> Self {
        Job {
            paints: true,
            ..Job::default()
        }
    }

    /// Makes the question end soon, without an answer.
    pub fn cancel(&self) {
        self.cancelled.store(true, Relaxed);
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancelled.load(Relaxed)
    }

    /// The share of the job that is done, from 0 to 1.
    pub fn progress(&self) -> f64 {
        self.done.load(Relaxed) as f64 / self.total.load(Relaxed).max(1) as f64
    }

    pub(crate) fn paints(&self) -> bool {
        self.paints
    }

    pub(crate) fn set_total(&self, tiles: usize) {
        self.total.store(tiles, Relaxed);
    }

    pub(crate) fn reset_progress(&self) {
        self.done.store(0, Relaxed);
    }

    pub(crate) fn advance(&self, tiles: usize) {
        self.done.fetch_add(tiles, Relaxed);
    }

    /// Maps `inputs` on all cores and keeps their order. The result is `None` if the job is
    /// cancelled or `work` gives `None`.
    ///
    /// Each call has a pool of its own, so that a short question never queues behind a long one.
    /// Inputs are begun in order, which fills the timeline from its start and lets neighbours share
    /// their unpacked blocks.
    pub fn map<I: Sync, O: Send>(
        &self,
        inputs: &[I],
        work: impl Fn(&I) -> Option<O> + Sync,
    ) -> Option<Vec<O>> {
        let threads = thread_count(inputs.len());
        if threads > 1 {
            let builder = ThreadPoolBuilder::new().num_threads(threads);
            let result = builder.build_scoped(ThreadBuilder::run, |pool| {
                pool.install(|| self.map_in_pool(inputs, &work))
            });
            // Where no thread can be started, the caller's own does the work.
            if let Ok(outputs) = result {
                return outputs;
            }
        }
        inputs
            .iter()
            .map(|input| self.unless_cancelled(input, &work))
            .collect()
    }

    fn map_in_pool<I: Sync, O: Send>(
        &self,
        inputs: &[I],
        work: impl Fn(&I) -> Option<O> + Sync,
    ) -> Option<Vec<O>> {
        let numbered = inputs.iter().enumerate().par_bridge();
        let numbered =
            numbered.map(|(index, input)| Some((index, self.unless_cancelled(input, &work)?)));

        let mut outputs = numbered.collect::<Option<Vec<_>>>()?;
        outputs.sort_unstable_by_key(|&(index, _)| index);
        Some(outputs.into_iter().map(|(_, output)| output).collect())
    }

    fn unless_cancelled<I, O>(&self, input: &I, work: impl Fn(&I) -> Option<O>) -> Option<O> {
        if self.is_cancelled() {
            None
        } else {
            work(input)
        }
    }
}

/// How many threads should share this many inputs.
fn thread_count(inputs: usize) -> usize {
    // Asking for the number of cores reads files, which would show in a small question.
    if inputs <= 1 {
        return 1;
    }
    max_threads().min(inputs)
}

/// The most threads that work on one question.
pub fn max_threads() -> usize {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    cores.min(MAX_THREADS)
}
