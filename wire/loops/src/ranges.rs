//! Chooses the range that is the program's step.

use wire::measure::Span;

use crate::names::NameId;

/// A range with fewer instances needs more than its length to be taken for the step.
const MIN_INSTANCES: u64 = 5;

/// How the names of a framework's operators and of Python's functions begin, in an import and under
/// `emit_nvtx`.
const CALL_PREFIXES: [&str; 4] = ["op: ", "python: ", "aten::", "autograd::"];

/// Words by which a program says that a range is its step.
const STEP_WORDS: [&str; 5] = ["step", "iter", "frame", "batch", "token"];

/// This many first instances of each range tell which lies in which.
const NESTING_SAMPLE: usize = 128;

/// The range that encloses the widest one is looked for this many levels out.
const MAX_NESTING: usize = 8;

/// What a window holds, to which its ranges are compared.
#[derive(Clone, Copy)]
pub struct WindowSums {
    /// The sum of the durations of all work.
    pub gpu_ns: u64,
    /// The part of the window that does not lie between turns.
    pub recorded_ns: u64,
    /// Whether work can be charged to the ranges that launched it.
    pub has_launches: bool,
}

/// What the ranges with one name add up to in a window.
pub struct RangeSums<'a> {
    pub name: NameId,
    pub text: &'a str,
    /// How many instances each process has.
    pub count: u64,
    pub total_ns: u64,
    pub median_ns: u64,
    /// The sum of the durations of the work that was launched in them.
    pub gpu_ns: u64,
    pub last_end: u64,
    /// The first instances of one process, in order.
    pub earliest: &'a [Span],
}

/// A range that could be the program's step.
struct Recurring {
    name: NameId,
    /// How many instances each process has.
    count: u64,
    median_ns: u64,
    /// The time that its instances would take if all were as long as the median.
    cover_ns: u64,
    last_end: u64,
    earliest: Vec<Span>,
    /// Whether its name says that it is a step.
    is_called_step: bool,
    /// Whether it launches a good part of the work.
    launches_much: bool,
    /// Whether it is open for a good part of the time.
    takes_long: bool,
}

impl Recurring {
    /// Whether most of its first instances hold one of `inner`, and are longer than that.
    fn encloses(&self, inner: &Recurring) -> bool {
        let holding = self.earliest.iter().filter(|outer| {
            let mut spans = inner.earliest.iter();
            let first_inside = spans.find(|span| span.start >= outer.start);
            first_inside.is_some_and(|span| span.end <= outer.end && span != *outer)
        });
        holding.count() * 2 > self.earliest.len()
    }
}

/// The ranges that recur, and are not calls.
pub struct StepRanges {
    window: WindowSums,
    ranges: Vec<Recurring>,
}

impl StepRanges {
    pub fn new(window: WindowSums) -> Self {
        StepRanges {
            window,
            ranges: Vec::new(),
        }
    }

    /// Whether a range's text is that of a library's own ranges around its calls, which are never
    /// the program's steps.
    pub fn is_call(text: &str) -> bool {
        CALL_PREFIXES.iter().any(|prefix| text.starts_with(prefix))
    }

    /// Takes a range that has at least two instances, none of which lies in another.
    pub fn add(&mut self, range: &RangeSums<'_>) {
        let launches_much = range.gpu_ns >= self.window.gpu_ns / 4;
        let takes_long = range.total_ns >= self.window.recorded_ns / 4;
        if Self::is_call(range.text) || !(launches_much || takes_long) {
            return;
        }
        let text = range.text.to_ascii_lowercase();
        self.ranges.push(Recurring {
            name: range.name,
            count: range.count,
            median_ns: range.median_ns,
            cover_ns: range.median_ns.saturating_mul(range.count),
            last_end: range.last_end,
            earliest: range.earliest[..range.earliest.len().min(NESTING_SAMPLE)].to_vec(),
            is_called_step: STEP_WORDS.iter().any(|word| text.contains(word)),
            launches_much: launches_much || !self.window.has_launches,
            takes_long,
        });
    }

    /// Of the `wanted` ranges, the longest of those that cover the most time, their slow first runs
    /// aside, or the outermost of those that encloses it.
    fn widest(&self, wanted: impl Fn(&Recurring) -> bool) -> Option<NameId> {
        let ranges = self.ranges.iter().filter(|range| wanted(range));
        let max_cover_ns = ranges.clone().map(|range| range.cover_ns).max()?;
        let wide = ranges.filter(|range| range.cover_ns >= max_cover_ns / 10 * 9);
        let mut widest = wide
            .clone()
            .max_by_key(|range| (range.median_ns, range.last_end))?;
        // An inner range can have the higher median, if it also runs outside the outer one.
        for _ in 0..MAX_NESTING {
            match wide.clone().find(|range| range.encloses(widest)) {
                Some(outer) => widest = outer,
                None => break,
            }
        }
        Some(widest.name)
    }

    /// The step of a window that is too long to check against its work.
    pub fn of_long_window(&self) -> Option<NameId> {
        self.widest(|range| range.count >= MIN_INSTANCES)
    }

    /// The step of a program whose work shows no loop.
    pub fn without_loop(&self) -> Option<NameId> {
        self.of_long_window()
            .or_else(|| self.widest(|range| range.count >= 2 && range.takes_long))
    }

    /// The step of a program whose work looks like one pass.
    pub fn in_one_pass(&self) -> Option<NameId> {
        self.widest(|range| range.count >= 2 && range.is_called_step && range.launches_much)
    }

    /// The range that marks the steps which were found in the work: one that comes as often as
    /// they do, or else one that says that it is the step. There are `count` of those steps, of which
    /// `main_count` are of the main kind.
    pub fn marking(&self, main_count: u64, count: u64) -> Option<NameId> {
        // A warm-up may go without ranges, and the window may cut one.
        let is_as_frequent =
            |range: &Recurring| range.count * 4 >= main_count * 3 && range.count * 4 <= count * 5;
        let is_named = |range: &Recurring| range.count >= MIN_INSTANCES && range.is_called_step;
        self.widest(|range| range.launches_much && (is_as_frequent(range) || is_named(range)))
    }
}
