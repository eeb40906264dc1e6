//! The program's threads: their names, and how long those that call CUDA wait for a CPU.

use std::time::{Duration, Instant};

use cupti::clock::monotonic_ns;
use rustc_hash::FxHashMap;
use wire::Event;
use wire::block::RowBlock;
use wire::probe::CPU_WAIT_METRIC;
use wire::record::Thread;

use crate::outbox::Parcel;
use crate::probe::Probe;
use crate::system::lock;

const PERIOD: Duration = Duration::from_nanos(wire::probe::CPU_WAIT_INTERVAL_NS);
/// Names rarely change, so they are read again only at every tenth look.
const LOOKS_PER_NAME: u32 = 10;
/// A thread that has made no call for this many looks is no longer sampled.
const LOOKS_UNTIL_QUIET: u32 = 50;
const MAX_THREADS: usize = 1024;

pub fn current_id() -> u32 {
    rustix::thread::gettid().as_raw_nonzero().get() as u32
}

/// What other threads have reported since the watcher last looked.
#[derive(Default)]
pub struct Threads {
    /// With whether each called CUDA.
    seen: FxHashMap<u32, bool>,
    /// Names given through NVTX, which win over the kernel's.
    named: FxHashMap<u32, String>,
}

impl Threads {
    pub fn saw(&mut self, thread: u32, calls_cuda: bool) {
        if self.seen.len() < MAX_THREADS {
            *self.seen.entry(thread).or_default() |= calls_cuda;
        }
    }

    pub fn name(&mut self, thread: u32, name: &str) {
        if self.named.len() < MAX_THREADS {
            self.named.insert(thread, wire::limits::clip(name).to_owned());
        }
    }
}

#[derive(Default)]
struct Watched {
    name: String,
    has_nvtx_name: bool,
    /// Looks for which its waiting time is still sampled.
    looks_left: u32,
}

/// Reads `/proc` for the threads that matter. It belongs to the link thread, whose descriptors are its own.
#[derive(Default)]
pub struct Watcher {
    watched: FxHashMap<u32, Watched>,
    last_look: Option<Instant>,
    looks: u32,
}

impl Watcher {
    /// Tells a new sampler the names that an earlier one was told.
    pub fn introduce(&self, probe: &Probe) {
        let mut parcel = Parcel::default();
        self.watched.iter().for_each(|(&id, thread)| {
            parcel.add(&Thread { process: wire::ProcessId::NODE, id: wire::ThreadId(id), name: thread.name.as_str() })
        });
        probe.outbox.offer(parcel);
    }

    pub fn look_if_due(&mut self, probe: &Probe) {
        let Threads { seen, named } = std::mem::take(&mut *lock(&probe.threads));
        let mut parcel = Parcel::default();
        for (id, name) in named {
            parcel.add(&Thread { process: wire::ProcessId::NODE, id: wire::ThreadId(id), name: name.as_str() });
            if let Some(thread) = self.watch(id) {
                (thread.name, thread.has_nvtx_name) = (name, true);
            }
        }
        // A new thread is named at once, since it may not live until the next look.
        for (id, calls_cuda) in seen {
            if let Some(thread) = self.watch(id) {
                thread.looks_left = if calls_cuda { LOOKS_UNTIL_QUIET } else { thread.looks_left };
                if thread.name.is_empty() {
                    thread.read_name(id, &mut parcel);
                }
            }
        }
        if self.last_look.is_none_or(|last| last.elapsed() >= PERIOD) {
            self.last_look = Some(Instant::now());
            self.look(&mut parcel);
        }
        probe.outbox.offer(parcel);
    }

    fn watch(&mut self, id: u32) -> Option<&mut Watched> {
        (self.watched.len() < MAX_THREADS || self.watched.contains_key(&id))
            .then(|| self.watched.entry(id).or_default())
    }

    fn look(&mut self, parcel: &mut Parcel) {
        self.looks += 1;
        if self.looks.is_multiple_of(LOOKS_PER_NAME) {
            self.watched.retain(|&id, thread| thread.read_name(id, parcel));
        }
        let mut rows = RowBlock::<2048>::new(wire::ProcessId::NODE);
        for (&lane, thread) in self.watched.iter_mut().filter(|(_, thread)| thread.looks_left > 0) {
            thread.looks_left -= 1;
            let waited = read(lane, "schedstat").and_then(|stat| stat.split(' ').nth(1)?.parse().ok());
            let Some(waited) = waited else { continue };
            while !rows.push(&Event { lane, ..Event::sample(CPU_WAIT_METRIC, monotonic_ns(), waited) }) {
                parcel.take_rows(&mut rows);
            }
        }
        parcel.take_rows(&mut rows);
    }
}

impl Watched {
    /// Returns whether the thread still exists.
    fn read_name(&mut self, id: u32, parcel: &mut Parcel) -> bool {
        let Some(name) = read(id, "comm") else { return false };
        if !self.has_nvtx_name && name != self.name {
            parcel.add(&Thread { process: wire::ProcessId::NODE, id: wire::ThreadId(id), name: name.as_str() });
            self.name = name;
        }
        true
    }
}

fn read(thread: u32, file: &str) -> Option<String> {
    let bytes = std::fs::read(format!("/proc/self/task/{thread}/{file}")).ok()?;
    Some(String::from_utf8_lossy(bytes.trim_ascii_end()).into_owned())
}
