//! Adds meetings up, step by step.
//!
//! A rank that is late for one meeting may only have waited in the one before. So a rank is late in a
//! step only as far as it waited less than another did, and kept the typical rank waiting.

use std::collections::BTreeMap;

use trace::Span;

use super::meeting::Meeting;

/// A rank is late in a step from one part in this many of the step.
const LATE_PARTS: u64 = 50;

/// Nor is it late by less than this.
const MIN_LATE_NS: u64 = 20_000;

/// The most late steps that are listed, and the most waits. The totals include any further ones.
const MAX_LISTED: usize = 1 << 20;

/// Some time in which a rank's GPU had nothing to do, since another rank had not come.
#[derive(Clone, Copy, Debug)]
pub struct Wait {
    pub span: Span,
    /// The position of the rank that came last.
    pub on: usize,
    /// The time of the listed waits before this one.
    earlier_ns: u64,
}

/// How one rank fared in its meetings.
#[derive(Clone, Debug, Default)]
pub struct Standing {
    pub meetings: u64,
    /// The steps in which it met others.
    pub steps: u64,
    pub waiting_ns: u64,
    /// The part of that for which each late rank is to blame, by its position.
    pub waiting_for: BTreeMap<usize, u64>,
    /// By how much it was late, in all steps together.
    pub late_ns: u64,
    pub late_steps: u64,
    /// The part of `late_ns` in which no other rank was later.
    pub latest_ns: u64,
    /// Its waits, in order and apart.
    waits: Vec<Wait>,
}

impl Standing {
    /// The position of the rank that it waited for most.
    pub fn most_awaited(&self) -> Option<usize> {
        let most = self.waiting_for.iter().max_by_key(|&(_, ns)| ns)?;
        Some(*most.0)
    }

    /// The first of the listed waits in a span, with the time of them all in it.
    pub fn waiting_in(&self, span: Span) -> Option<(Wait, u64)> {
        let first = self.waits.partition_point(|own| own.span.end <= span.start);
        let end = self.waits.partition_point(|own| own.span.start < span.end);
        let waits = self.waits.get(first..end)?;
        let first = waits.first()?;
        let last = waits.last()?;
        let whole_ns = last.earlier_ns + last.span.duration() - first.earlier_ns;
        let outside_ns =
            span.start.saturating_sub(first.span.start) + last.span.end.saturating_sub(span.end);
        Some((*first, whole_ns - outside_ns))
    }
}

/// A step in which one rank was late.
#[derive(Clone, Copy, Debug)]
pub struct LateStep {
    /// The step's position among those of the window, from 0. Without steps, the window is the only
    /// one.
    pub index: usize,
    /// The time of the longest wait that the rank caused.
    pub span: Span,
    /// The rank's position.
    pub rank: usize,
    pub late_ns: u64,
}

/// One rank's part in the step that is being added up.
#[derive(Clone, Copy, Default)]
struct InStep {
    has_met: bool,
    waiting_ns: u64,
    /// For how long the typical rank waited until this one came.
    caused_ns: u64,
    longest_caused: Span,
}

/// The sums of the meetings so far.
pub(super) struct Tally<'a> {
    /// The start of each step, and the end of the last.
    step_edges: &'a [u64],
    step: usize,
    in_step: Vec<InStep>,
    /// The end of each rank's latest wait. Collectives on several streams can wait at once.
    waited_until: Vec<u64>,
    listed_waits: usize,
    standings: Vec<Standing>,
    late_steps: Vec<LateStep>,
}

impl<'a> Tally<'a> {
    /// `step_edges` must have two times or more, in order.
    pub fn new(rank_count: usize, step_edges: &'a [u64]) -> Self {
        Tally {
            step_edges,
            step: 0,
            in_step: vec![InStep::default(); rank_count],
            waited_until: vec![0; rank_count],
            listed_waits: 0,
            standings: vec![Standing::default(); rank_count],
            late_steps: Vec::new(),
        }
    }

    /// Adds a meeting. They must come in order of time.
    pub fn add(&mut self, meeting: &Meeting) {
        let inner_edges = &self.step_edges[1..self.step_edges.len() - 1];
        let step = inner_edges.partition_point(|&edge| edge <= meeting.time());
        if step > self.step {
            self.end_step();
            self.step = step;
        }

        for stay in meeting.stays() {
            let caused = meeting.typical().wait_for(stay);
            let in_step = &mut self.in_step[stay.peer];
            in_step.has_met = true;
            in_step.caused_ns = in_step.caused_ns.saturating_add(caused.duration());
            if caused.duration() > in_step.longest_caused.duration() {
                in_step.longest_caused = caused;
            }
            self.standings[stay.peer].meetings += 1;
            self.add_wait(
                stay.peer,
                stay.wait_for(meeting.last()),
                meeting.last().peer,
            );
        }
    }

    fn add_wait(&mut self, rank: usize, span: Span, on: usize) {
        let span = span.clip(Span::new(self.waited_until[rank], u64::MAX));
        if span.is_empty() {
            return;
        }
        self.waited_until[rank] = span.end;
        self.in_step[rank].waiting_ns += span.duration();
        if span.duration() >= MIN_LATE_NS && self.listed_waits < MAX_LISTED {
            let waits = &mut self.standings[rank].waits;
            let earlier_ns = waits
                .last()
                .map_or(0, |last| last.earlier_ns + last.span.duration());
            waits.push(Wait {
                span,
                on,
                earlier_ns,
            });
            self.listed_waits += 1;
        }
    }

    fn end_step(&mut self) {
        let fresh = vec![InStep::default(); self.in_step.len()];
        let ranks = std::mem::replace(&mut self.in_step, fresh);
        let step_ns = self.step_edges[self.step + 1] - self.step_edges[self.step];
        let min_late_ns = (step_ns / LATE_PARTS).max(MIN_LATE_NS);
        let most_waiting_ns = ranks.iter().map(|own| own.waiting_ns).max().unwrap_or(0);

        let mut latest: Option<LateStep> = None;
        for (rank, own) in ranks.iter().enumerate().filter(|(_, own)| own.has_met) {
            let standing = &mut self.standings[rank];
            standing.steps += 1;
            standing.waiting_ns += own.waiting_ns;
            let late = LateStep {
                index: self.step,
                span: own.longest_caused,
                rank,
                late_ns: own.caused_ns.min(most_waiting_ns - own.waiting_ns),
            };
            if late.late_ns < min_late_ns {
                continue;
            }
            standing.late_ns = standing.late_ns.saturating_add(late.late_ns);
            standing.late_steps += 1;
            if self.late_steps.len() < MAX_LISTED {
                self.late_steps.push(late);
            }
            if latest.is_none_or(|latest| late.late_ns > latest.late_ns) {
                latest = Some(late);
            }
        }

        let Some(latest) = latest else { return };
        let latest_ns = &mut self.standings[latest.rank].latest_ns;
        *latest_ns = latest_ns.saturating_add(latest.late_ns);
        for (standing, own) in self.standings.iter_mut().zip(&ranks) {
            let ns = own.waiting_ns.saturating_sub(ranks[latest.rank].waiting_ns);
            if ns > 0 {
                *standing.waiting_for.entry(latest.rank).or_default() += ns;
            }
        }
    }

    /// Gives each rank's standing, and the late steps in order.
    pub fn finish(mut self) -> (Vec<Standing>, Vec<LateStep>) {
        self.end_step();
        (self.standings, self.late_steps)
    }
}
