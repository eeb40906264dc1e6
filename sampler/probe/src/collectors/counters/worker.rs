//! The one thread that calls the profiler.

use std::cell::Cell;
use std::collections::hash_map::Entry;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use cupti::clock::monotonic_ns;
use cupti::counters::{Library, Profiler, Refusal, Subscription};
use cupti::driver::{Context, Driver, DriverError};
use rustc_hash::FxHashMap;
use wire::CounterId;

use super::claim::while_claimed;
use super::jobs::{Job, Request, WorkerHandle};
use super::pass::{GroupValues, Outcome, PartialGroup, PassId, Ticket, Wishes};
use super::shared::SharedCounters;
use super::turns::Turns;
use crate::collectors::collector::Ending;
use crate::system;

/// After this long without a pass, the counters are left to other tools.
const IDLE_TIMEOUT: Duration = Duration::from_secs(3);

/// How often the worker tries to release the counters once the recording is over.
const RETIREMENT_PERIOD: Duration = Duration::from_millis(1);

thread_local! {
    static IS_WORKER: Cell<bool> = const { Cell::new(false) };
}

pub fn is_current_thread() -> bool {
    IS_WORKER.get()
}

/// Starts the worker for one recording. It keeps the subscription until it has let go of CUPTI.
pub fn spawn(
    shared: &'static SharedCounters,
    library: Library,
    cuda: Driver,
    wishes: Wishes,
    subscription: Subscription,
) -> Option<WorkerHandle> {
    let (sender, requests) = mpsc::channel();
    let has_started = system::spawn(c"gptui-counters", move || {
        IS_WORKER.set(true);
        shared
            .worker_thread
            .store(system::current_thread().0, Relaxed);
        let mut worker = Worker {
            shared,
            library,
            cuda,
            wishes,
            profilers: FxHashMap::default(),
            pass: None,
        };
        match worker.serve(&requests) {
            Ending::Stop => {
                drop(worker);
                drop(subscription);
            }
            Ending::Exit => {
                // CUDA is being torn down, and must not be called any more.
                std::mem::forget(worker);
                std::mem::forget(subscription);
            }
        }
        shared.state.change(|state| state.worker = None);
    });
    if has_started {
        Some(WorkerHandle::new(cuda, sender))
    } else {
        None
    }
}

/// What the worker thread owns.
struct Worker {
    shared: &'static SharedCounters,
    library: Library,
    cuda: Driver,
    wishes: Wishes,
    profilers: FxHashMap<Context, Profiler>,
    pass: Option<RunningPass>,
}

struct RunningPass {
    context: Context,
    ticket: Ticket,
    id: PassId,
    began_ns: u64,
}

impl Worker {
    /// Runs jobs until the recording is over. After a stop, the counters have been released.
    fn serve(&mut self, requests: &Receiver<Request>) -> Ending {
        let mut is_retiring = false;
        loop {
            let timeout = if is_retiring {
                RETIREMENT_PERIOD
            } else {
                IDLE_TIMEOUT
            };
            match requests.recv_timeout(timeout) {
                Ok(Request::Run(job, reply)) => {
                    reply.send(system::guarded(false, || self.run(job)))
                }
                Ok(Request::Retire(Ending::Stop)) => is_retiring = true,
                Ok(Request::Retire(Ending::Exit)) | Err(RecvTimeoutError::Disconnected) => {
                    return Ending::Exit;
                }
                Err(RecvTimeoutError::Timeout) => {
                    self.release_if_quiet();
                    if is_retiring {
                        self.end_sampling_if_quiet();
                    }
                }
            }
            let has_let_go = is_retiring && !self.holds_counters() && !self.is_sampling();
            if has_let_go && !self.shared.state.lock().gate.is_closed() {
                return Ending::Stop;
            }
        }
    }

