//! Shows in a picture where a link left events out, and what its outlines say in their place.

use wire::measure::Span;

use super::cells::Picture;
use crate::lane::Lane;
use crate::store::reduced::LeftOut;
use crate::store::reduced::outlines::Outlines;
use crate::store::state::State;

/// An outline is not drawn where one of its bins would be wider than this many cells, since it
/// would look like events.
const MAX_BIN_CELLS: u64 = 8;

/// Fills in `reduced_ns` and `outline` of each row. `lanes` are those of the rows.
pub(super) fn add(picture: &mut Picture, lanes: &[Lane], state: &State) {
    let cells: Vec<Span> = picture
        .edges
        .windows(2)
        .map(|edges| Span::new(edges[0], edges[1]))
        .collect();
    for (row, &lane) in picture.rows.iter_mut().zip(lanes) {
        let left_out = left_out_of(lane, state.left_out());
        if !left_out.is_empty() {
            row.reduced_ns = cells
                .iter()
                .map(|&cell| overlap_ns(cell, left_out))
                .collect();
        }
        if let Lane::Device(device) = lane
            && let Some(outlines) = state.reduced.outlines.get(&device)
        {
            row.outline = cells
                .iter()
                .map(|&cell| outlined_busy_ns(cell, outlines, state))
                .collect();
        }
    }
}

fn left_out_of(lane: Lane, left_out: &LeftOut) -> &[Span] {
    match lane {
        Lane::Ranges { .. } | Lane::Unnested { .. } | Lane::Marks { .. } => &left_out.ranges,
        Lane::Samples { .. }
        | Lane::Calls { .. }
        | Lane::Overheads { .. }
        | Lane::PageFaults(_)
        | Lane::Migrations(_)
        | Lane::Allocations(_)
        | Lane::Queued { .. } => &left_out.calls,
        Lane::Device(_) | Lane::Idle(..) | Lane::Communication(_) | Lane::Stream { .. } => {
            &left_out.work
        }
    }
}

fn overlap_ns(cell: Span, union: &[Span]) -> u64 {
    let mut ns = 0;
    cell.split(union, |part, is_inside| {
        if is_inside {
            ns += part.duration();
        }
    });
    ns
}

fn outlined_busy_ns(cell: Span, outlines: &Outlines, state: &State) -> Option<u64> {
    let busy = outlines.busy_in(cell)?;
    let is_fine_enough = busy.bin_ns / MAX_BIN_CELLS <= cell.duration();
    if is_fine_enough && state.is_reduced(cell) {
        Some(busy.busy_ns)
    } else {
        None
    }
}
