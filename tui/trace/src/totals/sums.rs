//! Adds slices up, and sums to sums.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use wire::DeviceId;

use super::paging::Paging;
use crate::idle::blame::Blame;
use crate::idle::sums::DeviceTotals;
use crate::slice::Slice;
use crate::store::facts::Facts;
use crate::store::names::Names;
use crate::sums::merge::Merge;
use crate::tracks::TrackSums;
use crate::tracks::range_index::Attribution;
use crate::tracks::track::SumContext;

/// The sums of a span, before the gaps at its edges are settled.
///
/// The methods take `keep_gaps`, the number of each device's longest gaps that are wanted.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Sums {
    pub tracks: TrackSums,
    pub devices: BTreeMap<DeviceId, DeviceTotals>,
    pub paging: Paging,
}

impl Sums {
    /// Adds the next slice. `names` must know the slice's.
    pub fn add(&mut self, slice: &Slice, facts: &Facts, names: &Names, keep_gaps: usize) {
        let tracks = &slice.tracks;
        let host = slice.host();
        let blame = Blame::new(&tracks.host_samples, names, facts);
        for (&id, device) in &tracks.work.devices {
            self.devices
                .entry(id)
                .or_default()
                .add(&host, blame.as_ref(), id, device, keep_gaps);
        }

        self.paging.add(slice);

        let mut context = SumContext {
            span: slice.span,
            facts,
            names,
            attribution: Attribution::new(&tracks.ranges.indices),
            power: tracks.sensors.power(facts),
        };
        tracks.sum(&mut self.tracks, &mut context);
        tracks
            .ranges
            .add_charges(&mut self.tracks.ranges, context.attribution, names);
    }

    /// Makes the sums small and ready to be merged. Call it once, after the last slice.
    pub fn compact(&mut self, keep_gaps: usize) {
        self.tracks.compact();
        for device in self.devices.values_mut() {
            device.compact(keep_gaps);
        }
    }

    /// Adds the sums of the span that follows.
    pub fn merge(&mut self, later: &Sums, keep_gaps: usize) {
        let Sums {
            tracks,
            devices,
            paging,
        } = later;
        self.paging.merge(paging);
        self.tracks.merge(tracks);
        self.tracks.seal();
        for (&id, device) in devices {
            self.devices.entry(id).or_default().merge(device, keep_gaps);
        }
    }
}
