//! The summary's part on steps, requests and deadlines, for people and for programs. The names and
//! the order of the structs' fields are released output.

use serde::Serialize;
use serde_json::Value;
use trace::{Distribution, StepKind, StepSource, Steps};

use crate::analysis::Analysis;
use crate::code::words;
use crate::describe;
use crate::steps::{Deadline, KindTotals, Kinds, LateStep, Request, Requests};
use crate::units::{self, counted, duration};

/// The summary for people lists this many late steps.
const MAX_LATE_STEPS: usize = 10;

/// The summary for programs lists this many requests.
const MAX_REQUESTS: usize = 10_000;

/// The summary gives moments to the ms.
pub(super) const TIME_RESOLUTION_NS: u64 = 1_000_000;

/// A paragraph for people.
pub(super) struct Entry {
    /// What stands before it. It is empty if the paragraph belongs to the one before.
    pub heading: &'static str,
    pub text: String,
}

/// Describes the steps of an analysis, its requests and its deadline.
pub(super) fn entries(analysis: &Analysis) -> Vec<Entry> {
    let Some(steps) = &analysis.steps else {
        return Vec::new();
    };
    let mut entries = Vec::new();
    let mut add = |heading, text| entries.push(Entry { heading, text });
    let count = steps.durations.count();
    let counted_steps = match steps.source {
        StepSource::Range(_) => {
            let name = describe::step_name(steps, &analysis.names);
            format!("{} of {name}", counted(count, "run"))
        }
        StepSource::Work => format!("{}, found from the kernels", units::count(count)),
        StepSource::Graph => format!("{}, found from graph launches", units::count(count)),
    };
    let main = format!(
        "{counted_steps}: {}; steady from {}",
        spread(&steps.durations),
        units::time_to(steps.steady.start, TIME_RESOLUTION_NS),
    );
    add("Steps", main);

    if let Some(requests) = &analysis.latencies.requests {
        add("Requests", describe_requests(requests));
    } else if let Some(kinds) = kinds(analysis, steps) {
        for kind in kinds.all.iter().filter(|kind| kind.kind != StepKind::Main) {
            add("", describe_kind(kind));
        }
        if kinds.between_ns >= steps.steady.duration() / 100 && kinds.between_ns > 0 {
            let between = duration(kinds.between_ns);
            add("", format!("{between} between steps, as for checkpoints"));
        }
    }

    if let Some(deadline) = &analysis.latencies.deadline {
        add("Deadline", describe_deadline(deadline));
        let mut listed: Vec<&LateStep> = deadline.late.iter().collect();
        listed.sort_by_key(|step| std::cmp::Reverse(step.span.duration()));
        listed.truncate(MAX_LATE_STEPS);
        listed.sort_by_key(|step| step.span.start);
        for step in &listed {
            add("", describe_late_step(step));
        }
        if let more @ 1.. = deadline.late_count - listed.len() as u64 {
            add("", format!("and {} that are less late", units::count(more)));
        }
    }
    entries
}

fn kinds(analysis: &Analysis, steps: &Steps) -> Option<Kinds> {
    Kinds::of(steps, &analysis.names, &analysis.totals.turns)
}

fn spread(durations: &Distribution) -> String {
    format!(
        "median {}, p99 {}, max {}",
        duration(durations.median().unwrap_or(0)),
        duration(durations.percentile(99).unwrap_or(0)),
        duration(durations.percentile(100).unwrap_or(0)),
    )
}

fn describe_kind(kind: &KindTotals) -> String {
    let location = kind.location.as_ref();
    format!(
        "{} of another kind{}: {}",
        units::count(kind.durations.count()),
        location.map_or(String::new(), |entry| format!(
            " at {}",
            words::entry(entry)
        )),
        spread(&kind.durations),
    )
}

fn describe_requests(requests: &Requests) -> String {
    let tokens: u64 = requests.all.iter().map(|request| request.tokens).sum();
    let mut text = format!(
        "{} with {}. Time to the first token: {}",
        units::count(requests.all.len() as u64),
        counted(tokens, "token"),
        spread(&requests.first_token),
    );
    if requests.token.count() > 0 {
        text += &format!(". Time for each further one: {}", spread(&requests.token));
    }
    text
}

fn describe_deadline(deadline: &Deadline) -> String {
    let source = if deadline.is_implied {
        ", from the steady pace"
    } else {
        ""
    };
    format!(
        "{}{source}: {} of {} late. From first call to last work: {}",
        duration(deadline.ns),
        units::count(deadline.late_count),
        counted(deadline.latencies.count(), "step"),
        spread(&deadline.latencies),
    )
}

