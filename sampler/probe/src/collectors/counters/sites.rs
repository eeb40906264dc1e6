//! Sorts launches into kernels, shapes and sites, and keeps what has been counted at each site.
//!
//! A shape is a kernel with one geometry. A site is the launches of a shape that follow one other
//! shape: see [`Counts`]. Each is known by its position in a list.

use cupti::counters::Launch;
use cupti::driver::Context;
use rustc_hash::FxHashMap;
use wire::counters::{Counts, SkipReason, name_hash};

use super::pass::{GroupSet, GroupValues, PartialGroup};
use super::selection::Selection;

/// Launches that would need more sites than this are not measured.
pub const MAX_SITES: usize = 8192;

/// Beyond this many sites, the further predecessors of a shape share one.
pub const MAX_SITES_PER_SHAPE: u32 = 32;

/// A site is expected to come again for at least this long after its last launch.
const MIN_RECURRENCE_NS: u64 = 1_000_000_000;

pub struct KernelEntry {
    pub name_hash: u64,
    /// Whether `name_hash` is that of the name in the kernel's records.
    pub is_name_confirmed: bool,
    /// Why the kernel is never measured, if so.
    exclusion: Option<SkipReason>,
    pub shape_count: u32,
    /// Whether a launch of the kernel has been chosen.
    pub was_tried: bool,
    pub gpu_ns: u64,
}

pub struct ShapeEntry {
    pub kernel: usize,
    site_count: u32,
    /// How many launch calls have been seen.
    pub calls: u64,
    /// The groups that have been counted at any of the shape's sites.
    pub counted: GroupSet,
}

#[derive(Default)]
pub struct Site {
    /// The site's record. Its values are current, and the rest is as last reported.
    pub counts: Counts,
    pub shape: usize,
    /// How many of the site's kernels have run.
    pub launches: u64,
    pub gpu_ns: u64,
    /// How many launch calls have been seen.
    pub calls: u64,
    first_call_ns: u64,
    last_call_ns: u64,
    pub counted: GroupSet,
    pub counted_warm: GroupSet,
    /// The groups that the site's values point to.
    pub follow_ups: GroupSet,
    /// Whether all but those have been counted from warm launches.
    pub has_warm_basics: bool,
    pub partial: Option<PartialGroup>,
    /// Whether a pass of `partial` came from a cold launch.
    pub partial_is_cold: bool,
    has_all_values: bool,
    /// Whether the site needs no more passes, or can have none.
    pub is_done: bool,
    pub failures: u8,
    /// What last kept a launch from being measured.
    pub obstacle: Option<SkipReason>,
    /// Whether `counts` must be sent again.
    pub has_news: bool,
}

impl Site {
    /// Whether the site needs a pass and can be expected to come again.
    pub fn is_waiting(&self, now: u64) -> bool {
        if self.is_done || self.calls < 2 {
            return false;
        }
        let period_ns = (self.last_call_ns - self.first_call_ns) / (self.calls - 1);
        now.saturating_sub(self.last_call_ns) < (3 * period_ns).max(MIN_RECURRENCE_NS)
    }

    /// Takes the values of a group, in place of any that it had before.
    pub fn add_values(&mut self, fresh: GroupValues, is_cold: bool) {
        if !self.counted.contains(fresh.group) {
            self.counts.measured += fresh.passes as u32;
        }
        self.counts
            .values
            .retain(|(id, _)| fresh.values.iter().all(|(fresh_id, _)| fresh_id != id));
        self.counts.values.extend(fresh.values);

        self.counted.insert(fresh.group);
        if !is_cold {
            self.counted_warm.insert(fresh.group);
        }
        self.counts.is_cold = self.counted != self.counted_warm;
        self.follow_ups = self.follow_ups.union(fresh.pointed_to);
        self.has_all_values = self.counted.first_missing(fresh.basic).is_none();
        self.has_warm_basics = self.counted_warm.first_missing(fresh.basic).is_none();
        self.is_done =
            self.has_warm_basics && self.counted_warm.first_missing(self.follow_ups).is_none();
        self.obstacle = None;
        self.has_news = true;
    }

    /// Why the site lacks values, given whether the counters are refused to all sites.
    pub fn skip_reason(&self, is_refused: bool) -> SkipReason {
        let partial_passes = self
            .partial
            .as_ref()
            .map_or(0, |partial| partial.next.number as u64);
        if self.has_all_values {
            SkipReason::NONE
        } else if let Some(obstacle) = self.obstacle {
            obstacle
        } else if is_refused {
            SkipReason::REFUSED
        } else if self.calls <= u64::from(self.counts.measured) + partial_passes {
            SkipReason::FEW_LAUNCHES
        } else {
            SkipReason::BUDGET
        }
    }
}

