//! Makes the totals of a window whole: what the node counted, less the events that are here, is added to them.

use rustc_hash::{FxHashMap, FxHashSet};
use wire::DeviceId;
use wire::Kind;
use wire::measure::{Span, Tally};
use wire::record::{BusyTotal, LongGap, Subject};

use super::tables::Difference;
use crate::names::NO_SHAPE;
use crate::totals::{GAPS_KEPT, Value};
use crate::{
    ByCause, Cause, DetailKey, DeviceTotals, Gap, Job, NameId, Totals, View, Window, WorkKey, WorkTotals, lock,
};

impl View {
    /// `None` if the job was cancelled.
    pub(crate) fn sum(&self, window: Window, keep_gaps: usize, job: &Job) -> Option<Totals> {
        let mut totals = self.sum_events(window, keep_gaps, job)?;
        let span = window.span().clip(Span::new(self.span().start, u64::MAX));
        let mut holes =
            self.state.coverage.holes().iter().filter(|hole| Span::new(hole.start_ns, hole.end_ns).falls_in(span));
        totals.lacks_calls = holes.any(|hole| hole.cause.hides_calls());
        totals.lacks_work = self.is_reduced(span);
        for counted in self.state.reduced.tables.within(span) {
            let here = self.sum_events(counted.span.into(), GAPS_KEPT, job)?;
            self.add_work(&mut totals, &counted, &here);
            for busy in &counted.devices {
                let missing_ns = busy.busy_ns.saturating_sub(here.devices.get(&busy.device).map_or(0, |it| it.busy_ns));
                add_busy(&mut totals, window, busy, counted.span, missing_ns);
            }
        }
        if totals.lacks_work {
            totals.devices.iter_mut().for_each(|(&id, device)| self.replace_gaps(id, device, keep_gaps));
        }
        Some(totals)
    }

    fn name_of(&self, subject: Subject) -> NameId {
        lock(&self.shared.names).subject(subject)
    }

    fn add_work(&self, totals: &mut Totals, counted: &Difference, here: &Totals) {
        // One name may have had several ids.
        let key = |name, process, device, kind, op| WorkKey {
            name,
            op: if kind == Kind::Kernel { 0 } else { op },
            process,
            device,
            kind,
            variant: 0,
        };
        let mut missing = FxHashMap::<WorkKey, (Tally, u64)>::default();
        for &((process, device, subject), tally, bytes) in &counted.work {
            let sum = missing.entry(key(self.name_of(subject), process, device, subject.kind, subject.op)).or_default();
            sum.0.merge(&tally);
            sum.1 = sum.1.saturating_add(bytes);
        }
        let mut unnamed = FxHashSet::default();
        for (known @ &WorkKey { name, op, process, device, kind, .. }, work) in &here.work {
            match missing.get_mut(&key(name, process, device, kind, op)) {
                Some((tally, bytes)) => {
                    tally.count = tally.count.saturating_sub(work.durations.count());
                    tally.total_ns = tally.total_ns.saturating_sub(work.durations.total_ns());
                    *bytes = bytes.saturating_sub(work.bytes);
                }
                // Its shape has not arrived, so the node counted it under a name that we cannot tell.
                None if kind == Kind::Kernel && here.details(name).all(|(key, _)| key.op == NO_SHAPE) => {
                    unnamed.insert(*known);
                }
                None => {}
            }
        }
        if !unnamed.is_empty() {
            totals.work.retain(|key, _| !unnamed.contains(key));
            totals.details.rekey(|key| Some(key).filter(|key| !unnamed.contains(&key.work_key())));
        }
        for (key, (tally, bytes)) in missing.into_iter().filter(|(_, (tally, _))| tally.count > 0) {
            let mut work = WorkTotals { starts: counted.span, bytes, ..WorkTotals::default() };
            work.durations.add_unranked(&tally);
            let sum = totals.work.entry(key).or_default();
            sum.absorb(&work);
            sum.seal();
            let WorkKey { name, op, process, device, kind, variant } = key;
            let detail = DetailKey { name, op, range: None, process, device, kind, variant };
            totals.details.entry(detail, WorkTotals::default).absorb(&work);
        }
        totals.details.flush();
    }

    /// The time between two windows of detail is no gap. The node has said which the longest really were.
    fn replace_gaps(&self, id: DeviceId, device: &mut DeviceTotals, keep: usize) {
        device.longest.retain(|gap| !self.is_reduced(gap.span));
        device.pairs.retain(|_, pair| !self.is_reduced(pair.longest));
        let span =
            |gap: &LongGap| Span::new(gap.start_ns, gap.start_ns.saturating_add(gap.duration_ns)).clip(device.window);
        let outlines = self.state.reduced.outlines.get(&id);
        let mut gaps: Vec<_> = outlines.iter().flat_map(|outlines| outlines.gaps(device.window)).collect();
        gaps.retain(|gap| !span(gap).is_empty() && self.is_reduced(span(gap).widen(1)));
        gaps.sort_by_key(|gap| std::cmp::Reverse(span(gap).duration()));
        let describe = |gap: &LongGap| {
            let (span, mut causes) = (span(gap), ByCause::default());
            causes[Cause::Unknown] = span.duration();
            let [before, after] = [gap.before, gap.after].map(|subject| Some(self.name_of(subject)));
            Gap { device: id, span, causes, before, after, launcher: None, after_wait: None }
        };
        let described: Vec<_> = gaps.into_iter().take(keep).map(describe).collect();
        device.longest.extend(described);
        device.keep_longest(keep);
    }
}

fn add_busy(totals: &mut Totals, window: Window, busy: &BusyTotal, counted: Span, missing_ns: u64) {
    let extent = Span::new(busy.first_ns, busy.last_ns).clip(counted);
    if missing_ns == 0 || extent.is_empty() {
        return;
    }
    let known = totals.devices.get(&busy.device).map_or(extent, |device| device.window.hull(extent));
    let device = totals.devices.entry(busy.device).or_default();
    device.window =
        Span::new(window.from.unwrap_or(known.start), window.to.map_or(known.end, |to| to.min(totals.span.end)));
    device.busy_ns += missing_ns;
    let causes = &mut device.idle.causes;
    causes[Cause::Unknown] = 0;
    causes[Cause::Unknown] = device.window.duration().saturating_sub(device.busy_ns + causes.total_ns());
}
