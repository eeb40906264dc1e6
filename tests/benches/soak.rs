//! Whether the release `sampler` keeps flat memory through 500 million events with ever-new names,
//! while a thousand short-lived processes come and go:
//!
//!     cargo bench -p gptui-tests --bench soak [-- MILLIONS [SAMPLER OPTIONS...]]
//!
//! The events come from this program, which plays a probe on standby. The processes are the
//! stand-in program with the real probe. It fails if the last quarter of the run needs over a fifth
//! more memory than the second.

use std::io::Write;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::{ExitCode, Stdio};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use harness::{Finished, Machine, monotonic_ns};
use wire::block::RowBlock;
use wire::frame::{self, Body};
use wire::probe::{CudaStarted, Hello};
use wire::record::{Checkpoint, Name, ProcessEnd, Shape};
use wire::{DefinitionId, Event, Kind, ProcessId};

const PROCESSES: u64 = 1000;
const EVENTS_A_SECOND: f64 = 1.5e6;

/// Each step has a range and a kernel whose names have never been seen, and this many launches.
const LAUNCHES_A_STEP: u32 = 500;

fn add(bytes: &mut Vec<u8>, body: &impl Body) {
    frame::append(0, 0, body, bytes).unwrap();
}

/// A probe whose program does nothing but take steps.
struct MadeUpProbe {
    /// The frames that have not been sent yet.
    bytes: Vec<u8>,
    rows: RowBlock<{ 64 << 10 }, 64>,
    /// The end of the last kernel.
    time_ns: u64,
    correlation: u32,
}

impl MadeUpProbe {
    fn new() -> Self {
        let mut bytes = Vec::new();
        add(
            &mut bytes,
            &Hello {
                pid: std::process::id(),
                name: "soak".into(),
                ..Default::default()
            },
        );
        add(
            &mut bytes,
            &CudaStarted {
                since_ns: monotonic_ns(),
                traced_ns: 0,
                cupti: "none".into(),
            },
        );
        MadeUpProbe {
            bytes,
            rows: RowBlock::new(ProcessId::NODE),
            time_ns: monotonic_ns(),
            correlation: 0,
        }
    }

    /// Adds a step that fills the time since the last one, and returns how many events it has.
    fn add_step(&mut self, number: u32) -> u64 {
        let call = DefinitionId(3 * number + 1);
        let name = DefinitionId(3 * number + 2);
        let shape = DefinitionId(3 * number + 3);
        add(
            &mut self.bytes,
            &Name {
                id: call,
                text: "cuLaunchKernel",
            },
        );
        add(
            &mut self.bytes,
            &Name {
                id: name,
                text: format!("triton_poi_fused_add_mul_{number}"),
            },
        );
        add(
            &mut self.bytes,
            &Shape {
                id: shape,
                name,
                grid: [number, 1, 1],
                ..Shape::default()
            },
        );

        self.rows.clear();
        let start = self.time_ns;
        let launch_ns = monotonic_ns().saturating_sub(start) / u64::from(LAUNCHES_A_STEP);
        for _ in 0..LAUNCHES_A_STEP {
            self.add_launch(call, shape, launch_ns);
        }
        let range = Event {
            kind: Kind::Range,
            start,
            end: self.time_ns,
            correlation: number,
            ..Event::default()
        };
        assert!(
            self.rows
                .push_labelled(&range, "", &format!("frame {number}"))
        );
        add(&mut self.bytes, &self.rows);

        if number.is_multiple_of(100) {
            add(
                &mut self.bytes,
                &Checkpoint {
                    complete_ns: self.time_ns,
                    ..Checkpoint::default()
                },
            );
        }
        self.rows.summary().events.into()
    }

