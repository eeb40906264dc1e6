//! The output file, and disks that are slow or full.

use std::io::Read;
use std::os::unix::fs::PermissionsExt;

use harness::{Machine, Running, assert_has, have, wait_until};
use recordings::Decoded;
use wire::Kind;
use wire::codes::HoleCause;

use crate::assert_accounted_for;

fn kernels_in(machine: &Machine, name: &str) -> usize {
    machine.trace_in(name).count(Kind::Kernel)
}

#[test]
fn an_earlier_trace_moves_aside_unless_forced() {
    let machine = Machine::default();
    machine.record("launch=1");
    machine.record("launch=2");
    assert_has(&machine.record("launch=3").stderr, "trace.2.bin");
    std::fs::set_permissions(machine.path("trace.bin"), PermissionsExt::from_mode(0o644)).unwrap();
    machine.run_sampler("--force stand-in-program launch=4");
    let names = ["trace.1.bin", "trace.2.bin", "trace.3.bin", "trace.bin"];
    assert_eq!(names.map(|name| kernels_in(&machine, name)), [1, 2, 0, 4]);
    assert_eq!(
        machine
            .path("trace.bin")
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o077,
        0
    );
}

#[test]
fn a_trace_that_another_sampler_is_writing_is_never_touched() {
    let machine = Machine::default();
    let first = machine.start_sampler("stand-in-program launch=5 wait=go launch=5");
    machine.wait_for_events(Kind::Kernel, 5);
    for flags in ["", "--force"] {
        let second = machine.run_sampler(&format!("{flags} stand-in-program say=started"));
        assert_eq!(second.status.code(), Some(125));
        assert_eq!(second.stdout, "");
        assert_has(&second.stderr, "another sampler is writing");
    }
    machine.touch("go");
    first.finish();
    assert_eq!(kernels_in(&machine, "trace.bin"), 10);
    assert_eq!(machine.trace().skipped, 0);
}

#[test]
fn an_output_that_is_removed_or_replaced_is_written_again_and_the_other_file_is_kept() {
    let cases = [
        ("rm -r out", None),
        ("rm -r out; mkdir out", None),
        ("echo theirs >new; mv new out/trace.bin", Some("theirs\n")),
        ("echo theirs >out/trace.bin", Some("theirs\n")),
    ];
    for (damage, theirs) in cases {
        let machine = Machine::default();
        std::fs::create_dir(machine.path("out")).unwrap();
        let script =
            format!("stand-in-program launch=5 wait=go; {damage}; stand-in-program launch=1000");
        let sampler = Running::start(machine.sampler("--out out/trace.bin sh -c").arg(script));
        wait_until("the first kernels", || {
            kernels_in(&machine, "out/trace.bin") == 5
        });
        machine.touch("go");
        let finished = sampler.finish();
        assert!(finished.status.success());
        assert_has(&finished.stderr, "has been written again");
        let recorded = machine.trace_in("out/trace.bin");
        assert_eq!(recorded.count(Kind::Kernel), 1005, "{damage}");
        assert_eq!(recorded.skipped, 0, "{damage}");
        assert_eq!(
            std::fs::read_to_string(machine.path("out/trace.1.bin"))
                .ok()
                .as_deref(),
            theirs,
            "{damage}"
        );
    }
}

#[test]
fn an_unwritable_output_fails_in_one_line_before_the_program_starts() {
    let machine = Machine::default();
    let cases = [
        ("--out absent/trace.bin", "No such file"),
        ("--out lib", "Is a directory"),
        ("--min-free 900PB", "--min-free"),
    ];
    for (flags, cause) in cases {
        let finished = machine.run_sampler(&format!("{flags} stand-in-program say=started"));
        assert_eq!(finished.status.code(), Some(125));
        assert_eq!(finished.stdout, "");
        assert_eq!(finished.stderr.lines().count(), 1);
        assert_has(&finished.stderr, cause);
    }
}

#[test]
fn a_stalled_disk_never_holds_the_program_up() {
    let machine = Machine::default();
    rustix::fs::mkfifoat(rustix::fs::CWD, machine.path("stalled"), 0o600.into()).unwrap();
    let bursts = "noise=100 launch=10 sleep=50 ".repeat(30);
    let steps = format!("unsampled-thread {bursts} touch=launched wait=go");
    let sampler = machine.start_sampler(&format!("--out stalled stand-in-program {steps}"));
    let mut disk = std::fs::File::open(machine.path("stalled")).unwrap();
    machine.wait_for_touch("launched");
    let reader = std::thread::spawn(move || {
        let mut bytes = Vec::new();
        disk.read_to_end(&mut bytes).unwrap();
        bytes
    });
    machine.touch("go");
    assert_has(&sampler.succeed(), "events lost");
    assert_accounted_for(
        &Decoded::of(&reader.join().unwrap()),
        30 * 120,
        HoleCause::SLOW_OUTPUT,
    );
}

#[test]
fn writing_stops_before_the_disk_is_full_and_goes_on_when_there_is_room() {
    if !have("unshare") {
        return;
    }
    let machine = Machine::default();
    // A summary shows this command too, which the brackets keep from matching.
    let program = "
        stand-in-program unsampled-thread launch=10 touch=began \
            wait=filled launch=1000 flush touch=dropped wait=freed kernel=after launch=10 &
        stand-in-program wait=began; head -c 3500000 /dev/zero > disk/ballast
        until grep -q min-free said; do sleep 0.05; done; touch filled
        stand-in-program wait=dropped; until grep -q 'not take every' said; do sleep 0.05; done
        rm disk/ballast
        until gptui summary disk/trace.bin --format json | grep -q 'disk was [f]ull'
        do sleep 0.05; done
        touch freed; wait";
    let script = r#"mkdir disk; mount -t tmpfs -o size=4m none disk
        sampler --out disk/trace.bin --min-free 1MB sh -c "$0" 2> said; cp disk/trace.bin ."#;
    let mut unshare = machine.command("unshare");
    Running::start(unshare.args(["--map-root-user", "--mount", "sh", "-ec", script, program]))
        .succeed();
    let recorded = machine.trace();
    assert_accounted_for(&recorded, 2 * 1020, HoleCause::DISK_FULL);
    assert_has(&recorded.notes(), "--min-free");
    assert_eq!(
        recorded
            .of_kind(Kind::Kernel)
            .iter()
            .filter(|kernel| kernel.name == "after")
            .count(),
        10
    );
}

#[test]
fn a_disk_that_takes_nothing_is_reported_and_only_a_failed_command_keeps_its_status() {
    let machine = Machine::default();
    let finished =
        machine.run_sampler("--out /dev/full stand-in-program launch=100 say=unharmed exit=3");
    assert_eq!(finished.status.code(), Some(3));
    assert_eq!(finished.stdout, "unharmed\n");
    assert_has(&finished.stderr, "No space left");
    let finished = machine.run_sampler("--quiet --out /dev/full stand-in-program launch=100");
    assert_eq!(
        finished.status.code(),
        Some(125),
        "a run without a trace must not pass for a success"
    );
}