fn describe_late_step(step: &LateStep) -> String {
    let mut text = format!(
        "at {}: {}",
        units::time_to(step.span.start, TIME_RESOLUTION_NS),
        duration(step.span.duration())
    );
    if step.delay_ns > 0 {
        text += &format!(
            ", of which {} before its first call",
            duration(step.delay_ns)
        );
    }
    if let Some(reason) = &step.reason {
        text += &format!(", because {}", reason.text);
        if let Some(stack) = &reason.stack {
            text += &format!(", at {}", words::entry(stack.location()));
        }
    }
    text
}

#[derive(Serialize)]
struct SpreadFields {
    median_ns: Option<u64>,
    p99_ns: Option<u64>,
    max_ns: Option<u64>,
}

impl SpreadFields {
    fn new(durations: &Distribution) -> Self {
        SpreadFields {
            median_ns: durations.median(),
            p99_ns: durations.percentile(99),
            max_ns: durations.percentile(100),
        }
    }
}

#[derive(Serialize)]
pub(super) struct StepFields<'a> {
    range: Option<&'a str>,
    count: u64,
    #[serde(flatten)]
    durations: SpreadFields,
    steady_start_ns: u64,
    steady_end_ns: u64,
    kinds: Option<Vec<KindFields>>,
    between_ns: Option<u64>,
}

impl<'a> StepFields<'a> {
    pub fn new(analysis: &'a Analysis, steps: &Steps) -> Self {
        let kinds = kinds(analysis, steps);
        StepFields {
            range: match steps.source {
                StepSource::Range(name) => Some(analysis.names.short(name)),
                StepSource::Work | StepSource::Graph => None,
            },
            count: steps.durations.count(),
            durations: SpreadFields::new(&steps.durations),
            steady_start_ns: steps.steady.start,
            steady_end_ns: steps.steady.end,
            between_ns: kinds.as_ref().map(|kinds| kinds.between_ns),
            kinds: kinds.map(|kinds| kinds.all.iter().map(KindFields::new).collect()),
        }
    }
}

#[derive(Serialize)]
struct KindFields {
    kind: &'static str,
    count: u64,
    #[serde(flatten)]
    durations: SpreadFields,
    total_ns: u64,
    location: Option<Value>,
}

impl KindFields {
    fn new(totals: &KindTotals) -> Self {
        KindFields {
            kind: totals.kind.name(),
            count: totals.durations.count(),
            durations: SpreadFields::new(&totals.durations),
            total_ns: totals.durations.total_ns(),
            location: totals.location.as_deref().map(words::location_fields),
        }
    }
}

#[derive(Serialize)]
pub(super) struct RequestsFields {
    count: usize,
    first_token: SpreadFields,
    token: SpreadFields,
    each: Vec<RequestFields>,
}

impl RequestsFields {
    pub fn new(requests: &Requests) -> Self {
        let listed = requests.all.iter().take(MAX_REQUESTS);
        RequestsFields {
            count: requests.all.len(),
            first_token: SpreadFields::new(&requests.first_token),
            token: SpreadFields::new(&requests.token),
            each: listed.map(RequestFields::new).collect(),
        }
    }
}

#[derive(Serialize)]
struct RequestFields {
    start_ns: u64,
    end_ns: u64,
    tokens: u64,
    first_token_ns: u64,
    token_ns: Option<u64>,
}

impl RequestFields {
    fn new(request: &Request) -> Self {
        RequestFields {
            start_ns: request.span.start,
            end_ns: request.span.end,
            tokens: request.tokens,
            first_token_ns: request.first_token_ns(),
            token_ns: request.token_ns(),
        }
    }
}

#[derive(Serialize)]
pub(super) struct DeadlineFields<'a> {
    deadline_ns: u64,
    implied: bool,
    steps: u64,
    latency: SpreadFields,
    late_steps: u64,
    late: Vec<LateStepFields<'a>>,
}

impl<'a> DeadlineFields<'a> {
    pub fn new(deadline: &'a Deadline) -> Self {
        DeadlineFields {
            deadline_ns: deadline.ns,
            implied: deadline.is_implied,
            steps: deadline.latencies.count(),
            latency: SpreadFields::new(&deadline.latencies),
            late_steps: deadline.late_count,
            late: deadline.late.iter().map(LateStepFields::new).collect(),
        }
    }
}

#[derive(Serialize)]
struct LateStepFields<'a> {
    start_ns: u64,
    end_ns: u64,
    delay_ns: u64,
    reason: Option<&'a str>,
    location: Option<Value>,
}

impl<'a> LateStepFields<'a> {
    fn new(step: &'a LateStep) -> Self {
        let reason = step.reason.as_ref();
        let stack = reason.and_then(|reason| reason.stack.as_ref());
        LateStepFields {
            start_ns: step.span.start,
            end_ns: step.span.end,
            delay_ns: step.delay_ns,
            reason: reason.map(|reason| reason.text.as_str()),
            location: stack.map(|stack| words::location_fields(stack.location())),
        }
    }
}
