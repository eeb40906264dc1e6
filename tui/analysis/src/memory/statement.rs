//! The memory of one process on one GPU in a window: at its end, at its peak, and its growth.

use std::collections::BTreeMap;

use trace::{MemoryHistory, MemoryKey, MemoryTable, Span, View, Window};
use wire::memory::{Holder, Owner};

use super::difference;
use super::holders::{Holding, Identity, Resolver};

/// How long before its end a process may be cleaning up.
const CLEAN_UP_NS: u64 = 5_000_000_000;

/// A moment of which a table says who held what.
#[derive(Clone, Copy)]
pub struct Moment<'a> {
    pub table: &'a MemoryTable,
    /// Whether it is the table's peak, and not its end.
    is_peak: bool,
}

impl<'a> Moment<'a> {
    pub fn end_of(table: &'a MemoryTable) -> Self {
        Moment {
            table,
            is_peak: false,
        }
    }

    pub fn time_ns(self) -> u64 {
        if self.is_peak {
            self.table.peak_ns
        } else {
            self.table.span.end
        }
    }

    /// The memory that was in use.
    pub fn bytes_in_use(self) -> u64 {
        if self.is_peak {
            self.table.peak_bytes
        } else {
            self.table.live_bytes()
        }
    }

    /// What one of the table's holders held.
    pub fn bytes_of(self, holder: &Holder) -> u64 {
        if self.is_peak {
            holder.at_peak_bytes
        } else {
            holder.live_bytes
        }
    }

    /// What the `wanted` holders held together.
    pub fn total(self, wanted: impl Fn(&Holder) -> bool) -> u64 {
        let holders = self.table.holders().iter().filter(|holder| wanted(holder));
        holders
            .map(|holder| self.bytes_of(holder))
            .fold(0, u64::saturating_add)
    }
}

/// The figures of a window.
#[derive(Clone, Copy)]
pub struct Statement<'a> {
    pub view: &'a View,
    pub key: MemoryKey,
    pub history: &'a MemoryHistory,
    pub span: Span,
    /// The tables that end in the window.
    pub(super) tables: &'a [MemoryTable],
    /// Those of them over which growth is measured.
    pub(super) growing: &'a [MemoryTable],
    /// The moment that the live figures are of. It is the end unless another is chosen.
    pub now: Moment<'a>,
    pub peak: Moment<'a>,
}

impl<'a> Statement<'a> {
    /// Makes a statement for each process and GPU whose memory is known in the window, with the
    /// highest peak first. Growth is measured from `growth_start_ns` on.
    pub fn all(view: &'a View, window: Window, growth_start_ns: u64) -> Vec<Self> {
        let window = view.within_cut(window);
        let mut statements: Vec<_> = view
            .memory()
            .filter_map(|(key, history)| {
                Statement::new(view, key, history, window, growth_start_ns)
            })
            .collect();
        statements.sort_by_key(|statement| std::cmp::Reverse(statement.peak.bytes_in_use()));
        statements
    }

    fn new(
        view: &'a View,
        key: MemoryKey,
        history: &'a MemoryHistory,
        window: Window,
        growth_start_ns: u64,
    ) -> Option<Self> {
        let span = window.span().clip(view.span());
        let touching = history.tables_in(span);
        let ended_by = |time_ns| touching.partition_point(|table| table.span.end <= time_ns);
        let all_tables = &touching[ended_by(span.start)..ended_by(span.end)];
        let mut tables = all_tables;
        if window.to.is_none() {
            tables = without_clean_up(tables);
        }
        let opening = history.table_at(span.start);
        let now = Moment::end_of(tables.last().or(opening)?);

        let peaks = touching
            .iter()
            .filter(|table| (span.start..=span.end).contains(&table.peak_ns))
            .map(|table| Moment {
                table,
                is_peak: true,
            });
        // Of equal moments, `max_by_key` gives the last.
        let moments = opening.map(Moment::end_of).into_iter().chain(peaks);
        let peak = moments
            .chain([now])
            .rev()
            .max_by_key(|own| own.bytes_in_use())?;

        let first_growing = tables.partition_point(|table| table.span.end <= growth_start_ns);
        Some(Statement {
            view,
            key,
            history,
            span,
            tables: all_tables,
            growing: &tables[first_growing..],
            now,
            peak,
        })
    }

