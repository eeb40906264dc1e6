//! Samples where in their code kernels stall.
//!
//! ```text
//! CUPTI's samples ─ tally: by instruction ─ record: by line ─ outbox
//! CUPTI's modules ─ modules ─ cubin ────────┘
//! ```
//!
//! Sampling may start and end only while the program launches nothing, which is for the callers to
//! bring about: see [`PcSampler`].

mod modules;
mod record;
mod tally;

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use cupti::clock::monotonic_ns;
use cupti::counters::{Library, PcSampler, PcSamples, Refusal};
use cupti::driver::{Context, Driver};
use wire::codes::Level;

use self::modules::Modules;
use self::tally::Tally;
use super::claim::while_claimed;
use crate::cubin;
use crate::outbox::{Message, Outbox};
use crate::system::lock;

/// The time between two reports is the recording's age, within these bounds.
const MIN_REPORT_PERIOD_NS: u64 = 1_000_000_000;
const MAX_REPORT_PERIOD_NS: u64 = 30_000_000_000;

/// The locks are taken in the order of the fields.
pub struct StallSampler {
    outbox: &'static Outbox,
    /// Held across CUPTI's calls, of which only a read is sure to be short.
    samplers: Mutex<Vec<PcSampler>>,
    recording: Mutex<Option<Recording>>,
    /// The library, from the first recording of stalls on.
    library: Mutex<Option<Library>>,
    modules: Mutex<Modules>,
    last_warning: Mutex<String>,
    has_ended_tracing: AtomicBool,
}

struct Recording {
    tally: Tally,
    began_ns: u64,
    next_report_ns: u64,
}

impl StallSampler {
    pub fn new(outbox: &'static Outbox) -> Self {
        StallSampler {
            outbox,
            samplers: Mutex::default(),
            recording: Mutex::default(),
            library: Mutex::default(),
            modules: Mutex::default(),
            last_warning: Mutex::default(),
            has_ended_tracing: AtomicBool::new(false),
        }
    }

    /// Counts samples from now on. Those that CUPTI still has from before are thrown away.
    pub fn begin_recording(&self, library: Library) {
        self.read();
        self.has_ended_tracing.store(false, Relaxed);
        let now = monotonic_ns();
        *lock(&self.library) = Some(library);
        *lock(&self.recording) = Some(Recording {
            tally: Tally::default(),
            began_ns: now,
            next_report_ns: now + MIN_REPORT_PERIOD_NS,
        });
    }

    /// Sends the last records.
    pub fn end_recording(&self) {
        if let Some(mut recording) = lock(&self.recording).take() {
            self.report(&mut recording.tally);
        }
        lock(&self.last_warning).clear();
    }

    /// Keeps a module's code if it is worth that. It runs on a thread of the program.
    pub fn saw_module(&self, image: &[u8]) {
        let library = *lock(&self.library);
        let has_lines = cubin::has_lines(image);
        let is_wanted = lock(&self.modules).wants(image.len(), has_lines);
        if is_wanted
            && let Some(Ok(checksum)) = library.map(|library| library.module_checksum(image))
        {
            lock(&self.modules).add(checksum, image);
        }
    }

    /// Whether a start has failed in a way that makes CUPTI stop tracing.
    pub fn has_ended_tracing(&self) -> bool {
        self.has_ended_tracing.load(Relaxed)
    }

    /// The contexts that are being sampled.
    pub fn contexts(&self) -> Vec<Context> {
        lock(&self.samplers)
            .iter()
            .map(|sampler| sampler.context)
            .collect()
    }

    /// Starts to sample `context`, which must be current. The user is told of a refusal.
    pub fn start(&self, library: Library, driver: Driver, context: Context) -> Result<(), Refusal> {
        let mut samplers = lock(&self.samplers);
        let known = samplers
            .iter_mut()
            .find(|sampler| sampler.context == context);
        let outcome = match known {
            Some(sampler) => sampler.resume().map_err(Refusal::from),
            None => while_claimed(driver, || PcSampler::start(library, driver, context))
                .map(|sampler| samplers.push(sampler)),
        };
        if let Err(refusal) = &outcome {
            self.has_ended_tracing
                .fetch_or(refusal.ends_tracing(), Relaxed);
            if samplers.is_empty() {
                library.sleep();
            }
            self.warn(Level::WARNING, &refusal.to_string());
        }
        outcome
    }

    /// Takes the last samples, and no more until the next start. The queued work must have ended.
    pub fn pause(&self) {
        for sampler in lock(&self.samplers).iter_mut() {
            self.take_last_samples(sampler);
        }
    }

    /// Ends the sampling of all contexts, whose queued work must have ended.
    pub fn end(&self) {
        self.end_where(&|_| true);
    }

    /// Ends the sampling of a context that is being destroyed.
    pub fn forget(&self, context: Context) {
        self.end_where(&|sampled| sampled == context);
    }

    /// Lets go of the samplers without a call of CUPTI, which another profiler has taken over.
    pub fn abandon(&self) {
        lock(&self.samplers).clear();
    }

    fn end_where(&self, is_ending: &dyn Fn(Context) -> bool) {
        let mut samplers = lock(&self.samplers);
        let was_sampling = !samplers.is_empty();
        for mut sampler in samplers.extract_if(.., |sampler| is_ending(sampler.context)) {
            self.take_last_samples(&mut sampler);
            sampler.end();
        }
        let library = *lock(&self.library);
        if was_sampling
            && samplers.is_empty()
            && let Some(library) = library
        {
            library.sleep();
        }
    }

    fn take_last_samples(&self, sampler: &mut PcSampler) {
        if sampler.pause().is_ok() {
            self.read_from(sampler);
        }
    }

    /// Takes the samples that CUPTI has, so that they do not pile up there. It does nothing while
    /// sampling starts or ends.
    pub fn read(&self) {
        if let Ok(mut samplers) = self.samplers.try_lock() {
            for sampler in samplers.iter_mut() {
                self.read_from(sampler);
            }
        }
    }

    fn read_from(&self, sampler: &mut PcSampler) {
        let mut recording = lock(&self.recording);
        let outcome = sampler.read(&mut |samples: PcSamples<'_>| {
            if let Some(recording) = &mut *recording {
                recording
                    .tally
                    .add(&samples, &|checksum| lock(&self.modules).get(checksum));
            }
        });
        if let Err(error) = outcome
            && recording.is_some()
        {
            self.warn(
                Level::WARNING,
                &format!("some samples were lost, since {error}"),
            );
        }
    }

    /// Reads the samples, and sends the records that have changed if that is due.
    pub fn flush(&self, now: u64) {
        self.read();
        if let Ok(mut recording) = self.recording.try_lock()
            && let Some(recording) = &mut *recording
            && now >= recording.next_report_ns
        {
            let age_ns = now - recording.began_ns;
            recording.next_report_ns =
                now + age_ns.clamp(MIN_REPORT_PERIOD_NS, MAX_REPORT_PERIOD_NS);
            self.report(&mut recording.tally);
        }
    }

    fn report(&self, tally: &mut Tally) {
        tally.report(|record| self.outbox.try_send(Message::of(record)));
    }

    /// Tells the user why stalls cannot be sampled, unless that was the last reason too.
    pub fn warn(&self, level: Level, reason: &str) {
        let last_reason = std::mem::replace(&mut *lock(&self.last_warning), reason.to_owned());
        if last_reason != reason {
            self.outbox
                .note(level, &format!("stalls cannot be sampled: {reason}"));
        }
    }
}
