//! The track of GPU work: kernels, copies, memsets and graphs.

pub(crate) mod details;
mod order;
pub(crate) mod sums;
pub(crate) mod totals;

use std::collections::BTreeMap;

use wire::limits::CLOCK_SKEW_NS;
use wire::measure::{Busy, Span};
use wire::{DeviceId, Event};

use super::budget::{LANE_BYTES, MemoryBudget};
use super::canvas::{Canvas, Painter};
use super::decode::{DecodeContext, RecentCall};
use super::runs::{Gathered, Run, Runs};
use super::track::{Block, Decode, SliceContext, SumContext, Track};
use crate::item::{Item, Work};
use crate::lane::Lane;
use crate::small_map::{LaneKey, SmallMap};
use crate::store::blocks::WorkExtent;
use sums::WorkSums;

/// The work of one block.
#[derive(Default)]
pub(crate) struct WorkBlock {
    devices: Runs<DeviceId, Work>,
    /// Whether any of the work is a collective kernel.
    communicates: bool,
}

impl Decode for WorkBlock {
    #[inline]
    fn push(&mut self, event: &Event, context: &mut DecodeContext<'_>) {
        let meaning = context.meaning(event);
        let mut work = Work::new(context.process, event, meaning.name, meaning.communicates);
        work.op = meaning.op;
        if event.overrides != 0 {
            work.op = context.next_overridden_shape().unwrap_or(meaning.op);
        }
        work.default_stack_to(context.stack(event));

        let recent = &context.recent_calls;
        if let Some(RecentCall { correlation, call }) = recent.last
            && correlation == event.correlation
            && call.launch.span.start <= event.start + CLOCK_SKEW_NS
        {
            work.set_launch(call);
            work.hold_back_if(recent.earlier_holder == Some(call.launch.thread));
        }

        self.communicates |= meaning.communicates;
        self.devices
            .push(event.device, work, context.summary.gpu_events);
    }

    fn finish(&mut self, _context: &DecodeContext<'_>) {
        self.devices.finish();
    }

    fn bytes(&self) -> usize {
        self.devices.capacity() * size_of::<Work>()
    }
}

impl WorkBlock {
    /// All work, each device's in order.
    pub fn all(&self) -> impl Iterator<Item = &Work> {
        self.devices.events()
    }

    /// The first work on `device` that starts at `time` or later.
    pub fn first_from(&self, device: DeviceId, time: u64) -> Option<Work> {
        let run = self.devices.iter().find(|run| run.key == device)?;
        run.events.get(run.index_at(time)).copied()
    }

    /// Where each device's work begins and ends.
    pub fn extents(&self) -> Vec<WorkExtent> {
        let extents = self.devices.iter().filter_map(|run| {
            Some(WorkExtent {
                first: *run.events.first()?,
                last_start: run.events.last()?.span.start,
            })
        });
        extents.collect()
    }
}

/// One device's work in a slice.
#[derive(Default)]
pub(crate) struct DeviceWork {
    /// The work that touches the slice, in order.
    pub work: Gathered<Work>,
    /// The first work to start after the slice. The slice fills it in.
    pub next: Option<Work>,
    /// False if none of the work is a collective kernel.
    pub may_communicate: bool,
}

/// The work of one slice.
#[derive(Default)]
pub(crate) struct WorkTrack {
    pub devices: BTreeMap<DeviceId, DeviceWork>,
}

impl WorkTrack {
    /// All work, each device's in order.
    pub fn all(&self) -> impl Iterator<Item = &Work> {
        self.devices.values().flat_map(|device| device.work.iter())
    }

    /// The work of one device, in order.
    pub fn on(&self, device: DeviceId) -> &[Work] {
        self.devices.get(&device).map_or(&[], |device| &device.work)
    }
}

impl Track for WorkTrack {
    type Decoded = WorkBlock;
    type Sums = WorkSums;

