//! The findings about work that is too small for what launching it costs.

use std::collections::BTreeMap;

use trace::{Cause, LocationId, NameId, Span, Tally};

use super::copies::COPY_BOUND;
use super::synchronisation::SYNCHRONISATION;
use super::trial::{MIN_GENERAL_GAIN, MIN_SINGLE_PAUSE_NS, Suspect, Trial, charge};
use crate::findings::Finding;
use crate::findings::finding::MIN_GAIN;
use crate::model::{Activity, Burst, Mend, Part, Repeated, Share};
use crate::units::{self, duration, percent};

const CPU_BOUND: &str = "cpu_bound";
const SHORT_KERNELS: &str = "short_kernels";

/// Fewer gaps say nothing about the cost of launching.
const MIN_GAPS: u64 = 20;

/// The driver takes a few µs between queued kernels. A longer mean gap has another cause.
const MAX_QUEUED_GAP_NS: u64 = 20_000;

/// The share of the time from which those few µs are told.
const MIN_QUEUED_SHARE: f64 = 0.25;

/// Reports a GPU that finishes its work sooner than the host can launch more.
pub fn cpu_bound<'a>(trial: Trial<'a>, earlier: &[Suspect<'a>]) -> Option<Suspect<'a>> {
    let gpu = trial.gpu;
    let wanted = |share: &Share| share.activity == Activity::Launching;
    if gpu.totals.gap_count < MIN_GAPS {
        return None;
    }
    let mend: Box<Mend<'a>> = Box::new(move |part, replay| part.host.remove(replay, wanted));
    let verdict = trial.by_gain(mend, MIN_GENERAL_GAIN, earlier)?;

    let cost = trial.model.host_cost(wanted);
    let work = work_of(trial);
    let mut text = format!(
        "CPU-bound: GPU {} waits for launches {}. It finishes each kernel (a function that runs \
         on the GPU) before the CPU has launched the next: {} launches{} run {} on average.",
        gpu.id,
        gpu.share_text(cost.idle_ns),
        units::count(work.count),
        gpu.rate_text(work.count),
        duration(work.mean_ns()?),
    );
    let place = cost.places(trial.names, |_| true).main(trial.names);
    text += &match &place {
        Some(place) => format!(" This line causes {} of that.", percent(place.fraction)),
        None => trial.main_range_text(),
    };
    if cost.idle_ns < gpu.idle_ns(Cause::Host) / 5 * 4 {
        let share = percent(gpu.share(gpu.idle_ns(Cause::Host)));
        text += &format!(" With the longer pauses, the GPU waits {share}.");
    }
    let advice = "Launch less often: use larger batches, fuse kernels (torch.compile), or record \
                  the step as a CUDA graph, which launches all of it at once.";
    let finding = charge(CPU_BOUND, text, advice).in_stack(place.map(|place| place.stack));
    Some(trial.convict(verdict, finding))
}

/// Reports kernels so short that the driver's time between them matters.
pub fn short_kernels<'a>(trial: Trial<'a>, earlier: &[Suspect<'a>]) -> Option<Suspect<'a>> {
    let gpu = trial.gpu;
    let queued_ns = gpu.idle_ns(Cause::Launch);
    let gap_count = gpu.totals.gap_count;
    if !trial.reaches(queued_ns, MIN_QUEUED_SHARE)
        || gap_count < MIN_GAPS
        || queued_ns / gap_count > MAX_QUEUED_GAP_NS
    {
        return None;
    }
    let mend: Box<Mend<'a>> = Box::new(|part, replay| {
        for (position, work) in part.excerpt.work.iter().enumerate() {
            if !work.waited_for_launch() {
                replay.start_at_once(position);
            }
        }
    });
    let verdict = trial.by_gain(mend, MIN_GENERAL_GAIN, earlier)?;

    let text = format!(
        "Short kernels: GPU {} spends {} between kernels that were already queued, {} a gap. \
         The mean kernel runs {}.",
        gpu.id,
        gpu.share_text(queued_ns),
        duration(queued_ns / gap_count),
        duration(work_of(trial).mean_ns()?),
    );
    let advice = "Fuse kernels, so that one does the work of several, or give each more data.";
    let launched = gpu.run.usual().launched.iter();
    let stacks = launched.map(|(&stack, work)| (work.count, trial.names.stack(stack)));
    let busiest = stacks.max_by_key(|(count, stack)| (*count, stack.entries()));
    let finding = charge(SHORT_KERNELS, text, advice);
    Some(trial.convict(
        verdict,
        finding.in_stack(busiest.map(|(_, stack)| stack.clone())),
    ))
}

/// The durations of all work on the GPU.
fn work_of(trial: Trial<'_>) -> Tally {
    let mut all = Tally::default();
    for (key, work) in &trial.gpu.run.usual().work {
        if key.device == trial.gpu.id {
            all.merge(&work.durations.tally());
        }
    }
    all
}

