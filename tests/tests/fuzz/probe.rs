//! What probes send to a sampler, which must go on and leave a whole trace. A case is the streams of a crowd of them.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixListener;
use std::thread::{JoinHandle, spawn};

use harness::{Finished, Machine};
use recordings::Decoded;
use recordings::variations::Dice;
use rustix::time::{ClockId, clock_gettime};
use wire::probe::{CudaStarted, Hello};
use wire::{Record, Splitter};

use crate::frames::{Raw, bend_frames, golden, seal};
use crate::{Verdict, campaign, judge, limited};

/// Starting and stopping a sampler takes far longer than reading one probe.
const PROBES: usize = 200;

/// Each takes events down other paths.
const OPTIONS: [&str; 4] = [
    "",
    "--capture-range nvtx:step*",
    "--ring 5s --trigger 'range:*>1ms' --trigger 'period:*>1ms' --trigger 'gap>1ms'",
    "--out - --budget 50kB >trace.bin",
];

/// The golden trace's times, which are its first second, become those of the last moments.
fn move_to_the_present(mut input: &[u8]) -> Vec<u8> {
    let now = std::time::Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap().as_nanos() as u64;
    let (mut splitter, mut frames) = (Splitter::default(), Vec::new());
    let present = |time: &mut u64| *time += if *time < 1_000_000_000 { now } else { 0 };
    while let Some(frame) = splitter.next_piece(&mut input).and_then(|piece| piece.frame.ok()) {
        let mut raw = Raw(frame.kind, frame.body.to_vec());
        raw.edit_events(|batch| batch.events.iter_mut().flat_map(|it| [&mut it.start, &mut it.end]).for_each(present));
        if let Ok(wire::Content::Record(Record::Checkpoint(mut checkpoint))) = wire::Content::parse(&frame) {
            present(&mut checkpoint.complete_ns);
            raw = Raw::of(&checkpoint);
        }
        frames.push(raw);
    }
    seal(&frames)
}

fn play(listener: UnixListener, stream: &[u8]) {
    let mut socket = listener.accept().unwrap().0;
    drop(listener);
    // The sampler may hang up at any frame.
    let _ = socket.write_all(&move_to_the_present(stream)).and_then(|()| socket.shutdown(Shutdown::Write));
    let _ = socket.read_to_end(&mut Vec::new());
}

fn record(input: &[u8]) -> Verdict {
    let streams: Vec<Vec<u8>> = postcard::from_bytes(input).unwrap();
    let (machine, options) = (Machine::default(), OPTIONS[input.len() % OPTIONS.len()]);
    assert!(Finished::of(&mut machine.sampler("env")).status.success());
    let start = |(number, stream): (usize, Vec<u8>)| {
        let listener = UnixListener::bind(machine.path(format!("run/standby/{number}.probe"))).unwrap();
        spawn(move || play(listener, &stream))
    };
    let probes: Vec<_> = streams.into_iter().enumerate().map(start).collect();
    let mut command = limited(&machine, &format!("sampler {options}"));
    let sampler = spawn(move || Finished::of(&mut command));
    let stop =
        || probes.iter().all(JoinHandle::is_finished) && Finished::of(&mut machine.sampler("stop")).status.success();
    harness::wait_for("the sampler's end", || (sampler.is_finished() || stop()).then_some(()));
    judge(options, &sampler.join().unwrap(), 0)?;
    probes.into_iter().for_each(|probe| probe.join().unwrap());
    if options.contains("--ring") {
        return Ok(());
    }
    let trace = Decoded::read(machine.path("trace.bin"));
    if trace.skipped > 0 || !matches!(trace.records.last(), Some(Record::End(_))) {
        return Err(format!("{options}: the trace is not whole"));
    }
    judge("summary", &Finished::of(&mut limited(&machine, "gptui summary trace.bin")), 0)
}

#[test]
fn probe() {
    let started = CudaStarted { since_ns: 1, traced_ns: 2, cupti: "13.0".into() };
    let good = [vec![Raw::of(&Hello { pid: 7, name: "app".into() }), Raw::of(&started)], golden()].concat();
    let make = |dice: &mut Dice| {
        let streams: Vec<_> = (0..PROBES).map(|_| seal(&bend_frames(dice, good.clone()))).collect();
        postcard::to_stdvec(&streams).unwrap()
    };
    campaign("probe", 8, make, record);
}
