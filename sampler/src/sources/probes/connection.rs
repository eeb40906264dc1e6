//! One probe's connection, which is one process of the recording, or one turn of that process. What
//! the probe sends is untrusted.

use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use wire::block::Unpacker;
use wire::codes::{HoleCause, Level, Scope};
use wire::counters::MAX_COUNTERS;
use wire::kinds::DropClass;
use wire::limits::clip;
use wire::measure::{Span, Unreported};
use wire::probe::{self, Busy, CudaStarted, Hello, Start, TracingResumed};
use wire::record::{Checkpoint, Counts, Holdings, Hole, Metric, Process, ProcessEnd, Thread};
use wire::stalls::{MAX_PATH_BYTES, Stalls};
use wire::{Batch, Content, Error, Frame, Kind, ProcessId, Record, Splitter};

use super::capture_range::{CaptureFilter, CaptureRange, Filtered};
use super::exit_cause;
use super::launches::Launches;
use super::naming::Namer;
use super::permission::SafeUsers;
use super::protocol::{self, ProbeMessage};
use super::renumber::Renumberer;
use super::spool::{self, Spool};
use super::turns::{Caller, Recorded, Turns, Visit};
use crate::hub::Hub;
use crate::sources::node_sensors::GpuDiscovery;
use crate::system::file_view::FileView;

/// How long a program's `cuInit` is kept waiting for NVML to tell which GPUs there are.
const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(4);

/// How long work that was queued before tracing began, and so is never seen, may still be running.
const QUEUED_NS: u64 = 5_000_000_000;

const READ_BYTES: usize = 64 << 10;

const TURN_NOT_ENDED: &str = "it did not hand over the end of a turn, perhaps because it was \
    stopped, so that time is not recorded";

/// What all the connections of a recording share.
#[derive(Clone)]
pub struct ConnectionSettings {
    pub hub: Arc<Hub>,
    pub discovery: Arc<GpuDiscovery>,
    /// What each probe is told to record.
    pub start: Start,
    pub capture_range: Option<CaptureRange>,
    /// The users whose processes may load CUPTI.
    pub safe_users: SafeUsers,
    pub turns: Option<Arc<Turns>>,
}

pub struct Connection {
    socket: Arc<UnixStream>,
    settings: Arc<ConnectionSettings>,
    /// The process's record. Its id is that of the node until the probe has said hello.
    process: Process<String>,
    uid: u32,
    splitter: Splitter,
    unpacker: Unpacker,
    launches: Launches,
    capture_filter: Option<CaptureFilter>,
    /// The process's part in the turn, in a recording in turns.
    visit: Option<Visit>,
    renumberer: Renumberer,
    /// The end that the probe has sent, if it has.
    end: Option<ProcessEnd>,
    /// After a late start, the time in which unseen work may run. The first work that is seen ends
    /// it.
    unseen_work: Option<Span>,
    spool: Option<Spool>,
    /// The bytes of the stream that have been taken, and how many of them the greeting took.
    taken_bytes: u64,
    greeting_bytes: u64,
    /// The last generation of the spool's journal that has come in the stream.
    journal_sent: u32,
    /// The probe's time in its last checkpoint.
    complete_ns: u64,
    /// Whether that checkpoint has not been published, because events before it were held.
    owes_checkpoint: bool,
    /// Whether the sampler has hung up on a process that was still there.
    pub was_cut_off: Arc<AtomicBool>,
}

impl Connection {
    pub fn new(
        socket: Arc<UnixStream>,
        settings: Arc<ConnectionSettings>,
        node_pid: u32,
        uid: u32,
    ) -> Self {
        Connection {
            socket,
            process: Process {
                node_pid,
                ..Process::default()
            },
            uid,
            splitter: Splitter::default(),
            unpacker: Unpacker::default(),
            launches: Launches::default(),
            capture_filter: settings.capture_range.clone().map(CaptureFilter::new),
            visit: None,
            renumberer: Renumberer::new(
                settings.hub.clone(),
                Namer::new(FileView::of(node_pid, uid)),
            ),
            end: None,
            unseen_work: None,
            spool: None,
            taken_bytes: 0,
            greeting_bytes: 0,
            journal_sent: 0,
            complete_ns: 0,
            owes_checkpoint: false,
            was_cut_off: Arc::default(),
            settings,
        }
    }

