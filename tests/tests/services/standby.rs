//! Sleeping probes, and the samplers that come and go.

use std::io::{Read, Write};
use std::os::unix::net::UnixListener;

use recordings::records_of;
use wire::codes::HoleCause;

use super::*;

#[test]
fn a_service_is_recorded_again_and_again_and_each_trace_is_whole() {
    for release in ["13", "11.4"] {
        let machine = Machine::with_cupti(release);
        let service = on_standby(&machine, "launch=1 touch=up launch-until=end say=unharmed");
        machine.wait_for_touch("up");
        for round in 0..5 {
            let file = format!("{round}.bin");
            let recorder = Running::start(machine.sampler(&format!("--out {file}")).env("STAND_IN_NVML_CC", "8.7"));
            wait_for_trace(&machine, &file, |trace| has_kernels(trace) && !records_of!(trace, Thread).is_empty());
            recorder.terminate();
            let (trace, report) = (read(&machine, &file), summary(&machine, &file));
            assert_eq!((&report["complete"], &report["lost_events"]), (&true.into(), &0.into()), "{report}");
            assert!(names(&trace, Kind::Kernel).iter().all(|name| *name == "_Z4tinyPf"));
            assert!(records_of!(trace, Device).last().unwrap().sm_count > 0);
            assert!(records_of!(trace, ProcessEnd)[0].flushed);
            // Nothing is left from the recording before, and the time before the first kernel is not called idle.
            let first = trace.of_kind(Kind::Kernel).iter().map(|kernel| kernel.event.start).min().unwrap();
            let holes = records_of!(trace, Hole);
            let unknown =
                wire::measure::Span::union(holes.iter().map(|it| wire::measure::Span::new(it.start_ns, it.end_ns)));
            assert!(first > 0 && unknown[0].start == 0 && unknown[0].end >= first, "{first} {holes:?}");
            assert!(holes.iter().all(|hole| hole.cause == HoleCause::NOT_RECORDED));
        }
        machine.touch("end");
        assert_eq!(service.wait().stdout, "unharmed\n");
        assert!(files(&machine, "run/standby", ".probe").is_empty());
    }
}

#[test]
fn kernels_that_cupti_holds_behind_an_unfinished_one_are_kept_without_a_forced_flush() {
    for release in ["13", "12", "11.4"] {
        let machine = Machine::with_cupti(release);
        let steps = "launch-until=go kernel=last launch=3 kernel=stuck hang touch=done wait=again kernel=later";
        let service = on_standby(&machine, &format!("{steps} launch-until=end say=unharmed"));
        let record = |file: &str, meanwhile: &dyn Fn()| {
            let recorder = Running::start(machine.sampler(&format!("--out {file}")).env("STAND_IN_NVML_CC", "8.7"));
            wait_for_trace(&machine, file, has_kernels);
            meanwhile();
            let said = recorder.terminate();
            assert!(!said.contains("took CUPTI over"), "{release}: {said}");
            read(&machine, file)
        };
        let first = record("first.bin", &|| {
            machine.touch("go");
            machine.wait_for_touch("done");
        });
        let rest: Vec<_> = names(&first, Kind::Kernel).into_iter().filter(|name| *name != "_Z4tinyPf").collect();
        assert_eq!(rest, ["last"; 3], "{release}");
        let last_ns = first.of_kind(Kind::Kernel).iter().map(|kernel| kernel.event.end).max().unwrap();
        assert!(records_of!(first, Hole).iter().any(|hole| (hole.start_ns..hole.end_ns).contains(&last_ns)));
        machine.touch("again");
        assert!(names(&record("second.bin", &|| ()), Kind::Kernel).iter().all(|name| *name == "later"));
        machine.touch("end");
        assert_eq!(service.wait().stdout, "unharmed\n");
    }
}

#[test]
fn whole_graphs_are_refused_once_cuda_has_started() {
    let machine = Machine::default();
    let service = on_standby(&machine, "launch=1 touch=up launch-until=end say=unharmed");
    machine.wait_for_touch("up");
    let recorder = sampler(&machine, "--graphs whole");
    wait_for_trace(&machine, "trace.bin", has_kernels);
    assert_has(&recorder.terminate(), &["--graphs whole is ignored", "Start the sampler before the program"]);
    machine.touch("end");
    assert_eq!(service.wait().stdout, "unharmed\n");
}

