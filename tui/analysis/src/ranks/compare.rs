//! Reads the ranks' work stretch by stretch, and says who is late.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use trace::{Distribution, Job, Span, StepSource, View, Window};
use wire::DeviceId;

use super::activity::{self, Activity, Carry};
use super::cause::{Cause, Contrast, Spender, Spending};
use super::host_waits::Setting;
use super::meeting::Meeting;
use super::peers::{self, Group, Peer};
use super::tally::{LateStep, Standing, Tally};
use super::{collectives, host_waits, stretches};
use crate::session::Recording;
use crate::steps::Phase;
use crate::units::{self, share};

/// A stretch has about this many events for each recording, within these bounds for all together.
const STRETCH_EVENTS_EACH: u64 = 1 << 17;
const MIN_STRETCH_EVENTS: u64 = 1 << 19;
const MAX_STRETCH_EVENTS: u64 = 1 << 23;

/// With [`Effort::Bounded`], up to this many events are read of each recording, and of all together.
const MAX_EVENTS_EACH: u64 = 1 << 22;
const MAX_EVENTS: u64 = 1 << 25;

/// A rank that is late for this share of the time is given a cause.
const MIN_SHARE_FOR_CAUSE: f64 = 0.01;

/// From this share of a rank's time, kernels in which no waits are looked for are told of.
const MIN_POINT_TO_POINT_SHARE: f64 = 0.05;

/// Causes are looked for in this many of the latest ranks.
const MAX_CAUSES: usize = 8;

/// How much of a large window is read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    All,
    /// Stretches that are spread over it stand for the rest.
    Bounded,
}

/// One process among those that it is compared with.
pub struct Rank {
    pub peer: Peer,
    pub device: Option<DeviceId>,
    /// The time of its work other than collectives, if it was compared.
    pub gpu_ns: Option<u64>,
    pub standing: Standing,
    /// By how much it was late in each of the listed steps.
    pub lateness: Distribution,
    pub cause: Option<Cause>,
}

/// The ranks of one job. A rank is referred to by its position among them.
pub struct Comparison {
    pub ranks: Vec<Rank>,
    /// In order of step. A step comes once for each rank that is late in it.
    pub late_steps: Vec<LateStep>,
    /// The steady state, or all of the ranks' work if there are no steps.
    pub window: Span,
    /// The time of the window in which all ranks were recorded.
    pub known_ns: u64,
    /// The part of that which was read, and which all figures are of.
    pub examined_ns: u64,
    /// The most time that a rank has in kernels which only send and receive.
    point_to_point_ns: u64,
    pub has_steps: bool,
    /// The number of the window's first step, if steps could be counted. The first of all is 1.
    first_step: Option<usize>,
}

impl Comparison {
    /// Whether any ranks were seen to meet.
    pub fn has_meetings(&self) -> bool {
        self.ranks.iter().any(|rank| rank.standing.meetings > 0)
    }

    /// Whether only some of the window was read.
    pub fn is_sampled(&self) -> bool {
        self.examined_ns < self.known_ns
    }

    /// The share of the examined time that `ns` are.
    pub fn share(&self, ns: u64) -> f64 {
        share(ns, self.examined_ns).min(1.0)
    }

    /// The number by which people know a step.
    pub fn step_number(&self, step: &LateStep) -> Option<u64> {
        Some((self.first_step? + step.index) as u64)
    }

    /// The steps in which a rank is late.
    pub fn late_steps_of(&self, rank: usize) -> impl Iterator<Item = &LateStep> {
        self.late_steps.iter().filter(move |step| step.rank == rank)
    }

    /// Writes the numbers of the steps in which a rank is late, such as `3-40, 52`. After `max_runs`
    /// of those, the rest is left out.
    pub fn list_late_steps(&self, rank: usize, max_runs: usize) -> Option<String> {
        let numbers = self.late_steps_of(rank).map(|step| self.step_number(step));
        let numbers: Vec<u64> = numbers.collect::<Option<_>>()?;
        let mut runs = numbers.chunk_by(|a, b| a + 1 == *b);
        let mut texts = Vec::new();
        for run in runs.by_ref().take(max_runs) {
            texts.push(match run {
                [first, .., last] => format!("{first}-{last}"),
                _ => run[0].to_string(),
            });
        }
        if runs.next().is_some() {
            texts.push("…".to_owned());
        }
        (!texts.is_empty()).then(|| texts.join(", "))
    }

