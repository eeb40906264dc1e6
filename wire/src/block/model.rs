//! How times are predicted. Packing and unpacking share this, so they cannot disagree.
//!
//! GPU programs repeat themselves: the same call follows the same kernel after about the same time. Each event
//! belongs to a context, which remembers the last values seen in it, and only the error of the guess is stored.
//! All arithmetic wraps, so any input decodes to something, and the caller checks the result.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::bits::{bit_length, zigzag};
use crate::{DeviceId, Event, Kind};

/// The columns that only a predicted block has. The others are in [`super::tag`].
pub mod tag {
    pub const SIGNATURES: u8 = 2;
    pub const CONTEXTS: u8 = 3;
    pub const ORDER: u8 = 4;
    pub const CORRELATIONS: u8 = 5;
    pub const VALUES: u8 = 6;
    pub const HOST_TOKENS: u8 = 7;
    pub const GPU_TOKENS: u8 = 8;
    pub const GPU_REMAINDERS: u8 = 9;
    pub const BITS: u8 = 10;
    /// The number of tags of both kinds.
    pub const COUNT: usize = 13;
}

/// GPU timers tick every 32 ns, so the low five bits of a GPU interval are nearly constant and get a column.
pub const TICK_BITS: u32 = 5;

/// Tokens below this are the scaled error itself. The rest give its length in bits.
pub const DIRECT_TOKENS: u8 = 16;

/// The fields that many events share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Signature {
    pub kind: Kind,
    pub op: u32,
    pub device: DeviceId,
    pub lane: u32,
}

impl Signature {
    pub fn of(event: &Event) -> Self {
        Signature { kind: event.kind, op: event.op, device: event.device, lane: event.lane }
    }
}

/// Guesses the next of a series of numbers, and how wrong the guess will be.
#[derive(Clone, Copy, Default)]
pub struct Predictor {
    recent: [i64; 3],
    /// A running mean of the error's length in bits, in sixteenths.
    level: u32,
    started: bool,
}

impl Predictor {
    /// The median of the last three, which one outlier cannot move.
    #[inline(always)]
    pub fn guess(&self) -> i64 {
        let [a, b, c] = self.recent;
        a.min(b).max(a.max(b).min(c))
    }

    /// How many low bits of the error are expected to be noise.
    #[inline(always)]
    pub fn noise_bits(&self) -> u32 {
        (self.level / 16).saturating_sub(2)
    }

    #[inline(always)]
    pub fn error(&self, actual: i64) -> u64 {
        zigzag(actual.wrapping_sub(self.guess()))
    }

    #[inline(always)]
    pub fn learn(&mut self, actual: i64) {
        let length = bit_length(self.error(actual));
        if self.started {
            self.level = (self.level * 3 + length * 16) / 4;
            self.recent = [actual, self.recent[0], self.recent[1]];
        } else {
            *self = Predictor { recent: [actual; 3], level: length.saturating_sub(3) * 16, started: true };
        }
    }
}

/// Stores or fetches the numbers of one event. Each method gets what is known and returns the actual value.
pub trait Coder {
    /// `part` selects the start or the duration; the number coded is its value minus `base`.
    fn host(&mut self, part: Part, base: u64, predictor: &Predictor) -> i64;

    /// Likewise, but the difference is split into whole ticks, less `offset`, and a remainder in ns.
    fn gpu(&mut self, part: Part, base: u64, offset: i64, predictor: &Predictor) -> (i64, u64);

    fn correlation(&mut self, previous: u32) -> u32;

    fn value(&mut self, previous: i64) -> i64;
}

#[derive(Clone, Copy)]
pub enum Part {
    Start,
    Duration,
}

#[derive(Clone, Copy)]
struct Context {
    signature: Signature,
    signature_index: u32,
    cursor: u32,
    /// The start, counted from the cursor of its thread or stream.
    gap: Predictor,
    /// GPU work only: the start, counted from the end of the launch call.
    latency: Predictor,
    duration: Predictor,
    value: i64,
}

#[derive(Default)]
pub struct Model {
    contexts: Vec<Context>,
    /// For each signature, the context that it was last used in. Before that, its blank context.
    latest: Vec<u32>,
    /// For each thread and stream, where its last event left off.
    cursors: Vec<u64>,
    lanes: FxHashMap<(bool, DeviceId, u32), u32>,
    /// The last correlation of unlabelled and of labelled events.
    correlations: [u32; 2],
    /// The correlation and end of the previous event, if it was a call.
    call: Option<(u32, u64)>,
}

