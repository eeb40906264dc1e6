//! The flight recorder and its triggers.

use std::time::Duration;

use harness::{Machine, Running, assert_has, assert_has_all, wait_until};
use recordings::records_of;
use rustix::process::Signal;
use wire::Kind;
use wire::codes::TriggerKind;

use crate::{files, has_kernels, on_standby, status, wait_for_status};

const FIRST: &str = "trace.snapshot1.bin";

/// The pause that is planted in one step. The triggers' limits lie far above an ordinary step, and
/// this lies above them, so that a busy machine changes nothing.
const SLOW_STEP_MS: u64 = 2500;

/// The stand-in program's arguments for a loop of 40 steps, with a pause in number 20. Each step
/// has a kernel of its own and some others, and `with_nvtx` a range named `frameN` around them.
fn program_loop(with_nvtx: bool, pause_ms: u64) -> String {
    let mut arguments = String::new();
    for number in 0..40 {
        let pause = if number == 20 { pause_ms } else { 0 };
        let work =
            format!("kernel=_Z6detectPf run=2000 sleep={pause} kernel=_Z4drawPf run=1000 launch=3");
        if with_nvtx {
            arguments += &format!("push=frame{number} {work} pop sleep=10 ");
        } else {
            arguments += &format!("{work} sleep=10 ");
        }
    }
    arguments
}

/// The text of the first snapshot's finding about its trigger.
fn trigger_finding(machine: &Machine) -> String {
    let report = machine.summary_of(FIRST);
    assert_eq!(report["complete"], true, "{report}");
    assert_eq!(report["lost_events"], 0, "{report}");
    let finding = report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .find(|finding| finding["kind"] == "trigger");
    finding.unwrap_or_else(|| panic!("{report}"))["text"]
        .as_str()
        .unwrap()
        .to_owned()
}

#[test]
fn one_slow_step_gives_one_snapshot_that_names_it_and_its_cause() {
    let cases = [
        ("range:frame*>2s", true, "\"frame20\" at"),
        ("period:detect>2s", false, "the frame at"),
        ("gap>2s", false, "GPU 0 was idle for"),
    ];
    for (rule, with_nvtx, words) in cases {
        let slow = Machine::default();
        let steady = Machine::default();
        let start = format!("--ring 30s --trigger {rule} -- stand-in-program");
        let slow_run = slow.start_sampler(&format!(
            "{start} {}",
            program_loop(with_nvtx, SLOW_STEP_MS)
        ));
        let steady_run = steady.start_sampler(&format!("{start} {}", program_loop(with_nvtx, 0)));
        let said = slow_run.succeed();
        assert_has(&steady_run.succeed(), "wrote 0 snapshots;");
        assert_eq!(files(&slow, "", "trace"), [FIRST], "{rule}: {said}");
        assert!(files(&steady, "", "trace").is_empty());
        assert_has_all(
            &trigger_finding(&slow),
            &[rule, words, "longer for the host (own code"],
        );
        let trace = slow.trace_in(FIRST);
        let trigger = &records_of!(trace, Trigger)[0];
        let kernels = trace.of_kind(Kind::Kernel);
        assert!(
            kernels
                .iter()
                .filter(|kernel| kernel.event.start < trigger.end_ns)
                .count()
                >= 100
        );
        assert!(
            kernels
                .iter()
                .any(|kernel| kernel.event.start > trigger.end_ns)
        );
    }
}

