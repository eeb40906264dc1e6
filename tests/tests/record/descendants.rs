//! Processes that outlive the command.

use std::os::unix::process::CommandExt;

use harness::{Machine, Running, assert_has};
use wire::Kind;

fn launch(machine: &Machine, script: &str) -> Running {
    Running::start(machine.sampler("sh -c").arg(script))
}

#[test]
fn a_child_that_works_on_is_recorded_to_its_end_and_the_status_stays_the_commands() {
    let machine = Machine::default();
    let script =
        "stand-in-program launch=10 touch=up wait=go launch=1000 & stand-in-program wait=up exit=7";
    let mut sampler = launch(&machine, script);
    sampler.until_said("the recording goes on while its children work: stand-in-progra");
    assert_has(&sampler.said(), "To end it sooner, run: sampler stop");
    machine.touch("go");
    assert_eq!(sampler.wait().code(), Some(7));
    assert_has(&sampler.said(), "nothing lost");
    let report = machine.summary();
    assert_eq!(report["kernels"], 1010);
    assert_eq!(report["exit"]["status"], 7);
}

#[test]
fn a_child_that_is_still_on_its_way_to_cuda_is_waited_for() {
    let machine = Machine::default();
    let mut sampler = launch(
        &machine,
        "(until [ -e go ]; do :; done; exec stand-in-program launch=20) &",
    );
    sampler.until_said("the recording goes on");
    machine.touch("go");
    assert!(sampler.wait().success());
    assert_eq!(machine.trace().count(Kind::Kernel), 20);
}

#[test]
fn stopping_the_wait_leaves_the_child_running_and_says_so() {
    let machine = Machine::default();
    let mut sampler = launch(
        &machine,
        "stand-in-program launch=1 touch=up launch-until=go touch=on & stand-in-program wait=up",
    );
    sampler.until_said("the recording goes on");
    machine.wait_for_events(Kind::Kernel, 1);
    machine.run_sampler("stop");
    assert!(sampler.wait().success());
    assert_has(
        &sampler.said(),
        "still running, and not recorded from here on: stand-in-progra",
    );
    assert!(!sampler.said().contains("nothing lost"));
    machine.touch("go");
    machine.wait_for_touch("on");
}

#[test]
fn helpers_that_only_linger_are_named_and_not_waited_for() {
    for helper in ["touch=up", "mark=hello touch=up", "launch=1 touch=up"] {
        let machine = Machine::default();
        rustix::fs::mkfifoat(rustix::fs::CWD, machine.path("gate"), 0o600.into()).unwrap();
        // Writing to the pipe blocks until the test reads it.
        let script =
            format!("stand-in-program {helper} touch=gate & stand-in-program wait=up launch=3");
        let mut sampler = launch(&machine, &script);
        assert!(sampler.wait().success());
        assert_has(
            &sampler.said(),
            "still running, and not recorded from here on",
        );
        assert!(!sampler.said().contains("nothing lost"));
        assert!(
            !machine.read("gate").is_empty(),
            "the helper was still there"
        );
    }
}

#[test]
fn a_child_that_has_started_cuda_is_waited_for_before_its_first_kernel() {
    let machine = Machine::default();
    let script = "stand-in-program call=cuStreamSynchronize touch=up sleep=3000 launch=20 & \
        stand-in-program wait=up";
    let mut sampler = launch(&machine, script);
    assert!(sampler.wait().success());
    assert_eq!(machine.trace().count(Kind::Kernel), 20);
}

#[test]
fn a_child_whose_environment_cannot_be_read_is_named_too() {
    let machine = Machine::default();
    let script =
        "env -i $(command -v stand-in-program) touch=up wait=end & stand-in-program wait=up";
    let mut sampler = Running::start(machine.sampler("sh -c").arg(script).process_group(0));
    assert!(sampler.wait().success());
    machine.touch("end");
    assert_has(
        &sampler.said(),
        "still running, and not recorded from here on: stand-in-progra",
    );
}

#[test]
fn a_retitled_process_is_named_only_if_the_command_left_it_behind() {
    // A title leaves an environment without any variable, as this does.
    let retitled = "perl -e '$0 = q(server); open F, q(>up); select undef, undef, undef, 0.02 \
        until -e q(end)'";
    for is_of_the_command in [true, false] {
        let machine = Machine::default();
        let command_job = if is_of_the_command { retitled } else { "true" };
        let other_job = if is_of_the_command { "true" } else { retitled };

        // The sampler shares a process group with an older script. That is not the tests' own
        // group, where every other test's sampler would take the orphan for its command's.
        let mut script = machine.shell(&format!(
            "stand-in-program wait=on; {other_job}; stand-in-program wait=end"
        ));
        let mut script = Running::start(script.process_group(0));
        let mut sampler = machine.sampler("sh -c");
        sampler.arg(format!("{command_job} & stand-in-program touch=on wait=up"));
        let mut sampler = Running::start(sampler.process_group(script.pid() as i32));

        assert!(sampler.wait().success());
        machine.touch("end");
        script.wait();
        assert_eq!(
            sampler.said().contains("still running"),
            is_of_the_command,
            "{}",
            sampler.said()
        );
    }
}
