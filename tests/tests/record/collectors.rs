//! Stacks, samples of threads, memory, stalls and stream events under each fault. Some of them may
//! be missing afterwards, but none may be wrong.
//!
//! The program takes three phases, and the fault lasts through the second.

use std::collections::BTreeSet;

use harness::{Finished, Machine, Relay, Running, assert_has, have, send_signal, wait_until};
use recordings::{Decoded, Resolved, records_of};
use rustix::process::Signal;
use serde_json::Value;
use wire::Kind;
use wire::codes::HoleCause;

const MIB: u64 = 1 << 20;

const OPTIONS: &str = "--counters stalls --memory allocations";

/// Each phase keeps some memory, launches from two functions, makes a stream wait for an event of
/// the phase's number, and launches a kernel whose stalls are sampled.
const BEFORE: &str = "correlation=1000000 context keep=1 sites=10 join-streams=1 kernel=total \
    launch=10 flush";
const AFTER: &str = "keep=4 sites=10 join-streams=3 kernel=total launch=10 flush";

/// This phase has the peak. Each flush lets the probe end a table, so that the peak's is not the
/// newest.
const DURING: &str = "borrow=500 flush keep=2 sites=10 join-streams=2 kernel=total launch=10 \
    flush flush";

/// The memory that is held between two steps, and in the middle of `borrow`.
const TOTALS_MIB: [u64; 5] = [0, 1, 3, 7, 501];

/// The stand-in gives each launch this many samples of stalls.
const SAMPLES_PER_LAUNCH: u64 = 100;

/// A machine whose CUPTI can sample stalls.
fn machine() -> Machine {
    let machine = Machine::default();
    machine.install("libnvml_stand_in.so", "lib/libnvperf_host.so");
    machine
}

/// The program, which takes the `first` steps once the fault has begun.
fn program(first: &str) -> String {
    format!(
        "stand-in-program {BEFORE} touch=began wait=struck {first} {DURING} touch=suffered \
         wait=mended {AFTER} say=unharmed"
    )
}

/// Starts a recording, and waits until the first phase is in the file.
fn begin(machine: &Machine, program: &str) -> Running {
    let sampler = machine.start_sampler(&format!("{OPTIONS} -- {program}"));
    wait_for_first_phase(machine, "trace.bin");
    sampler
}

fn wait_for_first_phase(machine: &Machine, file: &str) {
    machine.wait_for_touch("began");
    machine.wait_for_trace(file, |trace| has_table_of(trace, 1));
}

fn has_table_of(trace: &Decoded, live_mib: u64) -> bool {
    let tables = records_of!(trace, Holdings);
    tables.iter().any(|own| own.live_bytes() == live_mib * MIB)
}

/// Lets the program take its second phase.
fn suffer(machine: &Machine) {
    machine.touch("struck");
    machine.wait_for_touch("suffered");
}

fn finish(machine: &Machine, sampler: Running) {
    machine.touch("mended");
    assert_eq!(sampler.finish().stdout, "unharmed\n");
}

fn has_function(event: &Resolved, name: &str) -> bool {
    let mut entries = event.stack.iter();
    entries.any(|entry| entry.function.ends_with(&format!("sites::{name}")))
}

/// Counts the launches of `left` and `right`, each of which must have the stack of its function.
#[track_caller]
fn count_true_stacks(trace: &Decoded) -> usize {
    let mut kernels = trace.of_kind(Kind::Kernel);
    kernels.retain(|kernel| ["left", "right"].contains(&kernel.name.as_str()));
    let mut count = 0;
    for call in trace.of_kind(Kind::Call) {
        let launched = kernels.iter().find(|kernel| {
            kernel.process == call.process && kernel.event.correlation == call.event.correlation
        });
        if let Some(kernel) = launched {
            assert!(has_function(call, &kernel.name), "{kernel:?} by {call:?}");
            count += 1;
        }
    }
    count
}

/// No moment of a thread is sampled twice, and no entry of a stack has lost its texts.
#[track_caller]
fn assert_samples_are_true(trace: &Decoded) {
    let mut samples = trace.of_kind(Kind::HostSample);
    samples.sort_by_key(|sample| (sample.process, sample.event.lane, sample.event.start));
    for pair in samples.windows(2) {
        let is_same_thread =
            pair[0].process == pair[1].process && pair[0].event.lane == pair[1].event.lane;
        assert!(
            !is_same_thread || pair[0].event.end <= pair[1].event.start,
            "{pair:?}"
        );
    }
    for sample in samples {
        let mut entries = sample.stack.iter();
        assert!(entries.all(|entry| !entry.file.is_empty()), "{sample:?}");
    }
}

/// Each table has a total that the program really held, and each block the stack that allocated it.
#[track_caller]
fn assert_memory_is_true(trace: &Decoded) {
    for table in records_of!(trace, Holdings) {
        for bytes in [table.live_bytes(), table.peak_bytes()] {
            assert!(TOTALS_MIB.contains(&(bytes / MIB)), "{table:?}");
        }
    }
    for block in trace.of_kind(Kind::Allocation) {
        let is_borrowed = block.event.value as u64 == 500 * MIB;
        let function = if is_borrowed { "borrow" } else { "keep" };
        assert!(has_function(block, function), "{block:?}");
    }
}