#[test]
fn a_probe_that_wakes_after_cuda_has_started_records_each_launch_call_once() {
    for (release, below, expected) in
        [("13", "unseen", "cudaLaunchKernel"), ("12.2", "unseen", "cudaLaunchKernel"), ("13", "seen", "cuLaunchKernel")]
    {
        let machine = Machine::with_cupti(release);
        machine.install("libnvml_stand_in.so", "lib/libnvperf_host.so");
        let steps = "launch=1 touch=up wait=go launch=9 call=cuProfilerStart launch=50 call=cuProfilerStop launch=9";
        let mut service = machine.sampler(&format!("standby stand-in-program {steps}"));
        let service = Running::start(service.env("STAND_IN_RUNTIME", below));
        machine.wait_for_touch("up");
        let counters = if release == "13" { "--counters default" } else { "" };
        let recorder = sampler(&machine, &format!("--capture-range cudaProfilerApi {counters}"));
        wait_for_trace(&machine, "trace.bin", |trace| {
            records_of!(trace, Process).iter().any(|it| !it.cupti.is_empty())
        });
        machine.touch("go");
        service.succeed();
        let (said, trace) = (recorder.terminate(), read(&machine, "trace.bin"));
        let launches: Vec<_> = names(&trace, Kind::Call).into_iter().filter(|name| name.contains("Launch")).collect();
        assert_eq!((launches, names(&trace, Kind::Kernel).len()), (vec![expected; 50], 50), "{release} {below}");
        assert_eq!(said.contains("Use --counter-mode sampled, or start"), !counters.is_empty(), "{said}");
    }
}

#[test]
fn a_recording_is_whole_although_another_profiler_kept_a_buffer_of_the_one_before() {
    let machine = Machine::default();
    let _service = on_standby(&machine, "launch-until=profile launch=1 take-over launch-until=end");
    let first = sampler(&machine, "--out first.bin");
    wait_for_trace(&machine, "first.bin", has_kernels);
    machine.touch("profile");
    wait_for_trace(&machine, "first.bin", |trace| trace.notes().contains("took CUPTI over"));
    first.terminate();
    let second = sampler(&machine, "");
    wait_for_trace(&machine, "trace.bin", |trace| trace.of_kind(Kind::Kernel).len() > 300);
    let (said, report) = (second.terminate(), summary(&machine, "trace.bin"));
    assert!(!said.contains("took CUPTI over") && report["devices"][0]["host_ns"].as_u64() > Some(0), "{said} {report}");
}

#[test]
fn a_sampler_that_was_there_first_gets_eight_ranks_that_start_at_once() {
    let machine = Machine::default();
    let recorder = sampler(&machine, "");
    wait_for_status(&machine, "file:");
    let ranks: Vec<_> = (0..8).map(|_| on_standby(&machine, "launch=1 wait=go launch=100")).collect();
    wait_for_trace(&machine, "trace.bin", |trace| {
        let traced = records_of!(trace, Process).into_iter().filter(|process| !process.cupti.is_empty());
        traced.map(|process| process.id).collect::<std::collections::HashSet<_>>().len() == 8
    });
    machine.touch("go");
    ranks.into_iter().for_each(|rank| assert_eq!(rank.succeed(), ""));
    recorder.terminate();
    // A rank waits only a second for the sampler's call, so on a busy machine its first kernel can lie in a hole.
    let trace = read(&machine, "trace.bin");
    for process in (1..=8).map(wire::ProcessId) {
        let kernels = trace.of_kind(Kind::Kernel).iter().filter(|kernel| kernel.process == process).count();
        let came_late = records_of!(trace, Hole).iter().any(|hole| hole.process == process);
        assert!(kernels == 101 || kernels == 100 && came_late, "{kernels}");
    }
}

#[test]
fn a_sleeping_probe_never_runs_and_leaves_cupti_unloaded() {
    let machine = Machine::default();
    let service = on_standby(&machine, "launch=1 ranges=1000 touch=up launch-until=end");
    machine.wait_for_touch("up");
    let process = std::path::PathBuf::from(format!("/proc/{}", service.pid()));
    let switches = || {
        let threads = process.join("task").read_dir().unwrap().map(|thread| thread.unwrap().path().join("status"));
        let ours: Vec<_> = threads.flat_map(std::fs::read_to_string).filter(|it| it.contains("gptui-")).collect();
        assert_eq!(ours.len(), 2);
        ours.concat().lines().filter(|line| line.contains("ctxt_switches")).collect::<String>()
    };
    let wait_for_stillness = || {
        wait_for("a second in which the probe's threads do not run", || {
            let before = switches();
            std::thread::sleep(std::time::Duration::from_secs(1));
            (switches() == before).then_some(())
        });
    };
    wait_for_stillness();
    assert!(!std::fs::read_to_string(process.join("maps")).unwrap().contains("cupti"));
    let recorder = sampler(&machine, "");
    wait_for_trace(&machine, "trace.bin", has_kernels);
    recorder.terminate();
    wait_for_stillness();
}

#[test]
fn a_second_sampler_is_told_who_has_the_process_and_gets_it_when_that_one_is_killed() {
    let machine = Machine::default();
    let _service = on_standby(&machine, "launch-until=end");
    let first = sampler(&machine, "--name night --out a.bin");
    wait_for_trace(&machine, "a.bin", has_kernels);
    let second = sampler(&machine, "--out b.bin");
    wait_for_trace(&machine, "b.bin", |trace| trace.notes().contains("is being recorded by sampler night"));
    assert!(!has_kernels(&read(&machine, "b.bin")));
    drop(first);
    wait_for_trace(&machine, "b.bin", has_kernels);
    assert_has(&second.terminate(), &["sampler stop --name night"]);
}

