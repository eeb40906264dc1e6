//! `sampler doctor` and the built-in workload.

use std::process::Command;

use harness::{Finished, Jetson, Machine, assert_has, assert_has_all};
use wire::Kind;

/// Runs the doctor, and returns what it printed. It is held to its promise: each finding that is
/// not fine is followed by a fix.
fn findings(doctor: &mut Command, status: i32) -> String {
    let finished = Finished::of(doctor);
    assert_eq!(
        finished.status.code(),
        Some(status),
        "{}{}",
        finished.stdout,
        finished.stderr
    );
    let lines: Vec<_> = finished.stdout.lines().collect();
    for pair in lines
        .windows(2)
        .filter(|pair| pair[0].starts_with("FAIL") || pair[0].starts_with("note"))
    {
        assert!(
            pair[1].trim_start().starts_with("fix:"),
            "{}",
            finished.stdout
        );
    }
    finished.stdout
}

#[test]
fn a_healthy_machine_passes_and_leaves_no_trace_behind() {
    let machine = Machine::default();
    let said = findings(&mut machine.sampler("doctor"), 0);
    let cupti = machine.path("lib/libcupti.so.13");
    assert_has_all(
        &said,
        &[
            "580.95.05, for CUDA up to 13.0",
            "compute capability 9.0",
            cupti.to_str().unwrap(),
        ],
    );
    assert_has_all(
        &said,
        &["26 of the built-in workload's 26 kernels", "Ready"],
    );
    assert!(!machine.path("trace.bin").exists());
}

#[test]
fn the_workload_is_recorded_whole() {
    let machine = Machine::default();
    assert!(
        machine
            .run_sampler("-- sampler workload --frames 3")
            .status
            .success()
    );
    let trace = machine.trace();
    let filters = trace
        .of_kind(Kind::Kernel)
        .iter()
        .filter(|kernel| kernel.name == "demo_filter")
        .count();
    assert_eq!(trace.count(Kind::Kernel), 78);
    assert_eq!(filters, 72);
    assert_eq!(trace.count(Kind::Copy), 6);
}

#[test]
fn without_a_gpu_the_workload_and_the_doctor_say_so() {
    let machine = Machine::default();
    let workload = Finished::of(machine.sampler("workload").env("STAND_IN_DEVICES", ""));
    assert_eq!(workload.status.code(), Some(3));
    assert_has(&workload.stderr, "CUDA sees no GPU");
    let said = findings(
        machine
            .sampler("doctor")
            .env("STAND_IN_DEVICES", "")
            .env("CUDA_VISIBLE_DEVICES", ""),
        1,
    );
    assert_has_all(&said, &["FAIL GPU", "unset CUDA_VISIBLE_DEVICES"]);
}

#[test]
fn without_a_driver_the_fix_depends_on_where_it_runs() {
    let jetson = Jetson::new("orin-nano-jp6", Machine::default());
    jetson.machine.write("lib/libcuda.so.1", "");
    let mut doctor = jetson.shell("sampler doctor --sysroot $BOARD");
    assert_has_all(
        &findings(&mut doctor, 1),
        &[
            "FAIL driver",
            "sudo apt install nvidia-l4t-cuda",
            "Orin Nano",
            "JetPack 6",
            "power, ram",
        ],
    );
    jetson.board.write(".dockerenv", "");
    assert_has_all(
        &findings(&mut doctor, 1),
        &["Docker", "docker run --runtime nvidia"],
    );
}

/// A Jetson's container runtime can refuse `--gpus all`.
#[test]
fn advice_for_docker_names_the_option_for_a_jetson_too() {
    let machine = Machine::default();
    std::fs::remove_file(machine.path("lib/libcuda.so.1")).unwrap();
    machine.write("lib/libcuda.so.1", "");
    let counters = machine.run_sampler("counters");
    assert_has_all(&counters.stderr, &["--gpus all", "--runtime nvidia"]);
}

#[test]
fn a_missing_or_unsuitable_cupti_names_the_package() {
    let said = findings(
        Machine::with_cupti("11.4")
            .sampler("doctor")
            .env("STAND_IN_DRIVER", "12080"),
        1,
    );
    assert_has_all(
        &said,
        &[
            "FAIL CUPTI",
            "too old for this GPU",
            "pip install --upgrade nvidia-cuda-cupti-cu12",
        ],
    );
    let jetson = Jetson::new("orin-nano-jp6", Machine::without_cupti());
    let said = findings(
        jetson
            .shell("sampler doctor --sysroot $BOARD")
            .env("STAND_IN_DRIVER", "12060"),
        1,
    );
    assert_has_all(
        &said,
        &["CUPTI was not found", "sudo apt install cuda-cupti-12-6"],
    );
}

#[test]
fn another_injected_tool_fails_the_last_check() {
    let said = findings(
        Machine::default()
            .sampler("doctor")
            .env("CUDA_INJECTION64_PATH", "/opt/other.so"),
        1,
    );
    assert_has_all(
        &said,
        &["FAIL end to end  0 of", "unset CUDA_INJECTION64_PATH"],
    );
}

#[test]
fn it_survives_a_cupti_that_crashes_and_asks_for_root() {
    let jetson = Jetson::new("thor-jp7.2", Machine::default());
    let said = findings(
        jetson
            .as_user("sampler doctor --sysroot $BOARD")
            .env("STAND_IN_CUPTI_NEEDS_ROOT", "crash"),
        1,
    );
    assert_has_all(
        &said,
        &[
            "FAIL permission",
            "crashed with signal",
            "sudo -E env",
            "/bin/sampler doctor --sysroot",
        ],
    );
}

#[test]
fn serial_ports_counters_and_closed_sensors_are_notes_with_fixes() {
    let jetson = Jetson::new("nano-jp4", Machine::with_cupti("10.2"));
    let board = &jetson.board;
    for (port, mode) in [
        ("ttyS0", 0),
        ("ttyS1", 0),
        ("ttyTHS1", 0),
        ("ttyGS0", 0),
        ("ttyTHS2", 0),
        ("ttyUSB0", 0o666),
    ] {
        board.write(&format!("dev/{port}"), "");
        board.set_mode(&format!("dev/{port}"), mode);
    }
    board.write("sys/class/tty/console/active", "tty0 ttyS0");
    board.write("sys/class/tty/ttyS1/type", "0");
    board.write("proc/70/cmdline", "/sbin/getty\0-L\x00115200\0ttyTHS1\0");
    board.write(
        "proc/71/cmdline",
        "/sbin/agetty\0--keep-baud\0ttyGS0\0vt220\0",
    );
    board.write("etc/systemd/system/nvgetty.service", "");
    board.write("proc/driver/nvidia/params", "RmProfilingAdminOnly: 1");
    board.set_mode("sys/kernel/debug/clk/emc/clk_rate", 0);

    let said = findings(
        jetson
            .as_user("sampler doctor --sysroot $BOARD")
            .env("STAND_IN_NVML_CC", "5.3"),
        0,
    );
    assert_has_all(
        &said,
        &[
            "ttyS0 is the kernel's console",
            "ttyUSB0 can be used",
            "ttyTHS2 is closed",
            "-aG dialout",
        ],
    );
    assert_has_all(
        &said,
        &["disable --now nvgetty", "disable --now serial-getty@ttyGS0"],
    );
    assert_has_all(
        &said,
        &[
            "NVreg_RestrictProfilingToAdminUsers=0",
            "Only root may read emc.clock",
        ],
    );
    assert!(!said.contains("ttyS1"), "{said}");
}
