//! The summary for programs. The names and the order of these structs' fields are released output.

use serde::{Serialize, Serializer};
use trace::{Cause, DeviceTotals, Idle, Item, Names};
use wire::record::{Exit, Hole, Process};
use wire::{DeviceId, Kind, ProcessId};

use super::levels::{self, SensorLevel};
use super::steps::{DeadlineFields, RequestsFields, StepFields};
use crate::analysis::Analysis;
use crate::code::words;
use crate::describe;
use crate::findings::Finding;
use crate::turns::Recorded;

/// The summary of a window, ready to be serialised.
#[derive(Serialize)]
pub struct Summary<'a> {
    pub(super) complete: bool,
    pub(super) duration_ns: u64,
    pub(super) kernels: u64,
    pub(super) copies: u64,
    pub(super) memsets: u64,
    pub(super) lost_events: u64,
    pub(super) damaged_frames: u64,
    pub(super) notes: Vec<String>,
    pub(super) devices: Vec<DeviceFields<'a>>,
    findings: Vec<FindingFields<'a>>,
    #[serde(rename = "frames")]
    steps: Option<StepFields<'a>>,
    start_ns: u64,
    end_ns: u64,
    command: Option<&'a str>,
    host: Option<&'a str>,
    board: Option<&'a str>,
    driver: Option<&'a str>,
    exit: Option<ExitFields>,
    sensors: Vec<SensorLevel<'a>>,
    failed_calls: u64,
    first_failing_call: Option<FailedCallFields<'a>>,
    last_kernel: Option<EventFields<'a>>,
    processes: Vec<ProcessFields<'a>>,
    unknown: Vec<HoleFields>,
    pub(super) recorded_ns: u64,
    pub(super) turns: Option<u64>,
    requests: Option<RequestsFields>,
    deadline: Option<DeadlineFields<'a>>,
}

impl<'a> Summary<'a> {
    /// Gathers the fields of an analysis.
    pub fn new(analysis: &'a Analysis) -> Self {
        let Analysis {
            view,
            totals,
            latencies,
            ..
        } = analysis;
        let facts = view.facts();
        let mut holes = view.holes();
        holes.retain(|hole| hole.start_ns <= totals.span.end && hole.end_ns >= totals.span.start);
        let mut notes: Vec<String> = analysis.notes().into_iter().map(|note| note.text).collect();
        if totals.work.is_empty() {
            notes.push(describe::why_empty(view));
        }
        let recorded = Recorded::within(view, totals.span);
        Summary {
            complete: facts.is_complete(),
            duration_ns: totals.span.duration(),
            kernels: totals.count(Kind::Kernel),
            copies: totals.count(Kind::Copy),
            memsets: totals.count(Kind::Memset),
            lost_events: holes
                .iter()
                .map(|hole| hole.events)
                .fold(0, u64::saturating_add),
            damaged_frames: view.health().damaged_frames,
            notes,
            devices: totals
                .devices
                .iter()
                .map(|(&id, device)| DeviceFields::new(analysis, id, device))
                .collect(),
            findings: analysis.findings.iter().map(FindingFields::new).collect(),
            steps: analysis
                .steps
                .as_ref()
                .map(|steps| StepFields::new(analysis, steps)),
            start_ns: totals.span.start,
            end_ns: totals.span.end,
            command: unless_empty(&facts.header.command),
            host: unless_empty(&facts.header.host),
            board: unless_empty(&facts.header.board),
            driver: unless_empty(&facts.header.driver),
            exit: facts.exit.map(ExitFields::new),
            sensors: levels::all(analysis),
            failed_calls: totals.failed_calls,
            first_failing_call: totals
                .first_failure
                .as_ref()
                .map(|call| FailedCallFields::new(analysis, call)),
            last_kernel: totals
                .last_kernel
                .as_ref()
                .map(|kernel| EventFields::new(analysis, kernel)),
            processes: facts.processes.values().map(ProcessFields::new).collect(),
            unknown: holes
                .iter()
                .map(|hole| HoleFields::new(analysis, hole))
                .collect(),
            recorded_ns: recorded.ns,
            turns: recorded.turns,
            requests: latencies.requests.as_ref().map(RequestsFields::new),
            deadline: latencies.deadline.as_ref().map(DeadlineFields::new),
        }
    }
}

fn unless_empty(text: &str) -> Option<&str> {
    if text.is_empty() { None } else { Some(text) }
}

#[derive(Serialize)]
pub(super) struct DeviceFields<'a> {
    pub device: DeviceId,
    pub name: Option<&'a str>,
    start_ns: u64,
    end_ns: u64,
    pub busy_ns: u64,
    pub idle_ns: u64,
    pub host_ns: u64,
    pub launch_ns: u64,
    pub profiler_ns: u64,
    pub unknown_ns: u64,
    pub communication_ns: u64,
    host_activities: HostActivities<'a>,
    pub recorded_ns: u64,
    pub between_turns_ns: u64,
}

