//! Decides which launch to measure next, and keeps what has been counted.
//!
//! Launches are sorted into sites (see [`Counts`]). A kernel's very first launch is measured at once. After that the
//! budget goes to the sites with the most GPU time, a pass at a time, until each has all passes from warm launches.

use cupti::counters::{Call, Image, Launch};
use cupti::driver::Context;
use rustc_hash::FxHashMap;
use wire::counters::{Counts, Policy, SkipReason, name_hash};

use super::budget::Budget;
use super::selection::Selection;

const SECOND_NS: u64 = 1_000_000_000;

/// Launches that would need more are not measured.
const MAX_SITES: usize = 8192;
/// Further predecessors of a shape share one site.
const SITES_PER_SHAPE: u32 = 32;
/// A kernel with more shapes than this makes them up as it goes, so a shape must come twice to be worth a stall.
const FEW_SHAPES: u32 = 8;
/// Groups of several passes that may be half done. Each holds an image of tens of kilobytes.
const MAX_PARTIALS: usize = 256;
/// Launches whose records may be on their way.
const LAUNCHES_IN_FLIGHT: usize = 1 << 16;
/// However little is saved up, this many of the heaviest sites may have it, so that one rare site cannot block the rest.
const MIN_CANDIDATES: usize = 4;
/// A program has settled once it has gone without a new kernel for as many launches as it made before, less the first
/// number, or else for the second.
const SETTLING_LAUNCHES: (u64, u64) = (16, 256);
const RANKING_AGE_NS: u64 = 20_000_000;
const FAILURES_PER_SITE: u8 = 2;
const FAILURES_IN_A_ROW: u8 = 4;
const RETRY_NS: u64 = 5 * SECOND_NS;

const NO_SHAPE: u32 = u32::MAX;

/// Groups of the plan, a bit for each.
type Groups = u64;

struct Kernel {
    hash: u64,
    /// Whether `hash` is that of the name in the kernel's records.
    is_confirmed: bool,
    objection: Option<SkipReason>,
    shapes: u32,
    was_tried: bool,
}

struct Shape {
    kernel: usize,
    sites: u32,
    calls: u64,
    counted: Groups,
}

#[derive(Default)]
struct Site {
    /// As last reported, but for the values.
    counts: Counts,
    shape: usize,
    launches: u64,
    gpu_ns: u64,
    calls: u64,
    first_call_ns: u64,
    last_call_ns: u64,
    counted: Groups,
    counted_warm: Groups,
    partial: Option<(usize, usize, Image)>,
    /// Whether a pass of that came from a cold launch.
    partial_is_cold: bool,
    has_all_values: bool,
    is_done: bool,
    failures: u8,
    obstacle: Option<SkipReason>,
    has_news: bool,
}

#[derive(Clone, Copy, Default)]
struct InFlight {
    correlation: u32,
    site: Option<u16>,
    is_measured: bool,
}

/// Leave to measure one launch.
pub struct Ticket {
    pub site: usize,
    pub is_first_launch: bool,
    is_cold: bool,
    /// What there is already: anywhere in the shape, at the site, and from warm launches at the site.
    counted: [Groups; 3],
    partial: Option<(usize, usize, Image)>,
}

impl Ticket {
    /// The group and its pass, with what earlier passes have counted. The most lacking group comes first.
    pub fn next_pass(&mut self, groups: usize) -> (usize, usize, Option<Image>) {
        let lacking = self.counted.iter().map(|counted| counted.trailing_ones() as usize).find(|&group| group < groups);
        self.partial.take().map_or((lacking.unwrap_or(0), 0, None), |(group, next, image)| (group, next, Some(image)))
    }
}

pub enum Outcome {
    Values {
        group: usize,
        groups: usize,
        passes: usize,
        values: Vec<(usize, f64)>,
    },
    Partial {
        group: usize,
        next: usize,
        image: Image,
    },
    /// The launch failed, or did not run alone.
    Void,
    /// Another tool has the counters.
    Busy,
    Failed,
}

