//! The finding `memory_growth`: memory keeps growing after start-up.

use trace::Span;
use wire::memory::Heap;

use crate::findings::evidence::Evidence;
use crate::findings::finding::Finding;
use crate::memory::gauges;
use crate::memory::leaks::{self, Leak, Source};
use crate::{describe, units};

const SECOND_NS: u64 = 1_000_000_000;
const DAY_NS: u64 = 86_400 * SECOND_NS;

/// Growth that fills the memory later than this is not told.
const MAX_FILLING_NS: u64 = 7 * DAY_NS;

/// Without steps, nothing tells a start-up from the rest but its length.
const MIN_NS_WITHOUT_STEPS: u64 = 20 * SECOND_NS;

/// What looks like a cache is told only if it fills the memory within this many times its own length.
const CACHE_LENGTHS: u64 = 3;

/// Reports the fastest leak, with all that grows beside it in the same memory.
pub fn memory_growth(run: &Evidence) -> Option<Finding> {
    let mut leaks = leaks::find(run.view, run.totals, span_to_judge(run)?);
    leaks.retain(|leak| !may_be_cache(run, leak));
    leaks.sort_by(|a, b| b.trend.bytes_per_ns.total_cmp(&a.trend.bytes_per_ns));
    let (top, others) = leaks.split_first()?;
    let beside: Vec<&Leak> = others
        .iter()
        .filter(|other| other.process == top.process && other.filling() == top.filling())
        .collect();
    let rate_beside: f64 = beside.iter().map(|other| other.trend.bytes_per_ns).sum();
    let all_rate = top.trend.bytes_per_ns + rate_beside;

    let filling_ns = filling_ns(run, top, all_rate);
    if filling_ns.is_some_and(|ns| ns > MAX_FILLING_NS) {
        return None;
    }
    let mut text = format!(
        "{} by about {}, from {} to {} in {}.",
        what_grows(run, top),
        rate_text(run, top.trend.bytes_per_ns),
        units::bytes(top.trend.first.bytes),
        units::bytes(top.trend.last.bytes),
        units::duration(top.trend.duration_ns()),
    );
    if !beside.is_empty() {
        let lines = units::counted(beside.len() as u64, "other line");
        text += &format!(" With {lines}, that is {}.", rate_text(run, all_rate));
    }
    if let Some(ns) = filling_ns {
        text += &filling_text(top, ns);
    }

    let weight = match filling_ns {
        Some(ns) if ns < DAY_NS => 0.95,
        _ => 0.1,
    };
    let span = Span::new(top.trend.first.time_ns, top.trend.last.time_ns);
    let finding = Finding::new("memory_growth", weight, text, advice(run, top)).at(Some(span));
    Some(match &top.source {
        Source::Line { stack, .. } => finding.in_stack(stack.clone()),
        _ => finding,
    })
}

fn span_to_judge(run: &Evidence) -> Option<Span> {
    if let Some(steady) = &run.steady {
        return Some(steady.totals.span);
    }
    let whole = run.totals.span;
    let span = run.view.gpu_span().map_or(whole, |work| work.clip(whole));
    (span.duration() >= MIN_NS_WITHOUT_STEPS).then_some(span)
}

/// How long after the last reading of a leak its memory is full, at this rate.
fn filling_ns(run: &Evidence, leak: &Leak, bytes_per_ns: f64) -> Option<u64> {
    let free_bytes = gauges::free_bytes(run.view, leak.filling(), leak.trend.last.time_ns)?;
    Some((free_bytes as f64 / bytes_per_ns) as u64)
}

