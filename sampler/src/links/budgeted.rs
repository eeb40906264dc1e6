//! Sends a stream within a budget, round by round, and sees its end through.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use embedded_io::Write;
use link::budget::BudgetEncoder;
use signal_hook::consts::{SIGINT, SIGTERM};

use super::paced::Paced;
use crate::hub::{Item, Subscription};
use crate::report;
use crate::sinks::outlet::Outlet;

/// Time enough to take in the standing records, which the first round sends.
const FIRST_ROUND: Duration = Duration::from_millis(100);

/// The end holds each process's last records and totals, however many. Past this it would pass for a hang.
const LONGEST_SILENT_END_S: u64 = 5;

/// The signal that ended the recording often comes twice, as from `timeout`, and must not also give up its end.
const SIGNAL_ECHO: Duration = Duration::from_secs(1);

static OPEN_STREAMS: AtomicUsize = AtomicUsize::new(0);

/// How much longer than others the open streams may need for their ends, which have a few seconds on their way.
pub fn time_to_drain() -> Duration {
    Duration::from_secs(if OPEN_STREAMS.load(Relaxed) > 0 { 10 } else { 0 })
}

/// Writing has a thread of its own, so that events go on being counted while the link is blocked. The encoder
/// adds nothing to a large backlog, which bounds the channel.
pub fn send(recording: u32, subscription: &Subscription, rate: u64, out: impl Outlet) -> io::Result<()> {
    let (backlog, is_given_up) = (&AtomicUsize::new(0), &Arc::<AtomicBool>::default());
    let (mut out, (chunks, queued)) = (Paced::new(out, rate), mpsc::channel::<Vec<u8>>());
    let write = move || {
        for chunk in queued {
            for slice in chunk.chunks(out.slice_bytes()) {
                if is_given_up.load(Relaxed) {
                    return Err(io::Error::other("it was given up"));
                }
                out.write_all(slice)?;
                backlog.fetch_sub(slice.len(), Relaxed);
            }
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let writer = std::thread::Builder::new().name("pace".into()).spawn_scoped(scope, write)?;
        OPEN_STREAMS.fetch_add(1, Relaxed);
        let has_ended = encode(BudgetEncoder::new(recording, rate), subscription, backlog, chunks);
        let seconds_left = || backlog.load(Relaxed) as u64 / rate;
        if has_ended && seconds_left() > LONGEST_SILENT_END_S {
            std::thread::sleep(SIGNAL_ECHO);
            if !writer.is_finished() {
                offer_to_give_up(seconds_left(), is_given_up);
            }
        }
        let outcome = writer.join().unwrap_or_else(|_| Err(io::Error::other("its writer failed")));
        OPEN_STREAMS.fetch_sub(1, Relaxed);
        outcome
    })
}

/// Returns `true` at the recording's end, and `false` if the writer has gone before it.
fn encode(
    mut encoder: BudgetEncoder,
    subscription: &Subscription,
    backlog: &AtomicUsize,
    chunks: mpsc::Sender<Vec<u8>>,
) -> bool {
    let mut round_at = Instant::now() + FIRST_ROUND;
    loop {
        let item = subscription.next(round_at);
        match &item {
            Some(Item::Record(record)) => encoder.push_record(record),
            Some(Item::Events(batch)) => encoder.push_batch(batch),
            None => {}
        }
        let is_end = item.is_some_and(|item| item.is_end());
        if !is_end && Instant::now() >= round_at {
            encoder.round(backlog.load(Relaxed));
            round_at = (round_at + encoder.period()).max(Instant::now() + encoder.period() / 2);
        }
        let chunk = std::mem::take(encoder.output());
        backlog.fetch_add(chunk.len(), Relaxed);
        if (!chunk.is_empty() && chunks.send(chunk).is_err()) || is_end {
            return is_end;
        }
    }
}

/// The main thread is waiting for the link by now, and takes no signals.
fn offer_to_give_up(seconds_left: u64, is_given_up: &Arc<AtomicBool>) {
    for signal in [SIGINT, SIGTERM] {
        let _ = signal_hook::flag::register(signal, is_given_up.clone());
    }
    report::say(&format!("a slow link needs {seconds_left} s more for the recording's end. Ctrl+C gives that up"));
}
