//! NVML where it is real, and where it only seems so.

use crate::roles::check_roles;
use crate::watch::{Watch, on};

#[test]
fn several_gpus_keep_their_identity_and_their_power_adds_up() {
    on("arm-server", &[("STAND_IN_NVML_GPUS", "2")], |board| {
        let watch = Watch::new(&board);
        watch.shows("gpu1.load", "41 %");
        watch.more("power.total", 5);
        watch.until("the GPUs", |seen| seen.discovered);
        let seen = watch.seen();
        let identities: Vec<_> = seen
            .gpus
            .iter()
            .map(|gpu| (gpu.id.0, gpu.uuid, gpu.compute_capability))
            .collect();
        assert_eq!(identities, [(0, [1; 16], [9, 0]), (1, [2; 16], [9, 0])]);
        assert_eq!(seen.gpus[1].memory_bytes, 80 << 30);
        assert_eq!(seen.driver, "580.95.05");
        assert!(
            seen.readings["power.total"]
                .iter()
                .all(|total| total == "301.5 W")
        );
        assert!(
            seen.metric("power.total")
                .source
                .contains("sum of the GPUs")
        );
        assert!(seen.metric("gpu0.load").interval_ns >= 200_000_000);
    });
}

#[test]
fn the_blank_tables_that_nvml_writes_as_it_starts_take_no_memory() {
    on("arm-server", &[], |board| {
        Watch::new(&board).shows("gpu0.load", "40 %");
        let peak = harness::mebibytes(std::process::id(), "VmHWM");
        let now = harness::mebibytes(std::process::id(), "VmRSS");
        assert!(peak - now > 8.0, "{peak} MiB became {now}");
    });
}

#[test]
fn an_old_driver_gives_averaged_power_and_says_so() {
    on("arm-server", &[("STAND_IN_NVML", "old")], |board| {
        let watch = Watch::new(&board);
        watch.shows("gpu0.power", "90 W");
        assert_eq!(
            watch.seen().metric("gpu0.power").source,
            "NVML, averaged by the driver"
        );
    });
}

#[test]
fn a_library_that_does_not_start_is_explained() {
    on("arm-server", &[("STAND_IN_NVML", "mismatch")], |board| {
        let watch = Watch::new(&board);
        watch.note("reboot");
        assert!(!watch.settled().keys().any(|name| name.starts_with("gpu")));
    });
}

#[test]
fn a_call_that_hangs_costs_only_its_own_metric() {
    on(
        "arm-server",
        &[("STAND_IN_NVML_HANG", "nvmlDeviceGetUtilizationRates")],
        |board| {
            let watch = Watch::new(&board);
            watch.more("gpu0.power", 20);
            watch.shows("gpu0.temp", "55 C");
            assert_eq!(watch.count("gpu0.load"), 0);
        },
    );
}

#[test]
fn a_start_that_hangs_leaves_the_other_sensors_running() {
    on(
        "arm-server",
        &[("STAND_IN_NVML_HANG", "nvmlInit_v2")],
        |board| {
            let watch = Watch::new(&board);
            watch.note("Reading NVML has hung");
            watch.more("ram.used", 5);
        },
    );
}

#[test]
fn orins_false_zero_and_junk_pids_are_not_taken_even_without_the_boards_files() {
    on("orin-nano-jp6", &[], |board| {
        for path in [
            "sys/devices/platform",
            "sys/class/devfreq",
            "sys/kernel",
            "sys/firmware",
        ] {
            board.remove(path);
        }
        let watch = Watch::new(&board);
        assert!(!watch.settled().keys().any(|name| name.starts_with("gpu")));
        assert_eq!(watch.seen().gpus[0].name, "Orin (nvgpu)");
    });
}