    fn hub(&self) -> &Hub {
        &self.settings.hub
    }

    fn has_greeted(&self) -> bool {
        self.process.id != ProcessId::NODE
    }

    /// Takes all that the probe sends, and returns whether all of it made sense.
    pub fn run(mut self) -> bool {
        let mut outcome = self.read_socket();
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
        if !self.has_greeted() {
            return outcome.is_ok();
        }

        let spool = self.spool.take();
        if outcome.is_ok()
            && let Some(spool) = &spool
        {
            outcome = self.read_spool(spool);
        }
        if let Err(error) = &outcome {
            let text = format!(
                "its probe sent what cannot be read ({error}), so it is no longer recorded"
            );
            self.note(Level::WARNING, &text);
        }

        self.publish_the_rest();
        if outcome.is_ok()
            && self
                .visit
                .as_ref()
                .is_some_and(|visit| self.end.is_some() || visit.is_overdue)
        {
            self.leave_turn();
            return true;
        }

        let end = self
            .end
            .unwrap_or_else(|| self.infer_end(spool.as_ref(), outcome.is_ok()));
        let mut hub = self.hub().lock();
        if !end.flushed {
            hub.tally.unflushed_processes += 1;
        }
        hub.publish(
            ProcessEnd {
                process: self.process.id,
                ..end
            }
            .into(),
        );
        outcome.is_ok()
    }

    /// Leaves the process to the turns, which publish its end once it has gone.
    fn leave_turn(self) {
        let end_ns = self
            .end
            .map_or_else(|| self.hub().clock.now(), |end| end.time_ns);
        if !self.end.is_some_and(|end| end.flushed) {
            self.mark_unrecorded(Span::new(
                self.complete_ns,
                self.hub().clock.to_monotonic(end_ns),
            ));
            self.note(Level::WARNING, TURN_NOT_ENDED);
        }
        if let Some(visit) = self.visit {
            visit.leave(
                Recorded {
                    process: self.process,
                    devices: self.renumberer.into_devices(),
                },
                end_ns,
            );
        }
    }

    /// Publishes what is still waiting for records that will now never come.
    fn publish_the_rest(&mut self) {
        // After an abrupt end, work may be missing only because CUPTI still had it.
        if self.end.is_some_and(|end| end.flushed) {
            let unreported = self.launches.unreported.finish();
            self.mark_unreported(unreported);
        }
        self.settle(cupti::clock::monotonic_ns());
        self.renumberer.release_all();
        self.note_missing_names();
        if self.owes_checkpoint {
            self.publish_checkpoint();
        }
    }

    fn note_missing_names(&mut self) {
        for text in self.renumberer.take_notes() {
            self.note(Level::INFO, clip(&text));
        }
    }

    /// Works out the end of a process whose probe has sent none.
    fn infer_end(&self, spool: Option<&Spool>, was_readable: bool) -> ProcessEnd {
        let time_ns = self.hub().clock.now();
        // Only CUPTI holds records that are not in the spool.
        let flushed = spool.is_some() && was_readable && self.process.cuda_since_ns.is_none();
        let on_purpose = !was_readable
            || self.was_cut_off.load(Relaxed)
            || spool.is_some_and(Spool::has_exited_well)
            || (self.settings.start.watch_exit
                && exit_cause::is_known_to_be_no_crash(self.process.node_pid));
        ProcessEnd {
            process: self.process.id,
            time_ns,
            flushed,
            on_purpose,
        }
    }

    fn read_socket(&mut self) -> Result<(), Error> {
        let mut buffer = vec![0; READ_BYTES];
        while self.end.is_none() {
            self.hub().wait_for_sinks();
            if self
                .visit
                .as_mut()
                .is_some_and(|visit| !visit.wait_for_bytes(&self.socket))
            {
                break;
            }
            let received = match spool::receive(&self.socket, &mut buffer) {
                Ok(received) if received.length > 0 => received,
                Err(rustix::io::Errno::INTR) => continue,
                Ok(_) | Err(_) => break,
            };
            if self.taken_bytes == 0 {
                self.spool = received.spool;
            }
            self.take_bytes(&buffer[..received.length])?;
        }
        Ok(())
    }