#[derive(Default)]
pub struct Schedule {
    selection: Selection,
    budget: Budget,
    kernel_numbers: FxHashMap<(Context, usize, usize), usize>,
    kernels: Vec<Kernel>,
    shape_numbers: FxHashMap<(usize, [u32; 3], [u32; 3], u32), usize>,
    shapes: Vec<Shape>,
    site_numbers: FxHashMap<(usize, u32), usize>,
    sites: Vec<Site>,
    in_flight: Vec<InFlight>,
    /// The GPU time of the sites that wait for a pass, most first, and when that was worked out.
    ranking: (Vec<u64>, u64),
    failures: u8,
    /// Whether another tool had the counters at the last try.
    is_locked_out: bool,
    is_closed: bool,
    has_seen_kernel: bool,
    launches: u64,
    /// The number of launches at which the program will have settled.
    settles_at: u64,
    began_ns: u64,
    next_census_ns: u64,
}

impl Schedule {
    pub fn new(policy: &Policy, starts_ns: u64) -> Result<Self, String> {
        Ok(Schedule {
            selection: Selection::new(&policy.kernels)?,
            budget: Budget::new(policy.budget_permille, starts_ns),
            in_flight: vec![InFlight::default(); LAUNCHES_IN_FLIGHT],
            began_ns: starts_ns,
            ..Schedule::default()
        })
    }

    /// Returns the launch's site, unless there are too many, and its shape, which is the next launch's `previous`.
    pub fn saw_launch(
        &mut self,
        call: &Call<'_>,
        launch: &Launch<'_>,
        previous: u32,
        now: u64,
    ) -> (Option<usize>, u32) {
        self.launches += 1;
        let Some(shape) = self.shape_of(call.context, launch) else { return (None, NO_SHAPE) };
        let known = self.site_numbers.get(&(shape, previous)).copied();
        let number = known.or_else(|| self.add_site(shape, previous, launch, now));
        if let Some(site) = number.map(|number| &mut self.sites[number]) {
            (site.calls, site.last_call_ns) = (site.calls + 1, now);
        }
        self.shapes[shape].calls += 1;
        let (correlation, site) = (call.correlation, number.map(|number| number as u16));
        self.in_flight[correlation as usize % LAUNCHES_IN_FLIGHT] = InFlight { correlation, site, is_measured: false };
        (number, shape as u32)
    }

    fn shape_of(&mut self, context: Context, launch: &Launch<'_>) -> Option<usize> {
        let has_room = self.sites.len() < MAX_SITES;
        // A handle can be reused once its module is unloaded, which the name's length nearly always reveals.
        let key = (context, launch.function, launch.name.count_bytes());
        let kernel = number_of(&mut self.kernel_numbers, &mut self.kernels, key, has_room, || {
            let (least, most) = SETTLING_LAUNCHES;
            self.settles_at = self.launches + self.launches.saturating_sub(least).min(most);
            let name = launch.name.to_string_lossy();
            let objection = self.selection.objection(&name);
            Kernel { hash: name_hash(&name), is_confirmed: false, objection, shapes: 0, was_tried: false }
        })?;
        let key = (kernel, launch.grid, launch.block, launch.dynamic_shared_bytes);
        number_of(&mut self.shape_numbers, &mut self.shapes, key, has_room, || {
            self.kernels[kernel].shapes += 1;
            Shape { kernel, sites: 0, calls: 0, counted: 0 }
        })
    }

    fn add_site(&mut self, shape: usize, previous: u32, launch: &Launch<'_>, now: u64) -> Option<usize> {
        let (sites, site) = (self.shapes[shape].sites, self.sites.len() as u32);
        let objection = self.kernels[self.shapes[shape].kernel].objection;
        let key = (shape, if sites < SITES_PER_SHAPE && objection.is_none() { previous } else { NO_SHAPE });
        number_of(&mut self.site_numbers, &mut self.sites, key, (site as usize) < MAX_SITES, || {
            self.shapes[shape].sites += 1;
            let counts = Counts { site, grid: launch.grid, block: launch.block, ..Counts::default() };
            Site {
                counts,
                shape,
                first_call_ns: now,
                is_done: objection.is_some(),
                obstacle: objection,
                ..Site::default()
            }
        })
    }

