//! A stand-in board on which an ordinary user can run the sampler.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use crate::{Board, Finished, Machine, artifact, is_root};

/// The uid and gid of the ordinary user that tests act as when root runs them.
pub const NOBODY: u32 = 65534;

/// A machine with a stand-in GPU, and a board's files.
pub struct Jetson {
    pub machine: Machine,
    pub board: Board,
}

impl Jetson {
    /// All that the machine needs is copied into a folder that anyone can use, since the checkout
    /// may be private.
    pub fn new(board: &str, machine: Machine) -> Self {
        for link in fs::read_dir(machine.path("lib"))
            .unwrap()
            .map(|entry| entry.unwrap().path())
        {
            let library = fs::read_link(&link).unwrap();
            fs::remove_file(&link).unwrap();
            copy(&library, &link);
        }
        fs::create_dir(machine.path("bin")).unwrap();
        for program in ["sampler", "stand-in-program"] {
            copy(&artifact(program), &machine.path("bin").join(program));
        }
        fs::set_permissions(machine.path(""), fs::Permissions::from_mode(0o777)).unwrap();
        Jetson {
            machine,
            board: Board::new(board),
        }
    }

    /// A shell line, in which `$BOARD` is the board's root.
    pub fn shell(&self, line: &str) -> Command {
        let mut shell = self.machine.command("/bin/sh");
        let path = format!("{}:/usr/bin:/bin", self.machine.path("bin").display());
        shell
            .args(["-c", line])
            .env("PATH", path)
            .env("BOARD", self.board.root())
            .env("HOME", self.machine.path(""));
        shell.envs([self.board.nvml_settings(), ("STAND_IN_NVML_CC", "8.7")]);
        shell
    }

    /// Like [`shell`](Self::shell), but never as root.
    pub fn as_user(&self, line: &str) -> Command {
        let mut shell = self.shell(line);
        if is_root() {
            shell.uid(NOBODY).gid(NOBODY);
        }
        shell
    }
}

/// Copies in another process: a file that this one has open for writing may leak into a fork, and
/// then cannot be run.
fn copy(from: &Path, to: &Path) {
    Finished::successfully(Command::new("install").arg("-m755").args([from, to]));
}