    /// Takes the rest of the stream, and then what the probe had not put into the stream yet.
    fn read_spool(&mut self, spool: &Spool) -> Result<(), Error> {
        let mut buffer = vec![0; READ_BYTES];
        let end = spool.stream_end(self.stream_offset());
        while self.end.is_none() {
            self.hub().wait_for_sinks();
            match spool.read_stream(self.stream_offset(), end, &mut buffer) {
                0 => break,
                length => self.take_bytes(&buffer[..length])?,
            }
        }

        let mut batch = spool.read_journal(self.journal_sent);
        if let Some(end) = self.end {
            batch
                .events
                .retain(|event| self.recording_time(event.end) <= end.time_ns);
        }
        self.take_events(batch);

        let lost_events = spool.lost_events();
        if lost_events > 0 {
            let start_ns = self
                .recording_time(self.complete_ns)
                .max(self.process.start_ns);
            self.publish_own_hole(
                Span::new(start_ns, self.hub().clock.now()),
                HoleCause::PROBE_QUEUE,
                lost_events,
            );
        }
        Ok(())
    }

    /// How much of the stream has been taken, as the spool counts it.
    fn stream_offset(&self) -> u64 {
        self.taken_bytes - self.greeting_bytes
    }

    /// Takes the stream's next bytes. A frame that the stream ends in is no error: it is simply the
    /// tail of a killed program.
    fn take_bytes(&mut self, mut bytes: &[u8]) -> Result<(), Error> {
        self.taken_bytes += bytes.len() as u64;
        let mut splitter = std::mem::take(&mut self.splitter);
        while let Some(piece) = splitter.next_piece(&mut bytes) {
            if !self.has_greeted() {
                self.greeting_bytes = piece.offset + piece.length + 1;
            }
            let frame = piece.frame.map_err(|_| Error::Checksum)?;
            if self.has_greeted() {
                self.take_frame(&frame)?;
            } else {
                self.take_greeting(&frame)?;
            }
        }
        self.splitter = splitter;
        Ok(())
    }

    fn take_greeting(&mut self, frame: &Frame<'_>) -> Result<(), Error> {
        match ProbeMessage::parse(frame)? {
            ProbeMessage::Hello(hello) => self.greet(&hello),
            ProbeMessage::Busy(busy) => self.note_busy(&busy),
            ProbeMessage::CudaStarted(_)
            | ProbeMessage::JournalSent(_)
            | ProbeMessage::TracingResumed(_)
            | ProbeMessage::Content(_) => {
                return Err(Error::Malformed("greeting"));
            }
        }
        Ok(())
    }

    fn take_frame(&mut self, frame: &Frame<'_>) -> Result<(), Error> {
        match ProbeMessage::parse(frame)? {
            ProbeMessage::CudaStarted(cuda) => self.take_cuda_start(&cuda),
            ProbeMessage::TracingResumed(resumed) => self.take_resumption(resumed),
            ProbeMessage::JournalSent(journal) => self.journal_sent = journal.generation,
            ProbeMessage::Content(Content::Block(block)) => {
                let mut batch = Batch::default();
                self.unpacker.unpack(&block, &mut batch)?;
                self.take_events(batch);
            }
            ProbeMessage::Content(Content::Record(record)) => self.take_record(record),
            ProbeMessage::Content(Content::Unknown)
            | ProbeMessage::Hello(_)
            | ProbeMessage::Busy(_) => {}
        }
        Ok(())
    }

