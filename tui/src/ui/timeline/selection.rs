//! The selected event or gap, explained.

use ratatui::style::Style;
use trace::{Cause, Item, Job, Lane, Names, Selectable, Span, View};
use wire::Kind;

use crate::ui::canvas::Line;
use crate::units::{self, duration, percent, share};
use crate::{analysis, describe, text};

/// The work inside a range is summed only while that takes a moment: up to this many of the trace's blocks.
const SUMMED_BLOCKS: usize = 64;

pub struct Selection {
    pub spot: Selectable,
    /// The launch call of GPU work, or the first work of a call.
    pub counterpart: Option<Selectable>,
    pub lines: Vec<Line>,
}

impl Selection {
    pub fn new(view: &View, spot: Selectable, job: &Job) -> Self {
        let (counterpart, title, lines) = match &spot {
            Selectable::Gap(device, span) => {
                (None, format!("gap on GPU {device}"), gap(view, *device, *span, job).unwrap_or_default())
            }
            Selectable::Event(_, item) => {
                let (counterpart, names) = (view.counterpart(item), view.names());
                let title = format!("{} {}", item.event.kind.name(), text::squeeze(describe::item(item, &names), 200));
                let title = if names.short(item.name).starts_with(item.event.kind.name()) {
                    names.short(item.name).into()
                } else {
                    title
                };
                let lines = event(view, &names, item, counterpart.as_ref(), job);
                (counterpart, title, lines)
            }
        };
        let span = spot.span();
        let length = if span.is_empty() { String::new() } else { duration(span.duration()) + " " };
        let title = (format!("{length}{title}, at {}", units::time(span.start)), Style::new().bold());
        let rest = lines.into_iter().filter(|line| !line.is_empty()).map(|line| (line, Style::new()));
        Selection { spot, counterpart, lines: [title].into_iter().chain(rest).collect() }
    }

    pub fn lane(&self) -> Lane {
        match self.spot {
            Selectable::Event(lane, _) => lane,
            Selectable::Gap(device, _) => Lane::Idle(device, Cause::Host),
        }
    }
}

fn event(view: &View, names: &Names, item: &Item, counterpart: Option<&Selectable>, job: &Job) -> Vec<String> {
    let (event, facts) = (item.event, view.facts());
    let other = counterpart.and_then(|spot| if let Selectable::Event(_, other) = spot { Some(other) } else { None });
    let apart =
        |from: u64, to: u64| format!("{} {}", duration(to.abs_diff(from)), if to >= from { "after" } else { "before" });
    let owner = describe::process(facts, item.process);
    if event.kind.is_gpu_work() {
        let size = match event.kind {
            Kind::Kernel => view.shape(event.op).map_or(String::new(), |shape| describe::shape(&shape)),
            Kind::Copy | Kind::Memset if event.value > 0 && event.duration() > 0 => {
                let rate = units::bandwidth(event.value as f64 * 1e9 / event.duration() as f64);
                format!("{} at {rate}", units::bytes(event.value as u64))
            }
            _ => String::new(),
        };
        let launch = other.map_or("its launch call is not in the trace".into(), |call| {
            format!("starts {} its {} returned", apart(call.event.end, event.start), names.short(call.name))
        });
        let full = Some(names.full(item.name)).filter(|&full| full != names.short(item.name)).unwrap_or("");
        return vec![
            describe::dotted([size, format!("GPU {} stream {}", event.device, event.lane), owner]),
            launch,
            full.into(),
        ];
    }
    let place = describe::dotted([owner, describe::thread(facts, item.process, event.thread())]);
    let about = match (event.kind, other) {
        (Kind::Call, _) if event.value != 0 => format!("returned {}", describe::cuda_error(event.value)),
        (Kind::Call, Some(work)) => {
            format!(
                "launched {}, which starts {} it returned",
                describe::quoted(names.short(work.name)),
                apart(event.end, work.event.start)
            )
        }
        (Kind::Range, _) if view.blocks_in(item.span()) <= SUMMED_BLOCKS => {
            meanwhile(view, item.span(), job).unwrap_or_default()
        }
        (Kind::OpenRange, _) => "it was still open here, and its end is not in the trace".into(),
        _ => String::new(),
    };
    vec![about, place]
}

fn meanwhile(view: &View, span: Span, job: &Job) -> Option<String> {
    let totals = view.try_totals(span.into(), job)?;
    let (id, device) = totals.devices.iter().max_by_key(|(_, device)| device.busy_ns)?;
    let part = |ns| percent(share(ns, span.duration()));
    let kernels = units::counted(totals.count(Kind::Kernel), "kernel");
    let mut text = format!("meanwhile {kernels}; GPU {id} busy {}", part(device.busy_ns));
    if device.idle.causes[Cause::Host] > 0 {
        let shares = describe::host_shares(&device.idle, &view.names(), 3);
        text += &format!(", waiting for the host {} ({shares})", part(device.idle.causes[Cause::Host]));
    }
    Some(text)
}

fn gap(view: &View, id: wire::DeviceId, span: Span, job: &Job) -> Option<Vec<String>> {
    let (totals, facts) = (view.try_totals(span.into(), job)?, view.facts());
    let (device, names) = (totals.devices.get(&id)?, view.names());
    let mut causes: Vec<Cause> = Cause::ALL.into_iter().filter(|&cause| device.idle.causes[cause] > 0).collect();
    causes.sort_by_key(|&cause| std::cmp::Reverse(device.idle.causes[cause]));
    let hole = view.holes().into_iter().find(|hole| Span::new(hole.start_ns, hole.end_ns).falls_in(span));
    let explain = |cause: Cause| {
        let why = match (cause, hole) {
            (Cause::Host, _) => describe::host_shares(&device.idle, &names, 3),
            (Cause::Unknown, Some(hole)) => describe::hole_cause(hole.cause).into(),
            _ => describe::cause(cause).into(),
        };
        format!("{} {}: {why}", cause.name(), duration(device.idle.causes[cause]))
    };
    let mut lines: Vec<String> = causes.into_iter().map(explain).collect();

    let gap = device.longest.first()?;
    let waited = gap.launcher.filter(|_| gap.causes[Cause::Host] > 0).and_then(|thread| view.cpu_wait(thread, span));
    // Samples are further apart than most gaps are long, so only a wait that could explain the gap is told.
    let explains = |&trace::CpuWait { waited_ns: ns, span: around }: &trace::CpuWait| {
        ns >= gap.causes[Cause::Host] / 4 && ns >= around.duration() / 100
    };
    lines.extend(waited.filter(explains).map(|trace::CpuWait { waited_ns: ns, span: around }| {
        format!(
            "the launching thread waited for a CPU for {} of the {} around this",
            duration(ns),
            duration(around.duration())
        )
    }));
    let users = analysis::sensors::untraced_users(facts, &totals, id).into_iter().take(2);
    lines.extend(users.map(|user| {
        format!("process {}, which is not traced, was loading this GPU {:.0}%", user.pid, user.load_percent)
    }));
    let side = |word: &str, name: Option<_>| {
        name.map_or(String::new(), |it| format!("{word} {}", describe::quoted(names.short(it))))
    };
    lines.push(describe::dotted([side("after", gap.before), side("until", gap.after)]));
    Some(lines)
}
