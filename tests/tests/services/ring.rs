//! The flight recorder and its triggers.

use recordings::records_of;
use wire::codes::TriggerKind;

use super::*;

const FIRST: &str = "trace.snapshot1.bin";

/// The limits are far above a frame, and the planted pause above those, so that a busy machine changes nothing.
const SLOW_FRAME_MS: u64 = 2500;

/// Each frame is a range around a kernel of its own and some others. The pause, if any, is in frame 20.
fn frames(with_nvtx: bool, pause_ms: u64) -> String {
    let frame = |number| {
        let pause = if number == 20 { pause_ms } else { 0 };
        let work = format!("kernel=_Z6detectPf run=2000 sleep={pause} kernel=_Z4drawPf run=1000 launch=3");
        if with_nvtx { format!("push=frame{number} {work} pop sleep=10") } else { format!("{work} sleep=10") }
    };
    (0..40).map(frame).collect::<Vec<_>>().join(" ")
}

fn trigger_finding(machine: &Machine) -> String {
    let report = summary(machine, FIRST);
    assert_eq!((&report["complete"], &report["lost_events"]), (&true.into(), &0.into()), "{report}");
    let finding = report["findings"].as_array().unwrap().iter().find(|finding| finding["kind"] == "trigger");
    finding.unwrap_or_else(|| panic!("{report}"))["text"].as_str().unwrap().to_owned()
}

#[test]
fn one_slow_frame_gives_one_snapshot_that_names_it_and_its_cause() {
    let cases = [
        ("range:frame*>2s", true, "\"frame20\" at"),
        ("period:detect>2s", false, "the frame at"),
        ("gap>2s", false, "GPU 0 was idle for"),
    ];
    for (rule, with_nvtx, words) in cases {
        let (slow, steady) = (Machine::default(), Machine::default());
        let line = |pause| format!("--ring 30s --trigger {rule} -- stand-in-program {}", frames(with_nvtx, pause));
        let runs = [sampler(&slow, &line(SLOW_FRAME_MS)), sampler(&steady, &line(0))];
        let [_, quiet] = runs.map(Running::succeed);
        assert_has(&quiet, &["wrote 0 snapshots;"]);
        assert_eq!((files(&slow, "", "trace"), files(&steady, "", "trace")), (vec![FIRST.to_owned()], vec![]));
        assert_has(&trigger_finding(&slow), &[rule, words, "longer for the host (own code"]);
        let trace = read(&slow, FIRST);
        let (trigger, kernels) = (&records_of!(trace, Trigger)[0], trace.of_kind(Kind::Kernel));
        assert!(kernels.iter().filter(|kernel| kernel.event.start < trigger.end_ns).count() >= 100);
        assert!(kernels.iter().any(|kernel| kernel.event.start > trigger.end_ns));
    }
}

#[test]
fn nothing_is_written_until_it_is_asked_for_and_then_only_the_recent_past() {
    let machine = Machine::default();
    let _service = on_standby(&machine, "launch-until=end");
    let recorder = sampler(&machine, "--ring 2s --after 200ms --keep 2");
    wait_for_age(&machine, 7);
    assert!(files(&machine, "", "trace").is_empty());
    assert_eq!(sampler(&machine, "snapshot").wait().stdout.trim_end(), machine.path(FIRST).to_str().unwrap());
    let trace = read(&machine, FIRST);
    let (begin, asked, end) = (
        records_of!(trace, Header)[0].begin_ns,
        records_of!(trace, Trigger)[0].end_ns,
        records_of!(trace, End)[0].time_ns,
    );
    assert_eq!((asked - begin, end - asked), (2_000_000_000, 200_000_000));
    let mut kernels: Vec<_> = trace.of_kind(Kind::Kernel).into_iter().map(|kernel| kernel.event).collect();
    kernels.sort();
    assert!(kernels[0].end >= begin && kernels.last().unwrap().start < end);
    // Each launch and the wait for it take two numbers, so none is missing where the ring's pieces meet.
    assert!(kernels.windows(2).all(|pair| pair[1].correlation == pair[0].correlation + 2));
    assert_has(&trigger_finding(&machine), &["asked for by sampler snapshot"]);
    assert_has(&Finished::of(machine.command("gptui").args(["show", FIRST])).stdout, &["300 ms wide"]);

    recorder.send(Signal::USR1);
    wait_for_status(&machine, "2 snapshots");
    sampler(&machine, "snapshot").succeed();
    assert_eq!(files(&machine, "", "trace"), ["trace.snapshot2.bin", "trace.snapshot3.bin"]);
    assert_has(&recorder.terminate(), &["SIGUSR1", "wrote 3 snapshots; nothing lost"]);
}

