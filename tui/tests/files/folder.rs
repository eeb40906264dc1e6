//! A working folder, and `gptui` run in it.

use std::path::PathBuf;
use std::process::Command;

use harness::Finished;
use serde_json::Value;

/// A temporary folder in which shell commands run.
pub struct Folder(tempfile::TempDir);

/// A file of the importers' own tests.
pub fn sample(name: &str) -> Vec<u8> {
    std::fs::read(harness::root().join("tui/formats/tests/data").join(name)).unwrap()
}

impl Folder {
    /// A folder that holds one file.
    pub fn with(name: &str, bytes: impl AsRef<[u8]>) -> Self {
        let folder = Folder(tempfile::tempdir().unwrap());
        std::fs::write(folder.path(name), bytes).unwrap();
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    pub fn names(&self) -> Vec<String> {
        let entries = std::fs::read_dir(self.0.path()).unwrap();
        let mut names: Vec<_> = entries
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .collect();
        names.sort();
        names
    }

    /// A shell command in which `gptui` is the program under test.
    pub fn shell(&self, line: &str) -> Command {
        let mut shell = Command::new("sh");
        shell.current_dir(self.0.path()).args([
            "-c",
            &line.replace("gptui", "\"$0\""),
            env!("CARGO_BIN_EXE_gptui"),
        ]);
        shell
    }

    /// Runs a command that must succeed.
    pub fn run(&self, line: &str) -> Finished {
        let finished = Finished::of(&mut self.shell(line));
        assert!(finished.status.success(), "{line}: {}", finished.stderr);
        finished
    }

    /// The message of a command that must fail.
    pub fn error(&self, line: &str) -> String {
        let finished = Finished::of(&mut self.shell(line));
        assert_eq!(
            finished.status.code(),
            Some(2),
            "{line}: {}",
            finished.stderr
        );
        finished.stderr
    }

    /// The result of a report's command in JSON.
    pub fn json(&self, report: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{report} --format json")).stdout).unwrap()
    }
}
