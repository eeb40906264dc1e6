//! A sensor that fails, hangs, is slow or needs root costs only its own metric.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use harness::Board;

use crate::watch::{Watch, on};

const RAILS: &str = "sys/class/hwmon/hwmon1";

#[test]
fn hung_sensors_hide_no_others_and_do_not_hold_up_the_end() {
    on("agx-orin-jp6", &[], |mut board| {
        board.hang(&format!("{RAILS}/curr2_input"));
        board.hang("sys/class/thermal/thermal_zone0/temp");
        board.expect.retain(|name, _| {
            !["power.VDD_CPU_CV", "power.total", "temp.cpu"].contains(&name.as_str())
        });
        let watch = Watch::new(&board);
        for (name, reading) in &board.expect {
            watch.shows(name, reading);
        }
        assert_eq!(watch.settled(), board.expect);
    });
}

#[test]
fn a_sensor_that_begins_to_hang_is_marked_as_missing_once() {
    on("agx-orin-jp6", &[], |board| {
        let watch = Watch::new(&board);
        watch.shows("mode.power", "0");
        let status = board.root().join("var/lib/nvpmodel/status");
        board.hang("pipe");
        fs::rename(board.root().join("pipe"), status).unwrap();
        watch.shows("mode.power", "missing");
        let count = watch.count("mode.power");
        watch.settled();
        assert_eq!(watch.count("mode.power"), count);
    });
}

#[test]
fn a_failing_rail_makes_the_total_missing_and_both_come_back() {
    on("agx-orin-jp6", &[], |board| {
        let watch = Watch::new(&board);
        let file = format!("{RAILS}/curr2_input");
        let total = &board.expect["power.total"];
        let before = fs::read_to_string(board.root().join(&file)).unwrap();
        watch.shows("power.total", total);
        board.write(&file, "?");
        watch.shows("power.total", "missing");
        watch.more("power.VDD_GPU_SOC", 10);
        board.write(&file, before.trim());
        watch.shows("power.total", total);
        let mut readings = watch.seen().readings["power.total"].clone();
        readings.retain(|reading| reading != total);
        assert_eq!(readings, ["missing"]);
    });
}

#[test]
fn a_slow_sensor_gets_a_slower_pace_which_is_recorded() {
    on("orin-nano-jp6", &[], |board| {
        let path = "sys/kernel/debug/cactmon/mc_all";
        board.hang(path);
        let pipe = board.root().join(path);
        std::thread::spawn(move || {
            while let Ok(mut reader) = fs::File::options().write(true).open(&pipe) {
                std::thread::sleep(Duration::from_millis(30));
                let _ = std::io::Write::write_all(&mut reader, b"213300");
                drop(reader);
                std::thread::sleep(Duration::from_millis(5));
            }
        });
        let watch = Watch::new(&board);
        watch.shows("emc.load", "10 %");
        watch.until("a slower pace", |seen| {
            seen.metric("emc.load").interval_ns >= 300_000_000
        });
    });
}

/// Closes the paths to this thread and those it starts, also if the tests run as root.
fn as_user(board: &Board, closed: &[&str], test: impl FnOnce() + Send) {
    set_modes(board, closed, 0);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            if rustix::process::geteuid().is_root() {
                rustix::thread::set_thread_uid(rustix::thread::Uid::from_raw(65534)).unwrap();
            }
            test();
        });
    });
    set_modes(board, closed, 0o755);
}

fn set_modes(board: &Board, paths: &[&str], mode: u32) {
    for path in paths {
        fs::set_permissions(board.root().join(path), fs::Permissions::from_mode(mode)).unwrap();
    }
}

#[test]
fn without_root_debugfs_is_missing_not_zero_and_a_note_says_why() {
    on("agx-orin-jp6", &[], |board| {
        as_user(&board, &["sys/kernel/debug"], || {
            let watch = Watch::new(&board);
            watch.shows("emc.load", "missing");
            watch.shows("emc.clock", "missing");
            watch.shows("power.total", &board.expect["power.total"]);
            for part in [
                "emc.clock",
                "gpu0.process.memory",
                "the engines' clocks",
                "sudo",
            ] {
                watch.note(part);
            }
        });
    });
}

#[test]
fn without_root_jetpack_5s_rails_are_missing() {
    on("xavier-nx-jp5", &[], |board| {
        let files = ["in1_label", "in2_label", "in3_label", "curr1_input"]
            .map(|file| format!("{RAILS}/{file}"));
        for closed in [&files[..3], &files[3..]] {
            as_user(
                &board,
                &closed.iter().map(String::as_str).collect::<Vec<_>>(),
                || {
                    let watch = Watch::new(&board);
                    watch.shows("power.total", "missing");
                    watch.note("power.total");
                },
            );
        }
    });
}

/// The times at which everything under `folder` was last changed.
fn modification_times(folder: &Path) -> Vec<SystemTime> {
    let mut times = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if !entry.path().is_symlink() {
            times.push(entry.metadata().unwrap().modified().unwrap());
            times.extend(modification_times(&entry.path()));
        }
    }
    times
}

#[test]
fn no_file_is_changed() {
    on("agx-orin-jp5", &[], |board| {
        let before = modification_times(board.root());
        Watch::new(&board).settled();
        assert!(before.len() > 100 && modification_times(board.root()) == before);
    });
}
