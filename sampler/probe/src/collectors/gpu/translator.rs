//! Receives CUPTI's buffers, and turns each into one message.

use std::sync::{Mutex, MutexGuard};

use cupti::clock::monotonic_ns;
use cupti::records::{Record, Records};
use cupti::{Receiver, Tracing};
use wire::codes::Level;

use super::neighbours::Neighbours;
use super::records::RecordTranslators;
use super::sink::{Recording, Sink, Surroundings};
use super::switches::Switches;
use crate::system::lock;

pub struct Translator {
    neighbours: Neighbours,
    /// Locked before the history of stacks, and that before the output.
    state: Mutex<TranslatorState>,
}

#[derive(Default)]
pub struct TranslatorState {
    pub recording: Recording,
    pub switches: Switches,
    translators: RecordTranslators,
    /// When a step of the wall clock was last noticed.
    clock_stepped_ns: Option<u64>,
    /// Whether that step still lacks its hole.
    is_clock_step_unmarked: bool,
}

impl Translator {
    pub fn new(neighbours: Neighbours) -> Self {
        Translator {
            neighbours,
            state: Mutex::default(),
        }
    }

    /// Locks the state. Never call CUPTI meanwhile, since it may deliver on the calling thread.
    pub fn lock(&self) -> MutexGuard<'_, TranslatorState> {
        lock(&self.state)
    }

    pub fn begin_recording(&self, now: u64) {
        let mut state = self.lock();
        state.translators.begin_recording(self.neighbours.outbox);
        state.recording.begin(now);
    }

    /// Notes that CUPTI has dropped or missed records, which may have been of any kind.
    pub fn note_dropped_records(&self) {
        self.neighbours.memory.forget_driver_blocks(monotonic_ns());
    }

    fn translate(&self, tracing: &Tracing, records: Records<'_>) {
        let Neighbours {
            outbox,
            output,
            demand,
            counters,
            threads,
            call_stacks,
            memory,
            ..
        } = self.neighbours;
        let state = &mut *self.lock();
        let is_asleep = state.recording.is_asleep() || !outbox.is_open();
        let spans_clock_step = !is_asleep && state.spans_clock_step(tracing, &records);
        let records = records.inspect(|record| {
            if let Record::Call(call) = record {
                state.switches.follow(call, &tracing.calls, demand);
            }
        });
        if is_asleep {
            return records.for_each(drop);
        }
        let sites = call_stacks.sites();
        let output = &mut *lock(output);
        output.begin_message(outbox);
        state.translators.begin_buffer();

        let surroundings = Surroundings {
            tracing,
            outbox,
            counters,
            memory,
            threads,
            sites,
        };
        let mut sink = Sink::new(surroundings, &mut state.recording, output, spans_clock_step);
        for record in records {
            state.translators.translate(record, &mut sink);
        }
        state.translators.end_buffer(&mut sink);
        sink.finish();
        output.send(outbox);

        if let Some(text) = state.recording.leak.take_warning(tracing.cupti.release) {
            outbox.note(Level::INFO, &text);
        }
    }
}

impl Receiver for Translator {
    fn receive(&self, records: Records<'_>) {
        if let Some(tracing) = Tracing::installed()
            && !self.neighbours.process.has_forked()
        {
            self.translate(tracing, records);
        }
    }
}

impl TranslatorState {
    /// Whether the clock of the records has been stepped since the last call.
    pub fn take_clock_step(&mut self, tracing: &Tracing) -> bool {
        self.notice_clock_step(tracing);
        std::mem::take(&mut self.is_clock_step_unmarked)
    }

    /// This moves the clock's offset, so it must never run in the middle of a buffer.
    fn notice_clock_step(&mut self, tracing: &Tracing) {
        if tracing.clock_was_stepped() {
            self.clock_stepped_ns = Some(monotonic_ns());
            self.is_clock_step_unmarked = true;
        }
    }

    /// Whether CUPTI had this buffer during a step of the clock. It then holds times from both
    /// sides of the step, and nothing tells them apart.
    fn spans_clock_step(&mut self, tracing: &Tracing, records: &Records<'_>) -> bool {
        self.notice_clock_step(tracing);
        let Some(stepped_ns) = self.clock_stepped_ns else {
            return false;
        };
        tracing
            .buffers()
            .lent_ns(records)
            .is_none_or(|lent_ns| lent_ns <= stepped_ns)
    }
}
