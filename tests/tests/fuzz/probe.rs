//! What probes send to a sampler, which must go on and leave a whole trace. A case is the streams
//! of a crowd of probes.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixListener;
use std::thread::{JoinHandle, spawn};
use std::time::Duration;

use harness::{Finished, Machine};
use parsers::frames::{RawFrame, golden_frames, seal, unseal};
use recordings::Decoded;
use recordings::variations::Dice;
use rustix::time::{ClockId, clock_gettime};
use wire::probe::{CudaStarted, Hello};
use wire::{Content, Record};

use crate::campaign::{self, Verdict};
use crate::mutate_frames::{edit_events, mutate_frames};
use crate::programs::{judge, judge_summary, limited};

/// A case has this many probes, since starting and stopping a sampler takes far longer than reading
/// one.
const PROBES: usize = 200;

/// The sampler's options. Each line takes events down other paths.
const OPTIONS: [&str; 4] = [
    "",
    "--capture-range nvtx:step*",
    "--ring 5s --trigger 'range:*>1ms' --trigger 'period:*>1ms' --trigger 'gap>1ms'",
    "--out - --budget 50kB >trace.bin",
];

/// All times of the golden trace are less than this.
const GOLDEN_TRACE_NS: u64 = 1_000_000_000;

/// Moves the golden trace's times to the present of the monotonic clock. Other times stay.
fn move_to_the_present(stream: &[u8]) -> Vec<u8> {
    let now_ns = Duration::try_from(clock_gettime(ClockId::Monotonic))
        .unwrap()
        .as_nanos() as u64;
    let mut frames = unseal(stream);
    for frame in &mut frames {
        edit_events(frame, |batch| {
            for event in &mut batch.events {
                event.start = moved(event.start, now_ns);
                event.end = moved(event.end, now_ns);
            }
        });
        if let Ok(Content::Record(Record::Checkpoint(mut checkpoint))) =
            Content::parse(&frame.as_frame())
        {
            checkpoint.complete_ns = moved(checkpoint.complete_ns, now_ns);
            *frame = RawFrame::of(&checkpoint);
        }
    }
    seal(&frames)
}

fn moved(time_ns: u64, now_ns: u64) -> u64 {
    if time_ns < GOLDEN_TRACE_NS {
        time_ns + now_ns
    } else {
        time_ns
    }
}

/// Acts as a probe on standby, which sends `stream` to the first sampler that connects.
fn play_probe(listener: UnixListener, stream: &[u8]) {
    let (mut socket, _) = listener.accept().unwrap();
    drop(listener);
    // The sampler may hang up at any frame.
    let _ = socket
        .write_all(&move_to_the_present(stream))
        .and_then(|()| socket.shutdown(Shutdown::Write));
    let _ = socket.read_to_end(&mut Vec::new());
}

fn start_probes(machine: &Machine, streams: Vec<Vec<u8>>) -> Vec<JoinHandle<()>> {
    let mut probes = Vec::new();
    for (number, stream) in streams.into_iter().enumerate() {
        let listener =
            UnixListener::bind(machine.path(format!("run/standby/{number}.probe"))).unwrap();
        probes.push(spawn(move || play_probe(listener, &stream)));
    }
    probes
}

/// Asks the sampler to stop if all probes have sent their streams, and returns whether it agreed.
fn stop_if_all_sent(machine: &Machine, probes: &[JoinHandle<()>]) -> bool {
    probes.iter().all(JoinHandle::is_finished)
        && Finished::of(&mut machine.sampler("stop")).status.success()
}

fn record(input: &[u8]) -> Verdict {
    let options = OPTIONS[input.len() % OPTIONS.len()];
    let machine = Machine::default();
    // This makes the folder for probes on standby.
    assert!(Finished::of(&mut machine.sampler("env")).status.success());
    let probes = start_probes(&machine, postcard::from_bytes(input).unwrap());

    let mut command = limited(&machine, &format!("sampler {options}"));
    let sampler = spawn(move || Finished::of(&mut command));
    harness::wait_for("the sampler's end", || {
        if sampler.is_finished() || stop_if_all_sent(&machine, &probes) {
            Some(())
        } else {
            None
        }
    });
    judge(options, &sampler.join().unwrap(), 0)?;
    for probe in probes {
        probe.join().unwrap();
    }

    if options.contains("--ring") {
        return Ok(());
    }
    let trace = Decoded::read(machine.path("trace.bin"));
    if trace.skipped > 0 || !matches!(trace.records.last(), Some(Record::End(_))) {
        return Err(format!("{options}: the trace is not whole"));
    }
    judge_summary(&machine)
}

fn mutated_streams(dice: &mut Dice, good: &[RawFrame]) -> Vec<u8> {
    let streams: Vec<_> = (0..PROBES)
        .map(|_| seal(&mutate_frames(dice, good)))
        .collect();
    postcard::to_stdvec(&streams).unwrap()
}

#[test]
fn probe() {
    let mut good = vec![
        RawFrame::of(&Hello {
            pid: 7,
            name: "app".into(),
            ..Default::default()
        }),
        RawFrame::of(&CudaStarted {
            since_ns: 1,
            traced_ns: 2,
            cupti: "13.0".into(),
        }),
    ];
    good.extend(golden_frames());
    campaign::run("probe", 8, |dice| mutated_streams(dice, &good), record);
}
