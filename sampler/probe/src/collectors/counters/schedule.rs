//! Decides which launch to measure next, and when to report what has been counted.
//!
//! A kernel's very first launch is measured at once. After that the budget goes to the sites with
//! the most GPU time, a pass at a time, until each has all passes from warm launches. The passes
//! that their values point to are only for the kernels that matter.

#[cfg(test)]
mod tests;

use cupti::counters::{Call, Launch};
use cupti::driver::Context;
use wire::counters::{Counts, Policy, SkipReason, name_hash};

use super::budget::Budget;
use super::pass::{GroupSet, Outcome, Ticket};
use super::selection::Selection;
use super::sites::{MAX_SITES, Placement, SiteTable};
use super::turns::{ExactDemand, Switch, Turns};

const SECOND_NS: u64 = 1_000_000_000;

/// A kernel with more shapes than this makes them up as it goes, so a shape must come twice to be
/// worth a stall.
const FEW_SHAPES: u32 = 8;

/// How many groups of several passes may be half done. Each holds an image of tens of kilobytes.
const MAX_PARTIAL_GROUPS: usize = 256;

/// How many launches are remembered until their records come.
const MAX_LAUNCHES_IN_FLIGHT: usize = 1 << 16;

/// However little is saved up, this many of the heaviest sites may have it, so that one rare site
/// cannot block the rest.
const MIN_CANDIDATES: usize = 4;

/// After a new kernel, only first launches are measured until the program has settled: for as many
/// launches as it has made so far, not counting this many at its start.
const STARTUP_LAUNCHES: u64 = 16;

/// The most launches that a program takes to settle after a new kernel.
const MAX_SETTLING_LAUNCHES: u64 = 256;

/// How long the ranking of sites is used before it is worked out again.
const MAX_RANKING_AGE_NS: u64 = 20_000_000;

/// A site is given up after this many failed passes.
const MAX_FAILURES_PER_SITE: u8 = 2;

/// All measuring is given up after this many failed passes in a row.
const MAX_FAILURES_IN_A_ROW: u8 = 4;

/// How long to wait after another tool had the counters.
const BUSY_PAUSE_NS: u64 = 5 * SECOND_NS;

/// After a wait that came to nothing, measuring pauses for this many times as long.
const BACK_OFF_FACTOR: u64 = 4;

/// A kernel matters if it has one part in this many of all kernels' time.
const MATTERING_PART: u64 = 100;

/// A launch whose kernel's record may still be on its way.
#[derive(Clone, Copy, Default)]
struct LaunchInFlight {
    correlation: u32,
    site: Option<u16>,
    is_measured: bool,
}

const _: () = assert!(MAX_SITES <= u16::MAX as usize);

#[derive(Default)]
struct Ranking {
    /// The GPU time of each site that waits for a pass, most first.
    gpu_ns: Vec<u64>,
    /// When the ranking was worked out, or 0 if it is outdated.
    made_ns: u64,
}

#[derive(Default)]
pub struct Schedule {
    table: SiteTable,
    budget: Budget,
    /// Whether any exact counters were asked for.
    has_exact: bool,
    /// The turns of sampling, if stalls were asked for.
    pub turns: Option<Turns>,
    /// The time of all kernels that have a site.
    gpu_ns: u64,
    /// The latest launches, each at the remainder of its correlation id.
    in_flight: Vec<LaunchInFlight>,
    ranking: Ranking,
    failures_in_a_row: u8,
    /// Whether another tool had the counters at the last try.
    is_locked_out: bool,
    is_closed: bool,
    has_seen_kernel: bool,
    launches: u64,
    /// The number of launches at which the program will have settled.
    settles_at: u64,
    began_ns: u64,
    /// When all sites' launches and GPU times are next reported.
    next_totals_ns: u64,
}

impl Schedule {
    /// A schedule that measures nothing before `starts_ns`.
    pub fn new(policy: &Policy, starts_ns: u64) -> Result<Self, String> {
        Ok(Schedule {
            table: SiteTable::new(Selection::new(&policy.kernels)?),
            budget: Budget::new(policy.budget_permille, starts_ns),
            has_exact: !policy.requests.is_empty(),
            in_flight: vec![LaunchInFlight::default(); MAX_LAUNCHES_IN_FLIGHT],
            began_ns: starts_ns,
            ..Schedule::default()
        })
    }

    /// Has stalls sampled whenever no pass needs the counters.
    pub fn sample_stalls(&mut self) {
        self.turns = Some(Turns::new(self.began_ns));
        self.budget.save_for_turns();
    }

    pub fn has_exact(&self) -> bool {
        self.has_exact
    }

    /// Says what is to be done about sampling before a launch that is not measured.
    pub fn due_switch(&mut self, context: Context, now: u64) -> Option<Switch> {
        let exact = self.has_exact.then(|| ExactDemand {
            site_count: self.table.sites.len(),
            is_waiting: self.launches >= self.settles_at && self.budget.is_spent(now),
        });
        let turns = self.turns.as_ref().filter(|_| !self.is_closed)?;
        turns.due_switch(context, exact, now)
    }

