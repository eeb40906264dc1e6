//! Lays slices out on tracks. Perfetto's slices must nest within a track, and kernels of one stream
//! may overlap, so a row takes as many tracks as it needs. Perfetto draws tracks of one name as
//! one.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use trace::{Facts, Span, ThreadKey};
use wire::{DeviceId, ProcessId, StreamId, ThreadId};

use super::packets::Packets;
use super::proto::{
    self, CounterDescriptor, ProcessDescriptor, ThreadDescriptor, TrackDescriptor, TrackEvent,
};
use crate::Error;

/// How deep slices nest on a thread's track. Older releases of Perfetto drop slices that are nested
/// 255 deep.
const MAX_DEPTH: usize = 200;

/// A slice tries only this many of its row's tracks before it opens another.
const MAX_TRACKS_TRIED: usize = 256;

/// Invented pids and tids begin here, past Linux's largest.
const FIRST_INVENTED_ID: u32 = 1 << 23;

/// One row of Perfetto's timeline.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct TrackRow {
    pub process: ProcessId,
    pub kind: RowKind,
}

/// What a row shows of its process.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum RowKind {
    Thread(ThreadId),
    /// A thread's sampled functions, which do not nest with its calls and ranges.
    HostSamples(ThreadId),
    Stream {
        device: DeviceId,
        stream: StreamId,
    },
    /// What else a stream was told to do, at the time when it was told.
    Queued {
        device: DeviceId,
        stream: StreamId,
    },
    Device(DeviceId),
    /// The allocations, page faults and migrations of a device.
    Memory(DeviceId),
    /// Ranges that need not nest, and so would make a thread's own slices look like their children.
    UnnestedRanges,
    Loss,
    Notes,
}

/// One of the tracks of a row.
struct Track {
    uuid: u64,
    /// The ends of its open slices, outermost first.
    open_ends: Vec<u64>,
}

/// The track that a process's other tracks stand under. The node of a single trace has none, and both
/// its numbers are 0.
#[derive(Clone, Copy, Default)]
struct ProcessTrack {
    uuid: u64,
    /// The pid in the export, which may be an invented one.
    pid: u32,
}

/// The pids and tids that an export has used.
#[derive(Default)]
pub struct Ids {
    pids: UniqueIds,
    tids: UniqueIds,
}

pub struct Tracks<'a> {
    facts: &'a Facts,
    /// What tells the trace from others in the export.
    label: Option<&'a str>,
    processes: FxHashMap<ProcessId, ProcessTrack>,
    rows: BTreeMap<TrackRow, Vec<Track>>,
    ids: Ids,
}

impl<'a> Tracks<'a> {
    pub fn new(facts: &'a Facts, label: Option<&'a str>, ids: Ids) -> Self {
        Tracks {
            facts,
            label,
            processes: FxHashMap::default(),
            rows: BTreeMap::new(),
            ids,
        }
    }

    /// Begins a slice on the first track of the row that has room for it.
    ///
    /// The slices of a row must come in order of start, and of those that start together the
    /// longest first.
    pub fn write_slice(
        &mut self,
        out: &mut Packets,
        row: TrackRow,
        span: Span,
        event: TrackEvent,
    ) -> Result<(), Error> {
        let max_depth = if matches!(row.kind, RowKind::Thread(_)) {
            MAX_DEPTH
        } else {
            1
        };
        let tracks = self.rows.entry(row).or_default();
        let first_tried = tracks.len().saturating_sub(MAX_TRACKS_TRIED);
        for track in &mut tracks[first_tried..] {
            track.close_until(out, span.start)?;
            let nests = track.open_ends.last().is_none_or(|&end| span.end <= end);
            if nests && track.open_ends.len() < max_depth {
                track.open_ends.push(span.end);
                return out.write_event(span.start, track.uuid, proto::TYPE_SLICE_BEGIN, event);
            }
        }
        self.add_track(out, row)?;
        self.write_slice(out, row, span, event)
    }

    /// Writes an event without a duration on the row's first track.
    pub fn write_instant(
        &mut self,
        out: &mut Packets,
        row: TrackRow,
        time: u64,
        event: TrackEvent,
    ) -> Result<(), Error> {
        if self.rows.get(&row).is_none_or(Vec::is_empty) {
            self.add_track(out, row)?;
        }
        let track = &mut self.rows.entry(row).or_default()[0];
        track.close_until(out, time)?;
        out.write_event(time, track.uuid, proto::TYPE_INSTANT, event)
    }

    /// Adds a track for a series of readings, and returns its uuid.
    pub fn add_counter(
        &mut self,
        out: &mut Packets,
        process: ProcessId,
        name: String,
        unit: &str,
    ) -> Result<u64, Error> {
        let parent_uuid = self.process_track(out, process)?.uuid;
        let counter = Some(CounterDescriptor {
            unit_name: unit.to_owned(),
        });
        out.write_track(TrackDescriptor {
            name,
            counter,
            parent_uuid,
            ..TrackDescriptor::default()
        })
    }

