//! `gptui diff`.
//!
//! Runs differ in length and in start-up, so totals would mislead. The steady state stands for a run that has one, and
//! all is compared by medians or by the step.

mod change;
mod measure;
mod variants;

use std::process::ExitCode;

use anyhow::Result;

use crate::output::{self, Column, Format, Rows, Value};
use crate::window::Bounds;
use crate::{counters, say, text, units};
use change::Change;
use measure::{Run, Subject};

/// Only what takes this share of its run, and ran this often in both, can fail the limit. Less is noise.
const GATE: (f64, u64) = (0.01, 3);

const TABLE_ROWS: usize = 30;

const COLUMNS: [Column; 13] = [
    ("kind", "kind"),
    ("name", ""),
    ("raw_name", ""),
    ("a_count", "count A"),
    ("b_count", "count B"),
    ("a_ns", "A"),
    ("b_ns", "B"),
    ("change_percent", "change"),
    ("share_percent", "share"),
    ("a_per_step", "a step A"),
    ("b_per_step", "a step B"),
    ("counters", "counters"),
    ("", "name"),
];

#[derive(clap::Args)]
pub struct Options {
    /// The trace to compare against
    a: std::path::PathBuf,
    /// The new trace
    b: std::path::PathBuf,
    /// Exit with status 1 if the step, or a kernel, copy or range that matters, is more than this much slower in B
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    fail_over: Option<f64>,
    #[command(flatten)]
    bounds: Bounds,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

fn parse_percent(text: &str) -> Result<f64, String> {
    let percent =
        text.trim_end_matches('%').parse().ok().filter(|percent: &f64| percent.is_finite() && *percent >= 0.0);
    percent.ok_or_else(|| "give a number from 0 up, such as 5".into())
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let (a, b) = (Run::measure(&options.a, &options.bounds)?, Run::measure(&options.b, &options.bounds)?);
    let changes = change::all(&a, &b);
    let change_count = changes.len();

    let has_counters = |run: &Run| run.rows.iter().any(|measured| !measured.counters().readings.is_empty());
    let is_shown = |title| match title {
        "counters" => has_counters(&a) && has_counters(&b),
        "a step A" | "a step B" => a.has_frames() || b.has_frames(),
        _ => true,
    };
    let columns = COLUMNS.map(|(name, title)| (name, if is_shown(title) { title } else { "" }));
    let (mut rows, mut failures, mut compared) =
        (Rows::new(output::stdout(), options.format, &columns)?, Vec::new(), 0);
    for (index, Change { subject, raw_name, short_name: name, sides, times, percent: change, share, is_per_step }) in
        changes.enumerate()
    {
        let kind = subject.kind();
        let counts = sides.map(|side| side.map_or(0, |side| side.count));
        // Faster kernels leave more idle time, which is no fault.
        let matters = subject != Subject::StepPart && share >= GATE.0 && counts.iter().all(|&count| count >= GATE.1);
        if let Some(change) = change.filter(|_| matters) {
            compared += 1;
            failures.extend(options.fail_over.filter(|&limit| change > limit).map(|_| (kind, name, change)));
        }
        let mut row = vec![Value::text(kind), Value::text(name), Value::text(raw_name)];
        row.extend(counts.map(Value::Count).into_iter().chain(times.map(|ns| Value::of(ns, Value::Duration))));
        row.push(Value::of(change, |it| Value::Real((it * 1e3).round() / 1e3, |it| format!("{it:+.1}%"))));
        row.push(Value::Share(share));
        for (side, run) in sides.into_iter().zip([&a, &b]) {
            let never = (run.has_frames() && !subject.is_step()).then_some(0.0);
            row.push(Value::of(side.map_or(never, |side| run.per_step(side)), |it| Value::Real(it, units::figure)));
        }
        row.push(Value::of(sides[0].zip(sides[1]), |(a, b)| counters::compare(a.counters(), b.counters())));
        row.push(Value::text(if is_per_step { format!("{name}, time a step") } else { name.to_owned() }));
        if options.format != Format::Table || index < TABLE_ROWS {
            // A reader that has seen enough must not turn a failed limit into success.
            rows.push(&row).or_else(ignore_closed_pipe)?;
        }
    }
    rows.finish().map(drop).or_else(ignore_closed_pipe)?;
    if options.format == Format::Table && change_count > TABLE_ROWS {
        say(&format!("these are the {TABLE_ROWS} largest changes of {change_count}; --format csv gives all"));
    }
    if options.fail_over.is_some() && compared == 0 {
        anyhow::bail!(
            "the traces share no step, kernel or range that ran {} times or more, so the limit cannot be checked",
            GATE.1
        );
    }
    for (kind, name, change) in &failures {
        say(&format!("over the limit: {kind} {} is {change:.1}% slower", text::squeeze(name, 80)));
    }
    Ok(if failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn ignore_closed_pipe(error: std::io::Error) -> std::io::Result<()> {
    if error.kind() == std::io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) }
}
