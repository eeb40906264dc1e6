//! Follows the graph captures that are open, also between recordings.

use cupti::records::call::Call;
use cupti::{Api, Calls};
use wire::codes::CallRole;

/// A function that begins or ends a capture.
struct CaptureFunction {
    api: Api,
    callback: u32,
    begins: bool,
}

#[derive(PartialEq)]
struct Beginning {
    thread: u32,
    start_ns: u64,
    api: Api,
}

#[derive(Default)]
pub struct Captures {
    functions: Option<Vec<CaptureFunction>>,
    /// The calls that began the open captures. If the runtime's call is recorded beside the
    /// driver's, a capture stands twice, and its end comes twice too.
    open: Vec<Beginning>,
}

impl Captures {
    pub fn is_any_open(&self) -> bool {
        !self.open.is_empty()
    }

    /// Forgets the captures, as their ends may have gone unrecorded.
    pub fn forget(&mut self) {
        self.open.clear();
    }

    #[inline]
    pub fn see_call(&mut self, call: &Call, calls: &Calls) {
        let functions = self
            .functions
            .get_or_insert_with(|| capture_functions(calls));
        let found = functions
            .iter()
            .find(|function| function.callback == call.callback && function.api == call.api);
        let Some(function) = found else { return };
        let beginning = Beginning {
            thread: call.thread,
            start_ns: call.start,
            api: call.api,
        };
        if !function.begins {
            return self.end(call.thread);
        }
        // A record that the end of a recording has peeked at comes again.
        if call.status == 0 && !self.open.contains(&beginning) {
            self.open.push(beginning);
        }
    }

    /// A capture ends even if its last call fails. In relaxed mode, another thread may end it.
    fn end(&mut self, thread: u32) {
        match self
            .open
            .iter()
            .position(|beginning| beginning.thread == thread)
        {
            Some(index) => _ = self.open.swap_remove(index),
            None => _ = self.open.pop(),
        }
    }
}

fn capture_functions(calls: &Calls) -> Vec<CaptureFunction> {
    let mut functions = Vec::new();
    for api in [Api::Driver, Api::Runtime] {
        for callback in calls.ids(api, |name| name.contains("apture")) {
            match CallRole::of(calls.name(api, callback)) {
                Some(CallRole::BeginCapture) => functions.push(CaptureFunction {
                    api,
                    callback,
                    begins: true,
                }),
                Some(CallRole::EndCapture) => functions.push(CaptureFunction {
                    api,
                    callback,
                    begins: false,
                }),
                _ => {}
            }
        }
    }
    functions
}
