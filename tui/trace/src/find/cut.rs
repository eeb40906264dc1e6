//! Finds the events that a window needs with it when it is cut out of a trace.

use wire::measure::Span;

use super::select::Finder;
use crate::item::{Item, Work};
use crate::reader::Reader;
use crate::slice::Slice;

/// The events that start outside a window but are needed to explain it.
pub struct Context {
    pub before: Vec<Item>,
    pub after: Vec<Item>,
}

/// The events that began before `time` and have not ended by then, in order.
pub(crate) fn running_at(reader: Reader<'_>, time: u64) -> Vec<Item> {
    Slice::load(reader, Span::new(time, time + 1))
        .items(&reader.store.names, |item| item.event.start < time)
}

/// What is running as `window` opens, the work that ends its last gap, and the calls and ranges
/// that launched its work.
pub(crate) fn context(finder: Finder<'_>, window: Span) -> Context {
    let reader = finder.reader();
    let mut items = running_at(reader, window.start);
    let tiles = reader.state.plan().tiles_in(window);
    for (index, tile) in tiles.iter().enumerate() {
        let slice = Slice::load(reader, tile.clip(window));
        let mut following = Vec::new();
        if index + 1 == tiles.len() {
            following.extend(
                slice
                    .tracks
                    .work
                    .devices
                    .values()
                    .filter_map(|device| device.next),
            );
        }
        items.extend(following.iter().map(Work::item));
        add_launches_outside(
            finder,
            window,
            slice.tracks.work.all().chain(&following),
            &mut items,
        );
        items.extend(
            slice
                .tracks
                .ranges
                .items
                .iter()
                .filter(|range| range.event.start < window.start)
                .cloned(),
        );
    }
    items.sort_by_key(Item::order);
    items.dedup();
    items.retain(|item| !window.contains(item.event.start));

    let after = items.split_off(items.partition_point(|item| item.event.start < window.start));
    Context {
        before: items,
        after,
    }
}

/// Adds the launch calls of `all_work` that start outside `window` to `items`.
fn add_launches_outside<'a>(
    finder: Finder<'_>,
    window: Span,
    all_work: impl Iterator<Item = &'a Work>,
    items: &mut Vec<Item>,
) {
    let mut last_launch = None;
    for work in all_work {
        let launch = work
            .launch()
            .filter(|launch| !window.contains(launch.span.start));
        // The nodes of a graph follow each other and share their call.
        if launch.is_some() && launch != last_launch {
            items.extend(finder.launch_call_of(&work.item()));
        }
        last_launch = launch;
    }
}
