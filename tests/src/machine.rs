//! A machine with a stand-in GPU, and the commands that run on it.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use recordings::Decoded;
use serde_json::Value;
use tempfile::TempDir;
use wire::Kind;
use wire::codes::HoleCause;

use crate::signals::with_default_signals;
use crate::{Finished, Running, artifact, wait_for, wait_until};

/// The variables through which the probe could find the real machine's CUDA, or another tool.
const REMOVED_VARIABLES: [&str; 6] = [
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "PYTHONPATH",
    "CUDA_HOME",
    "CUDA_PATH",
    "CUDA_INJECTION64_PATH",
];

/// A working folder of its own, with the stand-ins for the driver, NVML and CUPTI on the loader's
/// path.
pub struct Machine {
    folder: TempDir,
}

impl Default for Machine {
    fn default() -> Self {
        Self::with_cupti("13")
    }
}

impl Machine {
    /// `release` is what follows `libcupti.so.`; `tests/stand-ins/cupti` lists the known ones.
    pub fn with_cupti(release: &str) -> Self {
        let machine = Self::without_cupti();
        machine.install(
            "libcupti_stand_in.so",
            &format!("lib/libcupti.so.{release}"),
        );
        machine
    }

    pub fn without_cupti() -> Self {
        // The folder also holds sockets, whose paths must be short.
        let machine = Machine {
            folder: TempDir::new_in("/tmp").expect("a temporary folder"),
        };
        machine.install("libcuda_stand_in.so", "lib/libcuda.so.1");
        machine.install("libnvml_stand_in.so", "lib/libnvidia-ml.so.1");
        machine
    }

    /// Links something that the workspace builds into the folder.
    pub fn install(&self, built: &str, name: &str) {
        let link = self.path(name);
        std::fs::create_dir_all(link.parent().expect("a folder")).expect("the folder can be made");
        std::os::unix::fs::symlink(artifact(built), link).expect("the link can be made");
    }

    /// Like [`install`](Self::install), but copies, so that the loader takes it for another
    /// library.
    pub fn install_copy(&self, built: &str, name: &str) {
        let copy = self.path(name);
        std::fs::create_dir_all(copy.parent().expect("a folder")).expect("the folder can be made");
        std::fs::copy(artifact(built), copy).expect("the copy can be made");
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Any program, with `sampler`, `gptui` and `stand-in-program` on its path, and nothing of the
    /// real machine's CUDA.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let built = artifact("sampler").parent().expect("a folder").to_owned();
        let inherited = std::env::var_os("PATH").unwrap_or_default();
        let path =
            std::env::join_paths([built].into_iter().chain(std::env::split_paths(&inherited)))
                .expect("a path");
        let mut command = with_default_signals(program);
        command
            .current_dir(self.folder.path())
            .env("PATH", path)
            .env("LD_LIBRARY_PATH", self.path("lib"));
        command
            .env("GPTUI_DIR", self.path("run"))
            .env("GPTUI_CUPTI_ROOTS", "");
        for variable in REMOVED_VARIABLES {
            command.env_remove(variable);
        }
        command
    }

    /// `sampler` with these arguments, which are split at spaces.
    pub fn sampler(&self, arguments: &str) -> Command {
        let mut sampler = self.command("sampler");
        sampler.args(arguments.split_whitespace());
        sampler
    }

    /// `gptui` with these arguments, which are split at spaces.
    pub fn gptui(&self, arguments: &str) -> Command {
        let mut gptui = self.command("gptui");
        gptui.args(arguments.split_whitespace());
        gptui
    }

    /// `sh` with this script.
    pub fn shell(&self, script: &str) -> Command {
        let mut shell = self.command("sh");
        shell.args(["-c", script]);
        shell
    }

    /// Runs `sampler` with these arguments to its end.
    pub fn run_sampler(&self, arguments: &str) -> Finished {
        Finished::of(&mut self.sampler(arguments))
    }

