//! Hands every event and every gap of a window to visitors, on all cores and in bounded memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use wire::DeviceId;
use wire::measure::Span;

use crate::idle::blame::Blame;
use crate::idle::gaps::Gap;
use crate::idle::sums::{ALL_GAPS, DeviceTotals};
use crate::item::Item;
use crate::job::Job;
use crate::reader::Reader;
use crate::slice::Slice;
use crate::store::facts::Window;
use crate::store::names::Names;

/// A visitor gets this many tiles, which hold up to about half a million events.
const TILES_IN_A_PART: usize = 8;

/// Takes one part of a window. Events and gaps come in no order, and each comes to one visitor.
pub trait Visitor {
    /// Takes a table that has the names of all that comes until the next.
    fn set_names(&mut self, names: Arc<Names>);

    /// Takes an event that starts in the window. Sensors' samples are left out.
    fn visit_event(&mut self, item: Item);

    fn visit_gap(&mut self, gap: &Gap);

    /// Ends the part.
    fn finish(self);
}

/// For each device, the gaps that the edges of a part cut.
type Edges = BTreeMap<DeviceId, DeviceTotals>;

/// Visits a window whose totals have been added up, so that all its devices are known. `devices`
/// are those of the totals. The result is `None` if the job was cancelled.
pub(crate) fn visit<V: Visitor>(
    reader: Reader<'_>,
    window: Window,
    devices: impl Iterator<Item = DeviceId>,
    job: &Job,
    new_visitor: impl Fn() -> V + Sync,
) -> Option<()> {
    let state = reader.state;
    let end = state.span().end;
    let mut window = state.facts.within_cut(window);
    window.from = window.from.map(|from| from.min(end + 1));
    window.to = window.to.map(|to| to.min(end + 1));
    let span = window.span();
    let tiles = state.plan().tiles_in(span);
    job.set_total(tiles.len());
    job.reset_progress();

    let parts: Vec<&[Span]> = tiles.chunks(TILES_IN_A_PART).collect();
    let edges_of_parts = job.map(&parts, |tiles| {
        let mut visitor = new_visitor();
        let mut edges = Edges::new();
        for tile in *tiles {
            visit_slice(reader, tile.clip(span), &mut edges, &mut visitor);
            job.advance(1);
        }
        visitor.finish();
        edges.values_mut().for_each(DeviceTotals::keep_only_edges);
        Some(edges)
    })?;

    let mut visitor = new_visitor();
    visitor.set_names(reader.store.names.lock().table());
    window.to = window.to.map(|to| to.min(end));
    for id in devices {
        let mut device = DeviceTotals::default();
        for part in edges_of_parts.iter().filter_map(|edges| edges.get(&id)) {
            device.merge(part, ALL_GAPS);
            hand_over_gaps(&mut device, &mut visitor);
        }
        device.close(id, window, state.turns(), ALL_GAPS);
        hand_over_gaps(&mut device, &mut visitor);
    }
    visitor.finish();
    (!job.is_cancelled()).then_some(())
}

fn visit_slice(reader: Reader<'_>, span: Span, edges: &mut Edges, visitor: &mut impl Visitor) {
    let slice = Slice::load(reader, span);
    let names = reader.store.names.lock().table();
    visitor.set_names(names.clone());
    slice.for_each_item(&reader.store.names, span, |_, item| {
        if span.contains(item.event.start) {
            visitor.visit_event(item);
        }
    });

    let host = slice.host();
    let blame = Blame::new(&slice.tracks.host_samples, &names, &reader.state.facts);
    for (&id, work) in &slice.tracks.work.devices {
        let device = edges.entry(id).or_default();
        device.list(&host, blame.as_ref(), id, work, |gap| {
            visitor.visit_gap(gap)
        });
    }
}

/// Hands over the gaps that have become whole.
fn hand_over_gaps(device: &mut DeviceTotals, visitor: &mut impl Visitor) {
    for gap in device.longest.drain(..) {
        visitor.visit_gap(&gap);
    }
}
