//! Makes steps of the turns that were found in a program's work: gives each its kind, its request
//! and its end.

use rustc_hash::FxHashMap;
use wire::ThreadId;
use wire::measure::Span;

use crate::join::{self, Turn};
use crate::passes;
use crate::pattern::Pattern;
use crate::pieces::Piece;
use crate::step::{Step, StepKind};

/// Turns that are like none of this many kinds count as the last.
const MAX_KINDS: usize = 8;

/// Makes steps of the pieces of a window, which are in order. There are none, or at least two.
///
/// `pauses` is the union of the time that was not recorded. A step that it cuts is marked.
pub fn assemble(pattern: &Pattern, pieces: Vec<Piece>, pauses: &[Span]) -> Vec<Step> {
    let mut turns = join::join(pattern, &pieces);
    drop(pieces);
    if pattern.may_be_layers {
        turns = passes::join_layers(turns);
    }
    if turns.len() < 2 {
        return Vec::new();
    }

    let kinds = kinds(&turns, pattern.cuts[0].usual_bits);
    let mut steps: Vec<Step> = turns.iter().zip(kinds).map(unfinished_step).collect();
    assign_requests(&mut steps, &turns);
    let mut previous_start = 0;
    for (index, turn) in turns.iter().enumerate() {
        let next = steps.get(index + 1).copied();
        let step = &mut steps[index];
        if let Some(next) = next
            && !turn.precedes_other_work
            && leads_to(step, &next)
        {
            step.span.end = next.span.start.max(step.span.start);
        }
        let is_partial = pattern.cuts[usize::from(turn.cut)].usual_bits & !turn.whole.bits != 0;
        let since_previous = Span::new(previous_start, step.span.start.max(previous_start));
        step.is_cut = step.span.hull(step.latency).meets(pauses)
            || (is_partial && since_previous.meets(pauses));
        previous_start = step.span.start;
    }
    steps
}

fn unfinished_step((turn, kind): (&Turn, StepKind)) -> Step {
    let whole = &turn.whole;
    Step {
        span: whole.work,
        latency: Span::new(whole.time.min(whole.work.start), whole.work.end),
        kind,
        request: None,
        stack: turn.stack,
        launches: whole.launches,
        is_cut: false,
    }
}

/// Whether the time until the `next` step belongs to `step`.
fn leads_to(step: &Step, next: &Step) -> bool {
    step.request == next.request && (step.kind == next.kind || step.kind == StepKind::Prefill)
}

/// Turns that hold about the same things.
struct Cluster {
    cut: u8,
    bits: u64,
    durations_ns: Vec<u64>,
}

impl Cluster {
    /// The time that the turns would take if all were as long as the median, less one. One long
    /// turn must not make a rare kind the main one.
    fn usual_time_ns(&mut self) -> u64 {
        let Some(others) = self.durations_ns.len().checked_sub(1) else {
            return 0;
        };
        let (_, median_ns, _) = self.durations_ns.select_nth_unstable(others / 2);
        median_ns.saturating_mul(others as u64)
    }

    fn holds(&self, turn: &Turn) -> bool {
        let shared = (self.bits & turn.whole.bits).count_ones();
        let all = (self.bits | turn.whole.bits).count_ones();
        let is_alike = shared * 3 >= all * 2 || all - shared <= 2;
        self.cut == turn.cut && (turn.cut > 0 || is_alike)
    }
}

/// The kind of each turn. One that is like no other, as where the window cuts it, is of the main
/// kind.
fn kinds(turns: &[Turn], usual_bits: u64) -> Vec<StepKind> {
    let mut clusters = Vec::<Cluster>::new();
    let mut indices = Vec::with_capacity(turns.len());
    let usual = turns.iter().find(|turn| usual_bits & !turn.whole.bits == 0);
    clusters.extend(usual.map(cluster_like));
    for turn in turns {
        let known = clusters.iter().position(|cluster| cluster.holds(turn));
        if known.is_none() && clusters.len() < MAX_KINDS {
            clusters.push(cluster_like(turn));
        }
        let index = known.unwrap_or(clusters.len() - 1);
        clusters[index]
            .durations_ns
            .push(turn.whole.work.duration());
        indices.push(index as u8);
    }

    let times_ns: Vec<u64> = clusters.iter_mut().map(Cluster::usual_time_ns).collect();
    let main = (0..clusters.len()).rev();
    let main = main.max_by_key(|&index| times_ns[index]);
    let kind_of = |index: u8| {
        let index = usize::from(index);
        if Some(index) == main || clusters[index].durations_ns.len() == 1 {
            StepKind::Main
        } else {
            StepKind::Other(index as u8)
        }
    };
    indices.into_iter().map(kind_of).collect()
}

fn cluster_like(turn: &Turn) -> Cluster {
    Cluster {
        cut: turn.cut,
        bits: turn.whole.bits,
        durations_ns: Vec::new(),
    }
}

/// Gives each step the request that its thread began last.
fn assign_requests(steps: &mut [Step], turns: &[Turn]) {
    let mut current = FxHashMap::<ThreadId, u32>::default();
    let mut count = 0;
    for (step, turn) in steps.iter_mut().zip(turns) {
        if turn.begins_request {
            current.insert(turn.whole.thread, count);
            count += 1;
            step.kind = StepKind::Prefill;
        }
        step.request = current.get(&turn.whole.thread).copied();
        if step.request.is_some() && !turn.begins_request {
            step.kind = StepKind::Main;
        }
    }
}
