//! Matches the clocks of nodes by their meetings.
//!
//! Ranks leave a meeting together, so the ends of two ranks' meetings differ by just the skew of their
//! clocks. Which meetings are the same is told by their rhythm: steps vary a little, and only the right
//! pairing has the same difference throughout.

use std::collections::BTreeMap;

use trace::{Job, Span};

use super::activity::{self, Activity, Carry, Key, MIN_PAUSE_NS};
use super::cause::lower_median;
use super::peers::{self, Peer};
use super::stretches;
use crate::session::{Correction, Recording, Session};

/// Wall clocks that differ by up to this are matched.
const MAX_SKEW_NS: u64 = 250_000_000;

/// Meetings are taken from the start, the middle and the end, which shows a clock that drifts.
const SAMPLES: usize = 3;

/// A sample has about this many events. The second size is for jobs that meet seldom.
const SAMPLE_EVENTS: [u64; 2] = [1 << 17, 1 << 20];

/// Of the meetings of one name in a sample, a pairing needs and uses this many.
const MIN_MEETINGS: usize = 4;
const MAX_MEETINGS: usize = 96;

/// This many of the most frequent names are tried.
const MAX_KEYS: usize = 4;

/// A pairing is as good as the best one if it varies up to this many times as much.
const RIVAL_FACTOR: u64 = 2;

/// No times agree more closely than this by more than chance.
const NOISE_NS: u64 = 500;

/// The ends of a meeting on two ranks vary by no more than this on average.
const MAX_DEVIATION_NS: u64 = 1_000_000;

/// Two clocks drift apart by less than one part in this many.
const MIN_DRIFT_PARTS: u64 = 5_000;

/// A node is tried against this many ranks, since it may meet only some, until the doubt is this small.
const MAX_PARTNERS: usize = 16;
const SMALL_DOUBT_NS: u64 = 25_000;

/// Moves the recordings of each node by what its meetings with earlier nodes show. A node without
/// such meetings stays where it is. Returns `None` if the job was cancelled.
pub fn align(session: &Session, job: &Job) -> Option<Session> {
    let mut by_node = BTreeMap::<usize, Vec<Peer>>::new();
    for recording in session.recordings() {
        let span = recording.view.gpu_span().unwrap_or_default();
        let peers = by_node.entry(recording.clock.node).or_default();
        peers.extend(peers::peers_in(&recording, span));
    }
    by_node.retain(|_, peers| !peers.is_empty());
    let nodes: Vec<Vec<Peer>> = by_node.into_values().collect();

    let later_nodes: Vec<usize> = (1..nodes.len()).collect();
    let fits = job.map(&later_nodes, |&node| {
        Some(fit_node(&nodes[node][0], &nodes[..node], job))
    })?;
    let mut corrections = BTreeMap::<usize, Correction>::new();
    for (peers, fit) in nodes.iter().skip(1).zip(fits) {
        let Some((partner, fit)) = fit else { continue };
        let of_partner = corrections.get(&partner).copied().unwrap_or(Correction {
            matched_with: partner,
            skew_ns: 0,
            doubt_ns: 0,
        });
        let correction = Correction {
            matched_with: of_partner.matched_with,
            skew_ns: of_partner.skew_ns + fit.skew_ns,
            doubt_ns: of_partner.doubt_ns + fit.doubt_ns,
        };
        corrections.insert(peers[0].recording.clock.node, correction);
    }
    (!job.is_cancelled()).then(|| session.corrected(&corrections))
}

/// By how much one peer's times are ahead of another's.
#[derive(Clone, Copy, Debug)]
struct Fit {
    skew_ns: i64,
    doubt_ns: u64,
}

/// Finds the best fit of a peer to one of the `earlier` nodes, with that node's number.
fn fit_node(own: &Peer, earlier: &[Vec<Peer>], job: &Job) -> Option<(usize, Fit)> {
    let may_meet = |other: &&Peer| {
        peers::may_be_of_one_job(&own.recording, &other.recording)
            && !common_span(&own.recording, &other.recording).is_empty()
    };
    // The first node comes first, since a chain of nodes adds up its doubts.
    let from_first = earlier.iter().flatten().filter(may_meet);
    let from_last = from_first
        .clone()
        .skip(MAX_PARTNERS / 2)
        .collect::<Vec<_>>();
    let partners = from_first
        .take(MAX_PARTNERS / 2)
        .chain(from_last.into_iter().rev().take(MAX_PARTNERS / 2));

    let mut best: Option<(usize, Fit)> = None;
    for partner in partners {
        if job.is_cancelled() || best.is_some_and(|(_, fit)| fit.doubt_ns <= SMALL_DOUBT_NS) {
            break;
        }
        if let Some(fit) = fit_pair(partner, own)
            && best.is_none_or(|(_, best)| fit.doubt_ns < best.doubt_ns / 2)
        {
            best = Some((partner.recording.clock.node, fit));
        }
    }
    best
}

