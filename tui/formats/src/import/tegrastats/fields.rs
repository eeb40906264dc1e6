//! The fields of one line of tegrastats, from JetPack 3 on. Every field is optional, and new ones
//! keep appearing.

use std::iter::Peekable;

use wire::Event;

use super::values::{
    self, Activity, BYTES, COUNT, DEGREES, MEGAHERTZ, PERCENT, Unit, WATTS, Words, is_value,
};

/// The names of a board's engines, without the number that may follow.
const ENGINES: [&str; 16] = [
    "NVENC", "MSENC", "NVDEC", "NVJPG", "VIC", "OFA", "NVDLA", "DLA", "PVA", "APE", "SE", "VDE",
    "AVP", "ADSP", "NVCSI", "GR3D_PCI",
];

/// The rails that add up to a board's power, best first. Rails contain one another, so they are
/// never all added.
const TOTAL_RAILS: [&[&str]; 6] = [
    &["VDD_IN"],
    &["POM_5V_IN"],
    &["VIN"],
    &["GPU", "CPU", "SOC", "CV", "VDDRQ", "SYS5V"],
    &["VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"],
    THOR_MODULE,
];

/// The rails of a Thor module, without its carrier board.
const THOR_MODULE: &[&str] = &["VDD_GPU", "VDD_CPU_SOC_MSS", "VIN_SYS_5V0"];

/// Rails that feed the GPU and nothing else.
const GPU_RAILS: [&str; 4] = ["POM_5V_GPU", "VDD_GPU", "VDD_SYS_GPU", "GPU"];

/// A temperature of this or less is no reading: a block that is powered down reads -256 C.
const MIN_MILLIDEGREES: i64 = -100_000;

/// What boards report for their power management chip in place of a temperature.
const CONSTANT_PMIC_MILLIDEGREES: [i64; 2] = [50_000, 100_000];

/// What the reader of a log should know about a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Caveat {
    EmcWithoutRoot,
    ConstantPmic,
    NoGpuLoad,
    ModulePowerOnly,
    NoTotal,
}

impl Caveat {
    pub fn text(self) -> &'static str {
        match self {
            Self::EmcWithoutRoot => {
                "emc.load is missing: without root, tegrastats prints 0% whatever it is. \
                 Run `sudo tegrastats`."
            }
            Self::ConstantPmic => {
                "temp.pmic is missing: the board reports a constant there, not a temperature."
            }
            Self::NoGpuLoad => {
                "gpu0.load is missing: tegrastats prints none on this board. `sampler` reads it."
            }
            Self::ModulePowerOnly => {
                "power.total is the module's alone: the log has no VIN rail, \
                 which adds the carrier."
            }
            Self::NoTotal => {
                "power.total is missing: these are not the rails of a known board, \
                 and rails may overlap."
            }
        }
    }
}

/// The value of one metric in a line.
#[derive(Debug)]
pub struct Reading {
    /// The name of the metric.
    pub name: String,
    pub unit: Unit,
    /// The value with the unit's decimals, or [`Event::NO_READING`].
    pub value: i64,
    /// The fields that the value was read from.
    pub source: String,
}

/// All that one line says.
///
/// Each `read_*` method adds the readings of one field, and returns `None` if it cannot read the
/// field to its end.
#[derive(Debug, Default)]
pub struct Fields {
    pub readings: Vec<Reading>,
    /// The names of the fields that could not be read.
    pub unknown: Vec<String>,
    pub caveats: Vec<Caveat>,
    /// The name of the field that is being read.
    current_field: String,
}

impl Fields {
    /// Reads a line from its first field, `RAM`, on.
    pub fn parse(text: &str) -> Self {
        let mut fields = Fields::default();
        let mut words = Words::new(text).peekable();
        while let Some(word) = words.next() {
            let name = word.split_once('@').map_or(word, |(name, _)| name);
            name.clone_into(&mut fields.current_field);
            let outcome = match word.split_once('@') {
                Some((_, temperature)) => fields.read_temperature(name, temperature),
                None => fields.read_field(name, &mut words),
            };
            if outcome.is_none() {
                fields.unknown.push(name.to_owned());
                while words.next_if(|word| is_value(word)).is_some() {}
            }
        }
        fields.add_total_power();
        fields
    }

