//! `gptui metrics`.

use anyhow::Result;
use wire::codes::Scope;

use crate::cli::Report;
use crate::output::{Column, Value};

const COLUMNS: [Column; 6] =
    [("time_ns", "time"), ("name", "name"), ("value", "value"), ("unit", "unit"), ("pid", "pid"), ("thread", "thread")];

pub fn run(report: &Report) -> Result<()> {
    let (view, window) = report.open()?;
    let (facts, mut rows) = (view.facts(), report.rows(&COLUMNS)?);
    view.for_each_sample(window.span(), |process, sample| {
        let metric = facts.metrics.get(&sample.metric());
        let (pid, thread) = match metric.map(|metric| metric.scope) {
            Some(Scope::PER_PID) => (Some(sample.lane), None),
            Some(Scope::PER_THREAD) => (facts.pid(process), Some(sample.lane)),
            _ => (facts.pid(process), None),
        };
        rows.push(&[
            Value::Time(sample.start),
            metric.map_or_else(|| Value::text(format!("metric #{}", sample.op)), |metric| Value::text(&metric.name)),
            // Without its description, a sample's scale is not known.
            Value::of(metric.and(facts.reading(sample)), |value| Value::Real(value, |value| value.to_string())),
            Value::of(metric, |metric| Value::text(&metric.unit)),
            Value::of(pid, Value::id),
            Value::of(thread, Value::id),
        ])
    })?;
    super::finish(rows, &view, || "no sensor was sampled in this time".into())
}