#[test]
fn a_command_is_on_standby_once_its_own_recording_has_ended() {
    let machine = Machine::default();
    let starter = sampler(&machine, "--name own -- stand-in-program launch-until=end");
    wait_for_trace(&machine, "trace.bin", has_kernels);
    sampler(&machine, "stop").succeed();
    let later = sampler(&machine, "--out later.bin");
    wait_for_trace(&machine, "later.bin", has_kernels);
    machine.touch("end");
    starter.succeed();
    later.terminate();
}

#[test]
fn a_cuda_process_without_a_probe_is_named_with_the_way_to_trace_it() {
    let machine = Machine::default();
    // The real driver gives one of its threads this name.
    machine.install("stand-in-program", "cuda-EvtHandlr");
    let stranger = Running::start(machine.command("./cuda-EvtHandlr").args(["touch=up", "wait=end"]));
    machine.wait_for_touch("up");
    let recorder = sampler(&machine, "");
    let words = format!("(pid {}) uses CUDA, but is not on standby", stranger.pid());
    wait_for_trace(&machine, "trace.bin", |trace| trace.notes().contains(&words));
    assert_has(&recorder.terminate(), &[&words, "sampler standby -- COMMAND"]);
}

#[test]
fn a_service_is_still_found_after_the_runtime_folder_has_been_cleaned() {
    let machine = Machine::default();
    let _service = on_standby(&machine, "launch=1 touch=up launch-until=end");
    machine.wait_for_touch("up");
    std::fs::remove_dir_all(machine.path("run")).unwrap();
    let recorder = sampler(&machine, "");
    wait_for_trace(&machine, "trace.bin", has_kernels);
    recorder.terminate();
}

#[test]
fn a_short_lived_worker_of_a_service_keeps_its_ranges() {
    let machine = Machine::default();
    let service = on_standby(&machine, "launch-until=go fork ranges=30 _exit=0 join");
    let recorder = sampler(&machine, "");
    wait_for_trace(&machine, "trace.bin", has_kernels);
    machine.touch("go");
    service.succeed();
    assert_has(&recorder.terminate(), &["30 ranges"]);
}

#[test]
fn the_socket_of_a_killed_service_is_cleared_away() {
    let machine = Machine::default();
    let service = on_standby(&machine, "launch=1 touch=up wait=end");
    machine.wait_for_touch("up");
    drop(service);
    assert_eq!(files(&machine, "run/standby", ".probe").len(), 1);
    assert_has(&sampler(&machine, "--duration 1ms").succeed(), &["no CUDA program was on standby"]);
    assert!(files(&machine, "run/standby", ".probe").is_empty());
}

#[test]
fn a_probe_that_sends_garbage_or_nothing_costs_the_others_nothing() {
    let machine = Machine::default();
    let _service = on_standby(&machine, "launch=1 touch=up launch-until=end");
    machine.wait_for_touch("up");
    let [broken, _silent] =
        ["broken", "silent"].map(|name| UnixListener::bind(machine.path(format!("run/standby/{name}.probe"))).unwrap());
    let recorder = sampler(&machine, "");
    let (mut socket, mut bytes) = (broken.accept().unwrap().0, Vec::new());
    wire::frame::append(0, 0, &wire::probe::Hello { pid: 1, name: "odd\x1b[2J".into() }, &mut bytes).unwrap();
    socket.write_all(&[&bytes[..], b"\0\xff\x01\x02\x03\0"].concat()).unwrap();
    let _ = socket.read_to_end(&mut bytes);
    wait_for_trace(&machine, "trace.bin", has_kernels);
    let said = recorder.terminate();
    assert_has(&said, &["odd\\u{1b}[2J (pid 1): its probe sent what cannot be read"]);
    assert_eq!(summary(&machine, "trace.bin")["complete"], true);
}

#[test]
fn standby_becomes_the_command_and_fails_as_a_shell_would() {
    let machine = Machine::default();
    let service = on_standby(&machine, "touch=up exit=7");
    assert_eq!(machine.wait_for_touch("up"), service.pid());
    assert_eq!(service.wait().status.code(), Some(7));
    assert_eq!(sampler(&machine, "standby no-such-program").wait().status.code(), Some(127));
}

#[test]
fn the_settings_from_env_put_a_program_on_standby() {
    let machine = Machine::default();
    let line = "eval \"$(sampler env)\" && exec stand-in-program launch-until=end";
    let _service = Running::start(machine.command("sh").args(["-c", line]));
    let recorder = sampler(&machine, "");
    wait_for_trace(&machine, "trace.bin", has_kernels);
    recorder.terminate();
    let unit = Finished::of(machine.sampler("env --systemd").env("GPTUI_DIR", machine.path("50% off"))).stdout;
    let folder = format!("{}50%%\\x20off/standby", machine.path("").display());
    assert_has(&unit, &["[Service]\n", &format!("Environment=\"GPTUI_STANDBY={folder}\"\n")]);
}
