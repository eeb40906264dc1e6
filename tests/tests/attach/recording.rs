//! What is recorded of the named processes, and what is left afterwards.

use std::collections::BTreeSet;

use harness::{Machine, Running, assert_has, assert_has_all, wait_until};
use recordings::records_of;
use wire::Kind;
use wire::codes::HoleCause;

use crate::{
    count_probes, expect_unharmed, has_kernels, may_attach, record_kernels, sampler_with_mishap,
    start_program, wait_for_trace,
};

const BUSY: &str = "launch=1 touch=up launch-until=end say=unharmed";

/// A sampler that would be killed if it used `ptrace`.
fn without_ptrace(machine: &Machine, arguments: &str) -> std::process::Command {
    sampler_with_mishap(machine, arguments, -1)
}

#[test]
fn only_the_named_processes_are_recorded_until_the_last_has_ended() {
    if !may_attach() {
        return;
    }
    let machine = Machine::default();
    let _other =
        machine.start_sampler("standby stand-in-program launch=1 touch=other launch-until=never");
    machine.wait_for_touch("other");
    let first = start_program(&machine, BUSY);
    let second = Running::start(
        &mut machine.shell("exec stand-in-program launch=1 touch=second launch-until=later"),
    );
    let third = Running::start(
        &mut machine.shell("exec stand-in-program launch=1 touch=third launch-until=later"),
    );
    let pids = BTreeSet::from([
        first.pid(),
        machine.wait_for_touch("second"),
        machine.wait_for_touch("third"),
    ]);

    let mut sampler = machine.start_sampler(&format!(
        "--pid {0} {1},{2} --pid {0}",
        first.pid(),
        second.pid(),
        third.pid()
    ));
    wait_for_trace(&machine, &mut sampler, "trace.bin", |trace| {
        trace
            .of_kind(Kind::Kernel)
            .iter()
            .map(|kernel| kernel.process)
            .collect::<BTreeSet<_>>()
            .len()
            == 3
    });
    expect_unharmed(&machine, first);
    let kernels = machine.trace().count(Kind::Kernel);
    wait_for_trace(&machine, &mut sampler, "trace.bin", |trace| {
        trace.count(Kind::Kernel) > kernels + 1000
    });
    machine.touch("later");

    let said = sampler.succeed();
    assert_eq!(
        said.matches("there are no NVTX ranges").count(),
        1,
        "{said}"
    );
    let trace = machine.trace();
    assert_eq!(
        BTreeSet::from_iter(
            records_of!(trace, Process)
                .iter()
                .map(|process| process.node_pid)
        ),
        pids
    );
    assert!(trace.has_hole(HoleCause::NOT_RECORDED));
    assert_eq!(machine.summary()["complete"], true);
}

#[test]
fn afterwards_the_process_is_on_standby_for_any_sampler() {
    if !may_attach() {
        return;
    }
    let machine = Machine::default();
    let program = start_program(&machine, BUSY);
    let pid = program.pid();
    let environment = std::fs::read(format!("/proc/{pid}/environ")).unwrap();
    record_kernels(
        &machine,
        &mut machine.sampler(&format!("--pid {pid} --out a.bin")),
        "a.bin",
    );
    record_kernels(
        &machine,
        &mut without_ptrace(&machine, &format!("--pid {pid} --out b.bin")),
        "b.bin",
    );
    assert_has(
        &record_kernels(&machine, &mut machine.sampler("--out c.bin"), "c.bin"),
        "there are no NVTX ranges",
    );

    std::fs::remove_dir_all(machine.path("run")).unwrap();
    record_kernels(
        &machine,
        &mut without_ptrace(&machine, &format!("--pid {pid} --out d.bin")),
        "d.bin",
    );
    assert_eq!(count_probes(pid), 1);
    assert_eq!(
        std::fs::read(format!("/proc/{pid}/environ")).unwrap(),
        environment
    );
    expect_unharmed(&machine, program);
    assert!(
        !machine
            .path("run/standby")
            .read_dir()
            .unwrap()
            .flatten()
            .any(|entry| entry.path().extension().is_some())
    );
}

#[test]
fn a_process_on_standby_is_only_woken_even_before_it_has_started_cuda() {
    let machine = Machine::default();
    let program = machine
        .start_sampler("standby stand-in-program touch=up wait=go launch-until=end say=unharmed");
    let pid = machine.wait_for_touch("up");
    let mut sampler = Running::start(&mut without_ptrace(&machine, &format!("--pid {pid}")));
    machine.wait_for_file("trace.bin");
    machine.touch("go");
    wait_for_trace(&machine, &mut sampler, "trace.bin", has_kernels);
    assert!(!sampler.terminate().contains("NVTX"));

    record_kernels(
        &machine,
        &mut without_ptrace(&machine, &format!("--pid {pid} --out b.bin")),
        "b.bin",
    );
    expect_unharmed(&machine, program);
}

