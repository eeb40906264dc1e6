//! The finding `slow_kernel`: counters or stalls show what a kernel of the user's wastes.

use trace::{NameId, Total, WorkTotals};
use wire::{Kind, is_collective};

use super::evidence::GpuEvidence;
use super::finding::{Finding, Gain};
use super::work::{at_launch, is_of_library};
use crate::counters::{Counters, Fault};
use crate::units::{duration, percent, share};

pub const SLOW_KERNEL: &str = "slow_kernel";

/// A fault is told if it can take this share off the GPU's busy time. The profiler's own stalls
/// lengthen a run that has counters, so the run's time would be no measure.
const MIN_GAIN: f64 = 0.01;

/// Reports each kernel with a fault, on the GPU where it takes the most time.
pub fn slow_kernels(gpus: &[GpuEvidence], counters: &Counters) -> Vec<Finding> {
    if !counters.were_asked_for() && !counters.has_stalls() {
        return Vec::new();
    }
    let mut candidates = Vec::new();
    for &gpu in gpus {
        let kernels = gpu
            .run
            .usual()
            .work_by(|key| (key.device == gpu.id && key.kind == Kind::Kernel).then_some(key.name));
        let all_ns = kernels
            .iter()
            .map(|(_, work)| work.durations.total_ns())
            .total();
        let all = kernels.into_iter().map(|(name, work)| Candidate {
            gpu,
            name,
            work,
            all_ns,
        });
        candidates.extend(all.filter(Candidate::is_worth_judging));
    }
    candidates.sort_by_key(|candidate| (candidate.name, std::cmp::Reverse(candidate.ns())));
    candidates.dedup_by_key(|candidate| candidate.name);
    candidates
        .iter()
        .filter_map(|candidate| candidate.judge(counters))
        .collect()
}

/// The runs of one kernel on one GPU.
struct Candidate<'a> {
    gpu: GpuEvidence<'a>,
    name: NameId,
    work: WorkTotals,
    /// The time of all kernels on that GPU.
    all_ns: u64,
}

impl Candidate<'_> {
    fn ns(&self) -> u64 {
        self.work.durations.total_ns()
    }

    fn matters(&self, ns: u64) -> bool {
        share(ns, self.gpu.totals.busy_ns) >= MIN_GAIN
    }

    fn is_worth_judging(&self) -> bool {
        let names = &self.gpu.run.names;
        self.matters(self.ns())
            && !is_of_library(names.full(self.name))
            && !is_collective(names.raw(self.name))
    }

    fn judge(&self, counters: &Counters) -> Option<Finding> {
        let gpu = self.gpu;
        let details = gpu.run.usual().details(self.name);
        let profile = counters
            .usage(details.filter(|(key, _)| key.device == gpu.id), true)
            .profile;
        let fault = profile.faults.first()?;
        let gain = self.gain(fault);
        if gain.is_some_and(|gain| !self.matters(gain.ns)) {
            return None;
        }

        let text = format!(
            "{} is slowed by {}: {}. It runs for {}, and takes {} of the kernel time.",
            gpu.run.quoted(self.name),
            fault.name,
            fault.figure,
            duration(self.work.durations.median()?),
            percent(share(self.ns(), self.all_ns)),
        );
        let mut advice = fault.remedy.to_owned();
        if fault.is_line_guessed {
            advice += " It is probably this line, but others have such accesses too.";
        }
        if fault.stack.is_none()
            && let Some(why) = profile.why_unsampled
        {
            advice += &format!(" Its own line is not known: {why}.");
        }
        let weight = gpu.share(self.ns()).min(1.0);
        let finding = Finding::new(SLOW_KERNEL, weight, text, &advice)
            .at(self.work.slowest)
            .gaining(gain);
        Some(match &fault.stack {
            Some(stack) => finding.in_stack(Some(stack.clone())),
            None => at_launch(gpu, self.name, |_| true, finding),
        })
    }

    /// Replays the run with the kernel mended, since a GPU that waits for its host gains nothing.
    /// Without a replay, the kernel's own gain is the bound.
    fn gain(&self, fault: &Fault) -> Option<Gain> {
        let gain = fault.gain?;
        let part_of = |ns: u64| (ns as f64 * gain) as u64;
        let replayed = self.gpu.gain_by_replay(&|part, replay| {
            for (position, work) in part.excerpt.work.iter().enumerate() {
                if work.name == self.name && work.device == self.gpu.id {
                    replay.shorten_work(position, part_of(work.span.duration()));
                }
            }
        });
        replayed.or_else(|| self.gpu.run.gain(part_of(self.ns())))
    }
}
