//! Lays slices out on tracks. Perfetto's slices must nest within a track, and kernels of one stream may overlap, so
//! a row takes as many tracks as it needs. Perfetto draws tracks of one name as one.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use trace::{Facts, Span};
use wire::{DeviceId, ProcessId, StreamId, ThreadId};

use super::packets::Packets;
use super::proto::{self, ProcessDescriptor, ThreadDescriptor, TrackDescriptor, TrackEvent};
use crate::Error;

/// Older releases of Perfetto drop slices that are nested 255 deep.
const DEEPEST: usize = 200;

/// A slice tries only this many of its row's tracks before it opens another.
const TRACKS_TRIED: usize = 256;

/// Past Linux's largest pid.
const FIRST_INVENTED_ID: u32 = 1 << 23;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Row {
    Thread(ThreadId),
    Stream {
        device: DeviceId,
        stream: StreamId,
    },
    /// Ranges that need not nest, and so would make a thread's own slices look like their children.
    Ranges,
    Loss,
    Notes,
}

struct Track {
    uuid: u64,
    /// The ends of its open slices, outermost first.
    ends: Vec<u64>,
}

pub struct Tracks<'a> {
    facts: &'a Facts,
    /// The uuid and the pid in the export.
    processes: FxHashMap<ProcessId, (u64, u32)>,
    rows: BTreeMap<(ProcessId, Row), Vec<Track>>,
    pids: UniqueIds,
    tids: UniqueIds,
}

impl<'a> Tracks<'a> {
    pub fn new(facts: &'a Facts) -> Self {
        let (pids, tids) = Default::default();
        Tracks { facts, processes: FxHashMap::default(), rows: BTreeMap::new(), pids, tids }
    }

    /// The slices of a row come in order of start, and of those that start together the longest first.
    pub fn slice(
        &mut self,
        out: &mut Packets,
        place: (ProcessId, Row),
        span: Span,
        event: TrackEvent,
    ) -> Result<(), Error> {
        let depth = if matches!(place.1, Row::Thread(_)) { DEEPEST } else { 1 };
        let tracks = self.rows.entry(place).or_default();
        let first = tracks.len().saturating_sub(TRACKS_TRIED);
        for track in &mut tracks[first..] {
            track.close_until(out, span.start)?;
            if track.ends.len() < depth && track.ends.last().is_none_or(|&end| span.end <= end) {
                track.ends.push(span.end);
                return out.event(span.start, track.uuid, proto::TYPE_SLICE_BEGIN, event);
            }
        }
        self.add_track(out, place)?;
        self.slice(out, place, span, event)
    }

    pub fn instant(
        &mut self,
        out: &mut Packets,
        place: (ProcessId, Row),
        time: u64,
        event: TrackEvent,
    ) -> Result<(), Error> {
        if self.rows.get(&place).is_none_or(Vec::is_empty) {
            self.add_track(out, place)?;
        }
        let track = &mut self.rows.entry(place).or_default()[0];
        track.close_until(out, time)?;
        out.event(time, track.uuid, proto::TYPE_INSTANT, event)
    }

    pub fn close_all(&mut self, out: &mut Packets) -> Result<(), Error> {
        self.rows.values_mut().flatten().try_for_each(|track| track.close_until(out, u64::MAX))
    }

    /// The uuid of a process's track and its pid. The node has neither, so its tracks stand at the top.
    pub fn process(&mut self, out: &mut Packets, process: ProcessId) -> Result<(u64, u32), Error> {
        if process == ProcessId::NODE {
            return Ok((0, 0));
        } else if let Some(&known) = self.processes.get(&process) {
            return Ok(known);
        }
        let (own_pid, name) = self.facts.processes.get(&process).map_or((0, ""), |known| (known.pid, &known.name));
        let (pid, process_name) = self.pids.claim(own_pid, name);
        let uuid = out.track(TrackDescriptor {
            process: Some(ProcessDescriptor { pid, process_name }),
            ..TrackDescriptor::default()
        })?;
        self.processes.insert(process, (uuid, pid));
        Ok((uuid, pid))
    }

    fn add_track(&mut self, out: &mut Packets, (process, row): (ProcessId, Row)) -> Result<(), Error> {
        let (parent_uuid, pid) = self.process(out, process)?;
        let named = |name: &str| TrackDescriptor { name: name.to_owned(), parent_uuid, ..TrackDescriptor::default() };
        let tracks = self.rows.entry((process, row)).or_default();
        let descriptor = match (row, tracks.first()) {
            (Row::Thread(_), Some(thread)) => TrackDescriptor { parent_uuid: thread.uuid, ..named("overlapping") },
            (Row::Thread(thread), None) if pid == 0 => named(&format!("Thread {thread}")),
            (Row::Thread(thread), None) => {
                let name = self.facts.threads.get(&trace::ThreadKey { process, thread }).map_or("", String::as_str);
                let (tid, thread_name) = self.tids.claim(thread.0, name);
                TrackDescriptor { thread: Some(ThreadDescriptor { pid, tid, thread_name }), ..Default::default() }
            }
            (Row::Stream { device, stream }, _) => named(&format!("GPU {device} stream {stream}")),
            (Row::Ranges, _) => named("Ranges"),
            (Row::Loss, _) => named("Missing data"),
            (Row::Notes, _) => named("Notes"),
        };
        tracks.push(Track { uuid: out.track(descriptor)?, ends: Vec::new() });
        Ok(())
    }
}

impl Track {
    fn close_until(&mut self, out: &mut Packets, time: u64) -> Result<(), Error> {
        while let Some(end) = self.ends.pop_if(|end| *end <= time) {
            out.event(end, self.uuid, proto::TYPE_SLICE_END, TrackEvent::default())?;
        }
        Ok(())
    }
}

/// Perfetto takes a pid or tid as an identity and 0 as the idle task, while ours repeat from container to container.
#[derive(Default)]
struct UniqueIds(FxHashSet<u32>);

impl UniqueIds {
    /// The id itself if it is free. If not, an invented one, with the real one added to the name.
    fn claim(&mut self, id: u32, name: &str) -> (u32, String) {
        if (1..=i32::MAX as u32).contains(&id) && self.0.insert(id) {
            return (id, name.to_owned());
        }
        let mut invented = FIRST_INVENTED_ID + self.0.len() as u32;
        while !self.0.insert(invented) {
            invented += 1;
        }
        (invented, format!("{name} ({id})").trim_start().to_owned())
    }
}
