//! A Jetson's GPU: finding it, and letting it sleep.

use std::path::Path;
use std::time::{Duration, Instant};

use crate::watch::{Watch, on, wait_until};

const GPU: &str = "sys/devices/platform/bus@0/17000000.gpu";

fn idle_readings(watch: &Watch) -> usize {
    watch.seen().readings["gpu0.load"]
        .iter()
        .filter(|load| *load == "0 %")
        .count()
}

/// Moves the folders in which the GPU's driver shows from one tree to another.
fn move_driver_folders(from: &Path, to: &Path) {
    for folder in ["devices/platform", "class/devfreq"] {
        let target = to.join(folder);
        std::fs::create_dir_all(target.parent().unwrap()).unwrap();
        std::fs::rename(from.join(folder), target).unwrap();
    }
}

#[test]
fn load_is_per_mille() {
    on("orin-nano-jp6", &[], |board| {
        board.write(&format!("{GPU}/load"), "999");
        Watch::new(&board).shows("gpu0.load", "99.9 %");
    });
}

#[test]
fn a_gated_gpu_is_idle_without_its_load_being_read() {
    on("agx-orin-jp6", &[], |board| {
        board.hang(&format!("{GPU}/load"));
        let watch = Watch::new(&board);
        watch.more("gpu0.load", 10);
        watch.shows("gpu0.load", "0 %");
    });
}

/// Each reading of `load` shows as a sample, so no samples means no readings.
#[test]
fn an_idle_gpu_is_left_alone_for_longer_than_it_takes_to_gate() {
    on("orin-nano-jp6", &[], |board| {
        board.write(&format!("{GPU}/railgate_delay"), "600000");
        let watch = Watch::new(&board);
        watch.more("gpu0.load", 10);
        board.write(&format!("{GPU}/load"), "0");
        wait_until("three zeros", || idle_readings(&watch) >= 3);
        watch.more("gpu0.gated", 30);
        assert_eq!(idle_readings(&watch), 3);
        assert!(watch.seen().metric("gpu0.load").interval_ns > 600_000_000_000);

        board.write(&format!("{GPU}/is_railgated"), "yes");
        watch.shows("gpu0.gated", "1");
        board.write(&format!("{GPU}/load"), "500");
        board.write(&format!("{GPU}/is_railgated"), "no");
        watch.shows("gpu0.load", "50 %");
    });
}

#[test]
fn a_gpu_that_stays_on_though_idle_is_looked_at_again_after_each_backoff() {
    on("orin-nano-jp6", &[], |board| {
        board.write(&format!("{GPU}/load"), "0");
        let began = Instant::now();
        let watch = Watch::new(&board);
        wait_until("two backoffs", || watch.count("gpu0.load") >= 5);
        assert!(began.elapsed() > 2 * Duration::from_millis(500));
    });
}

#[test]
fn with_gating_off_an_idle_gpu_is_sampled_at_full_pace() {
    on("orin-nano-jp6", &[], |board| {
        board.write(&format!("{GPU}/load"), "0");
        board.write(&format!("{GPU}/railgate_enable"), "0");
        board.write(&format!("{GPU}/railgate_delay"), "600000");
        Watch::new(&board).more("gpu0.load", 20);
    });
}

#[test]
fn a_gpu_whose_driver_loads_late_is_picked_up() {
    on("orin-nano-jp6", &[], |board| {
        let sys = board.root().join("sys");
        let aside = board.root().join("aside");
        move_driver_folders(&sys, &aside);
        let watch = Watch::new(&board);
        assert!(!watch.settled().contains_key("gpu0.load"));
        move_driver_folders(&aside, &sys);
        watch.shows("gpu0.load", "63 %");
        watch.shows("gpu0.clock", "621 MHz");
    });
}

#[test]
fn without_frequency_scaling_the_gpu_is_found_by_its_link() {
    on("nano-jp4", &[], |board| {
        board.remove("sys/class/devfreq");
        Watch::new(&board).shows("gpu0.load", "86 %");
    });
}

#[test]
fn a_process_that_ends_is_marked_as_missing() {
    on("orin-nano-jp6", &[], |board| {
        let watch = Watch::new(&board);
        watch.shows("gpu0.process.memory[977]", "2097152 B");
        board.write(
            "sys/kernel/debug/nvmap/iovmm/clients",
            "CLIENT PROCESS PID SIZE\nuser a 7 b 4121 4K\ntotal 4K",
        );
        watch.shows("gpu0.process.memory[977]", "missing");
        watch.shows("gpu0.process.memory[4121]", "4096 B");
    });
}
