//! One probe's connection, which is one process of the recording. What it sends is untrusted.

use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use rustix::net::SendFlags;
use wire::ProcessId;
use wire::block::Unpacker;
use wire::codes::{HoleCause, Level, Scope};
use wire::frame::{self, Body};
use wire::limits::clip;
use wire::measure::{Span, Unreported};
use wire::probe::{self, Busy, CudaStarted, Hello, JournalSent, Start};
use wire::record::{Checkpoint, Hole, Metric, Process, ProcessEnd, Thread};
use wire::{Batch, Content, Error, Frame, Kind, Record, Splitter};

use super::capture::{Gate, Passed};
use super::ending;
use super::launches::Launches;
use super::probes::Setup;
use super::renumber::Renumberer;
use super::spool::{self, Spool};

/// How long a program's `cuInit` is kept waiting for NVML to tell which GPUs there are.
const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(4);

/// How long work that was queued before tracing began, and so is never seen, may still be running.
const QUEUED_NS: u64 = 5_000_000_000;

const READ_BYTES: usize = 64 << 10;

/// Commands are a few small frames, for which a socket always has room.
pub fn send(socket: &UnixStream, command: &impl Body) {
    let mut bytes = Vec::new();
    if frame::append(0, 0, command, &mut bytes).is_ok() {
        let _ = rustix::net::send(socket, &bytes, SendFlags::NOSIGNAL | SendFlags::DONTWAIT);
    }
}

pub struct Connection {
    socket: Arc<UnixStream>,
    setup: Arc<Setup>,
    /// Its id is 0 until the probe has said hello.
    process: Process<String>,
    unpacker: Unpacker,
    renumberer: Renumberer,
    launches: Launches,
    end: Option<ProcessEnd>,
    uid: u32,
    gate: Option<Gate>,
    /// After a late start, the time in which unseen work may run. The first work that is seen ends it.
    unsure: Option<Span>,
    splitter: Splitter,
    spool: Option<Spool>,
    /// The bytes of the stream that have been taken, and how many of them the greeting took.
    taken_bytes: u64,
    greeting_bytes: u64,
    /// The last generation of the spool's journal that has come in the stream.
    journal_sent: u32,
    /// The probe's time in its last checkpoint.
    complete_ns: u64,
    /// Set if the sampler hangs up on a process that is still there.
    pub was_cut_off: Arc<AtomicBool>,
}

impl Connection {
    pub fn new(socket: Arc<UnixStream>, setup: Arc<Setup>, node_pid: u32, uid: u32) -> Self {
        Connection {
            socket,
            process: Process { node_pid, ..Process::default() },
            unpacker: Unpacker::default(),
            renumberer: Renumberer::new(setup.hub.clone()),
            launches: Launches::default(),
            end: None,
            uid,
            gate: setup.capture_range.clone().map(Gate::new),
            unsure: None,
            splitter: Splitter::default(),
            spool: None,
            taken_bytes: 0,
            greeting_bytes: 0,
            journal_sent: 0,
            complete_ns: 0,
            was_cut_off: Arc::default(),
            setup,
        }
    }

    /// Returns whether all that the probe sent made sense.
    pub fn run(mut self) -> bool {
        let outcome = self.read_socket();
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
        if self.process.id == ProcessId::NODE {
            return outcome.is_ok();
        }
        let spool = self.spool.take();
        let outcome = outcome.and_then(|()| spool.as_ref().map_or(Ok(()), |spool| self.read_spool(spool)));
        if let Err(error) = &outcome {
            self.note(
                Level::WARNING,
                &format!("its probe sent what cannot be read ({error}), so it is no longer recorded"),
            );
        }
        // After an abrupt end, work may be missing only because CUPTI still had it.
        if self.end.is_some_and(|end| end.flushed) {
            let unreported = self.launches.unreported.finish();
            self.mark_unreported(unreported);
        }
        self.settle(cupti::clock::monotonic_ns());
        self.renumberer.release_all();
        let end = self.end.unwrap_or_else(|| ProcessEnd {
            time_ns: self.setup.hub.clock.now(),
            // Only CUPTI holds records that are not in the spool.
            flushed: spool.is_some() && outcome.is_ok() && self.process.cuda_since_ns.is_none(),
            on_purpose: outcome.is_err()
                || self.was_cut_off.load(Relaxed)
                || spool.is_some_and(|it| it.has_exited_well())
                || (self.setup.start.watch_exit && ending::is_known_to_be_no_crash(self.process.node_pid)),
            ..ProcessEnd::default()
        });
        let mut hub = self.setup.hub.lock();
        hub.tally.unflushed_processes += u64::from(!end.flushed);
        hub.publish(ProcessEnd { process: self.process.id, ..end }.into());
        outcome.is_ok()
    }