#[test]
fn thor_takes_load_from_nvml_and_none_of_its_dummies() {
    on("thor-jp7.2", &[], |board| {
        let watch = Watch::new(&board);
        watch.shows("gpu0.load", "40 %");
        watch.shows("gpu0.clock", "314 MHz");
        assert!(!watch.settled().contains_key("gpu0.memory.load"));
        let seen = watch.seen();
        assert_eq!(seen.metric("gpu0.load").source, "NVML");
        assert_eq!(
            seen.metric("gpu0.clock").source,
            "/sys/class/devfreq/gpu-gpc-0/cur_freq"
        );
    });
}

#[test]
fn a_card_in_a_jetson_is_gpu_1_and_no_part_of_the_boards_total() {
    on("agx-orin-jp6", &[("STAND_IN_NVML", "server")], |board| {
        let watch = Watch::new(&board);
        watch.shows("gpu1.load", "40 %");
        watch.shows("gpu0.load", "0 %");
        watch.more("power.total", 5);
        assert!(
            watch.seen().readings["power.total"]
                .iter()
                .all(|total| *total == board.expect["power.total"])
        );
    });
}

#[test]
fn a_suspended_thor_gpu_is_not_asked() {
    let folder = tempfile::tempdir().unwrap();
    on(
        "thor-jp7.2",
        &[(
            "STAND_IN_NVML_LOG",
            folder.path().join("calls").to_str().unwrap(),
        )],
        |board| {
            board.write("sys/bus/pci/devices/0000:01:00.0/power/control", "auto");
            board.write(
                "sys/bus/pci/devices/0000:01:00.0/power/runtime_status",
                "suspended",
            );
            let watch = Watch::new(&board);
            watch.shows("gpu0.load", "0 %");
            watch.settled();
            let calls =
                std::fs::read_to_string(std::env::var("STAND_IN_NVML_LOG").unwrap()).unwrap();
            assert!(
                calls.contains("GetName")
                    && !calls.contains("Utilization")
                    && !calls.contains("Processes"),
                "{calls}"
            );
        },
    );
}

#[test]
fn clients_of_mps_have_their_memory() {
    on("arm-server", &[("STAND_IN_NVML_MPS", "1")], |board| {
        let watch = Watch::new(&board);
        watch.shows("gpu0.process.memory[4200]", "268435456 B");
        watch.shows("gpu0.process.memory[4121]", "536870912 B");
    });
}

#[test]
fn each_mig_instance_is_a_gpu_with_its_own_memory_and_its_cards_sensors() {
    on(
        "arm-server",
        &[("STAND_IN_NVML_GPUS", "2"), ("STAND_IN_NVML_MIG", "0,3")],
        |board| {
            let watch = Watch::new(&board);
            for instance in ["gpu0", "gpu2"] {
                watch.shows(&format!("{instance}.clock"), "1980 MHz");
                watch.shows(&format!("{instance}.power"), "100.5 W");
                watch.shows(&format!("{instance}.throttle"), "4");
                watch.shows(&format!("{instance}.process.memory[4121]"), "536870912 B");
            }
            watch.shows("gpu0.memory.used", &format!("{} B", 101 << 20));
            watch.shows("gpu2.memory.used", &format!("{} B", 104 << 20));
            watch.shows("gpu1.load", "41 %");
            watch.shows("power.total", "301.5 W");
            let latest = watch.settled();
            assert!(
                !latest
                    .keys()
                    .any(|name| name.contains("load") && !name.starts_with("gpu1.")),
                "{latest:?}"
            );

            let seen = watch.seen();
            let gpus: Vec<_> = seen
                .gpus
                .iter()
                .map(|gpu| (gpu.id.0, gpu.uuid[0], gpu.compute_capability))
                .collect();
            assert_eq!(gpus, [(0, 101, [9, 0]), (2, 104, [9, 0]), (1, 2, [9, 0])]);
            check_roles(&seen);
            assert!(seen.metric("gpu2.power").source.contains("whole card"));
            assert_eq!(seen.notes.len(), 1, "{:?}", seen.notes);
            assert!(seen.notes[0].starts_with("GPUs 0, 2 are MIG instances of one Stand-in GPU."));
        },
    );
}