#[test]
fn a_process_that_starts_cuda_later_is_traced_from_then_on() {
    if !may_attach() {
        return;
    }
    let machine = Machine::default();
    let program = start_program(
        &machine,
        "load-driver touch=up wait=go launch-until=end say=unharmed",
    );
    let said = machine
        .start_sampler(&format!(
            "--pid {} --duration 300ms --out early.bin",
            program.pid()
        ))
        .succeed();
    assert_has(&said, "no process that --pid names had started CUDA");
    assert!(
        !std::fs::read_to_string(format!("/proc/{}/maps", program.pid()))
            .unwrap()
            .contains("cupti")
    );

    let mut sampler = machine.start_sampler(&format!("--pid {}", program.pid()));
    wait_for_trace(&machine, &mut sampler, "trace.bin", |trace| {
        !records_of!(trace, Process).is_empty()
    });
    machine.touch("go");
    wait_for_trace(&machine, &mut sampler, "trace.bin", has_kernels);
    expect_unharmed(&machine, program);
    sampler.succeed();
}

#[test]
fn a_second_copy_of_the_library_makes_no_second_probe() {
    if !may_attach() {
        return;
    }
    let machine = Machine::default();
    machine.install_copy("libgptui_probe.so", "copy.so");
    let mut command =
        machine.shell("exec stand-in-program load-driver touch=up wait=go mark=seen launch-until=end say=unharmed");
    command
        .env("CUDA_INJECTION64_PATH", machine.path("copy.so"))
        .env("NVTX_INJECTION64_PATH", machine.path("copy.so"));
    let program = Running::start(command.env("GPTUI_STANDBY", machine.path("")));
    let pid = machine.wait_for_touch("up");

    let mut sampler = machine.start_sampler(&format!("--pid {pid}"));
    wait_for_trace(&machine, &mut sampler, "trace.bin", |trace| {
        !records_of!(trace, Process).is_empty()
    });
    machine.touch("go");
    wait_for_trace(&machine, &mut sampler, "trace.bin", |trace| {
        has_kernels(trace) && trace.count(Kind::Mark) == 1
    });
    assert!(
        std::fs::read_to_string(format!("/proc/{pid}/maps"))
            .unwrap()
            .contains("copy.so")
    );
    assert_eq!(count_probes(pid), 1);
    expect_unharmed(&machine, program);
}

#[test]
fn samplers_that_attach_at_the_same_time_make_one_probe() {
    if !may_attach() {
        return;
    }
    let machine = Machine::default();
    let program = start_program(&machine, BUSY);
    let pid = program.pid();
    let samplers = [1, 2, 3].map(|number| {
        machine.start_sampler(&format!("--pid {pid} --duration 1ms --out {number}.bin"))
    });
    for sampler in samplers {
        sampler.succeed();
    }
    record_kernels(
        &machine,
        &mut without_ptrace(&machine, &format!("--pid {pid}")),
        "trace.bin",
    );
    assert_eq!(count_probes(pid), 1);
    expect_unharmed(&machine, program);
}

#[test]
fn a_ring_in_the_background_has_a_snapshot_of_the_crash() {
    if !may_attach() {
        return;
    }
    let machine = Machine::default();
    let program = start_program(&machine, "launch=1 touch=up launch-until=end raise=6");
    machine
        .start_sampler(&format!(
            "--pid {} --detach --ring 30s --after 100ms",
            program.pid()
        ))
        .succeed();
    wait_until("kernels", || {
        let status = machine.run_sampler("status").stdout;
        status.contains(" kernels") && !status.contains("no kernels")
    });
    machine.touch("end");
    wait_until("the sampler's end", || {
        machine.run_sampler("status").status.code() == Some(3)
    });
    assert!(has_kernels(&machine.trace_in("trace.snapshot1.bin")));
}

#[test]
fn a_plain_sampler_offers_the_command() {
    let machine = Machine::default();
    // The real driver gives one of its threads this name.
    machine.install("stand-in-program", "cuda-EvtHandlr");
    let program = Running::start(
        machine
            .command("./cuda-EvtHandlr")
            .args(["touch=up", "wait=end"]),
    );
    machine.wait_for_touch("up");
    let sampler = machine.start_sampler("");
    let offer = format!("`sampler --pid {}`", program.pid());
    machine.wait_for_note(&offer);
    assert_has_all(
        &sampler.terminate(),
        &["uses CUDA, but is not on standby", &offer],
    );
}

#[test]
fn a_named_process_is_one_process_in_all_its_turns() {
    if !may_attach() {
        return;
    }
    let machine = Machine::default();
    let program = start_program(&machine, BUSY);
    let arguments = format!("--pid {} --every 700ms --duration 300ms", program.pid());
    let mut sampler = machine.start_sampler(&arguments);
    // Only a pause lies that long between two kernels.
    wait_for_trace(&machine, &mut sampler, "trace.bin", |trace| {
        let mut starts: Vec<u64> = trace
            .of_kind(Kind::Kernel)
            .iter()
            .map(|kernel| kernel.event.start)
            .collect();
        starts.sort();
        starts
            .windows(2)
            .filter(|pair| pair[1] - pair[0] > 350_000_000)
            .count()
            >= 3
    });
    sampler.terminate();

    let summary = machine.summary();
    assert_eq!(
        summary["processes"].as_array().unwrap().len(),
        1,
        "{summary}"
    );
    assert!(summary["turns"].as_u64() >= Some(4), "{summary}");
    assert_eq!(summary["complete"], true, "{summary}");
    expect_unharmed(&machine, program);
}