    fn read_socket(&mut self) -> Result<(), Error> {
        let mut buffer = vec![0; READ_BYTES];
        while self.end.is_none() {
            self.setup.hub.await_encoders();
            match spool::receive(&self.socket, &mut buffer) {
                Err(rustix::io::Errno::INTR) => {}
                Ok((0, _)) | Err(_) => break,
                Ok((length, spool)) => {
                    if self.taken_bytes == 0 {
                        self.spool = spool;
                    }
                    self.take_bytes(&buffer[..length])?;
                }
            }
        }
        Ok(())
    }

    /// Takes the rest of the stream, and then what the probe had not put into the stream yet.
    fn read_spool(&mut self, spool: &Spool) -> Result<(), Error> {
        let mut buffer = vec![0; READ_BYTES];
        let end = spool.stream_end(self.stream_offset());
        while self.end.is_none() {
            self.setup.hub.await_encoders();
            match spool.read_stream(self.stream_offset(), end, &mut buffer) {
                0 => break,
                length => self.take_bytes(&buffer[..length])?,
            }
        }
        let mut batch = spool.read_journal(self.journal_sent);
        batch.events.retain(|event| self.end.is_none_or(|end| self.time(event.end) <= end.time_ns));
        self.take_events(Batch { process: self.process.id, ..batch });
        if let events @ 1.. = spool.lost_events() {
            let start_ns = self.time(self.complete_ns).max(self.process.start_ns);
            let end_ns = self.setup.hub.clock.now();
            let cause = HoleCause::PROBE_QUEUE;
            self.setup.hub.publish(Hole { process: self.process.id, start_ns, end_ns, cause, events });
        }
        Ok(())
    }

    /// How much of the stream has been taken, as the spool counts it.
    fn stream_offset(&self) -> u64 {
        self.taken_bytes - self.greeting_bytes
    }

    /// A frame that the stream ends in is simply the tail of a killed program.
    fn take_bytes(&mut self, mut bytes: &[u8]) -> Result<(), Error> {
        self.taken_bytes += bytes.len() as u64;
        let mut splitter = std::mem::take(&mut self.splitter);
        while let Some(piece) = splitter.next_piece(&mut bytes) {
            if self.process.id == ProcessId::NODE {
                self.greeting_bytes = piece.offset + piece.length + 1;
            }
            self.take_frame(&piece.frame.map_err(|_| Error::Checksum)?)?;
        }
        self.splitter = splitter;
        Ok(())
    }

    fn take_frame(&mut self, frame: &Frame<'_>) -> Result<(), Error> {
        match (frame.kind, self.process.id) {
            (probe::HELLO, ProcessId::NODE) => self.greet(frame.read("Hello")?),
            (probe::BUSY, ProcessId::NODE) => self.refused(&frame.read("Busy")?),
            (_, ProcessId::NODE) => return Err(Error::Malformed("greeting")),
            (probe::CUDA_STARTED, _) => self.cuda_started(frame.read("CudaStarted")?),
            (probe::JOURNAL_SENT, _) => self.journal_sent = frame.read::<JournalSent>("JournalSent")?.generation,
            _ => match Content::parse(frame)? {
                Content::Block(block) => {
                    let mut batch = Batch::default();
                    self.unpacker.unpack(&block, &mut batch)?;
                    self.take_events(Batch { process: self.process.id, ..batch });
                }
                Content::Record(record) => self.take_record(record),
                Content::Unknown => {}
            },
        }
        Ok(())
    }

