//! The interpreters, and the programs in `tests/python` that they run.

use std::path::{Path, PathBuf};
use std::process::Command;

use harness::{artifact, can, root};

/// The folders of the interpreters that can be read.
const READABLE: [&str; 10] = [
    "3.6", "3.7", "3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.14.0", "3.14",
];

#[derive(Debug)]
pub struct Python {
    pub folder: PathBuf,
}

impl Python {
    /// `None` if the test should return.
    pub fn named(name: &str) -> Option<Python> {
        let folder = root().join("target/python").join(name);
        let what = format!("find Python {name}, which tests/python/install fetches");
        can(&what, folder.join("whole").exists()).then_some(Python { folder })
    }

    pub fn all_readable() -> impl Iterator<Item = Python> {
        READABLE.into_iter().filter_map(Python::named)
    }

    pub fn program(&self) -> PathBuf {
        self.folder.join("bin/python")
    }

    /// Runs a file of `tests/python`, which may call the readers' library.
    pub fn command(&self, file: &str) -> Command {
        let mut command = with_readers(&self.program());
        command.arg("-B").arg(source(file));
        command
    }
}

pub fn with_readers(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.env("PYTHON_READERS", artifact("libpython_readers.so"));
    command
}

pub fn source(file: &str) -> PathBuf {
    root().join("tests/python").join(file)
}
