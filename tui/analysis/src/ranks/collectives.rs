//! Finds the meetings in collective kernels.
//!
//! A trace does not say which ranks share a communicator. So the kernels of one name on one stream
//! are a series, and series belong together if most of their kernels end together.

use std::collections::BTreeMap;

use super::activity::{Activity, Collective};
use super::meeting::{Meeting, Stay};

/// The ends of one collective may differ by this, and by three quarters of its shortest kernel: the
/// last data of a ring reaches the ranks one after another.
const END_TOLERANCE_NS: u64 = 50_000;

/// The timers of one node's GPUs may differ by this.
const TIMER_TOLERANCE_NS: u64 = 5_000;

/// Two series are compared by up to this many kernels.
const KERNELS_COMPARED: usize = 32;

/// Of those, at least this share must end together.
const MIN_SHARE_TOGETHER: f64 = 0.7;

/// One peer's collectives of one name on one stream, in order of end.
struct Series {
    peer: usize,
    kernels: Vec<Collective>,
}

/// Lists the meetings of the peers with these activities. Only peers with the same number in `clocks`
/// are compared, and their times may differ by `doubt_ns`.
pub(super) fn meetings(activities: &[Activity], clocks: &[usize], doubt_ns: u64) -> Vec<Meeting> {
    let mut by_key = BTreeMap::<_, BTreeMap<_, Vec<Collective>>>::new();
    for (peer, activity) in activities.iter().enumerate() {
        for collective in &activity.collectives {
            let of_key = by_key.entry((collective.key, clocks[peer])).or_default();
            let series = of_key.entry((peer, collective.stream)).or_default();
            series.push(*collective);
        }
    }

    let matcher = Matcher {
        slack_ns: doubt_ns + TIMER_TOLERANCE_NS,
    };
    let mut meetings = Vec::new();
    for of_key in by_key.into_values() {
        let series = of_key.into_iter();
        let series = series.map(|((peer, _), kernels)| Series { peer, kernels });
        for communicator in matcher.communicators(series) {
            matcher.add_meetings(&communicator, &mut meetings);
        }
    }
    meetings
}

struct Matcher {
    /// By how much two peers' clocks may differ.
    slack_ns: u64,
}

impl Matcher {
    /// Whether two kernels can be one collective: both ran at one moment, and they ended together.
    fn are_together(&self, a: &Collective, b: &Collective) -> bool {
        let overlap = a.span.start.max(b.span.start) <= a.span.end.min(b.span.end) + self.slack_ns;
        let shorter_ns = a.span.duration().min(b.span.duration());
        let tolerance_ns = self.slack_ns + END_TOLERANCE_NS + shorter_ns / 4 * 3;
        overlap && a.span.end.abs_diff(b.span.end) <= tolerance_ns
    }

    fn communicators(&self, all: impl Iterator<Item = Series>) -> Vec<Vec<Series>> {
        let mut communicators: Vec<Vec<Series>> = Vec::new();
        for series in all {
            let own = communicators.iter_mut().find(|members| {
                members.iter().all(|member| member.peer != series.peer)
                    && self.mostly_together(&members[0], &series)
            });
            match own {
                Some(members) => members.push(series),
                None => communicators.push(vec![series]),
            }
        }
        communicators
    }

    /// Whether most kernels of the shorter series have a partner. The other may be longer because its
    /// recording is.
    fn mostly_together(&self, a: &Series, b: &Series) -> bool {
        let (shorter, longer) = if a.kernels.len() <= b.kernels.len() {
            (&a.kernels, &b.kernels)
        } else {
            (&b.kernels, &a.kernels)
        };
        let has_partner = |kernel: &&Collective| {
            let next = longer.partition_point(|other| other.span.end < kernel.span.end);
            let around = &longer[next.saturating_sub(1)..longer.len().min(next + 1)];
            around.iter().any(|other| self.are_together(kernel, other))
        };
        let stride = shorter.len().div_ceil(KERNELS_COMPARED);
        let compared = shorter.iter().step_by(stride);
        let needed = compared.len() as f64 * MIN_SHARE_TOGETHER;
        compared.filter(has_partner).count() as f64 >= needed
    }

    /// Takes the kernel that ends first, with the next of each other member if that is its partner.
    fn add_meetings(&self, members: &[Series], meetings: &mut Vec<Meeting>) {
        if members.len() < 2 {
            return;
        }
        let mut rests: Vec<&[Collective]> = members.iter().map(|own| &own.kernels[..]).collect();
        while let Some(&earliest) = rests
            .iter()
            .filter_map(|rest| rest.first())
            .min_by_key(|kernel| kernel.span.end)
        {
            let mut stays = Vec::with_capacity(members.len());
            for (member, rest) in members.iter().zip(&mut rests) {
                if let Some((kernel, later)) = rest.split_first()
                    && self.are_together(&earliest, kernel)
                {
                    *rest = later;
                    stays.push(Stay {
                        peer: member.peer,
                        span: kernel.span,
                        overlap_ns: kernel.overlap_ns,
                    });
                }
            }
            meetings.extend(Meeting::new(stays));
        }
    }
}
