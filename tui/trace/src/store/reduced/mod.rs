//! What a link sent in place of events that it had no room for: the node's totals, and outlines of
//! busy time.

pub(crate) mod outlines;
pub(crate) mod tables;

use std::collections::BTreeMap;
use std::sync::Arc;

use wire::DeviceId;
use wire::codes::HoleCause;
use wire::measure::Span;
use wire::record::{Hole, Outline, Totals};

use outlines::Outlines;
use tables::Tables;

/// The totals and outlines that have arrived.
#[derive(Clone, Default)]
pub(crate) struct Reduced {
    pub tables: Arc<Tables>,
    pub outlines: BTreeMap<DeviceId, Arc<Outlines>>,
}

impl Reduced {
    pub fn add_totals(&mut self, part: Totals) {
        Arc::make_mut(&mut self.tables).push(part);
    }

    pub fn add_outline(&mut self, outline: Outline) {
        Arc::make_mut(self.outlines.entry(outline.device).or_default()).push(outline);
    }

    /// The same, with every time later by `by_ns`.
    pub fn moved(&self, by_ns: u64) -> Reduced {
        let outlines = self.outlines.iter();
        Reduced {
            tables: Arc::new(self.tables.moved(by_ns)),
            outlines: outlines
                .map(|(&device, outlines)| (device, Arc::new(outlines.moved(by_ns))))
                .collect(),
        }
    }

    pub fn forget_before(&mut self, time: u64) {
        Arc::make_mut(&mut self.tables).forget_before(time);
        for outlines in self.outlines.values_mut() {
            Arc::make_mut(outlines).forget_before(time);
        }
    }
}

/// The unions of the time in which a link left out each class of events.
pub(crate) struct LeftOut {
    pub work: Vec<Span>,
    pub calls: Vec<Span>,
    pub ranges: Vec<Span>,
}

impl LeftOut {
    pub fn new(holes: &[Hole]) -> Self {
        LeftOut {
            work: union_of(holes, |cause| cause == HoleCause::TOTALS_ONLY),
            calls: union_of(holes, HoleCause::hides_calls),
            ranges: union_of(holes, |cause| cause == HoleCause::NO_RANGES),
        }
    }
}

fn union_of(holes: &[Hole], is_wanted: fn(HoleCause) -> bool) -> Vec<Span> {
    let wanted = holes.iter().filter(|hole| is_wanted(hole.cause));
    Span::union(wanted.map(|hole| Span::new(hole.start_ns, hole.end_ns)))
}
