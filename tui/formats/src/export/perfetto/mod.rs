//! Writes a trace as Perfetto's protobuf: track events, with flows from launch calls to their work.

mod flows;
mod packets;
mod proto;
mod tracks;

use std::io::Write;

use rustc_hash::FxHashMap;
use trace::{Item, Names, Span, View, Window};
use wire::codes::{Route, Scope};
use wire::kinds::{LaneField, OpField, ValueField};
use wire::record::{Metric, Shape};
use wire::{DeviceId, Event, Kind, MetricId, ProcessId};

use self::flows::{Flows, LinkedItem, is_caused_by_call};
use self::packets::Packets;
use self::proto::TrackEvent;
use self::tracks::{Ids, RowKind, TrackRow, Tracks};
use super::holes::holes_in;
use super::part::Part;
use crate::{Error, Progress};

/// The extensions that only Perfetto's files have.
pub const PERFETTO_EXTENSIONS: [&str; 3] = ["pftrace", "perfetto-trace", "perfetto"];

/// Writes the events that have a moment in `window`, whole, and the samples taken in it.
pub fn write_perfetto(
    view: &View,
    window: Window,
    out: &mut dyn Write,
    progress: &Progress,
) -> Result<(), Error> {
    write_perfetto_of(&Part::alone(view), window, out, progress)
}

