//! `sampler doctor --report`, and playing a report back with `--sysroot`.

use std::fs;
use std::process::Command;

use fixture::{Entry, Fixture};
use harness::{Finished, Jetson, Machine, Running, assert_has, assert_has_all, root};
use recordings::records_of;

/// Runs a doctor that writes `report.txt`, and returns the report's text.
fn report(jetson: &Jetson, doctor: &mut Command) -> String {
    let finished = Finished::of(doctor);
    assert_has(&finished.stdout, "Saved the report as report.txt");
    jetson.machine.read_text("report.txt")
}

const DOCTOR: &str = "sampler doctor --sysroot $BOARD --report report.txt";

#[test]
fn a_report_is_a_fixture_of_its_board_and_plays_back() {
    let jetson = Jetson::new("orin-nano-jp6", Machine::default());
    jetson.board.hang("sys/class/thermal/thermal_zone1/temp");
    let text = report(&jetson, &mut jetson.shell(DOCTOR));
    assert_has_all(
        &text,
        &[
            "# ok   driver",
            "for CUDA up to 13.0",
            "# ok   CUPTI       13.0",
            "# ok   end to end  26 of",
        ],
    );
    let saved: Fixture = text.parse().unwrap();
    for key in ["board", "system", "gpu"] {
        assert_eq!(saved.is[key], jetson.board.is[key]);
    }
    assert_eq!(
        saved.files["sys/class/thermal/thermal_zone1/temp"],
        Entry::Hangs
    );
    assert_eq!(
        saved.files["sys/class/thermal/thermal_zone6/temp"],
        Entry::Fails
    );
    assert_eq!(
        saved.files["sys/class/hwmon/hwmon1/in7_label"],
        Entry::Unread
    );
    let metrics = [
        "gpu0.load",
        "gpu0.process.memory",
        "power.total",
        "emc.load",
        "mode.power",
    ];
    for (name, reading) in &saved.expect {
        assert_eq!(reading, &jetson.board.expect[name], "{name}");
    }
    assert!(
        metrics
            .iter()
            .all(|metric| saved.expect.keys().any(|name| name.starts_with(metric))),
        "{text}"
    );

    let doctor = Finished::of(&mut jetson.shell("sampler doctor --sysroot report.txt"));
    assert_has_all(
        &doctor.stdout,
        &[
            "played back",
            "Orin Nano Developer Kit",
            "power mode 15W",
            "Ready",
        ],
    );

    let sampler = Running::start(
        &mut jetson.shell("exec sampler --sysroot report.txt -- stand-in-program wait=done"),
    );
    jetson.machine.wait_for_samples(&metrics);
    jetson.machine.touch("done");
    sampler.succeed();
    let trace = jetson.machine.trace();
    assert_eq!(
        records_of!(trace, Header)[0].board,
        jetson.board.is["board"]
    );
    assert_eq!(
        trace
            .events
            .iter()
            .find(|sample| sample.name == "power.total")
            .unwrap()
            .event
            .value,
        12_479
    );
    assert_has(&trace.notes(), "played back from a report");
}

#[test]
fn a_report_holds_nothing_private() {
    let jetson = Jetson::new("nano-jp4", Machine::with_cupti("10.2"));
    let private_files = [
        ("proc/sys/kernel/hostname", "rover-nine"),
        ("proc/sys/kernel/osrelease", "4.9.253-rover-nine"),
        (
            "proc/70/cmdline",
            "python3\0train.py\0--token\0hunter2hunter2\0",
        ),
        (
            "etc/os-release",
            "PRETTY_NAME=\"Ubuntu of annika\"\nIMAGE_ID=moonshot",
        ),
        (
            "etc/nvpmodel.conf",
            "# tuned for moonshot\n< POWER_MODEL ID=0 NAME=MAXN > # moonshot",
        ),
        (
            "sys/firmware/devicetree/base/serial-number",
            "1422019084567\0",
        ),
        ("sys/devices/soc0/serial_number", "1422019084567"),
        (
            "sys/kernel/debug/nvmap/iovmm/clients",
            "CLIENT PROCESS PID SIZE\nuser moonshot app 77 2048K\ntotal 2048K",
        ),
        (
            "sys/class/hwmon/hwmon9/name",
            "hid_a4:c1:38:0f:9e:11_battery",
        ),
        ("sys/class/hwmon/hwmon9/temp1_input", "30000"),
        ("dev/kmsg", "6,1,1,-;usb 1-2: SerialNumber: 1422019084567"),
    ];
    for (path, text) in private_files {
        jetson.board.write(path, text);
    }
    assert!(
        jetson
            .shell("mkdir 'my moonshot' && mv lib/libcupti* 'my moonshot'")
            .status()
            .unwrap()
            .success()
    );
    for needs_root in [None, Some("refuse")] {
        let mut doctor = jetson.as_user(&format!("{DOCTOR} --cupti 'my moonshot'"));
        if let Some(how) = needs_root {
            doctor.env("STAND_IN_CUPTI_NEEDS_ROOT", how);
        }
        doctor
            .env("USER", "annika")
            .env("PYTHONPATH", "/srv/moonshot")
            .env("STAND_IN_NVML_CC", "5.3");
        let text = report(&jetson, &mut doctor);
        let folder = jetson.machine.path("").display().to_string();
        for private in [
            "rover",
            "annika",
            "moonshot",
            "hunter2",
            "train.py",
            "1422019084567",
            "0f:9e",
            "0f_9e",
            &folder,
        ] {
            assert!(!text.contains(private), "{private} in:\n{text}");
        }
        assert_has_all(
            &text,
            &[
                "Jetson Nano",
                "# ok   CUPTI       10.2",
                "gpu0.process.memory[77] = 2097152 B",
            ],
        );
        assert_eq!(
            text.contains("# FAIL permission"),
            needs_root.is_some(),
            "{text}"
        );
    }
}

