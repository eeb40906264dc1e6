//! Explains the selected event or gap.
//!
//! What is said of an event follows from its row in the [table of kinds](wire::kinds), so a new
//! kind needs nothing here unless one of its fields has a new meaning.

use std::cmp::Reverse;

use analysis::code::{GapTime, words};
use analysis::dependencies::{CriticalPath, Held};
use analysis::source_files::SourceFiles;
use analysis::units::{self, duration, percent, share};
use analysis::{describe, sensors, text};
use ratatui::style::Style;
use trace::{Cause, Gap, Item, Job, Lane, Names, Selectable, Span, Stack, View};
use wire::kinds::{LaneField, OpField, ValueField};
use wire::{DeviceId, Kind};

use super::canvas::{StyledText, plain, styled};
use super::stack_text::{self, GapText};

/// The work inside a range is summed only up to this many blocks, so that it takes but a moment.
const MAX_SUMMED_BLOCKS: usize = 64;

const MAX_HOST_ACTIVITIES: usize = 3;
const MAX_UNTRACED_PROCESSES: usize = 2;

/// The event or gap that the user has selected, with the words that explain it.
pub struct Selection {
    pub subject: Selectable,
    /// The launch call of GPU work, or the first work of a call.
    pub counterpart: Option<Selectable>,
    /// What the work, or the work that ends the gap, waited for outside its own stream.
    pub awaited: Option<Selectable>,
    /// The critical path that ends with it, if that was asked for.
    pub path: Option<CriticalPath>,
    pub lines: Vec<StyledText>,
    /// Its stacks in full. There are no lines if it has none.
    pub stack_lines: Vec<String>,
}

impl Selection {
    /// Explains an event or a gap. This unpacks blocks, and so can take a while.
    pub fn new(view: &View, files: &SourceFiles, subject: Selectable, job: &Job) -> Self {
        match &subject {
            Selectable::Gap(device, span) => {
                let title = format!("gap on GPU {device}");
                let time = if view.has_stacks() {
                    GapTime::new(view, *device, *span, job)
                } else {
                    None
                };
                let code = GapText {
                    time: time.unwrap_or_default(),
                    names: &view.names(),
                    files,
                };
                let held = Held::ending_gap(view, *device, span.end);
                let waited = held
                    .iter()
                    .map(|held| format!("the next work {}", held.text));
                let mut details: Vec<String> = waited.collect();
                details.extend(gap_details(view, *device, *span, &code, job).unwrap_or_default());
                Selection {
                    lines: lines(*span, &title, details),
                    stack_lines: code.full(),
                    subject,
                    counterpart: None,
                    awaited: held.and_then(|held| held.target),
                    path: None,
                }
            }
            Selectable::Event(_, item) => {
                let counterpart = view.counterpart(item);
                let other = match &counterpart {
                    Some(Selectable::Event(_, other)) => Some(other),
                    Some(Selectable::Gap(..)) | None => None,
                };
                let event = SelectedEvent {
                    view,
                    names: &view.names(),
                    files,
                    item,
                    other,
                };
                let held = Held::of(view, item);
                let mut details: Vec<String> = held.iter().map(|held| held.text.clone()).collect();
                details.extend(event.details(job));
                let lines = lines(item.span(), &event.title(), details);
                let stack_lines = event.stack().map(|stack| stack_text::full(stack, files));
                Selection {
                    lines,
                    stack_lines: stack_lines.unwrap_or_default(),
                    subject,
                    counterpart,
                    awaited: held.and_then(|held| held.target),
                    path: None,
                }
            }
        }
    }

    /// Selects the last work of a critical path, and explains the path.
    pub fn of_path(view: &View, files: &SourceFiles, path: CriticalPath, job: &Job) -> Self {
        let mut selection = Selection::new(view, files, path.last.clone(), job);
        let details = vec![
            path.text.clone(),
            "each underlined part waited for the one before, so only a change to one of them ends \
             this sooner"
                .into(),
        ];
        selection.lines = lines(path.span, "critical path", details);
        selection.path = Some(path);
        selection
    }

    /// The time that the selection is about.
    pub fn span(&self) -> Span {
        self.path
            .as_ref()
            .map_or(self.subject.span(), |path| path.span)
    }

    /// Gives the lane that the selection is on.
    pub fn lane(&self) -> Lane {
        match self.subject {
            Selectable::Event(lane, _) => lane,
            Selectable::Gap(device, _) => Lane::Idle(device, Cause::Host),
        }
    }
}

/// Puts a title with the length and the start of `span` above the details that are not empty.
fn lines(span: Span, title: &str, details: Vec<String>) -> Vec<StyledText> {
    let length = if span.is_empty() {
        String::new()
    } else {
        duration(span.duration()) + " "
    };
    let mut lines = vec![styled(
        format!("{length}{title}, at {}", units::time(span.start)),
        Style::new().bold(),
    )];
    lines.extend(
        details
            .into_iter()
            .filter(|line| !line.is_empty())
            .map(plain),
    );
    lines
}

