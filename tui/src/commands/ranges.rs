//! `gptui ranges`.

use anyhow::Result;
use trace::Job;

use crate::cli::Report;
use crate::output::Value;
use crate::tables::ranges::{NO_RANGES, Rows, step_row};
use crate::units;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    report: Report,
    /// List the slowest instances of each range
    #[arg(long)]
    slowest: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let (view, window) = options.report.open()?;
    let totals = view.totals(window);
    let frames = view.steps(&totals, &Job::default());
    let step = frames.and_then(|frames| step_row(&view, &totals, &frames, &Job::default()));
    let table = Rows::new(&view, &totals, step);
    let ranges = (0..table.len()).map(|index| table.get(&totals, index));
    let mut rows;
    if options.slowest {
        rows = options.report.rows(&[
            ("name", ""),
            ("start_ns", "start"),
            ("duration_ns", "duration"),
            ("text", "name"),
        ])?;
        for range in ranges {
            for (span, text) in &range.slowest {
                let name = Value::text(&range.name);
                rows.push(&[name, Value::Time(span.start), Value::Duration(span.duration()), Value::text(text)])?;
            }
        }
    } else {
        let energy = if table.has_energy { "energy each" } else { "" };
        let times = [
            ("total_ns", "total"),
            ("median_ns", "median"),
            ("p99_ns", "p99"),
            ("max_ns", "max"),
            ("gpu_ns", "GPU time"),
        ];
        let last = [("energy_j", energy), ("energy_sensor", ""), ("", "name")];
        rows = options.report.rows(&[&[("name", ""), ("count", "count")][..], &times, &last].concat())?;
        for range in ranges {
            let name = &range.name;
            let energy = &range.energy;
            let mut row = vec![Value::text(name), Value::Count(range.durations.count())];
            row.extend(range.times().map(|ns| Value::of(ns, Value::Duration)));
            row.push(Value::of(energy.as_ref(), |(joules, _)| Value::Real(*joules, units::energy)));
            row.extend([Value::of(energy.as_ref(), |(_, sensors)| Value::text(sensors)), Value::text(name)]);
            rows.push(&row)?;
        }
    }
    super::finish(rows, &view, || NO_RANGES.into())
}
