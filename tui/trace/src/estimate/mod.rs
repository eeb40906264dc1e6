//! Estimates each kernel's counters from samples of the whole GPU.
//!
//! A sample is the sum of what ran during it. Each launch shape is given an unknown rate for each
//! of up to eight phases, since few kernels work evenly, and non-negative least squares finds the
//! rates that explain all samples best.

mod gather;
mod model;
mod solve;

use std::collections::BTreeMap;

use parking_lot::Mutex;
use wire::measure::{Span, Total};
use wire::{CounterId, DeviceId};

use crate::job::Job;
use crate::reader::Reader;
use crate::store::facts::Facts;
use crate::tracks::work::totals::DetailKey;
use gather::Sampled;
use model::Model;
use solve::{Fit, SparseMatrix};

/// How many standard errors wide an error bar is. What a rate cannot describe repeats with every
/// step, and so does not average out as noise would. Against Nsight Compute, on the training of
/// three models, errors were within this many standard errors with [`MIN_ERROR`] on top.
const STANDARD_ERRORS: f64 = 5.0;

/// The share of a value that its error bar has in any case.
const MIN_ERROR: f64 = 0.05;

/// About how often a shape was launched in the runs that gave [`STANDARD_ERRORS`]. With more
/// launches the bar is widened, so that they do not narrow it, by a factor of up to
/// [`MAX_WIDENING`].
const CALIBRATION_LAUNCHES: f64 = 90.0;
const MAX_WIDENING: f64 = 2.0;

/// Answers are forgotten once they are about this many shapes together.
const MAX_ANSWERED_SHAPES: usize = 1 << 14;

/// A rate that fewer samples speak of could be anything.
const MIN_SAMPLES: u32 = 10;

/// The rounds of the search for the offset between samples and kernels, which are timed through
/// different mappings of the GPU's clock. Each round tries its distances to either side of the best
/// offset so far.
const SHIFTS_NS: [&[i64]; 5] = [
    &[8_000, 16_000, 32_000],
    &[8_000],
    &[4_000],
    &[2_000],
    &[1_000],
];

/// A counter's value for one launch if the counter adds up, or else its average over the kernel's
/// time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub value: f64,
    /// How far to either side the true value is expected to lie, at most.
    pub error: f64,
}

/// Some work, with its launches and its GPU time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Launches {
    pub key: DetailKey,
    pub count: u64,
    pub total_ns: u64,
}

/// The fit of each sampled GPU in a window.
#[derive(Default)]
pub struct Estimates {
    fits: BTreeMap<DeviceId, DeviceFit>,
    /// Recent answers. A report or a screen asks several times about a row, and each answer reads
    /// all samples.
    answers: Mutex<Answers>,
}

/// Answers, by the work that they are about.
#[derive(Default)]
struct Answers {
    by_work: BTreeMap<Vec<Launches>, BTreeMap<CounterId, Estimate>>,
    /// The total length of the keys.
    shapes: usize,
}

/// The rates of all counters on one device.
struct DeviceFit {
    model: Model,
    /// For each sample and column of the model, the nanoseconds that the column's work ran.
    times: SparseMatrix,
    /// For each column, how many samples speak of it.
    sample_counts: Vec<u32>,
    counters: Vec<CounterFit>,
}

/// The rates of one counter.
struct CounterFit {
    id: CounterId,
    adds_up: bool,
    fit: Fit,
}

/// One counter's sum over some work.
struct CounterSum {
    sum: Estimate,
    adds_up: bool,
}

/// Fits the counters of each device to its samples in `span`.
pub(crate) fn fit(reader: Reader<'_>, span: Span, job: &Job) -> Estimates {
    let mut estimates = Estimates::default();
    for (device, sampled) in gather::gather(reader, span) {
        if let Some(fit) = DeviceFit::new(&sampled, &reader.state.facts, job) {
            estimates.fits.insert(device, fit);
        }
    }
    estimates
}

/// The offset of the samples' times with which the first counter fits best.
fn best_shift(model: &Model, sampled: &Sampled, job: &Job) -> Option<i64> {
    let mut best = 0;
    let mut best_misfit = misfit(model, sampled, best, job)?;
    for distances in SHIFTS_NS {
        let centre = best;
        for shift in distances
            .iter()
            .flat_map(|distance| [centre - distance, centre + distance])
        {
            if let Some(misfit) = misfit(model, sampled, shift, job)
                && misfit < 0.99 * best_misfit
            {
                best = shift;
                best_misfit = misfit;
            }
        }
    }
    Some(best)
}

/// The squared error that the first counter leaves with this offset.
fn misfit(model: &Model, sampled: &Sampled, shift_ns: i64, job: &Job) -> Option<f64> {
    if job.is_cancelled() {
        return None;
    }
    let values = sampled.series.values().next()?;
    Some(Fit::plain(&model.times(sampled, shift_ns), values)?.misfit())
}

