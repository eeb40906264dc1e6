//! Where attaching cannot work, the sampler says why and what would, and the process goes on.

use std::process::Command;

use harness::{
    Finished, Machine, NOBODY, Running, assert_has, assert_has_all, can, have, is_root, wait_until,
};
use local::Stat;
use rustix::process::Signal;

use crate::{
    as_uid, count_probes, current_call, expect_unharmed, may_attach, record_kernels, release,
    shared_machine, start_program,
};

const WAITING: &str = "touch=up launch-until=end say=unharmed";

/// Runs a sampler that must fail before it has written anything, and returns what it said.
#[track_caller]
fn refusal(machine: &Machine, sampler: &mut Command) -> String {
    let finished = Running::start(sampler).finish();
    assert_eq!(finished.status.code(), Some(125), "{}", finished.stderr);
    assert!(!machine.path("trace.bin").exists());
    finished.stderr
}

#[track_caller]
fn refusal_of(machine: &Machine, program: &Running) -> String {
    refusal(
        machine,
        &mut machine.sampler(&format!("--pid {}", program.pid())),
    )
}

#[test]
fn a_command_and_a_pid_that_names_no_process_are_mistakes() {
    let machine = Machine::default();
    assert_has(
        &refusal(&machine, &mut machine.sampler("--pid 4194305 -- true")),
        "cannot be used with",
    );
    assert_has(
        &refusal(&machine, &mut machine.sampler("--pid 4194305")),
        "--pid 4194305: there is no such process",
    );

    let program = start_program(&machine, &format!("driver-thread {WAITING}"));
    let threads = std::fs::read_dir(format!("/proc/{}/task", program.pid())).unwrap();
    let thread = threads.last().unwrap().unwrap().file_name();
    let said = refusal(&machine, machine.sampler("--pid").arg(thread));
    assert_has(&said, &format!("Run: sampler --pid {}", program.pid()));
}

#[test]
fn nothing_is_changed_if_one_of_the_processes_has_no_cuda() {
    if !may_attach() {
        return;
    }
    let machine = Machine::default();
    let with_cuda = start_program(&machine, &format!("launch=1 {WAITING}"));
    let without = Running::start(
        machine
            .command("stand-in-program")
            .args(["touch=other", "wait=end"]),
    );
    machine.wait_for_touch("other");
    let said = refusal(
        &machine,
        &mut machine.sampler(&format!("--pid {} {}", with_cuda.pid(), without.pid())),
    );
    assert_has(
        &said,
        &format!("(pid {}): it has not loaded the CUDA driver", without.pid()),
    );
    assert_eq!(count_probes(with_cuda.pid()), 0);
}

#[test]
fn a_static_program_is_refused() {
    if !may_attach() || !have("cc") {
        return;
    }
    let machine = Machine::default();
    machine.write(
        "static.c",
        "#include <fcntl.h>\n#include <unistd.h>\nint main() { creat(\"up\", 0600); pause(); }",
    );
    if !can(
        "link statically",
        Finished::of(&mut machine.shell("cc -static static.c -o static"))
            .status
            .success(),
    ) {
        return;
    }
    let program = Running::start(&mut machine.command("./static"));
    machine.wait_for_file("up");
    assert_has(
        &refusal_of(&machine, &program),
        "dynamically linked with glibc",
    );
}

#[test]
fn a_stopped_process_stays_stopped() {
    if !may_attach() {
        return;
    }
    let machine = Machine::default();
    let program = start_program(&machine, &format!("launch=1 {WAITING}"));
    program.signal(Signal::STOP);
    wait_until("the stop", || Stat::of(program.pid()).unwrap().is_stopped());
    assert_has(
        &refusal_of(&machine, &program),
        &format!("it is stopped. First run: kill -CONT {}", program.pid()),
    );
    assert!(Stat::of(program.pid()).unwrap().is_stopped());
    program.signal(Signal::CONT);
    expect_unharmed(&machine, program);
}

#[test]
fn a_debugger_is_named() {
    if !may_attach() {
        return;
    }
    let machine = Machine::default();
    let program = start_program(&machine, &format!("launch=1 {WAITING}"));
    let debugger = Running::start(&mut machine.shell(&format!(
        "exec stand-in-program debugger={} touch=traced wait=never",
        program.pid()
    )));
    machine.wait_for_touch("traced");
    assert_has(
        &refusal_of(&machine, &program),
        &format!("a debugger or tracer (pid {})", debugger.pid()),
    );
    debugger.kill();
    expect_unharmed(&machine, program);
}

