//! Finds the meetings on the host, as those of gloo and MPI are.
//!
//! A wait on the host is a pause in a rank's launches, and so is the code that makes a rank late.
//! Samples tell them apart where they show a call that exchanges data. Elsewhere, how they end does:
//! ranks that came at different times leave a meeting together, with the same launch, and they do so
//! each time.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use trace::Span;

use super::activity::{Activity, Key, Launch, MIN_PAUSE_NS};
use super::exchange_shares::{Estimate, ExchangeShares};
use super::meeting::{Meeting, Stay};

/// Ranks leave together if they do so within one part in this many of what they came apart by.
const TOGETHER_PARTS: u64 = 3;

/// A launch ends a meeting only if the ranks leave together after this share of its pauses.
const MIN_SHARE_TOGETHER: f64 = 0.6;

/// The pauses before a launch are judged by their samples if this share of one rank's show an exchange.
const MIN_SHARE_IN_EXCHANGE: f64 = 0.1;

/// Sampled stays differ if they do so by this many standard errors.
const SIGNIFICANT_ERRORS: u64 = 2;

/// What is known of the peers besides their activities.
pub(super) struct Setting<'a> {
    /// For each peer, a number that those share whose clocks can be compared closely.
    pub clocks: &'a [usize],
    /// Whether the peers are known to be ranks of one job.
    pub are_ranks: bool,
    /// Whether they meet in collective kernels. Those tie their launches together too, so that timing
    /// alone shows no meeting on the host.
    pub have_collectives: bool,
}

/// One peer's launches of one thing.
struct Series {
    peer: usize,
    /// Their positions among all of the peer's launches.
    positions: Vec<usize>,
}

/// One launch of each series, with which the peers go on after a pause.
struct Departure {
    /// For each series, which of its launches it is.
    ordinals: Vec<usize>,
    /// From the first of the launches to the last.
    span: Span,
}

/// A meeting, with the launches that end it.
struct Candidate {
    meeting: Meeting,
    /// The time of those launches, if the meeting is known only by that.
    departure: Option<Span>,
    ends: Vec<End>,
}

/// A launch, and how much of its pause was spent in a meeting.
struct End {
    peer: usize,
    position: usize,
    stay_ns: u64,
}

/// Lists the meetings of the peers with these activities, and takes the time in them off the pauses.
pub(super) fn take_meetings(activities: &mut [Activity], setting: &Setting<'_>) -> Vec<Meeting> {
    let mut candidates = Vec::new();
    for (key, mut all) in series_after_pauses(activities) {
        let place = |series| Place { activities, series };
        all.sort_by_key(|series| setting.clocks[series.peer]);
        if setting.are_ranks
            && let Some(sampled) = place(&all).candidates_by_samples()
        {
            candidates.extend(sampled);
            continue;
        }

        let returns_data = activities.iter().any(|own| own.returns.contains(&key));
        for series in all.chunk_by(|a, b| setting.clocks[a.peer] == setting.clocks[b.peer]) {
            if let Some(sampled) = place(series).candidates_by_samples() {
                candidates.extend(sampled);
            } else if returns_data || !setting.have_collectives {
                candidates
                    .extend(place(series).candidates_by_times(returns_data, setting.are_ranks));
            }
        }
    }

    let mut meetings = Vec::new();
    for candidate in without_crossings(candidates) {
        for end in candidate.ends {
            let pause_ns = &mut activities[end.peer].launches[end.position].pause_ns;
            *pause_ns = pause_ns.map(|ns| ns.saturating_sub(end.stay_ns));
        }
        meetings.push(candidate.meeting);
    }
    meetings
}

/// Drops the candidates whose launches lie on both sides of another's, as no meeting's can. If the rest
/// of a step is short, a late rank's own pause ends about when the others begin their next step.
fn without_crossings(mut candidates: Vec<Candidate>) -> Vec<Candidate> {
    candidates.sort_by_key(|candidate| candidate.departure.map(Span::duration));
    let mut ends_by_start = BTreeMap::<u64, u64>::new();
    candidates.retain(|candidate| {
        let moment = candidate.meeting.time();
        let Span { start, end } = candidate.departure.unwrap_or(Span::new(moment, moment));
        let mut inside = ends_by_start.range(start..=end);
        if inside.any(|(&other_start, &other_end)| other_start > start && other_end < end) {
            return false;
        }
        ends_by_start.insert(start, end);
        true
    });
    candidates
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
}

