//! Puts what a trace holds into words, the same on screens and in reports. Nothing here is inert yet.

use std::collections::BTreeMap;

use trace::{Cause, Facts, Idle, Item, MissingParts, Names, StepSource, Steps, Totals, View};
use wire::codes::{CallClass, HoleCause, Level};
use wire::record::{Exit, Shape};

use crate::text;
use crate::units::{self, counted, duration, percent, share};

/// A name within a sentence.
pub fn quoted(name: &str) -> String {
    format!("\"{}\"", text::squeeze(name, 60))
}

/// A range's or mark's own text, or else the event's short name.
pub fn item<'a>(item: &'a Item, names: &'a Names) -> &'a str {
    item.label.as_ref().map_or_else(|| names.short(item.name), |label| &label.text)
}

pub fn dimensions(sizes: [u32; 3]) -> String {
    let used = sizes.iter().rposition(|&size| size != 1).unwrap_or(0);
    sizes[..=used].iter().map(u32::to_string).collect::<Vec<_>>().join("x")
}

pub fn shape(shape: &Shape) -> String {
    let mut text = format!("grid {}, block {}", dimensions(shape.grid), dimensions(shape.block));
    if shape.registers > 0 {
        text += &format!(", {} registers", shape.registers);
    }
    let shared = u64::from(shape.static_shared_bytes) + u64::from(shape.dynamic_shared_bytes);
    if shared > 0 {
        text += &format!(", {} shared", units::bytes(shared));
    }
    text
}

pub fn process(facts: &Facts, id: wire::ProcessId) -> String {
    facts.processes.get(&id).map_or(format!("process #{id}"), |process| format!("{} {}", process.name, process.pid))
}

pub fn thread(facts: &Facts, process: wire::ProcessId, thread: wire::ThreadId) -> String {
    facts
        .threads
        .get(&trace::ThreadKey { process, thread })
        .map_or(format!("thread {thread}"), |name| format!("{name} {thread}"))
}

/// Such as `8 x NVIDIA H100`, or the board if no GPU is named.
pub fn hardware(facts: &Facts) -> String {
    let mut counts = BTreeMap::<&str, u32>::new();
    facts.devices.values().filter(|it| !it.name.is_empty()).for_each(|it| *counts.entry(&it.name).or_default() += 1);
    let name = |(name, count): (&str, u32)| if count > 1 { format!("{count} x {name}") } else { name.to_owned() };
    let names: Vec<String> = counts.into_iter().map(name).collect();
    if names.is_empty() { facts.header.board.clone() } else { names.join(", ") }
}

/// The parts that are not empty, with a dot between them.
pub fn dotted(parts: impl IntoIterator<Item = String>) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" · ")
}

pub fn exit(exit: Exit) -> String {
    const SIGNALS: [&str; 15] = [
        "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2", "PIPE", "ALRM",
        "TERM",
    ];
    match usize::from(exit.signal).checked_sub(1).map(|signal| SIGNALS.get(signal)) {
        None => format!("exited with status {}", exit.status),
        Some(Some(name)) => format!("was ended by signal {} (SIG{name})", exit.signal),
        Some(None) => format!("was ended by signal {}", exit.signal),
    }
}

/// CUDA's name for a call's result. The driver and the runtime number them alike, and the name is the driver's.
pub fn cuda_error(status: i64) -> String {
    let entries = include_str!("cuda_errors.txt").lines().filter_map(|line| line.split_once(' '));
    let name = entries.into_iter().find(|(number, _)| number.parse() == Ok(status));
    name.map_or(format!("CUDA error {status}"), |(_, name)| format!("CUDA_ERROR_{name}"))
}

/// What the launching threads did while the device waited for them, in no order. It leaves out what took less than
/// `least_ns`. There is an activity for each range, so there can be very many.
pub fn each_host_activity(idle: &Idle, names: &Names, least_ns: u64) -> impl Iterator<Item = (String, u64)> {
    let own_code = idle.own_code().filter(move |&(_, ns)| ns >= least_ns).map(|(range, ns)| match range {
        Some(range) => (format!("own code in {}", quoted(names.short(range))), ns),
        None => ("own code".to_owned(), ns),
    });
    let classes =
        [CallClass::LAUNCH, CallClass::COPY, CallClass::WAIT, CallClass::ALLOCATE, CallClass::LOAD, CallClass::INTEROP];
    let calls = classes.map(|class| (class.name().to_owned(), idle.in_calls(class)));
    let other = ("other CUDA calls".to_owned(), idle.in_calls(CallClass::OTHER));
    own_code.chain(calls).chain([other]).filter(move |&(_, ns)| ns >= least_ns.max(1))
}

