//! Each signal reaches the command once, however it is sent.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use harness::{
    Finished, Machine, Running, Screen, children_of, have, send_signal, send_signal_to_group,
    wait_for,
};
use local::Stat;
use rustix::process::Signal;

/// A program that takes signals one by one, and prints their numbers once SIGUSR2 has come. The
/// sampler passes signals on in order, so any second copy comes before that.
const COUNTER: &str = "
import ctypes, os, signal, sys
ctypes.CDLL(None).prctl(15, 'обучение'.encode())
if 'own-group' in sys.argv: os.setpgid(0, 0)
wanted = {signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU, 40, 21}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
open('ready', 'w').write(str(os.getpid()))
seen = []
while signal.SIGUSR2 not in seen:
    seen.append(signal.sigwaitinfo(wanted).si_signo)
    open(f'got{len(seen)}', 'w').write('1')
print('signals:', *sorted(seen))
";

fn counter(machine: &Machine, argument: &str) -> Command {
    let mut sampler = machine.sampler("--quiet python3 -c");
    sampler.args([COUNTER, argument]);
    sampler
}

fn send_to_group(sampler: &Running, signal: Signal) {
    send_signal_to_group(sampler.pid(), signal);
}

/// Sends a real-time signal twice. Both are queued, where ordinary signals would merge.
fn queue_twice(sampler: &Running) {
    Finished::of(Command::new("sh").args([
        "-c",
        "kill -40 $0; kill -40 $0",
        &sampler.pid().to_string(),
    ]));
}

/// Signals the process and then its group, as `timeout` does.
fn signal_like_timeout(sampler: &Running) {
    sampler.signal(Signal::INT);
    send_to_group(sampler, Signal::INT);
}

/// Signals each process in turn, as systemd does.
fn signal_like_systemd(sampler: &Running) {
    let children = children_of(sampler.pid());
    sampler.signal(Signal::HUP);
    for child in children {
        send_signal(child, Signal::HUP);
    }
}

/// Until the witness has followed the command out of the group, what it receives proves nothing.
fn wait_for_witness_to_leave_group(sampler: &Running) {
    wait_for("the witness to leave the group", || {
        let mut children = children_of(sampler.pid()).into_iter().filter_map(Stat::of);
        children.find(|child| child.name == "signal-witness" && child.group != sampler.pid() as i32)
    });
}

/// Runs the counter in a process group of the sampler's own, and returns what it got while `signal`
/// ran.
fn signals_after(argument: &str, signal: impl FnOnce(&Running)) -> String {
    let machine = Machine::default();
    let sampler = Running::start(counter(&machine, argument).process_group(0));
    machine.wait_for_touch("ready");
    // An answer shows that the sampler has looked at the command since it was ready.
    machine.run_sampler("status");
    if argument == "own-group" {
        wait_for_witness_to_leave_group(&sampler);
    }
    signal(&sampler);
    machine.wait_for_touch("got1");
    // A second copy that the sampler holds back, to see whom else it went to, comes within this
    // time.
    std::thread::sleep(Duration::from_millis(300));
    sampler.signal(Signal::USR2);
    sampler.finish().stdout
}

#[test]
fn a_signal_to_the_sampler_alone_is_passed_on() {
    if have("python3") {
        assert_eq!(
            signals_after("", |sampler| sampler.signal(Signal::INT)),
            "signals: 2 12\n"
        );
        assert_eq!(
            signals_after("", |sampler| sampler.signal(Signal::XCPU)),
            "signals: 12 24\n"
        );
        assert_eq!(
            signals_after("", |sampler| sampler.signal(Signal::TTIN)),
            "signals: 12 21\n"
        );
        assert_eq!(signals_after("", queue_twice), "signals: 12 40 40\n");
    }
}

#[test]
fn a_signal_to_the_whole_group_arrives_once() {
    if have("python3") {
        assert_eq!(
            signals_after("", |sampler| send_to_group(sampler, Signal::TERM)),
            "signals: 12 15\n"
        );
        assert_eq!(
            signals_after("own-group", |sampler| send_to_group(sampler, Signal::TERM)),
            "signals: 12 15\n"
        );
    }
}

#[test]
fn the_two_signals_of_timeout_arrive_as_one() {
    if have("python3") {
        assert_eq!(signals_after("", signal_like_timeout), "signals: 2 12\n");
    }
}

#[test]
fn a_signal_to_each_process_of_a_service_arrives_once() {
    if have("python3") {
        assert_eq!(signals_after("", signal_like_systemd), "signals: 1 12\n");
        assert_eq!(
            signals_after("own-group", signal_like_systemd),
            "signals: 1 12\n"
        );
    }
}

/// Otherwise `pkill sampler` would look like a signal to the whole group, and never reach the
/// command.
#[test]
fn no_helper_can_be_taken_for_the_sampler() {
    let machine = Machine::default();
    let sampler = machine.start_sampler("stand-in-program touch=ready wait=end");
    let command = machine.wait_for_touch("ready");
    let helper = wait_for("the witness", || {
        let mut helpers = children_of(sampler.pid())
            .into_iter()
            .filter(|&pid| pid != command);
        helpers.find(|pid| Stat::of(pid).is_some_and(|stat| stat.name == "signal-witness"))
    });
    let words = std::fs::read_to_string(format!("/proc/{helper}/cmdline")).unwrap();
    let executable = std::fs::read_link(format!("/proc/{helper}/exe")).unwrap();
    let helper_start = (Stat::of(helper).unwrap().start_ticks, helper);
    let command_start = (Stat::of(command).unwrap().start_ticks, command);
    assert!(
        helper_start < command_start,
        "`pgrep --newest` finds the command"
    );
    assert!(
        !words.contains("sampler") && !executable.ends_with("sampler"),
        "{words} {executable:?}"
    );
    machine.touch("end");
    sampler.finish();
    assert!(Stat::of(helper).is_none());
}

#[test]
fn one_ctrl_c_is_one_sigint_although_the_programs_name_is_cut_inside_a_character() {
    if !have("python3") {
        return;
    }
    let machine = Machine::default();
    let mut screen = Screen::of(&counter(&machine, ""), (80, 24));
    machine.wait_for_touch("ready");
    screen.type_keys("\x03");
    machine.wait_for_touch("got1");
    screen.signal(libc::SIGUSR2);
    screen.finish();
    assert!(
        screen.text().contains("signals: 2 12\n"),
        "{}",
        screen.text()
    );
}

#[test]
fn a_name_that_is_cut_inside_a_character_is_recorded() {
    let machine = Machine::default();
    machine.install("stand-in-program", "обучение");
    machine.run_sampler("./обучение launch=1");
    assert_eq!(machine.summary()["processes"][0]["name"], "обучени\u{fffd}");
}

#[test]
fn a_signal_that_the_command_sends_to_its_parent_reaches_the_samplers_caller() {
    let machine = Machine::default();
    let script = "trap 'stand-in-program touch=told' USR1
        sampler -q sh -c 'kill -USR1 $PPID; stand-in-program wait=told say=survived' & wait; wait";
    assert_eq!(
        Finished::of(&mut machine.shell(script)).stdout,
        "survived\n"
    );
}
