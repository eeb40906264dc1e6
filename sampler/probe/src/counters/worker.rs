//! The one thread that calls the profiler.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use cupti::clock::monotonic_ns;
use cupti::counters::{Library, Profiler, Refusal, Subscription};
use cupti::driver::{Context, Driver, DriverError};
use rustc_hash::FxHashMap;
use wire::counters::CounterRequest;

use super::schedule::{Outcome, Ticket};
use crate::probe::Probe;
use crate::system::{self, lock};

/// After this long without a pass, the counters are left to other tools.
const IDLE_RELEASE: Duration = Duration::from_secs(3);

type Job = Box<dyn FnOnce(&mut Bench) + Send>;

thread_local! {
    static IS_WORKER: Cell<bool> = const { Cell::new(false) };
}

pub fn is_current_thread() -> bool {
    IS_WORKER.get()
}

/// A handle by which other threads give it jobs.
#[derive(Clone)]
pub struct Worker {
    pub cuda: Driver,
    jobs: Sender<Job>,
    unfinished: Arc<AtomicU32>,
}

/// What the worker owns.
struct Bench {
    probe: &'static Probe,
    library: Library,
    cuda: Driver,
    wishes: Vec<CounterRequest>,
    profilers: FxHashMap<Context, Profiler>,
    under_way: Option<Pass>,
    /// Set at the end of the recording, to whether the program runs on.
    retirement: Option<bool>,
}

struct Pass {
    context: Context,
    ticket: Ticket,
    group: usize,
    number: usize,
    began_ns: u64,
}

impl Worker {
    pub fn start(
        probe: &'static Probe,
        library: Library,
        cuda: Driver,
        wishes: Vec<CounterRequest>,
        subscription: Subscription,
    ) -> Option<Self> {
        let (jobs, queue) = mpsc::channel();
        let work = move || {
            IS_WORKER.set(true);
            probe.counters.worker_thread.store(crate::threads::current_id(), Relaxed);
            let profilers = FxHashMap::default();
            let mut bench = Bench { probe, library, cuda, wishes, profilers, under_way: None, retirement: None };
            if bench.serve(&queue) {
                drop((bench, subscription));
            } else {
                // CUDA is being torn down, and must not be called any more.
                std::mem::forget((bench, subscription));
            }
            probe.counters.change(|state| state.worker = None);
        };
        system::spawn(c"gptui-counters", work).then(|| Worker { cuda, jobs, unfinished: Arc::default() })
    }

    /// False while it is stuck in a job that nobody waits for any more.
    pub fn is_idle(&self) -> bool {
        self.unfinished.load(Relaxed) == 0
    }

    /// `None` if the job has not finished in time. It still will.
    fn ask(&self, patience: Duration, job: impl FnOnce(&mut Bench) -> bool + Send + 'static) -> Option<bool> {
        let ((answer, answered), unfinished) = (mpsc::sync_channel(1), self.unfinished.clone());
        unfinished.fetch_add(1, Relaxed);
        let job = move |bench: &mut Bench| {
            let result = system::guarded(false, || job(bench));
            unfinished.fetch_sub(1, Relaxed);
            let _ = answer.send(result);
        };
        self.jobs.send(Box::new(job)).ok()?;
        answered.recv_timeout(patience).ok()
    }

    /// Says whether all of the context's work has finished.
    pub fn drain(&self, context: Context, patience: Duration) -> bool {
        self.ask(patience, move |bench| bench.cuda.within(context, || bench.cuda.synchronize()).is_ok()) == Some(true)
    }

    /// Says whether a pass may be under way, which [`end_pass`](Self::end_pass) must then end.
    pub fn begin_pass(&self, context: Context, function: usize, ticket: Ticket, patience: Duration) -> bool {
        let deadline_ns = monotonic_ns() + patience.as_nanos() as u64;
        self.ask(patience, move |bench| bench.begin(context, function, ticket, deadline_ns)) != Some(false)
    }

    /// The worker opens the gate when it is done.
    pub fn end_pass(&self, has_launched: bool, patience: Duration) {
        self.ask(patience, move |bench| {
            system::guarded((), || bench.end(has_launched));
            bench.probe.counters.change(|state| state.gate.open());
            true
        });
    }

    pub fn forget(&self, context: Context, patience: Duration) {
        self.ask(patience, move |bench| {
            let profiler = bench.profilers.remove(&context);
            profiler.is_some_and(|profiler| tidy_within(bench.cuda, context, || drop(profiler)))
        });
    }

    pub fn retire(&self, runs_on: bool) {
        let _ = self.jobs.send(Box::new(move |bench| bench.retirement = Some(runs_on)));
    }
}

