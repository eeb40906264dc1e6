//! Holds the recording against the rules. Time that is pending, lost or not recorded sets nothing off.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};
use wire::DefinitionId;
use wire::MetricId;
use wire::ProcessId;
use wire::codes::{HoleCause, TriggerKind};
use wire::measure::Span;
use wire::record::{Exit, Hole, Metric, Process, ProcessEnd, Trigger};
use wire::{Batch, Event, Kind, Metadata, Record};

use super::pauses::Pauses;
use super::rule::{Rule, Test};
use crate::sinks::excerpt::Arrived;

/// Waking a probe stalls its program, and so does the first run of each kernel after that.
const WAKING_NS: u64 = 1_000_000_000;

const MAX_HOLES: usize = 1024;
const MAX_REMEMBERED: usize = 1 << 14;

pub struct Watch {
    rules: Vec<Watched>,
    /// How far past its limit something that has not ended sets its rule off.
    overdue_ns: u64,
    metrics: FxHashMap<MetricId, Metric<String>>,
    /// The processes that have started CUDA.
    traced: FxHashMap<ProcessId, Process<String>>,
    holes: VecDeque<Span>,
    /// Until when, by process, what is slow is our own doing.
    waking: FxHashMap<ProcessId, u64>,
}

struct Watched {
    rule: Rule,
    has_matched: bool,
    /// By process for a period, and by device for a gap.
    pauses: FxHashMap<u32, Pauses>,
    /// By shape id.
    is_wanted_kernel: FxHashMap<u32, bool>,
    /// The start and text of each range that has not ended, by process and id.
    open: FxHashMap<(ProcessId, u32), (u64, String)>,
    /// The metrics and lanes that are past the limit. One must come back before it counts again.
    beyond: FxHashSet<(u32, u32)>,
}

impl Watch {
    pub fn new(rules: &[Rule], overdue_ns: u64) -> Self {
        let watched = |rule: &Rule| {
            let (pauses, is_wanted_kernel, open, beyond) = Default::default();
            Watched { rule: rule.clone(), has_matched: false, pauses, is_wanted_kernel, open, beyond }
        };
        let (metrics, traced, holes, waking) = Default::default();
        Watch { rules: rules.iter().map(watched).collect(), overdue_ns, metrics, traced, holes, waking }
    }

    /// The rules that have had nothing to judge, which may be misspelt.
    pub fn unmatched(&self) -> Vec<String> {
        self.rules.iter().filter(|watched| !watched.has_matched).map(|watched| watched.rule.text.clone()).collect()
    }

    pub fn events(&mut self, batch: &Batch, standing: &Metadata) -> Vec<Trigger<String>> {
        let mut fired = Vec::new();
        for watched in &mut self.rules {
            fired.extend(batch.events.iter().filter_map(|event| watched.event(event, batch, standing, &self.metrics)));
        }
        fired.retain(|trigger| self.is_credible(trigger));
        fired
    }

    /// `arrived` already includes `record`.
    pub fn record(&mut self, record: &Record, arrived: &Arrived) -> Vec<Trigger<String>> {
        let mut fired = Vec::new();
        match record {
            Record::Metric(metric) => drop(self.metrics.insert(metric.id, metric.clone())),
            Record::Process(it) if it.cuda_since_ns.is_some() => drop(self.traced.insert(it.id, it.clone())),
            Record::Hole(hole) if hole.process != ProcessId::NODE => self.hole(hole),
            Record::Checkpoint(_) => {
                self.rules.iter_mut().for_each(|watched| fired.extend(watched.settle(arrived, self.overdue_ns)));
            }
            Record::ProcessEnd(end) => fired.extend(self.process_ends(end)),
            Record::Exit(exit) => fired.extend(failure(exit)),
            _ => {}
        }
        fired.retain(|trigger| self.is_credible(trigger));
        fired
    }

    fn hole(&mut self, hole: &Hole) {
        let since_ns = self.traced.get(&hole.process).and_then(|process| process.cuda_since_ns);
        if hole.cause == HoleCause::NOT_RECORDED && since_ns == Some(hole.start_ns) {
            self.waking.insert(hole.process, hole.end_ns + WAKING_NS);
        }
        if hole.events > 0 {
            // The end of any range may be among them.
            self.rules.iter_mut().for_each(|watched| watched.open.retain(|key, _| key.0 != hole.process));
        }
        self.unknown(Span::new(hole.start_ns, hole.end_ns));
    }

    fn unknown(&mut self, span: Span) {
        if let Some(earlier) = self.holes.iter_mut().rfind(|earlier| earlier.end == span.start) {
            return earlier.end = span.end;
        }
        if self.holes.len() >= MAX_HOLES {
            self.holes.pop_front();
        }
        self.holes.push_back(span);
    }

    /// A GPU that a program has left is not waiting for it.
    fn process_ends(&mut self, end: &ProcessEnd) -> Option<Trigger<String>> {
        self.waking.remove(&end.process);
        for watched in &mut self.rules {
            watched.open.retain(|&(process, _), _| process != end.process);
            if matches!(watched.rule.test, Test::Period { .. }) {
                watched.pauses.remove(&end.process.0);
            }
        }
        let process = self.traced.remove(&end.process)?;
        self.unknown(Span::new(end.time_ns, end.time_ns));
        let subject = format!("{} (pid {}) ended without a normal exit", process.name, process.pid);
        (!end.flushed && !end.on_purpose)
            .then(|| Trigger { process: end.process, ..super::moment(TriggerKind::CRASH, end.time_ns, subject) })
    }

