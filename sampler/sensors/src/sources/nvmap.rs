//! The RAM that each process holds for the GPU, on a Jetson up to Orin.

use std::collections::BTreeMap;

use super::machine::Machine;
use super::memory::GPU_SHARE;
use crate::reading::{ReadError, Reading};
use crate::sensor::{SLOW, Sensor};
use crate::series::{Series, Unit};

pub fn find(machine: &Machine) -> Vec<Sensor> {
    if machine
        .chip
        .is_none_or(|chip| chip.from_nvml.contains(&"process.memory"))
    {
        return Vec::new();
    }
    let clients = machine.root.join("sys/kernel/debug/nvmap/iovmm/clients");
    let per_process = Series::new("gpu0.process.memory", Unit::BYTES, clients.display()).per_pid();
    let total = Series::new("gpu0.memory.used", Unit::BYTES, clients.display());
    let meminfo = machine.root.join("proc/meminfo").text();
    let meminfo_has_total = meminfo.is_some_and(|text| text.contains(GPU_SHARE));

    let mut file = clients.attribute().reopened();
    let sensor = Sensor::new("gpu0.process.memory", move |poll| {
        let table = file.text();
        poll.record_per_pid(&per_process, table.map(bytes_by_pid));
        if !meminfo_has_total {
            poll.record(&total, table.and_then(total_bytes));
        }
    });
    vec![sensor.at_most_every(SLOW)]
}

/// Adds up the rows of each process, which can have several.
fn bytes_by_pid(table: &str) -> BTreeMap<u32, i64> {
    let mut sums = BTreeMap::<u32, i64>::new();
    for row in table.lines() {
        // The kernel's own rows have pid 0.
        if let Some(pid) = pid_of(row)
            && pid != 0
            && let Some(bytes) = bytes_of(row)
        {
            let sum = sums.entry(pid).or_default();
            *sum = sum.saturating_add(bytes);
        }
    }
    sums
}

fn total_bytes(table: &str) -> Reading {
    let row = table.lines().last().filter(|row| row.starts_with("total"));
    row.and_then(bytes_of).ok_or(ReadError::Failed)
}

/// The pid in a row. Rows are parsed from the right, since names hold spaces.
fn pid_of(row: &str) -> Option<u32> {
    row.split_whitespace().nth_back(1)?.parse().ok()
}

fn bytes_of(row: &str) -> Option<i64> {
    let size = row.split_whitespace().next_back()?;
    let kibibytes: i64 = size.strip_suffix('K')?.parse().ok()?;
    kibibytes.checked_mul(1024)
}