    /// Starts `sampler` with these arguments in the background.
    pub fn start_sampler(&self, arguments: &str) -> Running {
        Running::start(&mut self.sampler(arguments))
    }

    /// Runs `gptui` with these arguments to its end.
    pub fn run_gptui(&self, arguments: &str) -> Finished {
        Finished::of(&mut self.gptui(arguments))
    }

    /// Records the stand-in program taking `steps` into `trace.bin`, and expects it to succeed.
    #[track_caller]
    pub fn record(&self, steps: &str) -> Finished {
        Finished::successfully(&mut self.sampler(&format!("-- stand-in-program {steps}")))
    }

    /// What `gptui` prints with these arguments. It must succeed.
    #[track_caller]
    pub fn gptui_output(&self, arguments: &str) -> String {
        Finished::successfully(&mut self.gptui(arguments)).stdout
    }

    /// The JSON form of the report that `gptui` gives with these arguments.
    #[track_caller]
    pub fn report(&self, arguments: &str) -> Value {
        Finished::successfully(&mut self.gptui(&format!("{arguments} --format json"))).json()
    }

    /// Like [`report`](Self::report), for one that is a table.
    #[track_caller]
    pub fn rows(&self, arguments: &str) -> Vec<Value> {
        serde_json::from_value(self.report(arguments)).expect("a table")
    }

    /// The summary of `trace.bin`.
    #[track_caller]
    pub fn summary(&self) -> Value {
        self.summary_of("trace.bin")
    }

    #[track_caller]
    pub fn summary_of(&self, file: &str) -> Value {
        self.report(&format!("summary {file}"))
    }

    /// All that `trace.bin` holds so far.
    pub fn trace(&self) -> Decoded {
        self.trace_in("trace.bin")
    }

    /// All that a file holds so far, which is nothing if it does not exist.
    pub fn trace_in(&self, file: &str) -> Decoded {
        Decoded::read(self.path(file))
    }

    #[track_caller]
    pub fn wait_for_trace(&self, file: &str, is_ready: impl Fn(&Decoded) -> bool) {
        wait_until(file, || is_ready(&self.trace_in(file)));
    }

    /// Waits until `trace.bin` has at least `count` events of this kind.
    #[track_caller]
    pub fn wait_for_events(&self, kind: Kind, count: usize) {
        self.wait_for_trace("trace.bin", |trace| trace.count(kind) >= count);
    }

    /// Waits until `trace.bin` has a hole of this cause.
    #[track_caller]
    pub fn wait_for_hole(&self, cause: HoleCause) {
        self.wait_for_trace("trace.bin", |trace| trace.has_hole(cause));
    }

    /// Waits until `trace.bin` has a note with this text in it.
    #[track_caller]
    pub fn wait_for_note(&self, text: &str) {
        self.wait_for_trace("trace.bin", |trace| trace.notes().contains(text));
    }

    /// Waits until `trace.bin` has a sample of each of these metrics.
    #[track_caller]
    pub fn wait_for_samples(&self, metrics: &[&str]) {
        self.wait_for_trace("trace.bin", |trace| {
            metrics
                .iter()
                .all(|&metric| trace.events.iter().any(|sample| sample.name == metric))
        });
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).expect(name)
    }

    #[track_caller]
    pub fn read_text(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).expect(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).expect("the file can be made");
    }

    /// Makes an empty file, which ends the stand-in program's `wait` or `launch-until` step.
    pub fn touch(&self, name: &str) {
        self.write(name, "");
    }

    #[track_caller]
    pub fn wait_for_file(&self, name: &str) {
        wait_until(name, || self.path(name).exists());
    }

    /// Waits for the stand-in program's `touch` step, and returns its pid.
    #[track_caller]
    pub fn wait_for_touch(&self, name: &str) -> u32 {
        wait_for(name, || {
            std::fs::read_to_string(self.path(name)).ok()?.parse().ok()
        })
    }
}
