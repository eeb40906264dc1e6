//! Derives from NVIDIA's many counters the few values that say what bounds a kernel.

use super::reading::{Method, OF_PEAK, Reading};

pub(super) const SM: &str = "sm.throughput";
pub(super) const MEMORY: &str = "memory.throughput";
const BYTES: &str = "memory.bytes";
const L2_HITS: &str = "l2.hits";
const L2_HIT_RATE: &str = "l2.hit_rate";
const OCCUPANCY: &str = "sm.occupancy";

pub(super) const SECTOR_BYTES: f64 = 32.0;

pub(super) const ISSUE: &str = "instruction issue";
pub(super) const L1: &str = "L1 and shared memory";
const TENSOR: &str = "tensor cores";
const FP32: &str = "FP32 pipe";
const FP64: &str = "FP64 pipe";
const INTEGER: &str = "integer pipe";
const SPECIAL: &str = "special functions";
const LOAD_AND_STORE: &str = "load and store pipe";
const DRAM: &str = "DRAM";
const SYSTEM_MEMORY: &str = "system memory";

/// The counters that are only read to derive values from, without their suffixes.
const INGREDIENTS: [&str; 8] = [
    "dram__bytes_read",
    "dram__bytes_write",
    "lts__t_sectors_aperture_sysmem",
    "lts__t_sectors_lookup_miss",
    "sm__cycles_active",
    "sm__warps_active",
    "sm__warps_active_realtime",
    L2_HITS,
];

/// A derived reading that has a column of its own.
#[derive(Clone, Copy)]
pub struct Headline {
    /// The name of the reading, which is also the column's field.
    pub name: &'static str,
    pub heading: &'static str,
}

/// The readings that have a column of their own in the table of kernels.
pub const HEADLINES: [Headline; 5] = [
    Headline {
        name: SM,
        heading: "SM",
    },
    Headline {
        name: MEMORY,
        heading: "memory",
    },
    Headline {
        name: BYTES,
        heading: "DRAM",
    },
    Headline {
        name: L2_HIT_RATE,
        heading: "L2 hit",
    },
    Headline {
        name: OCCUPANCY,
        heading: "occup.",
    },
];

/// A unit of the GPU, and the counter whose share of its peak says how busy that is.
struct Unit {
    counter: &'static str,
    name: &'static str,
}

/// The units that all of an SM's work goes through.
const WHOLE_SM_UNITS: [Unit; 4] = [
    Unit {
        counter: "sm__throughput",
        name: "SMs",
    },
    Unit {
        counter: "sm__issue_active",
        name: ISSUE,
    },
    Unit {
        counter: "sm__inst_executed",
        name: ISSUE,
    },
    Unit {
        counter: "sm__inst_executed_realtime",
        name: ISSUE,
    },
];

/// The units that only some instructions go through.
const SM_PIPES: [Unit; 8] = [
    Unit {
        counter: "sm__pipe_tensor_cycles_active",
        name: TENSOR,
    },
    Unit {
        counter: "sm__pipe_tensor_cycles_active_realtime",
        name: TENSOR,
    },
    Unit {
        counter: "sm__pipe_fma_cycles_active",
        name: FP32,
    },
    Unit {
        counter: "sm__pipe_fp64_cycles_active",
        name: FP64,
    },
    Unit {
        counter: "sm__pipe_alu_cycles_active",
        name: INTEGER,
    },
    Unit {
        counter: "sm__inst_executed_pipe_xu",
        name: SPECIAL,
    },
    Unit {
        counter: "sm__inst_executed_pipe_lsu",
        name: LOAD_AND_STORE,
    },
    Unit {
        counter: "sm__inst_executed_pipe_adu",
        name: "address pipe",
    },
];

const MEMORY_UNITS: [Unit; 7] = [
    Unit {
        counter: "dram__throughput",
        name: DRAM,
    },
    Unit {
        counter: "lts__t_sectors",
        name: "L2",
    },
    Unit {
        counter: "lts__d_sectors",
        name: "L2",
    },
    Unit {
        counter: "lts__t_tag_requests",
        name: "L2",
    },
    Unit {
        counter: "lts__xbar2lts_cycles_active",
        name: "L2",
    },
    Unit {
        counter: "lts__lts2xbar_cycles_active",
        name: "L2",
    },
    Unit {
        counter: "l1tex__data_pipe_lsu_wavefronts",
        name: L1,
    },
];

/// Whether the columns and the verdict say all that matters of the reading with this name.
pub(super) fn is_summed_up(name: &str) -> bool {
    let counter = name.split('.').next().unwrap_or_default();
    let mut units = WHOLE_SM_UNITS.iter().chain(&SM_PIPES).chain(&MEMORY_UNITS);
    units.any(|unit| unit.counter == counter)
        || INGREDIENTS
            .iter()
            .any(|&known| known == counter || known == name)
        || HEADLINES.iter().any(|headline| headline.name == name)
}

