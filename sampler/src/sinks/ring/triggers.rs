//! Finds what sets a snapshot off: a broken rule, a crash, or a lack of GPU memory. Time that is pending, lost or not
//! recorded sets nothing off.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use wire::codes::{HoleCause, TriggerKind};
use wire::measure::Span;
use wire::record::{Exit, Holdings, Hole, Metric, Process, ProcessEnd, Trigger};
use wire::{Batch, Metadata, MetricId, ProcessId, Record};

use super::rule::Rule;
use super::rule_checker::RuleChecker;
use crate::sinks::excerpt::Watermarks;
use crate::system::signals::REQUESTS_TO_END;

/// For how long a program is slow because its probe has been woken. Waking stalls the program, and
/// so does the first run of each kernel after that.
const WAKING_NS: u64 = 1_000_000_000;

/// Of each later turn, at most this part is put down to waking, so that the rest can fire.
const WAKING_PARTS_OF_TURN: u64 = 4;

const MAX_HOLES: usize = 1024;

/// Makes a trigger that has no length.
pub fn at_moment(kind: TriggerKind, time_ns: u64, subject: String) -> Trigger<String> {
    Trigger {
        kind,
        start_ns: time_ns,
        end_ns: time_ns,
        subject,
        ..Trigger::default()
    }
}

#[derive(Default)]
pub struct TriggerDetector {
    checkers: Vec<RuleChecker>,
    metrics: FxHashMap<MetricId, Metric<String>>,
    /// The processes that have started CUDA.
    cuda_processes: FxHashMap<ProcessId, Process<String>>,
    /// The newest spans in which GPU work may be missing.
    unknown_spans: VecDeque<Span>,
    /// For each process that has been woken, until when its slowness is the sampler's doing.
    waking_until_ns: FxHashMap<ProcessId, u64>,
    /// The newest spans between two turns.
    between_turns: VecDeque<Span>,
    /// For how long after each of those the programs' slowness is the sampler's doing.
    turn_waking_ns: u64,
}

impl TriggerDetector {
    /// `overdue_ns` is how far past its limit something that has not ended sets its rule off.
    pub fn new(rules: &[Rule], overdue_ns: u64) -> Self {
        let checkers = rules
            .iter()
            .map(|rule| RuleChecker::new(rule, overdue_ns))
            .collect();
        TriggerDetector {
            checkers,
            ..TriggerDetector::default()
        }
    }

    /// The rules that have had nothing to judge, and so may be misspelt.
    pub fn unmatched_rules(&self) -> Vec<String> {
        let unmatched = self.checkers.iter().filter(|checker| !checker.has_matched);
        unmatched.map(|checker| checker.rule_text.clone()).collect()
    }

    pub fn check_events(&mut self, batch: &Batch, metadata: &Metadata) -> Vec<Trigger<String>> {
        let mut triggers = Vec::new();
        for checker in &mut self.checkers {
            triggers.extend(checker.check_events(batch, metadata, &self.metrics));
        }
        triggers.retain(|trigger| self.is_credible(trigger));
        triggers
    }

    /// Checks a record, which `watermarks` must have observed already.
    pub fn check_record(
        &mut self,
        record: &Record,
        watermarks: &Watermarks,
    ) -> Vec<Trigger<String>> {
        let mut triggers = Vec::new();
        match record {
            Record::Metric(metric) => {
                self.metrics.insert(metric.id, metric.clone());
            }
            Record::Process(process) => {
                if process.cuda_since_ns.is_some() {
                    self.cuda_processes.insert(process.id, process.clone());
                }
            }
            Record::Hole(hole) => self.add_hole(hole),
            Record::Checkpoint(_) => {
                for checker in &mut self.checkers {
                    triggers.extend(checker.check_complete_time(watermarks));
                }
            }
            Record::ProcessEnd(end) => triggers.extend(self.check_process_end(end)),
            Record::Holdings(holdings) => triggers.extend(self.check_holdings(holdings)),
            Record::Exit(exit) => triggers.extend(check_exit(exit)),
            Record::Header(header) => {
                self.turn_waking_ns = WAKING_NS.min(header.turn_ns / WAKING_PARTS_OF_TURN)
            }
            Record::Name(_)
            | Record::Shape(_)
            | Record::Stack(_)
            | Record::Device(_)
            | Record::Thread(_)
            | Record::Note(_)
            | Record::End(_)
            | Record::Trigger(_)
            | Record::Cut(_)
            | Record::Outline(_)
            | Record::Output(_)
            | Record::Totals(_)
            | Record::Stalls(_)
            | Record::Counter(_)
            | Record::Counts(_) => {}
        }
        triggers.retain(|trigger| self.is_credible(trigger));
        triggers
    }

