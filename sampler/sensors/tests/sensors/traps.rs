//! Ways in which a Jetson's files mislead.

use std::io::Write;

use harness::Board;
use sensors::identify;

use crate::roles::check_roles;
use crate::watch::{Watch, on, wait_until};

const TREE: &str = "sys/firmware/devicetree/base";

#[test]
fn a_carriers_model_text_does_not_hide_the_module() {
    let board = Board::new("orin-nano-jp6");
    board.remove(&format!("{TREE}/model"));
    board.write(&format!("{TREE}/model"), "ACME Hadron\0");
    let node = identify(board.root());
    assert_eq!(node.board, "ACME Hadron (Jetson Orin NX or Nano)");
    assert_eq!(node.chip.unwrap().name, "Orin");
}

#[test]
fn the_board_field_of_the_release_file_is_no_guide_to_the_chip() {
    let board = Board::new("agx-orin-jp5");
    assert!(
        std::fs::read_to_string(board.root().join("etc/nv_tegra_release"))
            .unwrap()
            .contains("t186ref")
    );
    assert_eq!(
        identify(board.root()).chip.unwrap().compute_capability,
        [8, 7]
    );
}

#[test]
fn a_container_without_the_device_tree_still_knows_the_chip() {
    let board = Board::new("orin-nano-jp6");
    board.remove("sys/firmware");
    assert!(identify(board.root()).chip.is_none());
    board.write("sys/devices/soc0/family", "Tegra");
    board.write("sys/devices/soc0/soc_id", "35");
    assert_eq!(identify(board.root()).board, "Orin");
}

/// The chip of a machine that shows no device tree, and has these files.
fn chip_with(files: &[(&str, &str)]) -> Option<&'static str> {
    let board = Board::new("orin-nano-jp6");
    board.remove("sys/firmware");
    for (path, text) in files {
        board.write(path, text);
    }
    identify(board.root()).chip.map(|chip| chip.name)
}

#[test]
fn a_chip_is_found_under_any_number_and_by_either_of_its_ids() {
    let at_soc1 = [
        ("sys/devices/soc0/soc_id", "jep106:043b:0000"),
        ("sys/devices/soc1/family", "Tegra"),
        ("sys/devices/soc1/soc_id", "35"),
    ];
    assert_eq!(chip_with(&at_soc1), Some("Orin"));
    assert_eq!(chip_with(&at_soc1[..1]), None);
    assert_eq!(
        chip_with(&[("sys/devices/soc0/soc_id", "jep106:036b:0234")]),
        Some("Orin")
    );
    assert_eq!(
        chip_with(&[("sys/bus/soc/devices/soc2/soc_id", "jep106:036b:0264")]),
        Some("Thor")
    );
}

#[test]
fn an_unknown_tegra_is_a_jetson_only_if_it_has_an_integrated_gpu() {
    for id in ["36", "65", "jep106:036b:0241", "jep106:036b:0410"] {
        let files = [
            ("sys/devices/soc0/family", "Tegra"),
            ("sys/devices/soc0/soc_id", id),
            ("dev/nvmap", ""),
        ];
        assert_eq!(chip_with(&files[..2]), None, "{id}");
        assert_eq!(chip_with(&files), Some("Tegra"), "{id}");
    }
}

#[test]
fn an_unknown_chip_with_an_unknown_or_missing_release_is_still_sampled() {
    on("orin-nano-jp6", &[], |board| {
        board.write(&format!("{TREE}/compatible"), "nvidia,tegra999\0");
        board.write("etc/nv_tegra_release", "# R51 (release), REVISION: 0.1");
        let node = identify(board.root());
        assert!(
            node.jetpack.is_none() && node.system.contains("L4T 51.0.1"),
            "{node:?}"
        );
        board.remove("etc/nv_tegra_release");
        let watch = Watch::new(&board);
        watch.shows("gpu0.load", "63 %");
        watch.shows("power.total", "12.479 W");
    });
}

#[test]
fn a_powered_down_zone_is_missing_but_frost_is_real() {
    on("agx-orin-jp5", &[], |board| {
        let watch = Watch::new(&board);
        watch.shows("temp.cv0", "missing");
        board.write("sys/class/thermal/thermal_zone0/temp", "-21500");
        watch.shows("temp.cv0", "-21.5 C");
    });
}

#[test]
fn a_zone_that_fails_is_tried_again_and_comes_back() {
    on("agx-orin-jp6", &[], |board| {
        let watch = Watch::new(&board);
        watch.shows("gpu0.temp", "missing");
        board.remove("sys/class/thermal/thermal_zone1/temp");
        board.write("sys/class/thermal/thermal_zone1/temp", "47000");
        watch.shows("gpu0.temp", "47 C");
    });
}