    /// Changes the turns of sampling, if there are any.
    pub fn change_turns(&mut self, change: impl FnOnce(&mut Turns)) {
        self.turns.as_mut().map(change);
    }

    /// The contexts whose stalls are being sampled.
    pub fn sampled_contexts(&self) -> Vec<Context> {
        self.turns
            .as_ref()
            .map(Turns::sampled_contexts)
            .unwrap_or_default()
    }

    /// Pays for starting or ending the sampling.
    pub fn pay_for_switch(&mut self, began_ns: u64, now: u64) {
        self.budget.spend_on_switch(began_ns, now);
    }

    /// Counts a launch call. The shape that comes back is the next launch's `previous_shape`.
    pub fn saw_launch(
        &mut self,
        call: &Call<'_>,
        launch: &Launch<'_>,
        previous_shape: Option<usize>,
        now: u64,
    ) -> Placement {
        self.launches += 1;
        let known_kernels = self.table.kernels.len();
        let placement = self.table.place(call.context, launch, previous_shape, now);
        if self.table.kernels.len() > known_kernels {
            self.change_turns(Turns::saw_use_of_exact_counters);
            self.settles_at = self.launches
                + self
                    .launches
                    .saturating_sub(STARTUP_LAUNCHES)
                    .min(MAX_SETTLING_LAUNCHES);
        }

        if placement.shape.is_some() {
            let site = placement.site.map(|site| site as u16);
            *self.in_flight(call.correlation) = LaunchInFlight {
                correlation: call.correlation,
                site,
                is_measured: false,
            };
        }
        placement
    }

    /// Counts a kernel that has run, and says whether its launch was measured.
    pub fn saw_kernel<N: AsRef<str>>(
        &mut self,
        correlation: u32,
        duration_ns: u64,
        name: impl FnOnce() -> N,
    ) -> bool {
        self.has_seen_kernel = true;
        let launch = *self.in_flight(correlation);
        if launch.correlation != correlation {
            return false;
        }
        let Some(position) = launch.site else {
            return false;
        };

        let site = &mut self.table.sites[usize::from(position)];
        site.launches += 1;
        site.gpu_ns = site.gpu_ns.saturating_add(duration_ns);
        let kernel = &mut self.table.kernels[self.table.shapes[site.shape].kernel];
        kernel.gpu_ns = kernel.gpu_ns.saturating_add(duration_ns);
        self.gpu_ns = self.gpu_ns.saturating_add(duration_ns);
        if !kernel.is_name_confirmed {
            kernel.is_name_confirmed = true;
            kernel.name_hash = name_hash(name().as_ref());
        }
        launch.is_measured
    }

    fn in_flight(&mut self, correlation: u32) -> &mut LaunchInFlight {
        &mut self.in_flight[correlation as usize % MAX_LAUNCHES_IN_FLIGHT]
    }

    /// Whether kernels have run without a single launch having been announced.
    pub fn is_blind(&self) -> bool {
        let has_seen_launch = if self.has_exact {
            !self.table.kernels.is_empty()
        } else {
            self.turns.as_ref().is_some_and(Turns::has_seen_launch)
        };
        self.has_seen_kernel && !has_seen_launch
    }

    pub fn mark_measured(&mut self, correlation: u32) {
        self.in_flight(correlation).is_measured = true;
    }

    /// Notes why a launch at this site could not be measured.
    pub fn skip(&mut self, site: usize, obstacle: SkipReason) {
        let site = &mut self.table.sites[site];
        if !site.is_done {
            site.obstacle = Some(obstacle);
        }
    }

    /// Decides whether to measure the launch that was just seen at this site.
    pub fn choose(&mut self, position: usize, now: u64) -> Option<Ticket> {
        let site = &self.table.sites[position];
        if site.is_done || self.is_closed || self.has_given_up() {
            return None;
        }
        let kernel = &self.table.kernels[self.table.shapes[site.shape].kernel];
        let matters = kernel.gpu_ns >= self.gpu_ns / MATTERING_PART;
        if site.has_warm_basics && !matters {
            return None;
        }
        let is_first_launch = !kernel.was_tried && self.budget.affords_first_launch(now);
        let may_recur = site.calls > 1 || kernel.shape_count <= FEW_SHAPES;
        // Passes after the first leave the profiler awake, which makes the modules of new kernels
        // dear.
        let has_settled = self.launches >= self.settles_at;
        let gpu_ns = site.gpu_ns;

        let is_chosen = is_first_launch
            || (may_recur
                && has_settled
                && self.is_turn_of_passes(now)
                && self.is_heavy_enough(gpu_ns, now));
        if is_chosen {
            self.change_turns(Turns::saw_use_of_exact_counters);
            Some(self.issue_ticket(position, is_first_launch, matters))
        } else {
            None
        }
    }

    /// Sampling gives way only to a whole turn of passes.
    fn is_turn_of_passes(&mut self, now: u64) -> bool {
        let sampling = self.turns.as_ref().filter(|turns| turns.is_sampling());
        sampling.is_none_or(|turns| turns.is_over(now) && self.budget.is_full(now))
    }

