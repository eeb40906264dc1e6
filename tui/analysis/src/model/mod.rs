//! A model of one process, which says what its host spent time on and what taking a cost out would
//! gain.
//!
//! The `trace` crate replays excerpts. This module labels their host time, and adds up what a
//! change saves in all of them.

mod activity;
mod bursts;
mod cost;
mod host_time;
mod pace;
mod pauses;
mod places;
mod share;

use trace::{Cause, DependsOn, DeviceTotals, Excerpt, Job, Replay, Span, Totals, View};
use wire::{DeviceId, ProcessId};

pub use self::activity::Activity;
pub use self::bursts::{Burst, Repeated};
pub use self::cost::HostCost;
use self::host_time::HostTime;
pub use self::pauses::Pauses;
pub use self::places::{Place, Places};
pub use self::share::Share;

/// Gains are withheld if the unchanged replay errs by more than this share of the real time.
const MAX_ERROR: f64 = 0.05;

/// Takes a cost out of the replay of one part.
pub type Mend<'a> = dyn Fn(&Part, &mut Replay<'_>) + 'a;

/// An excerpt, with what its host time was spent on.
pub struct Part {
    pub excerpt: Excerpt,
    pub host: HostTime,
    pub bursts: Vec<Burst>,
    /// When the replay ends with nothing mended.
    unmended_end: u64,
}

impl Part {
    /// Scales a time or a count in this part to what it stands for.
    pub fn scaled(&self, amount: u64) -> f64 {
        amount as f64 * self.excerpt.weight
    }

    /// Whether the call at `position` is one of a burst, or the wait that ends one.
    pub fn is_in_burst(&self, position: usize) -> bool {
        let over = self
            .bursts
            .partition_point(|burst| burst.calls.end < position);
        let next = self.bursts.get(over);
        next.is_some_and(|burst| {
            burst.calls.start <= position && burst.repeated != Repeated::Launch
        })
    }

