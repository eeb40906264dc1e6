//! The real `gptui` on recordings and on made-up runs: its reports, its findings, and its screens on a pty.

mod diff;
mod findings;
mod reports;
mod runs;
mod screens;
mod terminal;
mod throttling;
mod variety;

use std::collections::HashMap;
use std::io::Write;
use std::path::Path;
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
        std::fs::File::create(folder.path().join("trace.bin")).unwrap().write_all(bytes).unwrap();
        TraceFile(folder)
    }

    fn recording(name: &'static str) -> Self {
        static BYTES: LazyLock<Mutex<HashMap<&str, Vec<u8>>>> = LazyLock::new(Mutex::default);
        Self::new(BYTES.lock().unwrap().entry(name).or_insert_with(|| recordings::load(name).to_trace()))
    }

    fn path(&self) -> String {
        self.0.path().join("trace.bin").to_str().unwrap().to_owned()
    }

    /// Runs a command, given with its options, on it.
    fn run(&self, command: &str) -> Output {
        let mut words = command.split(' ');
        Command::new(GPTUI).current_dir(self.0.path()).args(words.next()).arg("trace.bin").args(words).output().unwrap()
    }

    fn text(&self, command: &str) -> String {
        let output = self.run(command);
        assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    fn json(&self, command: &str) -> Value {
        serde_json::from_str(&self.text(&format!("{command} --format json"))).unwrap()
    }

    fn rows(&self, command: &str) -> Vec<Value> {
        self.json(command).as_array().unwrap().clone()
    }

    /// The one line that a failing command gives.
    fn refusal(&self, command: &str) -> String {
        let output = self.run(command);
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!((output.status.code(), output.stdout.len(), message.lines().count()), (Some(2), 0, 1), "{message}");
        message
    }

    /// The viewer, once it has indexed the trace.
    fn view(&self, size: (u16, u16), options: &[&str], variables: &[(&str, &str)]) -> harness::Screen {
        let path = self.path();
        let command: Vec<_> = [GPTUI, &path].into_iter().chain(options.iter().copied()).map(AsRef::as_ref).collect();
        let mut screen = harness::Screen::start(&command, size, variables);
        screen.until("the index", |text| text.contains("q quit") && !is_busy(text));
        screen
    }
}

fn is_busy(screen: &str) -> bool {
    ["reading", "waiting for data", "indexing", "searching"]
        .iter()
        .any(|word| screen.lines().last().unwrap().contains(word))
        || screen.contains('╌')
}

/// Run with `UPDATE_SNAPSHOTS=1` to take the screens as they are now.
fn assert_snapshot(name: &str, screen: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/viewer/snapshots/{name}.txt"));
    if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
        std::fs::write(&path, screen).unwrap();
    }
    let expected = std::fs::read_to_string(&path).unwrap();
    assert!(screen == expected, "{name} should be\n{expected}\nbut is\n{screen}");
}
