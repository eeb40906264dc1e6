//! The findings about copies that the rest of the work waits for.

use std::collections::BTreeMap;

use trace::{GpuWork, NameId, Replay, Span};
use wire::Kind;
use wire::codes::{Direction, Route};

use super::trial::{Suspect, Trial, charge};
use crate::findings::Finding;
use crate::findings::finding::MIN_GAIN;
use crate::model::{Activity, Mend, Part, Places};
use crate::units::{self, duration};

pub const COPY_BOUND: &str = "copy_bound";
const PAGEABLE_COPIES: &str = "pageable_copies";

/// Every program has to get its data to the GPU, so that is told only from this gain.
const MIN_COPYING_GAIN: f64 = 0.2;

/// A smaller copy takes its fixed cost from any memory.
const MIN_PINNED_BYTES: i64 = 64 << 10;

/// What a copy from pinned memory is taken to reach, which is the most that PCIe 5 does.
const PINNED_BYTES_PER_NS: u64 = 50;

/// Whether work is a copy of the program's loop, and not part of saving a file or the like.
fn is_plain_copy(part: &Part, work: &GpuWork) -> bool {
    work.kind == Kind::Copy
        && work
            .call()
            .is_none_or(|call| part.host.call_activities[call] == Activity::Launching)
}

fn could_be_pinned(part: &Part, work: &GpuWork) -> bool {
    is_plain_copy(part, work)
        && trace::is_pageable_copy(work.kind, work.op)
        && work.value >= MIN_PINNED_BYTES
}

/// The copies with one name, which says their direction.
#[derive(Default)]
struct Copies {
    direction: Direction,
    count: f64,
    bytes: f64,
    ns: f64,
    longest: Span,
    places: Places,
}

impl Copies {
    /// Adds up the `wanted` copies, and gives those of the direction with the most time.
    fn costliest(trial: Trial<'_>, wanted: impl Fn(&Part, &GpuWork) -> bool) -> Option<Copies> {
        let mut by_name = BTreeMap::<NameId, Copies>::new();
        for part in &trial.model.parts {
            for work in part.excerpt.work.iter().filter(|work| wanted(part, work)) {
                let ns = part.scaled(work.span.duration());
                let copies = by_name.entry(work.name).or_default();
                copies.direction = Route::from_op(work.op).direction;
                copies.count += part.scaled(1);
                copies.bytes += part.scaled(work.value.max(0) as u64);
                copies.ns += ns;
                copies.places.add(trial.names, work.stack, ns);
                if work.span.duration() > copies.longest.duration() {
                    copies.longest = work.span;
                }
            }
        }
        by_name.into_values().max_by(|a, b| a.ns.total_cmp(&b.ns))
    }

    /// Says how many they are, how large and how fast, and what they take.
    fn describe(&self, trial: Trial<'_>) -> String {
        let route = match self.direction {
            Direction::HOST_TO_DEVICE => "to",
            Direction::DEVICE_TO_HOST => "from",
            Direction::PEER_TO_PEER => "between another GPU and",
            _ => "within",
        };
        let verb = if self.count < 1.5 { "takes" } else { "take" };
        let mut text = format!(
            "{} {route} GPU {}{} {verb} {}, {} each",
            trial.count_text(self.count, "copy"),
            trial.gpu.id,
            trial.gpu.rate_text(self.count as u64),
            trial.gpu.share_text(self.ns as u64),
            duration((self.ns / self.count) as u64),
        );
        if self.bytes > 0.0 && self.ns > 0.0 {
            text += &format!(
                " for {} at {}",
                units::bytes((self.bytes / self.count) as u64),
                units::bandwidth(self.bytes * 1e9 / self.ns)
            );
        }
        text
    }

    fn charge(&self, trial: Trial<'_>, kind: &'static str, text: String, advice: &str) -> Finding {
        let place = self.places.main(trial.names);
        let finding = charge(kind, text, advice).at(Some(self.longest));
        finding.in_stack(place.map(|place| place.stack))
    }
}

