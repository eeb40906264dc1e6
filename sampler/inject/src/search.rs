//! Chooses the thread to borrow, by looking at all of them from outside.
//!
//! A thread that is blocked in a suitable call is best, and the CUDA driver keeps one in `poll`.
//! A thread that runs is only interrupted once it has not slept for a while, since it could be
//! about to enter a call that would notice.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::activity::Activity;
use crate::error::Failure;
use crate::stub::Stub;
use crate::wait::Wait;
use crate::{Error, Obstacle, Process, Program, borrow};

const SEARCH_TIMEOUT: Duration = Duration::from_secs(10);
const SEARCH_PERIOD: Duration = Duration::from_millis(5);

/// How long a thread must have run without sleeping before it is interrupted.
const COMPUTING_AFTER: Duration = Duration::from_millis(300);

/// How long another tracer gets to leave. Another sampler stays only for a moment.
const TRACER_TIMEOUT: Duration = Duration::from_secs(1);

/// How the names of the probe's own threads begin, and those of the kernel's io_uring workers.
const UNSUITABLE_NAMES: [&str; 2] = ["gptui-", "iou-"];

/// What has been seen of a thread so far.
struct History {
    /// How often the thread has gone to sleep, and since when that count has stood.
    sleeps: u64,
    unchanged_since: Instant,
    failures: u32,
}

/// A thread that could be borrowed. The least is the best, by the fields in their order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    failures: u32,
    is_running: bool,
    /// Whether it has woken since the last look, and so may be elsewhere by the next.
    is_restless: bool,
    would_wait_longer: bool,
    /// Signals for the process go to its main thread, unless that is blocking them.
    is_main: bool,
    tid: u32,
}

/// Has a thread of the process start the stub's new thread. Returns the address of its mailbox.
pub fn start_thread(process: &Process, program: &Program) -> Result<u64, Error> {
    let stub = Stub::prepare(program)?;
    let mut histories = BTreeMap::new();
    let mut obstacle = Obstacle::FragileCall;
    let began = Instant::now();
    while began.elapsed() < SEARCH_TIMEOUT {
        check_state(process, began.elapsed())?;
        if let Some(candidate) = choose(process, &mut histories) {
            match borrow::attempt(process, program, &stub, candidate.tid, candidate.is_running) {
                Ok(mailbox) => return Ok(mailbox),
                // A thread that is caught between two waits says less than one that was examined.
                Err(Failure::Later(Obstacle::FragileCall)) => {}
                Err(Failure::Later(reason)) => obstacle = reason,
                // It may be only the thread that has ended.
                Err(Failure::Fatal(Error::Gone)) => {}
                Err(Failure::Fatal(error)) => return Err(error),
            }
            if let Some(history) = histories.get_mut(&candidate.tid) {
                history.failures += 1;
                // Our own stops count as sleeps.
                history.sleeps = process
                    .thread_status(candidate.tid)
                    .number("voluntary_ctxt_switches");
            }
        }
        std::thread::sleep(SEARCH_PERIOD);
    }
    Err(Error::NoSafeMoment {
        seconds: SEARCH_TIMEOUT.as_secs(),
        obstacle,
    })
}

/// Fails if there is no point in searching on.
fn check_state(process: &Process, searched: Duration) -> Result<(), Error> {
    let status = process.status();
    let tracer = status.number("TracerPid") as u32;
    if process.has_ended() {
        Err(Error::Gone)
    } else if status.field("State").starts_with('T') {
        Err(Error::Stopped)
    } else if tracer != 0 && searched > TRACER_TIMEOUT && !is_own_thread(tracer) {
        Err(Error::Traced(tracer))
    } else {
        Ok(())
    }
}

/// Whether a tracer is an earlier attempt of ours, which is still ending or has just ended.
fn is_own_thread(tid: u32) -> bool {
    std::path::Path::new(&format!("/proc/self/task/{tid}")).exists()
        || !std::path::Path::new(&format!("/proc/{tid}")).exists()
}

/// Looks at every thread. One that is seen for the first time is not chosen yet.
fn choose(process: &Process, histories: &mut BTreeMap<u32, History>) -> Option<Candidate> {
    if process.status().number("TracerPid") != 0 {
        return None;
    }
    let mut candidates = Vec::new();
    for tid in process.threads() {
        let status = process.thread_status(tid);
        if UNSUITABLE_NAMES
            .iter()
            .any(|name| status.field("Name").starts_with(name))
        {
            continue;
        }
        let sleeps = status.number("voluntary_ctxt_switches");
        let Some(history) = histories.get_mut(&tid) else {
            histories.insert(
                tid,
                History {
                    sleeps,
                    unchanged_since: Instant::now(),
                    failures: 0,
                },
            );
            continue;
        };
        let is_restless = history.sleeps != sleeps;
        let activity = Activity::of(process, tid);
        if is_restless || activity != Activity::Running {
            history.sleeps = sleeps;
            history.unchanged_since = Instant::now();
        }

        let is_computing = history.unchanged_since.elapsed() > COMPUTING_AFTER;
        if is_computing || matches!(activity, Activity::Waiting(_)) {
            candidates.push(Candidate {
                failures: history.failures,
                is_running: activity == Activity::Running,
                is_restless,
                would_wait_longer: activity == Activity::Waiting(Wait::Countdown),
                is_main: tid == process.pid,
                tid,
            });
        }
    }
    candidates.into_iter().min()
}