#[test]
fn nothing_is_written_until_it_is_asked_for_and_then_only_the_recent_past() {
    let machine = Machine::default();
    let _service = on_standby(&machine, "launch-until=end");
    let recorder = machine.start_sampler("--ring 2s --after 200ms --keep 2");
    wait_for_age(&machine, 7);
    assert!(files(&machine, "", "trace").is_empty());
    assert_eq!(
        machine.run_sampler("snapshot").stdout.trim_end(),
        machine.path(FIRST).to_str().unwrap()
    );
    let trace = machine.trace_in(FIRST);
    let begin = records_of!(trace, Header)[0].begin_ns;
    let asked = records_of!(trace, Trigger)[0].end_ns;
    let end = records_of!(trace, End)[0].time_ns;
    assert_eq!(asked - begin, 2_000_000_000);
    assert_eq!(end - asked, 200_000_000);
    let mut kernels: Vec<_> = trace
        .of_kind(Kind::Kernel)
        .into_iter()
        .map(|kernel| kernel.event)
        .collect();
    kernels.sort();
    assert!(kernels[0].end >= begin && kernels.last().unwrap().start < end);
    // Each launch and the wait for it take two numbers, so none is missing where the ring's pieces
    // meet.
    assert!(
        kernels
            .windows(2)
            .all(|pair| pair[1].correlation == pair[0].correlation + 2)
    );
    assert_has(&trigger_finding(&machine), "asked for by sampler snapshot");
    assert_has(
        &machine.gptui_output(&format!("show {FIRST}")),
        "300 ms wide",
    );

    recorder.signal(Signal::USR1);
    wait_for_status(&machine, "2 snapshots");
    machine.start_sampler("snapshot").succeed();
    assert_eq!(
        files(&machine, "", "trace"),
        ["trace.snapshot2.bin", "trace.snapshot3.bin"]
    );
    assert_has_all(
        &recorder.terminate(),
        &["SIGUSR1", "wrote 3 snapshots; nothing lost"],
    );
}

#[test]
fn a_ring_that_is_too_small_for_its_time_says_where_it_really_begins() {
    let machine = Machine::default();
    let steps = "ranges=20000 launch=100000 wait=read kernel=last launch=10 exit=1";
    let recorder = machine.start_sampler(&format!(
        "--ring 1h --ring-size 100kB -- stand-in-program {steps}"
    ));
    wait_for_status(&machine, "100,000 kernels");
    machine.touch("read");
    recorder.finish();
    let trace = machine.trace_in(FIRST);
    assert!(
        records_of!(trace, Header)[0].begin_ns > 0
            && machine.path(FIRST).metadata().unwrap().len() < 200_000
    );
    let last = trace
        .names(Kind::Kernel)
        .iter()
        .filter(|name| *name == "last")
        .count();
    assert_eq!(last, 10);
    assert!(
        trace.count(Kind::Kernel) - last < 100_000,
        "the ring had room for everything"
    );
}

#[test]
fn a_crash_gives_a_snapshot_and_being_told_to_end_does_not() {
    let machine = Machine::default();
    machine
        .start_sampler("--ring 1min -- stand-in-program launch=10 raise=9")
        .finish();
    assert_eq!(files(&machine, "", "trace"), [FIRST]);
    assert_eq!(
        records_of!(machine.trace_in(FIRST), Trigger)[0].kind,
        TriggerKind::CRASH
    );

    let recorder =
        machine.start_sampler("--ring 1min --out told.bin -- stand-in-program launch-until=end");
    wait_for_status(&machine, "process:");
    recorder.signal(Signal::TERM);
    recorder.finish();
    assert!(files(&machine, "", "told").is_empty());

    let recorder = machine.start_sampler("--ring 1min --after 100ms --out service.bin");
    let service = on_standby(&machine, "launch-until=end");
    wait_until("kernels", || {
        let status = status(&machine);
        status.contains(" kernels,") && !status.contains("no kernels")
    });
    service.kill();
    wait_for_status(&machine, "1 snapshot");
    assert_has(&recorder.terminate(), "ended without a normal exit");
    assert!(has_kernels(&machine.trace_in("service.snapshot1.bin")));
}

