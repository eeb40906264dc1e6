//! Judges, moment by moment, whether one GPU is throttled and why.
//!
//! An idle GPU lowers its clock by itself, so only time in which it is in use counts.

use trace::{Facts, Span};

use crate::analysis::Analysis;
use crate::units::share;

/// NVML's reasons for a low clock.
const IDLE: u64 = 0x1;
const POWER_CAP: u64 = 0x4;
const HARDWARE_SLOWDOWN: u64 = 0x8;
const HEAT: u64 = 0x20 | 0x40;
const POWER_BRAKE: u64 = 0x80;

/// Loads in percent. From the first a GPU is in use, and from the second its governor would raise the clock if it could.
const IN_USE_LOAD: f64 = 10.0;
const FULL_LOAD: f64 = 90.0;

/// A Jetson's load is a glimpse of a few ms, so a burst of work at a low clock reads as a full load too. It must last for
/// this many readings before a low clock is put down to heat, and for the second number where nothing shows a cause.
const MIN_FULL_READINGS: u64 = 3;
const MIN_FULL_READINGS_WITHOUT_CAUSE: u64 = 10;
const MIN_FULL_NS_WITHOUT_CAUSE: u64 = 5_000_000_000;

/// A clock is low below this share of the full one, and below the second where nothing shows a cause.
const LOW_CLOCK: f64 = 0.95;
const LOW_CLOCK_WITHOUT_CAUSE: f64 = 0.85;

/// The temperatures at which Thor and Orin throttle. Each is known by a zone that older chips lack.
const LIMIT_BY_ZONE: [(&str, f64); 2] = [("temp.soc012", 109.0), ("temp.tj", 99.0)];

/// Older chips throttle at this temperature or a few degrees below.
const OLDER_LIMIT: f64 = 97.0;

/// Within this many degrees of the limit, a clock that falls is put down to heat.
const HOT_MARGIN: f64 = 7.0;

/// The zones of a Jetson whose heat slows the GPU, beside the GPU's own.
const JETSON_ZONES: [&str; 2] = ["temp.tj", "temp.cpu"];

/// Words in the names of the cooling devices that slow a Jetson's GPU.
const GPU_COOLERS: [&str; 4] = ["gpu", "ga10b", "gv11b", "gp10b"];

/// A GPU has about ten metrics that matter here. More can only come from a file that makes them up.
const MAX_INPUTS: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Heat,
    PowerBrake,
    Hardware,
    PowerCap,
    PowerMode,
    Unknown,
}

impl Cause {
    pub const ALL: [Cause; 6] =
        [Cause::Heat, Cause::PowerBrake, Cause::Hardware, Cause::PowerCap, Cause::PowerMode, Cause::Unknown];
}

/// What a metric tells about a GPU.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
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
    metric: wire::MetricId,
    role: Role,
    value: Option<f64>,
    holds_until: u64,
}

/// Some of a GPU's time, such as all in which one cause slowed it.
#[derive(Default)]
pub struct Slowed {
    pub ns: u64,
    /// The first unbroken stretch.
    pub first: Option<Span>,
    pub max_temperature: Option<f64>,
    clock_sum: f64,
    clock_ns: u64,
}

impl Slowed {
    pub fn mean_clock(&self) -> Option<f64> {
        if self.clock_ns == 0 { None } else { Some(self.clock_sum / self.clock_ns as f64) }
    }

    fn add(&mut self, span: Span, clock: Option<f64>, temperature: Option<f64>) {
        self.ns += span.duration();
        let first = self.first.get_or_insert(span);
        if first.end == span.start {
            first.end = span.end;
        }
        self.max_temperature = self.max_temperature.into_iter().chain(temperature).reduce(f64::max);
        if let Some(clock) = clock {
            self.clock_sum += clock * span.duration() as f64;
            self.clock_ns += span.duration();
        }
    }
}