#[test]
fn constants_and_estimates_are_no_temperatures_but_an_extra_zone_is() {
    on("nano-jp4", &[], |board| {
        board.write("sys/class/thermal/thermal_zone10/type", "iwlwifi");
        board.write("sys/class/thermal/thermal_zone10/temp", "38000");
        let watch = Watch::new(&board);
        watch.shows("temp.iwlwifi", "38 C");
        let zones: Vec<_> = watch
            .settled()
            .into_keys()
            .filter(|name| name.starts_with("temp."))
            .collect();
        assert_eq!(
            zones,
            [
                "temp.ao",
                "temp.cpu",
                "temp.gpu",
                "temp.iwlwifi",
                "temp.pll"
            ]
        );
    });
}

#[test]
fn shunts_sums_and_unconnected_channels_are_no_rails_and_an_inner_rail_is_not_added() {
    on("agx-orin-jp5", &[], |board| {
        let watch = Watch::new(&board);
        watch.shows("power.total", "6.755 W");
        let rails: Vec<_> = watch
            .settled()
            .into_keys()
            .filter(|name| name.starts_with("power."))
            .collect();
        let expected = [
            "VDDQ_VDD2_1V8AO",
            "VDD_CPU_CV",
            "VDD_GPU_SOC",
            "VIN_SYS_5V0",
            "total",
        ];
        assert_eq!(rails, expected.map(|rail| format!("power.{rail}")));
        let seen = watch.seen();
        assert_eq!(
            seen.metric("power.total").source,
            "VDD_GPU_SOC + VDD_CPU_CV + VIN_SYS_5V0"
        );
        assert!(
            seen.metric("power.VDD_CPU_CV")
                .source
                .ends_with("512 samples over 430 ms")
        );
    });
}

#[test]
fn a_disabled_channel_is_missing_and_a_current_can_be_negative() {
    on("orin-nano-jp6", &[], |board| {
        board.remove("sys/class/hwmon/hwmon1/in2_input");
        std::fs::create_dir(board.root().join("sys/class/hwmon/hwmon1/in2_input")).unwrap();
        board.write("sys/class/hwmon/hwmon1/in3_input", "5000");
        board.write("sys/class/hwmon/hwmon1/curr3_input", "-8");
        let watch = Watch::new(&board);
        watch.shows("power.VDD_CPU_GPU_CV", "missing");
        watch.shows("power.VDD_SOC", "-0.04 W");
    });
}

#[test]
fn a_monitors_number_means_nothing() {
    on("orin-nano-jp6", &[], |board| {
        let monitors = board.root().join("sys/class/hwmon");
        std::fs::rename(monitors.join("hwmon1"), monitors.join("hwmon17")).unwrap();
        Watch::new(&board).shows("power.total", "12.479 W");
    });
}

#[test]
fn a_nano_without_a_monitor_has_no_power_rather_than_none_used() {
    on("nano-jp4", &[], |board| {
        board.remove("sys/bus/i2c");
        assert!(
            !Watch::new(&board)
                .settled()
                .keys()
                .any(|name| name.contains("power.") || name == "gpu0.power")
        );
    });
}

#[test]
fn a_tx2_carriers_rails_stay_out_of_the_total() {
    on("tx2-jp4", &[], |board| {
        board.write(
            "sys/bus/i2c/drivers/ina3221x/1-0042/iio:device2/rail_name_0",
            "VDD_MUX",
        );
        board.write(
            "sys/bus/i2c/drivers/ina3221x/1-0042/iio:device2/in_power0_input",
            "9000 mw",
        );
        let watch = Watch::new(&board);
        watch.shows("power.VDD_MUX", "9 W");
        watch.shows("power.total", &board.expect["power.VDD_IN"]);
    });
}

#[test]
fn thors_input_rail_takes_over_the_total_when_it_appears() {
    on("thor-jp7.2", &[], |board| {
        let watch = Watch::new(&board);
        watch.shows("power.total", "19.545 W");
        board.write("sys/class/hwmon/hwmon9/power1_input", "24830000");
        board.write("sys/class/hwmon/hwmon9/name", "ina238");
        watch.shows("power.total", "24.83 W");
        assert_eq!(watch.seen().metric("power.total").source, "VIN");
    });
}

#[test]
fn memory_controller_load_is_busy_kilohertz_over_the_clock_and_missing_without_a_clock() {
    on("orin-nano-jp6", &[], |board| {
        board.write("sys/kernel/debug/cactmon/mc_all", "1066500");
        let watch = Watch::new(&board);
        watch.shows("emc.load", "50 %");
        board.write("sys/kernel/debug/bpmp/debug/clk/emc/rate", "0");
        watch.shows("emc.load", "missing");
    });
}

