//! A sampler and a serial line in simulated time, so that a minute of them takes seconds and is
//! always the same.

use link::budget::BudgetEncoder;
use recordings::Recording;
use recordings::variations::{self, Dice, SAMPLE_INTERVAL_NS as TICK_NS};
use trace::{TileSize, Trace, View};
use wire::ProcessId;
use wire::codes::HoleCause;
use wire::record::{Checkpoint, End, ProcessEnd};

use crate::support::{SECOND, open};

pub const TICKS_PER_SECOND: usize = (SECOND / TICK_NS) as usize;

/// The bytes a second of a line at 115,200 baud.
pub const BAUD_115200: u64 = 11_520;

/// What a line carried.
pub struct Carried {
    /// The bytes of each tick.
    pub ticks: Vec<Vec<u8>>,
}

/// Sends a recording within a `budget` of bytes a second. `real_rate` gives the bytes a second that
/// the line really takes at a time.
pub fn send(recording: &Recording, budget: u64, real_rate: impl Fn(u64) -> u64) -> Carried {
    let mut encoder = BudgetEncoder::new(7, budget);
    for record in recording
        .records
        .iter()
        .cloned()
        .chain(variations::metrics())
    {
        encoder.push_record(&record);
    }

    let process = recording.batch.process;
    let mut dice = Dice(2);
    let mut handovers = recording.handovers(TICK_NS).into_iter().peekable();
    let mut ticks = Vec::new();
    for now in (TICK_NS..).step_by(TICK_NS as usize) {
        if let Some((ended, complete_ns)) = handovers.next() {
            encoder.push_batch(&ended);
            encoder.push_batch(&variations::samples(now - TICK_NS, &mut dice));
            push_checkpoint(&mut encoder, process, complete_ns);
            push_checkpoint(&mut encoder, ProcessId::NODE, now);
            if handovers.peek().is_none() {
                encoder.push_record(&ProcessEnd::flushed(process, now).into());
                encoder.push_record(&End::at(now).into());
            } else if now % encoder.period().as_nanos() as u64 == TICK_NS {
                let backlog = encoder.output().len();
                encoder.round(backlog);
            }
        } else if encoder.output().is_empty() {
            break;
        }

        let count = encoder
            .output()
            .len()
            .min(real_rate(now) as usize / TICKS_PER_SECOND);
        ticks.push(encoder.output().drain(..count).collect());
    }
    Carried { ticks }
}

fn push_checkpoint(encoder: &mut BudgetEncoder, process: ProcessId, complete_ns: u64) {
    encoder.push_record(
        &Checkpoint {
            process,
            complete_ns,
            ..Checkpoint::default()
        }
        .into(),
    );
}

impl Carried {
    pub fn bytes(&self) -> Vec<u8> {
        self.ticks.concat()
    }

    pub fn view(&self) -> View {
        open(&self.bytes())
    }

    /// How far, at worst, the time up to which GPU work is known lies behind the node's.
    pub fn worst_lag_ns(&self) -> u64 {
        let (trace, mut feed) = Trace::new(TileSize::default());
        let mut worst_ns = 0;
        for (tick, bytes) in (1..).zip(&self.ticks) {
            feed.push(bytes).unwrap();
            let view = trace.view();
            let pending = view
                .holes()
                .into_iter()
                .find(|hole| hole.cause == HoleCause::TAIL);
            let known_until = pending.map_or(view.span().end, |pending| pending.start_ns);
            // A tick's bytes have arrived by the next.
            let now: u64 = (tick + 1) * TICK_NS;
            worst_ns = worst_ns.max(now.saturating_sub(known_until));
        }
        worst_ns
    }
}
