//! Finds the memory that keeps growing: by line where tables say who holds it, and else by the sensors.

use std::collections::BTreeMap;
use std::sync::Arc;

use trace::{MemoryKey, MemoryTable, Series, Span, Stack, Totals, View};
use wire::memory::{Heap, Owner};
use wire::metrics::Role;
use wire::{DeviceId, ProcessId};

use super::gauges::{self, Reading};
use super::holders::{Identity, Resolver};
use super::statement::Statement;
use super::trend::Trend;

/// The least growth that counts. The sensors move in steps of 2 MiB, and RAM with all that runs.
const MIN_LINE_BYTES: u64 = 1 << 20;
const MIN_SENSED_BYTES: u64 = 32 << 20;
const MIN_RAM_BYTES: u64 = 128 << 20;

/// A line that gains fewer blocks than this replaces them with larger ones, as a cache does.
const MIN_NEW_BLOCKS: u64 = 5;

/// Some memory that keeps growing.
pub struct Leak {
    pub device: DeviceId,
    pub process: Option<ProcessId>,
    pub source: Source,
    pub trend: Trend,
}

/// What shows a leak.
pub enum Source {
    Line {
        heap: Heap,
        /// There is none if the holder has no stack.
        stack: Option<Arc<Stack>>,
        /// Whether ever more blocks are kept, and not only ever larger ones.
        keeps_blocks: bool,
    },
    /// The process's sensor grows, and no allocation does.
    Unexplained,
    /// A sensor grows, in a trace without tables.
    Process,
    Gpu,
    Ram,
}

/// One line's floor in each table.
struct Floors {
    readings: Vec<Reading>,
    /// How many blocks it has in each table.
    blocks: Vec<u64>,
    stack: Option<Arc<Stack>>,
}

/// Finds the leaks in `span`, which must lie after the program's start-up.
pub fn find(view: &View, totals: &Totals, span: Span) -> Vec<Leak> {
    let statements = Statement::all(view, span.into(), 0);
    if view.memory().next().is_none() {
        return by_sensors(view, totals, span);
    }

    let mut leaks = Vec::new();
    for statement in &statements {
        // A program that has run out grows no further.
        let refusals = statement.history.refusals.iter();
        let full_ns = refusals
            .map(|table| table.span.end)
            .find(|&time| span.contains(time));
        let mut own = of_lines(statement, span);
        if own.is_empty()
            && let Some(full_ns) = full_ns
        {
            own = of_lines(statement, Span::new(span.start, full_ns));
        }
        if own.is_empty() {
            own.extend(unexplained(statement, totals, span));
        }
        leaks.extend(own);
    }
    leaks
}

/// The growth over all of `floors`. A leak may also set in later, so their second half counts too,
/// unless they have fallen before, as with each request of a server.
fn trend_of(floors: &[Reading], min_bytes: u64) -> Option<Trend> {
    let of_second_half = || {
        let has_never_fallen = floors.is_sorted_by_key(|reading| reading.bytes);
        Trend::of(&floors[floors.len() / 2..]).filter(|_| has_never_fallen)
    };
    let trend = Trend::of(floors).or_else(of_second_half);
    trend.filter(|trend| trend.bytes() >= min_bytes)
}

fn of_lines(statement: &Statement<'_>, span: Span) -> Vec<Leak> {
    let tables = statement.history.tables_in(span);
    let is_inside = |table: &&MemoryTable| table.span.clip(span) == table.span;
    let tables: Vec<&MemoryTable> = tables.iter().filter(is_inside).collect();

    let mut leaks = Vec::new();
    for (identity, floors) in floors_by_line(statement.view, &tables) {
        let Some(trend) = trend_of(&floors.readings, MIN_LINE_BYTES) else {
            continue;
        };
        let third = floors.blocks.len() / 3;
        let early_blocks = floors.blocks[..third].iter().max().copied().unwrap_or(0);
        let late_blocks = floors.blocks[2 * third..]
            .iter()
            .max()
            .copied()
            .unwrap_or(0);
        let source = Source::Line {
            heap: identity.heap,
            stack: floors.stack,
            // Only the holders of stacks count their blocks.
            keeps_blocks: identity.owner != Owner::STACK
                || late_blocks >= early_blocks.saturating_add(MIN_NEW_BLOCKS),
        };
        leaks.push(Leak::of(statement.key, source, trend));
    }
    leaks
}