/// One GPU's readings as they arrive, and what they have added up to.
pub struct Gpu {
    pub id: wire::DeviceId,
    pub in_use_ns: u64,
    inputs: Vec<Input>,
    window: Span,
    /// The time up to which the readings have been judged.
    judged_until: u64,
    /// When the program's kernels keep it in use, if the trace has any.
    work_span: Option<Span>,
    limit_degrees: f64,
    /// Whether it has been in use below that temperature.
    was_below_limit: bool,
    /// How many readings in a row have shown a full load, and since when.
    full_readings: u64,
    full_since: u64,
    /// The highest clock so far while in use, and the highest that the GPU was said to have.
    peak_clock: f64,
    stated_clock: f64,
    was_unthrottled: bool,
    slowed: [Slowed; Cause::ALL.len()],
}

impl Gpu {
    pub fn new(analysis: &Analysis, id: wire::DeviceId) -> Self {
        let facts = analysis.view.facts();
        let work = analysis.totals.devices.get(&id);
        let work = work.filter(|work| share(work.busy_ns, work.window.duration()) * 100.0 >= IN_USE_LOAD);
        let limit = LIMIT_BY_ZONE.iter().find(|(zone, _)| facts.metric_named(zone).is_some());
        Gpu {
            id,
            in_use_ns: 0,
            inputs: inputs(facts, id),
            window: analysis.totals.span,
            judged_until: 0,
            work_span: work.map(|work| work.window),
            limit_degrees: limit.map_or(OLDER_LIMIT, |&(_, degrees)| degrees),
            was_below_limit: false,
            full_readings: 0,
            full_since: 0,
            peak_clock: 0.0,
            stated_clock: 0.0,
            was_unthrottled: false,
            slowed: Default::default(),
        }
    }

    /// The ids of the metrics that [`take`](Self::take) wants.
    pub fn metrics(&self) -> impl Iterator<Item = wire::MetricId> {
        self.inputs.iter().map(|input| input.metric)
    }

    pub fn slowed(&self, cause: Cause) -> &Slowed {
        &self.slowed[cause as usize]
    }

    /// The clock that it would have without this cause, if the trace shows that.
    pub fn clock_without(&self, cause: Cause) -> Option<f64> {
        let clock = match cause {
            Cause::PowerMode => self.stated_clock,
            _ if self.was_unthrottled => self.peak_clock,
            _ => return None,
        };
        Some(clock).filter(|&clock| clock > 0.0)
    }

    /// Takes the next reading of one of its metrics.
    pub fn take(&mut self, metric: wire::MetricId, value: Option<f64>, span: Span) {
        self.judge_until(span.start);
        let Some(input) = self.inputs.iter_mut().find(|input| input.metric == metric) else { return };
        let has_lapsed = input.holds_until < span.start;
        input.value = value;
        input.holds_until = span.end;
        match input.role {
            Role::Load if value >= Some(FULL_LOAD) => {
                if has_lapsed || self.full_readings == 0 {
                    self.full_readings = 0;
                    self.full_since = span.start;
                }
                self.full_readings += 1;
            }
            Role::Load => self.full_readings = 0,
            Role::ClockLimit | Role::MaxClock => self.stated_clock = self.stated_clock.max(value.unwrap_or(0.0)),
            _ => {}
        }
    }

    /// Judges the time since the last reading, in pieces that end where a reading lapses.
    pub fn judge_until(&mut self, time: u64) {
        while self.judged_until < time {
            let start = self.judged_until;
            let lapses = self.inputs.iter().map(|input| input.holds_until).filter(|&end| end > start);
            let end = lapses.fold(time, u64::min);
            let span = Span::new(start, end).clip(self.window);
            if !span.is_empty() && self.is_in_use(start) {
                self.judge(span, start);
            }
            self.judged_until = end;
        }
    }

    fn judge(&mut self, span: Span, now: u64) {
        let clock = self.reading(Role::Clock, now);
        self.in_use_ns += span.duration();
        self.peak_clock = self.peak_clock.max(clock.unwrap_or(0.0));
        let cause = if self.has(Role::Reasons) { self.cause_by_nvml(now) } else { self.cause_on_jetson(now) };
        let temperature = self.reading(Role::Temperature, now);
        self.was_below_limit |= temperature.is_some_and(|degrees| degrees < self.limit_degrees);
        match cause {
            Some(cause) => self.slowed[cause as usize].add(span, clock, temperature),
            None => self.was_unthrottled |= !self.has(Role::Reasons) || self.reading(Role::Reasons, now).is_some(),
        }
    }