    /// Makes the process part of the recording, and tells its probe to start.
    fn greet(&mut self, hello: &Hello) {
        if !self.join_turn(hello) {
            // The probe takes this for a sampler that has gone, and sleeps.
            let _ = self.socket.shutdown(std::net::Shutdown::Both);
            return;
        }

        let ConnectionSettings {
            hub,
            discovery,
            start,
            safe_users,
            ..
        } = &*self.settings;
        if !self.has_greeted() {
            self.process.id = hub.lock().new_process_id();
            self.process.start_ns = hub.clock.now();
        }
        self.process.pid = hello.pid;
        self.process.name = clip(&hello.name).to_owned();
        self.process.rank = hello.rank;
        self.process.rank_count = hello.rank_count;
        self.process.job = clip(&hello.job).to_owned();
        hub.publish(self.process.clone());
        hub.lock().note_activity(&self.process);

        let mut start = Start {
            has_spool: self.spool.is_some(),
            ..start.clone()
        };
        if !start.no_cupti {
            discovery.wait(DISCOVERY_TIMEOUT);
            if !safe_users.include(self.uid) {
                self.note(
                    Level::WARNING,
                    "its kernels are not recorded: on this Jetson, the process must run as root",
                );
                start.no_cupti = true;
            }
        }
        start.compute_capabilities = hub.lock().devices.compute_capabilities();
        protocol::send(&self.socket, &start);
    }

    /// In a recording in turns, goes on where the process's last turn has ended. Returns `false` if
    /// the process is not to be recorded now.
    fn join_turn(&mut self, hello: &Hello) -> bool {
        let Some(turns) = &self.settings.turns else {
            return true;
        };
        let Some(mut visit) = turns.admit(&Caller::new(&self.socket, self.process.node_pid, hello))
        else {
            return false;
        };
        if let Some(Recorded { process, devices }) = visit.take_recorded() {
            self.process = process;
            self.renumberer.inherit_devices(devices);
        }
        self.visit = Some(visit);
        true
    }

    /// Warns that another sampler has the process.
    fn note_busy(&self, busy: &Busy) {
        let name: String = busy.name.chars().take(64).collect();
        let other: String = busy.sampler.chars().take(64).collect();
        let text = format!(
            "{name} (pid {}) is being recorded by sampler {other}, and comes here when that one \
             stops. To end it: sampler stop --name {other}",
            busy.pid
        );
        self.hub()
            .note_on(&text, ProcessId::NODE, Level::WARNING, &text);
        self.count_warning();
    }

    fn take_cuda_start(&mut self, cuda: &CudaStarted) {
        let is_first = self.process.cuda_since_ns.is_none();
        let since_ns = self.recording_time(cuda.since_ns);
        let traced_ns = self.recording_time(cuda.traced_ns);
        if let Some(visit) = &mut self.visit {
            self.process
                .cuda_since_ns
                .get_or_insert(since_ns.max(visit.span().start));
            if !cuda.cupti.is_empty() {
                self.process.cupti = clip(&cuda.cupti).to_owned();
                visit.start_tracing(since_ns, traced_ns);
            }
        } else {
            self.process.cuda_since_ns = Some(since_ns);
            self.process.cupti = clip(&cuda.cupti).to_owned();
        }
        self.launches.use_library(&cuda.cupti);
        self.launches
            .unreported
            .excuse(Span::new(0, cuda.traced_ns));

        let mut hub = self.settings.hub.lock();
        if is_first {
            hub.tally.cuda_processes += 1;
        }
        hub.publish(self.process.clone().into());
        hub.publish(cpu_wait_metric().into());
        hub.note_activity(&self.process);
        drop(hub);

        if cuda.traced_ns > cuda.since_ns {
            self.mark_unrecorded(Span::new(cuda.since_ns, cuda.traced_ns));
            self.expect_unseen_work(cuda.traced_ns);
        }
    }

    fn take_resumption(&mut self, resumed: TracingResumed) {
        if resumed.has_unseen_work {
            self.expect_unseen_work(resumed.traced_ns);
        }
        if let Some(filter) = &mut self.capture_filter
            && let Some(start_ns) = resumed.profiler_start_ns
        {
            filter.start_profiler(start_ns);
        }
    }

    fn expect_unseen_work(&mut self, traced_ns: u64) {
        self.unseen_work = Some(Span::new(traced_ns, traced_ns.saturating_add(QUEUED_NS)));
    }