/// The time in which both recordings may have GPU work, whatever their skew.
fn common_span(a: &Recording, b: &Recording) -> Span {
    match (a.view.gpu_span(), b.view.gpu_span()) {
        (Some(a), Some(b)) => a.widen(MAX_SKEW_NS).clip(b.widen(MAX_SKEW_NS)),
        _ => Span::default(),
    }
}

fn fit_pair(partner: &Peer, own: &Peer) -> Option<Fit> {
    let common = common_span(&partner.recording, &own.recording);
    for events in SAMPLE_EVENTS {
        let all = stretches::cut(&[&partner.recording.view], common, events);
        let is_whole = all.len() <= SAMPLES;
        let spans = stretches::spread(all, SAMPLES);
        let samples: Vec<Sample> = spans
            .into_iter()
            .filter_map(|span| Sample::read(partner, own, span))
            .collect();
        let mut counts = BTreeMap::<Key, usize>::new();
        for (&key, times) in samples.iter().flat_map(|sample| &sample.theirs) {
            *counts.entry(key).or_default() += times.len();
        }
        let mut keys: Vec<Key> = counts.keys().copied().collect();
        keys.sort_by_key(|key| std::cmp::Reverse(counts[key]));

        let are_few = keys
            .first()
            .is_some_and(|key| counts[key] < MAX_MEETINGS && !is_whole);
        let fits = keys.into_iter().take(MAX_KEYS);
        let fits = fits.filter_map(|key| fit_key(&samples, key));
        let best = fits.min_by_key(|fit| fit.doubt_ns);
        if best.is_some() || !are_few {
            return best;
        }
    }
    None
}

/// The times at which two peers left what may be meetings, by their names.
struct Sample {
    theirs: BTreeMap<Key, Vec<u64>>,
    /// These reach further, by the largest skew.
    ours: BTreeMap<Key, Vec<u64>>,
}

impl Sample {
    /// Reads a sample, unless the partner has nothing like a meeting in it.
    fn read(partner: &Peer, own: &Peer, span: Span) -> Option<Sample> {
        let theirs = read_activity(partner, span);
        if theirs.collectives.is_empty() && pause_count(&theirs, |_| true) == 0 {
            return None;
        }
        let ours = read_activity(own, span.widen(MAX_SKEW_NS));
        // A rank that always comes last shows no wait of its own, so either peer's evidence counts.
        let mut exchanges: Vec<Key> = theirs.returns.union(&ours.returns).copied().collect();
        exchanges.retain(|&key| {
            let is_exchange = |other| other == key;
            pause_count(&theirs, is_exchange) + pause_count(&ours, is_exchange) > 0
        });
        Some(Sample {
            theirs: departures(&theirs, &exchanges),
            ours: departures(&ours, &exchanges),
        })
    }
}

fn read_activity(peer: &Peer, span: Span) -> Activity {
    let mut processes = [(peer.process, &mut Carry::default())];
    let mut activities = activity::read(&peer.recording.view, span, &mut processes);
    activities.pop().unwrap_or_default()
}

fn pause_count(activity: &Activity, is_wanted: impl Fn(Key) -> bool) -> usize {
    let launches = activity.launches.iter();
    launches
        .filter(|launch| launch.pause_ns >= Some(MIN_PAUSE_NS) && is_wanted(launch.key))
        .count()
}

/// The ends of the collectives, and the launches that end one of the `exchanges`.
fn departures(activity: &Activity, exchanges: &[Key]) -> BTreeMap<Key, Vec<u64>> {
    let mut times = BTreeMap::<Key, Vec<u64>>::new();
    for launch in &activity.launches {
        if exchanges.contains(&launch.key) {
            times.entry(launch.key).or_default().push(launch.time);
        }
    }
    for collective in &activity.collectives {
        if !exchanges.contains(&collective.key) {
            let ends = times.entry(collective.key).or_default();
            ends.push(collective.span.end);
        }
    }
    times
}

/// Two peers' departures of one name in one sample, each in order.
struct Departures<'a> {
    theirs: &'a [u64],
    ours: &'a [u64],
}

/// One way to pair departures: each of theirs with the one of ours that is `shift` further on.
struct Pairing {
    shift: isize,
    skew_ns: i64,
    /// The mean distance of the pairs' differences from `skew_ns`.
    deviation_ns: u64,
}