    fn has(&self, role: Role) -> bool {
        self.inputs.iter().any(|input| input.role == role)
    }

    /// The highest present reading of the metrics with this role.
    fn reading(&self, role: Role, now: u64) -> Option<f64> {
        let current = self.inputs.iter().filter(|input| input.role == role && input.holds_until > now);
        current.filter_map(|input| input.value).reduce(f64::max)
    }

    /// There is no load under MIG, or in Thor's tegrastats.
    fn is_in_use(&self, now: u64) -> bool {
        if let Some(load) = self.reading(Role::Load, now) {
            load >= IN_USE_LOAD
        } else if let Some(work_span) = self.work_span {
            work_span.contains(now)
        } else if let Some(reasons) = self.reading(Role::Reasons, now) {
            reasons as u64 & IDLE == 0
        } else {
            !self.has(Role::Load) && self.reading(Role::Clock, now).is_some()
        }
    }

    fn cause_by_nvml(&self, now: u64) -> Option<Cause> {
        let reasons = self.reading(Role::Reasons, now)? as u64;
        // The hardware's slowdown comes with heat and with the brake too.
        let causes = [
            (HEAT, Cause::Heat),
            (POWER_BRAKE, Cause::PowerBrake),
            (HARDWARE_SLOWDOWN, Cause::Hardware),
            (POWER_CAP, Cause::PowerCap),
        ];
        causes.into_iter().find(|(bits, _)| reasons & bits != 0).map(|(_, cause)| cause)
    }

    fn cause_on_jetson(&self, now: u64) -> Option<Cause> {
        if self.reading(Role::Cooler, now) > Some(0.0) {
            return Some(Cause::Heat);
        }
        let clock = self.reading(Role::Clock, now).filter(|&clock| clock > 0.0)?;
        let is_full = self.full_readings >= MIN_FULL_READINGS;
        let temperature = self.reading(Role::Temperature, now);
        let fell_while_hot =
            temperature >= Some(self.limit_degrees - HOT_MARGIN) && clock < self.peak_clock * LOW_CLOCK;
        // Then there is no earlier clock to compare with.
        let began_at_limit = temperature >= Some(self.limit_degrees) && !self.was_below_limit;
        // Only work keeps a chip this hot, so heat is judged even where there is no load.
        if (fell_while_hot || began_at_limit) && (is_full || !self.has(Role::Load)) {
            return Some(Cause::Heat);
        }
        let limit = self.reading(Role::ClockLimit, now);
        if is_full && limit.is_some_and(|limit| clock >= limit * LOW_CLOCK && limit < self.stated_clock * LOW_CLOCK) {
            return Some(Cause::PowerMode);
        }
        let stays_full = self.full_readings >= MIN_FULL_READINGS_WITHOUT_CAUSE
            && now.saturating_sub(self.full_since) >= MIN_FULL_NS_WITHOUT_CAUSE;
        if stays_full && clock < self.peak_clock * LOW_CLOCK_WITHOUT_CAUSE { Some(Cause::Unknown) } else { None }
    }
}

fn inputs(facts: &Facts, id: wire::DeviceId) -> Vec<Input> {
    let prefix = format!("gpu{id}.");
    // A Jetson's own GPU is number 0, and has no reasons from NVML.
    let is_integrated = id.0 == 0 && facts.metric_named("gpu0.throttle").is_none();
    let mut inputs = Vec::new();
    for metric in facts.metrics.values() {
        let name = metric.name.as_str();
        let is_cooler = name.starts_with("throttle.") && GPU_COOLERS.iter().any(|word| name.contains(word));
        let role = match name.strip_prefix(&prefix) {
            Some("load") => Role::Load,
            Some("clock") => Role::Clock,
            Some("clock.limit") => Role::ClockLimit,
            Some("clock.max") => Role::MaxClock,
            Some("throttle") => Role::Reasons,
            Some("temp") => Role::Temperature,
            None if is_integrated && JETSON_ZONES.contains(&name) => Role::Temperature,
            None if is_integrated && is_cooler => Role::Cooler,
            _ => continue,
        };
        inputs.push(Input { metric: metric.id, role, value: None, holds_until: 0 });
    }
    inputs.truncate(MAX_INPUTS);
    inputs
}
