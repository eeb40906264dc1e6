//! The finding `stream_dependency`: work is ready, but its stream waits for something else.

use std::collections::BTreeMap;

use trace::{Dependency, DependsOn, Excerpt, GpuWork, NameId, StackId, Waiter};
use wire::Kind;

use super::trial::{Suspect, Trial, charge};
use crate::dependencies::can_overlap;
use crate::findings::Finding;
use crate::model::{Mend, Pauses};

const STREAM_DEPENDENCY: &str = "stream_dependency";

/// So many of the places that wait longest are tried.
const MAX_SITES: usize = 4;

/// Fewer waits than this are told only if they are long.
const MIN_WAITS: u64 = 5;
const MIN_LONG_WAIT_NS: u64 = 20_000_000;

/// A place where a stream is told to wait, and what for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Site {
    /// The stack of the call that told it, or else that of the work which is most likely to blame.
    stack: Option<StackId>,
    /// The name of the work that it waited for, or that is to blame.
    awaited: Option<NameId>,
}

impl Site {
    fn of(excerpt: &Excerpt, dependency: &Dependency) -> Site {
        // With no call to wait, it is the default stream that waits for the others and holds them
        // up. That is made first, and so has the lowest number.
        if let Some(pair) = Pair::of(excerpt, dependency).filter(|_| !is_recorded(dependency)) {
            let work = std::cmp::min_by_key(pair.waiter, pair.awaited, |work| work.stream);
            return Site {
                stack: work.stack,
                awaited: Some(work.name),
            };
        }
        let stack = match (dependency.told_by, dependency.waiter) {
            (Some(call), _) | (None, Waiter::Call(call)) => excerpt.calls[call].stack,
            (None, Waiter::Work(work)) => excerpt.work[work].stack,
        };
        let awaited = dependency.on.work().map(|work| excerpt.work[work].name);
        Site { stack, awaited }
    }
}

/// The waits at one site.
struct Waits<'a> {
    site: Site,
    pauses: Pauses,
    /// The first of them.
    excerpt: &'a Excerpt,
    dependency: &'a Dependency,
}

/// Whether a dependency is worth a try.
type Filter = fn(Trial<'_>, &Excerpt, &Dependency) -> bool;

/// Tries the sites whose `wanted` dependencies wait longest, and gives the one that matters most.
fn try_sites<'a>(
    trial: Trial<'a>,
    wanted: Filter,
    describe: fn(Trial<'_>, &Waits<'_>) -> Option<Finding>,
) -> Option<Suspect<'a>> {
    let mut sites = BTreeMap::<Site, Waits<'_>>::new();
    for part in &trial.model.parts {
        let excerpt = &part.excerpt;
        for dependency in &excerpt.dependencies {
            if !dependency.wait.is_empty() && wanted(trial, excerpt, dependency) {
                let site = Site::of(excerpt, dependency);
                let waits = sites.entry(site).or_insert(Waits {
                    site,
                    pauses: Pauses::default(),
                    excerpt,
                    dependency,
                });
                waits.pauses.add_wait(dependency.wait, excerpt.weight);
            }
        }
    }
    let mut sites: Vec<_> = sites.into_values().collect();
    sites.retain(|waits| {
        waits.pauses.count_from(0) >= MIN_WAITS || waits.pauses.longest_ns() >= MIN_LONG_WAIT_NS
    });
    sites.sort_by_cached_key(|waits| std::cmp::Reverse(waits.pauses.ns_from(0)));

    let suspects = sites.iter().take(MAX_SITES).filter_map(|waits| {
        let verdict =
            trial.by_gain_or_pauses(dropping(trial, wanted, waits.site), &waits.pauses)?;
        let finding = describe(trial, waits)?.at(waits.pauses.longest());
        let stack = trial.gpu.run.stack(waits.site.stack);
        Some(trial.convict(verdict, finding.in_stack(stack)))
    });
    suspects.min_by(|a, b| Finding::by_importance(&a.finding, &b.finding))
}