/// Lists the phases whose waits between streams are there. None may be there twice.
#[track_caller]
fn phases_with_waits(trace: &Decoded) -> Vec<i64> {
    let mut phases = BTreeSet::new();
    for wait in trace.of_kind(Kind::StreamWait) {
        assert!(phases.insert(wait.event.value), "{wait:?}");
    }
    phases.into_iter().collect()
}

fn stall_samples(machine: &Machine, file: &str) -> u64 {
    let kernels = machine.rows(&format!("kernels {file}"));
    let total = kernels.iter().find(|row| row["name"] == "total").unwrap();
    let reasons = total["stalls"].as_array().into_iter().flatten();
    reasons
        .map(|reason| reason["samples"].as_u64().unwrap())
        .sum()
}

/// Checks all collectors in a trace that has at least the `phases`.
#[track_caller]
fn assert_nothing_is_wrong(machine: &Machine, file: &str, phases: &[i64]) {
    let trace = machine.trace_in(file);
    assert!(count_true_stacks(&trace) >= 20 * phases.len());
    assert_samples_are_true(&trace);
    assert_memory_is_true(&trace);
    let with_waits = phases_with_waits(&trace);
    assert!(
        phases.iter().all(|phase| with_waits.contains(phase)),
        "{with_waits:?}"
    );
    assert!(stall_samples(machine, file) <= 30 * SAMPLES_PER_LAUNCH);
}

/// What the report says of the memory of each process, in MiB: the live bytes and then the peak.
fn reported_memory(machine: &Machine, file: &str) -> Vec<[u64; 2]> {
    let mut layers = machine.rows(&format!("memory {file} --by layer"));
    layers.retain(|row| row["layer"] == "device");
    let in_mib = |bytes: &Value| bytes.as_u64().unwrap() / MIB;
    let figures = layers
        .iter()
        .map(|row| [in_mib(&row["live_bytes"]), in_mib(&row["peak_bytes"])]);
    figures.collect()
}

/// Memory and stalls are sums, which a loss of events must leave whole.
#[track_caller]
fn assert_sums_are_whole(machine: &Machine) {
    assert_eq!(reported_memory(machine, "trace.bin"), [[7, 501]]);
    assert_eq!(stall_samples(machine, "trace.bin"), 30 * SAMPLES_PER_LAUNCH);
    assert!(machine.trace().count(Kind::HostSample) > 0);
}

#[test]
fn a_stopped_sampler_or_program_loses_nothing() {
    let machine = machine();
    let sampler = begin(&machine, &program(""));
    let program = machine.wait_for_touch("began");
    sampler.signal(Signal::STOP);
    suffer(&machine);
    send_signal(program, Signal::STOP);
    sampler.signal(Signal::CONT);
    machine.wait_for_trace("trace.bin", |trace| has_table_of(trace, 3));
    send_signal(program, Signal::CONT);
    finish(&machine, sampler);

    assert_nothing_is_wrong(&machine, "trace.bin", &[1, 2, 3]);
    assert_sums_are_whole(&machine);
}

/// These fill the probe's queue, first to the limit of marks and then to that of kernels.
const FLOOD: &str = "noise=1200 flush noisy-kernels=50 flush noisy-kernels=50 flush";

#[test]
fn an_overflowing_queue_costs_events_but_no_peak() {
    let machine = machine();
    let sampler = begin(&machine, &program(FLOOD));
    sampler.signal(Signal::STOP);
    suffer(&machine);
    sampler.signal(Signal::CONT);
    machine.wait_for_trace("trace.bin", |trace| has_table_of(trace, 3));
    finish(&machine, sampler);

    let trace = machine.trace();
    assert!(trace.has_hole(HoleCause::PROBE_QUEUE));
    let mut launches = trace.names(Kind::Kernel);
    launches.retain(|name| name == "left");
    assert_eq!(launches.len(), 20, "the second phase has found room");
    assert_nothing_is_wrong(&machine, "trace.bin", &[1, 3]);
    assert_sums_are_whole(&machine);
}

#[test]
fn a_program_that_ends_with_a_full_queue_leaves_its_last_table() {
    let machine = machine();
    let sampler = begin(&machine, &program(FLOOD));
    let program = machine.wait_for_touch("began");
    sampler.signal(Signal::STOP);
    machine.touch("mended");
    suffer(&machine);
    wait_until("the program's end", || {
        let status = std::fs::read_to_string(format!("/proc/{program}/status"));
        status.is_ok_and(|status| status.contains("State:\tZ"))
    });
    sampler.signal(Signal::CONT);
    finish(&machine, sampler);

    assert_nothing_is_wrong(&machine, "trace.bin", &[1]);
    assert_eq!(reported_memory(&machine, "trace.bin"), [[7, 501]]);
}

