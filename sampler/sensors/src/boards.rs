//! All that is known about particular boards. The code that reads sensors has no branch on a
//! board's name.

/// One of NVIDIA's Tegra chips.
#[derive(Debug)]
pub struct Chip {
    pub name: &'static str,
    /// The prefixes by which the device tree's `compatible` list names the chip.
    pub(crate) compatible: &'static [&'static str],
    pub compute_capability: [u32; 2],
    /// Whether the nvgpu driver runs the GPU. Otherwise the `nvidia` driver does, as on a server.
    pub has_nvgpu: bool,
    /// The metrics, without `gpuN.`, for which NVML's answer is real and the best there is. The
    /// other answers are dummies.
    pub(crate) from_nvml: &'static [&'static str],
    /// The files that may hold the memory controller's clock, in Hz.
    pub(crate) emc_clock: &'static [&'static str],
    /// The files that may hold the memory controller's busy cycles per ms.
    pub(crate) emc_busy: &'static [&'static str],
    /// The sets of rails that add up to the board's power, best first. Rails contain one another,
    /// so they must never all be added.
    pub(crate) totals: &'static [&'static [&'static str]],
    /// The rails that power monitors without labels measure.
    unlabelled_rails: &'static [UnlabelledRail],
    /// Whether over-current alarms show only in the kernel's log.
    pub(crate) logs_alarms: bool,
}

/// A power monitor that does not say which rail it measures.
#[derive(Debug)]
struct UnlabelledRail {
    monitor: &'static str,
    rail: &'static str,
}

impl Chip {
    /// The rail that the monitor of this name measures, if it is known to have no label.
    pub(crate) fn unlabelled_rail(&self, monitor: &str) -> Option<&'static str> {
        let known = self
            .unlabelled_rails
            .iter()
            .find(|known| known.monitor == monitor)?;
        Some(known.rail)
    }
}

const BPMP_EMC: &str = "sys/kernel/debug/bpmp/debug/clk/emc/rate";
const BWMGR_EMC: &str = "sys/class/devfreq/bwmgr/cur_freq";
const ACTMON: &str = "sys/kernel/actmon_avg_activity/mc_all";

/// The values that the chips up to Orin share.
const NVGPU: Chip = Chip {
    name: "",
    compatible: &[],
    compute_capability: [0, 0],
    has_nvgpu: true,
    from_nvml: &[],
    emc_clock: &[BPMP_EMC],
    emc_busy: &[ACTMON],
    totals: &[&["VDD_IN"]],
    unlabelled_rails: &[],
    logs_alarms: false,
};

/// The chips of Jetsons.
pub(crate) const CHIPS: &[Chip] = &[
    Chip {
        name: "Tegra X1",
        compatible: &["nvidia,tegra21"],
        compute_capability: [5, 3],
        emc_clock: &[
            "sys/kernel/debug/clk/emc/clk_rate",
            "sys/kernel/debug/clk/override.emc/clk_rate",
        ],
        totals: &[&["POM_5V_IN"], &["VDD_IN"]],
        logs_alarms: true,
        ..NVGPU
    },
    Chip {
        name: "Tegra X2",
        compatible: &["nvidia,tegra18"],
        compute_capability: [6, 2],
        ..NVGPU
    },
    Chip {
        name: "Xavier",
        compatible: &["nvidia,tegra19"],
        compute_capability: [7, 2],
        totals: &[&["VDD_IN"], &["GPU", "CPU", "SOC", "CV", "VDDRQ", "SYS5V"]],
        logs_alarms: true,
        ..NVGPU
    },
    Chip {
        name: "Orin",
        compatible: &["nvidia,tegra23"],
        compute_capability: [8, 7],
        emc_busy: &[ACTMON, "sys/kernel/debug/cactmon/mc_all"],
        totals: &[&["VDD_IN"], &["VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"]],
        ..NVGPU
    },
    Chip {
        name: "Thor",
        compatible: &["nvidia,tegra26"],
        compute_capability: [11, 0],
        has_nvgpu: false,
        from_nvml: &[
            "load",
            "encoder.load",
            "decoder.load",
            "process.memory",
            "process.load",
        ],
        emc_clock: &[BWMGR_EMC],
        emc_busy: &[],
        totals: &[&["VIN"], &["VDD_GPU", "VDD_CPU_SOC_MSS", "VIN_SYS_5V0"]],
        unlabelled_rails: &[UnlabelledRail {
            monitor: "ina238",
            rail: "VIN",
        }],
        logs_alarms: false,
    },
];

/// The stand-in for the chip of a Jetson that is newer than [`CHIPS`].
pub(crate) static NEWER_CHIP: Chip = Chip {
    name: "Tegra",
    compatible: &["nvidia,tegra"],
    has_nvgpu: false,
    from_nvml: &["load", "process.memory"],
    emc_clock: &[BWMGR_EMC, BPMP_EMC],
    totals: &[&["VIN"], &["VDD_IN"]],
    ..NVGPU
};

