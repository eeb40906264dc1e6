//! Holds the recording against one rule.

use rustc_hash::{FxHashMap, FxHashSet};
use wildmatch::WildMatch;
use wire::codes::TriggerKind;
use wire::kinds::{CorrelationField, OpField};
use wire::measure::Span;
use wire::record::{Metric, Trigger};
use wire::{Batch, DefinitionId, DeviceId, Event, Kind, Metadata, MetricId, ProcessId, Record};

use super::open_ranges::RangeKey;
use super::pauses::Pauses;
use super::rule::{Condition, Rule};
use crate::sinks::excerpt::Watermarks;

/// The limit for each table of a checker, since a program can make any number of names and ranges.
const MAX_REMEMBERED: usize = 1 << 14;

pub struct RuleChecker {
    pub rule_text: String,
    /// Whether the rule has had anything to judge.
    pub has_matched: bool,
    condition: Condition,
    /// How far past its limit something that has not ended sets the rule off.
    overdue_ns: u64,
    memory: Memory,
}

/// What a checker remembers between batches. Each condition uses only its own tables.
#[derive(Default)]
struct Memory {
    /// The ranges with the rule's name that have not ended.
    open_ranges: FxHashMap<RangeKey, OpenRange>,
    /// Whether each shape's kernel has the rule's name.
    is_named_kernel: FxHashMap<DefinitionId, bool>,
    kernel_starts: FxHashMap<ProcessId, Pauses>,
    gpu_work: FxHashMap<DeviceId, Pauses>,
    /// The series that are past the limit. One must come back before it counts again.
    series_past_limit: FxHashSet<SeriesKey>,
}

struct OpenRange {
    start_ns: u64,
    text: String,
}

#[derive(PartialEq, Eq, Hash)]
struct SeriesKey {
    metric: MetricId,
    lane: u32,
}

/// Something that broke a rule.
struct Violation {
    kind: TriggerKind,
    process: ProcessId,
    span: Span,
    subject: String,
}

impl RuleChecker {
    pub fn new(rule: &Rule, overdue_ns: u64) -> Self {
        RuleChecker {
            rule_text: rule.text.clone(),
            has_matched: false,
            condition: rule.condition.clone(),
            overdue_ns,
            memory: Memory::default(),
        }
    }

    /// Returns the triggers that these events prove by themselves.
    pub fn check_events(
        &mut self,
        batch: &Batch,
        metadata: &Metadata,
        metrics: &FxHashMap<MetricId, Metric<String>>,
    ) -> Vec<Trigger<String>> {
        let process = batch.process;
        let mut violations = Vec::new();
        for event in &batch.events {
            match &self.condition {
                Condition::Range { name, limit_ns } => {
                    if event.kind.info().correlation == CorrelationField::Range
                        && let Some(label) = batch.label(event)
                        && name.matches(&label.text)
                    {
                        self.has_matched = true;
                        violations.extend(self.memory.add_range(
                            process,
                            event,
                            &label.text,
                            *limit_ns,
                        ));
                    }
                }
                Condition::Period { kernel, .. } => {
                    if event.kind.info().op == OpField::Shape
                        && self.memory.is_named(event.definition(), kernel, metadata)
                    {
                        self.has_matched = true;
                        self.memory
                            .kernel_starts
                            .entry(process)
                            .or_default()
                            .add(Span::new(event.start, event.start));
                    }
                }
                Condition::Gap { .. } => {
                    if event.kind.is_gpu_work() {
                        self.has_matched = true;
                        self.memory
                            .gpu_work
                            .entry(event.device)
                            .or_default()
                            .add(Span::new(event.start, event.end));
                    }
                }
                Condition::Metric {
                    name,
                    is_above,
                    limit,
                } => {
                    if event.kind.info().op == OpField::Metric
                        && event.value != Event::NO_READING
                        && let Some(metric) = metrics.get(&event.metric())
                        && name.matches(&metric.name)
                    {
                        self.has_matched = true;
                        let reading = event.value as f64 / 10f64.powi(metric.decimals.into());
                        let is_past_limit = if *is_above {
                            reading > *limit
                        } else {
                            reading < *limit
                        };
                        if self.memory.has_crossed_limit(event, is_past_limit) {
                            violations.push(metric_violation(process, event, metric, reading));
                        }
                    }
                }
            }
        }
        self.to_triggers(violations)
    }