/// Many Jetsons have the user `nvidia`.
#[test]
fn names_that_drivers_use_too_do_not_spoil_a_report() {
    let jetson = Jetson::new("orin-nano-jp6", Machine::default());
    jetson.board.write("proc/sys/kernel/hostname", "gpu");
    let text = report(&jetson, jetson.shell(DOCTOR).env("USER", "nvidia"));
    assert_has_all(
        &text,
        &["nvidia,tegra234", "\nname = gpu\n", "type = gpu-thermal"],
    );
}

#[test]
fn what_needed_root_needs_it_again_when_played_back() {
    let jetson = Jetson::new("orin-nano-jp6", Machine::default());
    jetson.board.set_mode("sys/kernel/debug", 0o000);
    jetson.board.set_mode("sys/class/hwmon/hwmon3/rpm", 0o000);
    let text = report(&jetson, &mut jetson.as_user(DOCTOR));
    jetson.board.set_mode("sys/kernel/debug", 0o755);
    assert_has_all(&text, &["\ndebug closed\n", "\nrpm denied\n"]);
    let played = Finished::of(
        &mut jetson.as_user("mkdir tmp; TMPDIR=tmp sampler doctor --sysroot report.txt"),
    );
    assert_has_all(
        &played.stdout,
        &[
            "Only root may read",
            "emc.clock",
            "fan.speed",
            "the engines' clocks",
        ],
    );
    assert_eq!(jetson.machine.path("tmp").read_dir().unwrap().count(), 0);
}

#[test]
fn only_an_earlier_report_is_replaced() {
    let machine = Machine::default();
    machine.write("notes.txt", "mine");
    for (name, why) in [
        ("notes.txt", "is not an earlier report"),
        ("no/such/folder", "Choose another folder"),
    ] {
        let finished = machine.run_sampler(&format!("doctor --report {name}"));
        assert_eq!(finished.status.code(), Some(125));
        assert_eq!(finished.stdout, "");
        assert_has_all(&finished.stderr, &[name, why]);
    }
    assert_eq!(machine.read_text("notes.txt"), "mine");
}

#[test]
fn a_file_that_is_no_report_is_refused_and_writes_nothing() {
    let machine = Machine::default();
    fs::create_dir(machine.path("tmp")).unwrap();
    let outside = machine.path("escaped");
    let cases = [
        (
            "../../escaped = 1".to_owned(),
            "line 1 has a path that is absolute, or holds `..`",
        ),
        (
            format!("{} = 1", outside.display()),
            "line 1 has a path that is absolute",
        ),
        (
            format!("a -> {}\na/escaped = 1", machine.path("").display()),
            "line 1 has a path that is absolute",
        ),
        ("a -> b\na/escaped = 1".to_owned(), "it lies inside a"),
        (
            "Dear maintainers,".to_owned(),
            "Name a folder, or a file that `sampler doctor --report` wrote",
        ),
        (String::new(), "it describes no files"),
        ("#".repeat(9 << 20), "larger than 8 MiB"),
    ];
    for (text, why) in cases {
        machine.write("bad.txt", text);
        for arguments in [
            "doctor --sysroot bad.txt",
            "--sysroot bad.txt -- touch escaped",
        ] {
            let finished = Finished::of(
                machine
                    .sampler(arguments)
                    .env("TMPDIR", machine.path("tmp")),
            );
            assert_eq!(finished.status.code(), Some(125), "{}", finished.stderr);
            assert_has_all(&finished.stderr, &["--sysroot bad.txt", why]);
        }
    }
    assert!(!outside.exists() && !machine.path("trace.bin").exists());
    assert_eq!(machine.path("tmp").read_dir().unwrap().count(), 0);
}

#[test]
fn a_fixture_plays_back_and_leaves_no_files_even_if_the_command_dies() {
    let machine = Machine::default();
    fs::create_dir(machine.path("tmp")).unwrap();
    let mut sampler = machine.sampler("--sysroot");
    sampler
        .arg(root().join("tests/boards/nano-jp4.txt"))
        .args(["--", "sh", "-c", "kill -TERM $$"]);
    assert!(
        !Finished::of(sampler.env("TMPDIR", machine.path("tmp")))
            .status
            .success()
    );
    assert_has(
        &records_of!(machine.trace(), Header)[0].board,
        "Jetson Nano",
    );
    assert_eq!(machine.path("tmp").read_dir().unwrap().count(), 0);
}