    fn take_events(&mut self, mut batch: Batch) {
        batch.process = self.process.id;
        // The probe sends samples whatever the program does.
        if batch.events.iter().any(|event| {
            event.kind.info().drop_class != DropClass::Samples && event.kind != Kind::HostSample
        }) {
            self.hub().lock().note_activity(&self.process);
        }
        self.launches.add(&batch);

        if self.unseen_work.is_some() {
            let gpu_work = batch.events.iter().filter(|event| event.kind.is_gpu_work());
            if let Some(first_ns) = gpu_work.map(|event| event.start).min() {
                self.mark_unseen_work(first_ns);
                self.unseen_work = None;
            }
        }

        if let Some(visit) = &mut self.visit {
            visit.trim(&mut batch);
        }
        match &mut self.capture_filter {
            Some(filter) => {
                let filtered = filter.take(batch);
                self.publish_filtered(filtered);
            }
            None => self.renumberer.publish(batch),
        }
    }

    fn take_record(&mut self, record: Record) {
        let process = self.process.id;
        match record {
            Record::Name(ref name) => {
                self.launches.define(name);
                if let Some(filter) = &mut self.capture_filter {
                    filter.define(name);
                }
                self.renumberer.define(&record);
            }
            Record::Shape(_) | Record::Stack(_) => self.renumberer.define(&record),
            Record::Device(device) => self.renumberer.describe_device(device),
            Record::Thread(thread) => self.hub().publish(Thread {
                process,
                name: clip(&thread.name).to_owned(),
                ..thread
            }),
            Record::Counts(counts) => {
                if counts.values.len() <= MAX_COUNTERS {
                    self.hub().publish(Counts { process, ..counts });
                }
            }
            Record::Stalls(stalls) => {
                let paths_fit = stalls.files.iter().all(|file| file.len() <= MAX_PATH_BYTES);
                if stalls.is_within_limits() && paths_fit {
                    self.hub().publish(Stalls { process, ..stalls });
                }
            }
            Record::Holdings(holdings) => self.take_holdings(holdings),
            Record::Note(note) => self.note(note.level, clip(&note.text)),
            Record::Hole(hole) => {
                let span = Span::new(hole.start_ns, hole.end_ns);
                self.launches.unreported.excuse(span);
                self.publish_hole(span, hole.cause, hole.events);
            }
            Record::Checkpoint(checkpoint) => self.take_checkpoint(checkpoint.complete_ns),
            Record::ProcessEnd(end) => {
                self.end = Some(ProcessEnd {
                    time_ns: self.recording_time(end.time_ns),
                    ..end
                })
            }
            // A probe speaks only for its own process, and these are the sampler's to write.
            Record::Header(_)
            | Record::Metric(_)
            | Record::Process(_)
            | Record::Exit(_)
            | Record::End(_)
            | Record::Trigger(_)
            | Record::Cut(_)
            | Record::Outline(_)
            | Record::Output(_)
            | Record::Totals(_)
            | Record::Counter(_) => {}
        }
    }

    fn take_holdings(&mut self, holdings: Holdings) {
        let own_time = self.own_time();
        let [since_ns, peak_ns, time_ns] = [holdings.since_ns, holdings.peak_ns, holdings.time_ns]
            .map(|time| {
                self.recording_time(time)
                    .clamp(own_time.start, own_time.end)
            });
        self.renumberer.publish_holdings(Holdings {
            process: self.process.id,
            since_ns,
            peak_ns,
            time_ns,
            ..holdings
        });
    }

    fn take_checkpoint(&mut self, complete_ns: u64) {
        self.complete_ns = complete_ns;
        self.settle(complete_ns);
        let unreported = self.launches.unreported.settle(complete_ns);
        self.mark_unreported(unreported);

        // A later checkpoint will do for one that would overtake held events.
        self.owes_checkpoint = !self.renumberer.release_ready();
        self.note_missing_names();
        if !self.owes_checkpoint {
            self.publish_checkpoint();
        }
    }

    fn publish_checkpoint(&self) {
        let complete_ns = self.recording_time(self.complete_ns);
        self.hub().publish(Checkpoint {
            process: self.process.id,
            complete_ns: complete_ns.min(self.own_time().end),
            ..Checkpoint::default()
        });
    }

