//! An aarch64 interpreter under qemu, which lacks the system call by which other threads are read.
//! It also aborts when a forked child starts a thread, so there is no fork here.

use std::path::PathBuf;
use std::process::Command;

use harness::{Finished, assert_has};

use crate::interpreters::{Python, source};

/// What a file of `tests/python` prints.
#[track_caller]
fn run(python: &Python, file: &str, arguments: &[&str]) -> String {
    let built = PathBuf::from(std::env::var_os("AARCH64_BUILD").expect("run scripts/check-cross"));
    let mut qemu = Command::new("qemu-aarch64");
    qemu.args(["-L", "/usr/aarch64-linux-gnu"]);
    qemu.arg(python.program()).arg("-B").arg(source(file));
    qemu.env("PYTHON_READERS", built.join("libpython_readers.so"));
    Finished::successfully(qemu.args(arguments)).stdout
}

#[test]
#[ignore = "needs the aarch64 build, which scripts/check-cross makes"]
fn an_arm_interpreter_reads_its_own_stacks() {
    let Some(python) = Python::named("aarch64") else {
        return;
    };
    assert_has(&run(&python, "readers.py", &[]), "tid_in_pthread: Some(");
    let checks = run(&python, "own_stacks.py", &["every_situation"]);
    assert!(checks.trim().parse::<u32>().unwrap() > 2400);
    let said = run(&python, "own_stacks.py", &["shutdown"]);
    assert_eq!(said, "2 threads read on\n");
}
