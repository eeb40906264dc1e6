//! Samples what the program's threads and its worker processes do, about 100 times a second.
//!
//! A thread of ours reads `/proc` and the others' memory. It sends no signal and stops nobody, so no
//! system call of the program's is interrupted.

mod metronome;
mod relatives;
mod running;
mod runs;
mod watcher;

use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use wire::{DefinitionId, Event, ThreadId};

use self::metronome::{MAX_SAMPLE_NS, Metronome};
use self::relatives::Worker;
use self::runs::Runs;
use self::watcher::Watcher;
use super::collector::{Collector, Ending};
use super::demand::Demand;
use super::output::Output;
use super::stack_sources::StackSources;
use super::threads::ThreadCollector;
use crate::outbox::Outbox;
use crate::system::{self, lock};

/// New launching threads and workers are looked for once in this many rounds.
const ROUNDS_PER_SEARCH: u32 = 10;

const MAX_WORKERS: usize = 32;

pub struct HostSampleCollector {
    outbox: &'static Outbox,
    output: &'static Mutex<Output>,
    demand: &'static Demand,
    sources: &'static StackSources,
    threads: &'static ThreadCollector,
    /// Rises as each recording ends, which ends its sampling thread.
    recording: AtomicU32,
    runs: Mutex<Runs>,
}

impl HostSampleCollector {
    pub fn new(
        outbox: &'static Outbox,
        output: &'static Mutex<Output>,
        demand: &'static Demand,
        sources: &'static StackSources,
        threads: &'static ThreadCollector,
    ) -> Self {
        HostSampleCollector {
            outbox,
            output,
            demand,
            sources,
            threads,
            recording: AtomicU32::new(0),
            runs: Mutex::default(),
        }
    }

    /// The body of the sampling thread.
    fn run(&self, recording: u32) {
        // With the program's own table of descriptors, ours could take numbers that it counts on.
        if !system::detach_descriptors() {
            return;
        }
        let mut own = Watcher::of_own_process();
        let mut workers = Vec::new();
        let mut metronome = Metronome::new();
        for round in 0u32.. {
            let span = metronome.wait();
            let mut samples = Vec::new();
            if !self.demand.is_suspended() {
                for watcher in [&mut own].into_iter().chain(&mut workers) {
                    watcher.sample(self.sources, &mut samples);
                }
                if round.is_multiple_of(ROUNDS_PER_SEARCH) {
                    self.search(&mut own, &mut workers);
                }
            }
            for thread in own.newcomers.drain(..) {
                self.threads.saw(thread, false);
            }

            let mut runs = lock(&self.runs);
            if self.recording.load(SeqCst) != recording {
                return;
            }
            runs.add_round(span, samples);
        }
    }

    fn search(&self, own: &mut Watcher, workers: &mut Vec<Watcher>) {
        for thread in self.threads.cuda_callers() {
            own.add(thread);
        }
        let Some(interpreter) = self.sources.interpreter() else {
            return;
        };
        let found: Vec<Worker> = own.tasks().flat_map(relatives::workers_of).collect();
        // A spawned worker is a fork until it calls `exec`, and then gets another watcher.
        workers.retain(|watcher| found.iter().any(|&worker| watcher.watches(worker)));
        for worker in found {
            if workers.len() < MAX_WORKERS && !workers.iter().any(|own| own.watches(worker)) {
                workers.push(Watcher::of_worker(worker));
                self.threads.name(ThreadId(worker.pid), "worker process");
            }
        }
        for watcher in workers {
            watcher.look_for(interpreter);
        }
    }

    fn send_ended_runs(&self) {
        let runs = lock(&self.runs).take_ended();
        if runs.is_empty() {
            return;
        }
        let mut output = lock(self.output);
        output.begin_message(self.outbox);
        for run in runs {
            let stack = run.sample.stack.as_ref();
            let stack = stack.map_or(DefinitionId::NONE, |stack| output.stack(stack));
            output.push(&Event {
                stack,
                ..run.event()
            });
        }
        output.send(self.outbox);
    }
}

impl Collector for HostSampleCollector {
    type Settings = ();

    fn start(&'static self, (): ()) {
        let recording = self.recording.load(SeqCst);
        system::spawn(c"gptui-sample", move || self.run(recording));
    }

    /// A run that is still open ends no earlier than the last round.
    fn flush(&self, now: u64) -> u64 {
        let open_ns = lock(&self.runs).earliest_open_end();
        self.send_ended_runs();
        open_ns.map_or(now, |open_ns| {
            open_ns.clamp(now.saturating_sub(MAX_SAMPLE_NS), now)
        })
    }

    fn stop(&self, now: u64, _: Ending) -> u64 {
        self.recording.fetch_add(1, SeqCst);
        lock(&self.runs).end_all();
        self.send_ended_runs();
        now
    }
}