fn dropping(trial: Trial<'_>, wanted: Filter, site: Site) -> Box<Mend<'_>> {
    Box::new(move |part, replay| {
        let excerpt = &part.excerpt;
        for (position, dependency) in excerpt.dependencies.iter().enumerate() {
            if Site::of(excerpt, dependency) == site && wanted(trial, excerpt, dependency) {
                replay.drop_dependency(position);
            }
        }
    })
}

/// The two pieces of work of a dependency between streams.
struct Pair<'a> {
    waiter: &'a GpuWork,
    awaited: &'a GpuWork,
}

impl<'a> Pair<'a> {
    fn of(excerpt: &'a Excerpt, dependency: &Dependency) -> Option<Self> {
        let Waiter::Work(waiter) = dependency.waiter else {
            return None;
        };
        Some(Pair {
            waiter: &excerpt.work[waiter],
            awaited: &excerpt.work[dependency.on.work()?],
        })
    }
}

/// Whether the trace shows that the stream was told to wait.
fn is_recorded(dependency: &Dependency) -> bool {
    dependency.told_by.is_some() || matches!(dependency.on, DependsOn::Event(_))
}

/// Whether one kernel waits for another that it could run beside. Copies and collectives have
/// findings of their own, and the streams of a graph's nodes are the driver's choice.
fn is_between_kernels(trial: Trial<'_>, excerpt: &Excerpt, dependency: &Dependency) -> bool {
    let computes =
        |work: &GpuWork| matches!(work.kind, Kind::Kernel | Kind::Graph) && !work.communicates;
    Pair::of(excerpt, dependency).is_some_and(|Pair { waiter, awaited }| {
        let has_room = can_overlap(trial.gpu.run.view, waiter, awaited);
        // Times alone do not tell a dependency from a GPU that is full.
        let is_needless = if is_recorded(dependency) {
            has_room != Some(false)
        } else {
            has_room == Some(true) && !waiter.is_in_graph() && !awaited.is_in_graph()
        };
        computes(waiter) && computes(awaited) && is_needless
    })
}

/// Reports kernels that wait for those of another stream.
pub fn stream_dependency(trial: Trial<'_>) -> Option<Suspect<'_>> {
    try_sites(trial, is_between_kernels, |trial, waits| {
        let Pair { waiter, awaited } = Pair::of(waits.excerpt, waits.dependency)?;
        let run = trial.gpu.run;
        let mut text = format!(
            "One stream (a queue of GPU work) waits for another {}: {} on stream {} is ready, \
             but starts only when {} on stream {} has ended, after {}.",
            trial.gpu.share_text(waits.pauses.ns_from(0)),
            run.quoted(waiter.name),
            waiter.stream,
            run.quoted(awaited.name),
            awaited.stream,
            waits.pauses.describe("wait"),
        );
        let advice = if is_recorded(waits.dependency) {
            "If it does not read what the other writes, take out this cudaStreamWaitEvent. If it \
             does, let it use the result of the step before."
        } else {
            text += " No wait was recorded, so this is judged by their times.";
            "If it does not read what the other writes, take out the cudaStreamWaitEvent between \
             them. The default stream also waits for all others, unless those are made with \
             cudaStreamNonBlocking."
        };
        Some(charge(STREAM_DEPENDENCY, text, advice))
    })
}

/// Reports a stream that waits for a function on the host.
pub fn host_function(trial: Trial<'_>) -> Option<Suspect<'_>> {
    let wanted: Filter = |_, _, dependency| dependency.on == DependsOn::HostFunction;
    try_sites(trial, wanted, |trial, waits| {
        let call = &waits.excerpt.calls[waits.dependency.told_by?];
        let text = format!(
            "A stream (a queue of GPU work) stands still {}, until what {} put in it has ended \
             outside the GPU: {}.",
            trial.gpu.share_text(waits.pauses.ns_from(0)),
            trial.call_name(call),
            waits.pauses.describe("wait"),
        );
        let advice = "Have a host function only hand its work to another thread, or give it a \
                      stream of its own.";
        Some(charge(STREAM_DEPENDENCY, text, advice))
    })
}
