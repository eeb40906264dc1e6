//! Plays a saved trace into a hub, at its own pace or a multiple of that.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use wire::block::{Block, Unpacker};
use wire::codes::HoleCause;
use wire::measure::Coverage;
use wire::record::{Checkpoint, End, Header, Hole};
use wire::{Batch, Content, Frame, ProcessId, Record, Splitter};

use crate::hub::Hub;

/// How often events go out, which is about how often a probe hands them over.
const PUBLISH_PERIOD: Duration = Duration::from_millis(50);

/// Calls `visit` for each frame until it breaks. Frames of any recording but the first are passed
/// over.
fn visit_frames(path: &Path, mut visit: impl FnMut(&Frame<'_>) -> ControlFlow<()>) -> Result<()> {
    let mut file = BufReader::new(File::open(path)?);
    let mut splitter = Splitter::default();
    let mut first_recording = None;
    loop {
        let mut bytes = file.fill_buf()?;
        let length = bytes.len();
        if length == 0 {
            return Ok(());
        }
        while let Some(piece) = splitter.next_piece(&mut bytes) {
            let Ok(frame) = piece.frame else { continue };
            let recording = *first_recording.get_or_insert(frame.recording);
            if frame.recording == recording && visit(&frame).is_break() {
                return Ok(());
            }
        }
        file.consume(length);
    }
}

/// Reads a trace's header, and fails if the file is no trace that can be replayed.
pub fn first_header(path: &Path) -> Result<Header<String>> {
    ensure!(
        path.metadata()?.is_file(),
        "it is not a file. Name a trace that a sampler or `gptui save` wrote"
    );
    let mut found = None;
    visit_frames(path, |frame| {
        let content = Content::parse(frame);
        if let Ok(Content::Record(Record::Header(header))) = content {
            found = Some(Ok(header));
        } else if let Err(error @ wire::Error::NewerVersion(_)) = content {
            found = Some(Err(error));
        }
        if found.is_some() {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    })?;
    let header = found.context(
        "it is not a gptui trace. Convert another tool's file with \
            `gptui save FILE trace.bin`",
    )?;
    Ok(header?)
}

/// Publishes each record and event of a trace when its time has come.
///
/// The methods that return a [`ControlFlow`] break when the replay has been told to stop.
pub struct Player<'a> {
    hub: &'a Hub,
    /// The time of the trace that the replay has reached.
    position_ns: &'a AtomicU64,
    /// When the replay began, and at what time of the trace.
    began: Instant,
    begin_ns: u64,
    speed: f64,
    coverage: Coverage,
    unpacker: Unpacker,
    must_stop: &'a AtomicBool,
}

impl<'a> Player<'a> {
    pub fn new(
        hub: &'a Hub,
        position_ns: &'a AtomicU64,
        speed: f64,
        must_stop: &'a AtomicBool,
    ) -> Self {
        Player {
            hub,
            position_ns,
            began: Instant::now(),
            begin_ns: position_ns.load(Relaxed),
            speed,
            coverage: Coverage::default(),
            unpacker: Unpacker::default(),
            must_stop,
        }
    }

    /// Plays the trace until it ends or the replay is stopped, and then publishes an end.
    pub fn play(mut self, path: &Path) -> Result<()> {
        visit_frames(path, |frame| self.play_frame(frame))?;
        self.hub.publish(End::at(self.position_ns.load(Relaxed)));
        Ok(())
    }

    fn play_frame(&mut self, frame: &Frame<'_>) -> ControlFlow<()> {
        self.coverage.frame(frame.sequence);
        match Content::parse(frame) {
            Ok(Content::Block(block)) => self.play_block(&block),
            Ok(Content::Record(record)) => self.play_record(record),
            Ok(Content::Unknown) | Err(_) => ControlFlow::Continue(()),
        }
    }

    fn play_record(&mut self, record: Record) -> ControlFlow<()> {
        self.wait_for(record.latest_time())?;

        // The new streams' counts will add up, so the damage that the old one's reveal has to be
        // said outright. The coverage returns the trace's own holes too.
        self.coverage.record(&record);
        for hole in self.coverage.take_holes() {
            self.hub.publish(hole);
        }
        if !matches!(record, Record::End(_) | Record::Hole(_)) {
            self.hub.publish(record);
        }
        ControlFlow::Continue(())
    }

    fn play_block(&mut self, block: &Block<'_>) -> ControlFlow<()> {
        let summary = block.summary;
        self.coverage.block(&summary);
        let mut batch = Batch::default();
        if self.unpacker.unpack(block, &mut batch).is_err() {
            self.hub.publish(Hole {
                process: summary.process,
                start_ns: summary.first_ns,
                end_ns: summary.last_ns,
                cause: HoleCause::DAMAGE,
                events: summary.events.into(),
            });
        }

        batch.events.sort_by_key(|event| event.end);
        let mut rest = &batch.events[..];
        while let Some(first) = rest.first() {
            let due_ns = self.wait_for(first.end)?;
            let due_count = rest.partition_point(|event| event.end <= due_ns);
            self.hub
                .lock()
                .publish_events(batch.with_events(rest[..due_count].to_vec()));
            rest = &rest[due_count..];
        }
        ControlFlow::Continue(())
    }

    /// Waits for a time of the trace, and returns the time that is due by then, which may be later.
    fn wait_for(&self, time_ns: u64) -> ControlFlow<(), u64> {
        loop {
            let played_ns = self.began.elapsed().as_nanos() as f64 * self.speed;
            let due_ns = self.begin_ns.saturating_add(played_ns as u64);
            let reached_ns = due_ns.min(time_ns);
            self.position_ns.fetch_max(reached_ns, Relaxed);
            if self.must_stop.load(Relaxed) {
                return ControlFlow::Break(());
            }
            if due_ns >= time_ns {
                return ControlFlow::Continue(due_ns);
            }

            // Viewers take silence for a broken link.
            self.hub.publish(Checkpoint {
                process: ProcessId::NODE,
                complete_ns: reached_ns,
                ..Checkpoint::default()
            });
            std::thread::sleep(PUBLISH_PERIOD);
        }
    }
}
