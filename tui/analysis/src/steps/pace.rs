//! Tells a loop that a clock or a sensor drives from one that runs as fast as it can.

use trace::{Distribution, Step};

/// Fewer steps show no pace.
const MIN_STEPS: usize = 10;

/// Over this many steps, a free loop drifts four times as far as in one.
const DRIFT_STEPS: usize = 16;

/// The period of steps that keep a steady pace with time to spare.
///
/// A loop that pauses for a fixed time in each step is steady too. But what it loses it never makes
/// up, so its steps have no time by which they are due.
pub fn period_ns(steps: &[Step]) -> Option<u64> {
    let pairs = || steps.windows(2).filter(|pair| !pair[0].is_cut);
    let periods: Distribution = pairs().map(period_of).collect();
    let period_ns = periods.median()?;
    let regular = pairs().filter(|pair| period_of(pair).abs_diff(period_ns) <= period_ns / 20);
    if steps.len() < MIN_STEPS || regular.count() as u64 * 10 < periods.count() * 7 {
        return None;
    }
    let slack_ns = pairs().map(slack_of).collect::<Distribution>().median()?;
    if slack_ns == 0 || slack_ns < period_ns / 10 {
        return None;
    }

    let mut disturbances = 0;
    let mut recoveries = 0;
    for three in steps.windows(3).filter(|three| !three[0].is_cut) {
        let own_ns = period_of(three);
        if own_ns > period_ns + period_ns / 10 || three[0].latency.duration() > period_ns {
            let hurries = slack_of(three) < slack_ns / 2
                || period_of(&three[1..]) < period_ns - period_ns / 10;
            disturbances += 1;
            recoveries += u64::from(hurries || keeps_phase(own_ns, period_ns));
        }
    }
    let is_driven = if disturbances > 0 {
        recoveries * 2 > disturbances
    } else {
        !drifts(steps, period_ns)
    };
    is_driven.then_some(period_ns)
}

/// The time from the first call of the first of `steps` to that of the second.
pub fn period_of(steps: &[Step]) -> u64 {
    let next_start = steps[1].latency.start;
    next_start.saturating_sub(steps[0].latency.start)
}

/// The time from the last work of the first of `steps` to the first call of the second.
fn slack_of(steps: &[Step]) -> u64 {
    steps[1].latency.start.saturating_sub(steps[0].latency.end)
}

/// Whether `ns` are a whole number of periods, as when images are dropped.
pub fn keeps_phase(ns: u64, period_ns: u64) -> bool {
    let offset_ns = ns % period_ns;
    offset_ns.min(period_ns - offset_ns) <= period_ns / 50
}

/// Whether the errors of the periods add up, which they do not under a clock.
fn drifts(steps: &[Step], period_ns: u64) -> bool {
    let spread_ns = |lag: usize| {
        let whole = steps.windows(lag + 1);
        let whole = whole.filter(|run| run.iter().all(|step| !step.is_cut));
        let times: Distribution = whole
            .map(|run| run[lag].latency.start.saturating_sub(run[0].latency.start))
            .collect();
        Some(times.percentile(75)? - times.percentile(25)?)
    };
    let lag = DRIFT_STEPS.min(steps.len() / 2);
    let spreads = spread_ns(1).zip(spread_ns(lag));
    spreads.is_none_or(|(near_ns, far_ns)| far_ns > 2 * near_ns + period_ns / 10_000)
}