/// Reports large copies from or to memory that is not pinned.
pub fn pageable_copies(trial: Trial<'_>) -> Option<Suspect<'_>> {
    let copies = Copies::costliest(trial, could_be_pinned)?;
    let step_ns = trial.step_ns();
    let mend: Box<Mend<'_>> = Box::new(move |part, replay| {
        for (position, work) in part.excerpt.work.iter().enumerate() {
            if could_be_pinned(part, work) {
                pin(part, position, replay);
            }
        }
        for position in 0..part.excerpt.calls.len() {
            if awaits_pageable_upload(part, position) {
                replay.defer_wait(position, step_ns);
            }
        }
    });
    let verdict = trial.by_gain(mend, MIN_GAIN, &[])?;

    let text = format!(
        "Pageable copies: {}. They use ordinary (pageable) host memory, which the driver must \
         first copy through a buffer of its own while the CPU waits.",
        copies.describe(trial)
    );
    let advice = "Use pinned memory (cudaMallocHost, or pin_memory=True with non_blocking=True). \
                  The GPU reads that directly, which is faster and lets the CPU go on.";
    Some(trial.convict(verdict, copies.charge(trial, PAGEABLE_COPIES, text, advice)))
}

/// Makes a copy as fast as one with pinned memory.
fn pin(part: &Part, position: usize, replay: &mut Replay<'_>) {
    let work = &part.excerpt.work[position];
    let pinned_ns = work.value as u64 / PINNED_BYTES_PER_NS;
    replay.shorten_work(position, work.span.duration().saturating_sub(pinned_ns));
    replay.skip_staging(position);
    if let Some(call) = work.call() {
        replay.shorten_call(call, u64::MAX);
    }
}

/// Whether the call at `position` waits only because an upload is from pageable memory. It makes
/// that copy, or follows it from the same line, as a framework's wait does.
pub fn awaits_pageable_upload(part: &Part, position: usize) -> bool {
    let call = &part.excerpt.calls[position];
    let Some(work) = call.awaited().map(|work| &part.excerpt.work[work]) else {
        return false;
    };
    could_be_pinned(part, work)
        && Route::from_op(work.op).direction == Direction::HOST_TO_DEVICE
        && call.stack == work.stack
        && work.call().is_some_and(|own| own + 1 >= position)
}

/// Reports copies that take much of the time, with nothing running beside them.
pub fn copy_bound<'a>(trial: Trial<'a>, earlier: &[Suspect<'a>]) -> Option<Suspect<'a>> {
    let is_told = |kind| earlier.iter().any(|suspect| suspect.finding.kind == kind);
    let leaves_pageable = is_told(PAGEABLE_COPIES);
    let wanted = move |part: &Part, work: &GpuWork| {
        is_plain_copy(part, work) && !(leaves_pageable && could_be_pinned(part, work))
    };
    let copies = Copies::costliest(trial, wanted)?;
    let mend: Box<Mend<'a>> = Box::new(move |part, replay| {
        for (position, work) in part.excerpt.work.iter().enumerate() {
            if wanted(part, work) {
                replay.shorten_work(position, u64::MAX);
            }
        }
    });
    let verdict = trial.by_gain(mend, MIN_COPYING_GAIN, earlier)?;

    let text = format!(
        "Copy-bound: {}. The rest of the work waits for them.",
        copies.describe(trial)
    );
    let advice = match copies.direction {
        Direction::HOST_TO_DEVICE | Direction::DEVICE_TO_HOST => {
            "Keep data on the GPU from one step to the next, or copy less of it. Or copy the next \
             step's data on a second stream (a queue of GPU work) while kernels run."
        }
        _ => "Work on the data where it is, or copy only the part that has changed.",
    };
    Some(trial.convict(verdict, copies.charge(trial, COPY_BOUND, text, advice)))
}
