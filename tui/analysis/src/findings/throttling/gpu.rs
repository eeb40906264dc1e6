//! Judges, moment by moment, whether one GPU is throttled and why.
//!
//! An idle GPU lowers its clock by itself, so only time in which it is in use counts.

use trace::{Facts, Span};
use wire::metrics::throttle_reasons::{HARDWARE_SLOWDOWN, HEAT, IDLE, POWER_BRAKE, POWER_CAP};
use wire::metrics::{MetricInfo, Role};
use wire::{DeviceId, MetricId};

use crate::findings::evidence::Evidence;
use crate::units::share;

/// From this load in percent, a GPU is in use.
const IN_USE_LOAD: f64 = 10.0;

/// From this load in percent, a GPU's governor would raise the clock if it could.
const FULL_LOAD: f64 = 90.0;

/// A full load must last for this many readings before a low clock is put down to heat. A Jetson's
/// load is a glimpse of a few ms, so a burst of work at a low clock reads as a full load too.
const MIN_FULL_READINGS: u64 = 3;

/// Where nothing shows a cause, a full load must last for this many readings.
const MIN_FULL_READINGS_WITHOUT_CAUSE: u64 = 10;

/// Where nothing shows a cause, a full load must also last this long.
const MIN_FULL_NS_WITHOUT_CAUSE: u64 = 5_000_000_000;

/// A clock is low below this share of the full one.
const LOW_CLOCK: f64 = 0.95;

/// Where nothing shows a cause, a clock is low only below this share of the full one.
const LOW_CLOCK_WITHOUT_CAUSE: f64 = 0.85;

/// The temperature at which a Jetson's chip throttles, and a zone that older chips lack.
struct ChipLimit {
    zone: &'static str,
    degrees: f64,
}

/// The limits of Thor and of Orin.
const CHIP_LIMITS: [ChipLimit; 2] = [
    ChipLimit {
        zone: "soc012",
        degrees: 109.0,
    },
    ChipLimit {
        zone: "tj",
        degrees: 99.0,
    },
];

/// Older chips throttle at this temperature or a few degrees below.
const OLDER_LIMIT: f64 = 97.0;

/// Within this many degrees of the limit, a clock that falls is put down to heat.
const HOT_MARGIN: f64 = 7.0;

/// The zones of a Jetson whose heat slows the GPU, beside the GPU's own.
const JETSON_ZONES: [&str; 2] = ["tj", "cpu"];

/// Words in the names of the cooling devices that slow a Jetson's GPU.
const GPU_COOLERS: [&str; 4] = ["gpu", "ga10b", "gv11b", "gp10b"];

/// A GPU has about ten metrics that matter here. More can only come from a file that makes them up.
const MAX_INPUTS: usize = 32;

/// Why a GPU runs at a lower clock than it could.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ThrottleCause {
    Heat,
    PowerBrake,
    /// The hardware slowed itself down, and does not say whether for heat or for power.
    Hardware,
    PowerCap,
    PowerMode,
    Unknown,
}

impl ThrottleCause {
    pub const ALL: [ThrottleCause; 6] = [
        ThrottleCause::Heat,
        ThrottleCause::PowerBrake,
        ThrottleCause::Hardware,
        ThrottleCause::PowerCap,
        ThrottleCause::PowerMode,
        ThrottleCause::Unknown,
    ];
}

/// What a metric tells about a GPU.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Signal {
    Load,
    Clock,
    ClockLimit,
    MaxClock,
    Reasons,
    Temperature,
    Cooler,
}

/// The latest reading of one of a GPU's metrics.
struct Input {
    metric: MetricId,
    signal: Signal,
    value: Option<f64>,
    holds_until: u64,
}

/// The time in which one cause slowed a GPU.
#[derive(Default)]
pub struct SlowedTime {
    pub ns: u64,
    /// The first unbroken stretch.
    pub first: Option<Span>,
    pub max_temperature: Option<f64>,
    /// The sum of each clock reading times its length in ns.
    clock_sum: f64,
    /// The time for which there is a clock reading.
    clock_ns: u64,
}