/// A Jetson module, with its part number in the device tree's `compatible` list.
struct Module {
    part: &'static str,
    name: &'static str,
}

const MODULES: &[Module] = &[
    Module {
        part: "p3448",
        name: "Jetson Nano",
    },
    Module {
        part: "p2180",
        name: "Jetson TX1",
    },
    Module {
        part: "p3310",
        name: "Jetson TX2",
    },
    Module {
        part: "p3489",
        name: "Jetson TX2",
    },
    Module {
        part: "p3636",
        name: "Jetson TX2 NX",
    },
    Module {
        part: "p2888",
        name: "Jetson AGX Xavier",
    },
    Module {
        part: "p3668",
        name: "Jetson Xavier NX",
    },
    Module {
        part: "p3701",
        name: "Jetson AGX Orin",
    },
    Module {
        part: "p3767",
        name: "Jetson Orin NX or Nano",
    },
    Module {
        part: "p3834",
        name: "Jetson Thor",
    },
];

/// The name of the module that `compatible` lists. Carrier makers rewrite the model text, but not
/// the part number.
pub(crate) fn module(compatible: &str) -> Option<&'static str> {
    let module = MODULES
        .iter()
        .find(|module| compatible.contains(module.part))?;
    Some(module.name)
}

/// JetPack's major version for a major version of Jetson Linux (L4T).
pub(crate) fn jetpack(l4t_major: u32) -> Option<u32> {
    match l4t_major {
        32 => Some(4),
        34 | 35 => Some(5),
        36 => Some(6),
        38 | 39 => Some(7),
        _ => None,
    }
}

/// The device tree's names for a GPU that the nvgpu driver runs. Other makers' boards use the first
/// too.
pub(crate) const GPU_NODES: &[&str] = &["gpu", "gp10b", "gv11b", "ga10b"];

/// Links to that GPU's folder, for when frequency scaling is off.
pub(crate) const GPU_LINKS: &[&str] = &["sys/devices/platform/gpu.0", "sys/devices/gpu.0"];

/// The frequency scaling device of a GPU that the `nvidia` driver runs.
pub(crate) const GPU_DEVFREQ: &str = "gpu-gpc-0";

/// The metric of another frequency scaling device, if that is not named as `ADDRESS.ENGINE`.
pub(crate) fn devfreq_metric(device: &str) -> Option<&'static str> {
    match device {
        "gpu-nvd-0" => Some("engine.video.clock"),
        "bwmgr" | "dmc" => Some("emc.clock"),
        _ => None,
    }
}

/// A measure of the memory controller's activity whose scale is not known.
pub(crate) const EMC_RAW_ACTIVITY: &str = "sys/kernel/debug/bpmp/debug/actmon/mc_all_avg_activity";

/// Jetson rails that feed the GPU and nothing else. NX modules and AGX Orin have none.
pub(crate) const GPU_RAILS: &[&str] = &["POM_5V_GPU", "VDD_GPU", "VDD_SYS_GPU", "GPU"];

/// Jetson rails whose voltage is the supply's, best first. On AGX modules the GPU's rail is
/// measured at the module's input.
pub(crate) const INPUT_RAILS: &[&str] = &[
    "VDD_IN",
    "POM_5V_IN",
    "VIN",
    "VDD_GPU_SOC",
    "GPU",
    "VDD_GPU",
];

/// Jetson zones that are no sensors: a constant, and an estimate for the fan.
pub(crate) const FALSE_ZONES: &[&str] = &["pmic", "pmic-die", "thermal-fan-est"];

/// Monitors of devices that a reading would wake.
pub(crate) const SLEEPING_MONITORS: &[&str] =
    &["drivetemp", "nvme", "amdgpu", "nouveau", "i915", "xe"];

/// Words in the types of cooling devices that slow something down. Others turn a fan or adjust a
/// voltage.
pub(crate) const THROTTLING_COOLERS: &[&str] = &[
    "cpufreq",
    "devfreq",
    "balanced",
    "throttle",
    "processor",
    "powerclamp",
];

/// The prefixes of the names of the engines' clocks.
pub(crate) const ENGINE_CLOCKS: &[&str] = &[
    "nvenc", "msenc", "nvdec", "nvjpg", "vic", "ofa", "dla", "pva", "ape",
];

/// The folders that hold the deep learning accelerators, which differ by release.
pub(crate) const HOST1X: &[&str] = &[
    "sys/devices/platform/host1x",
    "sys/devices/platform/13e10000.host1x",
    "sys/devices/platform/13e40000.host1x",
    "sys/devices/platform/bus@0/13e00000.host1x",
];
