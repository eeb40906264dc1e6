//! Finds what a late rank spends more time on than the others.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use trace::{Doing, Job, NameId, Names, Series, Span, Stack, StackId, Total};
use wire::DeviceId;
use wire::metrics::Role;
use wire::stack::ThreadState;

use super::activity::{Activity, MIN_PAUSE_NS};
use super::peers::Peer;
use crate::code::{GapTime, words};
use crate::describe;
use crate::units::{duration, percent, share};

/// The line is looked for in this many of the longest pauses before a launch.
const PAUSES_KEPT: usize = 48;

/// Something is a cause only if it takes one part in this many of what it is to explain.
const CAUSE_PARTS: u64 = 3;

/// A GPU's clock is slow below this share of the others'.
const SLOW_CLOCK: f64 = 0.97;

/// A GPU whose clock is below those of the other ranks.
#[derive(Clone, Debug)]
pub struct SlowClock {
    pub device: DeviceId,
    pub mhz: f64,
    pub usual_mhz: f64,
    /// Why it is throttled. This is empty if its sensors do not say.
    pub reasons: String,
}

/// Why a rank is late.
#[derive(Clone, Debug)]
pub enum Cause {
    /// Its host keeps its GPU waiting for longer.
    Host {
        excess_ns: u64,
        /// The launch before which that happens, unless it is spread over many.
        before: Option<String>,
        /// What the thread was doing, such as `sleeping`, unless it was simply running.
        doing: Option<String>,
        stack: Option<Arc<Stack>>,
    },
    /// Its GPU work takes longer.
    Gpu {
        /// By what share of the others' time.
        excess: f64,
        /// The work that accounts for most of that, if any does.
        work: Option<String>,
        stack: Option<Arc<Stack>>,
    },
    /// Its GPU work takes longer, at a slower clock.
    Throttled { excess: f64, clock: SlowClock },
}

impl Cause {
    /// The name that programs get.
    pub fn name(&self) -> &'static str {
        match self {
            Cause::Host { .. } => "host",
            Cause::Gpu { .. } => "gpu",
            Cause::Throttled { .. } => "throttled",
        }
    }

    /// The stack whose location is the line to look at.
    pub fn stack(&self) -> Option<&Arc<Stack>> {
        match self {
            Cause::Host { stack, .. } | Cause::Gpu { stack, .. } => stack.as_ref(),
            Cause::Throttled { .. } => None,
        }
    }

    /// Puts the cause of a rank that is late `late_steps` times into a sentence.
    pub fn describe(&self, late_steps: u64) -> String {
        match self {
            Cause::Host {
                excess_ns,
                before,
                doing,
                stack,
            } => {
                let place = match (doing, before) {
                    (Some(doing), _) => format!(", {doing}"),
                    (None, _) if stack.is_some() => String::new(),
                    (None, Some(work)) => format!(", right before {}", describe::quoted(work)),
                    (None, None) => ", spread over many launches".to_owned(),
                };
                let each = if late_steps > 1 { " each time" } else { "" };
                let excess = duration(excess_ns / late_steps.max(1));
                format!("Its host takes {excess} longer than theirs{each}{place}.")
            }
            Cause::Gpu { excess, work, .. } => {
                let most = work.as_ref().map_or(String::new(), |work| {
                    format!(", above all {}", describe::quoted(work))
                });
                let excess = percent(*excess);
                format!("Its GPU work takes {excess} longer than theirs{most}.")
            }
            Cause::Throttled { excess, clock } => {
                let reasons = if clock.reasons.is_empty() {
                    String::new()
                } else {
                    format!(" ({})", clock.reasons)
                };
                format!(
                    "Its GPU {} is throttled to {:.0} MHz{reasons}, against their {:.0} MHz, and its \
                     work takes {} longer.",
                    clock.device,
                    clock.mhz,
                    clock.usual_mhz,
                    percent(*excess)
                )
            }
        }
    }
}

/// What one rank spends on the work of one name.
#[derive(Default)]
struct Spent {
    name: NameId,
    gpu_ns: u64,
    stack: Option<StackId>,
    /// The pauses before its launches, without the time in meetings.
    host_ns: u64,
    longest_pauses: BinaryHeap<Reverse<(u64, Span)>>,
}

