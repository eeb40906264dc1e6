//! Holds a comparison to a limit.

use super::change::Change;
use super::measured::Category;
use super::table::ChangeTable;
use crate::table::Table;
use crate::units::duration;
use crate::{describe, text};

/// The most lines that are named beside a failure.
const MAX_LINES: usize = 3;

/// A line is named if it has grown by this share of the time of run B.
const MIN_GROWTH: f64 = 0.01;

/// Small things vary by far more than a limit between two runs of one program. So one fails only if
/// it also adds this part of the limit to the run's time.
const MIN_PART_OF_LIMIT: f64 = 0.1;

const MAX_NAME_COLUMNS: usize = 80;

/// Whether run B may take the place of run A.
pub enum Verdict {
    Passes,
    /// It has a line for each reason, and for the lines of code that have grown most.
    Fails(Vec<String>),
    /// The runs' pace cannot be compared, for this reason.
    Unknown(String),
}

impl ChangeTable<'_> {
    /// Fails if run B has crashed, or if anything that matters is over `limit_percent` slower.
    pub fn verdict(&self, limit_percent: f64) -> Verdict {
        let mut reasons = Vec::from_iter(self.crash());
        let mut has_compared_pace = false;
        for change in self.rows() {
            let Some(percent) = change.percent_for_limit() else {
                continue;
            };
            has_compared_pace |= change.category.tells_pace();
            if percent > limit_percent && change.added_percent() > limit_percent * MIN_PART_OF_LIMIT
            {
                let name = text::squeeze(change.name, MAX_NAME_COLUMNS);
                let kind = change.kind();
                reasons.push(format!(
                    "over the limit: {kind} {name} is {percent:.1}% slower"
                ));
            }
        }

        if !reasons.is_empty() {
            reasons.extend(self.grown_lines());
            Verdict::Fails(reasons)
        } else if has_compared_pace {
            Verdict::Passes
        } else {
            Verdict::Unknown(self.why_no_pace().into())
        }
    }

    /// Says how run B failed. Being stopped is no failure if A was too, as servers are, or if B had
    /// done as many steps by then.
    fn crash(&self) -> Option<String> {
        const SIGINT: u8 = 2;
        const SIGTERM: u8 = 15;
        let exit = self.b.failed_exit?;
        let shell_statuses = [SIGINT, SIGTERM].map(|signal| 128 + i64::from(signal));
        let was_stopped = [SIGINT, SIGTERM].contains(&exit.signal)
            || shell_statuses.contains(&i64::from(exit.status));
        let is_like_a = self
            .a
            .failed_exit
            .is_some_and(|of_a| of_a.signal == exit.signal && of_a.status == exit.status);
        let is_done = self.b.all_step_count >= self.a.all_step_count.max(Some(1));
        if was_stopped && (is_like_a || is_done) {
            return None;
        }
        Some(format!(
            "run B failed: the program {}",
            describe::exit(exit)
        ))
    }

    fn grown_lines(&self) -> Vec<String> {
        let growth_ns = |change: &Change| {
            let before_ns = change.a.ns.unwrap_or(0);
            change.b.ns.unwrap_or(0).saturating_sub(before_ns)
        };
        let mut lines: Vec<Change> = self
            .rows()
            .filter(|change| change.category == Category::Line)
            .filter(|change| {
                let part = growth_ns(change) as f64 / change.b.ns.unwrap_or(0).max(1) as f64;
                change
                    .b
                    .row
                    .is_some_and(|row| row.share * part >= MIN_GROWTH)
            })
            .collect();
        lines.sort_by_key(|change| std::cmp::Reverse(growth_ns(change)));
        let unit = if self.b.step_count().is_some() {
            " a step"
        } else {
            ""
        };
        let describe = |change: &Change| {
            let name = text::squeeze(change.name, MAX_NAME_COLUMNS);
            format!("{name} takes {} more{unit}", duration(growth_ns(change)))
        };
        lines.iter().take(MAX_LINES).map(describe).collect()
    }

    fn why_no_pace(&self) -> &'static str {
        match (self.a.has_pace(), self.b.has_pace()) {
            (true, true) => "the steps of the two runs hold different work",
            (true, false) => "no step repeats in run B, and it does other work than run A",
            (false, true) => "no step repeats in run A, and it does other work than run B",
            (false, false) => "no step repeats in either run, and they do not do the same work",
        }
    }
}