#[test]
fn a_ring_that_is_too_small_for_its_time_says_where_it_really_begins() {
    let machine = Machine::default();
    let steps = "ranges=20000 launch=100000 wait=read kernel=last launch=10 exit=1";
    let recorder = sampler(&machine, &format!("--ring 1h --ring-size 100kB -- stand-in-program {steps}"));
    wait_for_status(&machine, "100,000 kernels");
    machine.touch("read");
    recorder.wait();
    let trace = read(&machine, FIRST);
    assert!(records_of!(trace, Header)[0].begin_ns > 0 && machine.path(FIRST).metadata().unwrap().len() < 200_000);
    let (last, earlier): (Vec<_>, Vec<_>) = names(&trace, Kind::Kernel).into_iter().partition(|name| *name == "last");
    assert_eq!(last.len(), 10);
    assert!(earlier.len() < 100_000, "the ring had room for everything");
}

#[test]
fn a_crash_gives_a_snapshot_and_being_told_to_end_does_not() {
    let machine = Machine::default();
    sampler(&machine, "--ring 1min -- stand-in-program launch=10 raise=9").wait();
    assert_eq!(files(&machine, "", "trace"), [FIRST]);
    assert_eq!(records_of!(read(&machine, FIRST), Trigger)[0].kind, TriggerKind::CRASH);

    let recorder = sampler(&machine, "--ring 1min --out told.bin -- stand-in-program launch-until=end");
    wait_for_status(&machine, "process:");
    recorder.send(Signal::TERM);
    recorder.wait();
    assert!(files(&machine, "", "told").is_empty());

    let recorder = sampler(&machine, "--ring 1min --after 100ms --out service.bin");
    let service = on_standby(&machine, "launch-until=end");
    wait_for("kernels", || Some(status(&machine)).filter(|it| it.contains(" kernels,") && !it.contains("no kernels")));
    drop(service);
    wait_for_status(&machine, "1 snapshot");
    assert_has(&recorder.terminate(), &["ended without a normal exit"]);
    assert!(has_kernels(&read(&machine, "service.snapshot1.bin")));
}

#[test]
fn a_worker_that_ends_well_is_no_crash_and_every_crash_gets_its_snapshot() {
    let machine = Machine::default();
    let steps = "fork launch=1 _exit=0 join launch=1";
    assert_has(&sampler(&machine, &format!("--ring 1min -- stand-in-program {steps}")).succeed(), &["0 snapshots"]);

    // The last one comes just before the command ends well, and all are within the cooldown.
    let crash = |name, ending| format!("stand-in-program kernel={name} launch=5 wait={name} {ending}");
    let script =
        [crash("first", "raise=6"), crash("second", "_exit=1"), crash("third", "raise=9")].join("; ") + "; true";
    let recorder = Running::start(machine.sampler("--ring 1min --after 1ms -- sh -c").arg(script));
    for (count, name) in [(5, "first"), (10, "second"), (15, "third")] {
        wait_for_status(&machine, &format!(": {count} kernels"));
        machine.touch(name);
    }
    assert_has(&recorder.succeed(), &["wrote 3 snapshots"]);
    assert_eq!(names(&read(&machine, "trace.snapshot3.bin"), Kind::Kernel).last(), Some(&"third"));
}

#[test]
fn a_worker_that_is_told_to_end_or_runs_another_program_is_no_crash() {
    let machine = Machine::default();
    // `exec` takes the shell away, so that nobody collects the worker's status at once.
    let script = "stand-in-program launch=1 raise=15 & exec stand-in-program launch=1 exec wait=end";
    let recorder = Running::start(machine.sampler("--ring 1min --after 1ms -- sh -c").arg(script));
    std::thread::sleep(std::time::Duration::from_secs(2));
    machine.touch("end");
    assert_has(&recorder.succeed(), &["wrote 0 snapshots"]);
}

#[test]
fn a_snapshot_whose_folder_is_removed_is_written_again() {
    let machine = Machine::default();
    std::fs::create_dir(machine.path("out")).unwrap();
    let script = "stand-in-program launch=5; sampler snapshot; rm -r out";
    let recorder = Running::start(machine.sampler("--ring 1min --after 1ms --out out/t.bin -- sh -c").arg(script));
    assert_has(&recorder.succeed(), &["has been written again"]);
    assert!(has_kernels(&read(&machine, "out/t.snapshot1.bin")));
}

#[test]
fn a_signal_that_the_command_survives_does_not_excuse_a_later_crash() {
    let machine = Machine::default();
    let script = "trap '' HUP; stand-in-program launch=1 touch=up wait=crash raise=9; stand-in-program wait=end";
    let recorder = Running::start(machine.sampler("--ring 1min --after 1ms -- sh -c").arg(script));
    machine.wait_for_touch("up");
    recorder.send(Signal::HUP);
    std::thread::sleep(std::time::Duration::from_secs(7));
    machine.touch("crash");
    wait_for_status(&machine, "1 snapshot");
    machine.touch("end");
    assert_has(&recorder.succeed(), &["ended without a normal exit"]);
}

