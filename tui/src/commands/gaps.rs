//! `gptui gaps`.

use anyhow::Result;
use trace::{ByCause, Cause, NameId, Total};

use crate::cli::Report;
use crate::output::{Column, Format, Value};
use crate::tables::gaps::{longest, repeating};
use crate::{describe, say, units};

const TABLE_ROWS: usize = 20;
const MAX_ROWS: usize = 1_000_000;

const CAUSE_COLUMNS: [Column; 5] =
    [("cause", "cause"), ("host_ns", ""), ("launch_ns", ""), ("profiler_ns", ""), ("unknown_ns", "")];

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    report: Report,
    /// Sum up the gaps between the same two kernels
    #[arg(long)]
    repeating: bool,
    /// At most this many rows [default: 20 in a table, else 1000000]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

fn cause_values(causes: &ByCause) -> impl Iterator<Item = Value<'static>> {
    [Value::text(causes.largest().name())].into_iter().chain(Cause::ALL.map(|cause| Value::Duration(causes[cause])))
}

pub fn run(options: &Options) -> Result<()> {
    let (view, window) = options.report.open()?;
    let limit = options.limit.unwrap_or(if options.report.format == Format::Table { TABLE_ROWS } else { MAX_ROWS });
    let totals = view.totals_with_gaps(window, if options.repeating { 0 } else { limit });
    let names = view.names();
    let name = |name: Option<NameId>| Value::of(name, |name| Value::text(names.short(name)));

    let figures: &[Column] = match options.repeating {
        true => &[
            ("count", "count"),
            ("total_ns", "total"),
            ("mean_ns", "mean"),
            ("max_ns", "max"),
            ("start_ns", "longest at"),
        ],
        false => &[("start_ns", "start"), ("duration_ns", "duration")],
    };
    let mut rows = options
        .report
        .rows(&[&[("device", "GPU")], figures, &CAUSE_COLUMNS, &[("before", "before"), ("after", "after")]].concat())?;
    let mut push = |device: wire::DeviceId, figures: Vec<Value<'static>>, causes: &ByCause, (before, after)| {
        let row = [Value::id(device.0)].into_iter().chain(figures).chain(cause_values(causes));
        let mut row: Vec<Value<'_>> = row.collect();
        row.extend([name(before), name(after)]);
        rows.push(&row)
    };
    let count = if options.repeating {
        let pairs = repeating(&totals);
        for &(device, (before, after), pair) in pairs.iter().take(limit) {
            let tally = pair.durations;
            let mut figures = vec![Value::Count(tally.count), Value::Duration(tally.total_ns)];
            figures.extend([
                Value::of(tally.mean_ns(), Value::Duration),
                Value::Duration(tally.max_ns),
                Value::Time(pair.longest.start),
            ]);
            push(device, figures, &pair.causes, (Some(before), Some(after)))?;
        }
        pairs.len() as u64
    } else {
        for gap in longest(&totals).into_iter().take(limit) {
            let figures = vec![Value::Time(gap.span.start), Value::Duration(gap.span.duration())];
            push(gap.device, figures, &gap.causes, (gap.before, gap.after))?;
        }
        totals.devices.values().map(|device| device.gap_count).total()
    };
    super::finish(rows, &view, || {
        if totals.work.is_empty() { describe::why_empty(&view) } else { "no such gaps".into() }
    })?;
    if count > limit as u64 && options.limit.is_none() {
        say(&format!(
            "these are the first {} of {}; --limit gives more",
            units::count(limit as u64),
            units::count(count)
        ));
    }
    Ok(())
}
