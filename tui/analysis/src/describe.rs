//! Puts what a trace holds into words, the same on screens and in reports. Nothing here is inert
//! yet.

use std::borrow::Cow;
use std::collections::BTreeMap;

use trace::{
    Cause, Facts, Idle, Item, MissingParts, Names, Span, StepSource, Steps, ThreadKey, Totals, View,
};
use wire::codes::{CallClass, HoleCause, Level};
use wire::kinds::ValueField;
use wire::record::{Exit, Shape};
use wire::{Kind, ProcessId, ThreadId};

use crate::code::short_call_name;
use crate::shape::ShownShape;
use crate::text;
use crate::units::{self, counted, duration, percent, share};

/// The names of the signals from 1 on, as Linux numbers them.
const SIGNALS: [&str; 15] = [
    "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2",
    "PIPE", "ALRM", "TERM",
];

/// NVML's reasons for a low clock, from bit 2 on. The lower bits stand for an idle GPU and for the
/// user's own setting.
const THROTTLE_REASONS: [&str; 6] = [
    "power cap",
    "hardware slowdown",
    "sync boost",
    "thermal limit",
    "hardware thermal limit",
    "power brake",
];

/// The classes of calls that are a [`HostActivity`] each.
const CALL_CLASSES: [CallClass; 7] = [
    CallClass::LAUNCH,
    CallClass::COPY,
    CallClass::WAIT,
    CallClass::ALLOCATE,
    CallClass::LOAD,
    CallClass::INTEROP,
    CallClass::OTHER,
];

/// Quotes and shortens a name for use within a sentence.
pub fn quoted(name: &str) -> String {
    format!("\"{}\"", text::squeeze(name, 60))
}

/// Gives a range's or mark's own text, the CUDA event that a stream uses, or else the short name.
pub fn item<'a>(item: &'a Item, names: &'a Names) -> Cow<'a, str> {
    if item.event.kind.info().value == ValueField::CudaEvent {
        return format!("event {}", item.event.value).into();
    }
    match &item.label {
        Some(label) => label.text.as_str().into(),
        None => names.short(item.name).into(),
    }
}

/// Like [`item`], but names a call as the program made it.
pub fn item_for_people<'a>(own: &'a Item, names: &'a Names) -> Cow<'a, str> {
    match own.stack() {
        Some(stack) if own.event.kind == Kind::Call => {
            short_call_name(names.short(own.name), Some(names.stack(stack))).into()
        }
        _ => item(own, names),
    }
}

/// Describes a launch shape, such as `grid 64x2, block 128, 32 registers`.
pub fn shape(shape: &Shape) -> String {
    ShownShape::from(shape).describe()
}

/// Names a process, with its pid, and with its rank if the recording has several.
pub fn process(facts: &Facts, id: ProcessId) -> String {
    let Some(process) = facts.processes.get(&id) else {
        return format!("process #{id}");
    };
    let name = match process.pid {
        // An import may not know the pid.
        0 => process.name.clone(),
        pid => format!("{} {pid}", process.name),
    };
    match process.rank.filter(|_| facts.rank().is_none()) {
        Some(rank) => format!("rank {rank}: {name}"),
        None => name,
    }
}

/// Names a thread, with its id.
pub fn thread(facts: &Facts, process: ProcessId, thread: ThreadId) -> String {
    let name = facts.threads.get(&ThreadKey { process, thread });
    format!("{} {thread}", name.map_or("thread", String::as_str))
}

/// Names the GPUs, such as `8 x NVIDIA H100`, or the board if no GPU has a name.
pub fn hardware(facts: &Facts) -> String {
    let mut counts = BTreeMap::<&str, u32>::new();
    for device in facts
        .devices
        .values()
        .filter(|device| !device.name.is_empty())
    {
        *counts.entry(&device.name).or_default() += 1;
    }
    if counts.is_empty() {
        return facts.header.board.clone();
    }
    let mut models = Vec::new();
    for (name, count) in counts {
        models.push(if count > 1 {
            format!("{count} x {name}")
        } else {
            name.to_owned()
        });
    }
    models.join(", ")
}

/// Joins the parts that are not empty, with a dot between them.
pub fn dotted(parts: impl IntoIterator<Item = String>) -> String {
    parts
        .into_iter()
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join(" · ")
}