    fn add_hole(&mut self, hole: &Hole) {
        if hole.is_pause_in_recording() {
            remember(
                &mut self.between_turns,
                Span::new(hole.start_ns, hole.end_ns),
            );
        }
        if hole.process == ProcessId::NODE {
            return;
        }
        let cuda_since_ns = self
            .cuda_processes
            .get(&hole.process)
            .and_then(|process| process.cuda_since_ns);
        if hole.cause == HoleCause::NOT_RECORDED && cuda_since_ns == Some(hole.start_ns) {
            self.waking_until_ns
                .insert(hole.process, hole.end_ns + WAKING_NS);
        }
        if hole.events > 0 {
            // The end of any range may be among the lost events.
            for checker in &mut self.checkers {
                checker.forget_open_ranges(hole.process);
            }
        }
        remember(
            &mut self.unknown_spans,
            Span::new(hole.start_ns, hole.end_ns),
        );
    }

    /// Returns a trigger if the table is that of a request for memory that failed.
    fn check_holdings(&self, holdings: &Holdings) -> Option<Trigger<String>> {
        let refusal = holdings.refusal?;
        let process = self.cuda_processes.get(&holdings.process)?;
        let mut subject = format!("{} (pid {}) ran out of memory", process.name, process.pid);
        // The driver tells neither the size of a request nor its GPU.
        if refusal.bytes > 0 {
            subject += &format!(" on GPU {}", holdings.device);
        }
        Some(Trigger {
            process: holdings.process,
            ..at_moment(TriggerKind::OUT_OF_MEMORY, holdings.time_ns, subject)
        })
    }

    /// Forgets a process, and returns a trigger if it has crashed.
    fn check_process_end(&mut self, end: &ProcessEnd) -> Option<Trigger<String>> {
        self.waking_until_ns.remove(&end.process);
        for checker in &mut self.checkers {
            checker.forget_process(end.process);
        }
        let process = self.cuda_processes.remove(&end.process)?;
        // A GPU that a program has left is not waiting for it, so no gap counts across this moment.
        remember(&mut self.unknown_spans, Span::new(end.time_ns, end.time_ns));

        if end.flushed || end.on_purpose {
            return None;
        }
        let subject = format!(
            "{} (pid {}) ended without a normal exit",
            process.name, process.pid
        );
        Some(Trigger {
            process: end.process,
            ..at_moment(TriggerKind::CRASH, end.time_ns, subject)
        })
    }

    /// Whether a trigger is the program's doing, and not that of the sampler or of missing records.
    fn is_credible(&self, trigger: &Trigger<String>) -> bool {
        let span = Span::new(trigger.start_ns, trigger.end_ns);
        match trigger.kind {
            TriggerKind::RANGE => !self.is_due_to_waking(trigger) && !self.is_due_to_turns(span),
            TriggerKind::PERIOD | TriggerKind::GAP => {
                let is_known = !self
                    .unknown_spans
                    .iter()
                    .any(|unknown| unknown.falls_in(span));
                is_known && !self.is_due_to_waking(trigger) && !self.is_due_to_turns(span)
            }
            _ => true,
        }
    }

    /// Whether a span has time between two turns in it, or the waking that follows.
    fn is_due_to_turns(&self, span: Span) -> bool {
        self.between_turns
            .iter()
            .any(|pause| Span::new(pause.start, pause.end + self.turn_waking_ns).falls_in(span))
    }

    fn is_due_to_waking(&self, trigger: &Trigger<String>) -> bool {
        self.waking_until_ns.iter().any(|(&process, &until_ns)| {
            let is_concerned = trigger.kind == TriggerKind::GAP || process == trigger.process;
            is_concerned && trigger.start_ns < until_ns
        })
    }
}

/// Adds a span to the newest ones, joined to one that it continues.
fn remember(spans: &mut VecDeque<Span>, span: Span) {
    if let Some(earlier) = spans.iter_mut().rfind(|earlier| earlier.end == span.start) {
        earlier.end = span.end;
        return;
    }
    if spans.len() >= MAX_HOLES {
        spans.pop_front();
    }
    spans.push_back(span);
}

/// Returns a trigger if the command has failed. Being told to end is no failure, whether the
/// program dies of the signal or reports it as shells do.
fn check_exit(exit: &Exit) -> Option<Trigger<String>> {
    let subject = if exit.signal != 0 {
        if REQUESTS_TO_END.contains(&exit.signal.into()) {
            return None;
        }
        format!("the command was ended by signal {}", exit.signal)
    } else {
        if exit.status == 0 || REQUESTS_TO_END.contains(&(i32::from(exit.status) - 128)) {
            return None;
        }
        format!("the command exited with status {}", exit.status)
    };
    Some(at_moment(TriggerKind::CRASH, exit.time_ns, subject))
}
