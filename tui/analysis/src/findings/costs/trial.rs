//! Decides whether a cost is worth telling, by replaying the run without it.

use std::sync::Arc;

use trace::{HostCall, Names, Stack};

use crate::code::call_name;
use crate::findings::evidence::{Evidence, GpuEvidence};
use crate::findings::finding::{Finding, MIN_GAIN};
use crate::model::{Mend, Model, Pauses};
use crate::units::{counted, share};

/// Every program has some host code and launches, so those need more.
pub const MIN_GENERAL_GAIN: f64 = 0.15;

/// A pause is long from this length and half a step. Two of those are told whatever their share.
const MIN_LONG_PAUSE_NS: u64 = 20_000_000;

/// So is a single one of this length.
pub const MIN_SINGLE_PAUSE_NS: u64 = 250_000_000;

/// A finding, with the change that would mend it.
pub struct Suspect<'a> {
    pub finding: Finding,
    pub mend: Box<Mend<'a>>,
}

/// A cost that is worth telling.
pub struct Verdict<'a> {
    mend: Box<Mend<'a>>,
    /// What the replay saves, or else what the long pauses take.
    ns: u64,
    /// Whether `ns` would come off the window.
    is_gain: bool,
}

impl Verdict<'_> {
    /// Limits the gain to what is known to be possible.
    pub fn at_most(self, ns: u64) -> Self {
        Verdict {
            ns: self.ns.min(ns),
            ..self
        }
    }
}

/// The model of a run, with the rest of the evidence.
#[derive(Clone, Copy)]
pub struct Trial<'a> {
    pub model: &'a Model,
    /// The model's GPU.
    pub gpu: GpuEvidence<'a>,
    pub names: &'a Names,
}

impl<'a> Trial<'a> {
    pub fn new(run: &'a Evidence<'a>) -> Option<Self> {
        let model = run.model.as_ref()?;
        let gpu = GpuEvidence {
            run,
            id: model.device,
            totals: run.usual().devices.get(&model.device)?,
        };
        Some(Trial {
            model,
            gpu,
            names: &run.names,
        })
    }

    /// The median step, or 0 if there are no steps.
    pub fn step_ns(self) -> u64 {
        let steps = self.gpu.run.steady_steps();
        steps
            .and_then(|steps| steps.durations.median())
            .unwrap_or(0)
    }

    /// Whether `ns` are at least `min_share` of the time.
    pub fn reaches(self, ns: u64, min_share: f64) -> bool {
        self.gpu.share(ns) >= min_share
    }

    /// Accepts a cost whose mending gains `min_share`, both alone and once `earlier` are mended.
    pub fn by_gain(
        self,
        mend: Box<Mend<'a>>,
        min_share: f64,
        earlier: &[Suspect<'a>],
    ) -> Option<Verdict<'a>> {
        let ns = self.model.saved_ns(&[&*mend]);
        let matters = self.reaches(ns, min_share) && self.still_gains(&*mend, min_share, earlier);
        matters.then_some(Verdict {
            mend,
            ns,
            is_gain: true,
        })
    }

    fn still_gains(self, mend: &Mend<'a>, min_share: f64, earlier: &[Suspect<'a>]) -> bool {
        if earlier.is_empty() {
            return true;
        }
        let mut mends: Vec<&Mend<'a>> = earlier.iter().map(|suspect| &*suspect.mend).collect();
        let without_ns = self.model.saved_ns(&mends);
        mends.push(mend);
        let with_ns = self.model.saved_ns(&mends);
        self.reaches(with_ns.saturating_sub(without_ns), min_share)
    }

    /// Accepts a cost by its gain, or else because a few of its `pauses` are long and hold the
    /// program up.
    pub fn by_gain_or_pauses(self, mend: Box<Mend<'a>>, pauses: &Pauses) -> Option<Verdict<'a>> {
        let long_ns = match self.step_ns() {
            0 => MIN_SINGLE_PAUSE_NS,
            step_ns => MIN_LONG_PAUSE_NS.max(step_ns / 2),
        };
        let long_count = pauses.count_from(long_ns);
        let is_single_long = pauses.longest_ns() >= MIN_SINGLE_PAUSE_NS.max(long_ns);
        // What comes in most steps is no exception that an average could hide.
        let steps = self.gpu.run.steady_steps();
        let is_rare = steps.is_none_or(|steps| long_count <= steps.durations.count() / 2);
        if is_rare && (long_count >= 2 || is_single_long) {
            self.by_delay(mend, pauses.ns_from(long_ns))
        } else if self.reaches(pauses.ns_from(0), MIN_GAIN / 2.0) {
            self.by_gain(mend, MIN_GAIN, &[])
        } else {
            None
        }
    }

    /// Accepts a cost of `lost_ns`, however small its share, unless other work hides most of it.
    pub fn by_delay(self, mend: Box<Mend<'a>>, lost_ns: u64) -> Option<Verdict<'a>> {
        let saved_ns = self.model.saved_ns(&[&*mend]);
        if saved_ns >= lost_ns / 4 || self.reaches(saved_ns, MIN_GAIN) {
            return Some(Verdict {
                mend,
                ns: saved_ns,
                is_gain: true,
            });
        }
        // Steps that keep a pace end late, but the run takes no longer.
        let delays = self.model.keeps_pace() && self.model.delay_ns(&*mend) >= lost_ns / 4;
        delays.then_some(Verdict {
            mend,
            ns: lost_ns,
            is_gain: false,
        })
    }

    /// Makes the finding about a cost, with its gain if that can be trusted.
    pub fn convict(self, verdict: Verdict<'a>, finding: Finding) -> Suspect<'a> {
        let Verdict { mend, ns, is_gain } = verdict;
        let run = self.gpu.run;
        let gain = run.gain(ns).filter(|_| is_gain && self.model.is_trusted());
        let weight = share(ns, run.usual_ns()).min(1.0);
        Suspect {
            finding: Finding { weight, ..finding }.gaining(gain),
            mend,
        }
    }

    /// Writes a count, which is an estimate if only a sample was replayed.
    pub fn count_text(self, count: f64, noun: &str) -> String {
        let about = if self.model.is_sampled() {
            "about "
        } else {
            ""
        };
        format!("{about}{}", counted(count.round() as u64, noun))
    }

    /// Names the range that has most of the host code which the GPU waits for, in a sentence that
    /// may be empty. It stands in for a line where there are no stacks.
    pub fn main_range_text(self) -> String {
        let idle = &self.gpu.totals.idle;
        match idle.own_code().max_by_key(|&(range, ns)| (ns, range)) {
            Some((Some(range), ns)) if ns > idle.own_code_ns() / 2 => {
                format!(
                    " Most host code is in the range {}.",
                    self.gpu.run.quoted(range)
                )
            }
            _ => String::new(),
        }
    }

    pub fn stack_of(self, call: &HostCall) -> Option<&'a Arc<Stack>> {
        Some(self.names.stack(call.stack?))
    }

    /// Names a call as the program made it.
    pub fn call_name(self, call: &HostCall) -> String {
        let stack = self.stack_of(call).map(|stack| &**stack);
        call_name(self.names.short(call.name), stack)
    }
}

/// Starts a finding, which [`Trial::convict`] then weighs.
pub fn charge(kind: &'static str, text: String, advice: &str) -> Finding {
    Finding::new(kind, 0.0, text, advice)
}
