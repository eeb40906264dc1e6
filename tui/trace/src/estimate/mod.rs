//! Estimates each kernel's counters from samples of the whole GPU.
//!
//! A sample is the sum of what ran during it. Each launch shape is given an unknown rate for each of up to eight phases,
//! since few kernels work evenly, and non-negative least squares finds the rates that explain all samples best.

mod gather;
mod model;
mod solve;

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use wire::measure::{Span, Total};
use wire::{CounterId, DeviceId, ProcessId};

use crate::{DetailKey, Job, View};
use model::Model;
use solve::{Fit, Rows};

/// What a rate cannot describe repeats with every step and so does not average out, as noise would. Against Nsight
/// Compute on three models' training, errors were within this many standard errors, with this share of the value on top...
const STANDARD_ERRORS: f64 = 5.0;
const MIN_ERROR: f64 = 0.05;
/// ...where shapes were launched about this often. The bar is widened so that more launches do not narrow it, up to a point.
const CALIBRATION_LAUNCHES: f64 = 90.0;
const MAX_WIDENING: f64 = 2.0;

/// Answers are forgotten once they are about this many shapes together.
const MAX_ANSWERED_SHAPES: usize = 1 << 14;

/// A rate that fewer samples speak of could be anything.
const MIN_SAMPLES: u32 = 10;

/// Samples and kernels are timed through different mappings of the GPU's clock, so their offset is searched for.
/// Each round tries its distances to either side of the best so far.
const SHIFTS_NS: [&[i64]; 5] = [&[8_000, 16_000, 32_000], &[8_000], &[4_000], &[2_000], &[1_000]];

/// For one launch if the counter adds up, or else on average over the kernel's time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub value: f64,
    /// The true value is expected within this much to either side.
    pub error: f64,
}

/// The fit of each sampled GPU in a window.
#[derive(Default)]
pub struct Estimates {
    fits: BTreeMap<DeviceId, Fitted>,
    /// A report or a screen asks several times about a row, and each answer reads all samples.
    answers: Mutex<Answers>,
}

/// Recent answers, by the work that they are about.
#[derive(Default)]
struct Answers {
    by_work: BTreeMap<Vec<Launches>, BTreeMap<CounterId, Estimate>>,
    /// The total length of the keys.
    shapes: usize,
}

/// Some work with its launches and GPU time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Launches {
    pub key: DetailKey,
    pub count: u64,
    pub total_ns: u64,
}

struct Fitted {
    model: Model,
    rows: Rows,
    /// For each column, the samples that speak of it.
    samples: Vec<u32>,
    /// Each with its id, and whether it adds up.
    counters: Vec<(CounterId, bool, Fit)>,
}

impl View {
    /// Those that start in `window`, a block's worth at a time.
    pub fn counter_samples(&self, window: Span) -> impl Iterator<Item = Vec<wire::Event>> {
        let blocks = self.state.blocks.within(window).filter(|entry| entry.summary.process == ProcessId::NODE);
        let inside = move |sample: &wire::Event| window.contains(sample.start);
        let samples =
            blocks.map(move |entry| self.chunk(entry).counter_samples.iter().copied().filter(inside).collect());
        samples.filter(|samples: &Vec<_>| !samples.is_empty())
    }

    /// Its cost is bounded: of a long window, stretches spread over it are used.
    pub fn estimates(&self, span: Span, job: &Job) -> Estimates {
        let fit = |(device, sampled): (DeviceId, gather::Sampled)| Some((device, Fitted::new(self, &sampled, job)?));
        Estimates { fits: gather::gather(self, span).into_iter().filter_map(fit).collect(), ..Estimates::default() }
    }
}