    fn greet(&mut self, hello: Hello) {
        let Setup { hub, discovery, start, is_unsafe_for, .. } = &*self.setup;
        let (id, name) = (hub.lock().new_process_id(), clip(&hello.name).to_owned());
        self.process = Process { id, pid: hello.pid, name, start_ns: hub.clock.now(), ..self.process.clone() };
        hub.publish(self.process.clone());
        hub.lock().note_activity(id, false);
        if !start.no_cupti {
            discovery.wait(DISCOVERY_TIMEOUT);
        }
        let compute_capabilities = hub.lock().devices.compute_capabilities();
        let is_unsafe = !start.no_cupti && is_unsafe_for(self.uid);
        if is_unsafe {
            self.note(Level::WARNING, "its kernels are not recorded: on this Jetson, the process must run as root");
        }
        let no_cupti = start.no_cupti || is_unsafe;
        send(&self.socket, &Start { compute_capabilities, no_cupti, has_spool: self.spool.is_some(), ..start.clone() });
    }

    fn refused(&self, busy: &Busy) {
        let [name, other] = [&busy.name, &busy.sampler].map(|text| text.chars().take(64).collect::<String>());
        let text = format!(
            "{name} (pid {}) is being recorded by sampler {other}, and comes here when that one stops. \
             To end it: sampler stop --name {other}",
            busy.pid
        );
        self.setup.hub.note_on(&text, ProcessId::NODE, Level::WARNING, &text);
        let tally = &mut self.setup.hub.lock().tally;
        tally.absence_is_explained = true;
        tally.has_warned_of_gaps = true;
    }

    fn take_events(&mut self, batch: Batch) {
        // The probe sends samples whatever the program does.
        if batch.events.iter().any(|event| event.kind != Kind::Sample) {
            self.setup.hub.lock().note_activity(self.process.id, self.process.cuda_since_ns.is_some());
        }
        self.launches.add(&batch);
        let starts = batch.events.iter().filter(|event| event.kind.is_gpu_work()).map(|event| event.start);
        if let Some(first) = self.unsure.and_then(|_| starts.min()) {
            self.mark_unsure(first);
            self.unsure = None;
        }
        match self.gate.as_mut() {
            Some(gate) => {
                let passed = gate.take(batch);
                self.pass(passed);
            }
            None => self.renumberer.publish(batch),
        }
    }

    /// Publishes what was waiting for the probe's records to be complete up to this time.
    fn settle(&mut self, complete_ns: u64) {
        self.complete_ns = complete_ns;
        self.mark_unsure(complete_ns);
        let passed = self.gate.as_mut().map(|gate| gate.settle(complete_ns)).unwrap_or_default();
        self.pass(passed);
    }

    fn pass(&mut self, passed: Passed) {
        passed.batches.into_iter().for_each(|batch| self.renumberer.publish(batch));
        passed.unrecorded.into_iter().for_each(|span| self.mark_unrecorded(span));
    }

    fn mark_unsure(&mut self, until_ns: u64) {
        if let Some(unsure) = self.unsure {
            let past = unsure.clip(Span::new(0, until_ns));
            self.mark_unrecorded(past);
            self.unsure = Some(Span::new(past.end, unsure.end));
        }
    }

    fn mark_unreported(&self, spans: Vec<Span>) {
        let (hub, Process { id: process, pid, name, .. }) = (&self.setup.hub, &self.process);
        for span in spans {
            let (start_ns, end_ns) = (self.time(span.start), self.time(span.end));
            hub.publish(Hole { process: *process, start_ns, end_ns, cause: HoleCause::UNREPORTED, events: 0 });
            let text = format!("{name} (pid {pid}): {}", Unreported::NOTE);
            hub.note_on(Unreported::NOTE, *process, Level::WARNING, &text);
            hub.lock().tally.absence_is_explained = true;
        }
    }