    /// Reads a field whose value is in the words that follow its name.
    fn read_field(&mut self, name: &str, words: &mut Peekable<Words>) -> Option<()> {
        if name == "MTS" {
            return self.read_mts(words);
        }
        let value = words.next_if(|word| is_value(word))?;
        match name.strip_suffix("_FREQ").unwrap_or(name) {
            "RAM" | "SWAP" | "IRAM" => {
                let detail = words.next_if(|word| word.starts_with('('));
                self.read_memory(&name.to_ascii_lowercase(), value, detail)?;
            }
            "CPU" | "cpu" if value.starts_with('[') => self.read_cpus(value)?,
            _ if value.contains('/') => self.read_rail(name, value)?,
            "EMC" => self.add_memory_controller(Activity::parse(value)?),
            "GR3D" => self.add_gpu(Activity::parse(value)?),
            // This is the second half of the same GPU.
            "GR3D2" => self.add_activity("gpu0.gpc1", Activity::parse(value)?),
            engine if ENGINES.contains(&engine.trim_end_matches(|c: char| c.is_ascii_digit())) => {
                let prefix = format!("engine.{}", engine.to_ascii_lowercase());
                self.add_activity(&prefix, Activity::parse(value)?);
            }
            _ => return None,
        }
        Some(())
    }

    /// Reads the `fg 0% bg 7%` that follows `MTS`.
    fn read_mts(&mut self, words: &mut Peekable<Words>) -> Option<()> {
        while let Some(part) = words.next_if(|word| matches!(*word, "fg" | "bg")) {
            let load = values::percent(words.next()?)?;
            self.add(format!("engine.mts.{part}.load"), PERCENT, Some(load));
        }
        Some(())
    }

    /// Reads `1501/3956MB`, and a detail such as `(lfb 332x4MB)`, `(lfb 252kB)` or `(cached 6MB)`.
    fn read_memory(&mut self, name: &str, value: &str, detail: Option<&str>) -> Option<()> {
        let (used, total) = value.split_once('/')?;
        let used = values::bytes_in_unit_of(used, total)?;
        let total = values::bytes(total)?;
        self.add(format!("{name}.used"), BYTES, Some(used));
        self.add(format!("{name}.total"), BYTES, Some(total));

        let Some(detail) = detail else {
            return Some(());
        };
        match detail
            .strip_prefix('(')?
            .strip_suffix(')')?
            .split_once(' ')?
        {
            ("cached", size) => {
                self.add(format!("{name}.cached"), BYTES, Some(values::bytes(size)?))
            }
            ("lfb", blocks) => self.read_largest_free_blocks(name, blocks)?,
            _ => return None,
        }
        Some(())
    }

    /// Reads `332x4MB`, or a size without a count.
    fn read_largest_free_blocks(&mut self, name: &str, blocks: &str) -> Option<()> {
        let count_and_size = blocks.split_once('x');
        let size = count_and_size.map_or(blocks, |(_, size)| size);
        self.add(
            format!("{name}.largest_free_block"),
            BYTES,
            Some(values::bytes(size)?),
        );
        if let Some((count, _)) = count_and_size {
            self.add(
                format!("{name}.largest_free_blocks"),
                COUNT,
                Some(values::integer(count)?),
            );
        }
        Some(())
    }

    /// Reads `[16%@1479,off]`, or the `[16%,off]@1479` of old releases.
    fn read_cpus(&mut self, value: &str) -> Option<()> {
        let (list, after) = value.strip_prefix('[')?.split_once(']')?;
        let shared_clock = after.strip_prefix('@').and_then(values::integer);
        let cores: Vec<Activity> = list
            .split(',')
            .map(|core| Activity::parse(core.trim()))
            .collect::<Option<_>>()?;

        let online_loads: Vec<i64> = cores
            .iter()
            .filter_map(|core| core.loads.first().copied())
            .collect();
        self.add("cpu.load".into(), PERCENT, values::mean(&online_loads));
        self.add("cpu.online".into(), COUNT, Some(online_loads.len() as i64));
        for (index, core) in cores.iter().enumerate() {
            let load = core.loads.first().copied();
            let mut clock = core.clocks.first().copied();
            if load.is_some() && clock.is_none() {
                clock = shared_clock;
            }
            self.add(format!("cpu{index}.load"), PERCENT, load);
            self.add(format!("cpu{index}.clock"), MEGAHERTZ, clock);
        }
        Some(())
    }

