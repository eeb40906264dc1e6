//! The finding about a rank that the others wait for, and what it means for their own findings.

use std::cmp::Reverse;

use trace::{Span, Total};
use wire::ProcessId;

use super::finding::{Finding, Gain, MIN_GAIN};
use crate::ranks::{Cause, Comparison, Rank, Ranks};
use crate::units::{count, counted, duration, percent};

pub const STRAGGLER: &str = "straggler";

/// A finding names this many ranks, and this many runs of steps.
const MAX_RANKS_NAMED: usize = 4;
const MAX_RUNS_NAMED: usize = 3;

/// A single wait of this length is told whatever its share.
const MIN_SINGLE_WAIT_NS: u64 = 1_000_000_000;

/// The ranks of a job that keep the others waiting.
pub struct Stragglers<'a> {
    comparison: &'a Comparison,
    /// Their positions, with the latest first. There is at least one.
    late: Vec<usize>,
    /// Whether they wait about as much as they are late.
    take_turns: bool,
}

impl<'a> Stragglers<'a> {
    /// Lists those of each job whose ranks lose much time to them.
    pub fn all(ranks: &'a Ranks) -> impl Iterator<Item = Self> {
        ranks.comparisons.iter().filter_map(Stragglers::of)
    }

    fn of(comparison: &'a Comparison) -> Option<Self> {
        let standing = |rank: usize| &comparison.ranks[rank].standing;
        let mut late: Vec<usize> = (0..comparison.ranks.len()).collect();
        late.sort_by_key(|&rank| Reverse(standing(rank).late_ns));
        let most_ns = standing(*late.first()?).late_ns;
        late.retain(|&rank| standing(rank).late_ns > most_ns / 2);

        let is_awaited = |rank: &usize| standing(*rank).waiting_ns < standing(*rank).late_ns / 2;
        let take_turns = !late.iter().any(is_awaited);
        if take_turns {
            late = (0..comparison.ranks.len()).collect();
            late.retain(|&rank| standing(rank).late_ns > 0);
            late.sort_by_key(|&rank| Reverse(standing(rank).late_ns));
        } else {
            late.retain(is_awaited);
        }

        let longest_ns = comparison.ranks[*late.first()?].lateness.percentile(100)?;
        let stragglers = Stragglers {
            comparison,
            late,
            take_turns,
        };
        let matters = comparison.share(stragglers.lost_ns()) >= MIN_GAIN
            || (comparison.has_steps && longest_ns >= MIN_SINGLE_WAIT_NS);
        matters.then_some(stragglers)
    }