    /// Says whether the job has succeeded.
    fn run(&mut self, job: Job) -> bool {
        match job {
            Job::Drain(context) => self
                .cuda
                .within(context, || self.cuda.synchronize())
                .is_ok(),
            Job::BeginPass {
                context,
                function,
                ticket,
                deadline_ns,
            } => self.begin_pass(context, function, ticket, deadline_ns),
            Job::EndPass { has_launched } => {
                // The gate must open even after a panic.
                system::guarded((), || self.end_pass(has_launched));
                self.shared.state.change(|state| state.gate.open());
                true
            }
            Job::StartSampling(context) => {
                self.switch(|worker| worker.start_sampling(context));
                true
            }
            Job::EndSampling(Ending::Stop) => {
                self.switch(|worker| worker.end_sampling());
                true
            }
            Job::EndSampling(Ending::Exit) => {
                self.switch(|worker| worker.shared.stalls.pause());
                true
            }
            Job::ForgetContext(context) => {
                self.shared.stalls.forget(context);
                self.change_turns(|turns| turns.forget(context));
                if let Some(profiler) = self.profilers.remove(&context) {
                    try_within(self.cuda, context, || drop(profiler));
                }
                true
            }
        }
    }

    /// Makes a change to the sampling, pays for it, and opens the gate even after a panic.
    fn switch(&mut self, change: impl FnOnce(&mut Self)) {
        let began_ns = monotonic_ns();
        system::guarded((), || change(self));
        self.shared.state.change(|state| {
            state.schedule.pay_for_switch(began_ns, monotonic_ns());
            state.gate.open();
        });
    }

    fn change_turns(&self, change: impl FnOnce(&mut Turns)) {
        self.shared.state.lock().schedule.change_turns(change);
    }

    fn is_sampling(&self) -> bool {
        !self.shared.stalls.contexts().is_empty()
    }

    fn start_sampling(&mut self, context: Context) {
        if !self.is_sampling() {
            self.sleep();
        }
        let stalls = &self.shared.stalls;
        let outcome = self
            .cuda
            .within(context, || stalls.start(self.library, self.cuda, context));
        self.change_turns(|turns| match outcome {
            Ok(()) => turns.has_started(context, monotonic_ns()),
            Err(refusal) if refusal.may_pass() => turns.try_again_later(monotonic_ns()),
            Err(_) => turns.was_refused(context),
        });
    }

    /// The gate must be closed, and the work of the sampled contexts must have ended.
    fn end_sampling(&self) {
        self.shared.stalls.end();
        self.change_turns(Turns::has_ended);
    }

    fn end_sampling_if_quiet(&mut self) {
        if !self.is_sampling() || !self.shared.state.lock().gate.close_if_quiet() {
            return;
        }
        for context in self.shared.stalls.contexts() {
            let _ = self.cuda.within(context, || self.cuda.synchronize());
        }
        // After a long wait, launches are under way again.
        let is_alone = !self.shared.state.lock().gate.was_forced();
        self.switch(|worker| {
            if is_alone {
                worker.end_sampling();
            }
        });
    }

    fn holds_counters(&self) -> bool {
        self.profilers.values().any(Profiler::holds_counters)
    }

    fn release_if_quiet(&mut self) {
        if self.holds_counters() && self.shared.state.lock().gate.close_if_quiet() {
            self.sleep();
            self.shared.state.change(|state| state.gate.open());
        }
    }

    /// Releases the counters, and puts the profiler to sleep. The gate must be closed.
    fn sleep(&mut self) {
        for (&context, profiler) in &mut self.profilers {
            try_within(self.cuda, context, || profiler.release());
        }
        if !self.holds_counters() {
            self.library.sleep();
        }
    }

    /// Whether the profiler sleeps before and after this pass. A new kernel's module, and those
    /// that are likely to follow it, are to be loaded while it sleeps.
    fn sleeps_around(&self, ticket: &Ticket) -> bool {
        ticket.is_first_launch && self.library.can_sleep()
    }

