//! The flight recorder: keeps the recent past in memory, and writes it only when something has happened.
//!
//! ```text
//! hub ─ recorder thread ─ buffer ─ pieces ─ snapshot thread ─ trace.snapshotN.bin
//!             ├ watch: the rules
//!             └ requests: `sampler snapshot`, SIGUSR1
//! ```

mod buffer;
mod open_ranges;
mod pauses;
mod recorder;
mod rule;
mod saved;
mod snapshot;
mod watch;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use wire::codes::TriggerKind;
use wire::record::Trigger;

use crate::cli::{Options, duration};
use crate::clock::Clock;
use crate::hub::{Hub, Subscription, Tally};
use crate::sinks::series::Series;
use crate::sinks::stream::EVENT_QUEUE_BYTES;
use crate::sinks::{Closing, Sink};
use crate::{command, report};
use recorder::Recorder;
use rule::Rule;
use saved::Saved;
use snapshot::{Asker, Snapshot};

/// At the end, how long the last snapshots may take to write.
const WRITE_TIMEOUT: Duration = Duration::from_secs(60);

/// How long a signal explains an abrupt end. A server takes SIGHUP as a request to reload, and runs on.
const TOLD_TO_END_NS: u64 = 5_000_000_000;

const SIGNAL_DELAY_NS: u64 = 250_000_000;

const WAITING_REQUESTS: usize = 64;

#[derive(Args, Clone)]
#[command(next_help_heading = "Flight recorder")]
pub struct RingOptions {
    /// Keep this much of the past in memory, and write it only on a trigger, a crash, SIGUSR1 or `sampler snapshot`
    #[arg(long, value_name = "T", value_parser = duration, group = "series", conflicts_with_all = ["no_file", "replay"])]
    pub ring: Option<Duration>,

    /// Take a snapshot when this holds: 'range:frame*>40ms', 'period:KERNEL>50ms', 'gap>20ms', 'gpu0.temp>90'
    #[arg(long, value_name = "RULE", value_parser = Rule::parse, requires = "ring")]
    trigger: Vec<Rule>,

    /// How much of the time after its trigger a snapshot holds
    #[arg(long, value_name = "T", default_value = "2s", value_parser = duration, requires = "ring")]
    after: Duration,

    /// The least time between two snapshots for one rule. A crash always gets one
    #[arg(long, value_name = "T", default_value = "1min", value_parser = duration, requires = "ring")]
    cooldown: Duration,

    /// The most memory for the ring, which holds less than its time if that is too little
    #[arg(long, value_name = "SIZE", default_value = "64MB", value_parser = crate::service::size, requires = "ring")]
    ring_size: u64,
}

type Request = (Trigger<String>, Option<Asker>);

/// A trigger without a length.
fn moment(kind: TriggerKind, time_ns: u64, subject: String) -> Trigger<String> {
    Trigger { kind, start_ns: time_ns, end_ns: time_ns, subject, ..Trigger::default() }
}

#[derive(Default)]
struct Shared {
    status: Mutex<Status>,
    /// When the command was last told to end, or 0.
    told_to_end_ns: AtomicU64,
}

#[derive(Default)]
struct Status {
    held_ns: u64,
    held_bytes: u64,
    written: u64,
    failed: u64,
    passed_over: u64,
    newest: Option<PathBuf>,
    unmatched: Vec<String>,
    /// For the main thread to say, since writing to stderr can block.
    news: Vec<String>,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Status> {
        self.status.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether a process that ended abruptly at this time had just been told to. A signal to a whole group can end
    /// it a moment before the sampler hears of that signal.
    fn was_told_to_end(&self, time_ns: u64) -> bool {
        let told_ns = self.told_to_end_ns.load(Relaxed);
        told_ns > 0 && (told_ns.saturating_sub(SIGNAL_DELAY_NS)..told_ns + TOLD_TO_END_NS).contains(&time_ns)
    }

    fn report(&self, snapshot: &Snapshot, outcome: Result<PathBuf, String>) {
        let (why, mut status) = (snapshot.triggers.first().map(describe).unwrap_or_default(), self.lock());
        let news = match &outcome {
            Ok(path) => {
                (status.written, status.newest) = (status.written + 1, Some(path.clone()));
                format!("wrote {} ({why})", path.display())
            }
            Err(error) => {
                status.failed += 1;
                format!("a snapshot failed ({why}): {error}")
            }
        };
        status.news.push(news);
        snapshot.askers.iter().for_each(|asker| drop(asker.send(outcome.clone())));
    }
}

fn describe(trigger: &Trigger<String>) -> String {
    let length = (trigger.end_ns > trigger.start_ns)
        .then(|| format!("{:.1} ms", (trigger.end_ns - trigger.start_ns) as f64 / 1e6));
    let parts = [trigger.rule.clone(), trigger.subject.chars().take(200).collect()].into_iter().chain(length);
    parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join(", ")
}

/// Reaches the ring from other threads.
#[derive(Clone)]
pub struct Handle {
    clock: Clock,
    requests: SyncSender<Request>,
    shared: Arc<Shared>,
}

impl Handle {
    /// The answer comes once the snapshot is on disk.
    pub fn ask(&self, by: &str) -> Receiver<Result<PathBuf, String>> {
        let (asker, answer) = mpsc::channel();
        let _ = self.requests.try_send((moment(TriggerKind::REQUEST, self.clock.now(), by.to_owned()), Some(asker)));
        answer
    }

