//! Sleeping probes, and the samplers that come and go.

use std::collections::HashSet;
use std::io::{Read, Write};
use std::os::unix::net::UnixListener;
use std::time::Duration;

use harness::{Finished, Machine, Running, assert_has, assert_has_all, wait_until};
use recordings::records_of;
use wire::codes::HoleCause;
use wire::measure::Span;
use wire::{Kind, ProcessId};

use crate::{files, has_kernels, on_standby, wait_for_status};

/// Starts a sampler that finds a GPU which every CUPTI in these tests knows, and waits for kernels.
fn start_recording(machine: &Machine, file: &str) -> Running {
    let recorder = Running::start(
        machine
            .sampler(&format!("--out {file}"))
            .env("STAND_IN_NVML_CC", "8.7"),
    );
    machine.wait_for_trace(file, has_kernels);
    recorder
}

/// The scheduler's counts of context switches for the probe's two threads.
fn probe_switches(pid: u32) -> String {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task"))
        .unwrap()
        .flatten();
    let statuses = threads.flat_map(|thread| std::fs::read_to_string(thread.path().join("status")));
    let ours: Vec<String> = statuses
        .filter(|status| status.contains("gptui-"))
        .collect();
    assert_eq!(ours.len(), 2);
    ours.concat()
        .lines()
        .filter(|line| line.contains("ctxt_switches"))
        .collect()
}

fn wait_until_probe_sleeps(pid: u32) {
    wait_until("a second in which the probe's threads do not run", || {
        let before = probe_switches(pid);
        std::thread::sleep(Duration::from_secs(1));
        probe_switches(pid) == before
    });
}

#[test]
fn a_service_is_recorded_again_and_again_and_each_trace_is_whole() {
    for release in ["13", "11.4"] {
        let machine = Machine::with_cupti(release);
        let service = on_standby(&machine, "launch=1 touch=up launch-until=end say=unharmed");
        machine.wait_for_touch("up");
        for round in 0..5 {
            let file = format!("{round}.bin");
            let recorder = start_recording(&machine, &file);
            machine.wait_for_trace(&file, |trace| !records_of!(trace, Thread).is_empty());
            recorder.terminate();
            let trace = machine.trace_in(&file);
            let report = machine.summary_of(&file);
            assert_eq!(report["complete"], true, "{report}");
            assert_eq!(report["lost_events"], 0, "{report}");
            assert!(
                trace
                    .names(Kind::Kernel)
                    .iter()
                    .all(|name| *name == "_Z4tinyPf")
            );
            assert!(records_of!(trace, Device).last().unwrap().sm_count > 0);
            assert!(records_of!(trace, ProcessEnd)[0].flushed);
            // Nothing is left from the recording before, and the time before the first kernel is
            // not called idle.
            let first = trace
                .of_kind(Kind::Kernel)
                .iter()
                .map(|kernel| kernel.event.start)
                .min()
                .unwrap();
            let holes = records_of!(trace, Hole);
            let unknown = Span::union(
                holes
                    .iter()
                    .map(|hole| Span::new(hole.start_ns, hole.end_ns)),
            );
            assert!(
                first > 0 && unknown[0].start == 0 && unknown[0].end >= first,
                "{first} {holes:?}"
            );
            assert!(
                holes
                    .iter()
                    .all(|hole| hole.cause == HoleCause::NOT_RECORDED)
            );
        }
        machine.touch("end");
        assert_eq!(service.finish().stdout, "unharmed\n");
        assert!(files(&machine, "run/standby", ".probe").is_empty());
    }
}