    /// Says whether the launch was measured.
    pub fn saw_kernel<N: AsRef<str>>(&mut self, correlation: u32, duration_ns: u64, name: impl FnOnce() -> N) -> bool {
        self.has_seen_kernel = true;
        let launch = self.in_flight[correlation as usize % LAUNCHES_IN_FLIGHT];
        let Some(site) = launch.site.filter(|_| launch.correlation == correlation) else { return false };
        let site = &mut self.sites[usize::from(site)];
        (site.launches, site.gpu_ns) = (site.launches + 1, site.gpu_ns.saturating_add(duration_ns));
        let kernel = &mut self.kernels[self.shapes[site.shape].kernel];
        if !std::mem::replace(&mut kernel.is_confirmed, true) {
            kernel.hash = name_hash(name().as_ref());
        }
        launch.is_measured
    }

    /// Whether kernels have run without a single launch having been announced.
    pub fn is_blind(&self) -> bool {
        self.has_seen_kernel && self.kernels.is_empty()
    }

    pub fn mark_measured(&mut self, correlation: u32) {
        self.in_flight[correlation as usize % LAUNCHES_IN_FLIGHT].is_measured = true;
    }

    pub fn pass_over(&mut self, site: usize, obstacle: SkipReason) {
        let site = &mut self.sites[site];
        if !site.is_done {
            site.obstacle = Some(obstacle);
        }
    }

    /// Whether to measure the launch that was just seen at this site.
    pub fn choose(&mut self, number: usize, now: u64) -> Option<Ticket> {
        let site = &self.sites[number];
        if site.is_done || self.is_closed || self.failures >= FAILURES_IN_A_ROW {
            return None;
        }
        let shape = &self.shapes[site.shape];
        let (kernel, is_cold, counted) = (
            shape.kernel,
            shape.calls == 1 || site.partial.is_some() && site.partial_is_cold,
            [shape.counted, site.counted, site.counted_warm],
        );
        let is_first_launch = !self.kernels[kernel].was_tried && self.budget.affords_first_launch(now);
        let may_recur = site.calls > 1 || self.kernels[kernel].shapes <= FEW_SHAPES;
        // Other passes leave the profiler awake, which makes the modules of new kernels dear.
        let (gpu_ns, has_settled) = (site.gpu_ns, self.launches >= self.settles_at);
        (is_first_launch || may_recur && has_settled && self.has_turn(gpu_ns, now)).then(|| {
            self.kernels[kernel].was_tried = true;
            Ticket { site: number, is_first_launch, is_cold, counted, partial: self.sites[number].partial.take() }
        })
    }

    fn has_turn(&mut self, gpu_ns: u64, now: u64) -> bool {
        let affordable @ 1.. = self.budget.affordable(now) else { return false };
        if now.saturating_sub(self.ranking.1) > RANKING_AGE_NS {
            let mut times: Vec<u64> =
                self.sites.iter().filter(|site| site.is_waiting(now)).map(|site| site.gpu_ns).collect();
            times.sort_unstable_by(|a, b| b.cmp(a));
            self.ranking = (times, now);
        }
        self.ranking.0.get(affordable.max(MIN_CANDIDATES) - 1).is_none_or(|&least| gpu_ns >= least)
    }

