//! `gptui kernels`.

use anyhow::Result;
use wire::Kind;

use crate::cli::Report;
use crate::counters::{Counters, report};
use crate::output::{Format, Value};
use crate::tables::kernels::{By, Row, bandwidth};
use crate::{describe, units};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    report: Report,
    /// Give each name a row for every one of these
    #[arg(long, value_enum, default_value_t)]
    by: By,
    /// List copies and memsets, with their bandwidth, in place of kernels
    #[arg(long)]
    copies: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let (view, window) = options.report.open()?;
    let totals = view.totals(window);
    let groups = options.by.rows(&view, &totals, |kind| matches!(kind, Kind::Copy | Kind::Memset) == options.copies);
    let names = view.names();

    let mut columns =
        vec![("name", ""), ("raw_name", ""), ("share_percent", "share"), ("count", "count"), ("total_ns", "total")];
    columns.extend([("min_ns", "min"), ("median_ns", "median"), ("p99_ns", "p99"), ("max_ns", "max")]);
    columns.extend([("bytes", "bytes"), ("bytes_per_second", "bandwidth")].into_iter().filter(|_| options.copies));
    columns.extend(Some((options.by.title(), options.by.title())).filter(|_| options.by != By::Name));
    let counters = (!options.copies).then(|| Counters::new(&view, totals.span, &trace::Job::default()));
    columns.extend(counters.iter().flat_map(|counters| report::columns(counters, options.by)));
    columns.push(("", "name"));
    let mut rows = options.report.rows(&columns)?;
    for index in 0..groups.len() {
        let Row { name, part, ref work } = groups.get(index);
        let (durations, tally) = (&work.durations, work.durations.tally());
        let mut row = vec![Value::text(names.short(name)), Value::text(names.raw(name))];
        row.extend([Value::Share(units::share(tally.total_ns, groups.total_ns)), Value::Count(tally.count)]);
        let times = [
            Some(tally.total_ns),
            Some(tally.min_ns),
            durations.median(),
            durations.percentile(99),
            Some(tally.max_ns),
        ];
        row.extend(times.map(|ns| Value::of(ns, Value::Duration)));
        if options.copies {
            row.extend([
                Value::Bytes(work.bytes),
                Value::of(bandwidth(work), |rate| Value::Real(rate, units::bandwidth)),
            ]);
        }
        row.extend((options.by != By::Name).then(|| part.value(&view, &names)));
        if let Some(counters) = &counters {
            row.extend(report::values(&counters.usage(part, groups.details(&totals, index))));
        }
        row.push(Value::text(names.short(name)));
        rows.push(&row)?;
    }
    super::finish(rows, &view, || match (totals.work.is_empty(), options.copies) {
        (true, _) => describe::why_empty(&view),
        (false, true) => "there are no copies or memsets".into(),
        (false, false) => "there are no kernels, only copies; list those with --copies".into(),
    })?;
    let counters = counters.filter(|it| it.were_asked_for() && options.report.format == Format::Table);
    counters.map_or(Ok(()), |counters| report::explain(&counters, &names, &totals, &groups))
}
