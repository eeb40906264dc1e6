//! Gathers all that is worked out about one window, for the summary and for the screens.

use std::sync::Arc;

use trace::{Job, Names, Span, Steps, Totals, View, Window};
use wire::codes::Level;

use crate::counters::Counters;
use crate::describe::{self, Note};
use crate::findings::{self, Company, Finding};
use crate::ranks::{Effort, Ranks};
use crate::session::Recording;
use crate::steps::{Latencies, Phase};
use crate::tables::ranges::RangeRow;
use crate::turns;

/// The sums, steps, counters and findings of one window of a trace.
pub struct Analysis {
    pub view: View,
    pub names: Arc<Names>,
    pub totals: Arc<Totals>,
    /// The totals after start-up. They are kept only to rank lines, so only of a trace with stacks.
    pub steady_totals: Option<Totals>,
    /// The turns of the program's loop, if it has one.
    pub steps: Option<Steps>,
    pub latencies: Latencies,
    pub counters: Arc<Counters>,
    /// The row of the steps in the table of ranges, if they are not a range. Only
    /// [`Self::for_screens`] fills it.
    pub step_row: Option<RangeRow>,
    /// The comparison of the trace's processes, with each other and with those of other recordings.
    pub ranks: Arc<Ranks>,
    /// The findings, with the most important first.
    pub findings: Vec<Finding>,
    /// What else the reader should know of the findings.
    finding_notes: Vec<String>,
}

impl Analysis {
    /// Analyses a window. Returns `None` if the job was cancelled.
    pub fn new(view: &View, window: Window, job: &Job) -> Option<Analysis> {
        Analysis::with_deadline(view, window, None, job)
    }

    /// Analyses a window like [`new`](Self::new), and holds its steps to a deadline if one is given.
    pub fn with_deadline(
        view: &View,
        window: Window,
        deadline_ns: Option<u64>,
        job: &Job,
    ) -> Option<Analysis> {
        let whole = Phase::of_window(view, window, job)?;
        let alone = Recording::alone(String::new(), view.clone());
        let recordings = std::slice::from_ref(&alone);
        let ranks = Ranks::with_phase(recordings, window, Some(&whole), Effort::Bounded, job)?;
        let notes = ranks.notes();
        let mut analysis = Analysis::of_phase(&alone, Arc::new(ranks), whole, deadline_ns, job)?;
        analysis.finding_notes.extend(notes);
        Some(analysis)
    }

    /// Analyses one of several recordings, whose `ranks` have been compared in the same window.
    pub fn among(
        recording: &Recording,
        ranks: Arc<Ranks>,
        window: Window,
        deadline_ns: Option<u64>,
        job: &Job,
    ) -> Option<Analysis> {
        let whole = Phase::of_window(&recording.view, window, job)?;
        Analysis::of_phase(recording, ranks, whole, deadline_ns, job)
    }

    fn of_phase(
        recording: &Recording,
        ranks: Arc<Ranks>,
        whole: Phase,
        deadline_ns: Option<u64>,
        job: &Job,
    ) -> Option<Analysis> {
        let view = &recording.view;
        let company = Company::new(&ranks, recording.position);
        let latencies = Latencies::new(view, &whole, deadline_ns, job);
        let Phase { totals, steps } = whole;
        let counters = Counters::new(view, totals.span, job);
        let findings = findings::find(
            view,
            &totals,
            steps.as_ref(),
            &latencies,
            &counters,
            company,
            job,
        );
        if job.is_cancelled() {
            return None;
        }
        Some(Analysis {
            view: view.clone(),
            // Unpacking blocks can add names, so they are taken last.
            names: view.names(),
            totals: Arc::new(totals),
            steady_totals: findings.steady.filter(|_| view.has_stacks()),
            steps,
            latencies,
            counters: Arc::new(counters),
            step_row: None,
            ranks,
            findings: findings.all,
            finding_notes: findings.notes,
        })
    }

    /// Adds what only the screens show. Returns `None` if the job was cancelled.
    pub fn for_screens(mut self, job: &Job) -> Option<Analysis> {
        if let Some(steps) = &self.steps {
            self.step_row = RangeRow::of_steps(&self.view, &self.totals, steps, job);
        }
        if job.is_cancelled() { None } else { Some(self) }
    }

    /// Lists what the reader should know before trusting the figures.
    pub fn notes(&self) -> Vec<Note> {
        let mut notes = describe::notes(&self.view);
        notes.extend(turns::note(&self.view, self.totals.span).map(|text| Note {
            level: Level::INFO,
            text,
        }));
        if !self.totals.has_launches && !self.totals.lacks_calls && !self.totals.work.is_empty() {
            let text = "no launch calls are in the trace here, so idle time has no cause and \
                ranges have no GPU time";
            notes.push(Note {
                level: Level::INFO,
                text: text.into(),
            });
        }
        notes.extend(self.finding_notes.iter().map(|text| Note {
            level: Level::INFO,
            text: text.clone(),
        }));
        notes
    }

    /// The time of the step at `time`, from its first call to the end of its last work.
    pub fn step_at(&self, time: u64, job: &Job) -> Option<Span> {
        let steps = self.steps.as_ref()?;
        let around = Span::new(time, time + 1).widen(steps.durations.percentile(100)?);
        let list = self.view.list_steps(steps, around, &self.totals, job)?;
        let begun = list.steps.iter().filter(|step| step.latency.start <= time);
        // A host that is ahead of its GPU has begun later steps too.
        let mut open = begun.filter(|step| time < step.span.end.max(step.latency.end));
        Some(open.next()?.latency)
    }

    /// Whether one of the findings is of this kind.
    pub fn has_finding(&self, kind: &str) -> bool {
        self.findings.iter().any(|finding| finding.kind == kind)
    }
}