    pub fn finish(&mut self, ticket: &Ticket, outcome: Outcome, began_ns: u64, now: u64) {
        self.budget.spend(began_ns, now, ticket.is_first_launch);
        (self.ranking.1, self.is_locked_out) = (0, matches!(outcome, Outcome::Busy));
        let has_room = self.sites.iter().filter(|site| site.partial.is_some()).count() < MAX_PARTIALS;
        let site = &mut self.sites[ticket.site];
        match outcome {
            Outcome::Values { group, groups, passes, values } => {
                let (bit, all) = (1 << group, Groups::MAX >> (Groups::BITS as usize - groups));
                site.counts.measured += if site.counted & bit == 0 { passes as u32 } else { 0 };
                site.counts.values.retain(|(id, _)| values.iter().all(|(fresh, _)| *fresh != id.0 as usize));
                site.counts.values.extend(values.iter().map(|&(id, value)| (wire::CounterId(id as u32), value)));
                site.counted |= bit;
                site.counted_warm |= if ticket.is_cold { 0 } else { bit };
                self.shapes[site.shape].counted |= bit;
                site.counts.is_cold = site.counted != site.counted_warm;
                (site.has_all_values, site.is_done) = (site.counted == all, site.counted_warm == all);
                (site.obstacle, site.has_news, self.failures) = (None, true, 0);
            }
            Outcome::Partial { group, next, image } => {
                (site.partial, site.partial_is_cold) = (has_room.then_some((group, next, image)), ticket.is_cold);
            }
            Outcome::Void => {}
            Outcome::Busy => self.budget.pause_until(now + RETRY_NS),
            Outcome::Failed => {
                (site.failures, self.failures) = (site.failures + 1, self.failures + 1);
                (site.obstacle, site.is_done) = (Some(SkipReason::REFUSED), site.failures >= FAILURES_PER_SITE);
            }
        }
    }

    /// A wait that came to nothing is paid for like a pass.
    pub fn back_off(&mut self, began_ns: u64, now: u64) {
        self.budget.spend(began_ns, now, false);
        self.budget.pause_until(now + (now - began_ns) * 4);
    }

    pub fn close(&mut self) {
        self.is_closed = true;
    }

    /// Sends new values at once. All sites' weights are sent together, whenever the recording's age has doubled.
    pub fn report(&mut self, now: u64, is_last: bool, mut send: impl FnMut(&Counts)) {
        let is_census = is_last || now >= self.next_census_ns;
        if is_census {
            self.next_census_ns = now + now.saturating_sub(self.began_ns).max(SECOND_NS);
        }
        let is_refused = self.is_locked_out || self.failures >= FAILURES_IN_A_ROW;
        for site in self.sites.iter_mut().filter(|site| is_census || site.has_news) {
            let before = (site.counts.launches, site.counts.skip_reason);
            if is_census {
                (site.counts.launches, site.counts.gpu_ns) = (site.launches, site.gpu_ns);
            }
            site.counts.kernel = self.kernels[self.shapes[site.shape].kernel].hash;
            site.counts.skip_reason = site.lack(is_refused);
            if std::mem::take(&mut site.has_news) || before != (site.counts.launches, site.counts.skip_reason) {
                send(&site.counts);
            }
        }
    }

    pub fn report_was_lost(&mut self) {
        self.sites.iter_mut().for_each(|site| site.has_news = true);
    }
}

impl Site {
    /// Whether it needs a pass and can be expected to come again.
    fn is_waiting(&self, now: u64) -> bool {
        let period = || (self.last_call_ns - self.first_call_ns) / (self.calls - 1);
        !self.is_done && self.calls > 1 && now.saturating_sub(self.last_call_ns) < (3 * period()).max(SECOND_NS)
    }

    fn lack(&self, is_refused: bool) -> SkipReason {
        match self.obstacle {
            _ if self.has_all_values => SkipReason::NONE,
            Some(obstacle) => obstacle,
            None if is_refused => SkipReason::REFUSED,
            None if self.calls
                <= u64::from(self.counts.measured) + self.partial.as_ref().map_or(0, |partial| partial.1 as u64) =>
            {
                SkipReason::FEW_LAUNCHES
            }
            None => SkipReason::BUDGET,
        }
    }
}

/// The position of the item with this key, which is made if there is room.
fn number_of<K: std::hash::Hash + Eq, T>(
    numbers: &mut FxHashMap<K, usize>,
    items: &mut Vec<T>,
    key: K,
    has_room: bool,
    make: impl FnOnce() -> T,
) -> Option<usize> {
    numbers.get(&key).copied().or_else(|| {
        has_room.then(|| {
            numbers.insert(key, items.len());
            items.push(make());
            items.len() - 1
        })
    })
}