#[derive(PartialEq, Eq, Hash)]
struct KernelKey {
    context: Context,
    function: usize,
    /// A handle can be reused once its module is unloaded, which the length of the name nearly
    /// always reveals.
    name_length: usize,
}

#[derive(PartialEq, Eq, Hash)]
struct ShapeKey {
    kernel: usize,
    grid: [u32; 3],
    block: [u32; 3],
    dynamic_shared_bytes: u32,
}

#[derive(PartialEq, Eq, Hash)]
struct SiteKey {
    shape: usize,
    previous_shape: Option<usize>,
}

/// Where a launch belongs. Either is `None` if there was no room for it.
#[derive(Default)]
pub struct Placement {
    pub shape: Option<usize>,
    pub site: Option<usize>,
}

#[derive(Default)]
pub struct SiteTable {
    selection: Selection,
    pub kernels: Vec<KernelEntry>,
    pub shapes: Vec<ShapeEntry>,
    pub sites: Vec<Site>,
    kernel_positions: FxHashMap<KernelKey, usize>,
    shape_positions: FxHashMap<ShapeKey, usize>,
    site_positions: FxHashMap<SiteKey, usize>,
}

impl SiteTable {
    pub fn new(selection: Selection) -> Self {
        SiteTable {
            selection,
            ..SiteTable::default()
        }
    }

    /// Counts a launch that followed one of `previous_shape` on its thread.
    pub fn place(
        &mut self,
        context: Context,
        launch: &Launch<'_>,
        previous_shape: Option<usize>,
        now: u64,
    ) -> Placement {
        let kernel = self.find_or_add_kernel(context, launch);
        let Some(shape) = kernel.and_then(|kernel| self.find_or_add_shape(kernel, launch)) else {
            return Placement::default();
        };
        self.shapes[shape].calls += 1;

        let site = self.find_or_add_site(
            SiteKey {
                shape,
                previous_shape,
            },
            launch,
            now,
        );
        if let Some(site) = site {
            self.sites[site].calls += 1;
            self.sites[site].last_call_ns = now;
        }
        Placement {
            shape: Some(shape),
            site,
        }
    }

    fn is_full(&self) -> bool {
        self.sites.len() >= MAX_SITES
    }

    fn find_or_add_kernel(&mut self, context: Context, launch: &Launch<'_>) -> Option<usize> {
        let key = KernelKey {
            context,
            function: launch.function,
            name_length: launch.name.count_bytes(),
        };
        if let Some(&position) = self.kernel_positions.get(&key) {
            return Some(position);
        }
        if self.is_full() {
            return None;
        }

        let position = self.kernels.len();
        let name = launch.name.to_string_lossy();
        self.kernels.push(KernelEntry {
            name_hash: name_hash(&name),
            is_name_confirmed: false,
            exclusion: self.selection.exclusion(&name),
            shape_count: 0,
            was_tried: false,
            gpu_ns: 0,
        });
        self.kernel_positions.insert(key, position);
        Some(position)
    }

    fn find_or_add_shape(&mut self, kernel: usize, launch: &Launch<'_>) -> Option<usize> {
        let key = ShapeKey {
            kernel,
            grid: launch.grid,
            block: launch.block,
            dynamic_shared_bytes: launch.dynamic_shared_bytes,
        };
        if let Some(&position) = self.shape_positions.get(&key) {
            return Some(position);
        }
        if self.is_full() {
            return None;
        }

        let position = self.shapes.len();
        self.kernels[kernel].shape_count += 1;
        self.shapes.push(ShapeEntry {
            kernel,
            site_count: 0,
            calls: 0,
            counted: GroupSet::default(),
        });
        self.shape_positions.insert(key, position);
        Some(position)
    }

    fn find_or_add_site(
        &mut self,
        mut key: SiteKey,
        launch: &Launch<'_>,
        now: u64,
    ) -> Option<usize> {
        if let Some(&position) = self.site_positions.get(&key) {
            return Some(position);
        }
        let shape = &self.shapes[key.shape];
        let exclusion = self.kernels[shape.kernel].exclusion;
        if shape.site_count >= MAX_SITES_PER_SHAPE || exclusion.is_some() {
            key.previous_shape = None;
            if let Some(&position) = self.site_positions.get(&key) {
                return Some(position);
            }
        }
        if self.is_full() {
            return None;
        }

        let position = self.sites.len();
        self.shapes[key.shape].site_count += 1;
        self.sites.push(Site {
            counts: Counts {
                site: position as u32,
                grid: launch.grid,
                block: launch.block,
                ..Counts::default()
            },
            shape: key.shape,
            first_call_ns: now,
            is_done: exclusion.is_some(),
            obstacle: exclusion,
            ..Site::default()
        });
        self.site_positions.insert(key, position);
        Some(position)
    }
}