    /// Publishes what was waiting for the probe's records to be complete up to this time.
    fn settle(&mut self, complete_ns: u64) {
        self.mark_unseen_work(complete_ns);
        if let Some(filter) = &mut self.capture_filter {
            let filtered = filter.settle(complete_ns);
            self.publish_filtered(filtered);
        }
    }

    fn publish_filtered(&mut self, filtered: Filtered) {
        for batch in filtered.batches {
            self.renumberer.publish(batch);
        }
        for span in filtered.unrecorded {
            self.mark_unrecorded(span);
        }
    }

    /// Marks the time in which unseen work may have run, up to the probe's `until_ns`.
    fn mark_unseen_work(&mut self, until_ns: u64) {
        if let Some(unseen) = self.unseen_work {
            let past = unseen.clip(Span::new(0, until_ns));
            self.mark_unrecorded(past);
            self.unseen_work = Some(Span::new(past.end, unseen.end));
        }
    }

    /// Marks the spans in which the GPU did work that CUPTI never reported.
    fn mark_unreported(&self, spans: Vec<Span>) {
        for span in spans {
            self.publish_hole(span, HoleCause::UNREPORTED, 0);
            self.publish_note(Level::WARNING, Unreported::NOTE);
            self.hub().lock().tally.absence_is_explained = true;
        }
    }

    /// Marks a span as not recorded, from the time at which the process started CUDA. A hole makes
    /// every GPU's time unknown, which a process without CUDA has no part in.
    fn mark_unrecorded(&self, span: Span) {
        let Some(since_ns) = self.process.cuda_since_ns else {
            return;
        };
        let start_ns = self.recording_time(span.start).max(since_ns);
        let end_ns = self.recording_time(span.end);
        if start_ns < end_ns {
            self.publish_own_hole(Span::new(start_ns, end_ns), HoleCause::NOT_RECORDED, 0);
        }
    }

    /// Publishes a hole over a span of the probe's time.
    fn publish_hole(&self, span: Span, cause: HoleCause, events: u64) {
        let start_ns = self.recording_time(span.start);
        let end_ns = self.recording_time(span.end);
        self.publish_own_hole(Span::new(start_ns, end_ns), cause, events);
    }

    /// Publishes a hole over a span of the recording's time, as far as it is this connection's.
    fn publish_own_hole(&self, span: Span, cause: HoleCause, events: u64) {
        if span.falls_in(self.own_time()) {
            let Span { start, end } = span.clip(self.own_time());
            self.hub().publish(Hole {
                process: self.process.id,
                start_ns: start,
                end_ns: end,
                cause,
                events,
            });
        }
    }

    /// The time that the connection speaks for.
    fn own_time(&self) -> Span {
        self.visit.as_ref().map_or(Span::ALL, Visit::span)
    }

    /// Converts a probe's time to the recording's. No record can speak of the future.
    fn recording_time(&self, monotonic_ns: u64) -> u64 {
        let clock = &self.hub().clock;
        clock.since_origin(monotonic_ns).min(clock.now())
    }

    /// Tells the user about this process. A warning means that something is missing.
    fn note(&self, level: Level, text: &str) {
        self.publish_note(level, text);
        if level == Level::WARNING {
            self.count_warning();
        }
    }

    fn publish_note(&self, level: Level, text: &str) {
        let Process { id, pid, name, .. } = &self.process;
        self.hub()
            .note_on(text, *id, level, &format!("{name} (pid {pid}): {text}"));
    }

    fn count_warning(&self) {
        let tally = &mut self.hub().lock().tally;
        tally.absence_is_explained = true;
        tally.has_warned_of_gaps = true;
    }
}

/// Describes the one metric that probes sample.
fn cpu_wait_metric() -> Metric<String> {
    Metric {
        id: probe::CPU_WAIT_METRIC,
        name: "thread.cpu_wait".into(),
        unit: "ns".into(),
        decimals: 0,
        interval_ns: probe::CPU_WAIT_INTERVAL_NS,
        source: "schedstat".into(),
        scope: Scope::PER_THREAD,
    }
}