    /// For a while, a process that ends abruptly has been told to, and has not crashed.
    pub fn expect_ends(&self) {
        self.shared.told_to_end_ns.store(self.clock.now(), Relaxed);
    }
}

pub struct Ring {
    pub handle: Handle,
    subscription: Subscription,
    /// Disconnects when the last snapshot has been written.
    done: Receiver<()>,
}

impl Ring {
    pub fn start(length: Duration, options: &Options, hub: &Arc<Hub>) -> Result<Self> {
        ensure!(options.writes_file(), "--ring writes its snapshots beside a file. Name one with --out");
        let series = Series::new(&options.out, trace_files::SNAPSHOT, options.service.keep);
        check_folder(&series.base)?;
        let (subscription, shared) = (hub.subscribe(0, EVENT_QUEUE_BYTES), Arc::<Shared>::default());
        subscription.set_awaited(true);
        let ((requests, asked), (writer, snapshots)) = (mpsc::sync_channel(WAITING_REQUESTS), mpsc::sync_channel(1));
        let recorder = Recorder::new(length, &options.flight, hub.clone(), shared.clone(), writer);
        let ((working, done), handle) =
            (mpsc::channel(), Handle { clock: hub.clock, requests, shared: shared.clone() });
        let (recording, min_free, fed) = (hub.recording, options.min_free, subscription.clone());
        let write = move || {
            let mut saved = Saved::new(series);
            for snapshot in snapshots {
                let path = saved.add(&snapshot, recording, min_free);
                shared.report(&snapshot, path.map_err(|error| format!("{error:#}")));
            }
            for outcome in saved.put_back() {
                let mut status = shared.lock();
                status.failed += u64::from(outcome.is_err());
                status.news.push(outcome.unwrap_or_else(|error| format!("{error:#}")));
            }
            drop(working);
        };
        std::thread::Builder::new().name("snapshot".into()).spawn(write)?;
        std::thread::Builder::new().name("ring".into()).spawn(move || recorder.run(&fed, &asked))?;
        Ok(Ring { handle, subscription, done })
    }

    fn counts(status: &Status) -> String {
        let mut text = report::count(status.written, "snapshot", "snapshots");
        text.extend((status.failed > 0).then(|| format!(", {} failed", status.failed)));
        let passed_over = report::count(status.passed_over, "trigger", "triggers");
        text.extend((status.passed_over > 0).then(|| format!(", {passed_over} passed over (--cooldown)")));
        text.extend(status.unmatched.iter().map(|rule| format!("; nothing has matched the name in {rule}")));
        text
    }
}

/// Finding this out at the first trigger would be too late.
fn check_folder(out: &Path) -> Result<()> {
    let path = std::path::absolute(out)?;
    let folder = path.parent().unwrap_or(&path);
    rustix::fs::access(folder, rustix::fs::Access::WRITE_OK)
        .map_err(|error| anyhow::anyhow!("{error}. Choose another place with --out"))
        .with_context(|| format!("cannot write snapshots to {}", folder.display()))
}

impl Sink for Ring {
    fn describe(&self) -> String {
        let status = self.handle.shared.lock();
        let (seconds, size) = (status.held_ns / 1_000_000_000, report::size(status.held_bytes));
        format!("ring: the last {seconds} s in {size}; {}", Self::counts(&status))
    }

    fn progress(&self) -> (u64, u64) {
        (self.handle.shared.lock().held_bytes, self.subscription.lost_events())
    }

    fn tick(&self, _: &Hub) {
        let news = std::mem::take(&mut self.handle.shared.lock().news);
        news.iter().for_each(|line| report::say(line));
    }

    fn finish(self: Box<Self>, tally: &Tally) -> Closing {
        let is_stalled = self.done.recv_timeout(WRITE_TIMEOUT) == Err(mpsc::RecvTimeoutError::Timeout);
        let mut status = self.handle.shared.lock();
        let mut lines = std::mem::take(&mut status.news);
        lines.push(format!(
            "wrote {}; {}",
            Self::counts(&status),
            report::loss(tally, self.subscription.lost_events(), None)
        ));
        lines.extend(is_stalled.then(|| format!("the last snapshot was not on disk after {WRITE_TIMEOUT:?}")));
        lines.extend(status.newest.clone().map(|path| format!("next: gptui {}", command::quoted(&[path.into()]))));
        Closing { lines, failed: is_stalled || status.failed > 0, has_written: status.written > 0 }
    }
}
