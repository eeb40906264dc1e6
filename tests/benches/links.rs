//! Rates and delays of live links, between the real programs: `cargo bench -p gptui-tests --bench links [-- NAME]`.
//!
//! It runs the release builds, so `cargo build --release` comes first. `GPTUI_BIN` names another folder of them.

use std::io::Write;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use harness::{Cable, Screen, wait_for};
use recordings::variations::{self, Dice, SAMPLE_INTERVAL_NS};
use recordings::{Recording, load};
use serde_json::Value as Json;
use tempfile::TempDir;
use wire::record::{Checkpoint, End, Name, ProcessEnd, Shape};
use wire::{Batch, Content, Encoder, Event, Kind, Record, Splitter};

const SECOND: u64 = 1_000_000_000;

struct Bench(TempDir);

impl Bench {
    fn program(name: &str) -> PathBuf {
        std::env::var_os("GPTUI_BIN").map_or_else(|| harness::root().join("target/release"), PathBuf::from).join(name)
    }

    fn command(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let mut command = Command::new(Self::program(words.next().unwrap()));
        command.args(words).current_dir(&self.0).stderr(Stdio::null());
        command
    }

    fn start(&self, line: &str) -> Child {
        self.command(line).spawn().expect("the release builds exist")
    }

    /// As a sampler would have written it, with the metrics of a large board.
    fn with_trace(recording: &Recording) -> Self {
        let (mut encoder, mut dice, process) = (Encoder::new(1, Default::default()), Dice(2), recording.batch.process);
        recording.records.iter().cloned().chain(variations::metrics()).for_each(|it| encoder.push_record(&it));
        let mut now = 0;
        for (ended, complete_ns) in recording.handovers(SAMPLE_INTERVAL_NS) {
            encoder.push_batch(&variations::samples(now, &mut dice));
            encoder.push_batch(&ended);
            encoder.push_record(&Checkpoint { process, complete_ns, ..Checkpoint::default() }.into());
            encoder.flush();
            now += SAMPLE_INTERVAL_NS;
        }
        encoder.push_record(&ProcessEnd::flushed(process, now).into());
        encoder.push_record(&End::at(now).into());
        let folder = TempDir::new().unwrap();
        std::fs::write(folder.path().join("trace.bin"), encoder.output()).unwrap();
        Bench(folder)
    }

    /// Kernels, their time, busy time, and lost events.
    fn totals(&self, file: &str) -> [u64; 4] {
        let report = |name| self.command(&format!("gptui {name} {file} --format json")).output().unwrap().stdout;
        let [summary, kernels] =
            ["summary", "kernels"].map(|name| serde_json::from_slice::<Json>(&report(name)).unwrap());
        let time = kernels.as_array().unwrap().iter().map(|row| row["total_ns"].as_u64().unwrap()).sum();
        let number = |field: &Json| field.as_u64().unwrap();
        [number(&summary["kernels"]), time, number(&summary["devices"][0]["busy_ns"]), number(&summary["lost_events"])]
    }

    fn verdict(&self) -> String {
        let (saved, full) = (self.totals("saved.bin"), self.totals("trace.bin"));
        if saved == full {
            format!("totals equal, {} kernels", full[0])
        } else {
            format!("TOTALS DIFFER: {saved:?}, {full:?}")
        }
    }

    /// A sampler that replays the trace, and its address.
    fn serve(&self, options: &str) -> (Child, String) {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let sampler = self.start(&format!("sampler --replay trace.bin --listen {address} {options}"));
        wait_for("the sampler", || TcpListener::bind(address).is_err().then_some(()));
        (sampler, format!("tcp://{address}"))
    }
}

/// The worst delay from a moment to the arrival of the checkpoint that settles it, and how many kernels came whole.
fn delay_and_detail(saved: &Path, carried: &[(Instant, usize)], began: Instant) -> (Duration, u64) {
    let (bytes, mut splitter) = (std::fs::read(saved).unwrap(), Splitter::default());
    let (mut rest, mut settled_ns, mut worst, mut kernels) = (&bytes[..], 0, Duration::ZERO, 0);
    for &(at, length) in carried {
        let mut arrived = rest.split_off(..length.min(rest.len())).unwrap();
        while let Some(piece) = splitter.next_piece(&mut arrived) {
            match Content::parse(&piece.frame.unwrap()).unwrap() {
                Content::Block(block) => kernels += u64::from(block.summary.kernels),
                Content::Record(Record::Checkpoint(checkpoint)) if checkpoint.process != wire::ProcessId::NODE => {
                    worst = worst.max((at - began).saturating_sub(Duration::from_nanos(settled_ns)));
                    settled_ns = checkpoint.complete_ns;
                }
                _ => {}
            }
        }
    }
    (worst, kernels)
}

