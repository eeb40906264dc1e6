//! Finds the steps of one process on one GPU, in a window of its recent past that moves on.

use loops::{Act, Lesson, Owner, Pattern, Step, StepKind, Vocabulary};
use wire::ProcessId;
use wire::codes::HoleCause;
use wire::measure::Span;
use wire::record::Hole;

use super::step_ranges::{Range, RangeTexts, WindowRanges};

/// How often steps are counted, and loops are learnt anew.
const PERIOD_NS: u64 = 10_000_000_000;

/// With this many acts or ranges, steps are counted at once. The window then keeps half as many.
const MAX_WINDOW: usize = 1 << 16;

/// With more interruptions in the window, the oldest are joined.
const MAX_INTERRUPTIONS: usize = 1024;

pub struct StepTracker {
    pub owner: Owner,
    acts: Vec<Act>,
    ranges: Vec<Range>,
    /// The union of the time in which the process's records are missing.
    interruptions: Vec<Span>,
    lesson: Lesson<Pattern>,
    /// When the lesson was learnt, if one has been.
    learnt_ns: Option<u64>,
    /// When the window was last looked at.
    looked_ns: u64,
    /// The end of the last step that was counted or passed over.
    counted_ns: u64,
    /// How many acts have come since the window was last looked at, and between the two looks
    /// before that.
    new_acts: usize,
    earlier_acts: usize,
    /// When the process was first found to have ended, in the settled time.
    missed_since_ns: Option<u64>,
}

impl StepTracker {
    pub fn new(owner: Owner, first: Act) -> Self {
        StepTracker {
            owner,
            acts: vec![first],
            ranges: Vec::new(),
            interruptions: Vec::new(),
            lesson: Lesson::Nothing,
            learnt_ns: None,
            looked_ns: first.time,
            counted_ns: 0,
            new_acts: 1,
            earlier_acts: 0,
            missed_since_ns: None,
        }
    }

    pub fn add_act(&mut self, act: Act) {
        self.acts.push(act);
        self.new_acts += 1;
    }

    pub fn add_range(&mut self, range: Range) {
        self.ranges.push(range);
    }

    /// Notes those of `holes` that cut the process's steps. Work that CUPTI never reports leaves
    /// the rest of its step in place.
    pub fn add_holes(&mut self, holes: &[Hole], settled_ns: u64) {
        let mut spans = std::mem::take(&mut self.interruptions);
        for hole in holes {
            let is_own = hole.process == self.owner.process && hole.cause != HoleCause::UNREPORTED;
            if (is_own || hole.is_pause_in_recording()) && hole.start_ns < settled_ns {
                spans.push(Span::new(hole.start_ns, hole.end_ns));
            }
        }
        self.interruptions = Span::union(spans);

        let excess = self.interruptions.len().saturating_sub(MAX_INTERRUPTIONS);
        if excess > 0 {
            self.interruptions[excess].start = self.interruptions[0].start;
            self.interruptions.drain(..excess);
        }
    }

    /// What tells the busiest of a GPU's processes. No two have the same.
    pub fn activity(&self) -> impl Ord + use<> {
        (self.new_acts + self.earlier_acts, self.owner.process)
    }

    /// Whether the process has ended, and its last work has had the time to be settled.
    pub fn is_over(&mut self, live: &[ProcessId], settled_ns: u64) -> bool {
        if live.contains(&self.owner.process) {
            return false;
        }
        let missed_since_ns = *self.missed_since_ns.get_or_insert(settled_ns);
        settled_ns >= wire::limits::TIME_NS.min(missed_since_ns + PERIOD_NS)
    }

    pub fn is_due(&self, settled_ns: u64) -> bool {
        let is_full = self.acts.len().max(self.ranges.len()) >= MAX_WINDOW;
        is_full || settled_ns >= self.looked_ns + PERIOD_NS
    }

    /// Moves on without counting the steps so far.
    pub fn pass_over(&mut self, settled_ns: u64) {
        self.counted_ns = settled_ns;
        self.move_on(settled_ns);
    }

    /// Gives the durations of the steps that have ended since the last call.
    pub fn take_steps(
        &mut self,
        settled_ns: u64,
        is_last: bool,
        names: &dyn Vocabulary,
        texts: &RangeTexts,
    ) -> Vec<u64> {
        let mut spans = Vec::new();
        if self.new_acts > 0 || is_last {
            loops::put_in_order(&mut self.acts);
            self.learn_if_due(settled_ns, is_last, names);
            spans = self.whole_steps(is_last, texts);
        }

        // A loop that is learnt anew may be cut at another of its launches, so a step is new if most
        // of it is.
        spans.retain(|span| span.middle() >= self.counted_ns);
        let ends = spans.iter().map(|span| span.end);
        self.counted_ns = ends.fold(self.counted_ns, u64::max);
        self.move_on(settled_ns);
        spans.iter().map(|span| span.duration()).collect()
    }

    fn learn_if_due(&mut self, settled_ns: u64, is_last: bool, names: &dyn Vocabulary) {
        if is_last || self.learnt_ns.is_none_or(|ns| settled_ns >= ns + PERIOD_NS) {
            let sample = &self.acts[self.acts.len().saturating_sub(MAX_WINDOW)..];
            self.lesson = loops::learn(sample, self.owner, names);
            self.learnt_ns = Some(settled_ns);
        }
    }

    /// The window's steps of the main kind: ranges if they mark the steps, and else the turns of the
    /// launches' loop.
    fn whole_steps(&mut self, is_last: bool, texts: &RangeTexts) -> Vec<Span> {
        let ranges = WindowRanges::new(&mut self.ranges, &self.acts, &self.interruptions, texts);
        let mut steps = Vec::new();
        if let Lesson::Loops(pattern) = &self.lesson {
            let pieces = loops::cut(pattern, &self.acts);
            steps = loops::assemble(pattern, pieces, &self.interruptions);
        }

        let is_main = |step: &&Step| step.kind == StepKind::Main;
        let main_count = steps.iter().filter(is_main).count();
        let marking = if matches!(self.lesson, Lesson::OnePass) {
            ranges.choice.in_one_pass()
        } else if main_count == 0 {
            ranges.choice.without_loop()
        } else if steps.iter().any(|step| step.request.is_some()) {
            None
        } else {
            ranges.choice.marking(main_count as u64, steps.len() as u64)
        };
        if let Some(name) = marking {
            return ranges.spans_of(name);
        }

        // The last step ends where the next will begin.
        if !is_last {
            steps.pop();
        }
        let whole = steps.iter().filter(is_main).filter(|step| !step.is_cut);
        whole.map(|step| step.span).collect()
    }

    /// Forgets the older part of a window that is over half full.
    fn move_on(&mut self, settled_ns: u64) {
        self.looked_ns = settled_ns;
        self.earlier_acts = std::mem::take(&mut self.new_acts);

        let mut start_ns = 0;
        if let Some(excess) = self.acts.len().checked_sub(MAX_WINDOW / 2 + 1) {
            start_ns = self.acts[excess].time;
            self.acts.drain(..=excess);
        }
        if let Some(excess) = self.ranges.len().checked_sub(MAX_WINDOW / 2 + 1) {
            let mut ends: Vec<u64> = self.ranges.iter().map(|range| range.span.end).collect();
            start_ns = start_ns.max(*ends.select_nth_unstable(excess).1);
        }
        self.acts.retain(|act| act.time >= start_ns);
        self.ranges.retain(|range| range.span.end > start_ns);
        self.interruptions.retain(|span| span.end > start_ns);
    }
}