impl Fitted {
    fn new(view: &View, sampled: &gather::Sampled, job: &Job) -> Option<Self> {
        let (model, first) = (Model::new(&sampled.work), sampled.series.values().next()?);
        let misfit = |shift| {
            let fit = (!job.is_cancelled()).then(|| Fit::plain(&model.rows(sampled, shift), first))??;
            Some(fit.misfit())
        };
        let (mut shift, mut least) = (0, misfit(0)?);
        for distances in SHIFTS_NS {
            let centre: i64 = shift;
            for other in distances.iter().flat_map(|distance| [centre - distance, centre + distance]) {
                if let Some(less) = misfit(other).filter(|misfit| *misfit < 0.99 * least) {
                    (shift, least) = (other, less);
                }
            }
        }
        let rows = model.rows(sampled, shift);
        let fit = |(&id, values): (&CounterId, &Vec<f64>)| {
            let adds_up = view.facts().counters.get(&id).is_some_and(|counter| counter.adds_up);
            Some((id, adds_up, (!job.is_cancelled()).then(|| Fit::weighted(&rows, values))??))
        };
        let counters = sampled.series.iter().map(fit).collect::<Option<_>>()?;
        Some(Fitted { model, samples: rows.counts(), rows, counters })
    }

    /// For each counter, the sum over `work` of rate times duration, and its error.
    fn sums(&self, work: &[Launches]) -> Option<Vec<Estimate>> {
        let mut times = vec![0.0; self.model.columns];
        for Launches { key, total_ns: ns, .. } in work {
            let spread = self.model.spread_of(key.name, key.op)?;
            spread.iter().for_each(|(&column, share)| times[column] += *ns as f64 * share);
        }
        let widening =
            STANDARD_ERRORS * (self.model.usual_launches as f64 / CALIBRATION_LAUNCHES).sqrt().clamp(1.0, MAX_WIDENING);
        let estimate = |(.., fit): &(CounterId, bool, Fit)| {
            let (noise, doubt) = fit.errors(&self.rows, &times);
            let value: f64 = fit.rates.iter().zip(&times).map(|(rate, time)| rate * time).sum();
            let thin = times.iter().zip(&self.samples).filter(|(_, samples)| **samples < MIN_SAMPLES);
            let unseen =
                thin.map(|(time, _)| time).sum::<f64>() * (value / times.iter().sum::<f64>()).max(f64::MIN_POSITIVE);
            Estimate { value, error: (widening * noise).hypot(MIN_ERROR * value).hypot(doubt) + unseen }
        };
        Some(self.counters.iter().map(estimate).collect())
    }
}

impl Estimates {
    pub fn is_empty(&self) -> bool {
        self.fits.is_empty()
    }

    /// By counter id, for some `work`. Empty unless samples cover nearly all of its shapes.
    pub fn of(&self, work: &[Launches]) -> BTreeMap<CounterId, Estimate> {
        let mut answers = self.answers.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(answer) = answers.by_work.get(work) {
            return answer.clone();
        }
        if answers.shapes >= MAX_ANSWERED_SHAPES {
            *answers = Answers::default();
        }
        let answer = self.work_out(work);
        answers.shapes += work.len();
        answers.by_work.insert(work.to_vec(), answer.clone());
        answer
    }

    fn work_out(&self, work: &[Launches]) -> BTreeMap<CounterId, Estimate> {
        let (mut totals, mut launches, mut ns) = (BTreeMap::<CounterId, (Estimate, bool)>::new(), 0, 0);
        for (device, fitted) in &self.fits {
            let is_fitted =
                |key: &DetailKey| key.device == *device && fitted.model.spread_of(key.name, key.op).is_some();
            let here: Vec<_> = work.iter().filter(|work| is_fitted(&work.key)).copied().collect();
            let Some(sums) = fitted.sums(&here).filter(|_| !here.is_empty()) else { continue };
            (launches, ns) = here.iter().fold((launches, ns), |sum, work| (sum.0 + work.count, sum.1 + work.total_ns));
            for (&(id, adds_up, _), sum) in fitted.counters.iter().zip(sums) {
                let (total, _) = totals.entry(id).or_insert((Estimate { value: 0.0, error: 0.0 }, adds_up));
                *total = Estimate { value: total.value + sum.value, error: total.error + sum.error };
            }
        }
        let all_ns: u64 = work.iter().map(|work| work.total_ns).total();
        let left_out = 1.0 - ns as f64 / all_ns as f64;
        let average = |(id, (total, adds_up)): (CounterId, (Estimate, bool))| {
            let whole = if adds_up { launches } else { ns } as f64;
            (id, Estimate { value: total.value / whole, error: (total.error + total.value * left_out) / whole })
        };
        totals.into_iter().map(average).filter(|(_, it)| it.value.is_finite() && it.error.is_finite()).collect()
    }
}
