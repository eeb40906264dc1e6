//! What a link said in place of events that it had no room for: the node's totals, and outlines of busy time.

mod outlines;
mod tables;
mod totals;

use std::collections::BTreeMap;
use std::sync::Arc;

use wire::DeviceId;
use wire::codes::HoleCause;
use wire::measure::Span;
use wire::record::Outline;

use crate::{Lane, Picture, PictureRequest, View};
use outlines::Outlines;
use tables::Tables;

/// An outline is not drawn where one of its bins would be wider than this many cells: it would look like events.
const WIDEST_BIN_CELLS: u64 = 8;

#[derive(Clone, Default)]
pub(crate) struct Reduced {
    pub tables: Arc<Tables>,
    outlines: BTreeMap<DeviceId, Arc<Outlines>>,
}

impl Reduced {
    pub fn add_outline(&mut self, outline: Outline) {
        Arc::make_mut(self.outlines.entry(outline.device).or_default()).push(outline);
    }

    pub fn lanes(&self) -> impl Iterator<Item = Lane> {
        self.outlines.keys().map(|&device| Lane::Device(device))
    }

    pub fn forget_before(&mut self, time: u64) {
        Arc::make_mut(&mut self.tables).forget_before(time);
        self.outlines.values_mut().for_each(|outlines| Arc::make_mut(outlines).forget_before(time));
    }
}

impl View {
    /// The union of the time in which a link left out GPU work, that of calls, and that of ranges.
    fn left_out(&self) -> &[Vec<Span>; 3] {
        let union = |hides: fn(HoleCause) -> bool| {
            let holes = self.state.coverage.holes().iter().filter(|hole| hides(hole.cause));
            Span::union(holes.map(|hole| Span::new(hole.start_ns, hole.end_ns)))
        };
        let kinds = [|it| it == HoleCause::TOTALS_ONLY, HoleCause::hides_calls, |it| it == HoleCause::NO_RANGES];
        self.state.derived.reduced.get_or_init(|| kinds.map(union))
    }

    /// Whether some of the GPU work in `span` came only as totals.
    pub fn is_reduced(&self, span: Span) -> bool {
        let [reduced, ..] = self.left_out();
        span.meets(reduced)
    }

    pub(crate) fn add_outlines(&self, picture: &mut Picture, request: &PictureRequest<'_>) {
        let cells: Vec<Span> = picture.edges.windows(2).map(|edges| Span::new(edges[0], edges[1])).collect();
        for (row, lane) in picture.rows.iter_mut().zip(request.lanes) {
            let [work, calls, ranges] = self.left_out();
            let left_out = match lane {
                Lane::Ranges { .. } | Lane::Unnested { .. } | Lane::Marks { .. } => ranges,
                Lane::Calls { .. } | Lane::Overheads { .. } => calls,
                _ => work,
            };
            for cell in cells.iter().filter(|_| !left_out.is_empty()) {
                let mut reduced_ns = 0;
                cell.split(left_out, |part, is_left_out| reduced_ns += if is_left_out { part.duration() } else { 0 });
                row.reduced_ns.push(reduced_ns);
            }
            let Lane::Device(device) = lane else { continue };
            let Some(outlines) = self.state.reduced.outlines.get(device) else { continue };
            let busy_ns = |cell: Span| {
                let (busy_ns, bin_ns) = outlines.busy_in(cell).filter(|_| self.is_reduced(cell))?;
                (bin_ns / WIDEST_BIN_CELLS <= cell.duration()).then_some(busy_ns)
            };
            row.outline = cells.iter().copied().map(busy_ns).collect();
        }
    }
}