    /// Returns the triggers that only the lack of events proves, in the time that is now complete.
    pub fn check_complete_time(&mut self, watermarks: &Watermarks) -> Vec<Trigger<String>> {
        let mut violations = Vec::new();
        match self.condition {
            Condition::Range { limit_ns, .. } => {
                self.memory.open_ranges.retain(|key, range| {
                    let span = Span::new(range.start_ns, watermarks.of(key.process));
                    let is_hung = span.duration() > limit_ns + self.overdue_ns;
                    if is_hung {
                        violations.push(Violation {
                            kind: TriggerKind::RANGE,
                            process: key.process,
                            span,
                            subject: range.text.clone(),
                        });
                    }
                    !is_hung
                });
            }
            Condition::Period { limit_ns, .. } => {
                for (&process, pauses) in &mut self.memory.kernel_starts {
                    for span in pauses.settle(watermarks.of(process), limit_ns, self.overdue_ns) {
                        violations.push(Violation {
                            kind: TriggerKind::PERIOD,
                            process,
                            span,
                            subject: String::new(),
                        });
                    }
                }
            }
            Condition::Gap { limit_ns } => {
                for (device, pauses) in &mut self.memory.gpu_work {
                    for span in pauses.settle(watermarks.of_all(), limit_ns, self.overdue_ns) {
                        violations.push(Violation {
                            kind: TriggerKind::GAP,
                            process: ProcessId::NODE,
                            span,
                            subject: format!("GPU {device}"),
                        });
                    }
                }
            }
            Condition::Metric { .. } => {}
        }
        self.to_triggers(violations)
    }

    pub fn forget_open_ranges(&mut self, process: ProcessId) {
        self.memory
            .open_ranges
            .retain(|key, _| key.process != process);
    }

    pub fn forget_process(&mut self, process: ProcessId) {
        self.forget_open_ranges(process);
        self.memory.kernel_starts.remove(&process);
    }

    fn to_triggers(&self, violations: Vec<Violation>) -> Vec<Trigger<String>> {
        let mut triggers = Vec::new();
        for Violation {
            kind,
            process,
            span,
            subject,
        } in violations
        {
            triggers.push(Trigger {
                kind,
                process,
                start_ns: span.start,
                end_ns: span.end,
                rule: self.rule_text.clone(),
                subject,
            });
        }
        triggers
    }
}

impl Memory {
    /// Remembers a range that is open, or judges one that has ended.
    fn add_range(
        &mut self,
        process: ProcessId,
        event: &Event,
        text: &str,
        limit_ns: u64,
    ) -> Option<Violation> {
        let key = RangeKey {
            process,
            id: event.correlation,
        };
        if event.kind == Kind::OpenRange {
            if self.open_ranges.len() < MAX_REMEMBERED {
                let text = text.chars().take(256).collect();
                self.open_ranges.insert(
                    key,
                    OpenRange {
                        start_ns: event.start,
                        text,
                    },
                );
            }
            return None;
        }

        self.open_ranges.remove(&key);
        let span = Span::new(event.start, event.end);
        if span.duration() <= limit_ns {
            return None;
        }
        Some(Violation {
            kind: TriggerKind::RANGE,
            process,
            span,
            subject: text.to_owned(),
        })
    }

    /// Whether the kernel of this shape has a name that matches the pattern.
    fn is_named(&mut self, shape: DefinitionId, pattern: &WildMatch, metadata: &Metadata) -> bool {
        if self.is_named_kernel.len() >= MAX_REMEMBERED {
            self.is_named_kernel.clear();
        }
        let entry = self.is_named_kernel.entry(shape);
        *entry.or_insert_with(|| {
            kernel_name(shape, metadata).is_some_and(|name| pattern.matches(name))
        })
    }

    /// Whether this sample is the one that takes its series past the limit.
    fn has_crossed_limit(&mut self, sample: &Event, is_past_limit: bool) -> bool {
        let key = SeriesKey {
            metric: sample.metric(),
            lane: sample.lane,
        };
        if !is_past_limit {
            self.series_past_limit.remove(&key);
            return false;
        }
        self.series_past_limit.len() < MAX_REMEMBERED && self.series_past_limit.insert(key)
    }
}

fn metric_violation(
    process: ProcessId,
    sample: &Event,
    metric: &Metric<String>,
    reading: f64,
) -> Violation {
    let subject = format!("{} was {reading} {}", metric.name, metric.unit);
    Violation {
        kind: TriggerKind::METRIC,
        process,
        span: Span::new(sample.start, sample.end),
        subject: subject.trim_end().to_owned(),
    }
}

fn kernel_name(shape: DefinitionId, metadata: &Metadata) -> Option<&str> {
    let Record::Shape(shape) = metadata.definition(shape)? else {
        return None;
    };
    let Record::Name(name) = metadata.definition(shape.name)? else {
        return None;
    };
    Some(&name.text)
}
