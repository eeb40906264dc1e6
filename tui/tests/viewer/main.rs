//! Tests of the real `gptui` on recordings and on made-up runs: its reports, its findings, and its
//! screens on a pty.
//!
//! To take the snapshots of the screens anew, run:
//! `INSTA_UPDATE=always cargo test -p gptui --test viewer`

mod agreement;
mod cache;
mod causes;
mod code;
mod data_set;
mod dependencies;
mod diff;
mod findings;
mod jobs;
mod latency;
mod layout;
mod lines;
mod loops;
mod memory;
mod planted;
mod ranks;
mod reports;
mod runs;
mod sample;
mod screens;
mod slow_kernels;
mod steps;
mod terminal;
mod threads;
mod throttling;
mod together;
mod turns;
mod variety;
mod warnings;

use std::collections::HashMap;
use std::process::{Command, Output};
use std::sync::{LazyLock, Mutex};

use serde_json::Value;
use tempfile::TempDir;

const GPTUI: &str = env!("CARGO_BIN_EXE_gptui");

/// A trace in a folder of its own, always under the same name so that screens are the same.
struct TraceFile(TempDir);

impl TraceFile {
    fn new(bytes: &[u8]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("trace.bin"), bytes).unwrap();
        TraceFile(folder)
    }

    fn recording(name: &'static str) -> Self {
        static BYTES: LazyLock<Mutex<HashMap<&str, Vec<u8>>>> = LazyLock::new(Mutex::default);
        Self::new(
            BYTES
                .lock()
                .unwrap()
                .entry(name)
                .or_insert_with(|| recordings::load(name).to_trace()),
        )
    }

    fn path(&self) -> String {
        self.0.path().join("trace.bin").to_str().unwrap().to_owned()
    }

    /// Runs a command, given with its options, on the trace.
    fn run(&self, command: &str) -> Output {
        let mut words = command.split(' ');
        Command::new(GPTUI)
            .current_dir(self.0.path())
            .args(words.next())
            .arg("trace.bin")
            .args(words)
            .output()
            .unwrap()
    }

    fn text(&self, command: &str) -> String {
        let output = self.run(command);
        assert!(
            output.status.success(),
            "{command}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    }

    fn json(&self, command: &str) -> Value {
        serde_json::from_str(&self.text(&format!("{command} --format json"))).unwrap()
    }

    fn rows(&self, command: &str) -> Vec<Value> {
        self.json(command).as_array().unwrap().clone()
    }

    /// Runs a command that must fail, and gives the one line that it writes.
    fn refusal(&self, command: &str) -> String {
        let output = self.run(command);
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(2), "{message}");
        assert!(output.stdout.is_empty(), "{message}");
        assert_eq!(message.lines().count(), 1, "{message}");
        message
    }

    /// Starts the viewer, and waits until it has indexed the trace.
    fn view(
        &self,
        size: (u16, u16),
        options: &[&str],
        variables: &[(&str, &str)],
    ) -> harness::Screen {
        let path = self.path();
        let command: Vec<_> = [GPTUI, &path]
            .into_iter()
            .chain(options.iter().copied())
            .map(AsRef::as_ref)
            .collect();
        let mut screen = harness::Screen::start(&command, size, variables);
        screen.until("the index", |text| {
            text.contains("q quit") && !is_busy(text)
        });
        screen
    }
}

/// Whether a screen shows that the viewer is still working something out.
fn is_busy(screen: &str) -> bool {
    let footer = screen.lines().last().unwrap();
    let words = ["reading", "waiting for data", "indexing", "searching"];
    let mut outside_boxes = screen.lines().filter(|line| !line.starts_with('│'));
    words.iter().any(|word| footer.contains(word)) || outside_boxes.any(|line| line.contains('╌'))
}

/// Types keys, and waits until they have brought `text` to the screen.
fn press(screen: &mut harness::Screen, keys: &str, text: &str) -> String {
    screen
        .type_keys(keys)
        .until(text, |screen| screen.contains(text) && !is_busy(screen))
}
