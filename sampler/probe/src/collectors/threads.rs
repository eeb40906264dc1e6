//! Collects the names of the program's threads, and how long those that call CUDA wait for a CPU.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use cupti::clock::monotonic_ns;
use rustc_hash::FxHashMap;
use wire::probe::CPU_WAIT_METRIC;
use wire::record::Thread;
use wire::{Event, ProcessId, ThreadId};

use super::collector::{Collector, Ending};
use crate::outbox::{EventBlock, Message, Outbox};
use crate::system::lock;

const SAMPLE_PERIOD: Duration = Duration::from_nanos(wire::probe::CPU_WAIT_INTERVAL_NS);

/// Names rarely change, so they are read again only once in this many periods.
const PERIODS_PER_NAME: u32 = 10;

/// A thread that has not called CUDA for this many periods is no longer sampled.
const PERIODS_UNTIL_IDLE: u32 = 50;

const MAX_THREADS: usize = 1024;

/// Reads `/proc` for the threads that the other collectors have seen.
pub struct ThreadCollector {
    outbox: &'static Outbox,
    reports: Mutex<Reports>,
    /// No thread of the program locks this.
    watcher: Mutex<Watcher>,
}

/// What other threads have reported since the last poll.
#[derive(Default)]
struct Reports {
    /// The threads that have been seen, and whether each called CUDA.
    seen: FxHashMap<ThreadId, bool>,
    /// Names given through NVTX, which win over the kernel's.
    named: FxHashMap<ThreadId, String>,
}

impl ThreadCollector {
    pub fn new(outbox: &'static Outbox) -> Self {
        ThreadCollector {
            outbox,
            reports: Mutex::default(),
            watcher: Mutex::default(),
        }
    }

    /// Reports a thread that has events in the trace. On a thread of the program, block signals.
    pub fn saw(&self, thread: ThreadId, calls_cuda: bool) {
        let mut reports = lock(&self.reports);
        if reports.seen.len() < MAX_THREADS {
            *reports.seen.entry(thread).or_default() |= calls_cuda;
        }
    }

    /// The threads that have called CUDA in the last few seconds.
    pub fn cuda_callers(&self) -> Vec<ThreadId> {
        let watcher = lock(&self.watcher);
        let threads = watcher.threads.iter();
        let callers = threads.filter(|(_, thread)| thread.periods_left > 0);
        callers.map(|(&id, _)| id).collect()
    }

    /// Reports the name that the program has given a thread. Signals must be blocked.
    pub fn name(&self, thread: ThreadId, name: &str) {
        let name = wire::limits::clip(name);
        let mut reports = lock(&self.reports);
        if reports.named.len() < MAX_THREADS {
            reports.named.insert(thread, name.to_owned());
        }
        drop(reports);

        // The name is sent now as well, in case the program exits before the next poll.
        self.outbox
            .try_send(Message::of(&thread_record(thread, name)));
    }
}

impl Collector for ThreadCollector {
    type Settings = ();

    /// Tells a new sampler the names that an earlier one was told.
    fn start(&'static self, (): ()) {
        lock(&self.watcher).send_all_names(self.outbox);
    }

    /// Each sample is sent as it is taken, so nothing is waiting.
    fn flush(&self, now: u64) -> u64 {
        now
    }

    fn stop(&self, now: u64, _: Ending) -> u64 {
        now
    }

    fn poll(&self) {
        let reports = std::mem::take(&mut *lock(&self.reports));
        let mut watcher = lock(&self.watcher);
        let mut message = Message::default();
        watcher.take_reports(reports, &mut message);
        if watcher
            .last_sample
            .is_none_or(|last| last.elapsed() >= SAMPLE_PERIOD)
        {
            watcher.last_sample = Some(Instant::now());
            watcher.sample(&mut message);
        }

        let had_content = message.size() > 0;
        if !self.outbox.try_send(message) {
            watcher.may_have_lost_names = true;
        } else if had_content && watcher.may_have_lost_names {
            watcher.send_all_names(self.outbox);
        }
    }
}

#[derive(Default)]
struct Watcher {
    threads: FxHashMap<ThreadId, WatchedThread>,
    last_sample: Option<Instant>,
    periods: u32,
    /// Whether the outbox has dropped a message, so that the names must be sent again.
    may_have_lost_names: bool,
}

#[derive(Default)]
struct WatchedThread {
    name: String,
    has_nvtx_name: bool,
    /// For how many more periods the thread's waiting time is sampled.
    periods_left: u32,
}

impl Watcher {
    fn send_all_names(&mut self, outbox: &Outbox) {
        let mut message = Message::default();
        for (&id, thread) in &self.threads {
            message.add(&thread_record(id, &thread.name));
        }
        self.may_have_lost_names = !outbox.try_send(message);
    }

    fn take_reports(&mut self, reports: Reports, message: &mut Message) {
        for (id, name) in reports.named {
            message.add(&thread_record(id, &name));
            if let Some(thread) = self.watch(id) {
                thread.name = name;
                thread.has_nvtx_name = true;
            }
        }
        for (id, calls_cuda) in reports.seen {
            let Some(thread) = self.watch(id) else {
                continue;
            };
            if calls_cuda {
                thread.periods_left = PERIODS_UNTIL_IDLE;
            }
            // A new thread is named at once, since it may not live until the next period.
            if thread.name.is_empty() {
                thread.read_name(id, message);
            }
        }
    }

    /// The entry of a thread, which is made if there is room.
    fn watch(&mut self, id: ThreadId) -> Option<&mut WatchedThread> {
        if self.threads.len() >= MAX_THREADS && !self.threads.contains_key(&id) {
            return None;
        }
        Some(self.threads.entry(id).or_default())
    }

    fn sample(&mut self, message: &mut Message) {
        self.periods += 1;
        if self.periods.is_multiple_of(PERIODS_PER_NAME) {
            self.threads
                .retain(|&id, thread| thread.read_name(id, message));
        }

        let mut block = EventBlock::<2048>::default();
        for (&id, thread) in &mut self.threads {
            if thread.periods_left == 0 {
                continue;
            }
            thread.periods_left -= 1;
            let Some(waited_ns) = read_cpu_wait(id) else {
                continue;
            };
            let sample = Event {
                lane: id.0,
                ..Event::sample(CPU_WAIT_METRIC, monotonic_ns(), waited_ns)
            };
            while !block.push(&sample) {
                message.take_events(&mut block);
            }
        }
        message.take_events(&mut block);
    }
}

impl WatchedThread {
    /// Adds the kernel's name for the thread to `message` if it is news, and returns whether the
    /// thread still exists.
    fn read_name(&mut self, id: ThreadId, message: &mut Message) -> bool {
        let Some(name) = read_task_file(id, "comm") else {
            return false;
        };
        if !self.has_nvtx_name && name != self.name {
            message.add(&thread_record(id, &name));
            self.name = name;
        }
        true
    }
}

fn thread_record(id: ThreadId, name: &str) -> Thread<&str> {
    Thread {
        process: ProcessId::NODE,
        id,
        name,
    }
}

/// The ns that a thread has spent waiting for a CPU, in total.
fn read_cpu_wait(thread: ThreadId) -> Option<i64> {
    read_task_file(thread, "schedstat")?
        .split(' ')
        .nth(1)?
        .parse()
        .ok()
}

fn read_task_file(thread: ThreadId, file: &str) -> Option<String> {
    let bytes = std::fs::read(format!("/proc/self/task/{thread}/{file}")).ok()?;
    Some(String::from_utf8_lossy(bytes.trim_ascii_end()).into_owned())
}