fn serial(bench: &Bench) -> String {
    let cable = Cable::lay(bench.0.path(), 115_200);
    let mut viewer = bench.start("gptui save viewer-tty saved.bin");
    cable.wait_for_reader(viewer.id());
    std::thread::sleep(Duration::from_millis(500));
    let began = Instant::now();
    assert!(bench.start("sampler --replay trace.bin --serial node-tty").wait().unwrap().success());
    assert!(viewer.wait().unwrap().success());
    let rate = cable.carried_bytes() as f64 / began.elapsed().as_secs_f64();
    let (delay, whole) = delay_and_detail(&bench.0.path().join("saved.bin"), &cable.carried(), began);
    format!("{rate:.0} B/s, at most {delay:.2?} behind, {}, {whole} of them whole", bench.verdict())
}

fn tcp_rate() -> String {
    let recording = load("decode").looped(200 * SECOND);
    let (events, bench) = (recording.batch.events.len() as f64, Bench::with_trace(&recording));
    bench.start("sampler keygen key").wait().unwrap();
    let run = |key: &str| {
        let (mut sampler, address) = bench.serve(&format!("--speed {} {key}", 200.0 * 1.1e6 / events));
        let began = Instant::now();
        bench.start(&format!("gptui save {address} saved.bin --force {key}")).wait().unwrap();
        let rate = events / began.elapsed().as_secs_f64() / 1e6;
        sampler.wait().unwrap();
        format!("{rate:.2} million events a second, {}", bench.verdict())
    };
    format!("{}; with a key {}", run(""), run("--key key"))
}

/// Each kernel is the first on its stream, whose row appears with it.
fn tcp_delay() -> String {
    let mut recording = load("gaps");
    let kernel = |index: u64| {
        let start = (index + 1) * 1_037_000_000;
        Event { kind: Kind::Kernel, op: 9001, lane: 100 + index as u32, start, end: start + 1000, ..Event::default() }
    };
    recording.records.extend([
        Name { id: wire::DefinitionId(9000), text: "k".into() }.into(),
        Shape { id: wire::DefinitionId(9001), name: wire::DefinitionId(9000), ..Shape::default() }.into(),
    ]);
    recording.batch = Batch { events: (0..12).map(kernel).collect(), ..Batch::new(recording.batch.process) };
    let bench = Bench::with_trace(&recording);
    let ((mut sampler, address), began) = (bench.serve(""), Instant::now());
    let mut screen = Screen::start(&[Bench::program("gptui").as_ref(), address.as_ref()], (160, 50), &[]);
    let delay = |kernel: &Event| {
        screen.until_shown(&format!("stream {}", kernel.lane));
        began.elapsed().saturating_sub(Duration::from_nanos(kernel.end))
    };
    let mut delays: Vec<Duration> = recording.batch.events.iter().map(delay).collect();
    sampler.wait().unwrap();
    delays.sort();
    format!("on screen after {:.0?} (median), {:.0?} at worst", delays[delays.len() / 2], delays[delays.len() - 1])
}

fn main() {
    let wanted: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let run = |name: &str, measure: &dyn Fn() -> String| {
        if wanted.is_empty() || wanted.iter().any(|part| name.contains(part)) {
            let _ = writeln!(std::io::stdout(), "{name}: {}", measure());
        }
    };
    let minute = |name| load(name).looped(60 * SECOND);
    std::thread::scope(|scope| {
        scope.spawn(|| run("serial resnet", &|| serial(&Bench::with_trace(&minute("resnet")))));
        scope.spawn(|| run("serial decode", &|| serial(&Bench::with_trace(&minute("decode")))));
        scope.spawn(|| run("serial overlapped", &|| serial(&Bench::with_trace(&minute("resnet").overlapped()))));
        let paced = || load("resnet").looped(5 * SECOND).stretched(2_500);
        scope.spawn(move || run("serial 2,500 a second", &|| serial(&Bench::with_trace(&paced()))));
    });
    run("tcp rate", &tcp_rate);
    run("tcp delay", &tcp_delay);
}
