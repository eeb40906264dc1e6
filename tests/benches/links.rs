//! Rates and delays of live links, between the real programs: `cargo bench -p gptui-tests --bench
//! links [-- NAME]`.
//!
//! It runs the release builds, so `cargo build --release` comes first. `GPTUI_BIN` names another
//! folder of them.

use std::io::Write;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use harness::{Cable, Finished, Screen, Transfer, wait_until};
use recordings::variations::{self, Dice, SAMPLE_INTERVAL_NS};
use recordings::{Recording, load};
use serde_json::Value;
use tempfile::TempDir;
use wire::record::{Checkpoint, End, Name, ProcessEnd, Shape};
use wire::{Batch, Content, Encoder, Event, Kind, Record, Splitter};

const SECOND: u64 = 1_000_000_000;

/// A folder with a `trace.bin`, in which the release builds run.
struct Node {
    folder: TempDir,
}

/// What must be the same in a trace and in its copy from a link.
#[derive(Debug, PartialEq)]
struct Totals {
    kernels: u64,
    kernel_ns: u64,
    busy_ns: u64,
    lost_events: u64,
}

/// A sampler that replays the trace to whoever connects.
struct Server {
    sampler: Child,
    url: String,
}

impl Node {
    fn program(name: &str) -> PathBuf {
        std::env::var_os("GPTUI_BIN")
            .map_or_else(|| harness::root().join("target/release"), PathBuf::from)
            .join(name)
    }

    fn command(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let mut command = Command::new(Self::program(words.next().unwrap()));
        command
            .args(words)
            .current_dir(&self.folder)
            .stderr(Stdio::null());
        command
    }

    fn start(&self, line: &str) -> Child {
        self.command(line)
            .spawn()
            .expect("the release builds exist")
    }

    /// Writes the recording as a sampler would have, with the metrics of a large board.
    fn with_trace(recording: &Recording) -> Self {
        let mut encoder = Encoder::new(1, Default::default());
        let mut dice = Dice(2);
        let process = recording.batch.process;
        for record in recording
            .records
            .iter()
            .cloned()
            .chain(variations::metrics())
        {
            encoder.push_record(&record);
        }
        let mut now = 0;
        for (ended, complete_ns) in recording.handovers(SAMPLE_INTERVAL_NS) {
            encoder.push_batch(&variations::samples(now, &mut dice));
            encoder.push_batch(&ended);
            encoder.push_record(
                &Checkpoint {
                    process,
                    complete_ns,
                    ..Checkpoint::default()
                }
                .into(),
            );
            encoder.flush();
            now += SAMPLE_INTERVAL_NS;
        }
        encoder.push_record(&ProcessEnd::flushed(process, now).into());
        encoder.push_record(&End::at(now).into());
        let folder = TempDir::new().unwrap();
        std::fs::write(folder.path().join("trace.bin"), encoder.output()).unwrap();
        Node { folder }
    }

    fn report(&self, name: &str, file: &str) -> Value {
        Finished::of(&mut self.command(&format!("gptui {name} {file} --format json"))).json()
    }

    fn totals(&self, file: &str) -> Totals {
        let summary = self.report("summary", file);
        let kernels = self.report("kernels", file);
        Totals {
            kernels: summary["kernels"].as_u64().unwrap(),
            kernel_ns: kernels
                .as_array()
                .unwrap()
                .iter()
                .map(|row| row["total_ns"].as_u64().unwrap())
                .sum(),
            busy_ns: summary["devices"][0]["busy_ns"].as_u64().unwrap(),
            lost_events: summary["lost_events"].as_u64().unwrap(),
        }
    }

    /// Says whether `saved.bin` has the totals of `trace.bin`.
    fn verdict(&self) -> String {
        let saved = self.totals("saved.bin");
        let full = self.totals("trace.bin");
        if saved == full {
            format!("totals equal, {} kernels", full.kernels)
        } else {
            format!("TOTALS DIFFER: {saved:?}, {full:?}")
        }
    }

    fn serve(&self, options: &str) -> Server {
        let address = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap();
        let sampler = self.start(&format!(
            "sampler --replay trace.bin --listen {address} {options}"
        ));
        wait_until("the sampler", || TcpListener::bind(address).is_err());
        Server {
            sampler,
            url: format!("tcp://{address}"),
        }
    }
}

/// How a stream arrived over a cable.
struct Arrival {
    /// The worst delay from a moment to the arrival of the checkpoint that settles it.
    worst_delay: Duration,
    /// How many kernels came as events, and not only in totals.
    whole_kernels: u64,
}

fn arrival(saved: &Path, transfers: &[Transfer], began: Instant) -> Arrival {
    let bytes = std::fs::read(saved).unwrap();
    let mut rest = &bytes[..];
    let mut splitter = Splitter::default();
    let mut settled_ns = 0;
    let mut worst_delay = Duration::ZERO;
    let mut whole_kernels = 0;
    for transfer in transfers {
        let mut arrived = rest.split_off(..transfer.bytes.min(rest.len())).unwrap();
        while let Some(piece) = splitter.next_piece(&mut arrived) {
            match Content::parse(&piece.frame.unwrap()).unwrap() {
                Content::Block(block) => whole_kernels += u64::from(block.summary.kernels),
                Content::Record(Record::Checkpoint(checkpoint))
                    if checkpoint.process != wire::ProcessId::NODE =>
                {
                    worst_delay = worst_delay.max(
                        (transfer.time - began).saturating_sub(Duration::from_nanos(settled_ns)),
                    );
                    settled_ns = checkpoint.complete_ns;
                }
                _ => {}
            }
        }
    }
    Arrival {
        worst_delay,
        whole_kernels,
    }
}

