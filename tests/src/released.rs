//! The probes and viewers of earlier releases. `tests/released/README.md` says how they are kept.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::{Machine, root, say_skipped};

/// A release that `tests/released` lists.
#[derive(Debug)]
pub struct Release {
    pub version: String,
}

impl Release {
    /// What the stand-in program did while each release's stream was captured. It must not change.
    pub const STEPS: &str = "mark=begin push=step kernel=_Z4slowv run=2000 run=3000 \
        kernel=_Z5quickv launch=3 \
        flush pop fail=700";

    pub fn all() -> Vec<Release> {
        let mut releases = Vec::new();
        for entry in root()
            .join("tests/released")
            .read_dir()
            .expect("the folder exists")
        {
            let name = entry.expect("an entry").file_name();
            if let Some(version) = name.to_string_lossy().strip_suffix(".commit") {
                releases.push(Release {
                    version: version.to_owned(),
                });
            }
        }
        assert!(!releases.is_empty());
        releases
    }

    /// The file with the bytes that the release's probe sent.
    pub fn stream(&self) -> PathBuf {
        self.file("stream")
    }

    /// The releases that `tests/released/install` has built. A checkout may lack their commits, so
    /// even CI may skip the others.
    pub fn all_built() -> Vec<Release> {
        let mut releases = Release::all();
        releases.retain(|release| {
            let is_built = release.viewer().exists();
            if !is_built {
                let version = &release.version;
                say_skipped(&format!(
                    "find release {version}, which tests/released/install builds"
                ));
            }
            is_built
        });
        releases
    }

    pub fn probe(&self) -> PathBuf {
        self.built("libgptui_probe.so")
    }

    pub fn viewer(&self) -> PathBuf {
        self.built("gptui")
    }

    fn built(&self, name: &str) -> PathBuf {
        let commit = fs::read_to_string(self.file("commit")).expect("the release is listed");
        let folder = root().join("target/released").join(commit.trim());
        folder.join(name)
    }

    /// The stand-in program with these steps, and with the release's probe injected.
    pub fn program(&self, machine: &Machine, steps: &str) -> Command {
        let mut program = machine.command("stand-in-program");
        program.args(steps.split_whitespace());
        program
            .env("CUDA_INJECTION64_PATH", self.probe())
            .env("NVTX_INJECTION64_PATH", self.probe());
        program
    }

    fn file(&self, extension: &str) -> PathBuf {
        root()
            .join("tests/released")
            .join(format!("{}.{extension}", self.version))
    }
}
