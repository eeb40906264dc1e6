//! Writes the stacks of what is selected: briefly for under the timeline, and in full for a box.

use analysis::code::{GapShare, GapTime, words};
use analysis::source_files::SourceFiles;
use analysis::units::{self, percent, share};
use trace::{Cause, Names, Stack, StackEntry};
use wire::stack::EntryKind;

use super::canvas::INDENT;

/// The parts of a gap that are listed under the timeline.
const MAX_BRIEF_SHARES: usize = 3;

/// The parts of a gap that the box lists.
const MAX_FULL_SHARES: usize = 20;

/// Writes an entry with the text of its line if that is at hand, such as
/// `train.py:23 in step: gc.collect()`.
pub fn with_source(entry: &StackEntry, files: &SourceFiles) -> String {
    match files.line_of(entry) {
        Some(source) => format!("{}: {source}", words::entry(entry)),
        None => words::entry(entry),
    }
}

/// Writes a stack in one line, from the inside out. Of the entries that are not the user's, it keeps
/// the innermost, the NVTX ranges and those that the user's code called.
pub fn brief(stack: &Stack) -> String {
    let entries = stack.entries();
    let mut parts: Vec<String> = Vec::new();
    for (index, entry) in entries.iter().enumerate().rev() {
        let is_called_by_user = index > 0 && entries[index - 1].is_own;
        let is_end = parts.is_empty() || is_called_by_user;
        if entry.is_own || entry.kind == EntryKind::RANGE || (is_end && entry.function.is_empty()) {
            parts.push(words::entry(entry));
        } else if is_end {
            parts.push(entry.function.to_string());
        } else if parts.last().is_none_or(|last| last != "…") {
            parts.push("…".into());
        }
    }
    format!("stack: {}", parts.join(" ← "))
}

/// Lists every entry from the inside out, with the text of the user's lines. The location is marked.
pub fn full(stack: &Stack, files: &SourceFiles) -> Vec<String> {
    let mut lines = Vec::new();
    for (index, entry) in stack.entries().iter().enumerate().rev() {
        let mark = if index == stack.location_index() {
            '▸'
        } else {
            ' '
        };
        lines.push(format!("{mark} {}", words::entry_with_path(entry)));
        if entry.is_own {
            lines.extend(files.line_of(entry).map(|source| format!("      {source}")));
        }
    }
    lines
}

/// Says where the `host` time of one gap went.
pub struct GapText<'a> {
    pub time: GapTime,
    pub names: &'a Names,
    pub files: &'a SourceFiles,
}

impl GapText<'_> {
    /// Gives a line for each of the largest parts, and one for what has no stack.
    pub fn brief_shares(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for part in self.largest_shares(MAX_BRIEF_SHARES) {
            let mut line = format!("{INDENT}{}", self.describe(part));
            if let Some(stack) = &part.stack {
                line += &format!(" at {}", with_source(stack.location(), self.files));
            }
            lines.push(line);
        }
        if self.is_worth_a_line(self.time.unattributed_ns) {
            let percent = self.percent(self.time.unattributed_ns);
            lines.push(format!(
                "{INDENT}{percent} has no stack: no sample was taken in it"
            ));
        }
        lines
    }

    /// Writes the stack of the largest part in one line, if it has one.
    pub fn brief_stack(&self) -> Option<String> {
        Some(brief(self.time.shares.first()?.stack.as_ref()?))
    }

    /// Lists the parts, each with its whole stack.
    pub fn full(&self) -> Vec<String> {
        let mut lines = Vec::new();
        let shares = self.largest_shares(MAX_FULL_SHARES);
        for part in shares {
            lines.push(format!(
                "{}, {}",
                self.describe(part),
                units::duration(part.ns)
            ));
            if let Some(stack) = &part.stack {
                lines.extend(full(stack, self.files));
            }
        }
        if let Some(rest @ 1..) = self.time.shares.len().checked_sub(shares.len()) {
            lines.push(format!(
                "and {}",
                units::counted(rest as u64, "smaller part")
            ));
        }
        lines
    }

    /// Gives the largest part, and the next ones that are worth a line, up to `max_count` in all.
    fn largest_shares(&self, max_count: usize) -> &[GapShare] {
        let shares = &self.time.shares;
        let count = shares.partition_point(|part| self.is_worth_a_line(part.ns));
        &shares[..count.clamp(1, max_count).min(shares.len())]
    }

    fn is_worth_a_line(&self, ns: u64) -> bool {
        ns > self.time.causes[Cause::Host] / 100
    }

    fn percent(&self, ns: u64) -> String {
        percent(share(ns, self.time.causes[Cause::Host]))
    }

    /// Writes a part without its place, such as `98% collecting garbage (40 samples)`.
    fn describe(&self, part: &GapShare) -> String {
        let doing = words::doing(part.doing, part.role, part.stack.as_deref(), self.names);
        let text = format!("{} {doing}", self.percent(part.ns));
        match part.samples {
            0 => text,
            samples => format!("{text} ({})", units::counted(samples, "sample")),
        }
    }
}