/// Expects that the only thread of a program is not borrowed while it waits in this way.
fn expect_no_safe_moment(way: &str, reason: &str) {
    if !may_attach() {
        return;
    }
    let machine = Machine::default();
    let mut program = start_program(
        &machine,
        &format!("launch=1 touch=up hold={way} say=unharmed"),
    );
    machine.wait_for_touch("holding");
    wait_until("the program to block", || {
        current_call(program.pid()).is_some()
    });
    assert_has_all(
        &refusal_of(&machine, &program),
        &["came to a safe moment", reason],
    );
    release(&machine, &mut program);
    expect_unharmed(&machine, program);
}

#[test]
fn a_process_that_only_waits_in_epoll_is_not_interrupted() {
    expect_no_safe_moment("epoll", "such as epoll_wait");
}

#[test]
fn a_thread_in_a_signal_handler_is_not_borrowed() {
    expect_no_safe_moment("in-handler", "inside a signal handler");
}

#[test]
fn a_thread_at_the_end_of_its_stack_is_not_borrowed() {
    expect_no_safe_moment("deep", "their stacks are too full");
}

#[test]
fn a_seccomp_filter_is_only_an_obstacle_if_it_would_kill() {
    let is_unfiltered = std::fs::read_to_string("/proc/self/status")
        .unwrap()
        .contains("Seccomp:\t0");
    if !may_attach() || !can("read seccomp filters", is_root() && is_unfiltered) {
        return;
    }
    let machine = Machine::default();
    let program = start_program(
        &machine,
        &format!("launch=1 forbid={} {WAITING}", libc::SYS_memfd_create),
    );
    assert_has(
        &refusal_of(&machine, &program),
        "its seccomp filter would kill it for calling memfd_create",
    );
    expect_unharmed(&machine, program);

    let machine = Machine::default();
    let program = start_program(
        &machine,
        &format!("launch=1 forbid={} {WAITING}", libc::SYS_reboot),
    );
    record_kernels(
        &machine,
        &mut machine.sampler(&format!("--pid {}", program.pid())),
        "trace.bin",
    );
    expect_unharmed(&machine, program);
}

#[test]
fn where_only_root_may_attach_the_line_for_that_is_given() {
    let filter = format!("forbid={}", libc::SYS_reboot);
    let cases = [
        (NOBODY - 1, "", "because it is another user's"),
        (NOBODY, "undumpable", "because it is not dumpable"),
        (NOBODY, &filter, "a seccomp filter that cannot be read"),
    ];
    for (uid, step, cause) in cases {
        let Some(node) = shared_machine() else { return };
        let machine = &node.machine;
        let program = Running::start(&mut node.shell(&format!(
            "exec {} stand-in-program launch=1 {step} {WAITING}",
            as_uid(uid)
        )));
        let pid = machine.wait_for_touch("up");
        let said = refusal(machine, &mut node.as_user(&format!("sampler --pid {pid}")));
        assert_has_all(
            &said,
            &[cause, "sudo -E env", &format!("sampler --pid {pid}\n")],
        );

        record_kernels(
            machine,
            &mut node.shell(&format!("GPTUI_DIR=$PWD/root exec sampler --pid {pid}")),
            "trace.bin",
        );
        expect_unharmed(machine, program);
    }
}

#[test]
fn root_in_a_container_is_told_which_capability_it_lacks() {
    let Some(node) = shared_machine() else { return };
    let program = Running::start(&mut node.shell(&format!(
        "exec {} stand-in-program launch=1 {WAITING}",
        as_uid(NOBODY)
    )));
    let pid = node.machine.wait_for_touch("up");
    let line = format!("setpriv --bounding-set -sys_ptrace sampler --pid {pid}");
    assert_has_all(
        &refusal(&node.machine, &mut node.shell(&line)),
        &["ptrace is refused", "--cap-add SYS_PTRACE"],
    );
    expect_unharmed(&node.machine, program);
}

#[test]
fn the_doctor_says_whether_attaching_would_work() {
    let Some(node) = shared_machine() else { return };
    let yama = node.board.root().join("proc/sys/kernel/yama");
    std::fs::create_dir_all(&yama).unwrap();
    let cases = [
        ("0", "may attach to this user's processes"),
        (
            "1",
            "kernel.yama.ptrace_scope is 1, so ptrace needs CAP_SYS_PTRACE\n     fix:        sudo -E env",
        ),
        (
            "3",
            "forbids ptrace until a reboot\n     fix:        sampler standby -- COMMAND",
        ),
    ];
    for (scope, expected) in cases {
        std::fs::write(yama.join("ptrace_scope"), scope).unwrap();
        assert_has(
            &Finished::of(&mut node.as_user("sampler doctor --sysroot $BOARD")).stdout,
            expected,
        );
    }
}