    /// How many ranks the job says it has, if those are more than are here.
    fn stated_rank_count(&self) -> Option<u32> {
        let counts = self.ranks.iter().filter_map(|Rank { peer, .. }| {
            let process = peer.recording.view.facts().processes.get(&peer.process)?;
            Some(process.rank_count)
        });
        counts
            .max()
            .filter(|&count| count as usize > self.ranks.len())
    }
}

/// What comparing the ranks of some recordings has shown.
#[derive(Default)]
pub struct Ranks {
    /// There is one for each job.
    pub comparisons: Vec<Comparison>,
}

impl Ranks {
    /// Compares the processes that work in a window. Returns `None` if the job was cancelled.
    pub fn new(
        recordings: &[Recording],
        window: Window,
        effort: Effort,
        job: &Job,
    ) -> Option<Self> {
        Ranks::with_phase(recordings, window, None, effort, job)
    }

    /// Like [`new`](Self::new), where the first recording's totals and steps may be at hand.
    pub(crate) fn with_phase(
        recordings: &[Recording],
        window: Window,
        first_phase: Option<&Phase>,
        effort: Effort,
        job: &Job,
    ) -> Option<Self> {
        let mut comparisons = Vec::new();
        for group in peers::groups(recordings, window.span()) {
            let first = &group.peers[0].recording;
            let comparison = match first_phase {
                _ if group.peers.len() == 1 => alone(group),
                Some(phase) if first.position == recordings[0].position => {
                    compare(group, phase, effort, job)?
                }
                _ => {
                    let phase = Phase::of_window(&first.view, window, job)?;
                    compare(group, &phase, effort, job)?
                }
            };
            comparisons.push(comparison);
        }
        Some(Ranks { comparisons })
    }

    /// Lists what the reader should know before trusting the figures.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        for comparison in self.comparisons.iter().filter(|own| own.has_meetings()) {
            if let Some(count) = comparison.stated_rank_count() {
                notes.push(format!(
                    "{} of the job's {count} ranks are compared, and they may be waiting for one of \
                     the others",
                    comparison.ranks.len()
                ));
            }
            if comparison.is_sampled() {
                notes.push(format!(
                    "the ranks are compared in {} of the time; `gptui ranks` reads all of it",
                    units::percent(share(comparison.examined_ns, comparison.known_ns))
                ));
            }
        }
        for comparison in &self.comparisons {
            let share = comparison.share(comparison.point_to_point_ns);
            if share >= MIN_POINT_TO_POINT_SHARE {
                notes.push(format!(
                    "a rank spends {} of the time in SendRecv kernels, in which waits for a late \
                     rank are not seen. Compare the ranks' GPU time instead",
                    units::percent(share)
                ));
            }
        }
        notes
    }
}

/// The comparison of a peer that has no others. It reads nothing.
fn alone(group: Group) -> Comparison {
    let ranks = group.peers.into_iter().map(|peer| Rank {
        peer,
        device: None,
        gpu_ns: None,
        standing: Standing::default(),
        lateness: Distribution::default(),
        cause: None,
    });
    Comparison {
        ranks: ranks.collect(),
        late_steps: Vec::new(),
        window: group.span,
        known_ns: 0,
        examined_ns: 0,
        point_to_point_ns: 0,
        has_steps: false,
        first_step: None,
    }
}

