//! How times are predicted. Packing and unpacking share this, so they cannot disagree.
//!
//! GPU programs repeat themselves: the same call follows the same kernel after about the same time.
//! Each event belongs to a context, which remembers the last values seen in it, and only the error
//! of the guess is stored. All arithmetic wraps, so any input decodes to something, and the caller
//! checks the result.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::bits::{bit_length, zigzag};
use crate::{DeviceId, Event, Kind};

/// The low bits of a GPU interval that get a column of their own. GPU timers tick every 32 ns, so
/// these bits are nearly constant.
pub const TICK_BITS: u32 = 5;

/// The number of tokens that are the scaled error itself. The rest give its length in bits.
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
        Signature {
            kind: event.kind,
            op: event.op,
            device: event.device,
            lane: event.lane,
        }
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

    /// The number of low bits of the error that are expected to be noise.
    #[inline(always)]
    pub fn noise_bits(&self) -> u32 {
        (self.level / 16).saturating_sub(2)
    }

    /// The error of the guess, as it is stored.
    #[inline(always)]
    pub fn error(&self, actual: i64) -> u64 {
        zigzag(actual.wrapping_sub(self.guess()))
    }

    /// Adapts to the value that came.
    #[inline(always)]
    pub fn learn(&mut self, actual: i64) {
        let length = bit_length(self.error(actual));
        if self.started {
            self.level = (self.level * 3 + length * 16) / 4;
            self.recent = [actual, self.recent[0], self.recent[1]];
        } else {
            *self = Predictor {
                recent: [actual; 3],
                level: length.saturating_sub(3) * 16,
                started: true,
            };
        }
    }
}

/// Stores or fetches the numbers of one event. Each method gets what is known and returns the
/// actual value.
pub trait Coder {
    /// Codes the start or the duration of an event on the host, as its distance from `base`.
    fn host(&mut self, part: Part, base: u64, predictor: &Predictor) -> i64;

    /// Codes the start or the duration of GPU work, as its distance from `base`. `offset` is taken
    /// off the whole ticks.
    fn gpu(&mut self, part: Part, base: u64, offset: i64, predictor: &Predictor) -> GpuInterval;

    fn correlation(&mut self, previous: u32) -> u32;

    fn value(&mut self, previous: i64) -> i64;
}

/// A difference of two GPU times.
#[derive(Clone, Copy)]
pub struct GpuInterval {
    pub ticks: i64,
    pub remainder_ns: u64,
}

impl GpuInterval {
    #[inline(always)]
    fn nanoseconds(self) -> u64 {
        ((self.ticks as u64) << TICK_BITS).wrapping_add(self.remainder_ns)
    }
}

/// The times of one event.
struct Times {
    start: u64,
    duration: u64,
}

/// A thread or a stream.
#[derive(PartialEq, Eq, Hash)]
struct LaneKey {
    is_gpu_work: bool,
    device: DeviceId,
    lane: u32,
}

/// A call, which the next event may have been launched by.
#[derive(Clone, Copy)]
struct LastCall {
    correlation: u32,
    end: u64,
}

/// One of the two times that are coded for an event.
#[derive(Clone, Copy)]
pub enum Part {
    Start,
    Duration,
}

/// The predictors of events that are alike.
#[derive(Clone, Copy)]
struct Context {
    signature: Signature,
    signature_index: u32,
    cursor: u32,
    /// The start, counted from the cursor of its thread or stream.
    gap: Predictor,
    /// For GPU work, the start counted from the end of the launch call.
    latency: Predictor,
    duration: Predictor,
    value: i64,
}

/// The state that the packer and the unpacker of a block both build up, event by event.
#[derive(Default)]
pub struct Model {
    contexts: Vec<Context>,
    /// For each signature, the context that it was last used in, or else its blank context.
    latest: Vec<u32>,
    /// For each thread and stream, where its last event left off.
    cursors: Vec<u64>,
    /// The index of each thread's and stream's cursor.
    lanes: FxHashMap<LaneKey, u32>,
    /// The last correlation of unlabelled and of labelled events.
    correlations: [u32; 2],
    /// The previous event, if it was a call.
    call: Option<LastCall>,
}