    fn is_credible(&self, trigger: &Trigger<String>) -> bool {
        let span = Span::new(trigger.start_ns, trigger.end_ns);
        let is_concerned = |process: ProcessId| trigger.kind == TriggerKind::GAP || process == trigger.process;
        let is_waking = self.waking.iter().any(|(&process, &until_ns)| is_concerned(process) && span.start < until_ns);
        match trigger.kind {
            TriggerKind::RANGE => !is_waking,
            TriggerKind::PERIOD | TriggerKind::GAP => !is_waking && !self.holes.iter().any(|hole| hole.falls_in(span)),
            _ => true,
        }
    }
}

/// Being told to end is no failure, whether the program dies of it or reports it as shells do.
fn failure(exit: &Exit) -> Option<Trigger<String>> {
    let subject = match (exit.signal, exit.status) {
        (1 | 2 | 15, _) | (0, 0 | 129 | 130 | 143) => return None,
        (0, status) => format!("the command exited with status {status}"),
        (signal, _) => format!("the command was ended by signal {signal}"),
    };
    Some(super::moment(TriggerKind::CRASH, exit.time_ns, subject))
}

impl Watched {
    fn event(
        &mut self,
        event: &Event,
        batch: &Batch,
        standing: &Metadata,
        metrics: &FxHashMap<MetricId, Metric<String>>,
    ) -> Option<Trigger<String>> {
        let (span, process) = (Span::new(event.start, event.end), batch.process);
        match (&self.rule.test, event.kind) {
            (Test::Range { name, limit_ns }, Kind::Range | Kind::OpenRange) => {
                let text = &batch.label(event).filter(|label| name.matches(&label.text))?.text;
                self.has_matched = true;
                if event.kind == Kind::Range {
                    self.open.remove(&(process, event.correlation));
                    return (span.duration() > *limit_ns)
                        .then(|| self.trigger(TriggerKind::RANGE, process, span, text));
                } else if self.open.len() < MAX_REMEMBERED {
                    self.open.insert((process, event.correlation), (event.start, text.chars().take(256).collect()));
                }
            }
            (Test::Period { kernel, .. }, Kind::Kernel) => {
                if self.is_wanted_kernel.len() >= MAX_REMEMBERED {
                    self.is_wanted_kernel.clear();
                }
                let is_wanted = || kernel_name(event.definition(), standing).is_some_and(|name| kernel.matches(name));
                if *self.is_wanted_kernel.entry(event.op).or_insert_with(is_wanted) {
                    self.has_matched = true;
                    self.pauses.entry(process.0).or_default().add(Span::new(event.start, event.start));
                }
            }
            (Test::Gap { .. }, kind) if kind.is_gpu_work() => {
                self.has_matched = true;
                self.pauses.entry(event.device.0.into()).or_default().add(span);
            }
            (Test::Metric { name, is_above, limit }, Kind::Sample) if event.value != Event::NO_READING => {
                let metric = metrics.get(&event.metric()).filter(|metric| name.matches(&metric.name))?;
                let reading = event.value as f64 / 10f64.powi(metric.decimals.into());
                self.has_matched = true;
                if !(if *is_above { reading > *limit } else { reading < *limit }) {
                    self.beyond.remove(&(event.op, event.lane));
                } else if self.beyond.len() < MAX_REMEMBERED && self.beyond.insert((event.op, event.lane)) {
                    let subject = format!("{} was {reading} {}", metric.name, metric.unit);
                    return Some(self.trigger(TriggerKind::METRIC, process, span, subject.trim_end()));
                }
            }
            _ => {}
        }
        None
    }

    fn settle(&mut self, arrived: &Arrived, overdue_ns: u64) -> Vec<Trigger<String>> {
        let mut found: Vec<(TriggerKind, ProcessId, Span, String)> = Vec::new();
        match self.rule.test {
            Test::Range { limit_ns, .. } => {
                let so_far = |process, start| Span::new(start, arrived.of(process));
                let hung = self.open.extract_if(|key, open| so_far(key.0, open.0).duration() > limit_ns + overdue_ns);
                found.extend(hung.map(|((id, _), (start, text))| (TriggerKind::RANGE, id, so_far(id, start), text)));
            }
            Test::Period { limit_ns, .. } => {
                for (&process, pauses) in &mut self.pauses {
                    let process = ProcessId(process);
                    let late = pauses.settle(arrived.of(process), limit_ns, overdue_ns);
                    found.extend(late.into_iter().map(|span| (TriggerKind::PERIOD, process, span, String::new())));
                }
            }
            Test::Gap { limit_ns } => {
                for (device, pauses) in &mut self.pauses {
                    let gaps = pauses.settle(arrived.of_all(), limit_ns, overdue_ns);
                    found.extend(
                        gaps.into_iter().map(|span| (TriggerKind::GAP, ProcessId::NODE, span, format!("GPU {device}"))),
                    );
                }
            }
            Test::Metric { .. } => {}
        }
        found.into_iter().map(|(kind, process, span, subject)| self.trigger(kind, process, span, &subject)).collect()
    }

    fn trigger(&self, kind: TriggerKind, process: ProcessId, span: Span, subject: &str) -> Trigger<String> {
        let (rule, subject) = (self.rule.text.clone(), subject.to_owned());
        Trigger { kind, process, start_ns: span.start, end_ns: span.end, rule, subject }
    }
}

fn kernel_name(shape: DefinitionId, standing: &Metadata) -> Option<&str> {
    let Record::Shape(shape) = standing.definition(shape)? else { return None };
    let Record::Name(name) = standing.definition(shape.name)? else { return None };
    Some(&name.text)
}