/// An event, with all that is needed to explain it.
struct SelectedEvent<'a> {
    view: &'a View,
    names: &'a Names,
    files: &'a SourceFiles,
    item: &'a Item,
    /// The event's counterpart.
    other: Option<&'a Item>,
}

impl SelectedEvent<'_> {
    fn title(&self) -> String {
        let kind = self.item.event.kind.name();
        let name = self.names.short(self.item.name);
        let description = describe::item_for_people(self.item, self.names);
        if description == name && name.starts_with(kind) {
            return name.to_owned();
        }
        format!("{kind} {}", text::squeeze(&description, 200))
    }

    fn stack(&self) -> Option<&Stack> {
        Some(self.names.stack(self.item.stack()?))
    }

    /// Gives the user's line first, since a low screen has room for little.
    fn details(&self, job: &Job) -> Vec<String> {
        let mut details = self.fields(job);
        if let Some(stack) = self.stack() {
            let location = stack_text::with_source(stack.location(), self.files);
            details.insert(0, format!("at {location}"));
            if stack.entries().len() > 1 {
                details.push(stack_text::brief(stack));
            }
        }
        if self.item.event.kind.info().lane == LaneField::Stream {
            details.push(self.full_name());
        }
        details
    }

    /// Says what the event's fields hold, and how it relates to its counterpart.
    fn fields(&self, job: &Job) -> Vec<String> {
        let facts = self.view.facts();
        let event = self.item.event;
        let process = describe::process(facts, self.item.process);
        let fields = describe::dotted([self.op(), self.value(job)]);
        match event.kind.info().lane {
            LaneField::Stream => {
                let stream = format!("GPU {} stream {}", event.device, event.lane);
                vec![
                    describe::dotted([fields, stream, process]),
                    self.launch_call(),
                ]
            }
            LaneField::Device => vec![describe::dotted([
                fields,
                format!("GPU {}", event.lane),
                process,
            ])],
            LaneField::Memory => vec![describe::dotted([
                fields,
                format!("GPU {}", event.device),
                process,
            ])],
            LaneField::Thread | LaneField::MetricScope | LaneField::Unknown => {
                let thread = describe::thread(facts, self.item.process, event.thread());
                let about = if fields.is_empty() {
                    self.launched_work()
                } else {
                    fields
                };
                vec![about, describe::dotted([process, thread])]
            }
        }
    }

    /// Says what the event's `op` holds beyond its name.
    fn op(&self) -> String {
        let event = self.item.event;
        match event.kind.info().op {
            OpField::Shape => self
                .view
                .shape(event.op)
                .map_or(String::new(), |shape| describe::shape(&shape)),
            OpField::Name | OpField::Label | OpField::Metric | OpField::Counter | OpField::Code => {
                String::new()
            }
        }
    }

    /// Says what follows from the event's `value`.
    fn value(&self, job: &Job) -> String {
        let event = self.item.event;
        match event.kind.info().value {
            ValueField::Bytes if event.value > 0 && event.duration() > 0 => {
                let rate = units::bandwidth(event.value as f64 * 1e9 / event.duration() as f64);
                format!("{} at {rate}", units::bytes(event.value as u64))
            }
            ValueField::Bytes if event.value > 0 => units::bytes(event.value as u64),
            ValueField::Faults => {
                format!(
                    "{} of faults",
                    units::counted(event.value.max(0) as u64, "group")
                )
            }
            ValueField::Result if event.value != 0 => {
                format!("returned {}", describe::cuda_error(event.value))
            }
            ValueField::Nesting if event.kind == Kind::OpenRange => {
                "it was still open here, and its end is not in the trace".into()
            }
            ValueField::Nesting => {
                work_during(self.view, self.item.span(), job).unwrap_or_default()
            }
            ValueField::Samples => {
                let samples = units::counted(event.value.max(0) as u64, "sample");
                match self.item.activity() {
                    Some(activity) => format!("{} in {samples}", words::activity(activity)),
                    None => samples,
                }
            }
            ValueField::Bytes
            | ValueField::Result
            | ValueField::Graph
            | ValueField::Reading
            | ValueField::CudaEvent
            | ValueField::Unused => String::new(),
        }
    }

    /// Relates an event on a stream to the call that caused it.
    fn launch_call(&self) -> String {
        let event = self.item.event;
        if !event.kind.is_gpu_work() {
            return "this is when the stream was told; it comes to it after its earlier work"
                .into();
        }
        match self.other {
            Some(call) => {
                format!(
                    "starts {} its {} returned",
                    distance(call.event.end, event.start),
                    describe::item_for_people(call, self.names)
                )
            }
            None => "its launch call is not in the trace".into(),
        }
    }

    /// Relates an event on a thread to the first work that it caused.
    fn launched_work(&self) -> String {
        let Some(work) = self.other.filter(|other| other.event.kind.is_gpu_work()) else {
            return String::new();
        };
        let name = describe::quoted(self.names.short(work.name));
        format!(
            "launched {name}, which starts {} it returned",
            distance(self.item.event.end, work.event.start)
        )
    }

    /// Gives the event's full name, if the title has shortened it.
    fn full_name(&self) -> String {
        let full_name = self.names.full(self.item.name);
        if full_name == self.names.short(self.item.name) {
            String::new()
        } else {
            full_name.to_owned()
        }
    }
}

