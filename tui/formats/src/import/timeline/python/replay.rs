//! Follows which functions each thread is in, as time goes on.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use trace::ThreadKey;
use wire::stack::MAX_ENTRIES;
use wire::{ProcessId, ThreadId};

use crate::import::timeline::event::StagedEvent;
use crate::import::timeline::sorter::Sorted;
use crate::{Error, limits};

/// A thread is sampled in the last ns of each such period of the source's clock. PyTorch's traces
/// are often only a few steps long, so it is much shorter than a recording's.
const SAMPLE_PERIOD_NS: i64 = 100_000;

/// A stack that is too deep keeps this many of its outermost levels.
const OUTERMOST_KEPT: usize = 64;

/// One run of a function. The order is that of start, with a caller before what it calls.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FunctionRun {
    pub start: i64,
    pub end: Reverse<i64>,
    /// PyTorch's number for the run, which is lower for a caller that has the same times.
    pub number: u64,
    pub process: ProcessId,
    pub thread: ThreadId,
    pub role: Role,
    /// The offset of the event's label.
    pub label: u64,
    /// The offset of the file and line that the function was called from, if PyTorch gave them.
    pub call_site: Option<u64>,
}

/// What a function means for the stacks of other threads.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Role {
    Plain,
    /// It hands a backward pass to autograd's threads, and waits for them.
    BackwardCall,
    /// It is no Python function, but a step of a backward pass.
    BackwardNode,
}

/// One level of a stack whose texts have not been read yet.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Level {
    /// The fields are those of [`FunctionRun`].
    Function { label: u64, call_site: Option<u64> },
    /// This many levels are left out.
    Omitted(u32),
}

/// Samples of one thread that follow each other and have one stack.
pub struct SampleRun {
    pub thread: ThreadKey,
    pub start: i64,
    pub end: i64,
    pub stack: Vec<Level>,
}

impl SampleRun {
    /// The number of samples.
    pub fn count(&self) -> i64 {
        (self.end.abs_diff(self.start) / SAMPLE_PERIOD_NS as u64) as i64
    }
}

/// A thread that is in a function, or was not long ago.
struct Thread {
    /// The outermost function comes first, and none ends after the one before it.
    open: Vec<FunctionRun>,
    /// The start of the next sample's period.
    next_period: i64,
    /// The latest samples, which the next may join.
    last_run: Option<SampleRun>,
}

/// The time in which a thread waits for a backward pass, and its stack meanwhile.
struct BackwardCall {
    end: i64,
    stack: Vec<Level>,
}

/// Replays the runs of functions. Its methods must be called with times that never go back.
pub struct Replay {
    runs: Sorted<FunctionRun>,
    next_run: Option<FunctionRun>,
    threads: BTreeMap<ThreadKey, Thread>,
    open_count: usize,
    /// The latest backward call of each thread.
    backward_calls: BTreeMap<ThreadKey, BackwardCall>,
    /// The stack that each of autograd's threads works for.
    backward_callers: BTreeMap<ThreadKey, Vec<Level>>,
    finished_samples: Vec<SampleRun>,
    was_given_up: bool,
}

impl Replay {
    pub fn new(mut runs: Sorted<FunctionRun>) -> Result<Self, Error> {
        Ok(Replay {
            next_run: runs.next()?,
            runs,
            threads: BTreeMap::new(),
            open_count: 0,
            backward_calls: BTreeMap::new(),
            backward_callers: BTreeMap::new(),
            finished_samples: Vec::new(),
            was_given_up: false,
        })
    }

    /// Enters every function that starts by `time`.
    pub fn advance_to(&mut self, time: i64) -> Result<(), Error> {
        while let Some(run) = self.next_run.take_if(|run| run.start <= time) {
            if !self.make_room(run.start) {
                self.threads.clear();
                self.was_given_up = true;
                break;
            }
            self.enter(run);
            self.next_run = self.runs.next()?;
        }
        Ok(())
    }

    /// Whether the replay has stopped at [`limits::RUNNING_FUNCTIONS`].
    pub fn was_given_up(&self) -> bool {
        self.was_given_up
    }

    /// Forgets what has ended by `time`, if much is held. Returns whether that left enough room.
    fn make_room(&mut self, time: i64) -> bool {
        // Waiting for twice the limit means that many functions are entered between two sweeps.
        if self.open_count + self.threads.len() < 2 * limits::RUNNING_FUNCTIONS {
            return true;
        }
        self.settle_all(time);
        self.open_count + self.threads.len() <= limits::RUNNING_FUNCTIONS
    }