/// Says how a program ended, in words that follow "the program".
pub fn exit(exit: Exit) -> String {
    if exit.signal == 0 {
        return format!("exited with status {}", exit.status);
    }
    match SIGNALS.get(usize::from(exit.signal) - 1) {
        Some(name) => format!("was ended by signal {} (SIG{name})", exit.signal),
        None => format!("was ended by signal {}", exit.signal),
    }
}

/// Gives CUDA's name for a call's result. The driver and the runtime number them alike, and the
/// name is the driver's.
pub fn cuda_error(status: i64) -> String {
    for (number, name) in include_str!("cuda_errors.txt")
        .lines()
        .filter_map(|line| line.split_once(' '))
    {
        if number.parse() == Ok(status) {
            return format!("CUDA_ERROR_{name}");
        }
    }
    format!("CUDA error {status}")
}

/// Something that the launching threads did while a GPU waited for them.
#[derive(serde::Serialize)]
pub struct HostActivity {
    /// What they did, such as `own code in "forward"`.
    pub name: String,
    pub ns: u64,
}

/// Lists the host's activities that took `min_ns` or more, in no order. Each range has one, so
/// there can be very many.
pub fn each_host_activity(
    idle: &Idle,
    names: &Names,
    min_ns: u64,
) -> impl Iterator<Item = HostActivity> {
    let own_code = idle
        .own_code()
        .filter(move |&(_, ns)| ns >= min_ns.max(1))
        .map(|(range, ns)| {
            let name = match range {
                Some(range) => format!("own code in {}", quoted(names.short(range))),
                None => "own code".to_owned(),
            };
            HostActivity { name, ns }
        });
    let calls = CALL_CLASSES.into_iter().map(|class| {
        let name = if class == CallClass::OTHER {
            "other CUDA calls"
        } else {
            class.name()
        };
        HostActivity {
            name: name.to_owned(),
            ns: idle.in_calls(class),
        }
    });
    own_code.chain(calls.filter(move |activity| activity.ns >= min_ns.max(1)))
}

/// Lists the host's activities that took `min_ns` or more, with the most time first.
pub fn host_activities(idle: &Idle, names: &Names, min_ns: u64) -> Vec<HostActivity> {
    let mut activities: Vec<_> = each_host_activity(idle, names, min_ns).collect();
    activities.sort_unstable_by(|a, b| b.ns.cmp(&a.ns).then_with(|| a.name.cmp(&b.name)));
    activities
}

/// Names the host's longest activities, each with its share of the time in which the GPU waited for
/// the host.
pub fn host_shares(idle: &Idle, names: &Names, max_count: usize) -> String {
    let host_ns = idle.causes[Cause::Host];
    let longest = host_activities(idle, names, host_ns / 50)
        .into_iter()
        .take(max_count);
    let parts = longest
        .map(|activity| format!("{} {}", activity.name, percent(share(activity.ns, host_ns))));
    parts.collect::<Vec<_>>().join(", ")
}

/// Explains a cause of idle time.
pub const fn cause(cause: Cause) -> &'static str {
    match cause {
        Cause::Host => "the next work was not launched yet",
        Cause::Launch => "the next work was already queued",
        Cause::Profiler => "the profiler held up the launching thread",
        Cause::Unknown => {
            "data is missing, no known call ends the gap, or the stream waited for the host or \
                another engine"
        }
    }
}

/// Explains why data is missing.
pub fn hole_cause(cause: HoleCause) -> &'static str {
    if cause == trace::UNREAD {
        "gptui could not read the blocks there"
    } else {
        cause.name()
    }
}

/// Gives the words by which tables call all that a view holds.
pub fn everything(view: &View) -> &'static str {
    if view.has_forgotten() {
        "all kept"
    } else {
        "whole run"
    }
}

/// Names the program's step: by its range, or by what it was found from.
pub fn step_name(steps: &Steps, names: &Names) -> String {
    match steps.source {
        StepSource::Range(name) => quoted(names.short(name)),
        StepSource::Work => "the step found from the kernels".into(),
        StepSource::Graph => "the step found from graph launches".into(),
    }
}

/// Names the reasons in NVML's bit mask that mean throttling.
pub fn throttle_reasons(bits: u64) -> String {
    let reasons = (2..)
        .zip(THROTTLE_REASONS)
        .filter(|(bit, _)| bits >> bit & 1 == 1);
    reasons.map(|(_, name)| name).collect::<Vec<_>>().join(", ")
}