/// What one rank spends its time on.
#[derive(Default)]
pub(super) struct Spending {
    /// The key is the name's hash, which is the same in every recording.
    by_name: FxHashMap<u64, Spent>,
    pub device: Option<DeviceId>,
}

impl Spending {
    /// Adds an activity from which the meetings have been taken.
    pub fn add(&mut self, activity: &Activity, names: &Names) {
        self.device = self.device.or(activity.device);
        for (&name, time) in &activity.gpu_time {
            let spent = self.spent_on(name, names);
            spent.gpu_ns = spent.gpu_ns.saturating_add(time.ns);
            spent.stack = time.stack.or(spent.stack);
        }
        for launch in &activity.launches {
            let Some(ns @ 1..) = launch.pause_ns else {
                continue;
            };
            let spent = self.spent_on(launch.name, names);
            spent.host_ns = spent.host_ns.saturating_add(ns);
            if ns >= MIN_PAUSE_NS {
                let pause = Span::new(launch.time - ns, launch.time);
                spent.longest_pauses.push(Reverse((ns, pause)));
                if spent.longest_pauses.len() > PAUSES_KEPT {
                    spent.longest_pauses.pop();
                }
            }
        }
    }

    fn spent_on(&mut self, name: NameId, names: &Names) -> &mut Spent {
        let spent = self.by_name.entry(names.hash(name)).or_default();
        spent.name = name;
        spent
    }

    /// The time of all work other than collectives.
    pub fn gpu_ns(&self) -> u64 {
        self.total(|spent| spent.gpu_ns)
    }

    fn total(&self, measure: Measure) -> u64 {
        self.by_name.values().map(measure).total()
    }
}

type Measure = fn(&Spent) -> u64;

/// A peer, with what it spends its time on.
#[derive(Clone, Copy)]
pub(super) struct Spender<'a> {
    pub peer: &'a Peer,
    pub spending: &'a Spending,
}

/// A late rank beside the ranks that are not late.
pub(super) struct Contrast<'a> {
    pub late: Spender<'a>,
    pub others: &'a [Spender<'a>],
    pub window: Span,
}

