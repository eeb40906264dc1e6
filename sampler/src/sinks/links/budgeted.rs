//! Sends a stream within a budget of bytes a second, round by round, and sees its end through.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use embedded_io::Write;
use link::budget::BudgetEncoder;
use signal_hook::consts::{SIGINT, SIGTERM};
use wire::record::End;
use wire::{Batch, Record};

use super::paced::Paced;
use crate::hub::Subscription;
use crate::sinks::byte_writer::ByteWriter;
use crate::sinks::consumer::{self, Consumer, Wake};
use crate::system::messages;

/// The longest that the end may take without a word to the user, who would take it for a hang. The
/// end holds each process's last records and totals, however many there are.
const MAX_SILENT_END_S: u64 = 5;

/// The time in which the signal that ended the recording may come a second time, as it does from
/// `timeout`. That second signal must not give up the stream's end.
const REPEATED_SIGNAL_DELAY: Duration = Duration::from_secs(1);

static OPEN_STREAMS: AtomicUsize = AtomicUsize::new(0);

/// The extra time that streams with a budget may need for their ends, since they have a few seconds
/// on their way.
pub fn time_to_drain() -> Duration {
    if OPEN_STREAMS.load(Relaxed) > 0 {
        Duration::from_secs(10)
    } else {
        Duration::ZERO
    }
}

/// Sends a subscription at `rate` bytes a second, until it ends or `out` fails.
///
/// Writing has a thread of its own, so that events go on being counted while the link is blocked.
/// The encoder adds nothing to a large backlog, which bounds the channel between the two.
pub fn send(
    recording: u32,
    subscription: &Subscription,
    rate: u64,
    out: impl ByteWriter,
) -> io::Result<()> {
    let backlog_bytes = AtomicUsize::new(0);
    let is_given_up = Arc::<AtomicBool>::default();
    let (sender, chunks) = mpsc::channel();
    let rounds = Rounds {
        encoder: BudgetEncoder::new(recording, rate),
        backlog_bytes: &backlog_bytes,
        chunks: sender,
    };

    std::thread::scope(|scope| {
        let writer = std::thread::Builder::new()
            .name("pace".into())
            .spawn_scoped(scope, || {
                write_chunks(chunks, Paced::new(out, rate), &backlog_bytes, &is_given_up)
            })?;
        OPEN_STREAMS.fetch_add(1, Relaxed);

        // The rounds fail only if the writer has, and the writer's error is the one to report.
        let has_ended = consumer::run(subscription, rounds).is_ok();
        if has_ended && seconds_to_send(&backlog_bytes, rate) > MAX_SILENT_END_S {
            std::thread::sleep(REPEATED_SIGNAL_DELAY);
            if !writer.is_finished() {
                offer_to_give_up(seconds_to_send(&backlog_bytes, rate), &is_given_up);
            }
        }

        let outcome = writer
            .join()
            .unwrap_or_else(|_| Err(io::Error::other("its writer failed")));
        OPEN_STREAMS.fetch_sub(1, Relaxed);
        outcome
    })
}

fn seconds_to_send(backlog_bytes: &AtomicUsize, rate: u64) -> u64 {
    backlog_bytes.load(Relaxed) as u64 / rate
}

fn write_chunks(
    chunks: mpsc::Receiver<Vec<u8>>,
    mut out: Paced<impl ByteWriter>,
    backlog_bytes: &AtomicUsize,
    is_given_up: &AtomicBool,
) -> io::Result<()> {
    for chunk in chunks {
        for slice in chunk.chunks(out.slice_bytes()) {
            if is_given_up.load(Relaxed) {
                return Err(io::Error::other("it was given up"));
            }
            out.write_all(slice)?;
            backlog_bytes.fetch_sub(slice.len(), Relaxed);
        }
    }
    Ok(())
}

/// Lets a signal end the writing. The main thread is waiting for the link by now, and takes none.
fn offer_to_give_up(seconds_left: u64, is_given_up: &Arc<AtomicBool>) {
    for signal in [SIGINT, SIGTERM] {
        let _ = signal_hook::flag::register(signal, is_given_up.clone());
    }
    messages::say(&format!(
        "a slow link needs {seconds_left} s more for the recording's \
        end. Ctrl+C gives that up"
    ));
}

/// The consumer that decides, once in each round, how much detail the link has room for.
struct Rounds<'a> {
    encoder: BudgetEncoder,
    /// The bytes that the writer has been handed, and has not written yet.
    backlog_bytes: &'a AtomicUsize,
    chunks: mpsc::Sender<Vec<u8>>,
}

impl Rounds<'_> {
    /// Hands the encoder's output to the writer. Fails if the writer has gone.
    fn hand_over(&mut self) -> io::Result<()> {
        let chunk = std::mem::take(self.encoder.output());
        if chunk.is_empty() {
            return Ok(());
        }
        self.backlog_bytes.fetch_add(chunk.len(), Relaxed);
        self.chunks
            .send(chunk)
            .map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

impl Consumer for Rounds<'_> {
    const WAKE: Wake = Wake::ForEachItem;

    /// The first round sends the metadata, and this is time enough to take that in.
    const FIRST_TICK: Duration = Duration::from_millis(100);

    fn take_record(&mut self, record: &Record) -> io::Result<()> {
        self.encoder.push_record(record);
        self.hand_over()
    }

    fn take_events(&mut self, batch: &Batch) -> io::Result<()> {
        self.encoder.push_batch(batch);
        self.hand_over()
    }

    fn tick(&mut self, due: Instant) -> io::Result<Instant> {
        self.encoder.round(self.backlog_bytes.load(Relaxed));
        self.hand_over()?;
        let period = self.encoder.period();
        Ok((due + period).max(Instant::now() + period / 2))
    }

    fn finish(mut self, end: End) -> io::Result<()> {
        self.take_record(&end.into())
    }
}