impl SlowedTime {
    /// Gives the mean clock in MHz, if the clock was read.
    pub fn mean_clock(&self) -> Option<f64> {
        if self.clock_ns == 0 {
            None
        } else {
            Some(self.clock_sum / self.clock_ns as f64)
        }
    }

    fn add(&mut self, span: Span, clock: Option<f64>, temperature: Option<f64>) {
        self.ns += span.duration();
        let first = self.first.get_or_insert(span);
        if first.end == span.start {
            first.end = span.end;
        }
        self.max_temperature = self
            .max_temperature
            .into_iter()
            .chain(temperature)
            .reduce(f64::max);
        if let Some(clock) = clock {
            self.clock_sum += clock * span.duration() as f64;
            self.clock_ns += span.duration();
        }
    }
}

/// One GPU's readings as they arrive, and what they have added up to.
pub struct GpuJudge {
    pub id: DeviceId,
    pub in_use_ns: u64,
    inputs: Vec<Input>,
    window: Span,
    /// The time up to which the readings have been judged.
    judged_until: u64,
    /// The span in which the program's kernels keep the GPU in use, if the trace has any.
    work_span: Option<Span>,
    /// The temperature at which a Jetson of this kind throttles.
    limit_degrees: f64,
    /// Whether the GPU has been in use below that temperature.
    was_below_limit: bool,
    /// How many readings in a row have shown a full load.
    full_readings: u64,
    /// When the first of those readings was taken.
    full_since: u64,
    /// The highest clock so far while in use.
    peak_clock: f64,
    /// The highest clock that the GPU was said to have.
    stated_clock: f64,
    /// Whether the GPU is known to have been in use with nothing slowing it.
    was_unthrottled: bool,
    slowed: [SlowedTime; ThrottleCause::ALL.len()],
}

impl GpuJudge {
    pub fn new(run: &Evidence, id: DeviceId) -> Self {
        let work = run.totals.devices.get(&id);
        let work =
            work.filter(|work| share(work.busy_ns, work.recorded_ns()) * 100.0 >= IN_USE_LOAD);
        GpuJudge {
            id,
            in_use_ns: 0,
            inputs: inputs(run.facts, id),
            window: run.totals.span,
            judged_until: 0,
            work_span: work.map(|work| work.window),
            limit_degrees: limit_degrees(run.facts),
            was_below_limit: false,
            full_readings: 0,
            full_since: 0,
            peak_clock: 0.0,
            stated_clock: 0.0,
            was_unthrottled: false,
            slowed: Default::default(),
        }
    }

    /// Lists the metrics that [`add_reading`](Self::add_reading) wants.
    pub fn metrics(&self) -> impl Iterator<Item = MetricId> {
        self.inputs.iter().map(|input| input.metric)
    }

    /// Gives the time in which this cause slowed the GPU.
    pub fn slowed(&self, cause: ThrottleCause) -> &SlowedTime {
        &self.slowed[cause as usize]
    }

    /// Gives the clock that the GPU would have without this cause, if the trace shows that.
    pub fn clock_without(&self, cause: ThrottleCause) -> Option<f64> {
        let clock = match cause {
            ThrottleCause::PowerMode => self.stated_clock,
            _ if self.was_unthrottled => self.peak_clock,
            _ => return None,
        };
        if clock > 0.0 { Some(clock) } else { None }
    }

    /// Gives the share of the clock that this cause costs while it lasts, if the trace shows that.
    pub fn clock_loss(&self, cause: ThrottleCause) -> Option<f64> {
        Some(1.0 - self.slowed(cause).mean_clock()? / self.clock_without(cause)?)
    }

