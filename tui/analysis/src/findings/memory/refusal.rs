//! The finding `out_of_memory`, for a request that the GPU had no room for.

use trace::{MemoryKey, MemoryTable, Span};
use wire::memory::{Heap, Owner, Refusal};

use super::{OUT_OF_MEMORY, advice_on_growth};
use crate::findings::evidence::Evidence;
use crate::findings::failure::CUDA_OUT_OF_MEMORY;
use crate::findings::finding::Finding;
use crate::memory::{Layer, Statement, gauges};
use crate::{describe, text, units};

/// A program that fails this soon after a request has failed for it.
const FATAL_WITHIN_NS: u64 = 30_000_000_000;

/// How many holders are named.
const MAX_HOLDERS: usize = 3;

/// Why the request may have failed.
struct Circumstances {
    /// The size of the request, if it is known.
    request_bytes: Option<u64>,
    capacity_bytes: Option<u64>,
    in_use_bytes: u64,
    unused_bytes: u64,
    others_bytes: Option<u64>,
}

/// Reports the last request in the window that failed.
pub fn refusal(run: &Evidence, growth: Option<&Finding>) -> Option<Finding> {
    let span = run.totals.span;
    let statements = Statement::all(run.view, span.into(), 0);
    let tables = statements.iter().flat_map(|statement| {
        let refusals = statement.history.refusals.iter();
        let inside = refusals.filter(|table| (span.start..=span.end).contains(&table.span.end));
        inside.map(|table| statement.of_table(table))
    });
    match tables.max_by_key(|statement| statement.now.time_ns()) {
        Some(statement) => of_table(run, &statement, growth),
        None if run.view.memory().next().is_none() => of_failed_call(run, growth),
        None => None,
    }
}

fn of_table(
    run: &Evidence,
    statement: &Statement<'_>,
    growth: Option<&Finding>,
) -> Option<Finding> {
    let table: &MemoryTable = statement.now.table;
    let refusal = table.refusal()?;
    let time_ns = table.span.end;
    let memory = Some(statement.key.device).filter(|_| refusal.heap != Heap::PINNED);
    let circumstances = Circumstances {
        request_bytes: Some(refusal.bytes).filter(|&bytes| bytes > 0),
        capacity_bytes: gauges::capacity_bytes(run.view, memory, time_ns),
        in_use_bytes: table.live_bytes(),
        unused_bytes: statement.now.total(|holder| holder.owner == Owner::RESERVE),
        others_bytes: gauges::others_bytes(run.view, statement.key, time_ns),
    };
    let failed_exit = describe::failed_exit(run.facts);
    let is_fatal = failed_exit.is_some_and(|exit| exit.time_ns < time_ns + FATAL_WITHIN_NS);

    let mut text = request_text(run, statement.key, refusal, time_ns);
    text += &holders_text(statement, &circumstances);
    if !is_fatal
        && run
            .totals
            .last_kernel
            .as_ref()
            .is_some_and(|last| last.event.start > time_ns)
    {
        text += " The program went on.";
    }
    let advice = advice(&circumstances, growth);
    let weight = if is_fatal { f64::MAX } else { 1.0 };
    let finding = Finding::new(OUT_OF_MEMORY, weight, text, &advice);
    let stack = run.view.defined_stack(refusal.stack);
    Some(
        finding
            .at(Some(Span::new(time_ns, time_ns)))
            .in_stack(stack),
    )
}

fn request_text(run: &Evidence, key: MemoryKey, refusal: Refusal, time_ns: u64) -> String {
    let size = match refusal.bytes {
        0 => "memory".to_owned(),
        bytes => units::bytes(bytes),
    };
    let place = match refusal.heap {
        Heap::PINNED => "pinned memory".to_owned(),
        _ if is_gpu_guessed(run, key, refusal) => {
            format!("memory, probably on GPU {}", key.device)
        }
        _ => format!("memory on GPU {}", key.device),
    };
    let mut text = format!(
        "Out of {place}: a request of {} for {size} failed at {}",
        describe::process(run.facts, key.process),
        units::time_to(time_ns, 1_000_000),
    );
    if refusal.count > 1 {
        text += &format!(
            ", after {}",
            units::counted(refusal.count - 1, "earlier one")
        );
    }
    text + "."
}

/// The driver tells neither the size of a request nor its GPU. That leaves a doubt if the process
/// has memory on another.
fn is_gpu_guessed(run: &Evidence, key: MemoryKey, refusal: Refusal) -> bool {
    let mut keys = run.view.memory().map(|(other, _)| other);
    refusal.bytes == 0
        && keys.any(|other| other.process == key.process && other.device != key.device)
}

