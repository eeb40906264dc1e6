//! Writes a trace as Perfetto's protobuf: track events, with flows from launch calls to their work.

mod flows;
mod packets;
mod proto;
mod tracks;

use std::io::Write;

use rustc_hash::FxHashMap;
use trace::{Item, Names, Span, View, Window};
use wire::codes::{Route, Scope};
use wire::{Event, Kind, ProcessId};

use self::flows::{Flows, Linked};
use self::packets::Packets;
use self::proto::{CounterDescriptor, TrackDescriptor, TrackEvent};
use self::tracks::{Row, Tracks};
use crate::{Error, Progress};

/// The extensions that only Perfetto's files have.
pub const PERFETTO_EXTENSIONS: [&str; 3] = ["pftrace", "perfetto-trace", "perfetto"];

/// Writes the events that have a moment in `window`, whole, and the samples taken in it.
pub fn write_perfetto(view: &View, window: Window, out: &mut dyn Write, progress: &Progress) -> Result<(), Error> {
    let (facts, window) = (view.facts(), view.within_cut(window).span());
    let mut export = Export { view, out: Packets::new(out, facts.header.wall_ns)?, tracks: Tracks::new(facts) };
    export.write_events(window, progress)?;
    export.write_samples(window)?;
    export.write_loss_and_notes(window)?;
    export.tracks.close_all(&mut export.out)?;
    export.out.flush()
}

struct Export<'a> {
    view: &'a View,
    out: Packets<'a>,
    tracks: Tracks<'a>,
}