#[test]
fn a_worker_that_ends_well_is_no_crash_and_every_crash_gets_its_snapshot() {
    let machine = Machine::default();
    let steps = "fork launch=1 _exit=0 join launch=1";
    assert_has(
        &machine
            .start_sampler(&format!("--ring 1min -- stand-in-program {steps}"))
            .succeed(),
        "0 snapshots",
    );

    // The last one comes just before the command ends well, and all are within the cooldown.
    let script = "stand-in-program kernel=first launch=5 wait=first raise=6
        stand-in-program kernel=second launch=5 wait=second _exit=1
        stand-in-program kernel=third launch=5 wait=third raise=9; true";
    let recorder = Running::start(
        machine
            .sampler("--ring 1min --after 1ms -- sh -c")
            .arg(script),
    );
    for (count, name) in [(5, "first"), (10, "second"), (15, "third")] {
        wait_for_status(&machine, &format!(": {count} kernels"));
        machine.touch(name);
    }
    assert_has(&recorder.succeed(), "wrote 3 snapshots");
    assert_eq!(
        machine
            .trace_in("trace.snapshot3.bin")
            .names(Kind::Kernel)
            .last()
            .unwrap(),
        "third"
    );
}

#[test]
fn a_worker_that_is_told_to_end_or_runs_another_program_is_no_crash() {
    let machine = Machine::default();
    // `exec` takes the shell away, so that nobody collects the worker's status at once.
    let script = "stand-in-program launch=1 wait=go raise=15 & exec stand-in-program launch=1 \
        wait=go exec wait=end";
    let recorder = Running::start(
        machine
            .sampler("--ring 1min --after 1ms -- sh -c")
            .arg(script),
    );
    wait_for_processes(&machine, 2);
    machine.touch("go");
    wait_for_processes(&machine, 0);
    machine.touch("end");
    assert_has(&recorder.succeed(), "wrote 0 snapshots");
}

#[test]
fn a_snapshot_whose_folder_is_removed_is_written_again() {
    let machine = Machine::default();
    std::fs::create_dir(machine.path("out")).unwrap();
    let script = "stand-in-program launch=5; sampler snapshot; rm -r out";
    let recorder = Running::start(
        machine
            .sampler("--ring 1min --after 1ms --out out/t.bin -- sh -c")
            .arg(script),
    );
    assert_has(&recorder.succeed(), "has been written again");
    assert!(has_kernels(&machine.trace_in("out/t.snapshot1.bin")));
}

#[test]
fn a_signal_that_the_command_survives_does_not_excuse_a_later_crash() {
    let machine = Machine::default();
    let script = "trap '' HUP; stand-in-program launch=1 touch=up wait=crash raise=9; \
        stand-in-program wait=end";
    let recorder = Running::start(
        machine
            .sampler("--ring 1min --after 1ms -- sh -c")
            .arg(script),
    );
    machine.wait_for_touch("up");
    recorder.signal(Signal::HUP);
    // For 5 s after such a signal, an abrupt end is put down to it.
    std::thread::sleep(Duration::from_secs(7));
    machine.touch("crash");
    wait_for_status(&machine, "1 snapshot");
    machine.touch("end");
    assert_has(&recorder.succeed(), "ended without a normal exit");
}

#[test]
fn asking_for_a_snapshot_after_the_recording_does_not_kill_the_command() {
    let machine = Machine::default();
    let recorder = machine.start_sampler("--ring 1min -- stand-in-program touch=up wait=end");
    machine.wait_for_touch("up");
    machine.start_sampler("stop").succeed();
    recorder.signal(Signal::USR1);
    // A signal that is passed on would have killed the command by then.
    std::thread::sleep(Duration::from_millis(300));
    machine.touch("end");
    recorder.succeed();
}

#[test]
fn a_snapshot_has_the_range_that_was_opened_long_before_it() {
    let machine = Machine::default();
    let _recorder = machine
        .start_sampler("--ring 1s --after 1ms -- stand-in-program push=epoch launch-until=end");
    wait_for_age(&machine, 6);
    machine.start_sampler("snapshot").succeed();
    machine.touch("end");
    assert_eq!(machine.trace_in(FIRST).names(Kind::OpenRange), ["epoch"]);
}