#[test]
fn asking_for_a_snapshot_after_the_recording_does_not_kill_the_command() {
    let machine = Machine::default();
    let recorder = sampler(&machine, "--ring 1min -- stand-in-program touch=up wait=end");
    machine.wait_for_touch("up");
    sampler(&machine, "stop").succeed();
    recorder.send(Signal::USR1);
    std::thread::sleep(std::time::Duration::from_millis(300));
    machine.touch("end");
    recorder.succeed();
}

#[test]
fn a_snapshot_has_the_range_that_was_opened_long_before_it() {
    let machine = Machine::default();
    let _recorder = sampler(&machine, "--ring 1s --after 1ms -- stand-in-program push=epoch launch-until=end");
    wait_for_age(&machine, 6);
    sampler(&machine, "snapshot").succeed();
    machine.touch("end");
    assert_eq!(names(&read(&machine, FIRST), Kind::OpenRange), ["epoch"]);
}

#[test]
fn a_range_that_never_ends_fires_in_a_process_whose_kernels_go_unseen() {
    let machine = Machine::without_cupti();
    let steps = "launch=1 push=frame wait=end";
    let recorder =
        sampler(&machine, &format!("--ring 2s --after 1ms --trigger range:frame>10ms -- stand-in-program {steps}"));
    wait_for_status(&machine, "1 snapshot");
    machine.touch("end");
    recorder.succeed();
}

#[test]
fn a_rule_that_keeps_firing_is_held_back_and_one_that_matches_nothing_is_named() {
    let machine = Machine::default();
    let steps = "push=slow sleep=20 pop sleep=30 ".repeat(20);
    let rules = "--trigger range:slow>1ms --trigger range:typo>1ms --cooldown 1h --after 1ms";
    let said = sampler(&machine, &format!("--ring 1min {rules} -- stand-in-program {steps}")).succeed();
    assert_has(&said, &["1 snapshot, 19 triggers passed over", "nothing has matched the name in range:typo>1ms"]);
}

#[test]
fn a_metric_fires_once_while_it_stays_beyond_its_limit() {
    let machine = Machine::default();
    let recorder =
        sampler(&machine, "--ring 1min --after 1ms --cooldown 1ms --trigger gpu0.temp>1 --trigger ram.used<1kB");
    wait_for_status(&machine, "1 snapshot");
    wait_for_age(&machine, 2);
    assert_has(&recorder.terminate(), &["wrote 1 snapshot; nothing lost"]);
    assert_has(&trigger_finding(&machine), &["gpu0.temp>1: gpu0.temp was"]);
}

#[test]
fn a_range_that_never_ends_fires_but_lost_time_is_no_gap() {
    let machine = Machine::default();
    let recorder =
        sampler(&machine, "--ring 2s --after 1ms --trigger range:frame>10ms -- stand-in-program push=frame wait=end");
    wait_for_status(&machine, "1 snapshot");
    machine.touch("end");
    recorder.succeed();
    let steps = "launch=1 sleep=300 dropped=5 sleep=300 launch=1";
    assert_has(
        &sampler(&machine, &format!("--ring 1min --trigger gap>100ms -- stand-in-program {steps}")).succeed(),
        &["0 snapshots"],
    );
}

#[test]
fn mistakes_are_refused_before_anything_runs() {
    let machine = Machine::default();
    for (arguments, words) in [
        ("--ring 5s --trigger range:frame", "range:NAME>40ms"),
        ("--ring 5s --trigger range:frame>40", "a time with its unit"),
        ("--ring 5s --trigger gpu0.temp>hot", "a number in its own unit"),
        ("--trigger gap>1ms", "--ring"),
        ("--keep 3", "--rotate"),
        ("--ring 5s --rotate 1MB", "cannot be used with"),
        ("--ring 5s --out no/such/folder", "cannot write snapshots"),
        ("--rotate 10", "at least 16kB"),
        ("--rotate 1MB --out /dev/null", "ordinary file"),
    ] {
        let refused = sampler(&machine, &format!("{arguments} --duration 1ms")).wait();
        assert_eq!(refused.status.code(), Some(125), "{arguments}");
        assert_has(&refused.stderr, &[words]);
    }
    let _plain = sampler(&machine, "");
    wait_for_status(&machine, "file:");
    assert_has(&sampler(&machine, "snapshot").wait().stderr, &["Start it with --ring"]);
}

fn wait_for_age(machine: &Machine, seconds: u64) {
    let age = || status(machine).split_once("recording for ")?.1.split_once('s')?.0.parse::<u64>().ok();
    wait_for("the recording to be old enough", || age().filter(|&age| age >= seconds));
}
