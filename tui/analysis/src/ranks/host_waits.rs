//! Finds the meetings on the host, as those of gloo and MPI are.
//!
//! A wait on the host is a pause in a rank's launches, and so is the code that makes a rank late.
//! What tells them apart is how they end: ranks that came at different times leave a meeting
//! together, with the same launch, and they do so each time.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use trace::Span;

use super::activity::{Activity, Key, Launch, MIN_PAUSE_NS};
use super::meeting::{Meeting, Stay};

/// Ranks leave together if they do so within one part in this many of what they came apart by.
const TOGETHER_PARTS: u64 = 3;

/// A launch ends a meeting only if the ranks leave together after this share of its pauses.
const MIN_SHARE_TOGETHER: f64 = 0.6;

/// One peer's launches of one thing.
struct Series {
    peer: usize,
    /// Their positions among all of the peer's launches.
    positions: Vec<usize>,
}

/// A moment at which all peers that make a launch make it at about the same time.
struct Departure {
    /// For each series, which of its launches it is.
    ordinals: Vec<usize>,
    /// From the first of the launches to the last.
    span: Span,
}

/// A meeting, with the launches that end it.
struct Candidate {
    meeting: Meeting,
    departure: Span,
    /// For each of the meeting's peers, its launch's position and the length of its stay.
    ends: Vec<End>,
}

struct End {
    peer: usize,
    position: usize,
    stay_ns: u64,
}

/// Lists the meetings of the peers with these activities, and takes the time in them off the pauses.
/// `are_ranks` says whether the peers are known to be of one job.
pub(super) fn take_meetings(activities: &mut [Activity], are_ranks: bool) -> Vec<Meeting> {
    let mut candidates = Vec::new();
    for (key, series) in series_after_pauses(activities) {
        let place = Place {
            activities,
            series: &series,
            is_exchange: activities.iter().any(|own| own.exchanges.contains(&key)),
            are_ranks,
        };
        candidates.extend(place.candidates());
    }

    // If the rest of a step is short, a late rank's own pause ends about when the others begin their
    // next step. Those launches lie on both sides of the true meeting, which no meeting's can.
    candidates.sort_by_key(|candidate| candidate.departure.duration());
    let mut departures = BTreeMap::<u64, u64>::new();
    let mut meetings = Vec::new();
    for candidate in candidates {
        let Span { start, end } = candidate.departure;
        let mut inside = departures.range(start..=end);
        if inside.any(|(&other_start, &other_end)| other_start > start && other_end < end) {
            continue;
        }
        departures.insert(start, end);
        for End {
            peer,
            position,
            stay_ns,
        } in candidate.ends
        {
            let pause_ns = &mut activities[peer].launches[position].pause_ns;
            *pause_ns = pause_ns.map(|ns| ns.saturating_sub(stay_ns));
        }
        meetings.push(candidate.meeting);
    }
    meetings
}

fn is_after_pause(launch: &Launch) -> bool {
    launch.pause_ns >= Some(MIN_PAUSE_NS)
}

/// The series of each thing that several peers launch, and that any launches after a pause.
fn series_after_pauses(activities: &[Activity]) -> BTreeMap<Key, Vec<Series>> {
    let launches = activities.iter().flat_map(|activity| &activity.launches);
    let mut by_key: FxHashMap<Key, Vec<Series>> = launches
        .filter(|launch| is_after_pause(launch))
        .map(|launch| (launch.key, Vec::new()))
        .collect();
    for (peer, activity) in activities.iter().enumerate() {
        for (position, launch) in activity.launches.iter().enumerate() {
            let Some(all) = by_key.get_mut(&launch.key) else {
                continue;
            };
            match all.last_mut() {
                Some(series) if series.peer == peer => series.positions.push(position),
                _ => all.push(Series {
                    peer,
                    positions: vec![position],
                }),
            }
        }
    }
    by_key.retain(|_, series| series.len() > 1);
    by_key.into_iter().collect()
}

/// The launches of one thing, which may be where the program's ranks meet.
struct Place<'a> {
    activities: &'a [Activity],
    series: &'a [Series],
    /// Whether the launch is known to end an exchange.
    is_exchange: bool,
    are_ranks: bool,
}