    /// The statement of one table alone, such as that of a failed request.
    pub fn of_table(self, table: &'a MemoryTable) -> Self {
        Statement {
            tables: &[],
            growing: &[],
            now: Moment::end_of(table),
            peak: Moment::end_of(table),
            ..self
        }
    }

    /// The first and the last table between which growth is measured, if there are two.
    ///
    /// A program's first table begins with nothing held, and one that begins before the window may
    /// have its floors there.
    pub(super) fn growth_ends(&self) -> Option<[&'a MemoryTable; 2]> {
        match self.growing {
            [first, .., last] => Some([first, last]),
            _ => None,
        }
    }

    /// What each line holds, and each owner that is no line, in no order that matters.
    pub fn holdings(&self) -> Vec<Holding> {
        let mut resolver = Resolver::new(self.view);
        let mut holdings = BTreeMap::<Identity, Holding>::new();
        let mut for_each = |table: &MemoryTable, edit: &dyn Fn(&mut Holding, &Holder)| {
            for holder in table.holders() {
                let identity = resolver.identity(holder);
                let holding = holdings
                    .entry(identity)
                    .or_insert_with(|| Holding::new(identity));
                let most_bytes = holder.live_bytes.max(holder.at_peak_bytes);
                holding.consider(resolver.stack(holder), most_bytes);
                edit(holding, holder);
            }
        };

        for table in self.tables {
            for_each(table, &|holding, holder| {
                holding.allocations = holding.allocations.saturating_add(holder.allocations);
            });
        }
        for_each(self.now.table, &|holding, holder| {
            holding.live_bytes = holding.live_bytes.saturating_add(self.now.bytes_of(holder));
        });
        for_each(self.peak.table, &|holding, holder| {
            holding.peak_bytes = holding
                .peak_bytes
                .saturating_add(self.peak.bytes_of(holder));
        });
        if let Some([first, last]) = self.growth_ends() {
            for (table, sign) in [(first, -1), (last, 1)] {
                for_each(table, &|holding, holder| {
                    let growth = holding.growth_bytes.get_or_insert(0);
                    *growth = growth.saturating_add(sign * difference(0, holder.floor_bytes));
                });
            }
            for holding in holdings.values_mut() {
                holding.growth_bytes.get_or_insert(0);
            }
        }

        let mut holdings: Vec<Holding> = holdings.into_values().collect();
        holdings.retain(|holding| {
            let has_grown = holding.growth_bytes.is_some_and(|growth| growth != 0);
            let is_line = [Owner::STACK, Owner::SMALL].contains(&holding.identity.owner);
            holding.live_bytes > 0
                || holding.peak_bytes > 0
                || has_grown
                || (is_line && holding.allocations > 0)
        });
        holdings
    }
}

/// Leaves out the tables in which a program frees most of its memory as it ends. They would hide what
/// it held.
fn without_clean_up(mut tables: &[MemoryTable]) -> &[MemoryTable] {
    let Some(end_ns) = tables
        .last()
        .filter(|last| last.is_last())
        .map(|last| last.span.end)
    else {
        return tables;
    };
    let first_late = tables.partition_point(|table| table.span.end + CLEAN_UP_NS < end_ns);
    // A table's floors are what stayed throughout, which a step's own blocks do not.
    let kept_bytes = |table: &MemoryTable| {
        let holders = table.holders().iter().filter(|holder| holder.is_in_use());
        holders
            .map(|holder| holder.floor_bytes)
            .fold(0, u64::saturating_add)
    };
    let last_tables = &tables[first_late.saturating_sub(1)..];
    let most_bytes = last_tables.iter().map(kept_bytes).max().unwrap_or(0);
    while let [earlier @ .., last] = tables
        && earlier.len() >= first_late.max(1)
        && last.live_bytes() < most_bytes / 2
    {
        tables = earlier;
    }
    tables
}
