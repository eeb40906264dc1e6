//! Says what GPU work waited for outside its own stream, and what a step's critical path is made of.

use std::collections::BTreeMap;

use trace::{
    Dependency, DependsOn, Excerpt, GpuWork, Item, Job, Lane, Selectable, Span, Through, View,
    Waiter,
};
use wire::codes::Route;
use wire::{DeviceId, Kind};

use crate::counters::Occupancy;
use crate::describe::quoted;
use crate::units::{duration, percent, share};

/// Two kernels can run side by side if one of them takes no more than this part of the GPU.
const MAX_SHARING_WAVES: f64 = 0.5;

/// A shorter wait is not told.
const MIN_WAIT_NS: u64 = 20_000;

/// What work waited for is looked for from this many times its wait before it.
const LOOK_BACK_FACTOR: u64 = 4;
const MIN_LOOK_BACK_NS: u64 = 1_000_000;

/// A critical path's description names this many of its costliest parts.
const MAX_PATH_PARTS: usize = 4;

/// Why work could not start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Hold {
    /// Its stream was told to wait for another's event, or is ordered after it as the default
    /// stream is.
    OtherStream,
    /// Other work had the copy engine, or filled the GPU.
    BusyEngine,
    HostFunction,
}

impl Hold {
    /// Tells why a dependency holds.
    fn of(view: &View, excerpt: &Excerpt, dependency: &Dependency) -> Hold {
        match (dependency.on, dependency.waiter) {
            (DependsOn::HostFunction, _) => Hold::HostFunction,
            (DependsOn::Inferred(other), Waiter::Work(waiter))
                if dependency.told_by.is_none()
                    && can_overlap(view, &excerpt.work[other], &excerpt.work[waiter])
                        == Some(false) =>
            {
                Hold::BusyEngine
            }
            _ => Hold::OtherStream,
        }
    }
}

/// Whether the GPU has room for both pieces of work at once, if that is known.
pub fn can_overlap(view: &View, a: &GpuWork, b: &GpuWork) -> Option<bool> {
    if a.device != b.device || (a.kind == Kind::Copy) != (b.kind == Kind::Copy) {
        return Some(true);
    }
    if a.kind == Kind::Copy {
        // Each direction has an engine of its own.
        return Some(Route::from_op(a.op).direction != Route::from_op(b.op).direction);
    }
    let waves = |work: &GpuWork| {
        let shape = view.shape(work.op).filter(|_| work.kind == Kind::Kernel)?;
        Some(Occupancy::new(&shape, view.facts().devices.get(&work.device)?)?.waves)
    };
    Some(waves(a)?.min(waves(b)?) <= MAX_SHARING_WAVES)
}

/// What one piece of work waited for.
pub struct Held {
    /// Says so, such as `waited 27.9 ms for "optimise_map" of stream 15, through an event`.
    pub text: String,
    /// The other stream's work, or the call that gave the stream a host function.
    pub target: Option<Selectable>,
}

impl Held {
    /// Finds what the work that ends a gap of `device` at `time` waited for.
    pub fn ending_gap(view: &View, device: DeviceId, time: u64) -> Option<Held> {
        match view.work_after(device, time)? {
            Selectable::Event(_, work) if work.event.start == time => Held::of(view, &work),
            Selectable::Event(..) | Selectable::Gap(..) => None,
        }
    }