    /// Adds a call and its kernel, which take `duration_ns` together.
    fn add_launch(&mut self, call: DefinitionId, shape: DefinitionId, duration_ns: u64) {
        let start = self.time_ns;
        self.time_ns += duration_ns;
        self.correlation = self.correlation.wrapping_add(1);
        let end = self.time_ns - duration_ns / 2;
        let launch = Event {
            kind: Kind::Call,
            start,
            end,
            op: call.0,
            correlation: self.correlation,
            ..Event::default()
        };
        let kernel = Event {
            kind: Kind::Kernel,
            start: end,
            end: self.time_ns,
            op: shape.0,
            ..launch
        };
        assert!(self.rows.push(&launch));
        assert!(self.rows.push(&kernel));
    }
}

/// Sends at least `events` at a steady rate, and counts them in `sent`.
fn play_probe(mut socket: UnixStream, events: u64, sent: &AtomicU64) {
    let began = Instant::now();
    let mut probe = MadeUpProbe::new();
    for number in 0..events.div_ceil(2 * u64::from(LAUNCHES_A_STEP) + 1) as u32 {
        let added = probe.add_step(number);
        socket.write_all(&probe.bytes).unwrap();
        probe.bytes.clear();
        let total = sent.fetch_add(added, Relaxed);
        std::thread::sleep(
            Duration::from_secs_f64(total as f64 / EVENTS_A_SECOND).saturating_sub(began.elapsed()),
        );
    }
    add(
        &mut probe.bytes,
        &ProcessEnd::flushed(ProcessId::NODE, monotonic_ns()),
    );
    socket.write_all(&probe.bytes).unwrap();
}

/// Runs the short-lived processes, spread evenly over the events.
fn run_processes(machine: &Machine, sampler: &Path, events: u64, sent: &AtomicU64) {
    for number in 0..PROCESSES {
        while sent.load(Relaxed) < events / PROCESSES * number {
            std::thread::sleep(Duration::from_millis(5));
        }
        let mut program = machine.command(sampler);
        program.args([
            "standby",
            "stand-in-program",
            &format!("kernel=once{number}"),
            "launch=20",
            "ranges=20",
        ]);
        assert!(program.status().unwrap().success());
    }
}

fn main() -> ExitCode {
    let mut arguments = std::env::args()
        .skip(1)
        .filter(|argument| argument != "--bench");
    let events = arguments
        .next()
        .map_or(500, |millions| millions.parse::<u64>().unwrap())
        * 1_000_000;
    let options: Vec<String> = arguments.collect();
    let binary = harness::release_sampler();
    let machine = Machine::default();
    let mut command = machine.command(&binary);
    if options.is_empty() {
        command.args(["--rotate", "100MB", "--keep", "2"]);
    } else {
        command.args(options);
    }
    let sampler = command.stderr(Stdio::piped()).spawn().unwrap();
    let socket = machine.path("run/standby/soak.probe");
    let probe = harness::wait_for("the standby folder", || UnixListener::bind(&socket).ok())
        .accept()
        .unwrap()
        .0;
    std::fs::remove_file(socket).unwrap();

    let sent = AtomicU64::new(0);
    let mut peaks = [0f64; 4];
    std::thread::scope(|scope| {
        let playing = scope.spawn(|| play_probe(probe, events, &sent));
        let running = scope.spawn(|| run_processes(&machine, &binary, events, &sent));
        while !playing.is_finished() || !running.is_finished() {
            let peak = &mut peaks[(sent.load(Relaxed) * 4 / events).min(3) as usize];
            *peak = peak.max(harness::mebibytes(sampler.id(), "VmRSS"));
            std::thread::sleep(Duration::from_millis(200));
        }
    });
    let stopping = Instant::now();
    assert!(
        Finished::of(machine.command(&binary).arg("stop"))
            .status
            .success()
    );
    let stop = stopping.elapsed();
    let finished = Finished::from(sampler.wait_with_output().unwrap());
    print!("{}", finished.stderr);
    println!(
        "{} events and {PROCESSES} processes; stopped in {stop:.2?}",
        sent.load(Relaxed)
    );
    println!("most memory in each quarter, in MiB: {peaks:.1?}");
    if peaks[3] > peaks[1] * 1.2 {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    }
}