    /// Takes the next reading of one of the GPU's metrics, which holds for `span`.
    pub fn add_reading(&mut self, metric: MetricId, value: Option<f64>, span: Span) {
        self.judge_until(span.start);
        let Some(input) = self.inputs.iter_mut().find(|input| input.metric == metric) else {
            return;
        };
        let has_lapsed = input.holds_until < span.start;
        input.value = value;
        input.holds_until = span.end;

        match input.signal {
            Signal::Load if value >= Some(FULL_LOAD) => {
                if has_lapsed || self.full_readings == 0 {
                    self.full_readings = 0;
                    self.full_since = span.start;
                }
                self.full_readings += 1;
            }
            Signal::Load => self.full_readings = 0,
            Signal::ClockLimit | Signal::MaxClock => {
                self.stated_clock = self.stated_clock.max(value.unwrap_or(0.0))
            }
            Signal::Clock | Signal::Reasons | Signal::Temperature | Signal::Cooler => {}
        }
    }

    /// Judges the time since the last reading, in pieces that end where a reading lapses.
    pub fn judge_until(&mut self, time: u64) {
        while self.judged_until < time {
            let start = self.judged_until;
            let lapses = self
                .inputs
                .iter()
                .map(|input| input.holds_until)
                .filter(|&end| end > start);
            let end = lapses.fold(time, u64::min);
            let span = Span::new(start, end).clip(self.window);
            if !span.is_empty() && self.is_in_use(start) {
                self.judge(span, start);
            }
            self.judged_until = end;
        }
    }

    fn judge(&mut self, span: Span, now: u64) {
        let clock = self.reading(Signal::Clock, now);
        self.in_use_ns += span.duration();
        self.peak_clock = self.peak_clock.max(clock.unwrap_or(0.0));
        let cause = if self.has(Signal::Reasons) {
            self.cause_by_nvml(now)
        } else {
            self.cause_on_jetson(now)
        };
        let temperature = self.reading(Signal::Temperature, now);
        self.was_below_limit |= temperature.is_some_and(|degrees| degrees < self.limit_degrees);
        match cause {
            Some(cause) => self.slowed[cause as usize].add(span, clock, temperature),
            None => {
                self.was_unthrottled |=
                    !self.has(Signal::Reasons) || self.reading(Signal::Reasons, now).is_some()
            }
        }
    }

    fn has(&self, signal: Signal) -> bool {
        self.inputs.iter().any(|input| input.signal == signal)
    }

    /// Gives the highest present reading of the metrics with this signal.
    fn reading(&self, signal: Signal, now: u64) -> Option<f64> {
        let current = self
            .inputs
            .iter()
            .filter(|input| input.signal == signal && input.holds_until > now);
        current.filter_map(|input| input.value).reduce(f64::max)
    }

    /// Whether the GPU is in use. There is no load to tell by under MIG, or in Thor's tegrastats.
    fn is_in_use(&self, now: u64) -> bool {
        if let Some(load) = self.reading(Signal::Load, now) {
            load >= IN_USE_LOAD
        } else if let Some(work_span) = self.work_span {
            work_span.contains(now)
        } else if let Some(reasons) = self.reading(Signal::Reasons, now) {
            reasons as u64 & IDLE == 0
        } else {
            !self.has(Signal::Load) && self.reading(Signal::Clock, now).is_some()
        }
    }

    fn cause_by_nvml(&self, now: u64) -> Option<ThrottleCause> {
        let reasons = self.reading(Signal::Reasons, now)? as u64;
        // The hardware's slowdown comes with heat and with the brake too, so those are tested
        // first.
        if reasons & HEAT != 0 {
            Some(ThrottleCause::Heat)
        } else if reasons & POWER_BRAKE != 0 {
            Some(ThrottleCause::PowerBrake)
        } else if reasons & HARDWARE_SLOWDOWN != 0 {
            Some(ThrottleCause::Hardware)
        } else if reasons & POWER_CAP != 0 {
            Some(ThrottleCause::PowerCap)
        } else {
            None
        }
    }