/// Says whether the context could still be made current for it.
fn tidy_within(cuda: Driver, context: Context, tidy: impl FnOnce()) -> bool {
    let work = || {
        tidy();
        Ok::<(), DriverError>(())
    };
    cuda.within(context, work).is_ok()
}

impl Bench {
    /// Returns whether the program runs on. If so, the counters have been released.
    fn serve(&mut self, queue: &Receiver<Job>) -> bool {
        loop {
            let patience = if self.retirement.is_some() { Duration::from_millis(1) } else { IDLE_RELEASE };
            match queue.recv_timeout(patience) {
                Ok(job) => job(self),
                Err(RecvTimeoutError::Timeout) => self.release(),
                Err(RecvTimeoutError::Disconnected) => return false,
            }
            match self.retirement {
                Some(false) => return false,
                Some(true) if self.holds_nothing() && !lock(&self.probe.counters.state).gate.is_closed() => {
                    return true;
                }
                _ => {}
            }
        }
    }

    fn holds_nothing(&self) -> bool {
        !self.profilers.values().any(Profiler::holds_counters)
    }

    fn release(&mut self) {
        let counters = &self.probe.counters;
        if !self.holds_nothing() && lock(&counters.state).gate.close_if_quiet() {
            self.sleep();
            counters.change(|state| state.gate.open());
        }
    }

    /// The gate must be closed.
    fn sleep(&mut self) {
        for (&context, profiler) in &mut self.profilers {
            tidy_within(self.cuda, context, || profiler.release());
        }
        if self.holds_nothing() {
            self.library.sleep();
        }
    }

    /// A new kernel's module, and those that are likely to follow it, are loaded while the profiler sleeps.
    fn sleeps_around(&self, ticket: &Ticket) -> bool {
        ticket.is_first_launch && self.library.can_sleep()
    }

    fn begin(&mut self, context: Context, function: usize, mut ticket: Ticket, deadline_ns: u64) -> bool {
        let (began_ns, cuda) = (monotonic_ns(), self.cuda);
        if self.sleeps_around(&ticket) {
            self.sleep();
            tidy_within(cuda, context, || cuda.load_kernel(function));
        }
        let begun = cuda.within(context, || {
            let profiler = match self.profilers.entry(context) {
                std::collections::hash_map::Entry::Occupied(known) => known.into_mut(),
                std::collections::hash_map::Entry::Vacant(free) => {
                    free.insert(Profiler::new(self.library, cuda, context, &self.wishes)?)
                }
            };
            let (group, number, earlier) = ticket.next_pass(profiler.plan.groups.len());
            profiler.begin(group, number, earlier.as_ref())?;
            Ok((group, number))
        });
        match begun {
            Ok((group, number)) => {
                self.under_way = Some(Pass { context, ticket, group, number, began_ns });
                if monotonic_ns() >= deadline_ns {
                    // The launch has gone ahead, so the next kernel is another.
                    self.end(false);
                }
                true
            }
            Err(refusal) => {
                self.fail(&ticket, &refusal, began_ns);
                false
            }
        }
    }

    fn end(&mut self, has_launched: bool) {
        let Some(Pass { context, ticket, group, number, began_ns }) = self.under_way.take() else { return };
        let Some(profiler) = self.profilers.get_mut(&context) else { return };
        let outcome = self.cuda.within(context, || {
            let image = profiler.end()?;
            let is_valid = has_launched && !lock(&self.probe.counters.state).gate.was_forced();
            let (groups, counted) = (profiler.plan.groups.len(), &profiler.plan.groups[group]);
            Ok(match number + 1 {
                _ if !is_valid => Outcome::Void,
                next if next < counted.passes() => Outcome::Partial { group, next, image },
                passes => Outcome::Values { group, groups, passes, values: profiler.evaluate(counted, &image)? },
            })
        });
        if self.sleeps_around(&ticket) {
            self.sleep();
        }
        match outcome {
            Ok(Outcome::Values { values, .. }) if values.is_empty() => self.fail(&ticket, &Refusal::NoValues, began_ns),
            Ok(outcome) => lock(&self.probe.counters.state).schedule.finish(&ticket, outcome, began_ns, monotonic_ns()),
            Err(refusal) => self.fail(&ticket, &refusal, began_ns),
        }
    }

    fn fail(&self, ticket: &Ticket, refusal: &Refusal, began_ns: u64) {
        let outcome = if refusal.may_pass() { Outcome::Busy } else { Outcome::Failed };
        lock(&self.probe.counters.state).schedule.finish(ticket, outcome, began_ns, monotonic_ns());
        self.probe.counters.complain(self.probe, &refusal.to_string());
    }
}
