//! The summary for programs.

use std::io::{self, Write};

use serde_json::{Value as Json, json};
use trace::{Cause, DeviceTotals, Item, StepSource};
use wire::Kind;

use crate::analysis::Analysis;
use crate::describe;
use crate::output::{Format, Rows, Value};

const RUN_FIELDS: [&str; 8] =
    ["complete", "duration_ns", "kernels", "copies", "memsets", "lost_events", "damaged_frames", "notes"];
const DEVICE_FIELDS: [&str; 9] =
    ["device", "name", "busy_ns", "idle_ns", "host_ns", "launch_ns", "profiler_ns", "unknown_ns", "communication_ns"];

/// All fields but the `host_activities` of devices, which [`super::json`] adds as it writes.
pub fn json(analysis: &Analysis) -> Json {
    let Analysis { view, totals, names, .. } = analysis;
    let (facts, holes) = (view.facts(), view.holes());
    let mut notes: Vec<String> = analysis.notes().into_iter().map(|(_, text)| text).collect();
    notes.extend(totals.work.is_empty().then(|| describe::why_empty(view)));
    let known = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
    let event = |item: &Item| json!({"name": names.short(item.name), "start_ns": item.event.start, "pid": facts.pid(item.process)});
    let is_inside = |hole: &&wire::record::Hole| hole.start_ns <= totals.span.end && hole.end_ns >= totals.span.start;
    json!({
        "complete": facts.is_complete(),
        "duration_ns": totals.span.duration(),
        "kernels": totals.count(Kind::Kernel),
        "copies": totals.count(Kind::Copy),
        "memsets": totals.count(Kind::Memset),
        "lost_events": holes.iter().filter(is_inside).fold(0u64, |sum, hole| sum.saturating_add(hole.events)),
        "damaged_frames": view.health().damaged_frames,
        "notes": notes,
        "devices": Json::from_iter(totals.devices.iter().map(|(&id, totals)| device(analysis, id, totals))),
        "findings": Json::from_iter(analysis.findings.iter().map(|finding| json!({
            "kind": finding.kind,
            "text": finding.text,
            "next_step": finding.next_step,
            "start_ns": finding.moment.map(|moment| moment.start),
            "end_ns": finding.moment.map(|moment| moment.end),
        }))),
        "frames": analysis.frames.as_ref().map(|frames| json!({
            "range": if let StepSource::Range(name) = frames.source { Some(names.short(name)) } else { None },
            "count": frames.durations.count(),
            "median_ns": frames.durations.median(),
            "p99_ns": frames.durations.percentile(99),
            "max_ns": frames.durations.percentile(100),
            "steady_start_ns": frames.steady.start,
            "steady_end_ns": frames.steady.end,
        })),
        "start_ns": totals.span.start,
        "end_ns": totals.span.end,
        "command": known(&facts.header.command),
        "host": known(&facts.header.host),
        "board": known(&facts.header.board),
        "driver": known(&facts.header.driver),
        "exit": facts.exit.map(|exit| json!({
            "status": (exit.signal == 0).then_some(exit.status),
            "signal": (exit.signal != 0).then_some(exit.signal),
        })),
        "sensors": super::sensors::json(analysis),
        "failed_calls": totals.failed_calls,
        "first_failing_call": totals.first_failure.as_ref().map(|call| {
            let mut fields = event(call);
            (fields["status"], fields["error"]) = (call.event.value.into(), describe::cuda_error(call.event.value).into());
            fields
        }),
        "last_kernel": totals.last_kernel.as_ref().map(event),
        "processes": Json::from_iter(facts.processes.values().map(|process| json!({
            "process": process.id,
            "pid": process.pid,
            "name": process.name,
            "cupti": known(&process.cupti),
        }))),
        "unknown": Json::from_iter(holes.iter().filter(is_inside).map(|hole| json!({
            "start_ns": hole.start_ns,
            "end_ns": hole.end_ns,
            "cause": describe::hole_cause(hole.cause),
            // A link loses nothing that it reduces. Elsewhere, 0 means that nobody could count.
            "events": (hole.events > 0 || hole.cause.is_reduction()).then_some(hole.events),
            "pid": facts.pid(hole.process),
        }))),
    })
}

fn device(analysis: &Analysis, id: wire::DeviceId, totals: &DeviceTotals) -> Json {
    let causes = &totals.idle.causes;
    json!({
        "device": id,
        "name": analysis.view.facts().devices.get(&id).map(|device| &device.name),
        "start_ns": totals.window.start,
        "end_ns": totals.window.end,
        "busy_ns": totals.busy_ns,
        "idle_ns": causes.total_ns(),
        "host_ns": causes[Cause::Host],
        "launch_ns": causes[Cause::Launch],
        "profiler_ns": causes[Cause::Profiler],
        "unknown_ns": causes[Cause::Unknown],
        "communication_ns": totals.communication_ns,
    })
}

/// A row for each device, or one if there is none, with the run's fields repeated.
pub fn write_csv(out: impl Write, analysis: &Analysis) -> io::Result<()> {
    let summary = json(analysis);
    let value = |field: &Json| match field {
        Json::Null => Value::Missing,
        Json::String(text) => Value::text(text.clone()),
        Json::Array(texts) => Value::text(texts.iter().filter_map(Json::as_str).collect::<Vec<_>>().join(" | ")),
        _ => field.as_u64().map_or_else(|| Value::text(field.to_string()), Value::Count),
    };
    let columns: Vec<_> = RUN_FIELDS.iter().chain(&DEVICE_FIELDS).map(|&name| (name, name)).collect();
    let mut rows = Rows::new(out, Format::Csv, &columns)?;
    for device in (0..analysis.totals.devices.len().max(1)).map(|index| &summary["devices"][index]) {
        let fields =
            RUN_FIELDS.iter().map(|&name| &summary[name]).chain(DEVICE_FIELDS.iter().map(|&name| &device[name]));
        rows.push(&fields.map(value).collect::<Vec<_>>())?;
    }
    rows.finish().map(drop)
}
