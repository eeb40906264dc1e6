//! Finds the wait with which a loop keeps its pace, where no function's name gives it away: a sleep
//! for the rest of the period, or a read that returns with a camera's next image.
//!
//! A fault can be as regular as a clock, and to take one for a pace would hide it. So being regular
//! is not enough.

use std::collections::BTreeMap;

use trace::{Distribution, Excerpt, LocationId, Names, Span};
use wire::stack::ThreadState;

use super::activity::Activity;
use super::share::{MIN_PACED_SHARE, Mix, Piece, Share};

/// Such a wait takes at least this long, and comes at least this often.
const MIN_WAIT_NS: u64 = 500_000;
const MIN_WAITS: usize = 10;

/// A rate is a round one within this share of itself.
const ROUND_TOLERANCE: f64 = 2e-4;

/// Among larger numbers, too many are that close to a whole one by chance.
const MAX_ROUND_NUMBER: f64 = 250.5;

/// A sleep ends at most this long after the time that was asked for.
const MAX_OVERSLEEP_NS: u64 = 250_000;

/// The periods that people choose for a loop are multiples of this, or those of these rates.
const USUAL_PERIOD_UNIT_NS: u64 = 5_000_000;
const USUAL_RATES: [u64; 6] = [15, 24, 30, 60, 90, 120];

/// A way and a place to wait.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Wait {
    activity: Activity,
    location: Option<LocationId>,
}

impl Wait {
    /// Code that has no stack may be a wait too.
    fn of(share: &Share, names: &Names) -> Option<Wait> {
        let may_wait = match share.activity {
            Activity::Blocked(_) | Activity::InProducer | Activity::KeepingPace => true,
            Activity::HostCode => share.is_before_stack,
            _ => false,
        };
        may_wait.then(|| Wait {
            activity: share.activity,
            location: share.stack.map(|stack| names.stack(stack).location_id()),
        })
    }
}

/// The times at which a loop waits in one way, in order.
#[derive(Default)]
struct Occurrences {
    spans: Vec<Span>,
    idle_ns: f64,
}

impl Occurrences {
    /// The times from the end of each wait to that of the next.
    fn periods_ns(&self) -> impl Iterator<Item = u64> {
        let pairs = self.spans.windows(2);
        pairs.map(|pair| pair[1].end.saturating_sub(pair[0].end))
    }

    /// Whether the waits get shorter as the work between them gets longer.
    fn make_up_for_work(&self) -> bool {
        let pairs = self.spans.windows(2);
        let work = pairs.map(|pair| pair[1].start.saturating_sub(pair[0].end));
        spread_ns(work) > 2 * spread_ns(self.periods_ns())
    }

    /// Whether these are sleeps for the rest of a period, which tell nothing by their lengths if the
    /// work is even. Somebody chose either the sleep or the period, and the chosen one is round but
    /// for what each sleep overruns.
    fn fill_chosen_period(&self) -> bool {
        let period_ns = median_ns(self.periods_ns());
        let sleep_ns = median_ns(self.spans.iter().map(|span| span.duration()));
        let is_just_over = |ns: u64, unit_ns: u64| ns % unit_ns <= MAX_OVERSLEEP_NS;
        let is_of_rate = |rate: &u64| {
            let overrun_ns = period_ns.checked_sub(1_000_000_000 / rate);
            overrun_ns.is_some_and(|ns| ns <= MAX_OVERSLEEP_NS)
        };
        let is_usual =
            is_just_over(period_ns, USUAL_PERIOD_UNIT_NS) || USUAL_RATES.iter().any(is_of_rate);
        is_usual
            && spread_ns(self.periods_ns()) <= MAX_OVERSLEEP_NS
            && !is_just_over(sleep_ns, 1_000_000)
    }
}

fn median_ns(times: impl Iterator<Item = u64>) -> u64 {
    times.collect::<Distribution>().median().unwrap_or(0)
}

/// The distance between the quartiles.
fn spread_ns(times: impl Iterator<Item = u64>) -> u64 {
    let times: Distribution = times.collect();
    let quartiles = times.percentile(75).zip(times.percentile(25));
    quartiles.map_or(0, |(upper, lower)| upper - lower)
}

/// Whether a period is one that somebody chose: a whole number of ms, or of steps a second. Video
/// also has those rates slowed by a thousandth.
fn is_round(period_ns: u64) -> bool {
    let rate = 1e9 / period_ns as f64;
    [period_ns as f64 / 1e6, rate, rate * 1.001]
        .into_iter()
        .any(|value| {
            value <= MAX_ROUND_NUMBER && (value - value.round()).abs() <= value * ROUND_TOLERANCE
        })
}

/// Marks the loop's longest wait as one that keeps a pace, if it does. `pieces` are those of each
/// excerpt, and `period_ns` is that of the steps, if those are steady and do not drift.
pub(super) fn relabel(
    mixes: &mut [Mix],
    excerpts: &[Excerpt],
    pieces: &[&[Piece]],
    names: &Names,
    period_ns: Option<u64>,
) {
    let mut waits = BTreeMap::<Wait, Occurrences>::new();
    for (excerpt, pieces) in excerpts.iter().zip(pieces) {
        let pieces = pieces.iter();
        for piece in pieces.filter(|piece| !piece.is_call && piece.idle_ns >= MIN_WAIT_NS) {
            let shares = mixes[piece.mix as usize].iter();
            for (share, fraction) in shares.filter(|(_, fraction)| *fraction >= MIN_PACED_SHARE) {
                if let Some(wait) = Wait::of(share, names) {
                    let own = waits.entry(wait).or_default();
                    own.spans.push(excerpt.calls[piece.call as usize].before);
                    own.idle_ns += excerpt.weight * piece.idle_ns as f64 * fraction;
                }
            }
        }
    }

    let usual = waits.iter().filter(|(_, own)| own.spans.len() >= MIN_WAITS);
    let Some((&longest, occurrences)) = usual.max_by(|a, b| a.1.idle_ns.total_cmp(&b.1.idle_ns))
    else {
        return;
    };
    let has_round_pace = period_ns.is_some_and(is_round);
    let keeps_pace = match longest.activity {
        Activity::Blocked(ThreadState::SLEEP) => {
            has_round_pace || occurrences.make_up_for_work() || occurrences.fill_chosen_period()
        }
        // Nothing shows that this code waits at all, unless it yields to the work.
        Activity::HostCode => has_round_pace && occurrences.make_up_for_work(),
        // A wait for a slow producer makes up for work too.
        _ => has_round_pace,
    };
    if keeps_pace {
        for (share, _) in mixes.iter_mut().flatten() {
            if Wait::of(share, names) == Some(longest) {
                share.activity = Activity::KeepingPace;
            }
        }
    }
}