/// Says why there is no GPU work, and what to do.
pub fn why_empty(view: &View) -> String {
    if view.gpu_span().is_some() {
        return "no GPU work starts in this window".into();
    }
    let facts = view.facts();
    let reason = if is_tegrastats_log(facts) {
        "a tegrastats log has only sensors. For kernels, run: sampler --out trace.bin -- COMMAND"
    } else if facts.header.producer == "nvidia-smi" {
        "a log of nvidia-smi has only sensors. For kernels, run: sampler --out trace.bin -- COMMAND"
    } else if facts
        .notes
        .values()
        .any(|note| note.level == Level::WARNING)
    {
        "the warning says why"
    } else if !view.is_finished() {
        return "no GPU work yet".into();
    } else if facts.header.command.is_empty() && facts.processes.is_empty() {
        "only the machine was recorded. For kernels, run: sampler --out trace.bin -- COMMAND"
    } else if !facts.closed
        || view
            .holes()
            .iter()
            .any(|hole| hole.cause == HoleCause::TAIL)
    {
        "the recording ended before any arrived"
    } else {
        "the program launched none while it was recorded. Check that it runs on the GPU"
    };
    format!("the trace holds no GPU work: {reason}")
}

pub(crate) fn is_tegrastats_log(facts: &Facts) -> bool {
    facts.header.producer == "tegrastats"
}

/// Something that the reader should know before trusting the figures.
pub struct Note {
    pub level: Level,
    pub text: String,
}

/// Lists the sampler's own notes, and then a warning for each kind of damage and loss.
pub fn notes(view: &View) -> Vec<Note> {
    let mut notes = Vec::new();
    for note in view.facts().notes.values() {
        notes.push(Note {
            level: note.level,
            text: note.text.clone(),
        });
    }
    for text in stream_warnings(view).into_iter().chain(hole_warnings(view)) {
        notes.push(Note {
            level: Level::WARNING,
            text,
        });
    }
    notes
}

/// Lists the texts of those [`notes`] that are warnings.
pub fn warnings(view: &View) -> Vec<String> {
    notes(view)
        .into_iter()
        .filter(|note| note.level == Level::WARNING)
        .map(|note| note.text)
        .collect()
}

/// Says which parts of the stream are missing, damaged or left out.
fn stream_warnings(view: &View) -> Vec<String> {
    let health = view.health();
    let mut warnings = Vec::new();
    if view.is_finished() && !view.facts().closed {
        let how = if health.cut {
            "is cut off inside a frame"
        } else {
            "was not closed"
        };
        let end = units::time(view.span().end);
        warnings.push(format!(
            "the trace {how} at {end}: the recording was killed, is still running, or was copied \
                in part"
        ));
    }
    warnings.extend(missing_parts(view));
    if health.damaged_frames > 0 {
        let place = health.first_damage.map_or(String::new(), |offset| {
            format!(", the first at byte {offset}")
        });
        warnings.push(format!(
            "{} left out{place}",
            counted(health.damaged_frames, "damaged frame")
        ));
    } else if view.missing_frames() > 0 {
        warnings.push(format!(
            "{} of the stream never arrived",
            counted(view.missing_frames(), "frame")
        ));
    }
    if health.other_recording_frames > 0 {
        warnings.push(format!(
            "{} of another recording left out",
            counted(health.other_recording_frames, "frame")
        ));
    }
    if health.unknown_frames > 0 {
        let frames = counted(health.unknown_frames, "frame");
        warnings.push(format!(
            "{frames} of a kind that this gptui does not know left out; a newer one shows them"
        ));
    }
    if health.newer_blocks > 0 {
        let blocks = counted(health.newer_blocks, "block");
        warnings.push(format!(
            "{blocks} packed in a way that this gptui does not know left out; update gptui"
        ));
    }
    if health.crowded_blocks > 0 {
        let blocks = counted(health.crowded_blocks, "block");
        let limit = units::bytes(trace::SLICE_BYTES as u64);
        warnings.push(format!(
            "{blocks} left out where one moment holds more than {limit} of events"
        ));
    }
    if view.has_forgotten() {
        let start = units::time(view.span().start);
        warnings.push(format!(
            "all before {start} is forgotten; --history keeps more, and --save keeps all"
        ));
    }
    warnings
}

