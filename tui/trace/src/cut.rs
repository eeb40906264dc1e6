//! What it takes to cut a window out of a trace, and to read a trace that was cut out of another.

use wire::measure::Span;
use wire::record::Cut;

use crate::slice::Slice;
use crate::{Item, Selectable, View, Window};

/// The events that start outside a window but are needed to explain it.
pub struct Context {
    pub before: Vec<Item>,
    pub after: Vec<Item>,
}

impl View {
    pub fn recording(&self) -> Option<u32> {
        self.state.recording
    }

    /// `window`, narrowed to the one that this trace was cut to.
    pub fn within_cut(&self, window: Window) -> Window {
        let Cut { from_ns, to_ns } = self.facts().cut;
        Window { from: window.from.max(from_ns), to: window.to.into_iter().chain(to_ns).min() }
    }

    /// The events that began before `time` and have not ended by then, in order.
    pub fn running_at(&self, time: u64) -> Vec<Item> {
        let moment = Span::new(time, time + 1);
        let mut items: Vec<Item> = Slice::load(self, moment).items(moment).filter(|it| it.event.start < time).collect();
        items.sort_by_key(Item::order);
        items
    }

    /// The events that start before `window` and after it but are needed to explain it: what is running as it opens,
    /// the work that ends its last gap, and the calls and ranges that launched its work.
    pub fn context(&self, window: Span) -> Context {
        let mut items = self.running_at(window.start);
        let tiles = self.plan().tiles_in(window);
        for (index, tile) in tiles.iter().enumerate() {
            let slice = Slice::load(self, tile.clip(window));
            let next = || slice.devices.values().filter_map(|device| device.next).filter(|_| index + 1 == tiles.len());
            items.extend(next().map(|work| work.item()));
            let mut last_launch = None;
            for work in slice.devices.values().flat_map(|device| device.work.iter().copied()).chain(next()) {
                let launch = work.launch().filter(|launch| !window.contains(launch.span.start));
                // The nodes of a graph follow each other and share their call.
                if std::mem::replace(&mut last_launch, launch) != launch
                    && launch.is_some()
                    && let Some(Selectable::Event(_, call)) = self.counterpart(&work.item())
                {
                    items.push(call);
                }
            }
            items.extend(slice.ranges.iter().filter(|range| range.event.start < window.start).cloned());
        }
        items.sort_by_key(Item::order);
        items.dedup();
        let (before, after) = items
            .into_iter()
            .filter(|item| !window.contains(item.event.start))
            .partition(|it| it.event.start < window.start);
        Context { before, after }
    }
}
