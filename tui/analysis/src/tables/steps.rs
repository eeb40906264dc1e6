//! Each step of a program, with the duration that the summary's figures are made of.

use std::sync::Arc;

use trace::{Item, Span, Stack, Step, StepKind, StepSource};
use wire::{DeviceId, Kind, ProcessId};

use crate::analysis::Analysis;
use crate::code::words;
use crate::table::Column;

/// One step.
pub struct StepRow {
    /// The process, if the step is a range.
    pub process: Option<ProcessId>,
    span: Span,
    /// What is known of a step that was found from the launches.
    found: Option<FoundStep>,
}

struct FoundStep {
    step: Step,
    device: DeviceId,
    stack: Option<Arc<Stack>>,
}

impl StepRow {
    /// Makes the row of an event, if that is one of the ranges that are the steps.
    #[inline]
    pub fn of_range(analysis: &Analysis, item: &Item) -> Option<StepRow> {
        if item.event.kind != Kind::Range {
            return None;
        }
        let name = analysis.totals.ranges.group(item.name);
        (analysis.steps.as_ref()?.source == StepSource::Range(name)).then(|| StepRow {
            process: Some(item.process),
            span: item.span(),
            found: None,
        })
    }

    /// Makes the rows of the steps that were found from the launches. One that a pause between turns
    /// has cut is left out.
    pub fn of_launches(analysis: &Analysis) -> impl Iterator<Item = StepRow> {
        let list = analysis.steps.iter().flat_map(|steps| &steps.list);
        list.flat_map(|list| {
            let whole = list.steps.iter().filter(|step| !step.is_cut);
            whole.map(|&step| StepRow {
                process: None,
                span: step.span,
                found: Some(FoundStep {
                    step,
                    device: list.device,
                    stack: step.stack.map(|stack| analysis.names.stack(stack).clone()),
                }),
            })
        })
    }

    fn step(&self) -> Option<&Step> {
        Some(&self.found.as_ref()?.step)
    }

    fn kind(&self) -> &'static str {
        self.step().map_or(StepKind::Main, |step| step.kind).name()
    }

    fn stack(&self) -> Option<&Stack> {
        self.found.as_ref()?.stack.as_deref()
    }
}

/// Lists the columns of the table.
pub fn columns(analysis: &Analysis) -> Vec<Column<StepRow>> {
    type C = Column<StepRow>;
    let steps = analysis.steps.as_ref();
    let steady_ns = steps.map_or(0, |steps| steps.steady.start);
    let range = match steps.map(|steps| steps.source) {
        Some(StepSource::Range(name)) => Some(analysis.names.raw(name).to_owned()),
        Some(StepSource::Work | StepSource::Graph) | None => None,
    };

    let mut columns = vec![
        C::time("start_ns", "start", |row| row.span.start),
        C::duration("duration_ns", "duration", |row| row.span.duration()),
        C::text("kind", "kind", |row| row.kind()),
        C::text("phase", "phase", move |row| {
            if row.span.start < steady_ns {
                "start-up"
            } else {
                "steady"
            }
        }),
        C::optional_text("range", "range", move |_| Some(range.clone()?.into())),
        C::id("process", "process", |row| Some(row.process?.0)),
        C::id("device", "GPU", |row| Some(row.found.as_ref()?.device.0)),
        C::duration("latency_ns", "latency", |row| {
            Some(row.step()?.latency.duration())
        }),
        C::count("launches", "launches", |row| {
            Some(u64::from(row.step()?.launches))
        }),
        C::id("request", "request", |row| row.step()?.request),
    ];
    columns.extend(words::location_columns(true, StepRow::stack));
    columns
}