/// What it takes to turn a launch's bytes into a share of the memory's peak.
#[derive(Clone, Copy)]
pub struct Speed {
    pub mean_launch_ns: f64,
    pub peak_bytes_per_second: f64,
}

/// How busy one unit of the GPU is.
#[derive(Clone, Debug)]
pub struct UnitLoad {
    pub unit: &'static str,
    /// The load, in percent of the unit's peak.
    pub reading: Reading,
}

impl UnitLoad {
    /// The load as a share, from 0 to 1.
    pub fn share(&self) -> f64 {
        self.reading.value / 100.0
    }

    /// The unit's name in no more than 15 columns.
    pub fn short_name(&self) -> &'static str {
        match self.unit {
            ISSUE => "issue",
            L1 => "L1, shared",
            SPECIAL => "special pipe",
            LOAD_AND_STORE => "load/store pipe",
            short => short,
        }
    }
}

/// Finds the first of the `loads` that is of one of these units.
fn first_of<'a>(loads: &'a [UnitLoad], units: &[&str]) -> Option<&'a UnitLoad> {
    loads.iter().find(|load| units.contains(&load.unit))
}

/// Picks the busiest of the pipes that do arithmetic, from loads that are in order.
pub(super) fn busiest_pipe(loads: &[UnitLoad]) -> Option<&UnitLoad> {
    first_of(loads, &[TENSOR, FP32, FP64, INTEGER, SPECIAL])
}

/// Picks the load of DRAM, or of what stands for it.
pub(super) fn main_memory(loads: &[UnitLoad]) -> Option<&UnitLoad> {
    first_of(loads, &[DRAM, SYSTEM_MEMORY])
}

/// The values that are derived for a kernel. Each side of the GPU is as busy as its busiest unit.
pub struct Derived {
    pub sm: Option<UnitLoad>,
    pub memory: Option<UnitLoad>,
    /// The load of each unit whose value is reliable, with the busiest first.
    pub loads: Vec<UnitLoad>,
    others: Vec<Reading>,
}

impl Derived {
    /// Derives all that these readings allow.
    pub fn new(readings: &[Reading], speed: Option<Speed>) -> Self {
        let readings = Readings(readings);
        let dram_bytes = readings.dram_bytes();
        // A Jetson has no DRAM counters.
        let system_bytes = if dram_bytes.is_none() {
            readings.system_memory_bytes()
        } else {
            None
        };

        let mut memory_loads = readings.loads(&MEMORY_UNITS);
        if let Some(bytes) = &system_bytes
            && let Some(speed) = speed
        {
            memory_loads.extend(system_memory_load(bytes, speed));
        }
        let mut sm_loads = readings.loads(&WHOLE_SM_UNITS);
        // The tensor cores alone say nothing about the rest of an SM.
        if !sm_loads.is_empty() {
            sm_loads.extend(readings.loads(&SM_PIPES));
        }
        let others = [
            named(BYTES, dram_bytes.or(system_bytes)),
            named(L2_HITS, readings.l2_hits()),
            named(L2_HIT_RATE, readings.l2_hit_rate()),
            named(OCCUPANCY, readings.occupancy()),
        ];
        Derived {
            loads: by_unit(sm_loads.iter().chain(&memory_loads)),
            sm: busiest(SM, sm_loads),
            memory: busiest(MEMORY, memory_loads),
            others: others.into_iter().flatten().collect(),
        }
    }

    pub fn load(&self, unit: &str) -> Option<&UnitLoad> {
        first_of(&self.loads, &[unit])
    }

    pub fn tensor_cores(&self) -> Option<&UnitLoad> {
        self.load(TENSOR)
    }

    pub fn busiest_pipe(&self) -> Option<&UnitLoad> {
        busiest_pipe(&self.loads)
    }

    pub fn main_memory(&self) -> Option<&UnitLoad> {
        main_memory(&self.loads)
    }

    /// The highest load of any other unit, as a share.
    pub fn busiest_except(&self, unit: &str) -> f64 {
        let other = self.loads.iter().find(|load| load.unit != unit);
        other.map_or(0.0, UnitLoad::share)
    }

    /// The bytes that a launch moves through [`main_memory`].
    pub fn bytes(&self) -> Option<f64> {
        let reading = self.others.iter().find(|reading| reading.name == BYTES)?;
        Some(reading.value)
    }

    /// Lists all derived values.
    pub fn into_readings(self) -> impl Iterator<Item = Reading> {
        self.sm
            .into_iter()
            .chain(self.memory)
            .map(|load| load.reading)
            .chain(self.others)
    }
}

/// The readings of NVIDIA's counters for one kernel.
struct Readings<'a>(&'a [Reading]);

