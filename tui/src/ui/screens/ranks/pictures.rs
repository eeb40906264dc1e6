//! Keeps the pictures of the rows in view.
//!
//! The events of many ranks do not fit into the caches together. So a picture that is whole is kept
//! until the view moves, and each redraw has to make only those that are not.

use std::collections::HashMap;
use std::time::Instant;

use trace::{Cause, Lane, Picture, PictureRequest, Span, View};
use wire::DeviceId;

use super::rows::GpuRow;
use crate::ui::axis::Axis;

/// The pictures of one window.
#[derive(Default)]
pub struct Pictures {
    window: Span,
    columns: u16,
    by_gpu: HashMap<GpuKey, Kept>,
}

#[derive(PartialEq, Eq, Hash)]
struct GpuKey {
    position: usize,
    device: DeviceId,
}

/// A picture, with the view that it is of. A later view may give its names other numbers.
pub struct Kept {
    pub view: View,
    pub picture: Picture,
}

impl GpuKey {
    fn of(row: &GpuRow<'_>) -> Self {
        GpuKey {
            position: row.recording.position,
            device: row.device,
        }
    }
}

impl Pictures {
    /// Makes the pictures of `rows` that are missing or out of date. Returns `false` if the deadline
    /// left some for the next redraw.
    pub fn update(&mut self, rows: &[GpuRow<'_>], axis: &Axis, deadline: Option<Instant>) -> bool {
        if self.window != axis.window || self.columns != axis.plot.width {
            self.window = axis.window;
            self.columns = axis.plot.width;
            self.by_gpu.clear();
        }

        // Rows without any picture come first, or growing traces could keep them waiting for ever.
        let mut rows: Vec<&GpuRow<'_>> = rows.iter().collect();
        rows.sort_by_key(|row| self.get(row).is_some());
        let mut is_complete = true;
        let mut has_drawn = false;
        for row in rows {
            let view = &row.recording.view;
            let kept = self.by_gpu.get(&GpuKey::of(row));
            if kept.is_some_and(|kept| {
                kept.view.revision() == view.revision() && !kept.picture.pending.contains(&true)
            }) {
                continue;
            }
            if has_drawn && deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return false;
            }

            let mut lanes = vec![Lane::Device(row.device)];
            lanes.extend(Cause::ALL.map(|cause| Lane::Idle(row.device, cause)));
            let picture = view.picture(&PictureRequest {
                window: self.window,
                columns: self.columns.into(),
                lanes: &lanes,
                series: &[],
                deadline,
            });
            has_drawn = true;
            is_complete &= !picture.ran_out_of_time;
            let view = view.clone();
            self.by_gpu.insert(GpuKey::of(row), Kept { view, picture });
        }
        is_complete
    }

    /// The picture of a row. Its first lane is the GPU's work, and the others are its idle time.
    pub fn get(&self, row: &GpuRow<'_>) -> Option<&Kept> {
        self.by_gpu.get(&GpuKey::of(row))
    }
}