#[test]
fn kernels_that_cupti_holds_behind_an_unfinished_one_are_kept_without_a_forced_flush() {
    for release in ["13", "12", "11.4"] {
        let machine = Machine::with_cupti(release);
        let steps = "launch-until=go kernel=last launch=3 kernel=stuck hang touch=done wait=again \
            kernel=later";
        let service = on_standby(&machine, &format!("{steps} launch-until=end say=unharmed"));

        let recorder = start_recording(&machine, "first.bin");
        machine.touch("go");
        machine.wait_for_touch("done");
        let said = recorder.terminate();
        assert!(!said.contains("took CUPTI over"), "{release}: {said}");
        let first = machine.trace_in("first.bin");
        let rest: Vec<_> = first
            .names(Kind::Kernel)
            .into_iter()
            .filter(|name| *name != "_Z4tinyPf")
            .collect();
        assert_eq!(rest, ["last"; 3], "{release}");
        let last_ns = first
            .of_kind(Kind::Kernel)
            .iter()
            .map(|kernel| kernel.event.end)
            .max()
            .unwrap();
        assert!(
            records_of!(first, Hole)
                .iter()
                .any(|hole| (hole.start_ns..hole.end_ns).contains(&last_ns))
        );

        machine.touch("again");
        let said = start_recording(&machine, "second.bin").terminate();
        assert!(!said.contains("took CUPTI over"), "{release}: {said}");
        assert!(
            machine
                .trace_in("second.bin")
                .names(Kind::Kernel)
                .iter()
                .all(|name| name == "later")
        );
        machine.touch("end");
        assert_eq!(service.finish().stdout, "unharmed\n");
    }
}

#[test]
fn whole_graphs_are_refused_once_cuda_has_started() {
    let machine = Machine::default();
    let service = on_standby(&machine, "launch=1 touch=up launch-until=end say=unharmed");
    machine.wait_for_touch("up");
    let recorder = machine.start_sampler("--graphs whole");
    machine.wait_for_trace("trace.bin", has_kernels);
    assert_has_all(
        &recorder.terminate(),
        &[
            "--graphs whole is ignored",
            "Start the sampler before the program",
        ],
    );
    machine.touch("end");
    assert_eq!(service.finish().stdout, "unharmed\n");
}

#[test]
fn a_probe_that_wakes_after_cuda_has_started_records_each_launch_call_once() {
    for (release, below, expected) in [
        ("13", "unseen", "cudaLaunchKernel"),
        ("12.2", "unseen", "cudaLaunchKernel"),
        ("13", "seen", "cuLaunchKernel"),
    ] {
        let machine = Machine::with_cupti(release);
        machine.install("libnvml_stand_in.so", "lib/libnvperf_host.so");
        let steps = "launch=1 touch=up wait=go launch=9 call=cuProfilerStart launch=50 \
            call=cuProfilerStop launch=9";
        let mut service = machine.sampler(&format!("standby stand-in-program {steps}"));
        let service = Running::start(service.env("STAND_IN_RUNTIME", below));
        machine.wait_for_touch("up");
        let counters = if release == "13" {
            "--counters default"
        } else {
            ""
        };
        let recorder =
            machine.start_sampler(&format!("--capture-range cudaProfilerApi {counters}"));
        machine.wait_for_trace("trace.bin", |trace| {
            records_of!(trace, Process)
                .iter()
                .any(|process| !process.cupti.is_empty())
        });
        machine.touch("go");
        service.succeed();
        let said = recorder.terminate();
        let trace = machine.trace();
        let launches: Vec<_> = trace
            .names(Kind::Call)
            .into_iter()
            .filter(|name| name.contains("Launch"))
            .collect();
        assert_eq!(launches, vec![expected; 50], "{release} {below}");
        assert_eq!(trace.names(Kind::Kernel).len(), 50, "{release} {below}");
        assert_eq!(
            said.contains("Use --counter-mode sampled, or start"),
            !counters.is_empty(),
            "{said}"
        );
    }
}

#[test]
fn a_recording_is_whole_although_another_profiler_kept_a_buffer_of_the_one_before() {
    let machine = Machine::default();
    let _service = on_standby(
        &machine,
        "launch-until=profile launch=1 take-over launch-until=end",
    );
    let first = machine.start_sampler("--out first.bin");
    machine.wait_for_trace("first.bin", has_kernels);
    machine.touch("profile");
    machine.wait_for_trace("first.bin", |trace| {
        trace.notes().contains("took CUPTI over")
    });
    first.terminate();
    let second = machine.start_sampler("");
    machine.wait_for_trace("trace.bin", |trace| trace.count(Kind::Kernel) > 300);
    let said = second.terminate();
    let report = machine.summary();
    assert!(
        !said.contains("took CUPTI over") && report["devices"][0]["host_ns"].as_u64() > Some(0),
        "{said} {report}"
    );
}