    /// A hole makes every GPU's time unknown, which a process without CUDA has no part in.
    fn mark_unrecorded(&self, span: Span) {
        let Some(since_ns) = self.process.cuda_since_ns else { return };
        let (process, start_ns, end_ns) = (self.process.id, self.time(span.start).max(since_ns), self.time(span.end));
        if start_ns < end_ns {
            self.setup.hub.publish(Hole { process, start_ns, end_ns, cause: HoleCause::NOT_RECORDED, events: 0 });
        }
    }

    fn cuda_started(&mut self, cuda: CudaStarted) {
        let since_ns = self.time(cuda.since_ns);
        let is_first = self.process.cuda_since_ns.replace(since_ns).is_none();
        self.process.cupti = clip(&cuda.cupti).to_owned();
        self.launches.use_library(&cuda.cupti);
        self.launches.unreported.excuse(Span::new(0, cuda.traced_ns));
        let mut hub = self.setup.hub.lock();
        hub.tally.cuda_processes += u64::from(is_first);
        hub.publish(self.process.clone().into());
        hub.publish(cpu_wait_metric().into());
        hub.note_activity(self.process.id, true);
        drop(hub);
        if cuda.traced_ns > cuda.since_ns {
            self.mark_unrecorded(Span::new(cuda.since_ns, cuda.traced_ns));
            self.unsure = Some(Span::new(cuda.traced_ns, cuda.traced_ns.saturating_add(QUEUED_NS)));
        }
    }

    /// A probe speaks only for its own process, so records about the whole recording are ignored.
    fn take_record(&mut self, record: Record) {
        match &record {
            Record::Name(name) => {
                self.launches.define(name);
                self.gate.iter_mut().for_each(|gate| gate.define(name));
            }
            Record::Hole(hole) => self.launches.unreported.excuse(Span::new(hole.start_ns, hole.end_ns)),
            Record::Checkpoint(checkpoint) => {
                self.settle(checkpoint.complete_ns);
                let unreported = self.launches.unreported.settle(checkpoint.complete_ns);
                self.mark_unreported(unreported);
            }
            _ => {}
        }
        let (hub, process) = (&self.setup.hub, self.process.id);
        match record {
            Record::Name(_) | Record::Shape(_) => self.renumberer.define(&record),
            Record::Device(device) => self.renumberer.describe_device(device),
            Record::Thread(thread) => hub.publish(Thread { process, name: clip(&thread.name).to_owned(), ..thread }),
            Record::Counts(counts) if counts.values.len() <= wire::counters::MAX_COUNTERS => {
                hub.publish(wire::record::Counts { process, ..counts });
            }
            Record::Note(note) => self.note(note.level, clip(&note.text)),
            Record::Hole(hole) => {
                hub.publish(Hole {
                    process,
                    start_ns: self.time(hole.start_ns),
                    end_ns: self.time(hole.end_ns),
                    ..hole
                });
            }
            // A later checkpoint will do for one that would overtake held events.
            Record::Checkpoint(checkpoint) if self.renumberer.release_overdue() => {
                let complete_ns = self.time(checkpoint.complete_ns);
                hub.publish(Checkpoint { process, complete_ns, ..Checkpoint::default() });
            }
            Record::ProcessEnd(end) => self.end = Some(ProcessEnd { time_ns: self.time(end.time_ns), ..end }),
            _ => {}
        }
    }

    /// No record can speak of the future.
    fn time(&self, monotonic_ns: u64) -> u64 {
        let clock = &self.setup.hub.clock;
        clock.since_origin(monotonic_ns).min(clock.now())
    }

    fn note(&self, level: Level, text: &str) {
        let (hub, Process { id, pid, name, .. }) = (&self.setup.hub, &self.process);
        hub.note_on(text, *id, level, &format!("{name} (pid {pid}): {text}"));
        if level == Level::WARNING {
            let tally = &mut hub.lock().tally;
            tally.absence_is_explained = true;
            tally.has_warned_of_gaps = true;
        }
    }
}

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