    /// Finds what `work` waited for last, if that was not its launch or its own stream. This unpacks
    /// the blocks around it.
    pub fn of(view: &View, work: &Item) -> Option<Held> {
        if !work.event.kind.is_gpu_work() {
            return None;
        }
        let launched = view.counterpart(work)?.span().start;
        let queued_ns = work.event.start.saturating_sub(launched);
        if queued_ns < MIN_WAIT_NS {
            return None;
        }
        let look_back_ns = queued_ns
            .saturating_mul(LOOK_BACK_FACTOR)
            .max(MIN_LOOK_BACK_NS);
        let span = Span::new(launched.saturating_sub(look_back_ns), work.event.start + 1);
        let excerpt = view.excerpt(work.process, span)?;
        let position = excerpt
            .work
            .iter()
            .position(|own| own.span == work.span() && own.stream == work.event.stream())?;
        let own = excerpt.dependencies.iter();
        let dependency = own
            .filter(|own| own.waiter == Waiter::Work(position))
            .max_by_key(|own| own.wait.end)?;
        if dependency.wait.duration() < MIN_WAIT_NS {
            return None;
        }

        let hold = Hold::of(view, &excerpt, dependency);
        let waited = duration(dependency.wait.duration());
        let Some(other) = dependency.on.work().map(|other| &excerpt.work[other]) else {
            let call = dependency.told_by.map(|call| excerpt.calls[call].span);
            return Some(Held {
                text: format!(
                    "waited {waited} for a host function, or something else outside the GPU"
                ),
                target: call.and_then(|call| view.event_at(call)),
            });
        };
        let how = match (hold, dependency.on) {
            (Hold::BusyEngine, _) if other.kind == Kind::Copy => "which had the copy engine",
            (Hold::BusyEngine, _) => "which filled the GPU",
            (_, DependsOn::Event(_)) => "through an event",
            _ => "to judge by their times",
        };
        let name = quoted(view.names().short(other.name));
        Some(Held {
            text: format!(
                "waited {waited} for {name} of stream {}, {how}",
                other.stream
            ),
            target: view.event_at(other.span),
        })
    }
}

/// A stretch of a critical path, on the row that shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PathStretch {
    pub lane: Lane,
    pub span: Span,
}

/// The chain of host code, calls and GPU work that decided when a step ended.
pub struct CriticalPath {
    pub span: Span,
    /// In order, and without overlap.
    pub stretches: Vec<PathStretch>,
    /// The work that it ends with.
    pub last: Selectable,
    /// Says what takes most of it.
    pub text: String,
}

impl CriticalPath {
    /// Finds the path to the work that ends last of all that starts in `span`, in the process with
    /// the most. The result is `None` if there is no work, or if the span holds too many events.
    pub fn new(view: &View, span: Span, job: &Job) -> Option<CriticalPath> {
        let totals = view.try_totals(span.into(), job)?;
        let &(process, _) = totals.work_by(|key| Some(key.process)).first()?;
        // Work is launched, and events are recorded, before the step that they are for.
        let earlier = span.start.saturating_sub(span.duration());
        let excerpt = view.excerpt(process, Span::new(earlier, span.end))?;
        let (last, _) = (0..)
            .zip(&excerpt.work)
            .filter(|(_, work)| span.contains(work.span.start))
            .max_by_key(|(_, work)| work.span.end)?;

        let names = view.names();
        let mut stretches = Vec::new();
        let mut parts = BTreeMap::<String, u64>::new();
        for stretch in excerpt.critical_path(span.start, last) {
            let lane = match stretch.through {
                Through::HostCode(call) | Through::Call(call) => Lane::Calls {
                    process,
                    thread: excerpt.calls[call].thread,
                },
                Through::Delay(work) | Through::Work(work) => excerpt.lane_of(&excerpt.work[work]),
            };
            let part = match stretch.through {
                Through::HostCode(_) => "host code".into(),
                Through::Call(_) => "CUDA calls".into(),
                Through::Delay(_) => "work waiting to start".into(),
                Through::Work(work) => quoted(names.short(excerpt.work[work].name)),
            };
            *parts.entry(part).or_default() += stretch.span.duration();
            stretches.push(PathStretch {
                lane,
                span: stretch.span,
            });
        }

        let span = stretches.first()?.span.hull(stretches.last()?.span);
        let mut parts: Vec<_> = parts.into_iter().collect();
        parts.sort_by_key(|&(_, ns)| std::cmp::Reverse(ns));
        let mut phrases = Vec::new();
        for (part, ns) in parts.into_iter().take(MAX_PATH_PARTS) {
            phrases.push(format!("{part} {}", percent(share(ns, span.duration()))));
        }
        Some(CriticalPath {
            span,
            stretches,
            last: view.event_at(excerpt.work[last].span)?,
            text: phrases.join(", "),
        })
    }

    /// The row that the path is on at `time`.
    pub fn lane_at(&self, time: u64) -> Option<Lane> {
        let ended = self.stretches.partition_point(|own| own.span.end <= time);
        let stretch = self.stretches.get(ended)?;
        stretch.span.contains(time).then_some(stretch.lane)
    }
}
