//! The readers of `sampler/python` by themselves. The assertions are in the Python programs.

use harness::Finished;

use crate::interpreters::Python;

/// Runs one test of a file in every interpreter, and returns what each printed.
#[track_caller]
fn run_everywhere(file: &str, test: &str) -> Vec<String> {
    let mut printed = Vec::new();
    for python in Python::all_readable() {
        let mut command = python.command(file);
        if test == "shutdown" {
            // Freed memory is overwritten, so that a read of it goes wrong.
            command.env("PYTHONMALLOC", "malloc_debug");
        }
        printed.push(Finished::successfully(command.arg(test)).stdout);
    }
    printed
}

#[test]
fn a_thread_reads_its_own_stack_in_every_situation_and_after_a_fork() {
    for checks in run_everywhere("own_stacks.py", "every_situation") {
        assert!(checks.trim().parse::<u32>().unwrap() > 2400);
    }
    run_everywhere("own_stacks.py", "after_fork");
}

#[test]
fn equal_stacks_are_shared_until_the_cache_is_full() {
    run_everywhere("own_stacks.py", "sharing");
    run_everywhere("own_stacks.py", "full_cache");
}

#[test]
fn daemon_threads_read_on_through_a_shutdown() {
    for said in run_everywhere("own_stacks.py", "shutdown") {
        assert_eq!(said, "2 threads read on\n");
    }
}

#[test]
fn a_blocked_thread_is_read_in_every_situation() {
    run_everywhere("other_threads.py", "blocked_threads");
}

#[test]
fn a_forked_child_is_read_in_every_situation_until_it_calls_exec() {
    run_everywhere("other_threads.py", "forked_child");
}

#[test]
fn the_stacks_of_a_running_thread_are_hardly_ever_torn() {
    run_everywhere("other_threads.py", "running_thread");
}

#[test]
fn the_holder_of_the_gil_and_those_who_wait_for_it_are_known() {
    run_everywhere("other_threads.py", "gil");
}

#[test]
fn only_the_thread_that_collects_garbage_is_marked() {
    run_everywhere("other_threads.py", "collections");
}

#[test]
fn the_caller_of_a_backward_pass_is_found_if_there_is_just_one() {
    run_everywhere("other_threads.py", "backward");
}
