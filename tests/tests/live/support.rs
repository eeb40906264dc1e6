//! Programs in the background, and what their traces say.

use std::fs::File;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use harness::{Finished, Machine, Screen, wait_for};
use rustix::process::{Pid, Signal};
use serde_json::Value as Json;

/// Dropping it kills the program.
pub struct Running {
    pub child: Child,
    messages: std::path::PathBuf,
}

impl Running {
    pub fn start(machine: &Machine, command: &mut Command) -> Self {
        static STARTED: AtomicUsize = AtomicUsize::new(0);
        let messages = machine.path(format!("messages.{}", STARTED.fetch_add(1, Relaxed)));
        let child = command.stdin(Stdio::null()).stderr(File::create(&messages).unwrap()).spawn().unwrap();
        Running { child, messages }
    }

    pub fn said(&self) -> String {
        std::fs::read_to_string(&self.messages).unwrap()
    }

    pub fn until_said(&mut self, text: &str) -> String {
        wait_for(text, || {
            let (has_ended, said) = (self.child.try_wait().unwrap().is_some(), self.said());
            assert!(said.contains(text) || !has_ended, "it ended without saying {text:?}: {said}");
            said.contains(text).then_some(said)
        })
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn wait(&mut self) -> ExitStatus {
        wait_for("a program's end", || self.child.try_wait().unwrap())
    }

    pub fn succeed(&mut self) {
        assert!(self.wait().success(), "{}", self.said());
    }
}

impl Drop for Running {
    /// A sampler passes the signal on to its command.
    fn drop(&mut self) {
        if self.child.try_wait().unwrap().is_none() {
            self.signal(Signal::TERM);
            std::thread::sleep(std::time::Duration::from_millis(100));
            let _ = self.child.kill().and_then(|()| self.child.wait());
        }
    }
}

/// `gptui` with these arguments, which are split at spaces.
pub fn gptui(machine: &Machine, arguments: &str) -> Command {
    let mut gptui = machine.command("gptui");
    gptui.args(arguments.split_whitespace());
    gptui
}

pub fn refusal(command: &mut Command) -> String {
    let finished = Finished::of(command);
    assert!(matches!(finished.status.code(), Some(2 | 125)), "{:?}: {}", finished.status, finished.stderr);
    finished.stderr
}

pub fn json(command: &mut Command) -> Json {
    let finished = Finished::of(command);
    assert!(finished.status.success(), "{}", finished.stderr);
    serde_json::from_str(&finished.stdout).unwrap()
}

pub fn summary(machine: &Machine, file: &str) -> Json {
    json(&mut gptui(machine, &format!("summary {file} --format json")))
}

/// The kernels in a file that may be growing, or not be there yet.
pub fn kernels_so_far(machine: &Machine, file: &str) -> u64 {
    let text = Finished::of(&mut gptui(machine, &format!("summary {file} --format json"))).stdout;
    serde_json::from_str::<Json>(&text).ok().and_then(|summary| summary["kernels"].as_u64()).unwrap_or(0)
}

/// Each kernel's count and time, and the busy time.
pub fn totals(machine: &Machine, file: &str) -> (Vec<[Json; 3]>, Json) {
    let kernels = json(&mut gptui(machine, &format!("kernels {file} --format json")));
    let row = |row: &Json| ["raw_name", "count", "total_ns"].map(|field| row[field].clone());
    let mut rows: Vec<_> = kernels.as_array().unwrap().iter().map(row).collect();
    rows.sort_by_key(|row| row[0].to_string());
    assert!(!rows.is_empty(), "{file} has no kernels");
    (rows, summary(machine, file)["devices"][0]["busy_ns"].clone())
}

pub fn has_hole(summary: &Json, cause: &str) -> bool {
    summary["unknown"].as_array().unwrap().iter().any(|hole| hole["cause"].as_str().unwrap().contains(cause))
}

/// Runs the command on a terminal, in its folder and with its variables.
pub fn on_screen(command: &Command) -> Screen {
    Screen::of(command, (140, 30))
}

/// A sampler with `--listen` on a free port, and its address.
pub fn listening(machine: &Machine, arguments: &str) -> (Running, String) {
    let mut sampler = Running::start(machine, &mut machine.sampler(&format!("--listen 0 {arguments}")));
    let address = address_of(&mut sampler);
    (sampler, address)
}

pub fn address_of(sampler: &mut Running) -> String {
    let said = sampler.until_said("; watch with");
    said.split_once("listening on ").unwrap().1.split_once(';').unwrap().0.to_owned()
}