impl<'a> DeviceFields<'a> {
    fn new(analysis: &'a Analysis, id: DeviceId, totals: &'a DeviceTotals) -> Self {
        let causes = &totals.idle.causes;
        DeviceFields {
            device: id,
            name: analysis
                .view
                .facts()
                .devices
                .get(&id)
                .map(|device| device.name.as_str()),
            start_ns: totals.window.start,
            end_ns: totals.window.end,
            busy_ns: totals.busy_ns,
            // These two have always included all time that was not recorded.
            idle_ns: causes.total_ns() + totals.between_turns_ns,
            unknown_ns: causes[Cause::Unknown] + totals.between_turns_ns,
            host_ns: causes[Cause::Host],
            launch_ns: causes[Cause::Launch],
            profiler_ns: causes[Cause::Profiler],
            communication_ns: totals.communication_ns,
            host_activities: HostActivities {
                idle: &totals.idle,
                names: &analysis.names,
            },
            recorded_ns: totals.recorded_ns(),
            between_turns_ns: totals.between_turns_ns,
        }
    }
}

/// A device has a host activity for each range name. Those could take more memory than all the
/// rest, so they are listed only while they are written.
struct HostActivities<'a> {
    idle: &'a Idle,
    names: &'a Names,
}

impl Serialize for HostActivities<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        describe::host_activities(self.idle, self.names, 0).serialize(serializer)
    }
}

#[derive(Serialize)]
pub(super) struct FindingFields<'a> {
    kind: &'a str,
    text: &'a str,
    next_step: &'a str,
    start_ns: Option<u64>,
    end_ns: Option<u64>,
    location: Option<serde_json::Value>,
    stack: Option<serde_json::Value>,
    gain_ns: Option<u64>,
}

impl<'a> FindingFields<'a> {
    pub fn new(finding: &'a Finding) -> Self {
        let stack = finding.stack.as_deref();
        FindingFields {
            kind: finding.kind,
            text: &finding.text,
            next_step: &finding.advice,
            start_ns: finding.moment.map(|moment| moment.start),
            end_ns: finding.moment.map(|moment| moment.end),
            location: stack.map(|stack| words::location_fields(stack.location())),
            stack: stack.map(words::stack_fields),
            gain_ns: finding.gain.map(|gain| gain.ns),
        }
    }
}

#[derive(Serialize)]
struct ExitFields {
    status: Option<i64>,
    signal: Option<i64>,
}

impl ExitFields {
    fn new(exit: Exit) -> Self {
        if exit.signal == 0 {
            ExitFields {
                status: Some(exit.status.into()),
                signal: None,
            }
        } else {
            ExitFields {
                status: None,
                signal: Some(exit.signal.into()),
            }
        }
    }
}

#[derive(Serialize)]
struct EventFields<'a> {
    name: &'a str,
    start_ns: u64,
    pid: Option<u32>,
}

impl<'a> EventFields<'a> {
    fn new(analysis: &'a Analysis, item: &Item) -> Self {
        let pid = analysis.view.facts().pid(item.process);
        EventFields {
            name: analysis.names.short(item.name),
            start_ns: item.event.start,
            pid,
        }
    }
}

#[derive(Serialize)]
struct FailedCallFields<'a> {
    #[serde(flatten)]
    event: EventFields<'a>,
    status: i64,
    error: String,
}

impl<'a> FailedCallFields<'a> {
    fn new(analysis: &'a Analysis, call: &Item) -> Self {
        let status = call.event.value;
        FailedCallFields {
            event: EventFields::new(analysis, call),
            status,
            error: describe::cuda_error(status),
        }
    }
}

#[derive(Serialize)]
struct ProcessFields<'a> {
    process: ProcessId,
    pid: u32,
    name: &'a str,
    cupti: Option<&'a str>,
    rank: Option<u32>,
    job: Option<&'a str>,
}

impl<'a> ProcessFields<'a> {
    fn new(process: &'a Process<String>) -> Self {
        ProcessFields {
            process: process.id,
            pid: process.pid,
            name: &process.name,
            cupti: unless_empty(&process.cupti),
            rank: process.rank,
            job: unless_empty(&process.job),
        }
    }
}

#[derive(Serialize)]
struct HoleFields {
    start_ns: u64,
    end_ns: u64,
    cause: &'static str,
    events: Option<u64>,
    pid: Option<u32>,
}

impl HoleFields {
    fn new(analysis: &Analysis, hole: &Hole) -> Self {
        // A link loses nothing that it reduces. Elsewhere, 0 means that nobody could count.
        let is_counted = hole.events > 0 || hole.cause.is_reduction();
        HoleFields {
            start_ns: hole.start_ns,
            end_ns: hole.end_ns,
            cause: describe::hole_cause(hole.cause),
            events: if is_counted { Some(hole.events) } else { None },
            pid: analysis.view.facts().pid(hole.process),
        }
    }
}
