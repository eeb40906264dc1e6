//! Each signal reaches the command once, however it is sent.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use harness::{Finished, Machine, Screen, have, wait_for};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::{finish, send, start};

/// Takes signals one by one, and prints their numbers once SIGUSR2 has come. The sampler passes signals on in order,
/// so any second copy comes before that.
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

fn children_of(pid: u32) -> Vec<u32> {
    let listed = std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
    listed.split_whitespace().map(|pid| pid.parse().unwrap()).collect()
}

fn send_to_group(sampler: &Child, signal: Signal) {
    kill_process_group(Pid::from_child(sampler), signal).unwrap();
}

/// Runs the counter in a process group of the sampler's own, and returns what it got while `signal` ran.
fn signals_after(argument: &str, signal: impl FnOnce(&Child)) -> String {
    let machine = Machine::default();
    let sampler = start(counter(&machine, argument).process_group(0));
    machine.wait_for_touch("ready");
    // An answer shows that the sampler has looked at the command since it was ready.
    Finished::of(&mut machine.sampler("status"));
    signal(&sampler);
    machine.wait_for_touch("got1");
    std::thread::sleep(std::time::Duration::from_millis(300));
    send(sampler.id(), Signal::USR2);
    finish(sampler).stdout
}

#[test]
fn a_signal_to_the_sampler_alone_is_passed_on() {
    if have("python3") {
        assert_eq!(signals_after("", |sampler| send(sampler.id(), Signal::INT)), "signals: 2 12\n");
        assert_eq!(signals_after("", |sampler| send(sampler.id(), Signal::XCPU)), "signals: 12 24\n");
        assert_eq!(signals_after("", |sampler| send(sampler.id(), Signal::TTIN)), "signals: 12 21\n");
        let queue_twice = |sampler: &Child| {
            Finished::of(Command::new("sh").args(["-c", "kill -40 $0; kill -40 $0", &sampler.id().to_string()]));
        };
        assert_eq!(signals_after("", queue_twice), "signals: 12 40 40\n");
    }
}

#[test]
fn a_signal_to_the_whole_group_arrives_once() {
    if have("python3") {
        assert_eq!(signals_after("", |sampler| send_to_group(sampler, Signal::TERM)), "signals: 12 15\n");
        assert_eq!(signals_after("own-group", |sampler| send_to_group(sampler, Signal::TERM)), "signals: 12 15\n");
    }
}

#[test]
fn the_two_signals_of_timeout_arrive_as_one() {
    let like_timeout = |sampler: &Child| {
        send(sampler.id(), Signal::INT);
        send_to_group(sampler, Signal::INT);
    };
    if have("python3") {
        assert_eq!(signals_after("", like_timeout), "signals: 2 12\n");
    }
}

#[test]
fn a_signal_to_each_process_of_a_service_arrives_once() {
    let like_systemd = |sampler: &Child| {
        let children = children_of(sampler.id());
        send(sampler.id(), Signal::HUP);
        children.into_iter().for_each(|child| send(child, Signal::HUP));
    };
    if have("python3") {
        assert_eq!(signals_after("", like_systemd), "signals: 1 12\n");
        assert_eq!(signals_after("own-group", like_systemd), "signals: 1 12\n");
    }
}

/// Otherwise `pkill sampler` would look like a signal to the whole group, and never reach the command.
#[test]
fn no_helper_can_be_taken_for_the_sampler() {
    let machine = Machine::default();
    let sampler = start(&mut machine.sampler("stand-in-program touch=ready wait=end"));
    let command = machine.wait_for_touch("ready");
    let helper = wait_for("the witness", || {
        let is_witness = |pid: &u32| local::Stat::of(pid).is_some_and(|it| it.name == "signal-witness");
        children_of(sampler.id()).into_iter().filter(|&pid| pid != command).find(is_witness)
    });
    let words = std::fs::read_to_string(format!("/proc/{helper}/cmdline")).unwrap();
    let executable = std::fs::read_link(format!("/proc/{helper}/exe")).unwrap();
    let started = |pid| (local::Stat::of(pid).unwrap().start_ticks, pid);
    assert!(started(helper) < started(command), "`pgrep --newest` finds the command");
    assert!(!words.contains("sampler") && !executable.ends_with("sampler"), "{words} {executable:?}");
    machine.touch("end");
    finish(sampler);
    assert!(local::Stat::of(helper).is_none());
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
    assert!(screen.text().contains("signals: 2 12\n"), "{}", screen.text());
}

#[test]
fn a_name_that_is_cut_inside_a_character_is_recorded() {
    let machine = Machine::default();
    machine.install("stand-in-program", "обучение");
    Finished::of(&mut machine.sampler("./обучение launch=1"));
    assert_eq!(crate::summary(&machine)["processes"][0]["name"], "обучени\u{fffd}");
}

#[test]
fn a_signal_that_the_command_sends_to_its_parent_reaches_the_samplers_caller() {
    let machine = Machine::default();
    let script = "trap 'stand-in-program touch=told' USR1
        sampler -q sh -c 'kill -USR1 $PPID; stand-in-program wait=told say=survived' & wait; wait";
    assert_eq!(Finished::of(machine.command("sh").args(["-c", script])).stdout, "survived\n");
}