/// What makes bursts those of one loop.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct LoopKey {
    repeated: Repeated,
    location: Option<LocationId>,
    /// The name of the work, where there is no location to go by.
    name: Option<NameId>,
}

impl LoopKey {
    fn of(trial: Trial<'_>, part: &Part, burst: &Burst) -> Self {
        let work = &part.excerpt.work[burst.main];
        let location = work
            .stack
            .map(|stack| trial.names.stack(stack).location_id());
        LoopKey {
            repeated: burst.repeated,
            location,
            name: location.is_none().then_some(work.name),
        }
    }
}

/// The bursts of one loop.
struct Loop<'a> {
    /// The first of them.
    part: &'a Part,
    burst: &'a Burst,
    /// The time from the first to the last.
    span: Span,
    bursts: f64,
    turns: f64,
    ns: f64,
    /// The time from each burst's first work to its last.
    gpu_ns: f64,
}

/// Reports the costliest loop that launches or copies piece by piece.
pub fn bursts(trial: Trial<'_>) -> Option<Suspect<'_>> {
    let mut loops = BTreeMap::<LoopKey, Loop<'_>>::new();
    for part in &trial.model.parts {
        for burst in &part.bursts {
            let own = loops
                .entry(LoopKey::of(trial, part, burst))
                .or_insert(Loop {
                    part,
                    burst,
                    span: burst.span,
                    bursts: 0.0,
                    turns: 0.0,
                    ns: 0.0,
                    gpu_ns: 0.0,
                });
            own.span = own.span.hull(burst.span);
            own.bursts += part.scaled(1);
            own.turns += part.scaled(burst.turns);
            own.ns += part.scaled(burst.span.duration());
            let work = &part.excerpt.work[burst.work.clone()];
            own.gpu_ns += part.scaled(work[0].span.hull(work[work.len() - 1].span).duration());
        }
    }
    let (key, costliest) = loops.into_iter().max_by(|a, b| a.1.ns.total_cmp(&b.1.ns))?;

    let mend: Box<Mend<'_>> = Box::new(move |part, replay| {
        for burst in &part.bursts {
            if LoopKey::of(trial, part, burst) == key {
                burst.fuse(&part.excerpt, replay);
            }
        }
    });
    let is_in_one_place = costliest.span.duration() < trial.model.window.duration() / 3;
    let verdict = if is_in_one_place && costliest.ns >= MIN_SINGLE_PAUSE_NS as f64 {
        trial.by_delay(mend, costliest.ns as u64)?
    } else {
        trial.by_gain(mend, MIN_GAIN, &[])?
    };
    Some(trial.convict(verdict, costliest.describe(trial, is_in_one_place)))
}

impl Loop<'_> {
    fn describe(&self, trial: Trial<'_>, is_in_one_place: bool) -> Finding {
        let work = &self.part.excerpt.work[self.burst.main];
        let size = units::bytes(work.value.max(0) as u64);
        let copies = trial.count_text(self.turns, "copy");
        let kind;
        let what;
        let advice;
        match self.burst.repeated {
            Repeated::Upload => {
                kind = COPY_BOUND;
                what = format!("A loop makes {copies} of {size} to GPU {}", trial.gpu.id);
                advice = "Gather the values in one array and copy that once, or set them all with \
                          one operation on the GPU. Each copy has a fixed cost, however small it is.";
            }
            Repeated::ReadBack => {
                kind = SYNCHRONISATION;
                what = format!("A loop makes {copies} of {size} from GPU {}", trial.gpu.id);
                advice = "Read all the values back with one copy (.tolist(), .cpu()), or do the \
                          loop's work on the GPU. Each copy makes the CPU wait.";
            }
            Repeated::Launch => {
                let keeps_up = self.gpu_ns <= self.ns * 1.25;
                kind = if keeps_up { CPU_BOUND } else { SHORT_KERNELS };
                what = format!(
                    "A loop launches {} {}, for only {} of work each",
                    trial.gpu.run.quoted(work.name),
                    trial.count_text(self.turns, "time"),
                    duration(work.span.duration()),
                );
                advice = "Replace the loop with one operation on all the data. Each launch has a \
                          fixed cost, however little it does.";
            }
        }
        let mut text = format!(
            "{what}, {} in a row. That takes {}",
            units::count((self.turns / self.bursts).round() as u64),
            trial.gpu.share_text(self.ns.max(self.gpu_ns) as u64),
        );
        let mut moment = self.burst.span;
        if is_in_one_place {
            let resolution_ns = self.span.duration() / 100;
            let [start, end] =
                [self.span.start, self.span.end].map(|ns| units::time_to(ns, resolution_ns));
            text += &format!(", all of it from {start} to {end}");
            moment = self.span;
        }
        let finding = charge(kind, text + ".", advice).at(Some(moment));
        finding.in_stack(trial.gpu.run.stack(work.stack))
    }
}
