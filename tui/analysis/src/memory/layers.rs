//! The layers of a process's memory, and what each holds.

use trace::MemoryTable;
use wire::memory::{Heap, Holder, Owner};

use super::difference;
use super::gauges;
use super::statement::{Moment, Statement};

/// A part of a process's memory. Some lie inside others, as their [`depth`](Self::depth) shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layer {
    /// What the sensors say that the process holds.
    Process,
    /// The part of that which no allocation explains.
    Unexplained,
    /// All that the driver has allocated on the GPU.
    Driver,
    /// What PyTorch's allocator, or the pools, have taken from the driver.
    Reserved(Heap),
    /// What is in use of a heap.
    Used(Heap),
}

impl Layer {
    /// Each layer comes before those inside it.
    pub const ALL: [Layer; 11] = [
        Layer::Process,
        Layer::Driver,
        Layer::Reserved(Heap::TENSORS),
        Layer::Used(Heap::TENSORS),
        Layer::Used(Heap::DEVICE),
        Layer::Reserved(Heap::POOL),
        Layer::Used(Heap::POOL),
        Layer::Used(Heap::VIRTUAL),
        Layer::Unexplained,
        Layer::Used(Heap::MANAGED),
        Layer::Used(Heap::PINNED),
    ];

    /// What reports call the layer.
    pub fn name(self) -> &'static str {
        match self {
            Layer::Process => "process",
            Layer::Unexplained => "unexplained",
            Layer::Driver => "driver",
            Layer::Reserved(Heap::POOL) => "pool reserved",
            Layer::Reserved(_) => "reserved",
            Layer::Used(heap) => heap.name(),
        }
    }

    /// How many layers this one lies in.
    pub fn depth(self) -> usize {
        match self {
            Layer::Process => 0,
            Layer::Used(heap) if !heap.is_on_gpu() => 0,
            Layer::Unexplained | Layer::Driver => 1,
            Layer::Used(Heap::TENSORS | Heap::POOL) => 3,
            Layer::Reserved(_) | Layer::Used(_) => 2,
        }
    }

    /// Whether a holder is part of the layer. Those that only the sensors tell have no holders.
    pub fn includes(self, holder: &Holder) -> bool {
        match self {
            Layer::Process | Layer::Unexplained => false,
            Layer::Driver => holder.heap.is_on_gpu(),
            Layer::Reserved(heap) => holder.heap == heap,
            Layer::Used(heap) => holder.heap == heap && holder.owner != Owner::RESERVE,
        }
    }

    /// Whether the layer's figures rest on the sensors.
    pub fn is_sensed(self) -> bool {
        matches!(self, Layer::Process | Layer::Unexplained)
    }

    /// The most that a layer with holders held in a table's span.
    pub fn most_bytes(self, table: &MemoryTable) -> u64 {
        let peak_of = |heap| table.heap_peaks().iter().find(|peak| peak.heap == heap);
        match self {
            Layer::Process | Layer::Unexplained => 0,
            Layer::Driver => *table.taken_bytes().end(),
            Layer::Reserved(heap) => peak_of(heap).map_or(0, |peak| peak.reserved_bytes),
            Layer::Used(heap) => peak_of(heap).map_or(0, |peak| peak.used_bytes),
        }
    }

    fn total(self, table: &MemoryTable, figure: fn(&Holder) -> u64) -> u64 {
        let holders = table
            .holders()
            .iter()
            .filter(|holder| self.includes(holder));
        holders.map(figure).fold(0, u64::saturating_add)
    }
}

impl Statement<'_> {
    /// What a layer held at a moment, if that is known.
    pub fn layer_at(&self, layer: Layer, moment: Moment<'_>) -> Option<u64> {
        match layer {
            Layer::Process => self.process_at(moment),
            Layer::Unexplained => gauges::unexplained_bytes(self, moment.time_ns()),
            _ => Some(moment.total(|holder| layer.includes(holder))),
        }
    }

    /// The sensor's last reading may be a second old, so the changes since are added where possible.
    fn process_at(&self, moment: Moment<'_>) -> Option<u64> {
        let is_integrated = gauges::is_integrated(self.view.facts(), self.key.device);
        let explained = moment.total(|holder| is_integrated || holder.heap.is_on_gpu());
        match gauges::unexplained_bytes(self, moment.time_ns()) {
            Some(unexplained) => Some(explained.saturating_add(unexplained)),
            None => gauges::process_bytes(self.view, self.key, moment.time_ns())
                .filter(|&sensed| sensed >= explained),
        }
    }

    /// The most that a layer held in the window, if that is known.
    pub fn layer_peak(&self, layer: Layer) -> Option<u64> {
        match layer {
            Layer::Process => {
                let sensed = gauges::most_process_bytes(self.view, self.key, self.span);
                let moments = [self.now, self.peak].map(|own| self.process_at(own));
                moments.into_iter().fold(sensed, Option::max)
            }
            Layer::Unexplained => None,
            _ => {
                // The first table may have had its peaks before the window.
                let whole = self
                    .tables
                    .iter()
                    .filter(|own| own.span.start >= self.span.start);
                let moments = [self.now, self.peak].map(|own| self.layer_at(layer, own));
                let peaks = whole.map(|table| layer.most_bytes(table));
                peaks.chain(moments.into_iter().flatten()).max()
            }
        }
    }

    /// By how much a layer has grown, if that is known.
    pub fn layer_growth(&self, layer: Layer) -> Option<i64> {
        let [before, after] = self.growth_ends()?.map(|table| match layer {
            Layer::Used(_) => Some(layer.total(table, |holder| holder.floor_bytes)),
            _ => self.layer_at(layer, Moment::end_of(table)),
        });
        let growth = difference(before?, after?);
        let is_blur =
            layer == Layer::Unexplained && growth.unsigned_abs() <= gauges::MAX_BLUR_BYTES;
        Some(if is_blur { 0 } else { growth })
    }

    /// How many blocks were allocated from a heap in the window. Other layers have no such count.
    pub fn layer_allocations(&self, layer: Layer) -> Option<u64> {
        let counts = self.tables.iter();
        let counts = counts.map(|table| layer.total(table, |holder| holder.allocations));
        matches!(layer, Layer::Used(_)).then(|| counts.fold(0, u64::saturating_add))
    }

    /// The layers that the process has ever had.
    pub fn layers(&self) -> Vec<Layer> {
        let tables = &self.history.tables;
        let is_present = |layer: &Layer| {
            layer.is_sensed() || tables.iter().any(|table| layer.most_bytes(table) > 0)
        };
        Layer::ALL.into_iter().filter(is_present).collect()
    }

    /// Says what the unexplained layer is made of.
    pub fn unexplained_label(&self) -> &'static str {
        if self.now.table.lacks_earlier() {
            "allocated earlier, context and modules"
        } else {
            "context and modules"
        }
    }
}
