//! The command runs as it would without the sampler.

use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use harness::{Finished, Machine, Screen};
use recordings::records_of;
use rustix::process::Signal;
use wire::Kind;

use crate::{assert_has, finish, send, start, summary, trace};

#[test]
fn streams_and_status_pass_through() {
    let machine = Machine::default();
    let mut sampler = start(machine.sampler("--quiet sh -c").arg("cat; echo oops >&2; exit 7").stdin(Stdio::piped()));
    sampler.stdin.take().unwrap().write_all(b"in and out").unwrap();
    let finished = finish(sampler);
    assert_eq!((finished.status.code(), finished.stdout.as_str()), (Some(7), "in and out"));
    assert!(finished.stderr.starts_with("oops\n"));
    assert_has(&trace(&machine).notes(), "no process started CUDA");
}

#[test]
fn a_failed_program_is_described() {
    let machine = Machine::default();
    let finished =
        Finished::of(&mut machine.sampler("stand-in-program launch=3 kernel=_Z4lastv launch=1 fail=700 fail=4 exit=9"));
    assert_eq!(finished.status.code(), Some(9));
    let summary = summary(&machine);
    assert_eq!((&summary["exit"]["status"], &summary["first_failing_call"]["status"]), (&9.into(), &700.into()));
    assert_eq!(summary["last_kernel"]["name"], "last");
}

#[test]
fn a_signal_reaches_the_command_and_the_sampler_dies_as_it_did() {
    let machine = Machine::default();
    let sampler = start(&mut machine.sampler("stand-in-program launch=1 touch=ready wait=never"));
    machine.wait_for_touch("ready");
    send(sampler.id(), Signal::TERM);
    assert_eq!(finish(sampler).status.signal(), Some(15));
    let summary = summary(&machine);
    assert_eq!((&summary["exit"]["signal"], &summary["complete"]), (&15.into(), &true.into()));
}

/// Writes down all that a process inherits, as programs see it that are started after the words in `$@`.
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
    for (ignored, blocked) in [("PIPE,HUP,INT,CHLD,XFSZ,RTMIN+3", "TERM,USR1,CHLD"), ("USR2", "WINCH")] {
        let machine = Machine::default();
        let mut shell = machine.command("bash");
        shell.args(["-c", INHERITANCE]).env("IGNORED", ignored).env("BLOCKED", blocked);
        assert!(Screen::of(&shell, (200, 24)).finish().success());
        let [plain, traced, standby] =
            ["plain", "traced", "standby"].map(|name| std::fs::read_to_string(machine.path(name)).unwrap());
        for part in ["SigIgn:", "Umask:\t0027", "\n7\n", "no standard input", "-ixon"] {
            assert_has(&plain, part);
        }
        assert_eq!(traced, plain);
        assert_eq!(standby, plain);
    }
}

#[test]
fn a_detached_command_keeps_an_ignored_sigpipe() {
    let machine = Machine::default();
    let script = "trap '' PIPE; exec sampler --detach -- sh -c 'kill -PIPE $$; exec stand-in-program touch=alive'";
    assert!(Finished::of(machine.command("sh").args(["-c", script])).status.success());
    machine.wait_for_touch("alive");
}

#[test]
fn a_command_that_cannot_run_gets_the_shells_status_and_costs_no_trace() {
    let machine = Machine::default();
    std::fs::write(machine.path("trace.bin"), "precious").unwrap();
    for (command, status) in [("no-such-program", 127), ("./trace.bin", 126), ("--interval 0s true", 125)] {
        let finished = Finished::of(&mut machine.sampler(&format!("--force {command}")));
        assert_eq!(finished.status.code(), Some(status), "{}", finished.stderr);
    }
    assert_eq!(std::fs::read(machine.path("trace.bin")).unwrap(), b"precious");
}

#[test]
fn after_the_duration_the_trace_closes_and_the_command_runs_on() {
    let machine = Machine::default();
    let sampler =
        start(&mut machine.sampler("--duration 1s stand-in-program launch-until=go push=late pop launch=9 exit=4"));
    harness::wait_for("the trace's end", || records_of!(trace(&machine), End).pop());
    let closed = std::fs::read(machine.path("trace.bin")).unwrap();
    machine.touch("go");
    let finished = finish(sampler);
    assert_eq!(finished.status.code(), Some(4));
    assert_has(&finished.stderr, "waiting for the command");
    assert_eq!(std::fs::read(machine.path("trace.bin")).unwrap(), closed);
}

#[test]
fn without_a_command_or_a_gpu_the_node_is_recorded_until_interrupted() {
    let machine = Machine::default();
    let sampler = start(machine.sampler("").env("STAND_IN_NVML_GPUS", "0"));
    harness::wait_for("samples", || trace(&machine).of_kind(Kind::Sample).pop().cloned());
    send(sampler.id(), Signal::INT);
    let finished = finish(sampler);
    assert!(finished.status.success());
    assert_has(&finished.stderr, "sampler -- COMMAND");
    assert_has(&finished.stderr, "next: gptui trace.bin");
    assert_eq!(summary(&machine)["complete"], true);
}