/// Like [`write_perfetto`], for several traces. Each has processes of its own.
pub fn write_perfetto_of(
    parts: &[Part<'_>],
    window: Window,
    out: &mut dyn Write,
    progress: &Progress,
) -> Result<(), Error> {
    let wall_ns = parts.first().map(|part| part.view.facts().header.wall_ns);
    let mut out = Packets::new(out, wall_ns.unwrap_or(0))?;
    let mut flows = Flows::default();
    let mut ids = Ids::default();
    let mut rest = progress.clone();
    for (index, part) in parts.iter().enumerate() {
        let (progress, later) = rest.split(1.0 / (parts.len() - index) as f32);
        rest = later;

        let view = part.view;
        let window = view.within_cut(window).span();
        let mut export = Export {
            view,
            out,
            tracks: Tracks::new(view.facts(), part.label.as_deref(), ids),
            flows,
            series: FxHashMap::default(),
        };
        export.write_events(window, &progress)?;
        view.for_each_sample(window, |process, sample| {
            export.write_sample(process, sample)
        })?;
        export.write_holes(window)?;
        export.write_notes(window)?;
        ids = export.tracks.close_all(&mut export.out)?;
        out = export.out;
        flows = export.flows;
    }
    out.flush()
}

struct Export<'a, 'o> {
    view: &'a View,
    out: Packets<'o>,
    tracks: Tracks<'a>,
    flows: Flows,
    /// The series that have had a reading.
    series: FxHashMap<SeriesKey, SeriesTrack>,
}

/// What the samples of one series have in common.
#[derive(PartialEq, Eq, Hash)]
struct SeriesKey {
    process: ProcessId,
    metric: MetricId,
    lane: u32,
}

/// The counter track of one series.
#[derive(Clone, Copy)]
struct SeriesTrack {
    uuid: u64,
    /// Whether the latest sample had a reading.
    has_reading: bool,
}

impl Export<'_, '_> {
    fn write_events(&mut self, window: Span, progress: &Progress) -> Result<(), Error> {
        let view = self.view;
        self.queue_events(view.running_at(window.start))?;
        view.for_each_event(window, |items| {
            if let Some(first) = items.first() {
                progress.set_time(first.event.start, window.clip(view.span()));
            }
            self.queue_events(items.to_vec())
        })?;
        let names = view.names();
        while let Some(linked) = self.flows.pop() {
            self.write_event(linked, &names)?;
        }
        Ok(())
    }

    /// Lets the events wait for their flows, and writes those that have waited long enough.
    fn queue_events(&mut self, mut items: Vec<Item>) -> Result<(), Error> {
        let names = self.view.names();
        // Where times are whole microseconds, work often starts together with its call.
        items.sort_by_key(|item| (item.event.start, is_caused_by_call(item.event.kind)));
        for item in items {
            if let Some(linked) = self.flows.push(item) {
                self.write_event(linked, &names)?;
            }
        }
        Ok(())
    }

    fn write_event(&mut self, linked: LinkedItem, names: &Names) -> Result<(), Error> {
        let LinkedItem { item, flow_ids } = linked;
        let kind = item.event.kind;
        let category = if item.is_range() {
            Kind::Range.name()
        } else {
            kind.name()
        };
        let mut slice = match &item.label {
            Some(label) => self.out.event_with_text(category, &label.text),
            None => self.out.event_with_name(category, names.full(item.name)),
        };
        self.add_arguments(&item, names, &mut slice);
        if is_caused_by_call(kind) {
            slice.terminating_flow_ids = flow_ids;
        } else {
            slice.flow_ids = flow_ids;
        }
        let row = TrackRow {
            process: item.process,
            kind: row_kind(&item.event),
        };
        if kind == Kind::Mark {
            self.tracks
                .write_instant(&mut self.out, row, item.event.start, slice)
        } else {
            self.tracks
                .write_slice(&mut self.out, row, item.span(), slice)
        }
    }

    /// Adds what Perfetto lists when the slice is selected.
    fn add_arguments(&mut self, item: &Item, names: &Names, slice: &mut TrackEvent) {
        let event = &item.event;
        let info = event.kind.info();
        match &item.label {
            Some(label) if !label.domain.is_empty() => {
                self.out.add_text(slice, "domain", &label.domain)
            }
            None if event.correlation != 0 => {
                self.out.add_number(slice, "correlation", event.correlation)
            }
            Some(_) | None => {}
        }
        if let Some(name) = name_of_value(event) {
            self.out.add_number(slice, name, event.value);
        }
        if event.kind == Kind::OpenRange {
            self.out.add_text(slice, "end", "still open");
        }
        if event.kind == Kind::Copy {
            let route = Route::from_op(event.op);
            self.out.add_text(
                slice,
                "memory",
                &format!("{} to {}", route.source.name(), route.destination.name()),
            );
        }
        if info.op == OpField::Shape
            && let Some(shape) = self.view.shape(event.op)
        {
            self.add_shape(&shape, slice);
            if names.raw(item.name) != names.full(item.name) {
                self.out.add_text(slice, "raw_name", names.raw(item.name));
            }
        }
    }

    fn add_shape(&mut self, shape: &Shape, slice: &mut TrackEvent) {
        for (name, [x, y, z]) in [("grid", shape.grid), ("block", shape.block)] {
            self.out.add_text(slice, name, &format!("{x}, {y}, {z}"));
        }
        self.out.add_number(slice, "registers", shape.registers);
        let shared_bytes = shape
            .static_shared_bytes
            .saturating_add(shape.dynamic_shared_bytes);
        self.out.add_number(slice, "shared_bytes", shared_bytes);
    }

    fn write_sample(&mut self, process: ProcessId, sample: &Event) -> Result<(), Error> {
        let metric = self.view.facts().metrics.get(&sample.metric());
        let key = SeriesKey {
            process,
            metric: sample.metric(),
            lane: sample.lane,
        };
        let has_reading = sample.value != Event::NO_READING;
        let track = match self.series.get(&key) {
            Some(&track) => track,
            None if !has_reading => return Ok(()),
            None => {
                let unit = metric.map_or("", |metric| &metric.unit);
                let uuid = self.tracks.add_counter(
                    &mut self.out,
                    process,
                    series_name(metric, sample),
                    unit,
                )?;
                SeriesTrack {
                    uuid,
                    has_reading: false,
                }
            }
        };
        self.series.insert(
            key,
            SeriesTrack {
                has_reading,
                ..track
            },
        );
        if has_reading {
            let scale = 10f64.powi(metric.map_or(0, |metric| metric.decimals.into()));
            let reading = TrackEvent {
                double_counter_value: Some(sample.value as f64 / scale),
                ..Default::default()
            };
            self.out
                .write_event(sample.start, track.uuid, proto::TYPE_COUNTER, reading)?;
        } else if track.has_reading {
            // Perfetto draws a counter's last value until its next, so where readings stop is
            // marked beside the holes.
            let text = format!("no reading of {} from here", series_name(metric, sample));
            let mark = self.out.event_with_name("loss", &text);
            self.tracks.write_instant(
                &mut self.out,
                TrackRow {
                    process,
                    kind: RowKind::Loss,
                },
                sample.start,
                mark,
            )?;
        }
        Ok(())
    }

    fn write_holes(&mut self, window: Span) -> Result<(), Error> {
        for hole in holes_in(self.view, window) {
            let mut slice = self
                .out
                .event_with_name("loss", &format!("unknown: {}", hole.cause.name()));
            self.out.add_number(
                &mut slice,
                "lost_events",
                i64::try_from(hole.events).unwrap_or(i64::MAX),
            );
            let row = TrackRow {
                process: hole.process,
                kind: RowKind::Loss,
            };
            self.tracks.write_slice(
                &mut self.out,
                row,
                Span::new(hole.start_ns, hole.end_ns),
                slice,
            )?;
        }
        Ok(())
    }

    /// Writes every note of the trace. One from outside the window stands at the window's edge.
    fn write_notes(&mut self, window: Span) -> Result<(), Error> {
        let shown = window.clip(self.view.span());
        let row = TrackRow {
            process: ProcessId::NODE,
            kind: RowKind::Notes,
        };
        for note in self.view.facts().notes.values() {
            let mark = self.out.event_with_text(note.level.name(), &note.text);
            self.tracks.write_instant(
                &mut self.out,
                row,
                note.time_ns.clamp(shown.start, shown.end),
                mark,
            )?;
        }
        Ok(())
    }
}

/// The row of its process on which an event is drawn.
fn row_kind(event: &Event) -> RowKind {
    let info = event.kind.info();
    if info.value == ValueField::Nesting && event.value == Event::UNNESTED {
        return RowKind::UnnestedRanges;
    }
    if info.value == ValueField::Samples {
        return RowKind::HostSamples(event.thread());
    }
    match info.lane {
        LaneField::Stream if event.kind.is_gpu_work() => RowKind::Stream {
            device: event.device,
            stream: event.stream(),
        },
        LaneField::Stream => RowKind::Queued {
            device: event.device,
            stream: event.stream(),
        },
        LaneField::Memory => RowKind::Memory(event.device),
        LaneField::Device => RowKind::Device(DeviceId(event.lane as u16)),
        LaneField::Thread | LaneField::MetricScope | LaneField::Unknown => {
            RowKind::Thread(event.thread())
        }
    }
}

/// The name of the argument that shows an event's `value`, or `None` if the value says nothing.
fn name_of_value(event: &Event) -> Option<&'static str> {
    match event.kind.info().value {
        ValueField::Bytes => Some("bytes"),
        ValueField::CudaEvent => Some("event"),
        ValueField::Reading => Some("reading"),
        ValueField::Samples => Some("samples"),
        ValueField::Faults => Some("faults"),
        ValueField::Graph if event.value > 0 => Some("graph"),
        ValueField::Result if event.value != 0 => Some("result"),
        ValueField::Graph | ValueField::Result | ValueField::Nesting | ValueField::Unused => None,
    }
}

fn series_name(metric: Option<&Metric<String>>, sample: &Event) -> String {
    match metric {
        Some(metric) if metric.scope == Scope::SINGLE => metric.name.clone(),
        Some(metric) if metric.scope == Scope::PER_PID => {
            format!("{} pid {}", metric.name, sample.lane)
        }
        Some(metric) => format!("{} {}", metric.name, sample.lane),
        None => format!("metric #{}", sample.metric()),
    }
}
