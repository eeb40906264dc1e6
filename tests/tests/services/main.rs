//! Programs that never exit: standby, the control socket, capture ranges, the ring and rotation, on the stand-ins.
#![cfg(target_os = "linux")]

#[allow(dead_code)]
#[path = "../boards/support.rs"]
mod accounts;
mod capture;
mod containers;
mod control;
mod files;
mod ring;
mod shapes;
mod standby;

use std::process::{Child, Command, Stdio};

use accounts::assert_has;
use harness::{Finished, Machine, wait_for};
use recordings::Decoded;
use rustix::process::{Pid, Signal};
use wire::Kind;

/// A process that does not outlive its test.
struct Running(Option<Child>);

impl Running {
    fn start(command: &mut Command) -> Self {
        Running(Some(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()))
    }

    fn pid(&self) -> u32 {
        self.0.as_ref().unwrap().id()
    }

    fn send(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_raw(self.pid() as i32).unwrap(), signal).unwrap();
    }

    fn wait(mut self) -> Finished {
        self.0.take().unwrap().wait_with_output().unwrap().into()
    }

    /// Returns what it said.
    #[track_caller]
    fn succeed(self) -> String {
        let finished = self.wait();
        assert!(finished.status.success(), "{}: {}", finished.status, finished.stderr);
        finished.stderr
    }

    #[track_caller]
    fn terminate(self) -> String {
        self.send(Signal::TERM);
        self.succeed()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            let _ = (child.kill(), child.wait());
        }
    }
}

fn sampler(machine: &Machine, arguments: &str) -> Running {
    Running::start(&mut machine.sampler(arguments))
}

fn on_standby(machine: &Machine, steps: &str) -> Running {
    sampler(machine, &format!("standby stand-in-program {steps}"))
}

fn status(machine: &Machine) -> String {
    Finished::of(&mut machine.sampler("status")).stdout
}

fn wait_for_status(machine: &Machine, text: &str) {
    wait_for(text, || status(machine).contains(text).then_some(()));
}

fn read(machine: &Machine, file: &str) -> Decoded {
    Decoded::read(machine.path(file))
}

fn wait_for_trace(machine: &Machine, file: &str, is_ready: impl Fn(&Decoded) -> bool) {
    wait_for(file, || is_ready(&read(machine, file)).then_some(()));
}

fn has_kernels(trace: &Decoded) -> bool {
    !trace.of_kind(Kind::Kernel).is_empty()
}

fn names(trace: &Decoded, kind: Kind) -> Vec<&str> {
    let mut events = trace.of_kind(kind);
    events.sort_by_key(|resolved| resolved.event.start);
    events.iter().map(|resolved| resolved.name.as_str()).collect()
}

fn summary(machine: &Machine, file: &str) -> serde_json::Value {
    let finished = Finished::of(machine.command("gptui").args(["summary", file, "--format", "json"]));
    serde_json::from_str(&finished.stdout).unwrap_or_else(|_| panic!("{}", finished.stderr))
}

/// Sorted.
fn files(machine: &Machine, folder: &str, part: &str) -> Vec<String> {
    let entries = machine.path(folder).read_dir().into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.map(|entry| entry.file_name().into_string().unwrap()).collect();
    names.retain(|name| name.contains(part));
    names.sort();
    names
}