impl Place<'_> {
    fn launch(&self, series: &Series, ordinal: usize) -> &Launch {
        &self.activities[series.peer].launches[series.positions[ordinal]]
    }

    fn launches<'s>(&'s self, series: &'s Series) -> impl Iterator<Item = &'s Launch> {
        (0..series.positions.len()).map(move |ordinal| self.launch(series, ordinal))
    }

    /// The ordinal of the series's launch that has the least `distance`, of the two around `time`.
    fn nearest(
        &self,
        series: &Series,
        time: u64,
        distance: impl Fn(&Launch) -> u64,
    ) -> Option<usize> {
        let launches = &self.activities[series.peer].launches;
        let next = (series.positions).partition_point(|&position| launches[position].time < time);
        let around = next.saturating_sub(1)..series.positions.len().min(next + 1);
        around.min_by_key(|&ordinal| distance(self.launch(series, ordinal)))
    }

    /// Takes from each series the launch that is nearest to `time`, if all are within `max_ns`.
    fn departure_at(
        &self,
        time: u64,
        max_ns: u64,
        distance: impl Fn(&Launch) -> u64,
    ) -> Option<Departure> {
        let mut departure = Departure {
            ordinals: Vec::new(),
            span: Span::new(time, time),
        };
        for series in self.series {
            let ordinal = self.nearest(series, time, &distance)?;
            let launch =
                Some(self.launch(series, ordinal)).filter(|own| distance(own) <= max_ns)?;
            departure.ordinals.push(ordinal);
            departure.span = departure.span.hull(Span::new(launch.time, launch.time));
        }
        Some(departure)
    }

    /// Makes the meeting that a departure ends, in which each series has the stay of its `stays_ns`.
    fn candidate(&self, departure: &Departure, stays_ns: &[u64]) -> Option<Candidate> {
        let mut stays = Vec::new();
        let mut ends = Vec::new();
        for ((series, &ordinal), &stay_ns) in
            self.series.iter().zip(&departure.ordinals).zip(stays_ns)
        {
            let time = self.launch(series, ordinal).time;
            stays.push(Stay {
                peer: series.peer,
                span: Span::new(time.saturating_sub(stay_ns), time),
                overlap_ns: 0,
            });
            ends.push(End {
                peer: series.peer,
                position: series.positions[ordinal],
                stay_ns,
            });
        }
        Some(Candidate {
            meeting: Meeting::new(stays)?,
            departure: None,
            ends,
        })
    }
}

/// Meetings that samples show.
impl Place<'_> {
    /// Lists them, unless the samples show no exchange before this launch.
    fn candidates_by_samples(&self) -> Option<Vec<Candidate>> {
        let shares = self
            .series
            .iter()
            .map(|own| ExchangeShares::new(self.launches(own)));
        let shares: Vec<ExchangeShares> = shares.collect();
        if shares
            .iter()
            .all(|own| own.overall() < MIN_SHARE_IN_EXCHANGE)
        {
            return None;
        }

        let mut is_taken: Vec<Vec<bool>> = (self.series.iter())
            .map(|series| vec![false; series.positions.len()])
            .collect();
        let mut candidates = Vec::new();
        for (own, series) in self.series.iter().enumerate() {
            for (ordinal, launch) in self.launches(series).enumerate() {
                if is_taken[own][ordinal] || !shares[own].is_seen_in_exchange(launch) {
                    continue;
                }
                // A rank may run code of its own after the meeting too, so the others' pauses need only
                // reach this launch.
                let distance = |other: &Launch| {
                    let pause_start = other.time.saturating_sub(other.pause_ns.unwrap_or(0));
                    launch
                        .time
                        .abs_diff(launch.time.clamp(pause_start, other.time))
                };
                let max_ns = launch.pause_ns.unwrap_or(0);
                let Some(departure) = self.departure_at(launch.time, max_ns, distance) else {
                    continue;
                };
                let mut members = is_taken.iter().zip(&departure.ordinals);
                if members.any(|(is_taken, &ordinal)| is_taken[ordinal]) {
                    continue;
                }
                for (is_taken, &ordinal) in is_taken.iter_mut().zip(&departure.ordinals) {
                    is_taken[ordinal] = true;
                }
                candidates.extend(self.sampled_candidate(&departure, &shares));
            }
        }
        Some(candidates)
    }

    /// Stays that are not clearly longer than the shortest count as equal to it.
    fn sampled_candidate(
        &self,
        departure: &Departure,
        shares: &[ExchangeShares],
    ) -> Option<Candidate> {
        let members = self.series.iter().zip(&departure.ordinals).zip(shares);
        let estimates: Vec<Estimate> = members
            .map(|((series, &ordinal), shares)| {
                shares.time_in_exchange(self.launch(series, ordinal))
            })
            .collect::<Option<_>>()?;
        let shortest = estimates.iter().min_by_key(|estimate| estimate.ns)?;
        let stay_ns = |own: &Estimate| {
            let noise_ns = SIGNIFICANT_ERRORS.saturating_mul(own.error_ns + shortest.error_ns);
            if own.ns - shortest.ns > noise_ns {
                own.ns
            } else {
                shortest.ns
            }
        };
        self.candidate(
            departure,
            &estimates.iter().map(stay_ns).collect::<Vec<_>>(),
        )
    }
}

