//! Totals of any window: kept sections for its inside, fresh slices for its edges, on all cores.

mod attribution;
mod details;
mod distribution;
mod gaps;
mod idle;
mod packed;
mod pool;
mod range;
mod ranges;
mod sums;
mod work;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};

use wire::measure::Span;

pub use details::DetailGroups;
pub use distribution::{Distribution, DurationCount};
pub use gaps::{DeviceTotals, Gap, GapPair, GapSides, HostTime, Wait, WaitSite};
pub use idle::{ByCause, Idle};
pub(crate) use packed::Value;
pub use range::{Instance, RangeTotals};
pub use ranges::Ranges;
pub(crate) use sums::Sums;
pub use sums::{GraphKey, SampleEnds, SeriesTotals, ThreadSeries, Totals};
pub use work::{DetailKey, WorkKey, WorkTotals};

use pool::Pool;

use crate::cache::Basis;
use crate::slice::Slice;
use crate::{View, lock};

/// How many of each device's longest gaps a section keeps.
pub(crate) const GAPS_KEPT: usize = 500;

/// Each round is needed only for devices first met in the one before, unless the file is changed under us.
const MAX_ROUNDS: usize = 16;

/// More threads than this only fight over the cache of unpacked blocks.
const MAX_THREADS: usize = 8;

/// The time asked about. For busy and idle time, an open side is each device's first or last work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Window {
    pub from: Option<u64>,
    pub to: Option<u64>,
}

impl Window {
    pub const ALL: Window = Window { from: None, to: None };

    pub fn span(self) -> Span {
        Span::new(self.from.unwrap_or(0), self.to.unwrap_or(u64::MAX))
    }
}

impl From<Span> for Window {
    fn from(span: Span) -> Self {
        Window { from: Some(span.start), to: Some(span.end) }
    }
}

/// Watches and steers a long question from another thread.
#[derive(Default)]
pub struct Job {
    /// Also make the tiles that pictures are drawn from, which costs little more while the events are at hand.
    paints: bool,
    cancelled: AtomicBool,
    done: AtomicUsize,
    total: AtomicUsize,
}

impl Job {
    pub fn painting() -> Self {
        Job { paints: true, ..Job::default() }
    }

    pub fn cancel(&self) {
        self.cancelled.store(true, Relaxed);
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancelled.load(Relaxed)
    }

    /// From 0 to 1.
    pub fn progress(&self) -> f64 {
        self.done.load(Relaxed) as f64 / self.total.load(Relaxed).max(1) as f64
    }

    /// Maps `inputs` on all cores, keeping their order. `None` if the job is cancelled or `work` gives none.
    pub(crate) fn map<I: Sync, O: Send>(&self, inputs: &[I], work: impl Fn(&I) -> Option<O> + Sync) -> Option<Vec<O>> {
        let outputs: Vec<Mutex<Option<O>>> = inputs.iter().map(|_| Mutex::new(None)).collect();
        let next = AtomicUsize::new(0);
        let run = || {
            while let (index, false) = (next.fetch_add(1, Relaxed), self.is_cancelled())
                && index < inputs.len()
            {
                *lock(&outputs[index]) = work(&inputs[index]);
            }
        };
        let cores = || std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        std::thread::scope(|scope| {
            (1..if inputs.len() > 1 { cores().min(inputs.len()) } else { 1 }).for_each(|_| _ = scope.spawn(run));
            run();
        });
        outputs.iter().map(|output| lock(output).take()).collect()
    }
}

impl View {
    pub fn totals(&self, window: Window) -> Totals {
        self.totals_with_gaps(window, GAPS_KEPT)
    }

    /// Keeps at least the `gaps` longest gaps of all devices together.
    pub fn totals_with_gaps(&self, window: Window, gaps: usize) -> Totals {
        self.sum(window, gaps.max(GAPS_KEPT), &Job::default()).unwrap_or_default()
    }

    /// `None` if the job was cancelled. What it had finished is kept for the next.
    pub fn try_totals(&self, window: Window, job: &Job) -> Option<Totals> {
        self.sum(window, GAPS_KEPT, job)
    }

