//! The names and lines in the stacks of compiled programs, as the real `sampler` records them.

mod files;
mod helper;
mod names;

use std::collections::HashSet;

use harness::{Finished, Machine, have};
use recordings::Decoded;
use wire::Kind;
use wire::stack::{Entry, EntryKind};

const SOURCE: &str = include_str!("program.cpp");

type Stack = [Entry<String>];

fn has_tools() -> bool {
    have("g++") && have("objcopy")
}

/// Compiles `program.cpp` in the machine's folder, without frame pointers.
fn compile(machine: &Machine, flags: &str) {
    machine.write("program.cpp", SOURCE);
    let usual = "-O2 -fomit-frame-pointer -pthread -Wl,--build-id -o program";
    run(
        machine,
        &format!("g++ {usual} {flags} program.cpp -Llib -l:libcuda.so.1 -ldl"),
    );
}

fn run(machine: &Machine, line: &str) -> Finished {
    Finished::successfully(&mut machine.shell(line))
}

/// The stacks of the launches of a kernel, in order.
fn stacks_of<'a>(trace: &'a Decoded, kernel: &str) -> Vec<&'a Stack> {
    let mut entries = trace.events.iter().flat_map(|event| &event.stack);
    assert!(entries.all(|entry| entry.kind != EntryKind::ADDRESS));

    let kernels = trace.of_kind(Kind::Kernel).into_iter();
    let named = kernels.filter(|launched| launched.name == kernel);
    let correlations: HashSet<_> = named.map(|kernel| kernel.event.correlation).collect();
    let mut calls = trace.of_kind(Kind::Call);
    calls.retain(|call| correlations.contains(&call.event.correlation));
    calls.iter().map(|call| &call.stack[..]).collect()
}

/// The innermost entries of the only launch of a kernel, each as `function file:line` with the last
/// part of the file's path.
#[track_caller]
fn innermost(trace: &Decoded, kernel: &str, count: usize) -> Vec<String> {
    let [stack] = stacks_of(trace, kernel)[..] else {
        panic!("{kernel} was not launched once. {}", trace.notes());
    };
    let entries = stack[stack.len().saturating_sub(count)..].iter();
    let texts = entries.map(|entry| {
        let file = entry.file.rsplit('/').next().unwrap();
        format!("{} {file}:{}", entry.function, entry.line)
    });
    texts.collect()
}

/// The end of the stack of `on_main` where there is debug information.
fn with_lines() -> [String; 4] {
    [
        ["main", "MAIN"],
        ["camera::work", "WORK"],
        ["camera::Filter<float>::apply", "APPLY"],
        ["camera::launch", "LAUNCH"],
    ]
    .map(|[function, comment]| {
        let index = SOURCE.lines().position(|line| line.ends_with(comment));
        format!("{function} program.cpp:{}", index.unwrap() + 1)
    })
}

/// The same with only symbols, and with nothing.
const WITH_NAMES: [&str; 3] = [
    "main program:0",
    "camera::work program:0",
    "camera::Filter<float>::apply program:0",
];
const UNNAMED: [&str; 3] = [" program:0"; 3];