impl Export<'_> {
    fn write_events(&mut self, window: Span, progress: &Progress) -> Result<(), Error> {
        let (view, mut flows) = (self.view, Flows::default());
        let mut add = |items: &[Item]| {
            let (names, mut items) = (view.names(), items.to_vec());
            // Where times are whole microseconds, work often starts together with its call.
            items.sort_by_key(|item| (item.event.start, item.event.kind.is_gpu_work()));
            items.first().inspect(|first| progress.reach(first.event.start, window.clip(view.span())));
            items
                .into_iter()
                .filter_map(|item| flows.push(item))
                .try_for_each(|linked| self.write_event(linked, &names))
        };
        add(&view.running_at(window.start))?;
        view.for_each_event(window, add)?;
        let names = view.names();
        std::iter::from_fn(|| flows.pop()).try_for_each(|linked| self.write_event(linked, &names))
    }

    fn write_event(&mut self, (item, flows): Linked, names: &Names) -> Result<(), Error> {
        let (Item { process, event, .. }, out) = (&item, &mut self.out);
        let category = if item.is_range() { Kind::Range.name() } else { event.kind.name() };
        let mut slice = match &item.label {
            Some(label) => out.worded(category, &label.text),
            None => out.named(category, names.full(item.name)),
        };
        self.add_arguments(&item, names, &mut slice);
        let row = if event.kind.is_gpu_work() {
            slice.terminating_flow_ids = flows;
            Row::Stream { device: event.device, stream: event.stream() }
        } else {
            slice.flow_ids = flows;
            if item.is_range() && event.value == Event::UNNESTED { Row::Ranges } else { Row::Thread(event.thread()) }
        };
        if event.kind == Kind::Mark {
            self.tracks.instant(&mut self.out, (*process, row), event.start, slice)
        } else {
            self.tracks.slice(&mut self.out, (*process, row), item.span(), slice)
        }
    }

    fn add_arguments(&mut self, item: &Item, names: &Names, slice: &mut TrackEvent) {
        let (event, out) = (item.event, &mut self.out);
        if let Some(label) = item.label.as_ref().filter(|label| !label.domain.is_empty()) {
            out.add_text(slice, "domain", &label.domain);
        } else if item.label.is_none() && event.correlation != 0 {
            out.add_number(slice, "correlation", event.correlation);
        }
        match event.kind {
            Kind::Kernel | Kind::Graph if event.value > 0 => out.add_number(slice, "graph", event.value),
            Kind::Copy | Kind::Memset => out.add_number(slice, "bytes", event.value),
            Kind::Call if event.value != 0 => out.add_number(slice, "result", event.value),
            Kind::OpenRange => out.add_text(slice, "end", "still open"),
            _ => {}
        }
        if event.kind == Kind::Copy {
            let Route { source, destination, .. } = Route::from_op(event.op);
            out.add_text(slice, "memory", &format!("{} to {}", source.name(), destination.name()));
        } else if let Some(shape) = self.view.shape(event.op).filter(|_| event.kind == Kind::Kernel) {
            for (name, [x, y, z]) in [("grid", shape.grid), ("block", shape.block)] {
                out.add_text(slice, name, &format!("{x}, {y}, {z}"));
            }
            out.add_number(slice, "registers", shape.registers);
            out.add_number(slice, "shared_bytes", shape.static_shared_bytes.saturating_add(shape.dynamic_shared_bytes));
            if names.raw(item.name) != names.full(item.name) {
                out.add_text(slice, "raw_name", names.raw(item.name));
            }
        }
    }

    /// Perfetto draws a counter's last value until its next, so where readings stop is marked beside the holes.
    fn write_samples(&mut self, window: Span) -> Result<(), Error> {
        let mut series = FxHashMap::<(ProcessId, u32, u32), (u64, bool)>::default();
        let Export { view, out, tracks } = self;
        view.for_each_sample(window, |process, sample| {
            let metric = view.facts().metrics.get(&sample.metric());
            let name = || match metric {
                Some(metric) if metric.scope == Scope::SINGLE => metric.name.clone(),
                Some(metric) if metric.scope == Scope::PER_PID => format!("{} pid {}", metric.name, sample.lane),
                Some(metric) => format!("{} {}", metric.name, sample.lane),
                None => format!("metric #{}", sample.op),
            };
            let (key, has_reading) = ((process, sample.op, sample.lane), sample.value != Event::NO_READING);
            let (track, had_reading) = match series.get(&key) {
                Some(&known) => known,
                None if !has_reading => return Ok(()),
                None => {
                    let unit_name = metric.map_or(String::new(), |metric| metric.unit.clone());
                    let (counter, (parent_uuid, _)) =
                        (Some(CounterDescriptor { unit_name }), tracks.process(out, process)?);
                    (out.track(TrackDescriptor { name: name(), counter, parent_uuid, ..Default::default() })?, false)
                }
            };
            series.insert(key, (track, has_reading));
            if has_reading {
                let scale = 10f64.powi(metric.map_or(0, |metric| metric.decimals.into()));
                let reading =
                    TrackEvent { double_counter_value: Some(sample.value as f64 / scale), ..Default::default() };
                out.event(sample.start, track, proto::TYPE_COUNTER, reading)
            } else if had_reading {
                let mark = out.named("loss", &format!("no reading of {} from here", name()));
                tracks.instant(out, (process, Row::Loss), sample.start, mark)
            } else {
                Ok(())
            }
        })
    }

    fn write_loss_and_notes(&mut self, window: Span) -> Result<(), Error> {
        for (hole, span) in crate::cut::holes_in(self.view, window) {
            let mut slice = self.out.named("loss", &format!("unknown: {}", hole.cause.name()));
            self.out.add_number(&mut slice, "lost_events", i64::try_from(hole.events).unwrap_or(i64::MAX));
            self.tracks.slice(&mut self.out, (hole.process, Row::Loss), span, slice)?;
        }
        let shown = window.clip(self.view.span());
        for note in self.view.facts().notes.values() {
            let mark = self.out.worded(note.level.name(), &note.text);
            self.tracks.instant(
                &mut self.out,
                (ProcessId::NODE, Row::Notes),
                note.time_ns.clamp(shown.start, shown.end),
                mark,
            )?;
        }
        Ok(())
    }
}