    /// Ends every slice that is still open, and gives the ids back.
    pub fn close_all(mut self, out: &mut Packets) -> Result<Ids, Error> {
        for track in self.rows.values_mut().flatten() {
            track.close_until(out, u64::MAX)?;
        }
        Ok(self.ids)
    }

    /// The track of a process, which is written when it is first asked for.
    fn process_track(
        &mut self,
        out: &mut Packets,
        process: ProcessId,
    ) -> Result<ProcessTrack, Error> {
        if process == ProcessId::NODE && self.label.is_none() {
            return Ok(ProcessTrack::default());
        }
        if let Some(&track) = self.processes.get(&process) {
            return Ok(track);
        }
        let known = self.facts.processes.get(&process);
        let mut identity = match known {
            Some(known) => self.ids.pids.claim(known.pid, &known.name),
            None => self.ids.pids.claim(0, ""),
        };
        if let Some(label) = self.label {
            identity.name = match known {
                Some(_) => format!("{label}: {}", identity.name),
                None => label.to_owned(),
            };
        }
        let descriptor = ProcessDescriptor {
            pid: identity.id,
            process_name: identity.name,
        };
        let uuid = out.write_track(TrackDescriptor {
            process: Some(descriptor),
            ..TrackDescriptor::default()
        })?;
        let track = ProcessTrack {
            uuid,
            pid: identity.id,
        };
        self.processes.insert(process, track);
        Ok(track)
    }

    fn add_track(&mut self, out: &mut Packets, row: TrackRow) -> Result<(), Error> {
        let parent = self.process_track(out, row.process)?;
        let tracks = self.rows.entry(row).or_default();
        let descriptor = match row.kind {
            RowKind::Thread(_) if !tracks.is_empty() => named_track("overlapping", tracks[0].uuid),
            RowKind::Thread(thread) if row.process == ProcessId::NODE => {
                named_track(&format!("Thread {thread}"), parent.uuid)
            }
            RowKind::Thread(thread) => {
                let name = self.facts.threads.get(&ThreadKey {
                    process: row.process,
                    thread,
                });
                let identity = self
                    .ids
                    .tids
                    .claim(thread.0, name.map_or("", String::as_str));
                let thread = ThreadDescriptor {
                    pid: parent.pid,
                    tid: identity.id,
                    thread_name: identity.name,
                };
                TrackDescriptor {
                    thread: Some(thread),
                    ..TrackDescriptor::default()
                }
            }
            RowKind::HostSamples(thread) => {
                named_track(&format!("Thread {thread} sampled"), parent.uuid)
            }
            RowKind::Stream { device, stream } => {
                named_track(&format!("GPU {device} stream {stream}"), parent.uuid)
            }
            RowKind::Queued { device, stream } => {
                named_track(&format!("GPU {device} stream {stream} queued"), parent.uuid)
            }
            RowKind::Device(device) => named_track(&format!("GPU {device}"), parent.uuid),
            RowKind::Memory(device) => named_track(&format!("GPU {device} memory"), parent.uuid),
            RowKind::UnnestedRanges => named_track("Ranges", parent.uuid),
            RowKind::Loss => named_track("Missing data", parent.uuid),
            RowKind::Notes => named_track("Notes", parent.uuid),
        };
        tracks.push(Track {
            uuid: out.write_track(descriptor)?,
            open_ends: Vec::new(),
        });
        Ok(())
    }
}

fn named_track(name: &str, parent_uuid: u64) -> TrackDescriptor {
    TrackDescriptor {
        name: name.to_owned(),
        parent_uuid,
        ..TrackDescriptor::default()
    }
}

impl Track {
    /// Ends the open slices that end by `time`.
    fn close_until(&mut self, out: &mut Packets, time: u64) -> Result<(), Error> {
        while let Some(end) = self.open_ends.pop_if(|end| *end <= time) {
            out.write_event(end, self.uuid, proto::TYPE_SLICE_END, TrackEvent::default())?;
        }
        Ok(())
    }
}

/// Hands out pids or tids. Perfetto takes one as an identity and 0 as the idle task, while ours
/// repeat from container to container.
#[derive(Default)]
struct UniqueIds {
    taken: FxHashSet<u32>,
}

/// What a process or thread is called in the export.
struct Identity {
    id: u32,
    name: String,
}

impl UniqueIds {
    /// Gives the id itself if it is free. If not, it gives an invented one, and adds the real one
    /// to the name.
    fn claim(&mut self, id: u32, name: &str) -> Identity {
        if (1..=i32::MAX as u32).contains(&id) && self.taken.insert(id) {
            return Identity {
                id,
                name: name.to_owned(),
            };
        }
        let mut invented = FIRST_INVENTED_ID + self.taken.len() as u32;
        while !self.taken.insert(invented) {
            invented += 1;
        }
        Identity {
            id: invented,
            name: format!("{name} ({id})").trim_start().to_owned(),
        }
    }
}