impl Model {
    pub fn reset(&mut self, signatures: &[Signature], first_ns: u64) {
        self.contexts.clear();
        self.lanes.clear();
        for (index, &signature) in signatures.iter().enumerate() {
            let next = self.lanes.len() as u32;
            let lane = (signature.kind.is_gpu_work(), signature.device, signature.lane);
            let (cursor, blank) = (*self.lanes.entry(lane).or_insert(next), Predictor::default());
            let signature_index = index as u32;
            let context =
                Context { signature, signature_index, cursor, gap: blank, latency: blank, duration: blank, value: 0 };
            self.contexts.push(context);
        }
        self.latest.clear();
        self.latest.extend(0..signatures.len() as u32);
        self.cursors.clear();
        self.cursors.resize(self.lanes.len(), first_ns);
        (self.correlations, self.call) = ([0; 2], None);
    }

    pub fn context_count(&self) -> usize {
        self.contexts.len() - self.latest.len()
    }

    /// Opens the next context, as a copy of the one in which `signature` was last used. False if there is none such.
    pub fn open_context(&mut self, signature: usize) -> bool {
        let latest = self.latest.get(signature).map(|&latest| self.contexts[latest as usize]);
        self.contexts.extend(latest);
        latest.is_some()
    }

    /// Codes the next event, whose context is open.
    #[inline(always)]
    pub fn code(&mut self, context: usize, coder: &mut impl Coder) -> Event {
        let slot = context + self.latest.len();
        let context = &mut self.contexts[slot];
        self.latest[context.signature_index as usize] = slot as u32;
        let Signature { kind, op, device, lane } = context.signature;
        let previous = &mut self.correlations[usize::from(kind.is_labelled())];
        let correlation = coder.correlation(*previous);
        *previous = correlation;
        context.value = coder.value(context.value);

        let cursor = &mut self.cursors[context.cursor as usize];
        let (start, duration) = if kind.is_gpu_work() {
            let launched = self.call.filter(|&(call, _)| call == correlation).map(|(_, end)| end);
            context.code_gpu_times(*cursor, launched, coder)
        } else {
            context.code_host_times(*cursor, coder)
        };
        let end = start.wrapping_add(duration);
        *cursor = if kind.is_gpu_work() || kind == Kind::Call { end } else { start };
        self.call = (kind == Kind::Call).then_some((correlation, end));
        Event { start, end, value: context.value, op, lane, correlation, device, kind, overrides: 0 }
    }
}

impl Context {
    #[inline(always)]
    fn code_host_times(&mut self, cursor: u64, coder: &mut impl Coder) -> (u64, u64) {
        let gap = coder.host(Part::Start, cursor, &self.gap);
        self.gap.learn(gap);
        let duration = coder.host(Part::Duration, 0, &self.duration);
        self.duration.learn(duration);
        (cursor.wrapping_add_signed(gap), duration as u64)
    }

    /// Work that waited for the CPU starts a steady time after its call; queued work, after the work before it.
    #[inline(always)]
    fn code_gpu_times(&mut self, cursor: u64, launched: Option<u64>, coder: &mut impl Coder) -> (u64, u64) {
        let call_ticks = launched.map(|end| end.wrapping_sub(cursor) as i64 >> TICK_BITS);
        let (offset, predictor) = match call_ticks {
            Some(ticks) if self.latency.started && self.latency.level < self.gap.level => (ticks, &self.latency),
            _ => (0, &self.gap),
        };
        let (ticks, remainder) = coder.gpu(Part::Start, cursor, offset, predictor);
        let ticks = ticks.wrapping_add(offset);
        self.gap.learn(ticks);
        if let Some(call_ticks) = call_ticks {
            self.latency.learn(ticks.wrapping_sub(call_ticks));
        }
        let (duration_ticks, duration_remainder) = coder.gpu(Part::Duration, 0, 0, &self.duration);
        self.duration.learn(duration_ticks);
        let join = |ticks: i64, remainder: u64| ((ticks as u64) << TICK_BITS).wrapping_add(remainder);
        (cursor.wrapping_add(join(ticks, remainder)), join(duration_ticks, duration_remainder))
    }
}
