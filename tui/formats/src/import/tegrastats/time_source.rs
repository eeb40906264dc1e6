//! Decides from a log's first lines which of its times to use, and what they mean.

use crate::import::log::calendar::Calendar;
use crate::import::log::stamp::{Day, SECOND, Stamp, Stamps};

/// No more lines than this are held back for the decision. At 10 ms a line, they span more than a
/// second.
const MAX_LINES: usize = 128;

/// Whole seconds must advance this far before they can be compared with other times.
const MIN_SPAN: i128 = 2 * SECOND as i128;

/// A longer time between the first lines is a clock being set.
const MAX_SPAN: i128 = 600 * SECOND as i128;

/// Where a line's time comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TimeSource {
    /// The first time on the line, which is a wrapper's.
    First,
    /// The last time on the line, which is tegrastats' own if it prints one.
    Last,
    /// The line gives the time since the line before, as with `ts -i`. `total_ns` is their sum so
    /// far.
    Increments { total_ns: u64 },
}

impl TimeSource {
    /// Decides from the stamps of the first lines, or returns `None` while more are needed.
    /// `is_all` says that no more will come.
    pub fn choose(lines: &[Option<Stamps>], is_all: bool) -> Option<Self> {
        let must_choose = is_all || lines.len() >= MAX_LINES;
        let lines: Vec<Stamps> = lines.iter().flatten().copied().collect();
        let Some(&Stamps { first, last }) = lines.first() else {
            return Some(TimeSource::Last);
        };
        if first != last {
            choose_of_two(&lines, must_choose)
        } else if matches!(first.day, Day::Unknown | Day::Elapsed)
            && i128::from(first.ns) <= MAX_SPAN
        {
            choose_for_short_times(&lines, must_choose)
        } else {
            Some(TimeSource::Last)
        }
    }

    /// The time of the next line.
    pub fn pick(&mut self, stamps: Option<Stamps>) -> Option<Stamp> {
        let Stamps { first, last } = stamps?;
        match self {
            TimeSource::First => Some(first),
            TimeSource::Last => Some(last),
            TimeSource::Increments { total_ns } => {
                *total_ns = total_ns.saturating_add(first.ns);
                // Increments that are all zero tell nothing.
                if *total_ns == 0 {
                    None
                } else {
                    Some(Stamp {
                        day: Day::Elapsed,
                        ns: *total_ns,
                        ..first
                    })
                }
            }
        }
    }
}

/// Decides between a wrapper's time and tegrastats' own. The wrapper's is the better one if it has
/// a zone or a fraction, unless a buffer made the lines reach it in bursts.
fn choose_of_two(lines: &[Stamps], must_choose: bool) -> Option<TimeSource> {
    let start = lines.first()?;
    let end = lines.last()?;
    let wrapper_span = Calendar::default()
        .elapsed_ns(start.first, end.first, None)
        .unwrap_or(0);
    let own_span = Calendar::default()
        .elapsed_ns(start.last, end.last, None)
        .unwrap_or(0);
    if !must_choose && own_span < MIN_SPAN && wrapper_span < 2 * MIN_SPAN {
        return None;
    }
    let came_in_bursts = (MIN_SPAN..=MAX_SPAN).contains(&own_span) && wrapper_span < own_span / 2;
    let own_is_wrong = (own_span - wrapper_span).abs() > MIN_SPAN;
    let says_more =
        start.first.offset.is_some() || start.first.resolution_ns < start.last.resolution_ns;
    if !came_in_bursts && (says_more || own_is_wrong) {
        Some(TimeSource::First)
    } else {
        Some(TimeSource::Last)
    }
}

/// Decides what times near zero mean. They count from the start, as with `ts -s`, if they grow. If
/// not, they count from the line before.
fn choose_for_short_times(lines: &[Stamps], must_choose: bool) -> Option<TimeSource> {
    // The first increment also holds the time that tegrastats took to start.
    let has_enough = lines.len() > 2;
    let compared = if has_enough { &lines[1..] } else { lines };
    let times: Vec<u64> = compared.iter().map(|stamps| stamps.first.ns).collect();
    let growth = i128::from(*times.last()?) - i128::from(*times.first()?);
    let never_grew = must_choose && growth == 0;

    if has_enough && (!times.is_sorted() || never_grew) {
        Some(TimeSource::Increments { total_ns: 0 })
    } else if must_choose || (has_enough && growth >= MIN_SPAN) {
        Some(TimeSource::Last)
    } else {
        None
    }
}
