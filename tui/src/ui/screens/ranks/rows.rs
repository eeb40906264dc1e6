//! Decides which rows the screen of ranks has.

use analysis::ranks::{Comparison, Rank, Ranks};
use analysis::session::Recording;
use trace::Lane;
use wire::DeviceId;

use crate::ui::recordings::Recordings;

/// One GPU of one recording.
pub struct GpuRow<'a> {
    /// The recording's index.
    pub index: usize,
    pub recording: &'a Recording,
    pub device: DeviceId,
    pub label: String,
    /// The rank that works on it, with those that it is compared with, once that is known.
    pub rank: Option<(&'a Comparison, &'a Rank)>,
    /// Whether it is the first of its host.
    pub begins_host: bool,
}

/// Lists the GPUs that work, in order of host and rank. A GPU that the ranks of one recording share
/// comes once for each.
pub fn all<'a>(recordings: &'a Recordings, ranks: Option<&'a Ranks>) -> Vec<GpuRow<'a>> {
    let comparisons = ranks.into_iter().flat_map(|ranks| &ranks.comparisons);
    let compared: Vec<(&Comparison, &Rank)> = comparisons
        .flat_map(|comparison| comparison.ranks.iter().map(move |rank| (comparison, rank)))
        .collect();

    let mut rows: Vec<GpuRow<'a>> = Vec::new();
    for (index, recording) in recordings.all.iter().enumerate() {
        let row = |device, label, rank| GpuRow {
            index,
            recording,
            device,
            label,
            rank,
            begins_host: false,
        };
        let mut own = Vec::new();
        for &(comparison, rank) in &compared {
            if rank.peer.recording.position == recording.position
                && let Some(device) = rank.device
            {
                own.push(row(
                    device,
                    rank.peer.label.clone(),
                    Some((comparison, rank)),
                ));
            }
        }

        let devices = devices_of(recording);
        for &device in &devices {
            if own.iter().all(|row| row.device != device) {
                let label = match devices.len() {
                    1 => recording.label(),
                    _ => format!("GPU {device} {}", recording.label()),
                };
                own.push(row(device, label, None));
            }
        }
        if own.is_empty() {
            // Nothing has been painted yet, or there is no work. The cells will say which.
            own.push(row(DeviceId(0), recording.label(), None));
        }

        let last_host = rows.last().map(|last| last.recording.host());
        own[0].begins_host = last_host != Some(recording.host());
        rows.append(&mut own);
    }
    rows
}

/// The GPUs on which work of a recording has been seen so far.
pub fn devices_of(recording: &Recording) -> Vec<DeviceId> {
    let lanes = recording.view.lanes().into_iter();
    lanes
        .filter_map(|lane| match lane {
            Lane::Device(device) => Some(device),
            _ => None,
        })
        .collect()
}