/// The floors of each line that holds something throughout the last table. No other can be leaking.
fn floors_by_line(view: &View, tables: &[&MemoryTable]) -> BTreeMap<Identity, Floors> {
    let mut resolver = Resolver::new(view);
    let mut lines = BTreeMap::<Identity, Floors>::new();
    let Some(last) = tables.last() else {
        return lines;
    };
    let mut kept: Vec<_> = last.holders().iter().collect();
    // Once small tensors pile up, they get their lines.
    let can_leak = |owner| ![Owner::RESERVE, Owner::SMALL].contains(&owner);
    kept.retain(|holder| holder.floor_bytes > 0 && can_leak(holder.owner));
    kept.sort_by_key(|holder| std::cmp::Reverse(holder.floor_bytes));
    for holder in kept {
        lines
            .entry(resolver.identity(holder))
            .or_insert_with(|| Floors {
                // A growing line has its floor at the start of a table's span.
                readings: tables
                    .iter()
                    .map(|table| Reading {
                        time_ns: table.span.start,
                        bytes: 0,
                    })
                    .collect(),
                blocks: vec![0; tables.len()],
                stack: resolver.stack(holder).cloned(),
            });
    }

    for (index, table) in tables.iter().enumerate() {
        for holder in table.holders() {
            if let Some(floors) = lines.get_mut(&resolver.identity(holder)) {
                let reading = &mut floors.readings[index];
                reading.bytes = reading.bytes.saturating_add(holder.floor_bytes);
                floors.blocks[index] = floors.blocks[index].saturating_add(holder.blocks);
            }
        }
    }
    lines
}

fn unexplained(statement: &Statement<'_>, totals: &Totals, span: Span) -> Option<Leak> {
    let series = gauges::process_series(statement.view.facts(), statement.key)?;
    if !varies_by(totals, series, MIN_SENSED_BYTES) {
        return None;
    }
    let readings = gauges::unexplained_readings(statement, span);
    let trend = trend_of(&readings, MIN_SENSED_BYTES)?;
    Some(Leak::of(statement.key, Source::Unexplained, trend))
}

/// Whether a series is worth reading sample by sample.
fn varies_by(totals: &Totals, series: Series, bytes: u64) -> bool {
    let level = totals.series.get(&series).map(|totals| totals.level);
    level.is_some_and(|level| level.max - level.min >= bytes as f64)
}

/// Takes the most exact sensor that each GPU has: the process's, the GPU's, or a Jetson's RAM.
fn by_sensors(view: &View, totals: &Totals, span: Span) -> Vec<Leak> {
    let facts = view.facts();
    let mut leaks = Vec::new();
    for device in facts.gpus_with_sensors() {
        if view.gpu_span().is_some() && !totals.devices.contains_key(&device) {
            continue;
        }
        let keys = facts
            .processes
            .keys()
            .map(|&process| MemoryKey { device, process });
        let sensed = keys.filter_map(|key| Some((key, gauges::process_series(facts, key)?)));
        let sensed: Vec<_> = sensed
            .filter(|(_, own)| totals.series.contains_key(own))
            .collect();
        for &(key, series) in &sensed {
            if varies_by(totals, series, MIN_SENSED_BYTES) {
                let trend = trend_of(&gauges::process_readings(view, key, span), MIN_SENSED_BYTES);
                leaks.extend(trend.map(|trend| Leak::of(key, Source::Process, trend)));
            }
        }
        if sensed.is_empty() {
            leaks.extend(of_whole_gpu(view, totals, device, span));
        }
    }
    leaks
}

fn of_whole_gpu(view: &View, totals: &Totals, device: DeviceId, span: Span) -> Option<Leak> {
    let facts = view.facts();
    let (source, metric, min_bytes) = match facts.metric(Role::GpuMemoryUsed, Some(device)) {
        Some(metric) => (Source::Gpu, metric, MIN_SENSED_BYTES),
        None if gauges::is_integrated(facts, device) => (
            Source::Ram,
            facts.metric(Role::RamUsed, None)?,
            MIN_RAM_BYTES,
        ),
        None => return None,
    };
    if !varies_by(totals, Series::single(metric.id), min_bytes) {
        return None;
    }
    let info = metric.info();
    Some(Leak {
        device,
        process: None,
        source,
        trend: trend_of(
            &gauges::readings(view, info.role, info.device, span),
            min_bytes,
        )?,
    })
}

impl Leak {
    fn of(key: MemoryKey, source: Source, trend: Trend) -> Self {
        Leak {
            device: key.device,
            process: Some(key.process),
            source,
            trend,
        }
    }

    /// The GPU whose memory fills up, or `None` for the host's.
    pub fn filling(&self) -> Option<DeviceId> {
        match self.source {
            Source::Line {
                heap: Heap::PINNED, ..
            } => None,
            _ => Some(self.device),
        }
    }
}