/// Like [`each_host_activity`], with the most time first.
pub fn host_activities(idle: &Idle, names: &Names, least_ns: u64) -> Vec<(String, u64)> {
    let mut all: Vec<_> = each_host_activity(idle, names, least_ns).collect();
    all.sort_unstable_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
    all
}

/// The first few of [`host_activities`] with their shares of the `host` time.
pub fn host_shares(idle: &Idle, names: &Names, most: usize) -> String {
    let with_share = |(what, ns): (String, u64)| format!("{what} {}", percent(share(ns, idle.causes[Cause::Host])));
    let activities = host_activities(idle, names, idle.causes[Cause::Host] / 50);
    activities.into_iter().take(most).map(with_share).collect::<Vec<_>>().join(", ")
}

pub const fn cause(cause: Cause) -> &'static str {
    match cause {
        Cause::Host => "the next work was not launched yet",
        Cause::Launch => "the next work was already queued",
        Cause::Profiler => "the profiler held up the launching thread",
        Cause::Unknown => {
            "data is missing, no known call ends the gap, or the stream waited for the host or another engine"
        }
    }
}

pub fn hole_cause(cause: HoleCause) -> &'static str {
    if cause == trace::UNREAD { "gptui could not read the blocks there" } else { cause.name() }
}

/// What tables call all that a view holds.
pub fn everything(view: &View) -> &'static str {
    if view.has_forgotten() { "all kept" } else { "whole run" }
}

pub fn frames_name(frames: &Steps, names: &Names) -> String {
    match frames.source {
        StepSource::Range(name) => quoted(names.short(name)),
        StepSource::Work { .. } => "the step found from the kernels".into(),
        StepSource::Graph { .. } => "the step found from graph launches".into(),
    }
}

pub fn throttle_reasons(bits: u64) -> String {
    let names =
        ["power cap", "hardware slowdown", "sync boost", "thermal limit", "hardware thermal limit", "power brake"];
    (2..).zip(names).filter(|(bit, _)| bits >> bit & 1 == 1).map(|(_, name)| name).collect::<Vec<_>>().join(", ")
}

/// Says why there is no GPU work, and what to do.
pub fn why_empty(view: &View) -> String {
    let facts = view.facts();
    let reason = if view.gpu_span().is_some() {
        return "no GPU work starts in this window".into();
    } else if facts.header.producer == "tegrastats" {
        "a tegrastats log has only sensors. For kernels, run: sampler --out trace.bin -- COMMAND"
    } else if facts.notes.values().any(|note| note.level == Level::WARNING) {
        "the warning says why"
    } else if !view.is_finished() {
        return "no GPU work yet".into();
    } else if facts.header.command.is_empty() && facts.processes.is_empty() {
        "only the machine was recorded. For kernels, run: sampler --out trace.bin -- COMMAND"
    } else if !facts.closed || view.holes().iter().any(|hole| hole.cause == HoleCause::TAIL) {
        "the recording ended before any arrived"
    } else {
        "the program launched none while it was recorded. Check that it runs on the GPU"
    };
    format!("the trace holds no GPU work: {reason}")
}

