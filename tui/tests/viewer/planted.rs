//! What the tests of causes share: stacks and states to plant, and the findings to check.

use serde_json::Value;
use wire::stack::{Entry, EntryKind, HostActivity, ThreadState};

use crate::TraceFile;
use crate::runs::{MS, Run};

pub type Entries = Vec<Entry<&'static str>>;

/// The line of the user's that launches a step's kernels.
pub const MODEL_LINE: u32 = 10;

/// A gain is right within this share of the run.
const TOLERANCE: f64 = 0.02;

pub fn entry(file: &'static str, line: u32, function: &'static str) -> Entry<&'static str> {
    Entry {
        kind: EntryKind::PYTHON,
        function,
        file,
        line,
    }
}

/// A line of the user's.
pub fn line(line: u32) -> Entries {
    vec![entry("/app/train.py", line, "step")]
}

/// A library's function, which this line of the user's has called.
pub fn under(own_line: u32, file: &'static str, function: &'static str) -> Entries {
    [line(own_line), vec![entry(file, 900, function)]].concat()
}

pub fn state(state: ThreadState) -> HostActivity {
    HostActivity {
        state,
        ..HostActivity::default()
    }
}

pub fn running() -> HostActivity {
    state(ThreadState::RUNNING)
}

/// Launches 6 ms of work, in which no kernel dominates.
pub fn model(run: &mut Run) {
    run.at(&line(MODEL_LINE));
    for name in ["embed", "attend", "project"] {
        run.kernel(name, 2 * MS);
    }
}

/// Reads a result back from this line, as `.item()` does.
pub fn item(run: &mut Run, own_line: u32) {
    run.at(&line(own_line));
    run.read_back(4);
    run.wait();
}

/// Has the thread spend `ns` in a stack.
pub fn spend(run: &mut Run, stack: &Entries, activity: HostActivity, ns: u64) {
    run.at(stack);
    run.spend(activity, ns);
}

/// Makes a run of `count` steps without ranges.
pub fn job(count: u64, mut step: impl FnMut(&mut Run, u64)) -> Run {
    let mut run = Run::new();
    for number in 0..count {
        step(&mut run, number);
    }
    run
}

/// The findings of a trace's summary.
pub struct Found(pub Vec<Value>);

impl Found {
    pub fn of(trace: &TraceFile) -> Found {
        Found(
            trace.json("summary")["findings"]
                .as_array()
                .unwrap()
                .clone(),
        )
    }

    pub fn kinds(&self) -> Vec<&str> {
        let kinds = self.0.iter().map(|finding| finding["kind"].as_str());
        kinds.flatten().collect()
    }

    pub fn get(&self, kind: &str) -> &Value {
        let finding = self.0.iter().find(|finding| finding["kind"] == kind);
        finding.unwrap_or_else(|| panic!("no {kind} in {:#?}", self.0))
    }

    /// Asserts that the text or the advice of the finding of this kind has each of `words`.
    pub fn assert_says(&self, kind: &str, words: &[&str]) {
        let finding = self.get(kind);
        let [text, advice] = ["text", "next_step"].map(|field| finding[field].as_str().unwrap());
        for word in words {
            let is_said = text.contains(word) || advice.contains(word);
            assert!(is_said, "no {word} in: {text} {advice}");
        }
    }
}

/// Makes a job with its fault and without it. Asserts that the first finding has this kind and
/// line, and that its gain is what the mended twin saves.
pub fn assert_first(kind: &str, own_line: u32, make: impl Fn(bool) -> Run) -> Found {
    let [faulty, mended] = [true, false].map(make);
    let faulty_ns = faulty.gpu_free;
    let saved_ns = faulty_ns - mended.gpu_free;
    let found = Found::of(&faulty.finish());

    assert_eq!(found.kinds().first(), Some(&kind), "{:#?}", found.0);
    let first = &found.0[0];
    assert_eq!(first["location"]["line"], own_line, "{first:#}");
    let error_ns = first["gain_ns"].as_u64().unwrap().abs_diff(saved_ns);
    assert!(
        error_ns as f64 <= TOLERANCE * faulty_ns as f64,
        "the twin saves {saved_ns} of {faulty_ns} ns: {first:#}"
    );
    found
}