    /// The totals of the events that are here.
    pub(crate) fn sum_events(&self, window: Window, keep_gaps: usize, job: &Job) -> Option<Totals> {
        let (end, window) = (self.span().end, self.within_cut(window));
        let window =
            Window { from: window.from.map(|from| from.min(end + 1)), to: window.to.map(|to| to.min(end + 1)) };
        let (plan, span) = (self.plan(), window.span());
        let sections: Vec<Span> = plan.sections.iter().copied().filter(|it| !it.clip(span).is_empty()).collect();
        job.total.store(plan.tiles_in(span).len(), Relaxed);
        self.discover_devices(span);
        let mut parts: Vec<Option<Arc<Sums>>> = vec![None; sections.len()];
        let pool = (keep_gaps > GAPS_KEPT).then(|| Mutex::new(Pool::new(keep_gaps)));
        // A part takes a device to be finished while no later work of it is known, and is redone if some turns up.
        for _ in 0..MAX_ROUNDS {
            let is_stale = |index: &usize| parts[*index].as_ref().is_none_or(|sums| !self.holds(&sums.basis));
            let stale: Vec<usize> = (0..parts.len()).filter(is_stale).collect();
            if stale.is_empty() {
                break;
            }
            job.done.store(0, Relaxed);
            let fresh =
                job.map(&stale, |&index| self.sum_section(sections[index], span, keep_gaps, pool.as_ref(), job))?;
            stale.into_iter().zip(fresh).for_each(|(index, sums)| parts[index] = Some(sums));
            if window.to.is_some() {
                let finished = self.last_starts().into_iter().filter(|&(_, last_start)| last_start < span.end);
                finished.for_each(|(device, _)| _ = self.work_from(device, span.end));
            }
            // What newer views have read may void these parts, but this view cannot do better.
            if lock(&self.shared.state).revision != self.revision() {
                break;
            }
        }

        let mut totals = Totals { span: span.clip(self.span()), ..Totals::default() };
        parts.iter().flatten().for_each(|sums| totals.merge(&sums.totals, keep_gaps));
        for gap in pool.into_iter().flat_map(|pool| lock(&pool).finish()) {
            totals.devices.entry(gap.device).or_default().longest.push(gap);
        }
        if window.from.is_some() && window.to.is_some() {
            self.last_starts().into_keys().for_each(|device| _ = totals.devices.entry(device).or_default());
        }
        let to = window.to.map(|to| to.min(end));
        totals.devices.retain(|&id, device| device.close(id, window.from, to, keep_gaps));
        totals.ranges.close(self.names(), self.facts().processes.len().max(1) as u64, totals.span.end);
        totals.devices.values_mut().for_each(|device| device.group_ranges(&totals.ranges));
        Some(totals)
    }

    /// Unpacks the last GPU work before the window's end and before its start, to learn which devices there are.
    fn discover_devices(&self, span: Span) {
        for time in [span.start, span.end] {
            let mut earlier = self.state.blocks.within(Span::new(0, time)).rev();
            earlier.find(|entry| entry.summary.gpu_events > 0).map(|entry| self.digest(entry));
        }
    }

    fn sum_section(
        &self,
        section: Span,
        window: Span,
        keep_gaps: usize,
        pool: Option<&Mutex<Pool>>,
        job: &Job,
    ) -> Option<Arc<Sums>> {
        let span = section.clip(window);
        let tiles = self.plan().tiles_in(span);
        let is_standard = span == section && keep_gaps == GAPS_KEPT;
        let kept = lock(&self.shared.sections).get(span).filter(|_| is_standard).cloned();
        if let Some(sums) = kept.filter(|sums| self.holds(&sums.basis)) {
            for &tile in tiles.iter().filter(|&&tile| job.paints && self.cached_tile(tile).is_none()) {
                self.paint_tile(&Slice::load(self, tile));
            }
            job.done.fetch_add(tiles.len(), Relaxed);
            return Some(sums);
        }
        let mut sums = Sums::default();
        for (index, &tile) in tiles.iter().enumerate() {
            if job.is_cancelled() {
                return None;
            }
            let slice = self.cached_slice(tile.clip(span)).unwrap_or_else(|| Slice::load(self, tile.clip(span)).into());
            if job.paints && slice.span == tile && self.cached_tile(tile).is_none() {
                self.paint_tile(&slice);
            }
            sums.totals.add(&slice, self.facts(), &self.names(), keep_gaps);
            if let Some(pool) = pool {
                sums.totals.devices.values_mut().for_each(|device| device.drain_longest(&mut lock(pool)));
            }
            // A kept slice still holds. With its old revision, changes beyond its reach would void the whole section.
            let basis = Basis { revision: slice.basis.revision.max(self.revision()), ..slice.basis.clone() };
            match index {
                0 => sums.basis = basis,
                _ => sums.basis.extend(&basis),
            }
            job.done.fetch_add(1, Relaxed);
        }
        sums.totals.seal(keep_gaps);
        let sums = Arc::new(sums);
        if is_standard {
            self.guess_steps(span, &sums.totals);
            lock(&self.shared.sections).insert(span, sums.clone());
        }
        Some(sums)
    }
}