fn fit_key(samples: &[Sample], key: Key) -> Option<Fit> {
    let all: Vec<Departures<'_>> = samples
        .iter()
        .filter_map(|sample| {
            Some(Departures {
                theirs: sample.theirs.get(&key)?,
                ours: sample.ours.get(&key)?,
            })
        })
        .collect();
    let first = all.first()?;
    let last = all.last()?;
    let first_difference = difference(*first.ours.first()?, *first.theirs.first()?);
    let last_difference = difference(*last.ours.last()?, *last.theirs.last()?);
    let length_ns = last.theirs.last()?.abs_diff(*first.theirs.first()?);

    let mut differences = Vec::new();
    for departures in &all {
        let mut best = departures.best_pairings();
        if best.len() > 1 {
            // The steps are too regular to tell. But two recordings that begin and end with the same
            // meetings hold the same ones.
            best.retain(|pairing| {
                let tolerance_ns = departures.spacing_ns() / 4;
                pairing.skew_ns.abs_diff(first_difference) <= tolerance_ns
                    && pairing.skew_ns.abs_diff(last_difference) <= tolerance_ns
            });
        }
        if let [pairing] = &best[..] {
            differences.extend(departures.differences(pairing.shift));
        }
    }

    let skew_ns = lower_median(differences.clone())?;
    let mut deviations: Vec<u64> = differences.iter().map(|ns| ns.abs_diff(skew_ns)).collect();
    deviations.sort_unstable();
    let doubt_ns = deviations[deviations.len() * 9 / 10].max(NOISE_NS);
    let max_doubt_ns = 2 * MAX_DEVIATION_NS + length_ns / MIN_DRIFT_PARTS;
    (doubt_ns <= max_doubt_ns).then_some(Fit { skew_ns, doubt_ns })
}

fn difference(ours: u64, theirs: u64) -> i64 {
    ours.wrapping_sub(theirs) as i64
}

impl Departures<'_> {
    /// The mean time from one of their departures to the next.
    fn spacing_ns(&self) -> u64 {
        let length_ns = self.theirs[self.theirs.len() - 1] - self.theirs[0];
        length_ns / (self.theirs.len() as u64 - 1).max(1)
    }

    /// The differences of pairs that are spread over the sample.
    fn differences(&self, shift: isize) -> Vec<i64> {
        let stride = self.theirs.len().div_ceil(MAX_MEETINGS);
        let theirs = self.theirs.iter().enumerate().step_by(stride);
        theirs
            .filter_map(|(index, &time)| {
                let ours = self.ours.get(index.checked_add_signed(shift)?)?;
                Some(difference(*ours, time))
            })
            .collect()
    }

    fn pairing(&self, shift: isize) -> Option<Pairing> {
        let differences = self.differences(shift);
        let possible = self.theirs.len().min(self.ours.len()).min(MAX_MEETINGS / 2);
        if differences.len() < (possible / 2).max(MIN_MEETINGS) {
            return None;
        }
        let skew_ns = lower_median(differences.clone())?;
        // A meeting that is missing on one side must not overflow the sum.
        let deviations = differences.iter().map(|ns| ns.abs_diff(skew_ns));
        let total_ns = deviations.fold(0, u64::saturating_add);
        Some(Pairing {
            shift,
            skew_ns,
            deviation_ns: total_ns / differences.len() as u64,
        })
    }

    /// The pairing whose differences vary least, and its rivals. There are none if even that one
    /// varies too much to be of meetings.
    fn best_pairings(&self) -> Vec<Pairing> {
        // The pairings just beyond the largest skew are tried too, or a wrong one could have no rival.
        const BEYOND: isize = 2;

        let ours_middle = self.ours[self.ours.len() / 2];
        let anchor = self.theirs.partition_point(|&time| time < ours_middle);
        let anchor = anchor.min(self.theirs.len() - 1);
        let reach = Span::new(self.theirs[anchor], self.theirs[anchor]).widen(MAX_SKEW_NS);
        let shift_to =
            |time| self.ours.partition_point(|&own| own < time) as isize - anchor as isize;
        let shifts = shift_to(reach.start) - BEYOND..shift_to(reach.end) + BEYOND;

        let mut pairings: Vec<Pairing> = shifts.filter_map(|shift| self.pairing(shift)).collect();
        let deviations = pairings.iter().map(|pairing| pairing.deviation_ns);
        let least_ns = deviations.min().unwrap_or(0);
        if least_ns > MAX_DEVIATION_NS.min(self.spacing_ns() / 4) {
            return Vec::new();
        }
        pairings.retain(|pairing| pairing.deviation_ns <= least_ns * RIVAL_FACTOR + NOISE_NS);
        pairings
    }
}