    fn begin_pass(
        &mut self,
        context: Context,
        function: usize,
        mut ticket: Ticket,
        deadline_ns: u64,
    ) -> bool {
        let began_ns = monotonic_ns();
        let cuda = self.cuda;
        self.end_sampling();
        if self.sleeps_around(&ticket) {
            self.sleep();
            try_within(cuda, context, || cuda.load_kernel(function));
        }

        let has_counters = self
            .profilers
            .get(&context)
            .is_some_and(Profiler::holds_counters);
        let outcome = cuda.within(context, || {
            if has_counters {
                self.start_profiler(context, &mut ticket)
            } else {
                while_claimed(cuda, || self.start_profiler(context, &mut ticket))
            }
        });
        match outcome {
            Ok(id) => {
                self.pass = Some(RunningPass {
                    context,
                    ticket,
                    id,
                    began_ns,
                });
                if monotonic_ns() >= deadline_ns {
                    // The launch has gone ahead, so the next kernel is another.
                    self.end_pass(false);
                }
                true
            }
            Err(refusal) => {
                self.fail(&ticket, &refusal, began_ns);
                false
            }
        }
    }

    /// Has the next kernel of `context` counted. The context must be current.
    fn start_profiler(&mut self, context: Context, ticket: &mut Ticket) -> Result<PassId, Refusal> {
        let profiler = match self.profilers.entry(context) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Profiler::new(
                self.library,
                self.cuda,
                context,
                &self.wishes.requests,
            )?),
        };
        let id = ticket.next_pass(self.wishes.basic(&profiler.plan.groups));
        let earlier = ticket.partial.take();
        profiler.begin(
            id.group,
            id.number,
            earlier.as_ref().map(|partial| &partial.image),
        )?;
        Ok(id)
    }

    fn end_pass(&mut self, has_launched: bool) {
        let Some(RunningPass {
            context,
            ticket,
            id,
            began_ns,
        }) = self.pass.take()
        else {
            return;
        };
        let Some(profiler) = self.profilers.get_mut(&context) else {
            return;
        };
        let outcome = self.cuda.within(context, || {
            collect(profiler, &self.wishes, id, has_launched, self.shared)
        });
        if self.sleeps_around(&ticket) {
            self.sleep();
        }
        match outcome {
            Ok(outcome) => self.finish(&ticket, outcome, began_ns),
            Err(refusal) => self.fail(&ticket, &refusal, began_ns),
        }
    }

    fn finish(&self, ticket: &Ticket, outcome: Outcome, began_ns: u64) {
        self.shared
            .state
            .lock()
            .schedule
            .finish(ticket, outcome, began_ns, monotonic_ns());
    }

    fn fail(&self, ticket: &Ticket, refusal: &Refusal, began_ns: u64) {
        let outcome = if refusal.may_pass() {
            Outcome::Busy
        } else {
            Outcome::Failed
        };
        self.finish(ticket, outcome, began_ns);
        self.shared.warn(&refusal.to_string());
    }
}

/// Waits for the measured kernel, and works out what its pass has yielded.
fn collect(
    profiler: &mut Profiler,
    wishes: &Wishes,
    id: PassId,
    has_launched: bool,
    shared: &SharedCounters,
) -> Result<Outcome, Refusal> {
    let image = profiler.end()?;
    if !has_launched || shared.state.lock().gate.was_forced() {
        return Ok(Outcome::Void);
    }

    let group = &profiler.plan.groups[id.group];
    let passes = id.number + 1;
    if passes < group.passes() {
        return Ok(Outcome::Partial(PartialGroup {
            next: PassId {
                number: passes,
                ..id
            },
            image,
        }));
    }

    let values = profiler.evaluate(group, &image)?;
    if values.is_empty() {
        return Err(Refusal::NoValues);
    }
    let values: Vec<_> = values
        .into_iter()
        .map(|(position, value)| (CounterId(position as u32), value))
        .collect();
    let groups = &profiler.plan.groups;
    Ok(Outcome::Values(GroupValues {
        group: id.group,
        basic: wishes.basic(groups),
        pointed_to: wishes.pointed_to(groups, &values),
        passes,
        values,
    }))
}

/// Runs `work` with `context` current, unless the context is gone.
fn try_within(cuda: Driver, context: Context, work: impl FnOnce()) {
    let _: Result<(), DriverError> = cuda.within(context, || {
        work();
        Ok(())
    });
}