    fn gather<'a>(
        &mut self,
        blocks: impl Iterator<Item = Block<'a, WorkBlock>>,
        span: Span,
        budget: &mut MemoryBudget,
    ) {
        let mut runs = BTreeMap::<DeviceId, Vec<&Run<DeviceId, Work>>>::new();
        for Block { decoded, .. } in blocks {
            budget.charge(decoded.devices.len() * LANE_BYTES);
            for run in decoded.devices.iter() {
                runs.entry(run.key).or_default().push(run);
                self.devices.entry(run.key).or_default().may_communicate |= decoded.communicates;
            }
        }
        for (id, runs) in runs {
            budget.charge(self.devices.entry(id).or_default().work.add(&runs, span));
        }
    }

    fn finish(&mut self) {
        for device in self.devices.values_mut() {
            device.work.finish();
        }
    }

    fn for_each_item(
        &self,
        _context: SliceContext<'_>,
        window: Span,
        each: &mut impl FnMut(Lane, Item),
    ) {
        for work in self.all().filter(|work| work.span.falls_in(window)) {
            each(Lane::of_work(work), work.item());
        }
    }

    fn paint(&self, _context: SliceContext<'_>, canvas: &mut Canvas<'_>) {
        for (&id, device) in &self.devices {
            paint_device_and_streams(id, &device.work, canvas);
            if device.may_communicate {
                paint_communication(id, &device.work, canvas);
            }
        }
    }

    fn sum(&self, sums: &mut WorkSums, context: &mut SumContext<'_>) {
        for device in self.devices.values() {
            sums.add(
                device.work.starting_from(context.span.start),
                &mut context.attribution,
            );
        }
    }

    fn painted_events(&self) -> usize {
        self.devices.values().map(|device| device.work.len()).sum()
    }

    fn bytes(&self) -> usize {
        self.devices
            .values()
            .map(|device| device.work.bytes())
            .sum()
    }
}

/// The row of one stream, while it is painted.
struct StreamRow<'a> {
    lane: Lane,
    painter: Painter<'a>,
}

fn paint_device_and_streams(device: DeviceId, all_work: &[Work], canvas: &mut Canvas<'_>) {
    let Some(first) = all_work.first() else {
        return;
    };
    let mut device_row = canvas.painter();

    // As long as there is one stream, its row is the device's, and is painted once.
    let mut rest = all_work.iter().peekable();
    while let Some(work) = rest.next_if(|work| stream_key(work) == stream_key(first)) {
        device_row.add(work.span, work.name);
        list_if_wide(work, canvas);
    }
    let mut streams = vec![StreamRow {
        lane: Lane::of_work(first),
        painter: device_row.clone(),
    }];
    let mut positions = SmallMap::default();
    positions.insert(stream_key(first), 0);

    for work in rest {
        let position = positions.get(stream_key(work)).unwrap_or_else(|| {
            positions.insert(stream_key(work), streams.len());
            streams.push(StreamRow {
                lane: Lane::of_work(work),
                painter: canvas.painter(),
            });
            streams.len() - 1
        });
        device_row.add(work.span, work.name);
        streams[position].painter.add(work.span, work.name);
        list_if_wide(work, canvas);
    }

    canvas.add_row(Lane::Device(device), device_row);
    for StreamRow { lane, painter } in streams {
        canvas.add_row(lane, painter);
    }
}

#[inline]
fn stream_key(work: &Work) -> LaneKey {
    LaneKey::stream(work.process, work.stream)
}

#[inline(always)]
fn list_if_wide(work: &Work, canvas: &mut Canvas<'_>) {
    if canvas.is_wide(work.span) {
        canvas.add_wide(Lane::of_work(work), work.item());
    }
}

/// Paints the time in which collective kernels ran and nothing else did.
fn paint_communication(device: DeviceId, all_work: &[Work], canvas: &mut Canvas<'_>) {
    let mut collectives = Vec::new();
    // Of the other work only what may lie beside a collective is gathered, which is mostly little.
    let mut beside = Vec::new();
    let mut computing_until = 0;
    let mut communicating_until = 0;
    for work in all_work {
        if work.communicates() {
            collectives.push(work);
            beside.push(Span::new(work.span.start, computing_until));
            communicating_until = work.span.end.max(communicating_until);
        } else {
            if work.span.start < communicating_until {
                beside.push(work.span);
            }
            computing_until = work.span.end.max(computing_until);
        }
    }

    let computing = Span::union(beside);
    let mut painter = canvas.painter();
    let mut communicating = Busy::within(Span::ALL);
    for work in collectives {
        let unpainted = Span::new(work.span.start.max(communicating.until()), work.span.end);
        communicating.add(work.span);
        unpainted.split(&computing, |part, is_hidden| {
            if !is_hidden {
                painter.add(part, work.name);
            }
        });
    }
    canvas.add_row(Lane::Communication(device), painter);
}
