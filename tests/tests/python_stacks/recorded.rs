//! Python programs under the real `sampler`, on the stand-in driver.

use std::collections::HashMap;

use harness::{Finished, Machine, Running, assert_has};
use recordings::Decoded;
use serde::Deserialize;
use wire::Kind;
use wire::stack::HostActivity;

use crate::interpreters::{Python, source};

/// For each of two processes. With ten interpreters, that makes over a million launches.
const ROUNDS: &str = "72";
const LAUNCHES_BY_INTERPRETER: usize = 100_000;

/// What `launches.py` writes.
#[derive(Deserialize)]
struct Truth {
    checks: usize,
    /// The function, file and line of each entry, by the kernel's count of blocks.
    stacks: HashMap<u32, Vec<(String, String, u32)>>,
}

fn record(machine: &Machine, python: &Python, rounds: &str) -> Decoded {
    let mut sampler = machine.sampler("--");
    sampler.arg(python.program()).arg("-B");
    Finished::successfully(sampler.arg(source("launches.py")).arg(rounds));
    machine.trace()
}

/// Holds the stack of each launch against Python's own, and returns how many there were.
fn check_launches(machine: &Machine, recorded: &Decoded) -> usize {
    let read = |file| serde_json::from_slice::<Truth>(&machine.read(file)).unwrap();
    let mut truth = read("parent.json");
    let child = read("child.json");
    truth.stacks.extend(child.stacks);

    let events = recorded.events.iter();
    let calls: HashMap<_, _> = events
        .clone()
        .filter(|call| call.name == "cuLaunchKernel")
        .map(|call| ((call.process, call.event.correlation), call))
        .collect();
    let kernels = events.filter(|kernel| kernel.event.kind == Kind::Kernel);
    let mut count = 0;
    for kernel in kernels.filter(|kernel| kernel.name == "checked") {
        let expected = &truth.stacks[&kernel.shape.as_ref().unwrap().grid[0]];
        let expected = expected
            .iter()
            .map(|(function, file, line)| (function, file, *line));
        let stack = &calls[&(kernel.process, kernel.event.correlation)].stack;
        let found = stack
            .iter()
            .map(|entry| (&entry.function, &entry.file, entry.line));
        assert!(found.eq(expected.clone()), "{stack:?} is not {expected:?}");
        count += 1;
    }
    assert_eq!(count, truth.checks + child.checks, "{}", recorded.notes());
    count
}

#[test]
fn a_million_launches_have_the_stacks_that_python_gives() {
    for python in Python::all_readable() {
        println!("{python:?}");
        let machine = Machine::default();
        let recorded = record(&machine, &python, ROUNDS);
        assert!(check_launches(&machine, &recorded) >= LAUNCHES_BY_INTERPRETER);
    }
}

#[test]
fn a_free_threaded_interpreter_is_recorded_with_a_note() {
    let Some(python) = Python::named("free-threaded") else {
        return;
    };
    let recorded = record(&Machine::default(), &python, "4");
    assert_has(&recorded.notes(), "is a free-threaded build");
    assert!(recorded.names(Kind::Kernel).len() > 4000);
    let mut entries = recorded.events.iter().flat_map(|event| &event.stack);
    assert!(entries.all(|entry| !entry.file.ends_with(".py")));
}

#[test]
fn a_worker_is_sampled_with_its_stack_however_it_was_started() {
    // Python 3.6 has no runtime in which to find another process's interpreter.
    for python in Python::all_readable().filter(|python| !python.folder.ends_with("3.6")) {
        for method in ["fork", "spawn", "forkserver"] {
            println!("{python:?} {method}");
            let machine = Machine::default();
            let mut sampler = machine.sampler("--");
            sampler.arg(python.program()).arg("-B");
            let sampler = Running::start(sampler.arg(source("workers.py")).arg(method));
            machine.wait_for_trace("trace.bin", |trace| {
                trace.of_kind(Kind::HostSample).iter().any(|sample| {
                    HostActivity::from_op(sample.event.op).is_in_worker
                        && sample.stack.iter().any(|entry| entry.function == "augment")
                })
            });
            machine.touch("end");
            sampler.succeed();
        }
    }
}