    /// Reads `44.5C`, which the highest temperature so far may follow after a slash.
    fn read_temperature(&mut self, zone: &str, value: &str) -> Option<()> {
        let millidegrees = values::in_unit(value.split('/').next()?, DEGREES)?;
        let zone = zone.to_ascii_lowercase();
        let is_constant = zone == "pmic" && CONSTANT_PMIC_MILLIDEGREES.contains(&millidegrees);
        if is_constant {
            self.caveats.push(Caveat::ConstantPmic);
        }

        let reading = if millidegrees > MIN_MILLIDEGREES && !is_constant {
            Some(millidegrees)
        } else {
            None
        };
        self.add(format!("temp.{zone}"), DEGREES, reading);
        if zone == "gpu" {
            self.add("gpu0.temp".into(), DEGREES, reading);
        }
        Some(())
    }

    /// Reads a rail's milliwatts. Their average and highest since tegrastats started come after
    /// slashes, and are left out because they follow from the samples.
    fn read_rail(&mut self, rail: &str, value: &str) -> Option<()> {
        let parts = value
            .split('/')
            .map(|part| values::integer(part.strip_suffix("mW").unwrap_or(part)));
        let milliwatts = *parts.collect::<Option<Vec<_>>>()?.first()?;
        // A channel that is not connected has this name.
        if rail != "NC" {
            self.add(format!("power.{rail}"), WATTS, Some(milliwatts));
        }
        if GPU_RAILS.contains(&rail) {
            self.add("gpu0.power".into(), WATTS, Some(milliwatts));
        }
        Some(())
    }

    fn add_memory_controller(&mut self, mut activity: Activity) {
        if activity.clocks.is_empty() && activity.loads == [0] {
            self.caveats.push(Caveat::EmcWithoutRoot);
            activity.loads.clear();
        }
        self.add_activity("emc", activity);
    }

    fn add_gpu(&mut self, activity: Activity) {
        if activity.loads.is_empty() && !activity.clocks.is_empty() {
            self.caveats.push(Caveat::NoGpuLoad);
        }
        if activity.clocks.len() > 1 {
            for (index, &clock) in activity.clocks.iter().enumerate() {
                self.add(format!("gpu0.gpc{index}.clock"), MEGAHERTZ, Some(clock));
            }
        }
        self.add_activity("gpu0", activity);
    }

    /// Adds a unit's mean load and highest clock, as far as the line has them. A unit that is off
    /// gets a clock without a reading.
    fn add_activity(&mut self, prefix: &str, activity: Activity) {
        let Activity { loads, clocks } = activity;
        if !loads.is_empty() {
            self.add(format!("{prefix}.load"), PERCENT, values::mean(&loads));
        }
        if !clocks.is_empty() || loads.is_empty() {
            self.add(
                format!("{prefix}.clock"),
                MEGAHERTZ,
                clocks.into_iter().max(),
            );
        }
    }

    /// Adds up the first set of [`TOTAL_RAILS`] that the line has whole.
    fn add_total_power(&mut self) {
        for rails in TOTAL_RAILS {
            let Some(total) = self.sum_of_rails(rails) else {
                continue;
            };
            if rails == THOR_MODULE {
                self.caveats.push(Caveat::ModulePowerOnly);
            }
            self.current_field = rails.join(" + ");
            self.add("power.total".into(), WATTS, Some(total));
            return;
        }
        if self.readings.iter().any(|reading| reading.rail().is_some()) {
            self.caveats.push(Caveat::NoTotal);
        }
    }

    fn sum_of_rails(&self, rails: &[&str]) -> Option<i64> {
        let mut sum = 0i64;
        for &rail in rails {
            let reading = self
                .readings
                .iter()
                .find(|reading| reading.rail() == Some(rail))?;
            sum = sum.checked_add(reading.value)?;
        }
        Some(sum)
    }

    fn add(&mut self, name: String, unit: Unit, value: Option<i64>) {
        let source = format!("tegrastats {}", self.current_field);
        self.readings.push(Reading {
            name,
            unit,
            value: value.unwrap_or(Event::NO_READING),
            source,
        });
    }
}

impl Reading {
    /// The name of the rail, if this is a rail's power.
    fn rail(&self) -> Option<&str> {
        self.name.strip_prefix("power.")
    }
}