#[test]
fn a_range_that_never_ends_fires_in_a_process_whose_kernels_go_unseen() {
    let machine = Machine::without_cupti();
    let steps = "launch=1 push=frame wait=end";
    let recorder = machine.start_sampler(&format!(
        "--ring 2s --after 1ms --trigger range:frame>10ms -- stand-in-program {steps}"
    ));
    wait_for_status(&machine, "1 snapshot");
    machine.touch("end");
    recorder.succeed();
}

#[test]
fn a_rule_that_keeps_firing_is_held_back_and_one_that_matches_nothing_is_named() {
    let machine = Machine::default();
    let steps = "push=slow sleep=20 pop sleep=30 ".repeat(20);
    let rules = "--trigger range:slow>1ms --trigger range:typo>1ms --cooldown 1h --after 1ms";
    let said = machine
        .start_sampler(&format!("--ring 1min {rules} -- stand-in-program {steps}"))
        .succeed();
    assert_has_all(
        &said,
        &[
            "1 snapshot, 19 triggers passed over",
            "nothing has matched the name in range:typo>1ms",
        ],
    );
}

#[test]
fn a_metric_fires_once_while_it_stays_beyond_its_limit() {
    let machine = Machine::default();
    let recorder = machine.start_sampler(
        "--ring 1min --after 1ms --cooldown 1ms --trigger gpu0.temp>1 --trigger ram.used<1kB",
    );
    wait_for_status(&machine, "1 snapshot");
    wait_for_age(&machine, 2);
    assert_has(&recorder.terminate(), "wrote 1 snapshot; nothing lost");
    assert_has(&trigger_finding(&machine), "gpu0.temp>1: gpu0.temp was");
}

#[test]
fn a_range_that_never_ends_fires_but_lost_time_is_no_gap() {
    let machine = Machine::default();
    let recorder = machine.start_sampler(
        "--ring 2s --after 1ms --trigger range:frame>10ms -- stand-in-program push=frame wait=end",
    );
    wait_for_status(&machine, "1 snapshot");
    machine.touch("end");
    recorder.succeed();
    let steps = "launch=1 sleep=300 dropped=5 sleep=300 launch=1";
    assert_has(
        &machine
            .start_sampler(&format!(
                "--ring 1min --trigger gap>100ms -- stand-in-program {steps}"
            ))
            .succeed(),
        "0 snapshots",
    );
}

#[test]
fn mistakes_are_refused_before_anything_runs() {
    let machine = Machine::default();
    for (arguments, words) in [
        ("--ring 5s --trigger range:frame", "range:NAME>40ms"),
        ("--ring 5s --trigger range:frame>40", "a time with its unit"),
        (
            "--ring 5s --trigger gpu0.temp>hot",
            "a number in its own unit",
        ),
        ("--trigger gap>1ms", "--ring"),
        ("--keep 3", "--rotate"),
        ("--ring 5s --rotate 1MB", "cannot be used with"),
        ("--ring 5s --out no/such/folder", "cannot write snapshots"),
        ("--rotate 10", "at least 16kB"),
        ("--rotate 1MB --out /dev/null", "ordinary file"),
    ] {
        let refused = machine
            .start_sampler(&format!("{arguments} --duration 1ms"))
            .finish();
        assert_eq!(refused.status.code(), Some(125), "{arguments}");
        assert_has(&refused.stderr, words);
    }
    let _plain = machine.start_sampler("");
    wait_for_status(&machine, "file:");
    assert_has(
        &machine.run_sampler("snapshot").stderr,
        "Start it with --ring",
    );
}

/// Waits until the running sampler has this many processes connected.
fn wait_for_processes(machine: &Machine, count: usize) {
    wait_until("the processes", || {
        let status = status(machine);
        status.contains("recording for") && status.matches("process:").count() == count
    });
}

/// For how many seconds the running sampler has recorded.
fn age(machine: &Machine) -> Option<u64> {
    status(machine)
        .split_once("recording for ")?
        .1
        .split_once('s')?
        .0
        .parse()
        .ok()
}

fn wait_for_age(machine: &Machine, seconds: u64) {
    wait_until("the recording to be old enough", || {
        age(machine) >= Some(seconds)
    });
}