#[test]
fn activity_of_unknown_scale_is_kept_raw() {
    on("orin-nano-jp6", &[], |board| {
        board.remove("sys/kernel/debug/cactmon");
        board.write(
            "sys/kernel/debug/bpmp/debug/actmon/mc_all_avg_activity",
            "34700000",
        );
        let watch = Watch::new(&board);
        watch.shows("emc.activity", "34700000");
        assert_eq!(watch.count("emc.load"), 0);
    });
}

#[test]
fn over_current_counts_only_new_events() {
    on("orin-nano-jp6", &[], |board| {
        let watch = Watch::new(&board);
        watch.shows("throttle.overcurrent3", "0");
        board.write("sys/class/hwmon/hwmon4/oc3_event_cnt", "22");
        watch.until("the events", |seen| {
            seen.readings["throttle.overcurrent3"].contains(&"5".to_owned())
        });
        watch.shows("throttle.overcurrent3", "0");
    });
}

#[test]
fn a_nanos_over_current_alarms_come_from_the_kernel_log() {
    on("nano-jp4", &[], |board| {
        let watch = Watch::new(&board);
        watch.shows("throttle.overcurrent", "0");
        let mut log = std::fs::File::options()
            .append(true)
            .open(board.root().join("dev/kmsg"))
            .unwrap();
        log.write_all(b"6,813,9100,-;eth0: up\n4,814,9200,-;soctherm: OC ALARM 0x00000001\n")
            .unwrap();
        watch.until("the alarm", |seen| {
            seen.readings["throttle.overcurrent"].contains(&"1".to_owned())
        });
    });
}

#[test]
fn heat_throttles_but_a_turning_fan_does_not() {
    on("agx-orin-jp6", &[], |board| {
        let watch = Watch::new(&board);
        assert!(
            watch
                .settled()
                .iter()
                .all(|(name, reading)| !name.starts_with("throttle.") || reading == "0")
        );
        board.write("sys/class/thermal/cooling_device1/cur_state", "4");
        watch.shows("throttle.cpufreq-cpu0", "4");
    });
}

#[test]
fn a_change_of_power_mode_is_noted_and_no_mode_is_missing() {
    on("agx-orin-jp6", &[], |board| {
        let watch = Watch::new(&board);
        watch.shows("mode.power", "0");
        board.write("var/lib/nvpmodel/status", "pmode:0009");
        watch.note("changed to OTHER");
        board.write("var/lib/nvpmodel/status", "");
        watch.shows("mode.power", "missing");
    });
}

/// A board whose `/proc/stat` counts on. Core N is busy for N tenths of the time.
struct RunningCores<'a> {
    board: &'a Board,
    watch: &'a Watch,
    /// The time since boot, in tens of ticks.
    uptime: u64,
}

impl RunningCores<'_> {
    /// Lets time pass on the cores that are `online`, until the metric has this reading.
    fn run_until(&mut self, online: &[u64], name: &str, reading: &str) {
        wait_until(name, || {
            self.uptime += 1;
            let mut stat = self.line("cpu ", 5);
            for &core in online {
                stat += &self.line(&format!("cpu{core}"), core);
            }
            self.board.write("proc/stat", &stat);
            self.watch
                .seen()
                .latest()
                .get(name)
                .is_some_and(|last| last == reading)
        });
    }

    fn line(&self, name: &str, busy_tenths: u64) -> String {
        let user = busy_tenths * self.uptime;
        let idle = (10 - busy_tenths) * self.uptime;
        // Guests' time is part of the user's.
        let guest = self.uptime;
        format!("{name} {user} 0 0 {idle} 0 0 0 0 {guest} 0\n")
    }
}

#[test]
fn a_core_that_goes_offline_is_missing_and_its_neighbours_keep_their_numbers() {
    on("agx-xavier-jp4", &[], |board| {
        let watch = Watch::new(&board);
        let mut cores = RunningCores {
            board: &board,
            watch: &watch,
            uptime: 0,
        };
        cores.run_until(&[0, 1, 2, 3], "cpu1.load", "10 %");
        cores.run_until(&[0, 3], "cpu1.load", "missing");
        cores.run_until(&[0, 3], "cpu3.load", "30 %");
        cores.run_until(&[0, 1, 3], "cpu1.load", "10 %");
        cores.run_until(&[0, 1, 3], "cpu.load", "50 %");
        check_roles(&watch.seen());

        board.write(
            "sys/devices/system/cpu/cpu2/cpufreq/scaling_cur_freq",
            "<unknown>",
        );
        watch.shows("cpu2.clock", "missing");
    });
}