/// Says who held the memory: the largest lines, the reserve, and the other processes.
fn holders_text(statement: &Statement<'_>, circumstances: &Circumstances) -> String {
    let mut text = format!(
        " It had {} in use",
        units::bytes(circumstances.in_use_bytes)
    );
    if let Some(capacity) = circumstances.capacity_bytes {
        text += &format!(" of {}", units::bytes(capacity));
    }
    text += &largest_holders(statement);
    text += ".";
    if statement.layers().contains(&Layer::Reserved(Heap::TENSORS))
        || circumstances.unused_bytes > 0
    {
        let unused = units::bytes(circumstances.unused_bytes);
        text += &format!(" Another {unused} were reserved but unused.");
    }
    if statement.now.table.lacks_earlier() {
        text += " What it had from the driver before the recording is not counted.";
    }
    text + &others_text(circumstances.others_bytes)
}

/// Lists the largest holders after a colon, such as `: 2.00 GiB at train.py:7 in step`.
pub(super) fn largest_holders(statement: &Statement<'_>) -> String {
    let mut holdings = statement.holdings();
    let min_bytes = (statement.now.bytes_in_use() / 100).max(1);
    holdings.retain(|own| own.identity.owner != Owner::RESERVE && own.live_bytes >= min_bytes);
    holdings.sort_by_key(|holding| std::cmp::Reverse(holding.live_bytes));
    let parts = holdings.iter().take(MAX_HOLDERS).map(|holding| {
        let link = if holding.stack.is_some() { " at" } else { "" };
        let label = text::squeeze(&holding.label(), 60);
        format!("{}{link} {label}", units::bytes(holding.live_bytes))
    });
    let list = parts.collect::<Vec<_>>().join(", ");
    if list.is_empty() {
        list
    } else {
        format!(": {list}")
    }
}

fn others_text(others_bytes: Option<u64>) -> String {
    match others_bytes {
        Some(0) => " No other process had any.".into(),
        Some(bytes) => format!(" Other processes had {}.", units::bytes(bytes)),
        None => " What other processes had is not known.".into(),
    }
}

fn advice(circumstances: &Circumstances, growth: Option<&Finding>) -> String {
    let Circumstances {
        request_bytes,
        capacity_bytes,
        in_use_bytes,
        unused_bytes,
        others_bytes,
    } = *circumstances;
    // A cause must be large enough to have met the request, and to matter beside what is in use.
    let would_do = |bytes: u64| bytes >= request_bytes.unwrap_or(1) && bytes >= in_use_bytes / 10;
    let is_impossible = request_bytes
        .zip(capacity_bytes)
        .is_some_and(|(asked, all)| asked > all);
    let needed_bytes = request_bytes.zip(others_bytes).map(|(asked, others)| {
        let parts = [asked, others, in_use_bytes, unused_bytes];
        parts.into_iter().fold(0, u64::saturating_add)
    });
    // The other half allows for the context, and for an old reading of the others.
    let had_room = needed_bytes
        .zip(capacity_bytes)
        .is_some_and(|(needed, all)| needed < all / 2);
    if is_impossible {
        "That is more than the GPU has. Check the sizes at this line.".into()
    } else if let Some(growth) = growth {
        advice_on_growth(growth)
    } else if had_room {
        "The GPU had room. Look for a limit on the process, such as \
         torch.cuda.set_per_process_memory_fraction."
            .into()
    } else if others_bytes.is_some_and(would_do) {
        "Stop the other processes, or use a GPU that is free. nvidia-smi lists them.".into()
    } else if request_bytes.is_some() && would_do(unused_bytes) {
        "There was room, but in pieces. Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."
            .into()
    } else {
        "Ask for less at this line, or make the largest holders smaller, as with a smaller batch or a \
         lower precision. gptui memory lists them."
            .into()
    }
}

/// Without tables, a failed call counts only if the program then failed: libraries try and retry.
fn of_failed_call(run: &Evidence, growth: Option<&Finding>) -> Option<Finding> {
    let exit = describe::failed_exit(run.facts)?;
    let call = run.totals.first_failure.as_ref()?;
    let time_ns = call.event.start;
    if call.event.value != CUDA_OUT_OF_MEMORY || exit.time_ns > time_ns + FATAL_WITHIN_NS {
        return None;
    }

    let mut text = format!(
        "Out of memory: {} failed at {}.",
        text::squeeze(&describe::item_for_people(call, &run.names), 60),
        units::time_to(time_ns, 1_000_000),
    );
    let key = run.totals.last_kernel.as_ref().map(|kernel| MemoryKey {
        device: kernel.event.device,
        process: call.process,
    });
    let own_bytes = key.and_then(|key| gauges::process_bytes(run.view, key, time_ns));
    let others_bytes = key.and_then(|key| gauges::others_bytes(run.view, key, time_ns));
    if let Some(bytes) = own_bytes {
        text += &format!(
            " At its last reading the process had {}.",
            units::bytes(bytes)
        );
    }
    text += &others_text(others_bytes);

    let advice = match growth {
        Some(growth) => advice_on_growth(growth),
        None => "Use a smaller batch, or free GPU memory that other processes hold.".into(),
    };
    let finding = Finding::new(OUT_OF_MEMORY, f64::MAX, text, &advice);
    Some(
        finding
            .at(Some(call.span()))
            .in_stack(run.stack(call.stack())),
    )
}