#[test]
fn a_full_disk_costs_events_but_no_peak() {
    if !have("unshare") {
        return;
    }
    let machine = machine();
    // Only the command sees the small disk. A summary shows the command too, which the brackets
    // keep from matching.
    let command = format!(
        "await() {{ until \"$@\"; do sleep 0.05; done; }}
        reports() {{ gptui $1 disk/trace.bin --format json | grep -q \"$2\"; }}
        {} &
        await test -e began; await reports memory 'sites::kee[p]'
        head -c 3500000 /dev/zero > disk/ballast; await grep -q min-free said; touch struck
        await test -e suffered; rm disk/ballast
        await reports summary 'disk was [f]ull'; touch mended; wait",
        program("")
    );
    let script = format!(
        r#"mkdir disk; mount -t tmpfs -o size=4m none disk
        sampler {OPTIONS} --out disk/trace.bin --min-free 1MB sh -c "$0" 2> said
        cp disk/trace.bin ."#
    );
    let mut unshare = machine.command("unshare");
    unshare.args(["--map-root-user", "--mount", "sh", "-ec", &script, &command]);
    assert_eq!(Finished::successfully(&mut unshare).stdout, "unharmed\n");

    assert!(machine.trace().has_hole(HoleCause::DISK_FULL));
    assert_nothing_is_wrong(&machine, "trace.bin", &[1, 3]);
    assert_sums_are_whole(&machine);
}

#[test]
fn a_viewer_whose_link_was_cut_says_that_it_may_have_missed_a_peak() {
    let machine = machine();
    let arguments = format!("{OPTIONS} --listen 0 --wait -- {}", program(""));
    let mut sampler = machine.start_sampler(&arguments);
    let relay = Relay::to(&sampler.listening_address());
    let save = format!("save tcp://{} seen.bin", relay.address);
    let viewer = Running::start(&mut machine.gptui(&save));
    wait_for_first_phase(&machine, "seen.bin");
    viewer.signal(Signal::STOP);
    relay.cut();
    suffer(&machine);
    machine.wait_for_trace("trace.bin", |trace| has_table_of(trace, 3));
    viewer.signal(Signal::CONT);
    machine.wait_for_trace("seen.bin", |trace| has_table_of(trace, 3));
    finish(&machine, sampler);
    viewer.succeed();

    assert_nothing_is_wrong(&machine, "trace.bin", &[1, 2, 3]);
    assert_sums_are_whole(&machine);
    assert_nothing_is_wrong(&machine, "seen.bin", &[1, 3]);
    assert_eq!(reported_memory(&machine, "seen.bin"), [[7, 7]]);
    assert_has(
        &machine.run_gptui("memory seen.bin").stderr,
        "peaks and allocations may have been higher",
    );

    // Nothing is said of a moment in the cut, although the table before it is recent.
    let tables = records_of!(machine.trace(), Holdings);
    let peak = tables.iter().max_by_key(|own| own.peak_bytes()).unwrap();
    let window = format!("--from {}ns --to {}ns", peak.peak_ns, peak.peak_ns + 1);
    assert!(reported_memory(&machine, &format!("seen.bin {window}")).is_empty());
}

#[test]
fn a_killed_program_or_sampler_leaves_what_was_true_until_then() {
    for is_program in [true, false] {
        let machine = machine();
        // Without a sampler the probe flushes no more, so the program must not wait for that.
        let steps = format!("{BEFORE} touch=began sites-until=mended say=unharmed");
        let sampler = begin(&machine, &format!("stand-in-program {steps}"));
        if is_program {
            send_signal(machine.wait_for_touch("began"), Signal::KILL);
        } else {
            sampler.signal(Signal::KILL);
            machine.touch("mended");
        }
        assert_eq!(sampler.finish().stdout.is_empty(), is_program);

        assert_nothing_is_wrong(&machine, "trace.bin", &[1]);
        assert_eq!(reported_memory(&machine, "trace.bin"), [[1, 1]]);
    }
}

#[test]
fn a_forked_child_repeats_nothing_of_its_parents() {
    let machine = machine();
    let sampler = begin(&machine, &program("fork mark=child sleep=300 join"));
    suffer(&machine);
    finish(&machine, sampler);

    assert_eq!(machine.trace().names(Kind::Mark), ["child"]);
    assert_nothing_is_wrong(&machine, "trace.bin", &[1, 2, 3]);
    assert_sums_are_whole(&machine);
}

#[test]
fn a_program_that_execs_keeps_nothing_of_the_one_before() {
    let machine = machine();
    let second = BEFORE
        .replace("keep=1", "keep=3")
        .replace("streams=1", "streams=2");
    let steps = format!("{BEFORE} touch=began wait=mended exec {second} say=unharmed");
    let sampler = begin(&machine, &format!("stand-in-program {steps}"));
    finish(&machine, sampler);

    assert_nothing_is_wrong(&machine, "trace.bin", &[1, 2]);
    assert_eq!(reported_memory(&machine, "trace.bin"), [[3, 3], [1, 1]]);
}
