//! What counters add to `gptui kernels` and to the kernels screen.

use std::io::Write;

use anyhow::Result;
use trace::{Names, Totals};

use super::{COLUMNS, Counters, Usage};
use crate::output::{self, Column, Value};
use crate::tables::kernels::{By, Part, Row, Rows};
use crate::{text, units};

/// The kernels whose every value is printed below the table.
const IN_FULL: usize = 5;

/// People get the launch's limits where a row is one shape, and counters where the trace has any.
pub fn columns(counters: &Counters, by: By) -> Vec<Column> {
    let title = |is_shown: bool, title| if is_shown { title } else { "" };
    let (is_shape, has_counters) = (by == By::Shape, counters.were_asked_for());
    let mut columns = vec![
        ("registers", ""),
        ("shared_bytes", ""),
        ("theoretical_occupancy_percent", title(is_shape, "max occup.")),
        ("occupancy_limit", title(is_shape, "limit")),
        ("waves", title(is_shape, "waves")),
        ("counters", ""),
        ("measured_launches", ""),
        ("measured_percent", ""),
        ("verdict", ""),
        ("unmeasured", ""),
    ];
    columns.extend(COLUMNS.map(|(_, name)| ("", title(has_counters, name))));
    columns
}

/// The values of a row for the [`columns`].
pub fn values(usage: &Usage) -> Vec<Value<'static>> {
    let &Usage { occupancy, ref profile } = usage;
    let mut values = vec![
        Value::of(occupancy, |it| Value::Count(it.registers.into())),
        Value::of(occupancy, |it| Value::Bytes(it.shared_bytes)),
        Value::of(occupancy, |it| Value::Share(it.theoretical)),
        Value::of(occupancy.and_then(|it| it.limit), Value::text),
        Value::of(occupancy, |it| Value::Real(it.waves, units::figure)),
        profile.list(),
        Value::Count(profile.measured),
        Value::of(profile.coverage, Value::Share),
        Value::of(profile.verdict.clone(), Value::text),
        Value::of(profile.lack, Value::text),
    ];
    values.extend(profile.cells());
    values
}

/// For the selected row of the screen.
pub fn lines(usage: &Usage) -> Vec<String> {
    let profile = &usage.profile;
    let values = profile.table().map(|(label, value)| format!("{label} {value}")).collect::<Vec<_>>().join("; ");
    let occupancy = usage.occupancy.map(|occupancy| occupancy.describe());
    let values = Some(values).filter(|values| !values.is_empty());
    [profile.verdict.clone(), profile.provenance(), occupancy, values].into_iter().flatten().collect()
}

/// Prints each row's verdict, or why it has none, and all values of the first rows.
pub fn explain(counters: &Counters, names: &Names, totals: &Totals, rows: &Rows) -> Result<()> {
    let mut out = output::stdout();
    writeln!(
        out,
        "\nSM and memory are shares of the peak. ~ marks an estimate, and * a first launch, with cold caches."
    )?;
    for index in 0..rows.len() {
        let Row { name, part, .. } = rows.get(index);
        let profile = counters.usage(part, rows.details(totals, index)).profile;
        let part_name = part.value(&counters.view, names);
        let suffix = if part == Part::All { String::new() } else { format!(" ({})", part_name.for_people()) };
        writeln!(out, "\n{}", text::squeeze(&format!("{}{suffix}", names.short(name)), 160))?;
        for line in [profile.verdict.clone(), profile.provenance()].into_iter().flatten() {
            writeln!(out, "  {}", text::inert(&line))?;
        }
        // Without a verdict, the values were asked for by name and are the point.
        for (label, value) in profile.table().filter(|_| index < IN_FULL || profile.verdict.is_none()) {
            writeln!(out, "    {} {}", text::pad(&text::inert(label), 52, false), text::inert(&value))?;
        }
    }
    Ok(out.flush()?)
}
