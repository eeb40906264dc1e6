//! The borrowed thread notices nothing, whatever it was doing. The program itself checks its
//! registers, `errno`, its signal mask and the result of its call.

use harness::{Machine, wait_until};

use crate::{
    current_call, expect_unharmed, has_kernels, is_traced, may_attach, record_kernels, release,
    start_holding, start_program, wait_for_trace,
};

fn attach_during(way: &str) {
    if !may_attach() {
        return;
    }
    let machine = Machine::default();
    let mut program = start_holding(&machine, way);
    let mut sampler = machine.start_sampler(&format!("--pid {}", program.pid()));
    wait_for_trace(&machine, &mut sampler, "trace.bin", is_traced);
    if ["sleep", "futex"].contains(&way) {
        // Only this call keeps the deadline. Making the first one again would begin the hour anew.
        wait_until("the wait to go on", || {
            current_call(program.pid()) == Some(libc::SYS_restart_syscall)
        });
    }

    release(&machine, &mut program);
    wait_for_trace(&machine, &mut sampler, "trace.bin", has_kernels);
    expect_unharmed(&machine, program);
    sampler.succeed();
    assert_eq!(machine.summary()["complete"], true);
}

#[test]
fn a_sleep_keeps_its_deadline() {
    for way in ["sleep", "sleep-until", "naps"] {
        attach_during(way);
    }
}

#[test]
fn a_wait_goes_on() {
    for way in ["poll", "select", "futex", "read"] {
        attach_during(way);
    }
}

#[test]
fn a_thread_in_epoll_is_left_alone() {
    attach_during("epoll");
}

#[test]
fn a_thread_that_computes_keeps_its_registers() {
    attach_during("compute");
}

#[test]
fn a_thread_that_allocates_is_taken_outside_the_allocator() {
    for _ in 0..5 {
        attach_during("allocate");
    }
}

#[test]
fn a_c_library_that_has_been_removed_since_is_no_obstacle() {
    if !may_attach() {
        return;
    }
    let machine = Machine::default();
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let libc = maps
        .split_whitespace()
        .find(|word| word.ends_with("/libc.so.6") || word.contains("/libc-2."))
        .unwrap();
    std::fs::copy(libc, machine.path("lib/libc.so.6")).unwrap();
    let program = start_program(&machine, "launch=1 touch=up launch-until=end say=unharmed");
    std::fs::remove_file(machine.path("lib/libc.so.6")).unwrap();
    assert!(
        std::fs::read_to_string(format!("/proc/{}/maps", program.pid()))
            .unwrap()
            .contains("libc.so.6 (deleted)")
    );

    record_kernels(
        &machine,
        &mut machine.sampler(&format!("--pid {}", program.pid())),
        "trace.bin",
    );
    expect_unharmed(&machine, program);
}