impl Contrast<'_> {
    /// Finds what explains a good part of the `late_ns` by which the rank is late.
    pub fn cause(&self, late_ns: u64, job: &Job) -> Option<Cause> {
        let host_ns = self.excess_ns(|own| own.total(|spent| spent.host_ns));
        let gpu_ns = self.excess_ns(Spending::gpu_ns);
        if self.others.is_empty() || host_ns.max(gpu_ns) < late_ns / CAUSE_PARTS {
            None
        } else if host_ns >= gpu_ns {
            Some(self.on_host(host_ns, job))
        } else {
            Some(self.on_gpu(gpu_ns))
        }
    }

    /// By how much the late rank's figure is above the median of the others'.
    fn excess_ns(&self, figure: impl Fn(&Spending) -> u64) -> u64 {
        let of_others = self.others.iter().map(|other| figure(other.spending));
        let usual_ns = lower_median(of_others.collect()).unwrap_or(0);
        figure(self.late.spending).saturating_sub(usual_ns)
    }

    /// The name with the most excess, and that excess, if it is a good part of `all_ns`.
    fn main_excess(&self, measure: Measure, all_ns: u64) -> Option<(&Spent, u64)> {
        let by_name = self.late.spending.by_name.iter();
        let excesses = by_name.map(|(hash, spent)| {
            let figure = |own: &Spending| own.by_name.get(hash).map_or(0, measure);
            (spent, self.excess_ns(figure))
        });
        excesses
            .max_by_key(|&(spent, ns)| (ns, spent.name))
            .filter(|&(_, ns)| ns >= all_ns / CAUSE_PARTS)
    }

    fn on_host(&self, all_ns: u64, job: &Job) -> Cause {
        let main = self.main_excess(|spent| spent.host_ns, all_ns);
        let blame = main.and_then(|(spent, _)| self.blame(spent, job));
        let names = self.late.peer.recording.view.names();
        Cause::Host {
            excess_ns: main.map_or(all_ns, |(_, ns)| ns),
            before: main.map(|(spent, _)| names.short(spent.name).to_owned()),
            doing: blame.as_ref().and_then(|blame| blame.doing.clone()),
            stack: blame.map(|blame| blame.stack),
        }
    }

    /// Finds the line that takes the most of the longest pauses before some work.
    fn blame(&self, spent: &Spent, job: &Job) -> Option<Blame> {
        let view = &self.late.peer.recording.view;
        let device = self.late.spending.device.filter(|_| view.has_stacks())?;
        let mut by_location = FxHashMap::<_, Blame>::default();
        let mut all_ns = 0;
        for &Reverse((_, pause)) in &spent.longest_pauses {
            for part in GapTime::new(view, device, pause, job)?.shares {
                all_ns += part.ns;
                let Some(stack) = part.stack else { continue };
                let is_plain = match part.doing {
                    Doing::Sampled(activity) => {
                        let may_run =
                            matches!(activity.state, ThreadState::RUNNING | ThreadState(0));
                        may_run && !activity.is_collecting && part.role == trace::Role::Launcher
                    }
                    Doing::Call(_) => false,
                };
                let blame = by_location.entry(stack.location_id()).or_insert(Blame {
                    doing: (!is_plain)
                        .then(|| words::doing(part.doing, part.role, Some(&stack), &view.names())),
                    stack,
                    ns: 0,
                });
                blame.ns += part.ns;
            }
        }
        let blames = by_location.into_values();
        blames
            .max_by_key(|blame| (blame.ns, blame.stack.location().line))
            .filter(|blame| blame.ns >= all_ns / CAUSE_PARTS)
    }

    fn on_gpu(&self, all_ns: u64) -> Cause {
        let excess = share(all_ns, self.late.spending.gpu_ns() - all_ns);
        if let Some(clock) = self.slow_clock(excess) {
            return Cause::Throttled { excess, clock };
        }
        let names = self.late.peer.recording.view.names();
        let main = self.main_excess(|spent| spent.gpu_ns, all_ns);
        Cause::Gpu {
            excess,
            work: main.map(|(spent, _)| names.short(spent.name).to_owned()),
            stack: main.and_then(|(spent, _)| Some(names.stack(spent.stack?).clone())),
        }
    }

    /// The late rank's clock, if it is slow enough to explain a good part of the `excess`.
    fn slow_clock(&self, excess: f64) -> Option<SlowClock> {
        let mhz = self.mean_clock(self.late)?;
        let of_others = self
            .others
            .iter()
            .filter_map(|&other| self.mean_clock(other));
        let usual_mhz = lower_median(of_others.map(|mhz| mhz.round() as u64).collect())? as f64;
        let slowdown = usual_mhz / mhz - 1.0;
        if mhz > usual_mhz * SLOW_CLOCK || slowdown < excess / CAUSE_PARTS as f64 {
            return None;
        }

        let view = &self.late.peer.recording.view;
        let device = self.late.spending.device?;
        let mut bits = 0;
        if let Some(metric) = view.facts().metric(Role::GpuThrottleReasons, Some(device)) {
            view.for_each_node_sample(self.window, |sample| {
                if sample.metric() == metric.id {
                    bits |= sample.value.max(0) as u64;
                }
            });
        }
        Some(SlowClock {
            device,
            mhz,
            usual_mhz,
            reasons: describe::throttle_reasons(bits),
        })
    }

    fn mean_clock(&self, spender: Spender<'_>) -> Option<f64> {
        let view = &spender.peer.recording.view;
        let device = spender.spending.device?;
        let metric = view.facts().metric(Role::GpuClock, Some(device))?;
        let level = view.level(Series::single(metric.id), self.window);
        (level.covered_ns > 0).then_some(level.mean)
    }
}

/// The time of some pauses that one line takes.
struct Blame {
    stack: Arc<Stack>,
    doing: Option<String>,
    ns: u64,
}

/// The middle one of some figures, or the lower of the middle two.
pub(super) fn lower_median<T: Ord + Copy>(mut figures: Vec<T>) -> Option<T> {
    let middle = figures.len().checked_sub(1)? / 2;
    Some(*figures.select_nth_unstable(middle).1)
}