#[test]
fn a_sampler_that_was_there_first_gets_eight_ranks_that_start_at_once() {
    let machine = Machine::default();
    let recorder = machine.start_sampler("");
    wait_for_status(&machine, "file:");
    let ranks: Vec<_> = (0..8)
        .map(|_| on_standby(&machine, "launch=1 wait=go launch=100"))
        .collect();
    machine.wait_for_trace("trace.bin", |trace| {
        let traced = records_of!(trace, Process)
            .into_iter()
            .filter(|process| !process.cupti.is_empty());
        traced
            .map(|process| process.id)
            .collect::<HashSet<_>>()
            .len()
            == 8
    });
    machine.touch("go");
    for rank in ranks {
        assert_eq!(rank.succeed(), "");
    }
    recorder.terminate();
    // A rank waits only a second for the sampler's call, so on a busy machine its first kernel can
    // lie in a hole.
    let trace = machine.trace();
    for process in (1..=8).map(ProcessId) {
        let kernels = trace
            .of_kind(Kind::Kernel)
            .iter()
            .filter(|kernel| kernel.process == process)
            .count();
        let came_late = records_of!(trace, Hole)
            .iter()
            .any(|hole| hole.process == process);
        assert!(kernels == 101 || kernels == 100 && came_late, "{kernels}");
    }
}

#[test]
fn a_sleeping_probe_never_runs_and_leaves_cupti_unloaded() {
    let machine = Machine::default();
    let service = on_standby(&machine, "launch=1 ranges=1000 touch=up launch-until=end");
    machine.wait_for_touch("up");
    wait_until_probe_sleeps(service.pid());
    assert!(
        !std::fs::read_to_string(format!("/proc/{}/maps", service.pid()))
            .unwrap()
            .contains("cupti")
    );
    let recorder = machine.start_sampler("");
    machine.wait_for_trace("trace.bin", has_kernels);
    recorder.terminate();
    wait_until_probe_sleeps(service.pid());
}

#[test]
fn a_second_sampler_is_told_who_has_the_process_and_gets_it_when_that_one_is_killed() {
    let machine = Machine::default();
    let _service = on_standby(&machine, "launch-until=end");
    let first = machine.start_sampler("--name night --out a.bin");
    machine.wait_for_trace("a.bin", has_kernels);
    let second = machine.start_sampler("--out b.bin");
    machine.wait_for_trace("b.bin", |trace| {
        trace.notes().contains("is being recorded by sampler night")
    });
    assert!(!has_kernels(&machine.trace_in("b.bin")));
    first.kill();
    machine.wait_for_trace("b.bin", has_kernels);
    assert_has(&second.terminate(), "sampler stop --name night");
}

#[test]
fn a_command_is_on_standby_once_its_own_recording_has_ended() {
    let machine = Machine::default();
    let starter = machine.start_sampler("--name own -- stand-in-program launch-until=end");
    machine.wait_for_trace("trace.bin", has_kernels);
    machine.start_sampler("stop").succeed();
    let later = machine.start_sampler("--out later.bin");
    machine.wait_for_trace("later.bin", has_kernels);
    machine.touch("end");
    starter.succeed();
    later.terminate();
}

#[test]
fn a_cuda_process_without_a_probe_is_named_with_the_way_to_trace_it() {
    let machine = Machine::default();
    // The real driver gives one of its threads this name.
    machine.install("stand-in-program", "cuda-EvtHandlr");
    let stranger = Running::start(
        machine
            .command("./cuda-EvtHandlr")
            .args(["touch=up", "wait=end"]),
    );
    machine.wait_for_touch("up");
    let recorder = machine.start_sampler("");
    let words = format!("(pid {}) uses CUDA, but is not on standby", stranger.pid());
    machine.wait_for_note(&words);
    assert_has_all(
        &recorder.terminate(),
        &[&words, "sampler standby -- COMMAND"],
    );
}

