//! All that is known about particular boards. The code that reads sensors has no branch on a board's name.

/// One of NVIDIA's Tegra chips.
#[derive(Debug)]
pub struct Chip {
    pub name: &'static str,
    /// Entries of the device tree's `compatible` list start with one of these.
    pub(crate) compatible: &'static [&'static str],
    pub compute_capability: [u32; 2],
    /// Whether the nvgpu driver runs its GPU. Otherwise the `nvidia` driver does, as on a server.
    pub has_nvgpu: bool,
    /// The metrics, without `gpuN.`, for which NVML's answer is real and the best there is. The rest are dummies.
    pub(crate) from_nvml: &'static [&'static str],
    /// Where the memory controller's clock may be, in Hz.
    pub(crate) emc_clock: &'static [&'static str],
    /// Where its busy cycles per ms may be.
    pub(crate) emc_busy: &'static [&'static str],
    /// The rails that add up to the board's power, best first. Rails contain one another, so never add them all.
    pub(crate) totals: &'static [&'static [&'static str]],
    /// The rail that a power monitor without labels measures, by the monitor's name.
    pub(crate) unlabelled_rails: &'static [(&'static str, &'static str)],
    /// Whether over-current alarms show only in the kernel's log.
    pub(crate) logs_alarms: bool,
}

const BPMP_EMC: &str = "sys/kernel/debug/bpmp/debug/clk/emc/rate";
const BWMGR_EMC: &str = "sys/class/devfreq/bwmgr/cur_freq";
const ACTMON: &str = "sys/kernel/actmon_avg_activity/mc_all";

/// What the chips up to Orin share.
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
        emc_clock: &["sys/kernel/debug/clk/emc/clk_rate", "sys/kernel/debug/clk/override.emc/clk_rate"],
        totals: &[&["POM_5V_IN"], &["VDD_IN"]],
        logs_alarms: true,
        ..NVGPU
    },
    Chip { name: "Tegra X2", compatible: &["nvidia,tegra18"], compute_capability: [6, 2], ..NVGPU },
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
        from_nvml: &["load", "encoder.load", "decoder.load", "process.memory", "process.load"],
        emc_clock: &[BWMGR_EMC],
        emc_busy: &[],
        totals: &[&["VIN"], &["VDD_GPU", "VDD_CPU_SOC_MSS", "VIN_SYS_5V0"]],
        unlabelled_rails: &[("ina238", "VIN")],
        logs_alarms: false,
    },
];

/// Stands for the chip of a Jetson that is newer than [`CHIPS`].
pub(crate) static NEWER_CHIP: Chip = Chip {
    name: "Tegra",
    compatible: &["nvidia,tegra"],
    has_nvgpu: false,
    from_nvml: &["load", "process.memory"],
    emc_clock: &[BWMGR_EMC, BPMP_EMC],
    totals: &[&["VIN"], &["VDD_IN"]],
    ..NVGPU
};

/// Modules by the part number in `compatible`. Carrier makers rewrite the model text, but not this.
pub(crate) const MODULES: &[(&str, &str)] = &[
    ("p3448", "Jetson Nano"),
    ("p2180", "Jetson TX1"),
    ("p3310", "Jetson TX2"),
    ("p3489", "Jetson TX2"),
    ("p3636", "Jetson TX2 NX"),
    ("p2888", "Jetson AGX Xavier"),
    ("p3668", "Jetson Xavier NX"),
    ("p3701", "Jetson AGX Orin"),
    ("p3767", "Jetson Orin NX or Nano"),
    ("p3834", "Jetson Thor"),
];

/// JetPack's major version by that of Jetson Linux (L4T).
pub(crate) const JETPACKS: &[(u32, u32)] = &[(32, 4), (34, 5), (35, 5), (36, 6), (38, 7), (39, 7)];

/// The device tree's names for a GPU that the nvgpu driver runs. Other makers' boards use the first too.
pub(crate) const GPU_NODES: &[&str] = &["gpu", "gp10b", "gv11b", "ga10b"];

/// Links to that GPU's folder, for when frequency scaling is off.
pub(crate) const GPU_LINKS: &[&str] = &["sys/devices/platform/gpu.0", "sys/devices/gpu.0"];

/// The frequency scaling device of a GPU that the `nvidia` driver runs.
pub(crate) const GPU_DEVFREQ: &str = "gpu-gpc-0";

/// Metrics of the other frequency scaling devices that are not named as `ADDRESS.ENGINE`.
pub(crate) const DEVFREQ_CLOCKS: &[(&str, &str)] =
    &[("gpu-nvd-0", "engine.video.clock"), ("bwmgr", "emc.clock"), ("dmc", "emc.clock")];

/// A measure of the memory controller's activity whose scale is not known.
pub(crate) const EMC_RAW_ACTIVITY: &str = "sys/kernel/debug/bpmp/debug/actmon/mc_all_avg_activity";

/// Jetson rails that feed the GPU and nothing else. NX modules and AGX Orin have none.
pub(crate) const GPU_RAILS: &[&str] = &["POM_5V_GPU", "VDD_GPU", "VDD_SYS_GPU", "GPU"];

/// Jetson rails whose voltage is the supply's, best first. On AGX modules the GPU's rail is measured at the module's input.
pub(crate) const INPUT_RAILS: &[&str] = &["VDD_IN", "POM_5V_IN", "VIN", "VDD_GPU_SOC", "GPU", "VDD_GPU"];

/// Jetson zones that are no sensors: a constant, and an estimate for the fan.
pub(crate) const FALSE_ZONES: &[&str] = &["pmic", "pmic-die", "thermal-fan-est"];

/// Monitors of devices that a reading would wake.
pub(crate) const SLEEPERS: &[&str] = &["drivetemp", "nvme", "amdgpu", "nouveau", "i915", "xe"];

/// Words in the types of cooling devices that slow something down. Others turn a fan or adjust a voltage.
pub(crate) const THROTTLES: &[&str] = &["cpufreq", "devfreq", "balanced", "throttle", "processor", "powerclamp"];

/// How the names of the engines' clocks start.
pub(crate) const ENGINE_CLOCKS: &[&str] = &["nvenc", "msenc", "nvdec", "nvjpg", "vic", "ofa", "dla", "pva", "ape"];

/// Where the deep learning accelerators' folders are, by release.
pub(crate) const HOST1X: &[&str] = &[
    "sys/devices/platform/host1x",
    "sys/devices/platform/13e10000.host1x",
    "sys/devices/platform/13e40000.host1x",
    "sys/devices/platform/bus@0/13e00000.host1x",
];