    fn replay(&self, mends: &[&Mend<'_>], keeps_pace: bool) -> Replay<'_> {
        let mut replay = Replay::new(&self.excerpt);
        // The profiler's stalls are not the program's, so nothing can gain by hiding them.
        for (position, call) in self.excerpt.calls.iter().enumerate() {
            replay.shorten_before(position, call.stalled_before_ns);
            replay.shorten_call(position, call.stalled_ns);
        }
        if keeps_pace {
            self.host.keep_pace(&mut replay);
        }
        for mend in mends {
            mend(self, &mut replay);
        }
        replay
    }
}

/// The process that has the most to gain, in one window.
pub struct Model {
    /// The GPU that the process works on most.
    pub device: DeviceId,
    pub window: Span,
    pub parts: Vec<Part>,
    /// By what share of the real time the unchanged replay errs.
    pub error: f64,
}

impl Model {
    /// Models the window of `totals`, whose steps keep a pace if they have a `period_ns`. If the
    /// other ranks wait for a `late_process`, that is the one.
    ///
    /// The result is `None` if the window has no GPU work, lacks calls, or
    /// has more events in one moment than can be replayed, or if the job was cancelled.
    pub fn new(
        view: &View,
        totals: &Totals,
        late_process: Option<ProcessId>,
        period_ns: Option<u64>,
        job: &Job,
    ) -> Option<Model> {
        if totals.lacks_calls {
            return None;
        }
        let (device, gpu) = match late_process {
            Some(process) => main_gpu(totals, process)?,
            None => most_starved_gpu(totals)?,
        };
        let process = late_process.or_else(|| main_process(totals, device))?;
        let pauses: Vec<Span> = gpu.longest.iter().map(|gap| gap.span).collect();
        let excerpts = view.excerpts(process, gpu.window, &pauses, job)?;

        let names = view.names();
        let hosts = HostTime::of_all(&excerpts, &names, period_ns);
        let mut parts = Vec::new();
        let mut error_ns = 0.0;
        for (excerpt, host) in excerpts.into_iter().zip(hosts) {
            let mut part = Part {
                unmended_end: 0,
                bursts: bursts::find(&excerpt, &host),
                excerpt,
                host,
            };
            part.unmended_end = part.replay(&[], true).end();
            let unchanged_end = Replay::new(&part.excerpt).end();
            error_ns += part.scaled(unchanged_end.abs_diff(part.excerpt.end()));
            parts.push(part);
        }
        Some(Model {
            device,
            window: gpu.window,
            parts,
            error: error_ns / gpu.recorded_ns().max(1) as f64,
        })
    }

    /// Whether the unchanged replay is close enough to the real run for gains to be told.
    pub fn is_trusted(&self) -> bool {
        self.error <= MAX_ERROR
    }

    /// Whether only a sample of the window is replayed, so that counts are estimates.
    pub fn is_sampled(&self) -> bool {
        self.parts.iter().any(|part| part.excerpt.weight > 1.0)
    }

    /// Whether the program sleeps until set times.
    pub fn keeps_pace(&self) -> bool {
        self.parts.iter().any(|part| part.host.keeps_pace())
    }

    /// How much sooner the window would end with all of `mends`. A program that keeps a pace only
    /// sleeps longer.
    pub fn saved_ns(&self, mends: &[&Mend<'_>]) -> u64 {
        self.sum_over_parts(|part| {
            let replay = part.replay(mends, true);
            let saved_ns = part.unmended_end.saturating_sub(replay.end());
            saved_ns.min(replay.max_saving_ns().unwrap_or(u64::MAX))
        })
    }

    /// By how much a cost delays the work that follows it, even if a sleep then makes up for that.
    pub fn delay_ns(&self, mend: &Mend<'_>) -> u64 {
        self.sum_over_parts(|part| {
            let end = part.replay(&[mend], false).end();
            part.replay(&[], false).end().saturating_sub(end)
        })
    }

    /// The time in which the GPU was idle because a stream waited for a host function.
    pub fn host_function_ns(&self) -> u64 {
        self.sum_over_parts(|part| {
            let dependencies = part.excerpt.dependencies.iter();
            let held = dependencies.filter(|dependency| dependency.on == DependsOn::HostFunction);
            let waits = Span::union(held.map(|dependency| dependency.wait));
            waits.iter().map(|&wait| part.excerpt.idle_ns(wait)).sum()
        })
    }

    fn sum_over_parts(&self, ns: impl Fn(&Part) -> u64) -> u64 {
        let scaled = self.parts.iter().map(|part| part.scaled(ns(part)));
        scaled.sum::<f64>() as u64
    }
}

/// Of the GPUs that do a fair part of the work, the one that waits longest for the host. Among
/// ranks that is the one which the others wait for, since they look busy while they do.
fn most_starved_gpu(totals: &Totals) -> Option<(DeviceId, &DeviceTotals)> {
    let most_busy_ns = totals.devices.values().map(|gpu| gpu.busy_ns).max()?;
    let gpus = totals.devices.iter().rev();
    let (&id, gpu) = gpus
        .filter(|(_, gpu)| gpu.busy_ns > 0 && gpu.busy_ns >= most_busy_ns / 10)
        .max_by_key(|(_, gpu)| gpu.idle.causes[Cause::Host])?;
    Some((id, gpu))
}

fn main_gpu(totals: &Totals, process: ProcessId) -> Option<(DeviceId, &DeviceTotals)> {
    let devices = totals.work_by(|key| (key.process == process).then_some(key.device));
    let &(device, _) = devices.first()?;
    Some((device, totals.devices.get(&device)?))
}

fn main_process(totals: &Totals, device: DeviceId) -> Option<ProcessId> {
    let processes = totals.work_by(|key| (key.device == device).then_some(key.process));
    processes.first().map(|&(process, _)| process)
}
