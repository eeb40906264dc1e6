//! `gptui events`.

use anyhow::Result;
use trace::{Item, Names, View};
use wire::Kind;

use crate::cli::Report;
use crate::describe;
use crate::output::{Column, Value};

const COLUMNS: [Column; 19] = [
    ("kind", "kind"),
    ("start_ns", "start"),
    ("end_ns", ""),
    ("", "duration"),
    ("name", ""),
    ("pid", "pid"),
    ("device", "GPU"),
    ("stream", "stream"),
    ("thread", "thread"),
    ("correlation", "id"),
    ("process", ""),
    ("thread_name", ""),
    ("bytes", ""),
    ("status", ""),
    ("graph", ""),
    ("grid", ""),
    ("block", ""),
    ("domain", ""),
    ("", "name"),
];

pub fn run(report: &Report) -> Result<()> {
    let (view, window) = report.open()?;
    let mut rows = report.rows(&COLUMNS)?;
    view.for_each_event(window.span(), |items| {
        let names = view.names();
        items.iter().try_for_each(|item| rows.push(&row(&view, &names, item)))
    })?;
    super::finish(rows, &view, || describe::why_empty(&view))
}

fn row<'a>(view: &'a View, names: &'a Names, item: &'a Item) -> [Value<'a>; COLUMNS.len()] {
    let (event, facts, kind) = (item.event, view.facts(), item.event.kind);
    let (on_gpu, name) = (kind.is_gpu_work(), Value::text(describe::item(item, names)));
    let only = |wanted: bool, value: Value<'a>| if wanted { value } else { Value::Missing };
    let shape = (kind == Kind::Kernel).then(|| view.shape(event.op)).flatten();
    let domain = item.label.as_ref().map(|label| &label.domain).filter(|domain| !domain.is_empty());
    [
        Value::text(kind.name()),
        Value::Time(event.start),
        Value::Time(event.end),
        Value::Duration(event.duration()),
        name.clone(),
        Value::of(facts.pid(item.process), Value::id),
        only(on_gpu, Value::id(event.device.0)),
        only(on_gpu, Value::id(event.lane)),
        only(!on_gpu, Value::id(event.lane)),
        only(
            on_gpu || kind == Kind::Call || (kind == Kind::Overhead && event.correlation != 0),
            Value::id(event.correlation),
        ),
        Value::id(item.process.0),
        only(
            !on_gpu,
            Value::of(
                facts.threads.get(&trace::ThreadKey { process: item.process, thread: event.thread() }),
                Value::text,
            ),
        ),
        only(matches!(kind, Kind::Copy | Kind::Memset), Value::id(event.value)),
        only(kind == Kind::Call, Value::id(event.value)),
        only(matches!(kind, Kind::Kernel | Kind::Graph) && event.value > 0, Value::id(event.value)),
        Value::of(shape, |shape| Value::dimensions(shape.grid)),
        Value::of(shape, |shape| Value::dimensions(shape.block)),
        Value::of(domain, Value::text),
        name,
    ]
}