/// Says which files of a rotated recording the trace lacks, if any.
fn missing_parts(view: &View) -> Option<String> {
    let MissingParts {
        earlier,
        between,
        later,
    } = view.facts().missing_parts;
    let mut missing = Vec::new();
    if earlier > 0 {
        let start = units::time(view.span().start);
        missing.push(format!(
            "{} with all before {start}",
            counted(earlier.into(), "earlier file")
        ));
    }
    if between > 0 {
        missing.push(format!("{} in between", counted(between.into(), "file")));
    }
    if later && view.is_finished() {
        missing.push(format!(
            "the files with all after {}",
            units::time(view.span().end)
        ));
    }
    if missing.is_empty() {
        return None;
    }
    Some(format!(
        "this is only part of a rotated recording. Missing: {}. Unless --keep has removed them, \
         put all its files in one folder and open the newest",
        missing.join("; ")
    ))
}

/// The holes that have one cause.
#[derive(Default)]
struct Holes {
    spans: Vec<Span>,
    lost_events: u64,
}

/// Says for each cause of holes how much time they take, and what that means.
fn hole_warnings(view: &View) -> Vec<String> {
    let mut by_cause = BTreeMap::<HoleCause, Holes>::new();
    for hole in view.holes() {
        // The tail of a trace that is still arriving is no loss, and nor is the time between turns.
        let is_pending = !view.is_finished() && hole.cause == HoleCause::TAIL;
        let span = Span::new(hole.start_ns, hole.end_ns);
        let is_between_turns = hole.cause == HoleCause::NOT_RECORDED
            && view.turns().interrupt(span)
            && view.turns().recorded_ns(span) == 0;
        if !is_pending && !is_between_turns {
            let holes = by_cause.entry(hole.cause).or_default();
            if view.turns().interrupt(span) && hole.cause == HoleCause::NOT_RECORDED {
                holes.spans.extend(view.turns().within(span));
            } else {
                holes.spans.push(span);
            }
            holes.lost_events = holes.lost_events.saturating_add(hole.events);
        }
    }
    let mut warnings = Vec::new();
    for (cause, Holes { spans, lost_events }) in by_cause {
        let start = units::time(spans[0].start);
        let length = duration(Span::union(spans).iter().map(|span| span.duration()).sum());
        let lost = if lost_events > 0 {
            format!(", {} lost", counted(lost_events, "event"))
        } else {
            String::new()
        };
        let state = if cause.is_reduction() {
            "reduced"
        } else {
            "unknown"
        };
        let effect = match cause {
            HoleCause::TOTALS_ONLY => {
                ". Counts and busy time are the node's; percentiles and causes of gaps are missing"
            }
            HoleCause::NO_CALLS => ", so causes of gaps are missing",
            HoleCause::NOT_RECORDED if view.facts().is_in_turns() => {
                " in a turn, as at its start until the first work is seen"
            }
            _ => "",
        };
        warnings.push(format!(
            "{length} {state}, first at {start}{lost}: {}{effect}",
            hole_cause(cause)
        ));
    }
    warnings
}

/// Gives the program's exit, if it has ended and has not succeeded.
pub(crate) fn failed_exit(facts: &Facts) -> Option<Exit> {
    facts
        .exit
        .filter(|exit| exit.status != 0 || exit.signal != 0)
}

/// Says of a program that failed, or had a call fail, how it ended, which call failed first, and
/// which kernel ran last.
pub fn failure(facts: &Facts, totals: &Totals, names: &Names) -> Option<String> {
    let failed_exit = failed_exit(facts);
    let mut text = match failed_exit {
        Some(failed) => format!("The program {}.", exit(failed)),
        None if totals.first_failure.is_some() => {
            format!("{} failed.", counted(totals.failed_calls, "CUDA call"))
        }
        None => return None,
    };
    if let Some(call) = &totals.first_failure {
        let name = text::squeeze(&item_for_people(call, names), 60);
        let start = units::time(call.event.start);
        text += &format!(
            " The first failing call was {name} at {start}, with {}.",
            cuda_error(call.event.value)
        );
    } else {
        text += " No recorded CUDA call failed.";
    }
    if failed_exit.is_some()
        && let Some(kernel) = &totals.last_kernel
    {
        let name = quoted(names.short(kernel.name));
        text += &format!(
            " The last recorded kernel was {name} at {}.",
            units::time(kernel.event.start)
        );
    }
    Some(text)
}