    fn cause_on_jetson(&self, now: u64) -> Option<ThrottleCause> {
        if self.reading(Signal::Cooler, now) > Some(0.0) {
            return Some(ThrottleCause::Heat);
        }

        let clock = self
            .reading(Signal::Clock, now)
            .filter(|&clock| clock > 0.0)?;
        let is_full = self.full_readings >= MIN_FULL_READINGS;
        let temperature = self.reading(Signal::Temperature, now);
        let fell_while_hot = temperature >= Some(self.limit_degrees - HOT_MARGIN)
            && clock < self.peak_clock * LOW_CLOCK;
        // A GPU that began at its limit has no earlier clock to compare with.
        let began_at_limit = temperature >= Some(self.limit_degrees) && !self.was_below_limit;
        // Only work keeps a chip this hot, so heat is judged even where there is no load.
        if (fell_while_hot || began_at_limit) && (is_full || !self.has(Signal::Load)) {
            return Some(ThrottleCause::Heat);
        }

        let limit = self.reading(Signal::ClockLimit, now);
        if is_full
            && limit.is_some_and(|limit| {
                clock >= limit * LOW_CLOCK && limit < self.stated_clock * LOW_CLOCK
            })
        {
            return Some(ThrottleCause::PowerMode);
        }

        let stays_full = self.full_readings >= MIN_FULL_READINGS_WITHOUT_CAUSE
            && now.saturating_sub(self.full_since) >= MIN_FULL_NS_WITHOUT_CAUSE;
        if stays_full && clock < self.peak_clock * LOW_CLOCK_WITHOUT_CAUSE {
            Some(ThrottleCause::Unknown)
        } else {
            None
        }
    }
}

fn limit_degrees(facts: &Facts) -> f64 {
    for limit in CHIP_LIMITS {
        if facts
            .metrics_with_role(Role::ZoneTemperature)
            .any(|metric| metric.info().subject == limit.zone)
        {
            return limit.degrees;
        }
    }
    OLDER_LIMIT
}

/// Lists the metrics that tell something about one GPU.
fn inputs(facts: &Facts, id: DeviceId) -> Vec<Input> {
    // A Jetson's own GPU is number 0, and has no reasons from NVML.
    let is_integrated =
        id == DeviceId(0) && facts.metric(Role::GpuThrottleReasons, Some(id)).is_none();
    let mut inputs = Vec::new();
    for metric in facts.metrics.values() {
        let info = metric.info();
        let signal = match info.device {
            Some(device) if device == id => own_signal(info.role),
            None if is_integrated => board_signal(info),
            _ => None,
        };
        if let Some(signal) = signal {
            inputs.push(Input {
                metric: metric.id,
                signal,
                value: None,
                holds_until: 0,
            });
        }
    }
    inputs.truncate(MAX_INPUTS);
    inputs
}

/// Says what one of a GPU's own metrics tells about it.
fn own_signal(role: Role) -> Option<Signal> {
    match role {
        Role::GpuLoad => Some(Signal::Load),
        Role::GpuClock => Some(Signal::Clock),
        Role::GpuClockLimit => Some(Signal::ClockLimit),
        Role::GpuClockMax => Some(Signal::MaxClock),
        Role::GpuThrottleReasons => Some(Signal::Reasons),
        Role::GpuTemperature => Some(Signal::Temperature),
        _ => None,
    }
}

/// Says what a metric of a Jetson's board tells about its GPU.
fn board_signal(info: MetricInfo) -> Option<Signal> {
    match info.role {
        Role::ZoneTemperature if JETSON_ZONES.contains(&info.subject) => Some(Signal::Temperature),
        Role::Cooling if GPU_COOLERS.iter().any(|word| info.subject.contains(word)) => {
            Some(Signal::Cooler)
        }
        _ => None,
    }
}
