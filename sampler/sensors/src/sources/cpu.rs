//! Load and clock of each core. Cores go offline, also in the middle of the list, so they are keyed by number.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Machine;
use crate::sensor::{Missing, SLOW, Sensor, Series, Turn, Unit};
use crate::sysroot::Sysroot;

/// The kernel counts in steps of 10 ms.
const MIN_LOAD_PERIOD: Duration = Duration::from_millis(50);
/// Each clock is a file, so the more cores there are, the less often they are read.
const CLOCK_PERIOD_PER_CORE: Duration = Duration::from_millis(40);

pub fn find(Machine { root, .. }: &Machine) -> Vec<Sensor> {
    let cores = root.join("sys/devices/system/cpu");
    let online = cores.join("online");
    let (mut list, series) = (online.attribute(), Series::new("cpu.online", Unit::NUMBER, online.shown()));
    let online = Sensor::single(series, move || count(list.text()?).ok_or(Missing::Failed));
    vec![load(&root.join("proc/stat")), online.at_most_every(SLOW), clocks(cores)]
}

/// How many numbers a list such as `0,3-5` holds.
fn count(list: &str) -> Option<i64> {
    let length = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(i64::from(last.parse::<u32>().ok()?) - i64::from(first.parse::<u32>().ok()?) + 1)
    };
    list.split(',').map(length).sum()
}

fn clocks(folder: Sysroot) -> Sensor {
    let cores = folder.numbered("cpu", "");
    let period = CLOCK_PERIOD_PER_CORE * cores.len() as u32;
    let clock = |(number, core): (u32, Sysroot)| {
        let file = core.join("cpufreq/scaling_cur_freq");
        let series = Series::new(format!("cpu{number}.clock"), Unit::MEGAHERTZ, file.shown());
        (series, file.attribute().reopened(), core.join("online").attribute().reopened())
    };
    let mut clocks: Vec<_> = cores.into_iter().map(clock).collect();
    let read = move |turn: &mut Turn| {
        for (series, kilohertz, online) in &mut clocks {
            // A core that is off can still show the clock of its cluster.
            let reading = kilohertz.integer().and_then(|kilohertz| match online.text() {
                Ok("0") => Err(Missing::Failed),
                _ => Ok(kilohertz / 1000),
            });
            turn.put(series, reading);
        }
    };
    Sensor::new("the CPU clocks", read).at_most_every(period)
}

struct Core {
    series: Series,
    /// Busy and all ticks at the last reading. Forgotten while the core is offline.
    ticks: Option<(u64, u64)>,
    is_listed: bool,
}

fn load(stat: &Sysroot) -> Sensor {
    let (mut file, source) = (stat.attribute(), stat.shown());
    // The line of all cores together has no number.
    let mut cores = BTreeMap::<Option<u32>, Core>::new();
    let read = move |turn: &mut Turn| {
        let lines = file.text().unwrap_or_default().lines().map_while(|line| line.strip_prefix("cpu")?.split_once(' '));
        for (number, fields) in lines {
            let Some((busy, all)) = ticks(fields) else { continue };
            let core = cores.entry(number.parse().ok()).or_insert_with(|| {
                let series = Series::new(format!("cpu{number}.load"), Unit::PER_MILLE, &source);
                Core { series, ticks: None, is_listed: false }
            });
            core.is_listed = true;
            // Counts run backwards when a core goes offline, and iowait does so at any time.
            if let Some((busy_before, all_before)) = core.ticks.replace((busy, all))
                && all > all_before
            {
                let share = busy.saturating_sub(busy_before).saturating_mul(1000) / (all - all_before);
                turn.put(&core.series, Ok(share.min(1000) as i64));
            }
        }
        for core in cores.values_mut() {
            if !std::mem::take(&mut core.is_listed) && core.ticks.take().is_some() {
                turn.put(&core.series, Err(Missing::Failed));
            }
        }
    };
    Sensor::new("cpu.load", read).at_most_every(MIN_LOAD_PERIOD)
}

/// Busy and all ticks. The fields after the eighth are guests' time, which the first two include.
fn ticks(fields: &str) -> Option<(u64, u64)> {
    const IDLE_AND_IOWAIT: [usize; 2] = [3, 4];
    fields.split_ascii_whitespace().take(8).enumerate().try_fold((0_u64, 0_u64), |(busy, all), (index, field)| {
        let ticks: u64 = field.parse().ok()?;
        Some((busy.checked_add(if IDLE_AND_IOWAIT.contains(&index) { 0 } else { ticks })?, all.checked_add(ticks)?))
    })
}
