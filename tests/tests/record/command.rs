//! The command runs as it would without the sampler.

use std::os::unix::process::ExitStatusExt;

use harness::{Finished, Machine, Running, Screen, assert_has, wait_for};
use recordings::records_of;
use rustix::process::Signal;
use wire::Kind;

#[test]
fn streams_and_status_pass_through() {
    let machine = Machine::default();
    machine.write("input", "in and out");
    let mut sampler = machine.sampler("--quiet sh -c");
    sampler
        .arg("cat; echo oops >&2; exit 7")
        .stdin(std::fs::File::open(machine.path("input")).unwrap());
    let finished = Finished::of(&mut sampler);
    assert_eq!(finished.status.code(), Some(7));
    assert_eq!(finished.stdout, "in and out");
    assert!(finished.stderr.starts_with("oops\n"));
    assert_has(&machine.trace().notes(), "no process started CUDA");
}

#[test]
fn a_failed_program_is_described() {
    let machine = Machine::default();
    let finished = machine
        .run_sampler("stand-in-program launch=3 kernel=_Z4lastv launch=1 fail=700 fail=4 exit=9");
    assert_eq!(finished.status.code(), Some(9));
    let summary = machine.summary();
    assert_eq!(summary["exit"]["status"], 9);
    assert_eq!(summary["first_failing_call"]["status"], 700);
    assert_eq!(summary["last_kernel"]["name"], "last");
}

#[test]
fn a_signal_reaches_the_command_and_the_sampler_dies_as_it_did() {
    let machine = Machine::default();
    let sampler = machine.start_sampler("stand-in-program launch=1 touch=ready wait=never");
    machine.wait_for_touch("ready");
    sampler.signal(Signal::TERM);
    assert_eq!(sampler.finish().status.signal(), Some(15));
    let summary = machine.summary();
    assert_eq!(summary["exit"]["signal"], 15);
    assert_eq!(summary["complete"], true);
}

/// A script that writes down all that a process inherits: alone, under the sampler and on standby.
const INHERITANCE: &str = r#"
umask 027; ulimit -Sn 200; ulimit -Sc 0; stty -ixon
run() { env --ignore-signal="$IGNORED" --block-signal="$BLOCKED" nice -n 3 "$@" 7</dev/null; }
for prefix in plain:env 'traced:sampler --force --' 'standby:sampler standby'; do
    set -- ${prefix#*:}
    {
        run "$@" grep -E '^(SigBlk|SigIgn|Umask|NSpgid|NSsid|NoNewPrivs|Cpus_allowed):' /proc/self/status
        run "$@" cat /proc/self/limits /proc/self/personality
        run "$@" ls /proc/self/fd
        run "$@" sh -c '[ -e /proc/self/fd/0 ] || echo no standard input' <&-
        run "$@" stty -a
        run "$@" nice
        run "$@" pwd
        run "$@" env | grep -vE '^(_|GPTUI_SOCKET|GPTUI_STANDBY|(CUDA|NVTX)_INJECTION64_PATH)=' | sort
    } >"${prefix%%:*}"
done"#;

#[test]
fn the_command_inherits_exactly_what_it_would_alone() {
    for (ignored, blocked) in [
        ("PIPE,HUP,INT,CHLD,XFSZ,RTMIN+3", "TERM,USR1,CHLD"),
        ("USR2", "WINCH"),
    ] {
        let machine = Machine::default();
        let mut shell = machine.command("bash");
        shell
            .args(["-c", INHERITANCE])
            .env("IGNORED", ignored)
            .env("BLOCKED", blocked);
        assert!(Screen::of(&shell, (200, 24)).finish().success());
        let plain = machine.read_text("plain");
        let traced = machine.read_text("traced");
        let standby = machine.read_text("standby");
        for part in [
            "SigIgn:",
            "Umask:\t0027",
            "\n7\n",
            "no standard input",
            "-ixon",
        ] {
            assert_has(&plain, part);
        }
        assert_eq!(traced, plain);
        assert_eq!(standby, plain);
    }
}

#[test]
fn a_detached_command_keeps_an_ignored_sigpipe() {
    let machine = Machine::default();
    let script = "trap '' PIPE; exec sampler --detach -- sh -c 'kill -PIPE $$; exec \
        stand-in-program touch=alive'";
    Finished::successfully(&mut machine.shell(script));
    machine.wait_for_touch("alive");
}

#[test]
fn a_command_that_cannot_run_gets_the_shells_status_and_costs_no_trace() {
    let machine = Machine::default();
    machine.write("trace.bin", "precious");
    for (command, status) in [
        ("no-such-program", 127),
        ("./trace.bin", 126),
        ("--interval 0s true", 125),
    ] {
        let finished = machine.run_sampler(&format!("--force {command}"));
        assert_eq!(finished.status.code(), Some(status), "{}", finished.stderr);
    }
    assert_eq!(machine.read("trace.bin"), b"precious");
}

#[test]
fn after_the_duration_the_trace_closes_and_the_command_runs_on() {
    let machine = Machine::default();
    let sampler = machine.start_sampler(
        "--duration 1s stand-in-program launch-until=go push=late pop launch=9 exit=4",
    );
    wait_for("the trace's end", || {
        records_of!(machine.trace(), End).pop()
    });
    let closed = machine.read("trace.bin");
    machine.touch("go");
    let finished = sampler.finish();
    assert_eq!(finished.status.code(), Some(4));
    assert_has(&finished.stderr, "waiting for the command");
    assert_eq!(machine.read("trace.bin"), closed);
}

#[test]
fn without_a_command_or_a_gpu_the_node_is_recorded_until_interrupted() {
    let machine = Machine::default();
    let sampler = Running::start(machine.sampler("").env("STAND_IN_NVML_GPUS", "0"));
    machine.wait_for_events(Kind::Sample, 1);
    sampler.signal(Signal::INT);
    let finished = sampler.finish();
    assert!(finished.status.success());
    assert_has(&finished.stderr, "sampler -- COMMAND");
    assert_has(&finished.stderr, "next: gptui trace.bin");
    assert_eq!(machine.summary()["complete"], true);
}