#[test]
fn a_service_is_still_found_after_the_runtime_folder_has_been_cleaned() {
    let machine = Machine::default();
    let _service = on_standby(&machine, "launch=1 touch=up launch-until=end");
    machine.wait_for_touch("up");
    std::fs::remove_dir_all(machine.path("run")).unwrap();
    let recorder = machine.start_sampler("");
    machine.wait_for_trace("trace.bin", has_kernels);
    recorder.terminate();
}

#[test]
fn a_short_lived_worker_of_a_service_keeps_its_ranges() {
    let machine = Machine::default();
    let service = on_standby(&machine, "launch-until=go fork ranges=30 _exit=0 join");
    let recorder = machine.start_sampler("");
    machine.wait_for_trace("trace.bin", has_kernels);
    machine.touch("go");
    service.succeed();
    assert_has(&recorder.terminate(), "30 ranges");
}

#[test]
fn the_socket_of_a_killed_service_is_cleared_away() {
    let machine = Machine::default();
    let service = on_standby(&machine, "launch=1 touch=up wait=end");
    machine.wait_for_touch("up");
    service.kill();
    assert_eq!(files(&machine, "run/standby", ".probe").len(), 1);
    assert_has(
        &machine.start_sampler("--duration 1ms").succeed(),
        "no CUDA program was on standby",
    );
    assert!(files(&machine, "run/standby", ".probe").is_empty());
}

#[test]
fn a_probe_that_sends_garbage_or_nothing_costs_the_others_nothing() {
    let machine = Machine::default();
    let _service = on_standby(&machine, "launch=1 touch=up launch-until=end");
    machine.wait_for_touch("up");
    let broken = UnixListener::bind(machine.path("run/standby/broken.probe")).unwrap();
    let _silent = UnixListener::bind(machine.path("run/standby/silent.probe")).unwrap();
    let recorder = machine.start_sampler("");
    let mut socket = broken.accept().unwrap().0;
    let mut bytes = Vec::new();
    wire::frame::append(
        0,
        0,
        &wire::probe::Hello {
            pid: 1,
            name: "odd\x1b[2J".into(),
            ..Default::default()
        },
        &mut bytes,
    )
    .unwrap();
    socket
        .write_all(&[&bytes[..], b"\0\xff\x01\x02\x03\0"].concat())
        .unwrap();
    let _ = socket.read_to_end(&mut bytes);
    machine.wait_for_trace("trace.bin", has_kernels);
    let said = recorder.terminate();
    assert_has(
        &said,
        "odd\\u{1b}[2J (pid 1): its probe sent what cannot be read",
    );
    assert_eq!(machine.summary()["complete"], true);
}

#[test]
fn standby_becomes_the_command_and_fails_as_a_shell_would() {
    let machine = Machine::default();
    let service = on_standby(&machine, "touch=up exit=7");
    assert_eq!(machine.wait_for_touch("up"), service.pid());
    assert_eq!(service.finish().status.code(), Some(7));
    assert_eq!(
        machine.run_sampler("standby no-such-program").status.code(),
        Some(127)
    );
}

#[test]
fn the_settings_from_env_put_a_program_on_standby() {
    let machine = Machine::default();
    let line = "eval \"$(sampler env)\" && exec stand-in-program launch-until=end";
    let _service = Running::start(&mut machine.shell(line));
    let recorder = machine.start_sampler("");
    machine.wait_for_trace("trace.bin", has_kernels);
    recorder.terminate();
    let unit = Finished::of(
        machine
            .sampler("env --systemd")
            .env("GPTUI_DIR", machine.path("50% off")),
    )
    .stdout;
    let folder = format!("{}50%%\\x20off/standby", machine.path("").display());
    assert_has_all(
        &unit,
        &[
            "[Service]\n",
            &format!("Environment=\"GPTUI_STANDBY={folder}\"\n"),
        ],
    );
}