    fn enter(&mut self, mut run: FunctionRun) {
        let key = ThreadKey {
            process: run.process,
            thread: run.thread,
        };
        self.settle(key, run.start);
        let thread = self.threads.entry(key).or_insert(Thread {
            open: Vec::new(),
            next_period: period_start(run.start),
            last_run: None,
        });
        let is_outermost = thread.open.is_empty();
        if let Some(caller) = thread.open.last() {
            run.end = Reverse(run.end.0.min(caller.end.0));
        }
        thread.open.push(run);
        self.open_count += 1;

        if is_outermost {
            self.backward_callers.remove(&key);
        }
        match run.role {
            Role::BackwardCall => {
                let call = BackwardCall {
                    end: run.end.0,
                    stack: self.stack_at(key, run.start),
                };
                self.backward_calls.insert(key, call);
            }
            Role::BackwardNode if is_outermost => {
                if let Some(stack) = self.only_backward_caller(&run) {
                    self.backward_callers.insert(key, stack);
                }
            }
            Role::BackwardNode | Role::Plain => {}
        }
    }

    /// The stack that a node runs for, unless several threads of its process are in a backward
    /// pass.
    fn only_backward_caller(&mut self, node: &FunctionRun) -> Option<Vec<Level>> {
        self.backward_calls.retain(|_, call| call.end > node.start);
        let mut calls = self
            .backward_calls
            .iter()
            .filter(|(key, _)| key.process == node.process);
        match (calls.next(), calls.next()) {
            (Some((_, call)), None) => Some(call.stack.clone()),
            _ => None,
        }
    }

    /// The stack of a CUDA call, which is empty if it lies in no function.
    pub fn stack_of(&mut self, call: &StagedEvent) -> Vec<Level> {
        let key = ThreadKey {
            process: call.process,
            thread: ThreadId(call.lane),
        };
        self.settle(key, call.start);
        // Calls and functions are timed by different clocks, so their ends may cross by a little.
        self.stack_at(key, call.start.midpoint(call.end))
    }

    /// Those of a thread's open functions that last beyond `time`.
    fn stack_at(&self, key: ThreadKey, time: i64) -> Vec<Level> {
        let Some(thread) = self.threads.get(&key) else {
            return Vec::new();
        };
        let depth = thread.open.partition_point(|run| run.end.0 > time);
        levels(self.backward_callers.get(&key), &thread.open[..depth])
    }

    /// Samples a thread up to `time`, and leaves the functions that have ended by then.
    fn settle(&mut self, key: ThreadKey, time: i64) {
        let Some(thread) = self.threads.get_mut(&key) else {
            return;
        };
        while let Some(&FunctionRun {
            end: Reverse(end), ..
        }) = thread.open.last()
        {
            let until = period_start(end.min(time));
            if thread.next_period < until {
                let run = SampleRun {
                    thread: key,
                    start: thread.next_period,
                    end: until,
                    stack: levels(self.backward_callers.get(&key), &thread.open),
                };
                self.finished_samples.extend(thread.add_samples(run));
            }
            if end > time {
                return;
            }
            thread.open.pop();
            self.open_count -= 1;
        }
        thread.next_period = period_start(time);
    }

    /// Finishes the samples of all threads up to `time`, and forgets threads that are in no
    /// function.
    pub fn settle_all(&mut self, time: i64) {
        let keys: Vec<ThreadKey> = self.threads.keys().copied().collect();
        for key in keys {
            self.settle(key, time);
        }
        for thread in self.threads.values_mut() {
            self.finished_samples.extend(thread.last_run.take());
        }
        self.threads.retain(|_, thread| !thread.open.is_empty());
        self.backward_calls.retain(|_, call| call.end > time);
        self.backward_callers
            .retain(|key, _| self.threads.contains_key(key));
    }

    /// Hands out the runs of samples that can grow no more.
    pub fn take_samples(&mut self) -> Vec<SampleRun> {
        std::mem::take(&mut self.finished_samples)
    }
}

impl Thread {
    /// Takes the next samples. Returns the run before them, unless they have joined it.
    fn add_samples(&mut self, run: SampleRun) -> Option<SampleRun> {
        self.next_period = run.end;
        if let Some(last) = &mut self.last_run
            && last.end == run.start
            && last.stack == run.stack
        {
            last.end = run.end;
            return None;
        }
        self.last_run.replace(run)
    }
}

/// The start of the period that holds `time`.
fn period_start(time: i64) -> i64 {
    time.saturating_sub(time.rem_euclid(SAMPLE_PERIOD_NS))
}

/// The stack of `runs`, below that of the thread that they work for. However many they are, only
/// those that a stack has room for are looked at.
fn levels(caller: Option<&Vec<Level>>, runs: &[FunctionRun]) -> Vec<Level> {
    let level_of = |run: &FunctionRun| Level::Function {
        label: run.label,
        call_site: run.call_site,
    };
    let mut levels = match caller {
        Some(stack) if !runs.is_empty() => stack.clone(),
        _ => Vec::new(),
    };
    if runs.len() <= MAX_ENTRIES {
        levels.extend(runs.iter().map(level_of));
        return levels;
    }
    let omitted = runs.len() - MAX_ENTRIES + 1;
    levels.extend(runs[..OUTERMOST_KEPT].iter().map(level_of));
    levels.push(Level::Omitted(omitted as u32));
    levels.extend(runs[OUTERMOST_KEPT + omitted..].iter().map(level_of));
    levels
}