impl Model {
    /// Starts a block, with a blank context for each signature.
    pub fn reset(&mut self, signatures: &[Signature], first_ns: u64) {
        self.contexts.clear();
        self.lanes.clear();
        for (index, &signature) in signatures.iter().enumerate() {
            let next = self.lanes.len() as u32;
            let lane = LaneKey {
                is_gpu_work: signature.kind.is_gpu_work(),
                device: signature.device,
                lane: signature.lane,
            };
            let cursor = *self.lanes.entry(lane).or_insert(next);
            self.contexts.push(Context {
                signature,
                signature_index: index as u32,
                cursor,
                gap: Predictor::default(),
                latency: Predictor::default(),
                duration: Predictor::default(),
                value: 0,
            });
        }

        self.latest.clear();
        self.latest.extend(0..signatures.len() as u32);
        self.cursors.clear();
        self.cursors.resize(self.lanes.len(), first_ns);
        self.correlations = [0; 2];
        self.call = None;
    }

    /// The number of contexts that have been opened.
    pub fn context_count(&self) -> usize {
        self.contexts.len() - self.latest.len()
    }

    /// Opens the next context, as a copy of the one in which `signature` was last used. Returns
    /// `false` if there is no such signature.
    pub fn open_context(&mut self, signature: usize) -> bool {
        let Some(&latest) = self.latest.get(signature) else {
            return false;
        };
        self.contexts.push(self.contexts[latest as usize]);
        true
    }

    /// Codes the next event, whose context is open.
    #[inline(always)]
    pub fn code(&mut self, context: usize, coder: &mut impl Coder) -> Event {
        let slot = context + self.latest.len();
        let context = &mut self.contexts[slot];
        self.latest[context.signature_index as usize] = slot as u32;
        let Signature {
            kind,
            op,
            device,
            lane,
        } = context.signature;

        let previous = &mut self.correlations[usize::from(kind.is_labelled())];
        let correlation = coder.correlation(*previous);
        *previous = correlation;
        context.value = coder.value(context.value);

        let cursor = &mut self.cursors[context.cursor as usize];
        let Times { start, duration } = if kind.is_gpu_work() {
            let launched = self
                .call
                .filter(|call| call.correlation == correlation)
                .map(|call| call.end);
            context.code_gpu_times(*cursor, launched, coder)
        } else {
            context.code_host_times(*cursor, coder)
        };
        let end = start.wrapping_add(duration);
        *cursor = if kind.is_gpu_work() || kind == Kind::Call {
            end
        } else {
            start
        };
        self.call = if kind == Kind::Call {
            Some(LastCall { correlation, end })
        } else {
            None
        };
        Event {
            start,
            end,
            value: context.value,
            op,
            lane,
            correlation,
            device,
            kind,
            overrides: 0,
            stack: crate::DefinitionId::NONE,
        }
    }
}

impl Context {
    #[inline(always)]
    fn code_host_times(&mut self, cursor: u64, coder: &mut impl Coder) -> Times {
        let gap = coder.host(Part::Start, cursor, &self.gap);
        self.gap.learn(gap);
        let duration = coder.host(Part::Duration, 0, &self.duration);
        self.duration.learn(duration);
        Times {
            start: cursor.wrapping_add_signed(gap),
            duration: duration as u64,
        }
    }

    /// Codes the times of GPU work. Work that waited for the CPU starts a steady time after its
    /// call, and queued work a steady time after the work before it.
    #[inline(always)]
    fn code_gpu_times(
        &mut self,
        cursor: u64,
        launched: Option<u64>,
        coder: &mut impl Coder,
    ) -> Times {
        let call_ticks = launched.map(|end| end.wrapping_sub(cursor) as i64 >> TICK_BITS);
        let mut offset = 0;
        let mut predictor = &self.gap;
        if let Some(call_ticks) = call_ticks
            && self.latency.started
            && self.latency.level < self.gap.level
        {
            offset = call_ticks;
            predictor = &self.latency;
        }

        let mut gap = coder.gpu(Part::Start, cursor, offset, predictor);
        gap.ticks = gap.ticks.wrapping_add(offset);
        self.gap.learn(gap.ticks);
        if let Some(call_ticks) = call_ticks {
            self.latency.learn(gap.ticks.wrapping_sub(call_ticks));
        }

        let duration = coder.gpu(Part::Duration, 0, 0, &self.duration);
        self.duration.learn(duration.ticks);
        Times {
            start: cursor.wrapping_add(gap.nanoseconds()),
            duration: duration.nanoseconds(),
        }
    }
}
