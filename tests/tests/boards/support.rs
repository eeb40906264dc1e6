//! A stand-in Jetson, an ordinary user on it, and mounts of a test's own.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

pub use harness::can;
use harness::{Board, Machine, artifact};

pub const NOBODY: u32 = 65534;

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// The start of a command line that runs the rest with mounts of its own.
pub fn unshare() -> Option<&'static str> {
    let works = |line: &&str| {
        let trial = format!("{line} mount -t tmpfs none /tmp");
        Command::new("sh").args(["-c", &trial]).output().unwrap().status.success()
    };
    let line = ["unshare --mount", "unshare --map-root-user --mount"].into_iter().find(works);
    can("make a mount namespace", line.is_some()).then_some(line?)
}

pub struct Jetson {
    pub machine: Machine,
    pub board: Board,
}

impl Jetson {
    /// All it needs is copied into a folder that anyone can use, since the checkout may be private.
    pub fn new(board: &str, machine: Machine) -> Self {
        for link in fs::read_dir(machine.path("lib")).unwrap().map(|entry| entry.unwrap().path()) {
            let library = fs::read_link(&link).unwrap();
            fs::remove_file(&link).unwrap();
            copy(&library, &link);
        }
        fs::create_dir(machine.path("bin")).unwrap();
        for program in ["sampler", "stand-in-program"] {
            copy(&artifact(program), &machine.path("bin").join(program));
        }
        fs::set_permissions(machine.path(""), fs::Permissions::from_mode(0o777)).unwrap();
        Jetson { machine, board: Board::new(board) }
    }

    /// A shell line, in which `$BOARD` is the board's root.
    pub fn shell(&self, line: &str) -> Command {
        let mut shell = self.machine.command("/bin/sh");
        let path = format!("{}:/usr/bin:/bin", self.machine.path("bin").display());
        shell.args(["-c", line]).env("PATH", path).env("BOARD", self.board.root()).env("HOME", self.machine.path(""));
        shell.envs([self.board.nvml_settings(), ("STAND_IN_NVML_CC", "8.7")]);
        shell
    }

    pub fn as_user(&self, line: &str) -> Command {
        let mut shell = self.shell(line);
        if is_root() {
            shell.uid(NOBODY).gid(NOBODY);
        }
        shell
    }
}

/// In another process: a file that this one has open for writing may leak into a fork, and then cannot be run.
fn copy(from: &std::path::Path, to: &std::path::Path) {
    assert!(Command::new("install").arg("-m755").args([from, to]).status().unwrap().success());
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "no `{part}` in:\n{text}"));
}
