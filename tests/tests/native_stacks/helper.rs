//! The recording goes on whatever becomes of the helper that reads the files.

use harness::{Machine, Running, assert_has, children_of, send_signal, wait_until};
use local::Stat;
use recordings::records_of;
use rustix::process::Signal;
use wire::Kind;

use crate::{WITH_NAMES, compile, has_tools, innermost, stacks_of};

/// Starts a recording, and gives its helper's pid once that has named a first launch. The program
/// goes on with `steps` when there is a file `go`.
fn start(machine: &Machine, steps: &str) -> (Running, u32) {
    compile(machine, "-g");
    let sampler = machine.start_sampler(&format!("-- ./program thread wait go {steps}"));
    machine.wait_for_trace("trace.bin", |trace| {
        !stacks_of(trace, "on_thread").is_empty()
    });

    let threads = std::fs::read_dir(format!("/proc/{}/task", sampler.pid())).unwrap();
    let lists = threads
        .filter_map(|thread| std::fs::read_to_string(thread.ok()?.path().join("children")).ok());
    let children: String = lists.collect();
    let mut pids = children.split_whitespace().map(|pid| pid.parse().unwrap());
    let helper = pids.find(|&pid| Stat::of(pid).is_some_and(|stat| stat.name == "stack-namer"));
    (sampler, helper.unwrap())
}

#[test]
fn after_a_crash_there_are_still_names() {
    if !has_tools() {
        return;
    }
    let machine = Machine::default();
    let (sampler, helper) = start(&machine, "work");
    send_signal(helper, Signal::KILL);
    machine.touch("go");
    sampler.succeed();
    let trace = machine.trace();
    assert_eq!(innermost(&trace, "on_main", 4)[0], WITH_NAMES[0]);
    assert_has(&trace.notes(), "reading its debug information failed");
}

#[test]
fn events_go_on_without_names_while_it_hangs_and_get_them_afterwards() {
    if !has_tools() {
        return;
    }
    let machine = Machine::default();
    compile(&machine, "-shared -fPIC -DPLUGIN=plugin -o plugin.so");
    let (sampler, helper) = start(&machine, "plugin");
    let wait_for_function = |name: &str| {
        machine.wait_for_trace("trace.bin", |trace| {
            let stacks = stacks_of(trace, "plugin");
            let mut innermost = stacks.iter().filter_map(|stack| stack.last());
            innermost.any(|entry| entry.file.ends_with("/plugin.so") && entry.function == name)
        });
    };
    send_signal(helper, Signal::STOP);
    machine.touch("go");
    wait_for_function("");
    send_signal(helper, Signal::CONT);
    wait_for_function("plugin");
    machine.touch("plugin.done");
    sampler.succeed();
    assert_eq!(records_of!(machine.trace(), Hole), []);
}

/// The ring's triggers judge only time that is complete, so they would miss a slow last step.
#[test]
fn time_that_waited_for_names_until_the_programs_end_is_still_called_complete() {
    if !has_tools() {
        return;
    }
    let machine = Machine::default();
    let (sampler, helper) = start(&machine, "work");
    let is_program = |&pid: &u32| Stat::of(pid).is_some_and(|stat| stat.name == "program");
    let mut children = children_of(sampler.pid()).into_iter();
    let program = children.find(is_program).unwrap();
    send_signal(helper, Signal::STOP);
    machine.touch("go");
    wait_until("the program's end", || !is_program(&program));
    send_signal(helper, Signal::CONT);
    sampler.succeed();

    let trace = machine.trace();
    let last = trace.of_kind(Kind::Kernel).pop().unwrap();
    assert_eq!(last.name, "on_main");
    let mut checkpoints = records_of!(trace, Checkpoint);
    checkpoints.retain(|checkpoint| checkpoint.process == last.process);
    assert!(checkpoints.pop().unwrap().complete_ns > last.event.start);
}
