//! Adds up the GPU work of slices.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use wire::measure::Span;
use wire::{Event, Kind};

use super::totals::{DetailKey, Launched, WorkKey, WorkTotals};
use crate::ids::{NameId, StackId};
use crate::item::{Item, Work};
use crate::sums::merge::Merge;
use crate::sums::packed::PackedMap;
use crate::tracks::range_index::Attribution;

/// The sums of GPU work.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct WorkSums {
    /// The sums of `details` without their shapes and ranges. They are made by compacting.
    pub by_key: FxHashMap<WorkKey, WorkTotals>,
    /// The sums of `details` by their stacks alone. They too are made by compacting.
    pub by_stack: FxHashMap<StackId, Launched>,
    pub details: PackedMap<DetailKey, WorkTotals>,
    /// Whether the launch call of any of the work is known.
    pub has_launches: bool,
    pub last_kernel: Option<Item>,
}

impl WorkSums {
    /// Adds the work of one device, which is in order, and charges it to its ranges.
    pub(super) fn add(&mut self, all_work: &[Work], attribution: &mut Attribution<'_>) {
        for work in all_work {
            let range = work
                .launch()
                .and_then(|launch| attribution.charge(work.process, launch, work.span.duration()));
            self.add_one(work, range);
        }

        self.has_launches =
            self.has_launches || all_work.iter().any(|work| work.launch().is_some());
        if let Some(kernel) = all_work.iter().rfind(|work| work.kind == Kind::Kernel) {
            self.note_kernel(&kernel.item());
        }
    }

    #[inline(always)]
    fn add_one(&mut self, work: &Work, range: Option<NameId>) {
        let &Work {
            span,
            value,
            name,
            op,
            process,
            device,
            kind,
            ..
        } = work;
        let has_bytes = matches!(kind, Kind::Copy | Kind::Memset);
        let variant = if has_bytes {
            (i64::BITS - value.leading_zeros()) as u8
        } else if kind == Kind::Graph {
            value as u8
        } else {
            0
        };

        let key = DetailKey {
            name,
            op,
            range,
            stack: work.stack(),
            process,
            device,
            kind,
            variant,
        };
        let totals = self.details.entry(key, || WorkTotals {
            starts: Span::new(span.start, span.start),
            slowest: Some(span),
            ..WorkTotals::default()
        });
        totals.starts.end = span.start;
        if kind == Kind::Kernel && value == Event::MEASURED {
            totals.durations.add_disturbed(span.duration());
            return;
        }

        totals.durations.add(span.duration());
        if totals
            .slowest
            .is_none_or(|slowest| span.duration() > slowest.duration())
        {
            totals.slowest = Some(span);
        }
        if has_bytes {
            totals.bytes = totals.bytes.saturating_add(value.max(0) as u64);
        }
    }

    fn note_kernel(&mut self, kernel: &Item) {
        if self
            .last_kernel
            .as_ref()
            .is_none_or(|last| kernel.order() >= last.order())
        {
            self.last_kernel = Some(kernel.clone());
        }
    }
}

impl Merge for WorkSums {
    fn merge(&mut self, later: &Self) {
        let WorkSums {
            by_key,
            by_stack,
            details,
            has_launches,
            last_kernel,
        } = later;
        self.by_key.merge(by_key);
        self.by_stack.merge(by_stack);
        self.details.merge(details);
        self.has_launches |= has_launches;
        if let Some(kernel) = last_kernel {
            self.note_kernel(kernel);
        }
    }

    fn seal(&mut self) {
        self.by_key.seal();
    }

    fn compact(&mut self) {
        self.details.compact();
        for (key, work) in self.details.iter() {
            self.by_key.entry(key.work_key()).or_default().merge(&work);
            if let Some(stack) = key.stack {
                let launched = Launched::of(key.kind, &work);
                self.by_stack.entry(stack).or_default().add(&launched);
            }
        }
        for work in self.by_key.values_mut() {
            work.seal();
            work.durations.shrink_to_fit();
        }
    }
}
