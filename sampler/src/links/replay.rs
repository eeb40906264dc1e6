//! `--replay`: sends a saved trace to the links.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use wire::ProcessId;
use wire::block::{Block, Unpacker};
use wire::codes::HoleCause;
use wire::measure::Coverage;
use wire::record::{Checkpoint, End, Header, Hole};
use wire::{Batch, Content, Frame, Record, Splitter};

use super::{Links, Origin, has_had_viewer};
use crate::cli::Options;
use crate::clock::Clock;
use crate::hub::{Hub, Tally};
use crate::report;
use crate::signals::ENDING;

/// Events go out in steps this long, as a probe hands them over.
const STEP: Duration = Duration::from_millis(50);

pub fn run(options: &Options, path: &Path) -> Result<ExitCode> {
    let header = first_header(path).with_context(|| format!("cannot replay {}", path.display()))?;
    let (links, speed) = (Links::claim(options)?, options.links.speed.unwrap_or(1.0));
    let position = Arc::new(AtomicU64::new(header.begin_ns));
    let hub = Hub::new(Clock::start(), header);
    let stop = Arc::<AtomicBool>::default();
    ENDING.into_iter().try_for_each(|signal| signal_hook::flag::register(signal, stop.clone()).map(drop))?;
    let sinks = links.carry(&match speed.is_finite() {
        true => Origin::Replay(hub.clone(), position.clone()),
        false => Origin::Whole(path.into(), stop.clone()),
    })?;
    while !has_had_viewer() && !stop.load(Relaxed) {
        std::thread::sleep(STEP);
    }
    if speed.is_finite() {
        let (began, (coverage, unpacker)) = ((Instant::now(), position.load(Relaxed)), Default::default());
        let mut player = Player { hub: &hub, position: &position, began, speed, coverage, unpacker, stop: &stop };
        for_each_frame(path, |frame| player.play(frame))?;
        hub.publish(End::at(position.load(Relaxed)));
        hub.close();
    }
    let mut is_complete = true;
    for closing in sinks.into_iter().map(|sink| sink.finish(&Tally::default())) {
        closing.lines.iter().filter(|_| closing.failed || !options.quiet).for_each(|line| report::say(line));
        is_complete &= !closing.failed;
    }
    Ok(ExitCode::from(if is_complete { 0 } else { crate::OWN_FAILURE }))
}

/// Calls `each` until it gives `None`. Frames of any recording but the first are passed over.
fn for_each_frame(path: &Path, mut each: impl FnMut(&Frame<'_>) -> Option<()>) -> Result<()> {
    let (mut file, mut splitter, mut recording) = (BufReader::new(File::open(path)?), Splitter::default(), None);
    while let mut bytes @ [_, ..] = file.fill_buf()? {
        let length = bytes.len();
        while let Some(piece) = splitter.next_piece(&mut bytes) {
            let frame = piece.frame.ok().filter(|frame| *recording.get_or_insert(frame.recording) == frame.recording);
            if frame.is_some_and(|frame| each(&frame).is_none()) {
                return Ok(());
            }
        }
        file.consume(length);
    }
    Ok(())
}

fn first_header(path: &Path) -> Result<Header<String>> {
    if !path.metadata()?.is_file() {
        bail!("it is not a file. Name a trace that a sampler or `gptui save` wrote");
    }
    let mut found = None;
    for_each_frame(path, |frame| {
        found = match Content::parse(frame) {
            Ok(Content::Record(Record::Header(header))) => Some(Ok(header)),
            Err(error @ wire::Error::NewerVersion(_)) => Some(Err(error)),
            _ => None,
        };
        found.is_none().then_some(())
    })?;
    Ok(found.context("it is not a gptui trace. Convert another tool's file with `gptui save FILE trace.bin`")??)
}

struct Player<'a> {
    hub: &'a Hub,
    position: &'a AtomicU64,
    /// When the replay began, and at what time of the trace.
    began: (Instant, u64),
    speed: f64,
    coverage: Coverage,
    unpacker: Unpacker,
    stop: &'a AtomicBool,
}

impl Player<'_> {
    /// `None` if a signal has ended the replay.
    fn play(&mut self, frame: &Frame<'_>) -> Option<()> {
        self.coverage.frame(frame.sequence);
        match Content::parse(frame) {
            Ok(Content::Block(block)) => self.play_block(&block),
            Ok(Content::Record(record)) => self.play_record(record),
            _ => Some(()),
        }
    }

    fn play_record(&mut self, record: Record) -> Option<()> {
        // The new streams' counts will add up, so damage that the old one's reveal has to be said outright.
        self.wait_for(record.latest_time())?;
        self.coverage.record(&record);
        self.coverage.take_holes().into_iter().for_each(|hole| self.hub.publish(hole));
        if !matches!(record, Record::End(_) | Record::Hole(_)) {
            self.hub.publish(record);
        }
        Some(())
    }

    fn play_block(&mut self, block: &Block<'_>) -> Option<()> {
        let (mut batch, summary) = (Batch::default(), block.summary);
        self.coverage.block(&summary);
        if self.unpacker.unpack(block, &mut batch).is_err() {
            let (process, start_ns, end_ns, events) =
                (summary.process, summary.first_ns, summary.last_ns, summary.events);
            self.hub.publish(Hole { process, start_ns, end_ns, cause: HoleCause::DAMAGE, events: events.into() });
        }
        batch.events.sort_by_key(|event| event.end);
        let mut rest = &batch.events[..];
        while let Some(first) = rest.first() {
            let now = self.wait_for(first.end)?;
            let events = rest.split_off(..rest.partition_point(|event| event.end <= now))?.to_vec();
            self.hub.lock().publish_events(batch.with_events(events));
        }
        Some(())
    }

    /// Returns the time of the trace that is due now, which is at least `time_ns`.
    fn wait_for(&self, time_ns: u64) -> Option<u64> {
        loop {
            let due_ns = self.began.1.saturating_add((self.began.0.elapsed().as_nanos() as f64 * self.speed) as u64);
            let reached_ns = due_ns.min(time_ns);
            self.position.fetch_max(reached_ns, Relaxed);
            if self.stop.load(Relaxed) {
                return None;
            }
            if due_ns >= time_ns {
                return Some(due_ns);
            }
            // Viewers take silence for a broken link.
            self.hub.publish(Checkpoint { process: ProcessId::NODE, complete_ns: reached_ns, ..Checkpoint::default() });
            std::thread::sleep(STEP);
        }
    }
}
