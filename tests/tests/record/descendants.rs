//! Processes that outlive the command.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::Child;

use harness::{Finished, Machine, wait_for};
use wire::Kind;

use crate::{assert_has, summary, trace};

fn launch(machine: &Machine, script: &str) -> Child {
    machine.sampler("sh -c").arg(script).stderr(File::create(machine.path("said")).unwrap()).spawn().unwrap()
}

fn said(machine: &Machine) -> String {
    std::fs::read_to_string(machine.path("said")).unwrap()
}

fn wait_until_said(machine: &Machine, text: &str) {
    wait_for(text, || said(machine).contains(text).then_some(()));
}

#[test]
fn a_child_that_works_on_is_recorded_to_its_end_and_the_status_stays_the_commands() {
    let machine = Machine::default();
    let script = "stand-in-program launch=10 touch=up wait=go launch=1000 & stand-in-program wait=up exit=7";
    let mut sampler = launch(&machine, script);
    wait_until_said(&machine, "the recording goes on while its children work: stand-in-progra");
    assert_has(&said(&machine), "To end it sooner, run: sampler stop");
    machine.touch("go");
    assert_eq!(sampler.wait().unwrap().code(), Some(7));
    assert_has(&said(&machine), "nothing lost");
    let report = summary(&machine);
    assert_eq!((&report["kernels"], &report["exit"]["status"]), (&1010.into(), &7.into()));
}

#[test]
fn a_child_that_is_still_on_its_way_to_cuda_is_waited_for() {
    let machine = Machine::default();
    let mut sampler = launch(&machine, "(until [ -e go ]; do :; done; exec stand-in-program launch=20) &");
    wait_until_said(&machine, "the recording goes on");
    machine.touch("go");
    assert!(sampler.wait().unwrap().success());
    assert_eq!(trace(&machine).of_kind(Kind::Kernel).len(), 20);
}

#[test]
fn stopping_the_wait_leaves_the_child_running_and_says_so() {
    let machine = Machine::default();
    let mut sampler =
        launch(&machine, "stand-in-program launch=1 touch=up launch-until=go touch=on & stand-in-program wait=up");
    wait_until_said(&machine, "the recording goes on");
    wait_for("kernels", || trace(&machine).of_kind(Kind::Kernel).pop().cloned());
    Finished::of(&mut machine.sampler("stop"));
    assert!(sampler.wait().unwrap().success());
    assert_has(&said(&machine), "still running, and not recorded from here on: stand-in-progra");
    assert!(!said(&machine).contains("nothing lost"));
    machine.touch("go");
    machine.wait_for_touch("on");
}

#[test]
fn helpers_that_only_linger_are_named_and_not_waited_for() {
    for helper in ["touch=up", "mark=hello touch=up", "launch=1 touch=up"] {
        let machine = Machine::default();
        rustix::fs::mkfifoat(rustix::fs::CWD, machine.path("gate"), 0o600.into()).unwrap();
        // Writing to the pipe blocks until the test reads it.
        let script = format!("stand-in-program {helper} touch=gate & stand-in-program wait=up launch=3");
        assert!(launch(&machine, &script).wait().unwrap().success());
        assert_has(&said(&machine), "still running, and not recorded from here on");
        assert!(!said(&machine).contains("nothing lost"));
        assert!(!std::fs::read(machine.path("gate")).unwrap().is_empty(), "the helper was still there");
    }
}

#[test]
fn a_child_that_has_started_cuda_is_waited_for_before_its_first_kernel() {
    let machine = Machine::default();
    let script = "stand-in-program call=cuStreamSynchronize touch=up sleep=3000 launch=20 & stand-in-program wait=up";
    assert!(launch(&machine, script).wait().unwrap().success());
    assert_eq!(trace(&machine).of_kind(Kind::Kernel).len(), 20);
}

#[test]
fn a_child_whose_environment_cannot_be_read_is_named_too() {
    let machine = Machine::default();
    let script = "env -i $(command -v stand-in-program) touch=up wait=end & stand-in-program wait=up";
    let mut sampler = machine.sampler("sh -c");
    sampler.arg(script).stderr(File::create(machine.path("said")).unwrap()).process_group(0);
    assert!(sampler.status().unwrap().success());
    machine.touch("end");
    assert_has(&said(&machine), "still running, and not recorded from here on: stand-in-progra");
}

#[test]
fn a_retitled_process_is_named_only_if_the_command_left_it_behind() {
    // A title leaves an environment without any variable, as this does.
    let retitled = "perl -e '$0 = q(server); open F, q(>up); select undef, undef, undef, 0.02 until -e q(end)'";
    for is_of_the_command in [true, false] {
        let machine = Machine::default();
        let start = if is_of_the_command { format!("{retitled} &") } else { String::new() };
        let mut sampler = machine.sampler("sh -c");
        sampler.arg(format!("{start} stand-in-program touch=on wait=up"));
        let mut sampler = sampler.stderr(File::create(machine.path("said")).unwrap()).spawn().unwrap();
        machine.wait_for_touch("on");
        let mut other_job = std::process::Command::new("sh");
        other_job.args(["-c", if is_of_the_command { "true" } else { retitled }]).current_dir(machine.path(""));
        let mut other_job = other_job.spawn().unwrap();
        assert!(sampler.wait().unwrap().success());
        machine.touch("end");
        other_job.wait().unwrap();
        assert_eq!(said(&machine).contains("still running"), is_of_the_command, "{}", said(&machine));
    }
}
