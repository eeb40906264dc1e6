//! The output file, and disks that are slow or full.

use std::io::Read;
use std::os::unix::fs::PermissionsExt;

use harness::{Finished, Machine};
use recordings::Decoded;
use wire::Kind;
use wire::codes::HoleCause;

use crate::{assert_accounted_for, assert_has, finish, start, trace, wait_for_kernels};

fn kernels_in(machine: &Machine, name: &str) -> usize {
    Decoded::read(machine.path(name)).of_kind(Kind::Kernel).len()
}

#[test]
fn an_earlier_trace_moves_aside_unless_forced() {
    let machine = Machine::default();
    machine.record("launch=1");
    machine.record("launch=2");
    assert_has(&machine.record("launch=3").stderr, "trace.2.bin");
    std::fs::set_permissions(machine.path("trace.bin"), PermissionsExt::from_mode(0o644)).unwrap();
    Finished::of(&mut machine.sampler("--force stand-in-program launch=4"));
    let names = ["trace.1.bin", "trace.2.bin", "trace.3.bin", "trace.bin"];
    assert_eq!(names.map(|name| kernels_in(&machine, name)), [1, 2, 0, 4]);
    assert_eq!(machine.path("trace.bin").metadata().unwrap().permissions().mode() & 0o077, 0);
}

#[test]
fn a_trace_that_another_sampler_is_writing_is_never_touched() {
    let machine = Machine::default();
    let first = start(&mut machine.sampler("stand-in-program launch=5 wait=go launch=5"));
    wait_for_kernels(&machine, 5);
    for flags in ["", "--force"] {
        let second = Finished::of(&mut machine.sampler(&format!("{flags} stand-in-program say=started")));
        assert_eq!((second.status.code(), second.stdout.as_str()), (Some(125), ""));
        assert_has(&second.stderr, "another sampler is writing");
    }
    machine.touch("go");
    finish(first);
    assert_eq!((kernels_in(&machine, "trace.bin"), trace(&machine).skipped), (10, 0));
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
        let script = format!("stand-in-program launch=5 wait=go; {damage}; stand-in-program launch=1000");
        let sampler = start(machine.sampler("--out out/trace.bin sh -c").arg(script));
        harness::wait_for("the first kernels", || (kernels_in(&machine, "out/trace.bin") == 5).then_some(()));
        machine.touch("go");
        let finished = finish(sampler);
        assert!(finished.status.success());
        assert_has(&finished.stderr, "has been written again");
        let recorded = Decoded::read(machine.path("out/trace.bin"));
        assert_eq!((recorded.of_kind(Kind::Kernel).len(), recorded.skipped), (1005, 0), "{damage}");
        assert_eq!(std::fs::read_to_string(machine.path("out/trace.1.bin")).ok().as_deref(), theirs, "{damage}");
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
        let finished = Finished::of(&mut machine.sampler(&format!("{flags} stand-in-program say=started")));
        assert_eq!(
            (finished.status.code(), finished.stdout.as_str(), finished.stderr.lines().count()),
            (Some(125), "", 1)
        );
        assert_has(&finished.stderr, cause);
    }
}

#[test]
fn a_stalled_disk_never_holds_the_program_up() {
    let machine = Machine::default();
    rustix::fs::mkfifoat(rustix::fs::CWD, machine.path("stalled"), 0o600.into()).unwrap();
    let mut sampler = machine.sampler("--out stalled stand-in-program");
    let mut sampler =
        start(sampler.args(["noise=100", "launch=10", "sleep=50"].repeat(30)).args(["touch=launched", "wait=go"]));
    let mut disk = std::fs::File::open(machine.path("stalled")).unwrap();
    machine.wait_for_touch("launched");
    let reader = std::thread::spawn(move || {
        let mut bytes = Vec::new();
        disk.read_to_end(&mut bytes).map(|_| bytes).unwrap()
    });
    machine.touch("go");
    assert!(sampler.wait().unwrap().success());
    assert_has(&finish(sampler).stderr, "events lost");
    assert_accounted_for(&Decoded::of(&reader.join().unwrap()), 30 * 120, HoleCause::SLOW_OUTPUT);
}

#[test]
fn writing_stops_before_the_disk_is_full_and_goes_on_when_there_is_room() {
    if !harness::have("unshare") {
        return;
    }
    let machine = Machine::default();
    let program = "
        stand-in-program launch=10 touch=began wait=filled launch=1000 sleep=500 touch=dropped wait=freed sleep=900 kernel=after launch=10 &
        stand-in-program wait=began; head -c 3500000 /dev/zero > disk/ballast
        until grep -q min-free said; do sleep 0.05; done; touch filled
        stand-in-program wait=dropped; until grep -q 'not take every' said; do sleep 0.05; done; rm disk/ballast; touch freed; wait";
    let script = r#"mkdir disk; mount -t tmpfs -o size=4m none disk
        sampler --out disk/trace.bin --min-free 1MB sh -c "$0" 2> said; cp disk/trace.bin ."#;
    let finished =
        Finished::of(machine.command("unshare").args(["--map-root-user", "--mount", "sh", "-ec", script, program]));
    assert!(finished.status.success(), "{}", finished.stderr);
    let recorded = trace(&machine);
    assert_accounted_for(&recorded, 2 * 1020, HoleCause::DISK_FULL);
    assert_has(&recorded.notes(), "--min-free");
    assert_eq!(recorded.of_kind(Kind::Kernel).iter().filter(|kernel| kernel.name == "after").count(), 10);
}

#[test]
fn a_disk_that_takes_nothing_is_reported_and_only_a_failed_command_keeps_its_status() {
    let machine = Machine::default();
    let finished =
        Finished::of(&mut machine.sampler("--out /dev/full stand-in-program launch=100 say=unharmed exit=3"));
    assert_eq!((finished.status.code(), finished.stdout.as_str()), (Some(3), "unharmed\n"));
    assert_has(&finished.stderr, "No space left");
    let finished = Finished::of(&mut machine.sampler("--quiet --out /dev/full stand-in-program launch=100"));
    assert_eq!(finished.status.code(), Some(125), "a run without a trace must not pass for a success");
}
