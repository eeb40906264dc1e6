//! Turns the records of calls into events, and reports the threads that make them.

use cupti::Api;
use cupti::records::call::Call;
use rustc_hash::FxHashMap;
use wire::codes::{CallClass, CallRole};
use wire::{DefinitionId, Event, Kind, ThreadId};

use super::memory_calls::MemoryUse;
use super::translate::Translate;
use crate::collectors::gpu::graph_stacks::CaptureStep;
use crate::collectors::gpu::sink::Sink;

const MAX_THREADS: usize = 4096;

/// Whether calls of the function with this name belong in a trace.
pub fn is_recorded_call(name: &str) -> bool {
    CallClass::of(name) != CallClass::OTHER
        || CallRole::of(name).is_some()
        || wire::probe::switches_capture(name).is_some()
}

/// How CUPTI refers to a function.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct FunctionId {
    api: Api,
    callback: u32,
}

/// A function whose calls are recorded.
#[derive(Clone, Copy)]
struct Function {
    name: DefinitionId,
    class: CallClass,
    capture_step: Option<CaptureStep>,
    memory_use: MemoryUse,
}

/// What a runtime call has in common with the driver call that does its work.
#[derive(PartialEq)]
struct CallIdentity {
    correlation: u32,
    class: CallClass,
}

#[derive(Default)]
pub struct CallTranslator {
    /// The functions that the current buffer has had, or `None` for one that is left out.
    functions: FxHashMap<FunctionId, Option<Function>>,
    /// Each thread's last driver call, if the runtime's are recorded too.
    last_driver_calls: FxHashMap<ThreadId, CallIdentity>,
    /// The thread that was last reported in the current buffer.
    last_thread: Option<ThreadId>,
}

impl Translate for CallTranslator {
    type Record<'a> = Call;

    fn begin_buffer(&mut self) {
        self.functions.clear();
        self.last_thread = None;
        if self.last_driver_calls.len() > MAX_THREADS {
            self.last_driver_calls.clear();
        }
    }

    #[inline]
    fn translate(&mut self, call: Call, sink: &mut Sink<'_>) {
        let thread = ThreadId(call.thread);
        sink.recording.has_seen_heartbeat |= thread == sink.recording.control_thread;

        sink.surroundings.sites.learn(&call);

        let id = FunctionId {
            api: call.api,
            callback: call.callback,
        };
        let Some(function) = *self
            .functions
            .entry(id)
            .or_insert_with(|| look_up(id, sink))
        else {
            return;
        };
        if sink.surroundings.tracing.records_runtime()
            && self.repeats_driver_call(&call, function.class)
        {
            return;
        }

        if self.last_thread != Some(thread) && !sink.surroundings.counters.is_own_thread(thread) {
            self.last_thread = Some(thread);
            sink.surroundings.threads.saw(thread, true);
        }

        let site = sink.surroundings.sites.of_call(&call);
        if let Some(step) = function.capture_step
            && call.status == 0
        {
            sink.recording.graph_stacks.see_call(thread, step, site);
            if matches!(step, CaptureStep::Instantiate) {
                let release = sink.surroundings.tracing.cupti.release;
                sink.recording.leak.saw_instantiation(release);
            }
        }
        let stack = site.and_then(|site| site.stack.as_ref());
        if function.memory_use.concerns(&call) {
            function.memory_use.report(&call, stack.cloned(), sink);
        }
        let stack = stack.map_or(DefinitionId::NONE, |stack| sink.output.stack(stack));
        sink.emit(Event {
            stack,
            kind: Kind::Call,
            start: call.start,
            end: call.end,
            op: function.name.0,
            lane: call.thread,
            correlation: call.correlation,
            value: call.status.into(),
            ..Event::default()
        });
    }
}

impl CallTranslator {
    /// Whether this is the runtime call that made its thread's last driver call, whose record comes
    /// first and stands for both.
    fn repeats_driver_call(&mut self, call: &Call, class: CallClass) -> bool {
        let thread = ThreadId(call.thread);
        let identity = CallIdentity {
            correlation: call.correlation,
            class,
        };
        match call.api {
            Api::Driver => {
                self.last_driver_calls.insert(thread, identity);
                false
            }
            Api::Runtime => self.last_driver_calls.remove(&thread) == Some(identity),
            Api::InternalLaunch => false,
        }
    }
}

/// Defines the name of a function, unless its calls are left out.
fn look_up(id: FunctionId, sink: &mut Sink<'_>) -> Option<Function> {
    let name = match id.api {
        Api::InternalLaunch => CallRole::INTERNAL_LAUNCH,
        Api::Driver | Api::Runtime => sink.surroundings.tracing.calls.name(id.api, id.callback),
    };
    if !is_recorded_call(name) {
        return None;
    }
    Some(Function {
        name: sink.output.name(name),
        class: CallClass::of(name),
        capture_step: CaptureStep::of(name),
        memory_use: MemoryUse::of(name),
    })
}