/// Compares a group's peers in the steps of the first, which `phase` has.
fn compare(group: Group, phase: &Phase, effort: Effort, job: &Job) -> Option<Comparison> {
    let Group { peers, span } = group;
    let steady = phase.steps.as_ref().map(|steps| steps.steady.clip(span));
    let window = steady.filter(|steady| !steady.is_empty()).unwrap_or(span);
    let by_recording = peers.chunk_by(|a, b| a.recording.position == b.recording.position);
    let readers: Vec<_> = by_recording.map(RecordingReader::new).collect();
    let views: Vec<&View> = readers.iter().map(RecordingReader::view).collect();
    let stretches = choose_stretches(&views, window, effort);
    let steps = StepEdges::new(views[0], phase, window, &stretches, job);

    let doubts = peers
        .iter()
        .filter_map(|peer| peer.recording.clock.doubt_ns);
    let doubt_ns = 2 * doubts.max().unwrap_or(0);
    let clocks: Vec<usize> = peers
        .iter()
        .map(|peer| peer.recording.clock.matched_with)
        .collect();
    let distinct_ranks: BTreeSet<u32> = peers.iter().filter_map(|peer| peer.rank).collect();
    let mut setting = Setting {
        clocks: &clocks,
        are_ranks: distinct_ranks.len() == peers.len(),
        have_collectives: false,
    };
    let mut tally = Tally::new(peers.len(), &steps.edges);
    let mut spendings: Vec<Spending> = peers.iter().map(|_| Spending::default()).collect();
    let step_ns = phase
        .steps
        .as_ref()
        .and_then(|steps| steps.durations.median());
    let mut point_to_point_ns = vec![0u64; peers.len()];
    let mut read_until = None;
    for &stretch in &stretches {
        // A wait that ends in the stretch may have begun before it.
        let lead_ns = step_ns.unwrap_or(0).min(stretch.duration());
        let lead = Span::new(stretch.start.saturating_sub(lead_ns), stretch.start);
        let needs_lead = read_until.replace(stretch.end) != Some(stretch.start) && !lead.is_empty();
        let activities = job.map(&readers, |reader| {
            if needs_lead {
                reader.read(lead);
            }
            Some(reader.read(stretch))
        })?;
        let mut activities: Vec<Activity> = activities.into_iter().flatten().collect();
        for (ns, activity) in point_to_point_ns.iter_mut().zip(&activities) {
            *ns = ns.saturating_add(activity.point_to_point_ns);
        }
        let mut meetings = collectives::meetings(&activities, &clocks, doubt_ns);
        setting.have_collectives |= !meetings.is_empty();
        meetings.extend(host_waits::take_meetings(&mut activities, &setting));
        meetings.sort_by_cached_key(Meeting::time);
        for meeting in &meetings {
            tally.add(meeting);
        }
        for ((spending, activity), peer) in spendings.iter_mut().zip(&activities).zip(&peers) {
            spending.add(activity, &peer.recording.view.names());
        }
    }

    let (standings, late_steps) = tally.finish();
    let unknown = Span::union(views.iter().flat_map(|view| view.unknown().to_vec()));
    let examined_ns = stretches.iter().map(|&own| known_ns(own, &unknown)).sum();
    let spenders = peers.iter().zip(&spendings);
    let spenders: Vec<_> = spenders
        .map(|(peer, spending)| Spender { peer, spending })
        .collect();
    let causes = causes(&spenders, &standings, window, examined_ns, job);

    let mut lateness = vec![Vec::new(); peers.len()];
    for step in &late_steps {
        lateness[step.rank].push(step.late_ns);
    }
    let mut ranks = Vec::new();
    for (position, (standing, cause)) in standings.into_iter().zip(causes).enumerate() {
        ranks.push(Rank {
            peer: peers[position].clone(),
            device: spendings[position].device,
            gpu_ns: Some(spendings[position].gpu_ns()),
            standing,
            lateness: lateness[position].iter().copied().collect(),
            cause,
        });
    }
    Some(Comparison {
        ranks,
        late_steps,
        window,
        known_ns: known_ns(window, &unknown),
        examined_ns,
        point_to_point_ns: point_to_point_ns.into_iter().max().unwrap_or(0),
        has_steps: steps.are_steps,
        first_step: steps.first_number,
    })
}