/// Whether a leak may just as well be the cache of one long request, which is freed at its end.
fn may_be_cache(run: &Evidence, leak: &Leak) -> bool {
    let looks_like_cache = match leak.source {
        Source::Line { keeps_blocks, .. } => !keeps_blocks,
        Source::Unexplained => false,
        // An allocator keeps what the longest request so far has needed.
        Source::Process | Source::Gpu | Source::Ram => run.latencies.requests.is_some(),
    };
    let soon_ns = leak.trend.duration_ns().saturating_mul(CACHE_LENGTHS);
    looks_like_cache && filling_ns(run, leak, leak.trend.bytes_per_ns).is_none_or(|ns| ns > soon_ns)
}

fn what_grows(run: &Evidence, leak: &Leak) -> String {
    let gpu = leak.device;
    let process = leak.process.map_or(String::new(), |process| {
        describe::process(run.facts, process)
    });
    match &leak.source {
        Source::Line { heap, stack, .. } => {
            let owner = if stack.is_some() {
                "one line"
            } else {
                &process
            };
            match *heap {
                Heap::TENSORS => format!("Memory leaks on GPU {gpu}: the tensors of {owner} grow"),
                Heap::PINNED => format!("Pinned memory leaks: what {owner} holds grows"),
                heap => format!(
                    "Memory leaks on GPU {gpu}: the {} memory of {owner} grows",
                    heap.name()
                ),
            }
        }
        Source::Unexplained => {
            format!(
                "Memory leaks on GPU {gpu}, outside the allocations: what {process} holds grows"
            )
        }
        Source::Process => format!("The memory of {process} on GPU {gpu} keeps growing"),
        Source::Gpu => format!("The memory in use on GPU {gpu} keeps growing"),
        Source::Ram => "The RAM in use, which is the GPU's memory too, keeps growing".into(),
    }
}

/// Writes a rate for each step, or else for each second.
fn rate_text(run: &Evidence, bytes_per_ns: f64) -> String {
    let (ns, unit) = match run.steady_steps() {
        Some(steps) => {
            let of_one = units::share(steps.count_with_cut(), steps.processes);
            (run.usual().recorded_ns() as f64 / of_one.max(1.0), "step")
        }
        None => (SECOND_NS as f64, "second"),
    };
    format!("{} a {unit}", units::bytes((bytes_per_ns * ns) as u64))
}

fn filling_text(leak: &Leak, filling_ns: u64) -> String {
    let memory = match leak.filling() {
        Some(_) => "The GPU's memory",
        None => "The RAM",
    };
    let full_ns = leak.trend.last.time_ns + filling_ns;
    let length = units::duration(filling_ns);
    if filling_ns < leak.trend.duration_ns() {
        format!(
            " {memory} is then full at about {}.",
            units::time_to(full_ns, SECOND_NS)
        )
    } else {
        format!(" {memory} will be full about {length} later.")
    }
}

fn advice(run: &Evidence, leak: &Leak) -> &'static str {
    match leak.source {
        Source::Line { stack: None, .. } if !run.view.has_stacks() => {
            "To see the line, record with --stacks on."
        }
        Source::Line { stack: None, .. } if run.facts.header.every_ns > 0 => {
            "To see the line, record for long enough that the growth shows in one turn."
        }
        Source::Line { stack: None, .. } => {
            "These allocations have no stack. Look for one in the loop that is never freed; gptui \
             events lists the calls."
        }
        Source::Line {
            keeps_blocks: false,
            ..
        } => "This line replaces its memory with more each time. Give what it builds up a limit.",
        Source::Line {
            heap: Heap::TENSORS,
            ..
        } => {
            "Something keeps this line's tensors, such as a list, or a loss that is added up with \
             its graph. Keep .item() or .cpu() in their place, or drop them."
        }
        Source::Line { .. } => {
            "Free what this line allocates, or allocate it once before the loop."
        }
        Source::Unexplained => {
            "Look for streams, events, graphs, handles or modules that are made in the loop and never \
             destroyed. In turns, it may also be blocks from between them."
        }
        Source::Process | Source::Gpu | Source::Ram => {
            "Only the sensors show this. To see the line, record the program with a sampler later \
             than 0.1.0 and without --memory off."
        }
    }
}
