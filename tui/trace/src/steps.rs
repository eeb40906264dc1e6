//! The frames as one GPU sees them. A range tells only how long the host took, and the host may run far ahead.

use std::collections::BTreeMap;

use wire::DeviceId;
use wire::Kind;
use wire::measure::Span;

use crate::frames::{main_owner, repeating_work};
use crate::slice::Slice;
use crate::{Distribution, Item, Job, NameId, StepSource, Totals, View};

/// Of the process and device with most events.
pub struct GpuSteps {
    pub device: DeviceId,
    /// From the start of each step's GPU work to that of the next.
    pub periods: Distribution,
    /// The time that `periods` fill.
    pub span: Span,
    /// When the last work that a frame launched ends, where the frames are ranges.
    pub last_end: Option<u64>,
}

/// What one instance of a range launched.
#[derive(Clone, Copy)]
struct Launched {
    /// Copies do not count, since they may run ahead on a stream of their own.
    first_kernel: u64,
    last_end: u64,
}

impl Launched {
    const NOTHING: Launched = Launched { first_kernel: u64::MAX, last_end: 0 };

    fn merge(&mut self, other: Launched) {
        (self.first_kernel, self.last_end) =
            (self.first_kernel.min(other.first_kernel), self.last_end.max(other.last_end));
    }
}

impl View {
    /// The steps of the frames that start at `since` or later in the window of `totals`. `None` if there are not two.
    pub fn gpu_steps(&self, from: StepSource, since: u64, totals: &Totals, job: &Job) -> Option<GpuSteps> {
        let (device, mut starts) = match from {
            _ if totals.lacks_work => return None,
            StepSource::Range(name) => {
                let launching = self.range_steps(name, since, totals, job);
                return launching.or_else(|| self.gpu_steps(repeating_work(totals)?, since, totals, job));
            }
            StepSource::Work { device, .. } => (device, self.frame_starts(from, totals, job)?),
            StepSource::Graph { process, .. } => {
                (main_owner(totals, |it| it == process)?.0.1, self.frame_starts(from, totals, job)?)
            }
        };
        starts.retain(|&start| start >= since);
        steps_between(device, &starts, None)
    }

    fn range_steps(&self, name: NameId, since: u64, totals: &Totals, job: &Job) -> Option<GpuSteps> {
        let processes = totals.ranges.get(name)?.earliest;
        let ((process, device), _) =
            main_owner(totals, |process| processes.iter().any(|(other, _)| *other == process))?;
        let is_frame = |range: &&Item| {
            (range.process, range.event.kind) == (process, Kind::Range)
                && range.event.start >= since
                && (range.name == name || self.family(range.name) == name)
        };
        let window = Span::new(since, totals.span.end.max(since) + 1);
        let by_tile = job.map(self.plan().tiles_in(window), |tile| {
            let slice = Slice::load(self, tile.clip(window));
            Some(launched_in(&slice, &slice.ranges.iter().filter(is_frame).collect::<Vec<_>>(), device))
        })?;
        let mut frames = BTreeMap::new();
        for (start, launched) in by_tile.into_iter().flatten() {
            frames.entry(start).or_insert(Launched::NOTHING).merge(launched);
        }
        let mut starts: Vec<u64> = frames.values().map(|it| it.first_kernel).filter(|&it| it < u64::MAX).collect();
        starts.sort_unstable();
        steps_between(device, &starts, frames.values().map(|it| it.last_end).max())
    }
}

/// For each of `frames`, which are in order and of one process: its start, and what it launched in the slice.
fn launched_in(slice: &Slice, frames: &[&Item], device: DeviceId) -> Vec<(u64, Launched)> {
    let mut launched: Vec<_> = frames.iter().map(|frame| (frame.event.start, Launched::NOTHING)).collect();
    for work in slice.devices.get(&device).into_iter().flat_map(|device| &device.work) {
        let Some(launch) = work.launch().filter(|_| work.span.start >= slice.span.start) else { continue };
        let latest = frames.partition_point(|frame| frame.event.start <= launch.span.start).checked_sub(1);
        let holds = |&at: &usize| frames[at].process == work.process && frames[at].span().contains(launch.span.start);
        if let Some(at) = latest.filter(holds) {
            let first_kernel = if matches!(work.kind, Kind::Kernel | Kind::Graph) { work.span.start } else { u64::MAX };
            launched[at].1.merge(Launched { first_kernel, last_end: work.span.end });
        }
    }
    launched
}

fn steps_between(device: DeviceId, starts: &[u64], last_end: Option<u64>) -> Option<GpuSteps> {
    let &[first, .., last] = starts else { return None };
    let periods = starts.windows(2).map(|pair| pair[1] - pair[0]).collect();
    Some(GpuSteps { device, periods, span: Span::new(first, last), last_end })
}