fn serial(recording: &Recording) -> String {
    let node = Node::with_trace(recording);
    let cable = Cable::lay(node.folder.path(), 115_200);
    let mut viewer = node.start("gptui save viewer-tty saved.bin");
    cable.wait_for_reader(viewer.id());
    std::thread::sleep(Duration::from_millis(500));
    let began = Instant::now();
    assert!(
        node.start("sampler --replay trace.bin --serial node-tty")
            .wait()
            .unwrap()
            .success()
    );
    assert!(viewer.wait().unwrap().success());
    let rate = cable.carried_bytes() as f64 / began.elapsed().as_secs_f64();
    let Arrival {
        worst_delay,
        whole_kernels,
    } = arrival(
        &node.folder.path().join("saved.bin"),
        &cable.transfers(),
        began,
    );
    format!(
        "{rate:.0} B/s, at most {worst_delay:.2?} behind, {}, {whole_kernels} of them whole",
        node.verdict()
    )
}

/// Replays the node's trace of 200 s at 1.1 million events a second, with these options at both
/// ends.
fn tcp_rate_with(node: &Node, events: f64, options: &str) -> String {
    let mut server = node.serve(&format!("--speed {} {options}", 200.0 * 1.1e6 / events));
    let began = Instant::now();
    node.start(&format!(
        "gptui save {} saved.bin --force {options}",
        server.url
    ))
    .wait()
    .unwrap();
    let rate = events / began.elapsed().as_secs_f64() / 1e6;
    server.sampler.wait().unwrap();
    format!("{rate:.2} million events a second, {}", node.verdict())
}

fn tcp_rate() -> String {
    let recording = load("decode").looped(200 * SECOND);
    let events = recording.batch.events.len() as f64;
    let node = Node::with_trace(&recording);
    node.start("sampler keygen key").wait().unwrap();
    let plain = tcp_rate_with(&node, events, "");
    let encrypted = tcp_rate_with(&node, events, "--key key");
    format!("{plain}; with a key {encrypted}")
}

/// A kernel that is the first on its stream, whose row therefore appears with it.
fn lone_kernel(index: u64) -> Event {
    let start = (index + 1) * 1_037_000_000;
    Event {
        kind: Kind::Kernel,
        op: 9001,
        lane: 100 + index as u32,
        start,
        end: start + 1000,
        ..Event::default()
    }
}

/// Measures how long after its end a kernel is on the screen.
fn tcp_delay() -> String {
    let mut recording = load("gaps");
    recording.records.extend([
        Name {
            id: wire::DefinitionId(9000),
            text: "k".into(),
        }
        .into(),
        Shape {
            id: wire::DefinitionId(9001),
            name: wire::DefinitionId(9000),
            ..Shape::default()
        }
        .into(),
    ]);
    recording.batch = Batch {
        events: (0..12).map(lone_kernel).collect(),
        ..Batch::new(recording.batch.process)
    };
    let node = Node::with_trace(&recording);
    let mut server = node.serve("");
    let began = Instant::now();
    let mut screen = Screen::start(
        &[Node::program("gptui").as_ref(), server.url.as_ref()],
        (160, 50),
        &[],
    );
    let mut delays = Vec::new();
    for kernel in &recording.batch.events {
        screen.until_shown(&format!("stream {}", kernel.lane));
        delays.push(
            began
                .elapsed()
                .saturating_sub(Duration::from_nanos(kernel.end)),
        );
    }
    server.sampler.wait().unwrap();
    delays.sort();
    format!(
        "on screen after {:.0?} (median), {:.0?} at worst",
        delays[delays.len() / 2],
        delays[delays.len() - 1]
    )
}

/// Prints a measurement, unless the arguments name only others.
fn run(name: &str, measure: impl FnOnce() -> String) {
    let wanted: Vec<String> = std::env::args()
        .skip(1)
        .filter(|word| !word.starts_with('-'))
        .collect();
    if wanted.is_empty() || wanted.iter().any(|part| name.contains(part)) {
        let result = measure();
        let _ = writeln!(std::io::stdout(), "{name}: {result}");
    }
}

fn minute_of(name: &str) -> Recording {
    load(name).looped(60 * SECOND)
}

fn main() {
    std::thread::scope(|scope| {
        scope.spawn(|| run("serial resnet", || serial(&minute_of("resnet"))));
        scope.spawn(|| run("serial decode", || serial(&minute_of("decode"))));
        scope.spawn(|| {
            run("serial overlapped", || {
                serial(&minute_of("resnet").overlapped())
            })
        });
        scope.spawn(|| {
            run("serial 2,500 a second", || {
                serial(&load("resnet").looped(5 * SECOND).stretched(2_500))
            })
        });
    });
    run("tcp rate", tcp_rate);
    run("tcp delay", tcp_delay);
}
