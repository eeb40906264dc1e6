//! The load and clock of each core. Cores go offline, also in the middle of the list, so they are
//! keyed by number.

use std::collections::BTreeMap;
use std::time::Duration;

use super::machine::Machine;
use crate::reading::{ReadError, Reading};
use crate::sensor::{Poll, SLOW, Sensor};
use crate::series::{Series, Unit};
use crate::sys_path::{Attribute, Numbered, SysPath};

/// The shortest interval for loads. The kernel counts in ticks of 10 ms.
const MIN_LOAD_PERIOD: Duration = Duration::from_millis(50);

/// Each clock is a file, so the more cores there are, the less often they are read.
const CLOCK_PERIOD_PER_CORE: Duration = Duration::from_millis(40);

pub fn find(machine: &Machine) -> Vec<Sensor> {
    let cores = machine.root.join("sys/devices/system/cpu");
    vec![
        loads(&machine.root.join("proc/stat")),
        online_cores(&cores.join("online")),
        clocks(&cores),
    ]
}

fn online_cores(list: &SysPath) -> Sensor {
    let series = Series::new("cpu.online", Unit::NUMBER, list.display());
    let mut list = list.attribute();
    let sensor = Sensor::single(series, move || {
        count_listed(list.text()?).ok_or(ReadError::Failed)
    });
    sensor.at_most_every(SLOW)
}

/// Counts the numbers in a list such as `0,3-5`.
fn count_listed(list: &str) -> Option<i64> {
    let mut count = 0;
    for range in list.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let first: u32 = first.parse().ok()?;
        let last: u32 = last.parse().ok()?;
        count += i64::from(last) - i64::from(first) + 1;
    }
    Some(count)
}

struct CoreClock {
    series: Series,
    kilohertz: Attribute,
    online: Attribute,
}

impl CoreClock {
    fn new(core: &Numbered) -> Self {
        let file = core.path.join("cpufreq/scaling_cur_freq");
        CoreClock {
            series: Series::new(
                format!("cpu{}.clock", core.number),
                Unit::MEGAHERTZ,
                file.display(),
            ),
            kilohertz: file.attribute().reopened(),
            online: core.path.join("online").attribute().reopened(),
        }
    }

    fn read(&mut self) -> Reading {
        let kilohertz = self.kilohertz.integer()?;
        // A core that is off can still show the clock of its cluster.
        if self.online.text() == Ok("0") {
            return Err(ReadError::Failed);
        }
        Ok(kilohertz / 1000)
    }
}

fn clocks(cores: &SysPath) -> Sensor {
    let mut clocks: Vec<CoreClock> = cores
        .numbered("cpu", "")
        .iter()
        .map(CoreClock::new)
        .collect();
    let period = CLOCK_PERIOD_PER_CORE * clocks.len() as u32;
    let sensor = Sensor::new("the CPU clocks", move |poll| {
        for clock in &mut clocks {
            let reading = clock.read();
            poll.record(&clock.series, reading);
        }
    });
    sensor.at_most_every(period)
}

/// The time that a core has counted since boot.
#[derive(Clone, Copy, Default)]
struct Ticks {
    busy: u64,
    all: u64,
}

impl Ticks {
    /// Parses a line of `/proc/stat` after its name.
    fn parse(fields: &str) -> Option<Ticks> {
        const IDLE_AND_IOWAIT: [usize; 2] = [3, 4];

        let mut ticks = Ticks::default();
        // The fields after the eighth are guests' time, which the first two include.
        for (index, field) in fields.split_ascii_whitespace().take(8).enumerate() {
            let count: u64 = field.parse().ok()?;
            ticks.all = ticks.all.checked_add(count)?;
            if !IDLE_AND_IOWAIT.contains(&index) {
                ticks.busy += count;
            }
        }
        Some(ticks)
    }

    /// The load since `earlier`, in thousandths, unless no time has been counted.
    fn load_since(self, earlier: Ticks) -> Option<i64> {
        // Counts run backwards when a core goes offline, and iowait does so at any time.
        let all = self.all.saturating_sub(earlier.all);
        let busy = self.busy.saturating_sub(earlier.busy);
        let load = busy.saturating_mul(1000).checked_div(all)?;
        Some(load.min(1000) as i64)
    }
}

struct CoreLoad {
    series: Series,
    /// The ticks at the last reading. They are forgotten while the core is offline.
    ticks: Option<Ticks>,
    /// Whether the reading under way has had a line for the core.
    is_listed: bool,
}

/// The loads of all cores, from one file.
struct Loads {
    stat: Attribute,
    source: String,
    /// The cores by number. The line of all cores together has none.
    cores: BTreeMap<Option<u32>, CoreLoad>,
}

impl Loads {
    fn read(&mut self, poll: &mut Poll) {
        let text = self.stat.text().unwrap_or_default();
        for (number, fields) in text
            .lines()
            .map_while(|line| line.strip_prefix("cpu")?.split_once(' '))
        {
            let Some(ticks) = Ticks::parse(fields) else {
                continue;
            };
            let core = self
                .cores
                .entry(number.parse().ok())
                .or_insert_with(|| CoreLoad {
                    series: Series::new(format!("cpu{number}.load"), Unit::PER_MILLE, &self.source),
                    ticks: None,
                    is_listed: false,
                });
            if let Some(load) = core.ticks.and_then(|earlier| ticks.load_since(earlier)) {
                poll.record(&core.series, Ok(load));
            }
            core.ticks = Some(ticks);
            core.is_listed = true;
        }

        for core in self.cores.values_mut() {
            if !core.is_listed && core.ticks.is_some() {
                core.ticks = None;
                poll.record(&core.series, Err(ReadError::Failed));
            }
            core.is_listed = false;
        }
    }
}

fn loads(stat: &SysPath) -> Sensor {
    let mut loads = Loads {
        stat: stat.attribute(),
        source: stat.display(),
        cores: BTreeMap::new(),
    };
    Sensor::new("cpu.load", move |poll| loads.read(poll)).at_most_every(MIN_LOAD_PERIOD)
}
