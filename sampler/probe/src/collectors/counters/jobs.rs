//! How other threads ask the worker for something, and wait for it within a limit.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::mpsc::{self, Sender, SyncSender};
use std::time::Duration;

use cupti::clock::monotonic_ns;
use cupti::driver::{Context, Driver};

use super::pass::Ticket;
use crate::collectors::collector::Ending;

/// What the worker is sent.
pub enum Request {
    Run(Job, Reply),
    /// The recording is over.
    Retire(Ending),
}

pub enum Job {
    /// Wait for all work of a context.
    Drain(Context),
    /// Get the profiler ready for a launch of `function`, which goes ahead at the deadline anyway.
    BeginPass {
        context: Context,
        function: usize,
        ticket: Ticket,
        deadline_ns: u64,
    },
    /// Collect the counts of the pass, and open the gate.
    EndPass { has_launched: bool },
    /// Start to sample the stalls of a context, and open the gate.
    StartSampling(Context),
    /// Take the last samples, and open the gate. At a stop, sampling also ends.
    EndSampling(Ending),
    /// Let go of a context that is being destroyed.
    ForgetContext(Context),
}

/// The way back to the thread that asked for a job.
pub struct Reply {
    sender: SyncSender<bool>,
    unfinished_jobs: Arc<AtomicU32>,
}

impl Reply {
    pub fn send(self, has_succeeded: bool) {
        self.unfinished_jobs.fetch_sub(1, Relaxed);
        let _ = self.sender.send(has_succeeded);
    }
}

/// A handle by which other threads give the worker jobs.
#[derive(Clone)]
pub struct WorkerHandle {
    pub cuda: Driver,
    requests: Sender<Request>,
    unfinished_jobs: Arc<AtomicU32>,
}

impl WorkerHandle {
    pub fn new(cuda: Driver, requests: Sender<Request>) -> Self {
        WorkerHandle {
            cuda,
            requests,
            unfinished_jobs: Arc::default(),
        }
    }

    /// Whether the worker is free, and not stuck in a job that nobody waits for any more.
    pub fn is_idle(&self) -> bool {
        self.unfinished_jobs.load(Relaxed) == 0
    }

    /// Says whether all of the context's work has finished in time.
    pub fn drain(&self, context: Context, timeout: Duration) -> bool {
        self.run(Job::Drain(context), timeout) == Some(true)
    }

    /// Says whether a pass may be under way, which [`end_pass`](Self::end_pass) must then end.
    pub fn begin_pass(
        &self,
        context: Context,
        function: usize,
        ticket: Ticket,
        timeout: Duration,
    ) -> bool {
        let deadline_ns = monotonic_ns() + timeout.as_nanos() as u64;
        self.run(
            Job::BeginPass {
                context,
                function,
                ticket,
                deadline_ns,
            },
            timeout,
        ) != Some(false)
    }

    /// Ends the pass. The worker opens the gate when it is done.
    pub fn end_pass(&self, has_launched: bool, timeout: Duration) {
        self.run(Job::EndPass { has_launched }, timeout);
    }

    /// The worker opens the gate when it is done.
    pub fn start_sampling(&self, context: Context, timeout: Duration) {
        self.run(Job::StartSampling(context), timeout);
    }

    /// The work of the sampled contexts must have ended. The worker opens the gate when it is done.
    pub fn end_sampling(&self, ending: Ending, timeout: Duration) {
        self.run(Job::EndSampling(ending), timeout);
    }

    pub fn forget_context(&self, context: Context, timeout: Duration) {
        self.run(Job::ForgetContext(context), timeout);
    }

    pub fn retire(&self, ending: Ending) {
        let _ = self.requests.send(Request::Retire(ending));
    }

    /// Says whether the job has succeeded. It gives `None` if the job has not finished in time,
    /// though it still will.
    fn run(&self, job: Job, timeout: Duration) -> Option<bool> {
        let (sender, receiver) = mpsc::sync_channel(1);
        self.unfinished_jobs.fetch_add(1, Relaxed);
        let reply = Reply {
            sender,
            unfinished_jobs: self.unfinished_jobs.clone(),
        };
        self.requests.send(Request::Run(job, reply)).ok()?;
        receiver.recv_timeout(timeout).ok()
    }
}