    fn has_given_up(&self) -> bool {
        self.failures_in_a_row >= MAX_FAILURES_IN_A_ROW
    }

    /// Whether the budget reaches a site with this much GPU time, after the heavier ones.
    fn is_heavy_enough(&mut self, gpu_ns: u64, now: u64) -> bool {
        let affordable = self.budget.affordable_passes(now);
        if affordable == 0 {
            return false;
        }
        if now.saturating_sub(self.ranking.made_ns) > MAX_RANKING_AGE_NS {
            let waiting = self.table.sites.iter().filter(|site| site.is_waiting(now));
            self.ranking = Ranking {
                gpu_ns: waiting.map(|site| site.gpu_ns).collect(),
                made_ns: now,
            };
            self.ranking.gpu_ns.sort_unstable_by(|a, b| b.cmp(a));
        }
        let last_candidate = self.ranking.gpu_ns.get(affordable.max(MIN_CANDIDATES) - 1);
        last_candidate.is_none_or(|&least_ns| gpu_ns >= least_ns)
    }

    fn issue_ticket(&mut self, position: usize, is_first_launch: bool, matters: bool) -> Ticket {
        let site = &mut self.table.sites[position];
        let shape = &self.table.shapes[site.shape];
        self.table.kernels[shape.kernel].was_tried = true;
        let partial = site.partial.take();
        Ticket {
            site: position,
            is_first_launch,
            is_cold: shape.calls == 1 || (partial.is_some() && site.partial_is_cold),
            counted_in_shape: shape.counted,
            counted_at_site: site.counted,
            counted_warm: site.counted_warm,
            follow_ups: if matters {
                site.follow_ups
            } else {
                GroupSet::default()
            },
            partial,
        }
    }

    /// Pays for a pass, and keeps what came of it.
    pub fn finish(&mut self, ticket: &Ticket, outcome: Outcome, began_ns: u64, now: u64) {
        self.budget.spend(began_ns, now, ticket.is_first_launch);
        self.ranking.made_ns = 0;
        self.is_locked_out = matches!(outcome, Outcome::Busy);

        let partial_groups = self
            .table
            .sites
            .iter()
            .filter(|site| site.partial.is_some())
            .count();
        let site = &mut self.table.sites[ticket.site];
        match outcome {
            Outcome::Values(values) => {
                self.table.shapes[site.shape].counted.insert(values.group);
                site.add_values(values, ticket.is_cold);
                self.failures_in_a_row = 0;
            }
            Outcome::Partial(partial) => {
                site.partial = if partial_groups < MAX_PARTIAL_GROUPS {
                    Some(partial)
                } else {
                    None
                };
                site.partial_is_cold = ticket.is_cold;
            }
            Outcome::Void => {}
            Outcome::Busy => self.budget.pause_until(now + BUSY_PAUSE_NS),
            Outcome::Failed => {
                self.failures_in_a_row += 1;
                site.failures += 1;
                site.obstacle = Some(SkipReason::REFUSED);
                site.is_done = site.failures >= MAX_FAILURES_PER_SITE;
            }
        }
    }

    /// Pays for a wait that came to nothing as for a pass, and pauses.
    pub fn back_off(&mut self, began_ns: u64, now: u64) {
        self.budget.spend(began_ns, now, false);
        self.budget
            .pause_until(now + (now - began_ns) * BACK_OFF_FACTOR);
    }

    /// Chooses no more launches.
    pub fn close(&mut self) {
        self.is_closed = true;
    }

    /// Gives `send` the records that have changed. New values are sent at once. All sites' launches
    /// and GPU times are sent together, whenever the recording's age has doubled.
    pub fn report(&mut self, now: u64, is_last: bool, mut send: impl FnMut(&Counts)) {
        let has_totals = is_last || now >= self.next_totals_ns;
        if has_totals {
            self.next_totals_ns = now + now.saturating_sub(self.began_ns).max(SECOND_NS);
        }

        let is_refused = self.is_locked_out || self.has_given_up();
        let SiteTable {
            kernels,
            shapes,
            sites,
            ..
        } = &mut self.table;
        for site in sites.iter_mut().filter(|site| has_totals || site.has_news) {
            let skip_reason = site.skip_reason(is_refused);
            let has_changed = site.has_news
                || site.counts.skip_reason != skip_reason
                || site.counts.launches != site.launches;
            if has_totals {
                site.counts.launches = site.launches;
                site.counts.gpu_ns = site.gpu_ns;
            }
            site.counts.kernel = kernels[shapes[site.shape].kernel].name_hash;
            site.counts.skip_reason = skip_reason;
            site.has_news = false;
            if has_changed {
                send(&site.counts);
            }
        }
    }

    /// Has every site reported again, because the outbox has dropped a report.
    pub fn report_was_lost(&mut self) {
        for site in &mut self.table.sites {
            site.has_news = true;
        }
    }
}
