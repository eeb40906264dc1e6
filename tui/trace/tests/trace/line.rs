//! A sampler and a serial line in simulated time, so that a minute of them takes seconds and is always the same.

use link::budget::BudgetEncoder;
use recordings::Recording;
use recordings::variations::{self, Dice, SAMPLE_INTERVAL_NS as TICK_NS};
use trace::{TileSize, Trace, View};
use wire::ProcessId::NODE;
use wire::record::{Checkpoint, End, ProcessEnd};

pub const SECOND: u64 = 1_000_000_000;
pub const TICKS_A_SECOND: usize = (SECOND / TICK_NS) as usize;
pub const BAUD_115200: u64 = 11_520;

/// What the line carried in each tick.
pub struct Carried(pub Vec<Vec<u8>>);

/// `carries` gives the bytes a second that the line really takes at a time.
pub fn send(recording: &Recording, budget: u64, carries: impl Fn(u64) -> u64) -> Carried {
    let (mut encoder, mut dice, process) = (BudgetEncoder::new(7, budget), Dice(2), recording.batch.process);
    recording.records.iter().cloned().chain(variations::metrics()).for_each(|record| encoder.push_record(&record));
    let (mut handovers, mut ticks) = (recording.handovers(TICK_NS).into_iter().peekable(), Vec::new());
    for now in (TICK_NS..).step_by(TICK_NS as usize) {
        if let Some((ended, complete_ns)) = handovers.next() {
            encoder.push_batch(&ended);
            encoder.push_batch(&variations::samples(now - TICK_NS, &mut dice));
            for (process, complete_ns) in [(process, complete_ns), (NODE, now)] {
                encoder.push_record(&Checkpoint { process, complete_ns, ..Checkpoint::default() }.into());
            }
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
        let room = encoder.output().len().min(carries(now) as usize / TICKS_A_SECOND);
        ticks.push(encoder.output().drain(..room).collect());
    }
    Carried(ticks)
}

impl Carried {
    pub fn view(&self) -> View {
        view_of(&self.0.concat())
    }

    /// How far, at worst, the time up to which GPU work is known lies behind the node's.
    pub fn worst_lag_ns(&self) -> u64 {
        let (trace, mut feed) = Trace::new(TileSize::default());
        let lag = |(bytes, tick): (&Vec<u8>, u64)| {
            feed.push(bytes).unwrap();
            let view = trace.view();
            let pending = view.holes().into_iter().find(|hole| hole.cause == wire::codes::HoleCause::TAIL);
            // A tick's bytes have arrived by the next.
            ((tick + 1) * TICK_NS).saturating_sub(pending.map_or(view.span().end, |pending| pending.start_ns))
        };
        self.0.iter().zip(1..).map(lag).max().unwrap()
    }
}

pub fn view_of(bytes: &[u8]) -> View {
    Trace::from_bytes(bytes, TileSize::default()).unwrap().view()
}