fn choose_stretches(views: &[&View], window: Span, effort: Effort) -> Vec<Span> {
    let count = views.len() as u64;
    let stretch_events =
        (count * STRETCH_EVENTS_EACH).clamp(MIN_STRETCH_EVENTS, MAX_STRETCH_EVENTS);
    let all = stretches::cut(views, window, stretch_events);
    let events: u64 = views.iter().map(|view| view.estimate_events(window)).sum();
    let max_events = (count * MAX_EVENTS_EACH).min(MAX_EVENTS);
    if effort == Effort::All || events <= max_events {
        return all;
    }
    stretches::spread(all, (max_events / stretch_events) as usize)
}

fn known_ns(span: Span, unknown: &[Span]) -> u64 {
    let mut ns = 0;
    span.split(unknown, |part, is_unknown| {
        if !is_unknown {
            ns += part.duration();
        }
    });
    ns
}

/// Finds the causes of the latest ranks, each beside the ranks that are less than half as late.
fn causes(
    spenders: &[Spender<'_>],
    standings: &[Standing],
    window: Span,
    examined_ns: u64,
    job: &Job,
) -> Vec<Option<Cause>> {
    let mut latest: Vec<usize> = (0..standings.len()).collect();
    latest.retain(|&rank| share(standings[rank].late_ns, examined_ns) >= MIN_SHARE_FOR_CAUSE);
    latest.sort_by_key(|&rank| std::cmp::Reverse(standings[rank].late_ns));

    let mut causes = vec![None; standings.len()];
    for rank in latest.into_iter().take(MAX_CAUSES) {
        let late_ns = standings[rank].late_ns;
        let others: Vec<Spender<'_>> = (spenders.iter().zip(standings))
            .filter(|(_, standing)| standing.meetings > 0 && standing.late_ns < late_ns / 2)
            .map(|(&spender, _)| spender)
            .collect();
        let contrast = Contrast {
            late: spenders[rank],
            others: &others,
            window,
        };
        causes[rank] = contrast.cause(late_ns, job);
    }
    causes
}

/// Reads the peers of one recording, stretch after stretch.
struct RecordingReader<'a> {
    peers: &'a [Peer],
    carries: Mutex<Vec<Carry>>,
}

impl<'a> RecordingReader<'a> {
    fn new(peers: &'a [Peer]) -> Self {
        RecordingReader {
            peers,
            carries: Mutex::new(peers.iter().map(|_| Carry::default()).collect()),
        }
    }

    fn view(&self) -> &'a View {
        &self.peers[0].recording.view
    }

    fn read(&self, stretch: Span) -> Vec<Activity> {
        let mut carries = self.carries.lock().unwrap_or_else(PoisonError::into_inner);
        let processes = self.peers.iter().map(|peer| peer.process);
        let mut processes: Vec<_> = processes.zip(carries.iter_mut()).collect();
        activity::read(self.view(), stretch, &mut processes)
    }
}

/// The times at which the steps of a window begin.
struct StepEdges {
    /// The window's start, the start of each further step, and the window's end.
    edges: Vec<u64>,
    are_steps: bool,
    first_number: Option<usize>,
}

impl StepEdges {
    fn new(view: &View, phase: &Phase, window: Span, stretches: &[Span], job: &Job) -> Self {
        let mut starts = Vec::new();
        let mut are_all = false;
        if let Some(steps) = &phase.steps {
            // Listing ranges takes reading them, so that is done only where the rest is read.
            let examined = Span::union(stretches.iter().copied());
            are_all = examined.len() == 1 || !matches!(steps.source, StepSource::Range(_));
            let listed = if are_all { vec![steps.span] } else { examined };
            for span in listed {
                if let Some(list) = view.list_steps(steps, span, &phase.totals, job) {
                    starts.extend(list.steps.iter().map(|step| step.span.start));
                }
            }
        }
        starts.sort_unstable();
        starts.retain(|&start| start < window.end);

        // The first step that starts in the window takes in the time before it.
        let earlier = starts.partition_point(|&start| start < window.start);
        let mut edges = starts.split_off(earlier);
        let are_steps = !edges.is_empty();
        edges.splice(..edges.len().min(1), [window.start]);
        edges.push(window.end);
        StepEdges {
            edges,
            are_steps,
            first_number: (are_steps && are_all).then_some(earlier + 1),
        }
    }
}
