//! Writes locations, stacks and the states of threads. None of the texts is inert yet.

use serde_json::{Value, json};
use trace::{Doing, Names, Role, Stack, StackEntry, View};
use wire::stack::{EntryKind, HostActivity, ThreadState};

use super::short_call_name;
use crate::table::{Column, Nested};
use crate::{describe, units};

/// Writes an entry for people, such as `train.py:23 in Net.training_step`.
pub fn entry(entry: &StackEntry) -> String {
    entry_in(entry, entry.file_name())
}

/// Like [`entry`], with the file's whole path.
pub fn entry_with_path(entry: &StackEntry) -> String {
    entry_in(entry, &entry.file)
}

fn entry_in(entry: &StackEntry, file: &str) -> String {
    let function = &*entry.function;
    if entry.kind == EntryKind::OMITTED {
        return format!("({} left out)", units::count(entry.line.into()));
    }
    if entry.kind == EntryKind::RANGE {
        return format!("range {function}");
    }
    let place = match line(entry) {
        Some(line) => format!("{file}:{line}"),
        None => file.to_owned(),
    };
    if file.is_empty() && function.is_empty() {
        "(unnamed)".into()
    } else if file.is_empty() {
        function.into()
    } else if function.is_empty() {
        place
    } else {
        format!("{place} in {function}")
    }
}

/// The entry's line in its file, if that is known.
pub fn line(entry: &StackEntry) -> Option<u32> {
    (entry.line != 0 && entry.kind != EntryKind::OMITTED).then_some(entry.line)
}

/// A text of an entry, unless it is empty.
pub(crate) fn known(text: &str) -> Option<&str> {
    (!text.is_empty()).then_some(text)
}

/// Says what a sampled thread was doing, such as `waiting for a lock`.
pub fn activity(activity: HostActivity) -> &'static str {
    if activity.is_collecting {
        return "collecting garbage";
    }
    match activity.state {
        ThreadState::RUNNING => "running",
        ThreadState::FILE => "waiting for a file",
        ThreadState::SOCKET => "waiting for a socket or pipe",
        ThreadState::LOCK => "waiting for a lock",
        ThreadState::SLEEP => "sleeping",
        ThreadState::GIL => "waiting for the GIL",
        ThreadState::BLOCKED => "blocked",
        _ => "running or blocked",
    }
}

/// Says how a thread caused idle time, such as `in cudaMalloc` or `running in a worker`. With
/// its `stack`, a call is named as the program made it.
pub fn doing(doing: Doing, role: Role, stack: Option<&Stack>, names: &Names) -> String {
    let words = match doing {
        Doing::Call(name) => format!("in {}", short_call_name(names.short(name), stack)),
        Doing::Sampled(sampled) => activity(sampled).into(),
    };
    match role {
        Role::Launcher | Role::Feeder => words,
        Role::GilHolder => format!("{words} with the GIL"),
        Role::Producer => format!("{words} in another thread"),
        Role::Worker => format!("{words} in a worker"),
    }
}

/// Says why no stack costs anything in a window, in lower case and without a full stop.
pub fn why_no_stacks(view: &View, has_work: bool) -> String {
    if !has_work {
        describe::why_empty(view)
    } else if view.has_stacks() {
        "no GPU work, wait or idle time in this window has a stack".into()
    } else {
        "this trace has no stacks. To get them, record with a sampler later than 0.1.0 and \
         without --stacks off, or give torch.profiler with_stack=True"
            .into()
    }
}

/// The fields of a `location` in JSON.
pub(crate) fn location_fields(entry: &StackEntry) -> Value {
    json!({
        "file": known(&entry.file),
        "line": line(entry),
        "function": known(&entry.function),
    })
}

/// A `stack` in JSON.
pub(crate) fn stack_fields(stack: &Stack) -> Value {
    let entries = stack.entries().iter();
    entries.map(|entry| entry_fields(entry)).collect()
}

fn entry_fields(entry: &StackEntry) -> Value {
    let mut fields = location_fields(entry);
    fields["kind"] = entry.kind.name().to_lowercase().into();
    if entry.kind == EntryKind::OMITTED {
        fields["omitted"] = entry.line.into();
    }
    fields
}

/// Makes the columns `location` and `stack` for programs, and `line` for people if `is_shown`.
pub(crate) fn location_columns<Row: 'static>(
    is_shown: bool,
    read: fn(&Row) -> Option<&Stack>,
) -> [Column<Row>; 3] {
    let for_people = Column::optional_text("short_location", "line", move |row| {
        Some(entry(read(row)?.location()).into())
    });
    let for_programs = Column::nested("location", "location", move |row| {
        let location = read(row)?.location();
        Some(Nested {
            text: entry_with_path(location),
            structure: location_fields(location),
        })
    });
    [
        for_people.only_for_people().for_people_if(is_shown),
        for_programs.only_for_programs(),
        stack_column(read),
    ]
}

/// Makes the column `stack`, which only JSON has.
pub(crate) fn stack_column<Row: 'static>(read: fn(&Row) -> Option<&Stack>) -> Column<Row> {
    let column = Column::nested("stack", "stack", move |row| {
        Some(Nested {
            text: String::new(),
            structure: stack_fields(read(row)?),
        })
    });
    column.only_for_json()
}