/// Meetings that only the times of the launches show.
impl Place<'_> {
    /// Lists them. `returns_data` says whether the launch uploads as many bytes as were read back.
    fn candidates_by_times(&self, returns_data: bool, are_ranks: bool) -> Vec<Candidate> {
        let departures = self.joint_departures();
        let mut candidates = Vec::new();
        for (index, departure) in departures.iter().enumerate() {
            // Ranks are at the same point of their program if each has made as many of these
            // launches since the departure before, or makes as many until the next.
            let around = [index.checked_sub(1), Some(index + 1)];
            let mut neighbours = around.into_iter().filter_map(|at| departures.get(at?));
            let is_in_step = neighbours.any(|other| are_in_step(departure, other));
            if is_in_step || (departures.len() == 1 && returns_data) {
                candidates.extend(self.timed_candidate(departure, are_ranks));
            }
        }
        candidates
    }

    /// Lists in order when the peers go on together after a pause. There are none if that is so seldom
    /// that it is chance.
    fn joint_departures(&self) -> Vec<Departure> {
        let mut by_first_ordinal = BTreeMap::<usize, Departure>::new();
        let mut pause_count = 0;
        let mut together_count = 0;
        for (own, series) in self.series.iter().enumerate() {
            let launches = self.launches(series).enumerate();
            for (ordinal, launch) in launches.filter(|(_, launch)| is_after_pause(launch)) {
                pause_count += 1;
                let distance = |other: &Launch| other.time.abs_diff(launch.time);
                let max_ns = launch.pause_ns.unwrap_or(0) / TOGETHER_PARTS;
                let first = self.nearest(&self.series[0], launch.time, distance);
                let known = first.and_then(|first| by_first_ordinal.get(&first));
                if known.is_some_and(|known| known.ordinals[own] == ordinal) {
                    together_count += 1;
                } else if let Some(departure) = self.departure_at(launch.time, max_ns, distance) {
                    together_count += 1;
                    by_first_ordinal
                        .entry(departure.ordinals[0])
                        .or_insert(departure);
                }
            }
        }
        if f64::from(together_count) < f64::from(pause_count) * MIN_SHARE_TOGETHER {
            return Vec::new();
        }
        by_first_ordinal.into_values().collect()
    }

    /// Makes a meeting of a departure, if the peers came to it much further apart than they left.
    fn timed_candidate(&self, departure: &Departure, are_ranks: bool) -> Option<Candidate> {
        let members = self.series.iter().zip(&departure.ordinals);
        let pauses_ns: Vec<u64> = members
            .map(|(series, &ordinal)| self.launch(series, ordinal).pause_ns)
            .collect::<Option<_>>()?;
        let longest_ns = *pauses_ns.iter().max()?;
        let shortest_ns = *pauses_ns.iter().min()?;
        let left_together =
            departure.span.duration() <= (longest_ns - shortest_ns) / TOGETHER_PARTS;
        // Processes that follow one timer leave together too, but not as soon as the last has come.
        let is_caused = are_ranks || shortest_ns <= longest_ns / TOGETHER_PARTS;
        if !left_together || !is_caused {
            return None;
        }
        Some(Candidate {
            departure: Some(departure.span),
            ..self.candidate(departure, &pauses_ns)?
        })
    }
}

fn are_in_step(a: &Departure, b: &Departure) -> bool {
    let distance = a.ordinals[0].abs_diff(b.ordinals[0]);
    let mut pairs = a.ordinals.iter().zip(&b.ordinals);
    pairs.all(|(a, b)| a.abs_diff(*b) == distance)
}