/// Says where the moment `to` lies as seen from `from`, such as `3.00 µs after`.
fn distance(from: u64, to: u64) -> String {
    let side = if to >= from { "after" } else { "before" };
    format!("{} {side}", duration(to.abs_diff(from)))
}

/// Says what the busiest GPU did during a range.
fn work_during(view: &View, span: Span, job: &Job) -> Option<String> {
    if view.blocks_in(span) > MAX_SUMMED_BLOCKS {
        return None;
    }
    let totals = view.try_totals(span.into(), job)?;
    let (id, device) = totals
        .devices
        .iter()
        .max_by_key(|(_, device)| device.busy_ns)?;
    let kernels = units::counted(totals.count(Kind::Kernel), "kernel");
    let busy = percent(share(device.busy_ns, span.duration()));
    let mut text = format!("meanwhile {kernels}; GPU {id} busy {busy}");

    let host_ns = device.idle.causes[Cause::Host];
    if host_ns > 0 {
        let waiting = percent(share(host_ns, span.duration()));
        let activities = describe::host_shares(&device.idle, &view.names(), MAX_HOST_ACTIVITIES);
        text += &format!(", waiting for the host {waiting} ({activities})");
    }
    Some(text)
}

/// Explains a gap: its causes, who else wanted the CPU or the GPU, and the work on either side.
fn gap_details(
    view: &View,
    id: DeviceId,
    span: Span,
    code: &GapText<'_>,
    job: &Job,
) -> Option<Vec<String>> {
    let totals = view.try_totals(span.into(), job)?;
    let names = view.names();
    let device = totals.devices.get(&id)?;
    let gap = device.longest.first()?;
    let hole = view
        .holes()
        .into_iter()
        .find(|hole| Span::new(hole.start_ns, hole.end_ns).falls_in(span));

    let mut causes: Vec<Cause> = Cause::ALL
        .into_iter()
        .filter(|&cause| device.idle.causes[cause] > 0)
        .collect();
    causes.sort_by_key(|&cause| Reverse(device.idle.causes[cause]));
    let mut lines = Vec::new();
    for cause in causes {
        let why = match cause {
            Cause::Host => describe::host_shares(&device.idle, &names, MAX_HOST_ACTIVITIES),
            Cause::Unknown => hole
                .map_or(describe::cause(cause), |hole| {
                    describe::hole_cause(hole.cause)
                })
                .into(),
            Cause::Launch | Cause::Profiler => describe::cause(cause).into(),
        };
        lines.push(format!(
            "{} {}: {why}",
            cause.name(),
            duration(device.idle.causes[cause])
        ));
        if cause == Cause::Host {
            lines.extend(code.brief_shares());
        }
    }

    lines.extend(cpu_wait(view, gap, span));
    for user in sensors::untraced_users(view.facts(), &totals, id)
        .iter()
        .take(MAX_UNTRACED_PROCESSES)
    {
        lines.push(format!(
            "process {}, which is not traced, was loading this GPU {:.0}%",
            user.pid, user.load_percent
        ));
    }

    let mut sides = Vec::new();
    if let Some(name) = gap.before {
        sides.push(format!("after {}", describe::quoted(names.short(name))));
    }
    if let Some(name) = gap.after {
        sides.push(format!("until {}", describe::quoted(names.short(name))));
    }
    lines.push(describe::dotted(sides));
    lines.extend(code.brief_stack());
    Some(lines)
}

/// Says how long the launching thread waited for a CPU around a gap. Samples are further apart than
/// most gaps are long, so only a wait that could explain the gap is told.
fn cpu_wait(view: &View, gap: &Gap, span: Span) -> Option<String> {
    let host_ns = gap.causes[Cause::Host];
    if host_ns == 0 {
        return None;
    }
    let wait = view.cpu_wait(gap.launcher?, span)?;
    if wait.waited_ns < host_ns / 4 || wait.waited_ns < wait.span.duration() / 100 {
        return None;
    }
    Some(format!(
        "the launching thread waited for a CPU for {} of the {} around this",
        duration(wait.waited_ns),
        duration(wait.span.duration())
    ))
}