/// What the reader should know before trusting the figures: damage, loss, and the sampler's own notes.
pub fn notes(view: &View) -> Vec<(Level, String)> {
    let (facts, health, mut warnings) = (view.facts(), view.health(), Vec::new());
    if view.is_finished() && !facts.closed {
        let how = if health.cut { "is cut off inside a frame" } else { "was not closed" };
        let end = units::time(view.span().end);
        warnings.push(format!(
            "the trace {how} at {end}: the recording was killed, is still running, or was copied in part"
        ));
    }
    warnings.extend(missing_parts(view));
    if health.damaged_frames > 0 {
        let place = health.first_damage.map_or(String::new(), |offset| format!(", the first at byte {offset}"));
        warnings.push(format!("{} left out{place}", counted(health.damaged_frames, "damaged frame")));
    } else if view.missing_frames() > 0 {
        warnings.push(format!("{} of the stream never arrived", counted(view.missing_frames(), "frame")));
    }
    if health.other_recording_frames > 0 {
        warnings.push(format!("{} of another recording left out", counted(health.other_recording_frames, "frame")));
    }
    if health.unknown_frames > 0 {
        let frames = counted(health.unknown_frames, "frame");
        warnings.push(format!("{frames} of a kind that this gptui does not know left out; a newer one shows them"));
    }
    if health.newer_blocks > 0 {
        let blocks = counted(health.newer_blocks, "block");
        warnings.push(format!("{blocks} packed in a way that this gptui does not know left out; update gptui"));
    }
    if health.crowded_blocks > 0 {
        let (blocks, most) = (counted(health.crowded_blocks, "block"), units::bytes(trace::SLICE_BYTES as u64));
        warnings.push(format!("{blocks} left out where one moment holds more than {most} of events"));
    }
    if view.has_forgotten() {
        let start = units::time(view.span().start);
        warnings.push(format!("all before {start} is forgotten; --history keeps more, and --save keeps all"));
    }
    let mut by_cause = BTreeMap::<HoleCause, (Vec<trace::Span>, u64)>::new();
    for hole in view.holes().iter().filter(|hole| view.is_finished() || hole.cause != HoleCause::TAIL) {
        let (spans, events) = by_cause.entry(hole.cause).or_default();
        spans.push(trace::Span::new(hole.start_ns, hole.end_ns));
        *events = events.saturating_add(hole.events);
    }
    for (cause, (spans, events)) in by_cause {
        let start = units::time(spans[0].start);
        let length = duration(trace::Span::union(spans).iter().map(|span| span.duration()).sum());
        let lost = if events > 0 { format!(", {} lost", counted(events, "event")) } else { String::new() };
        let state = if cause.is_reduction() { "reduced" } else { "unknown" };
        let effect = match cause {
            HoleCause::TOTALS_ONLY => {
                ". Counts and busy time are the node's; percentiles and causes of gaps are missing"
            }
            HoleCause::NO_CALLS => ", so causes of gaps are missing",
            _ => "",
        };
        warnings.push(format!("{length} {state}, first at {start}{lost}: {}{effect}", hole_cause(cause)));
    }
    let own = facts.notes.values().map(|note| (note.level, note.text.clone()));
    own.chain(warnings.into_iter().map(|text| (Level::WARNING, text))).collect()
}

/// Says which files of a rotated recording the trace lacks, if any.
fn missing_parts(view: &View) -> Option<String> {
    let MissingParts { earlier, between, later } = view.facts().missing_parts;
    let mut missing = Vec::new();
    if earlier > 0 {
        let start = units::time(view.span().start);
        missing.push(format!("{} with all before {start}", counted(earlier.into(), "earlier file")));
    }
    if between > 0 {
        missing.push(format!("{} in between", counted(between.into(), "file")));
    }
    if later && view.is_finished() {
        missing.push(format!("the files with all after {}", units::time(view.span().end)));
    }
    (!missing.is_empty()).then(|| {
        format!(
            "this is only part of a rotated recording. Missing: {}. Unless --keep has removed them, put all its \
             files in one folder and open the newest",
            missing.join("; ")
        )
    })
}

pub fn warnings(view: &View) -> Vec<String> {
    notes(view).into_iter().filter(|&(level, _)| level == Level::WARNING).map(|(_, text)| text).collect()
}

/// For a program that failed or had a call fail: how it ended, the first failing call, and the last kernel.
pub fn failure(facts: &Facts, totals: &Totals, names: &Names) -> Option<String> {
    let failed = facts.exit.filter(|exit| (exit.status, exit.signal) != (0, 0));
    let mut text = match (failed, &totals.first_failure) {
        (None, None) => return None,
        (Some(failed), _) => format!("The program {}.", exit(failed)),
        (None, Some(_)) => format!("{} failed.", counted(totals.failed_calls, "CUDA call")),
    };
    text += &match &totals.first_failure {
        Some(call) => {
            let (name, error) = (text::squeeze(names.short(call.name), 60), cuda_error(call.event.value));
            format!(" The first failing call was {name} at {}, with {error}.", units::time(call.event.start))
        }
        None => " No recorded CUDA call failed.".into(),
    };
    if let Some(kernel) = totals.last_kernel.as_ref().filter(|_| failed.is_some()) {
        let (name, start) = (quoted(names.short(kernel.name)), units::time(kernel.event.start));
        text += &format!(" The last recorded kernel was {name} at {start}.");
    }
    Some(text)
}
