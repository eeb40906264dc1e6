//! The totals of a window, and the ways to read them.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use wire::measure::{Span, Tally, Total};
use wire::{DeviceId, Kind};

use super::paging::Paging;
use super::sums::Sums;
use crate::idle::sums::DeviceTotals;
use crate::ids::{NameId, StackId};
use crate::item::Item;
use crate::steps::evidence::LoopEvidence;
use crate::store::turns::Turns;
use crate::sums::packed::PackedMap;
use crate::tracks::calls::CallSums;
use crate::tracks::ranges::table::Ranges;
use crate::tracks::sensors::{SampleEnds, SensorSums, Series, SeriesTotals, ThreadSeries};
use crate::tracks::work::details::DetailGroups;
use crate::tracks::work::sums::WorkSums;
use crate::tracks::work::totals::{DetailKey, Launched, WorkKey, WorkTotals, group_work};

/// All that happened in a window. Events count where they start, and busy time is clipped.
#[derive(Clone, Default)]
pub struct Totals {
    /// The window, as far as the trace reaches.
    pub span: Span,
    /// The turns of the whole trace.
    pub turns: Turns,
    /// Whether a link left calls out, so that not all work can be charged to its range.
    pub lacks_calls: bool,
    /// Whether a link sent some of the work only as totals. Those are included, but they have no
    /// percentiles or shapes.
    pub lacks_work: bool,
    /// Whether the launch call of any of the work is known.
    pub has_launches: bool,
    pub devices: BTreeMap<DeviceId, DeviceTotals>,
    /// The GPU work. [`details`](Self::details) divides it further.
    pub work: FxHashMap<WorkKey, WorkTotals>,
    /// The GPU work that has a stack, by that stack. [`DeviceTotals::idle_by_stack`] has the idle
    /// time.
    pub launched: FxHashMap<StackId, Launched>,
    /// How many calls with each stack waited for the GPU: synchronising calls and blocking copies.
    pub waits: FxHashMap<StackId, u64>,
    pub(super) details: PackedMap<DetailKey, WorkTotals>,
    pub ranges: Ranges,
    /// The durations of the calls, by name.
    pub calls: FxHashMap<NameId, Tally>,
    pub failed_calls: u64,
    pub first_failure: Option<Item>,
    pub last_kernel: Option<Item>,
    pub paging: Paging,
    pub series: BTreeMap<Series, SeriesTotals>,
    /// The first and the last sample of each series that is about one thread.
    pub thread_samples: BTreeMap<ThreadSeries, SampleEnds>,
}

impl Totals {
    pub(super) fn new(span: Span, turns: Turns, sums: Sums) -> Totals {
        let Sums {
            tracks,
            devices,
            paging,
        } = sums;
        let WorkSums {
            by_key,
            by_stack,
            details,
            has_launches,
            last_kernel,
        } = tracks.work;
        let CallSums {
            by_name,
            waits,
            failed,
            first_failure,
        } = tracks.calls;
        let SensorSums {
            series,
            thread_samples,
        } = tracks.sensors;
        Totals {
            span,
            turns,
            lacks_calls: false,
            lacks_work: false,
            has_launches,
            devices,
            work: by_key,
            launched: by_stack,
            waits,
            details,
            ranges: tracks.ranges,
            calls: by_name,
            failed_calls: failed,
            first_failure,
            last_kernel,
            paging,
            series,
            thread_samples,
        }
    }

    /// The time of the window, without that between turns.
    pub fn recorded_ns(&self) -> u64 {
        self.turns.recorded_ns(self.span)
    }

    /// What the totals tell of the program's loop.
    pub(crate) fn loop_evidence(&self) -> LoopEvidence<'_> {
        LoopEvidence {
            span: self.span,
            recorded_ns: self.recorded_ns(),
            interruptions: self.turns.interruptions(self.span),
            lacks_work: self.lacks_work,
            has_launches: self.has_launches && !self.lacks_calls,
            work: &self.work,
            ranges: &self.ranges,
        }
    }

    /// The memory that the sums by launch shape and by range hold.
    pub fn detail_bytes(&self) -> usize {
        let idle_bytes: usize = self.devices.values().map(DeviceTotals::detail_bytes).sum();
        self.details.bytes() + self.ranges.bytes() + idle_bytes
    }

    /// How many events of a kind of GPU work there are.
    pub fn count(&self, kind: Kind) -> u64 {
        self.work
            .iter()
            .filter(|(key, _)| key.kind == kind)
            .map(|(_, work)| work.durations.count())
            .total()
    }

    /// The work that `group` gives a key, summed by that key. The most GPU time comes first.
    pub fn work_by<K: Ord + Copy>(
        &self,
        group: impl Fn(&WorkKey) -> Option<K>,
    ) -> Vec<(K, WorkTotals)> {
        group_work(&self.work, group)
    }

    /// The names of the `wanted` work.
    pub fn work_names(&self, wanted: impl Fn(&WorkKey) -> bool) -> BTreeSet<NameId> {
        self.work
            .keys()
            .filter(|key| wanted(key))
            .map(|key| key.name)
            .collect()
    }

    /// The work with this name, in order of process, device and shape. Where ranges that differ in
    /// a number are joined, a key comes once for each of them. Each stack has a key of its own.
    pub fn details(&self, name: NameId) -> impl Iterator<Item = (DetailKey, WorkTotals)> {
        let details = self.details.range(
            [name.0, 0, 0, 0, 0, 0],
            [name.0, u32::MAX, u32::MAX, u32::MAX, u32::MAX, u32::MAX],
        );
        details.map(|(mut key, work)| {
            key.range = key.range.map(|range| self.ranges.group(range));
            (key, work)
        })
    }

    /// Groups the details of each of `names` by what `part` gives, leaving out those for which it
    /// gives `None`. The groups with the most GPU time come first.
    pub fn group_details<P: Ord>(
        &self,
        names: impl IntoIterator<Item = NameId>,
        part: impl Fn(&DetailKey) -> Option<P>,
    ) -> DetailGroups {
        let mut groups = self.group_details_in_order(names, part);
        groups.sort_by_time();
        groups
    }

    /// Like [`group_details`](Self::group_details), with the groups in the order of `names` and
    /// then of their parts.
    pub fn group_details_in_order<P: Ord>(
        &self,
        names: impl IntoIterator<Item = NameId>,
        part: impl Fn(&DetailKey) -> Option<P>,
    ) -> DetailGroups {
        DetailGroups::new(names.into_iter().map(|name| self.details(name)), part)
    }
}