impl Place<'_> {
    fn launch(&self, series: &Series, position: usize) -> &Launch {
        &self.activities[series.peer].launches[position]
    }

    fn candidates(&self) -> Vec<Candidate> {
        let departures = self.departures();
        let mut candidates = Vec::new();
        for (index, departure) in departures.iter().enumerate() {
            // Ranks are at the same point of their program if each has made as many of these
            // launches since the departure before, or makes as many until the next.
            let around = [index.checked_sub(1), Some(index + 1)];
            let mut neighbours = around.into_iter().filter_map(|at| departures.get(at?));
            let is_in_step = neighbours.any(|other| are_in_step(departure, other));
            if is_in_step || (departures.len() == 1 && self.is_exchange) {
                candidates.extend(self.candidate(departure));
            }
        }
        candidates
    }

    /// Lists in order when the peers go on together after a pause. There are none if that is so seldom
    /// that it is chance.
    fn departures(&self) -> Vec<Departure> {
        let mut departures = BTreeMap::new();
        let mut pause_count = 0;
        let mut together_count = 0;
        for (own, series) in self.series.iter().enumerate() {
            for (ordinal, &position) in series.positions.iter().enumerate() {
                let launch = self.launch(series, position);
                if !is_after_pause(launch) {
                    continue;
                }
                pause_count += 1;
                let Some(first) = self.nearest(&self.series[0], launch) else {
                    continue;
                };
                let is_known = departures
                    .get(&first)
                    .is_some_and(|known: &Departure| known.ordinals[own] == ordinal);
                if is_known {
                    together_count += 1;
                } else if let Some(departure) = self.departure_with(launch) {
                    together_count += 1;
                    departures.entry(first).or_insert(departure);
                }
            }
        }
        if (together_count as f64) < pause_count as f64 * MIN_SHARE_TOGETHER {
            return Vec::new();
        }
        departures.into_values().collect()
    }

    /// The ordinal of the series's launch that is nearest to `launch`, if that is near for its pause.
    fn nearest(&self, series: &Series, launch: &Launch) -> Option<usize> {
        let time_of = |position: usize| self.launch(series, position).time;
        let distance = |ordinal: &usize| time_of(series.positions[*ordinal]).abs_diff(launch.time);
        let next = series
            .positions
            .partition_point(|&position| time_of(position) < launch.time);
        let around = next.saturating_sub(1)..series.positions.len().min(next + 1);
        let tolerance_ns = launch.pause_ns? / TOGETHER_PARTS;
        around
            .min_by_key(distance)
            .filter(|ordinal| distance(ordinal) <= tolerance_ns)
    }

    fn departure_with(&self, launch: &Launch) -> Option<Departure> {
        let mut departure = Departure {
            ordinals: Vec::new(),
            span: Span::new(launch.time, launch.time),
        };
        for series in self.series {
            let ordinal = self.nearest(series, launch)?;
            let time = self.launch(series, series.positions[ordinal]).time;
            departure.ordinals.push(ordinal);
            departure.span = departure.span.hull(Span::new(time, time));
        }
        Some(departure)
    }

    /// Makes a meeting of a departure, if the peers came to it much further apart than they left.
    fn candidate(&self, departure: &Departure) -> Option<Candidate> {
        let members = self.series.iter().zip(&departure.ordinals);
        let members = members.map(|(series, &ordinal)| (series, series.positions[ordinal]));
        let mut launches = members.clone().map(|(series, at)| self.launch(series, at));
        // Samples tell a rank's own code from the call that waits, where no launch lies between them.
        let has_samples = launches.any(|launch| launch.exchange_percent > Some(0));

        let mut stays = Vec::new();
        let mut ends = Vec::new();
        for (series, position) in members {
            let launch = self.launch(series, position);
            let percent = launch.exchange_percent.filter(|_| has_samples);
            let share = f64::from(percent.unwrap_or(100)) / 100.0;
            let stay_ns = (launch.pause_ns? as f64 * share) as u64;
            stays.push(Stay {
                peer: series.peer,
                span: Span::new(launch.time.saturating_sub(stay_ns), launch.time),
                overlap_ns: 0,
            });
            ends.push(End {
                peer: series.peer,
                position,
                stay_ns,
            });
        }

        let meeting = Meeting::new(stays)?;
        let longest_ns = meeting.stays()[0].span.duration();
        let shortest_ns = meeting.last().span.duration();
        let left_together =
            departure.span.duration() <= (longest_ns - shortest_ns) / TOGETHER_PARTS;
        // Processes that follow one timer leave together too, but not as soon as the last has come.
        let is_caused = self.are_ranks || shortest_ns <= longest_ns / TOGETHER_PARTS;
        (left_together && is_caused).then_some(Candidate {
            meeting,
            departure: departure.span,
            ends,
        })
    }
}

fn are_in_step(a: &Departure, b: &Departure) -> bool {
    let distance = a.ordinals[0].abs_diff(b.ordinals[0]);
    let mut pairs = a.ordinals.iter().zip(&b.ordinals);
    pairs.all(|(a, b)| a.abs_diff(*b) == distance)
}
