//! Whether the release `sampler` keeps flat memory through 500 million events with ever-new names, while a thousand
//! short-lived processes come and go:
//!
//!     cargo bench -p gptui-tests --bench soak [-- MILLIONS [SAMPLER OPTIONS...]]
//!
//! The events come from this program, which plays a probe on standby. The processes are the stand-in program with
//! the real probe. It fails if the last quarter of the run needs over a fifth more memory than the second.

use std::io::Write;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::{ExitCode, Stdio};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use harness::{Finished, Machine};
use rustix::time::{ClockId, clock_gettime};
use wire::block::RowBlock;
use wire::frame::{self, Body};
use wire::probe::{CudaStarted, Hello};
use wire::record::{Checkpoint, Name, ProcessEnd, Shape};
use wire::{DefinitionId, Event, Kind};

const PROCESSES: u64 = 1000;
const EVENTS_A_SECOND: f64 = 1.5e6;

/// Each frame has a range and a kernel whose names have never been seen, among its launches.
const LAUNCHES_A_FRAME: u32 = 500;

fn now() -> u64 {
    Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap().as_nanos() as u64
}

fn add(bytes: &mut Vec<u8>, body: &impl Body) {
    frame::append(0, 0, body, bytes).unwrap();
}

fn play_probe(mut socket: UnixStream, events: u64, sent: &AtomicU64) {
    let (mut bytes, mut rows, began) =
        (Vec::new(), RowBlock::<{ 64 << 10 }, 64>::new(wire::ProcessId::NODE), Instant::now());
    add(&mut bytes, &Hello { pid: std::process::id(), name: "soak".into() });
    add(&mut bytes, &CudaStarted { since_ns: now(), traced_ns: 0, cupti: "none".into() });
    let (mut time, mut correlation) = (now(), 0u32);
    for number in 0..events.div_ceil(2 * u64::from(LAUNCHES_A_FRAME) + 1) as u32 {
        let (call, name, shape, start) = (3 * number + 1, 3 * number + 2, 3 * number + 3, time);
        add(&mut bytes, &Name { id: DefinitionId(call), text: "cuLaunchKernel" });
        add(&mut bytes, &Name { id: DefinitionId(name), text: format!("triton_poi_fused_add_mul_{number}") });
        add(
            &mut bytes,
            &Shape { id: DefinitionId(shape), name: DefinitionId(name), grid: [number, 1, 1], ..Shape::default() },
        );
        let step = now().saturating_sub(time) / u64::from(LAUNCHES_A_FRAME);
        for _ in 0..LAUNCHES_A_FRAME {
            (time, correlation) = (time + step, correlation.wrapping_add(1));
            let launch = Event {
                kind: Kind::Call,
                start: time - step,
                end: time - step / 2,
                op: call,
                correlation,
                ..Event::default()
            };
            assert!(
                rows.push(&launch)
                    && rows.push(&Event { kind: Kind::Kernel, start: launch.end, end: time, op: shape, ..launch })
            );
        }
        let range = Event { kind: Kind::Range, start, end: time, correlation: number, ..Event::default() };
        assert!(rows.push_labelled(&range, "", &format!("frame {number}")));
        add(&mut bytes, &rows);
        if number % 100 == 0 {
            add(&mut bytes, &Checkpoint { complete_ns: time, ..Checkpoint::default() });
        }
        socket.write_all(&bytes).unwrap();
        let total = sent.fetch_add(rows.summary().events.into(), Relaxed);
        bytes.clear();
        rows.clear();
        std::thread::sleep(Duration::from_secs_f64(total as f64 / EVENTS_A_SECOND).saturating_sub(began.elapsed()));
    }
    add(&mut bytes, &ProcessEnd::flushed(wire::ProcessId::NODE, now()));
    socket.write_all(&bytes).unwrap();
}

fn run_processes(machine: &Machine, sampler: &Path, events: u64, sent: &AtomicU64) {
    for number in 0..PROCESSES {
        while sent.load(Relaxed) < events / PROCESSES * number {
            std::thread::sleep(Duration::from_millis(5));
        }
        let mut program = machine.command(sampler.to_str().unwrap());
        program.args(["standby", "stand-in-program", &format!("kernel=once{number}"), "launch=20", "ranges=20"]);
        assert!(program.status().unwrap().success());
    }
}

fn main() -> ExitCode {
    let mut arguments = std::env::args().skip(1).filter(|argument| argument != "--bench");
    let events = arguments.next().map_or(500, |millions| millions.parse::<u64>().unwrap()) * 1_000_000;
    let options: Vec<String> = arguments.collect();
    let (binary, machine) = (harness::release_sampler(), Machine::default());
    let mut command = machine.command(binary.to_str().unwrap());
    let command =
        if options.is_empty() { command.args(["--rotate", "100MB", "--keep", "2"]) } else { command.args(options) };
    let sampler = command.stderr(Stdio::piped()).spawn().unwrap();
    let socket = machine.path("run/standby/soak.probe");
    let probe = harness::wait_for("the standby folder", || UnixListener::bind(&socket).ok()).accept().unwrap().0;
    std::fs::remove_file(socket).unwrap();

    let (sent, mut peaks) = (AtomicU64::new(0), [0f64; 4]);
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
    assert!(Finished::of(machine.command(binary.to_str().unwrap()).arg("stop")).status.success());
    let (stop, finished) = (stopping.elapsed(), Finished::from(sampler.wait_with_output().unwrap()));
    print!("{}", finished.stderr);
    println!("{} events and {PROCESSES} processes; stopped in {stop:.2?}", sent.load(Relaxed));
    println!("most memory in each quarter, in MiB: {peaks:.1?}");
    ExitCode::from(u8::from(peaks[3] > peaks[1] * 1.2))
}