impl DeviceFit {
    fn new(sampled: &Sampled, facts: &Facts, job: &Job) -> Option<Self> {
        let model = Model::new(&sampled.work);
        let times = model.times(sampled, best_shift(&model, sampled, job)?);

        let mut counters = Vec::new();
        for (&id, values) in &sampled.series {
            if job.is_cancelled() {
                return None;
            }
            let adds_up = facts
                .counters
                .get(&id)
                .is_some_and(|counter| counter.adds_up);
            counters.push(CounterFit {
                id,
                adds_up,
                fit: Fit::weighted(&times, values)?,
            });
        }
        Some(DeviceFit {
            model,
            sample_counts: times.entries_per_column(),
            times,
            counters,
        })
    }

    /// The time of `work` that each column stands for.
    fn column_times(&self, work: &[&Launches]) -> Vec<f64> {
        let mut times = vec![0.0; self.model.columns];
        for launches in work {
            for (&column, share) in self.model.shares_of(&launches.key).into_iter().flatten() {
                times[column] += launches.total_ns as f64 * share;
            }
        }
        times
    }

    /// The sum over all columns of rate times time, with its error.
    fn sum(&self, fit: &Fit, column_times: &[f64]) -> Estimate {
        let value: f64 = fit
            .rates
            .iter()
            .zip(column_times)
            .map(|(rate, time)| rate * time)
            .sum();
        let errors = fit.errors(&self.times, column_times);
        let launch_ratio = self.model.usual_launches as f64 / CALIBRATION_LAUNCHES;
        let widening = STANDARD_ERRORS * launch_ratio.sqrt().clamp(1.0, MAX_WIDENING);

        // The time that too few samples speak of may be wrong by all that it would add at the mean
        // rate.
        let unseen = column_times
            .iter()
            .zip(&self.sample_counts)
            .filter(|(_, samples)| **samples < MIN_SAMPLES);
        let unseen_ns: f64 = unseen.map(|(time, _)| time).sum();
        let mean_rate = (value / column_times.iter().sum::<f64>()).max(f64::MIN_POSITIVE);

        let error = (widening * errors.standard)
            .hypot(MIN_ERROR * value)
            .hypot(errors.prior)
            + unseen_ns * mean_rate;
        Estimate { value, error }
    }
}

impl Estimates {
    /// Whether no device has a fit.
    pub fn is_empty(&self) -> bool {
        self.fits.is_empty()
    }

    /// The estimate of each counter for some `work`. Shapes that no sample covers widen the errors,
    /// and the result is empty if none is covered.
    pub fn of(&self, work: &[Launches]) -> BTreeMap<CounterId, Estimate> {
        let mut answers = self.answers.lock();
        if let Some(answer) = answers.by_work.get(work) {
            return answer.clone();
        }
        if answers.shapes >= MAX_ANSWERED_SHAPES {
            *answers = Answers::default();
        }

        let answer = self.compute(work);
        answers.shapes += work.len();
        answers.by_work.insert(work.to_vec(), answer.clone());
        answer
    }

    fn compute(&self, work: &[Launches]) -> BTreeMap<CounterId, Estimate> {
        let mut sums = BTreeMap::<CounterId, CounterSum>::new();
        let mut covered_launches = 0;
        let mut covered_ns = 0;
        for (&device, fit) in &self.fits {
            let on_device = work.iter().filter(|launches| launches.key.device == device);
            let covered: Vec<&Launches> = on_device
                .filter(|launches| fit.model.shares_of(&launches.key).is_some())
                .collect();
            if covered.is_empty() {
                continue;
            }
            for launches in &covered {
                covered_launches += launches.count;
                covered_ns += launches.total_ns;
            }

            let column_times = fit.column_times(&covered);
            for counter in &fit.counters {
                let own = fit.sum(&counter.fit, &column_times);
                let nothing = CounterSum {
                    sum: Estimate {
                        value: 0.0,
                        error: 0.0,
                    },
                    adds_up: counter.adds_up,
                };
                let sum = &mut sums.entry(counter.id).or_insert(nothing).sum;
                sum.value += own.value;
                sum.error += own.error;
            }
        }

        let all_ns: u64 = work.iter().map(|work| work.total_ns).total();
        let uncovered_share = 1.0 - covered_ns as f64 / all_ns as f64;
        let mut estimates = BTreeMap::new();
        for (id, CounterSum { sum, adds_up }) in sums {
            let divisor = if adds_up {
                covered_launches
            } else {
                covered_ns
            } as f64;
            let value = sum.value / divisor;
            let error = (sum.error + sum.value * uncovered_share) / divisor;
            if value.is_finite() && error.is_finite() {
                estimates.insert(id, Estimate { value, error });
            }
        }
        estimates
    }
}