impl Readings<'_> {
    fn find(&self, name: &str) -> Option<Reading> {
        self.0.iter().find(|reading| reading.name == name).cloned()
    }

    fn share_of_peak(&self, counter: &str) -> Option<Reading> {
        self.0
            .iter()
            .find(|reading| reading.name.strip_suffix(OF_PEAK) == Some(counter))
            .cloned()
    }

    fn loads(&self, units: &[Unit]) -> Vec<UnitLoad> {
        units
            .iter()
            .filter_map(|unit| {
                Some(UnitLoad {
                    unit: unit.name,
                    reading: self.share_of_peak(unit.counter)?,
                })
            })
            .collect()
    }

    fn dram_bytes(&self) -> Option<Reading> {
        Some(sum(
            self.find("dram__bytes_read.sum")?,
            &self.find("dram__bytes_write.sum")?,
        ))
    }

    fn system_memory_bytes(&self) -> Option<Reading> {
        Some(scaled(
            self.find("lts__t_sectors_aperture_sysmem.sum")?,
            SECTOR_BYTES,
            "B",
        ))
    }

    fn l2_misses(&self) -> Option<Reading> {
        self.find("lts__t_sectors_lookup_miss.sum")
    }

    fn l2_hits(&self) -> Option<Reading> {
        let hits = match self.find("lts__t_sectors_lookup_hit.sum") {
            Some(hits) => hits,
            // Hits, misses and their sum take a pass each, so the default set counts the last two.
            None => sum(
                self.find("lts__t_sectors.sum")?,
                &scaled(self.l2_misses()?, -1.0, ""),
            ),
        };
        Some(Reading {
            value: hits.value.max(0.0),
            ..hits
        })
    }

    fn l2_hit_rate(&self) -> Option<Reading> {
        let hits = self.l2_hits()?;
        let all = sum(hits.clone(), &self.l2_misses()?);
        Some(Reading {
            value: 100.0 * hits.value / all.value,
            unit: "%".into(),
            ..all
        })
    }

    fn occupancy(&self) -> Option<Reading> {
        if let Some(exact) = self.find("sm__warps_active.avg.pct_of_peak_sustained_active") {
            return Some(exact);
        }
        let warps = self.share_of_peak("sm__warps_active_realtime")?;
        let active = self
            .share_of_peak("sm__cycles_active")
            .filter(Reading::is_reliable)?;
        Some(scaled(warps, 100.0 / active.value, "%"))
    }
}

fn system_memory_load(bytes: &Reading, speed: Speed) -> Option<UnitLoad> {
    // This is 1e9 times the bytes that the memory could move during a launch.
    let capacity = speed.mean_launch_ns * speed.peak_bytes_per_second;
    if capacity > 0.0 {
        Some(UnitLoad {
            unit: SYSTEM_MEMORY,
            reading: scaled(bytes.clone(), 1e11 / capacity, "%"),
        })
    } else {
        None
    }
}

/// Keeps the highest reliable load of each unit, and puts the busiest unit first.
fn by_unit<'a>(loads: impl Iterator<Item = &'a UnitLoad>) -> Vec<UnitLoad> {
    let mut ranked: Vec<_> = loads.filter(|load| load.reading.is_reliable()).collect();
    ranked.sort_by(|a, b| b.reading.value.total_cmp(&a.reading.value));
    let mut highest = Vec::<UnitLoad>::new();
    for load in ranked {
        if highest.iter().all(|known| known.unit != load.unit) {
            highest.push(load.clone());
        }
    }
    highest
}

/// Picks the highest load and gives it this name. Its error grows to cover any other unit that
/// could be higher.
fn busiest(name: &str, loads: Vec<UnitLoad>) -> Option<UnitLoad> {
    let upper_bound = loads
        .iter()
        .map(|load| load.reading.upper_bound())
        .fold(0.0, f64::max);
    let UnitLoad { unit, reading } = loads
        .into_iter()
        .max_by(|a, b| a.reading.value.total_cmp(&b.reading.value))?;
    let error = reading.error.map(|_| upper_bound - reading.value);
    Some(UnitLoad {
        unit,
        reading: named(name, Some(Reading { error, ..reading }))?,
    })
}

/// Gives a derived reading its name, or drops it if it is not finite.
fn named(name: &str, reading: Option<Reading>) -> Option<Reading> {
    let reading = reading.filter(|reading| reading.value.is_finite())?;
    Some(Reading {
        name: name.into(),
        ..reading
    })
}

fn sum(a: Reading, b: &Reading) -> Reading {
    let method = if b.method == Method::Cold {
        b.method
    } else {
        a.method
    };
    Reading {
        value: a.value + b.value,
        error: a.error.zip(b.error).map(|(a, b)| a + b),
        method,
        ..a
    }
}

fn scaled(reading: Reading, factor: f64, unit: &str) -> Reading {
    Reading {
        value: reading.value * factor,
        error: reading.error.map(|error| error * factor),
        unit: unit.into(),
        ..reading
    }
}