    /// The rank that is latest.
    pub fn latest(&self) -> &'a Rank {
        &self.comparison.ranks[self.late[0]]
    }

    /// The time by which the steps end later for them.
    fn lost_ns(&self) -> u64 {
        let ranks = self.late.iter().map(|&rank| &self.comparison.ranks[rank]);
        ranks.map(|rank| rank.standing.latest_ns).total()
    }

    /// The ranks that meet others and are not among the late ones.
    fn others(&self) -> impl Iterator<Item = &'a Rank> {
        let ranks = self.comparison.ranks.iter().enumerate();
        ranks
            .filter(|(position, rank)| rank.standing.meetings > 0 && !self.late.contains(position))
            .map(|(_, rank)| rank)
    }

    /// Makes the finding about the whole job.
    pub fn finding(&self) -> Finding {
        let share = self.comparison.share(self.lost_ns());
        let gain = Gain {
            ns: (self.comparison.known_ns as f64 * share) as u64,
            share,
        };
        let finding = if self.take_turns {
            let advice = "Give the ranks equal work in each step, as by batching samples of like \
                          length, and have them pause in the same steps. `gptui ranks --steps` \
                          lists who is late when.";
            Finding::new(STRAGGLER, share, self.describe_turns(), advice)
        } else {
            let cause = self.latest().cause.as_ref();
            Finding::new(STRAGGLER, share, self.describe(), &self.advice())
                .in_stack(cause.and_then(Cause::stack).cloned())
        };
        finding.at(self.worst_moment()).gaining(Some(gain))
    }

    fn worst_moment(&self) -> Option<Span> {
        let steps = self.comparison.late_steps_of(self.late[0]);
        Some(steps.max_by_key(|step| step.late_ns)?.span)
    }

    fn describe(&self) -> String {
        let Rank {
            peer,
            standing,
            lateness,
            cause,
            ..
        } = self.latest();
        let has_nodes = self
            .others()
            .any(|other| other.peer.recording.clock.node != peer.recording.clock.node);
        let place = match peer.recording.host() {
            Some(host) if has_nodes => format!(" on {host}"),
            _ => String::new(),
        };
        let when = if self.comparison.has_steps {
            let numbers = self
                .comparison
                .list_late_steps(self.late[0], MAX_RUNS_NAMED);
            format!(
                "in {} of {}{}",
                count(standing.late_steps),
                counted(standing.steps, "step"),
                numbers.map_or(String::new(), |numbers| format!(" ({numbers})"))
            )
        } else {
            "in all".to_owned()
        };

        let waits: Vec<u64> = self.others().map(|own| own.standing.waiting_ns).collect();
        let who = match self.others().collect::<Vec<_>>()[..] {
            [only] => format!("{} spends", only.peer.label),
            _ => "the others spend".to_owned(),
        };
        let mut text = format!(
            "Straggler: {}{place} is {} late {when}, and {who} {} waiting for {}.",
            peer.label,
            duration(lateness.median().unwrap_or(0)),
            self.share_text(waits.iter().copied().total() / waits.len().max(1) as u64),
            self.names(),
        );
        if let Some(cause) = cause {
            text += &format!(" {}", cause.describe(standing.late_steps));
        }
        text
    }

    fn describe_turns(&self) -> String {
        let rank = self.latest();
        format!(
            "Stragglers: {} take turns at being late, which costs {}. The latest is {}, by {} in {}.",
            counted(self.late.len() as u64, "rank"),
            self.share_text(self.lost_ns()),
            rank.peer.label,
            duration(rank.lateness.median().unwrap_or(0)),
            counted(rank.standing.late_steps, "step"),
        )
    }

    /// Names the late ranks, such as `rank 8, rank 9 and 6 more`.
    fn names(&self) -> String {
        let named = self.late.iter().take(MAX_RANKS_NAMED);
        let mut names: Vec<String> = named
            .map(|&rank| self.comparison.ranks[rank].peer.label.clone())
            .collect();
        if self.late.len() > MAX_RANKS_NAMED {
            names.push(format!("{} more", self.late.len() - MAX_RANKS_NAMED));
        }
        match names.split_last() {
            Some((last, rest @ [_, ..])) => format!("{} and {last}", rest.join(", ")),
            _ => names.concat(),
        }
    }

    fn share_text(&self, ns: u64) -> String {
        let about = if self.comparison.is_sampled() {
            "about "
        } else {
            ""
        };
        let whole = if self.comparison.has_steps {
            "the steady state"
        } else {
            "the time"
        };
        format!("{about}{} of {whole}", percent(self.comparison.share(ns)))
    }

    fn advice(&self) -> String {
        let Rank { peer, cause, .. } = self.latest();
        let advice = match cause {
            Some(Cause::Host { stack: Some(_), .. }) => {
                "Make that line faster, share its work among the ranks, or do it in the background."
            }
            Some(Cause::Host { .. }) if !peer.recording.view.has_stacks() => {
                "Record with stacks to see which code that is."
            }
            Some(Cause::Host { .. }) => {
                "Compare its lines with another rank's (gptui lines), and check that it has as many \
                 free CPU cores."
            }
            Some(Cause::Gpu { .. }) => {
                "Give the ranks equal work. If they have it, check that GPU, and what else runs on it."
            }
            Some(Cause::Throttled { .. }) => {
                "Check that GPU's cooling and power limit (nvidia-smi -q -d PERFORMANCE), or run \
                 the job without it."
            }
            None => "See what it does before the waits that `gptui ranks --steps` lists.",
        };
        format!("{advice} Making the other ranks faster gains nothing.")
    }

    /// Makes the finding of a recording whose ranks only wait.
    fn waiting(&self, rank: &Rank) -> Finding {
        let text = format!(
            "Waiting for {}: {} spends {} on that.",
            self.names(),
            rank.peer.label,
            self.share_text(rank.standing.waiting_ns)
        );
        let advice = format!(
            "Mend {} first. Until then, making this one faster gains nothing.",
            self.latest().peer.label
        );
        let share = self.comparison.share(rank.standing.waiting_ns);
        Finding::new(STRAGGLER, share, text, &advice).at(self.worst_moment())
    }
}

/// What the comparison of the ranks means for the findings of one recording.
#[derive(Default)]
pub(crate) struct Company {
    /// The recording's `straggler` finding.
    pub(super) finding: Option<Finding>,
    /// Whether its ranks only wait for others, so that their own costs are not worth mending.
    pub(super) is_waiting: bool,
    /// Its process that the others wait for.
    pub(super) late_process: Option<ProcessId>,
    /// Whether its processes were seen to meet others, in any recording.
    pub(super) meets: bool,
    /// The pids of the processes that other recordings of its node have.
    pub(super) traced_pids: Vec<u32>,
}

impl Company {
    /// Makes the company of the recording at this position of its session.
    pub fn new(ranks: &Ranks, position: usize) -> Company {
        let is_own = |rank: &Rank| rank.peer.recording.position == position;
        let mut company = Company::default();
        let mut comparisons = ranks.comparisons.iter();
        let Some(comparison) = comparisons.find(|own| own.ranks.iter().any(is_own)) else {
            return company;
        };

        let (own, others): (Vec<&Rank>, Vec<&Rank>) =
            comparison.ranks.iter().partition(|rank| is_own(rank));
        company.meets = own.iter().any(|rank| rank.standing.meetings > 0);
        for Rank { peer, .. } in others {
            if peer.recording.clock.node == own[0].peer.recording.clock.node {
                let processes = peer.recording.view.facts().processes.values();
                company
                    .traced_pids
                    .extend(processes.map(|own| own.node_pid));
            }
        }

        let Some(stragglers) = Stragglers::of(comparison) else {
            return company;
        };
        let mut late = stragglers.late.iter().map(|&rank| &comparison.ranks[rank]);
        if let Some(rank) = late.find(|rank| is_own(rank)) {
            company.late_process = (!stragglers.take_turns).then_some(rank.peer.process);
            company.finding = Some(stragglers.finding());
        } else if let Some(rank) = own.iter().max_by_key(|rank| rank.standing.waiting_ns)
            && comparison.share(rank.standing.waiting_ns) >= MIN_GAIN
        {
            company.is_waiting = !stragglers.take_turns;
            company.finding = Some(stragglers.waiting(rank));
        }
        company
    }
}
