//! Follows the calls that switch something on and off, also between recordings: graph captures,
//! and `cudaProfilerStart` and its `Stop`.

use cupti::records::call::Call;
use cupti::{Api, Calls};
use rustc_hash::FxHashMap;
use wire::codes::CallRole;

use crate::collectors::demand::Demand;

/// What a function switches.
#[derive(Clone, Copy)]
enum Switch {
    BeginCapture,
    EndCapture,
    Profiler { is_start: bool },
}

impl Switch {
    fn of(name: &str) -> Option<Self> {
        match CallRole::of(name) {
            Some(CallRole::BeginCapture) => Some(Switch::BeginCapture),
            Some(CallRole::EndCapture) => Some(Switch::EndCapture),
            _ => wire::probe::switches_capture(name).map(|is_start| Switch::Profiler { is_start }),
        }
    }
}

#[derive(PartialEq)]
struct Beginning {
    thread: u32,
    start_ns: u64,
    api: Api,
}

#[derive(Default)]
pub struct Switches {
    /// The functions that switch something, by their interface and callback id.
    functions: Option<FxHashMap<(Api, u32), Switch>>,
    /// The calls that began the open captures. If the runtime's call is recorded beside the
    /// driver's, a capture stands twice, and its end comes twice too.
    captures: Vec<Beginning>,
}

impl Switches {
    pub fn is_capturing(&self) -> bool {
        !self.captures.is_empty()
    }

    /// Forgets the captures, as their ends may have gone unrecorded.
    pub fn forget_captures(&mut self) {
        self.captures.clear();
    }

    #[inline]
    pub fn follow(&mut self, call: &Call, calls: &Calls, demand: &Demand) {
        let functions = self.functions.get_or_insert_with(|| functions(calls));
        match functions.get(&(call.api, call.callback)) {
            None => {}
            Some(Switch::BeginCapture) => self.begin_capture(call),
            Some(Switch::EndCapture) => self.end_capture(call.thread),
            Some(&Switch::Profiler { is_start }) => {
                // A call without times has the greatest of them.
                let time_ns = call.end.min(cupti::clock::monotonic_ns());
                demand.note_profiler_call(time_ns, is_start);
            }
        }
    }

    fn begin_capture(&mut self, call: &Call) {
        let beginning = Beginning {
            thread: call.thread,
            start_ns: call.start,
            api: call.api,
        };
        // A record that the end of a recording has peeked at comes again.
        if call.status == 0 && !self.captures.contains(&beginning) {
            self.captures.push(beginning);
        }
    }

    /// A capture ends even if its last call fails. In relaxed mode, another thread may end it.
    fn end_capture(&mut self, thread: u32) {
        match self
            .captures
            .iter()
            .position(|beginning| beginning.thread == thread)
        {
            Some(index) => _ = self.captures.swap_remove(index),
            None => _ = self.captures.pop(),
        }
    }
}

fn functions(calls: &Calls) -> FxHashMap<(Api, u32), Switch> {
    let mut functions = FxHashMap::default();
    for api in [Api::Driver, Api::Runtime] {
        for callback in calls.ids(api, |_| true) {
            if let Some(switch) = Switch::of(calls.name(api, callback)) {
                functions.insert((api, callback), switch);
            }
        }
    }
    functions
}
