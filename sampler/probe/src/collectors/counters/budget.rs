//! Limits how much of the program's time measuring may take.

const SECOND_NS: f64 = 1e9;

/// The time that first launches may take in all, apart from the budget. They cannot wait for their
/// turn, since there may be no second launch.
const FIRST_LAUNCH_ALLOWANCE_NS: f64 = 20.0 * SECOND_NS;

/// The most that can be saved up, and so about the longest run of stalls.
const MAX_SAVED_NS: f64 = 0.25 * SECOND_NS;

/// Where passes take turns with the sampling of stalls, each change costs a quarter of a second. So
/// what this time earns can be saved up, but no more than a second.
const TURN_NS: f64 = 5.0 * SECOND_NS;

/// What a pass is taken to cost until some have been timed.
const INITIAL_PASS_COST_NS: f64 = 0.01 * SECOND_NS;

/// A token bucket of time: it fills with a share of the time that passes, and passes drain it.
#[derive(Default)]
pub struct Budget {
    share: f64,
    saved_ns: f64,
    max_saved_ns: f64,
    updated_ns: u64,
    first_launch_allowance_ns: f64,
    /// A moving average of what recent passes have cost.
    pass_cost_ns: f64,
    /// Nothing is affordable before this time.
    resumes_ns: u64,
}

impl Budget {
    pub fn new(permille: u32, starts_ns: u64) -> Self {
        Budget {
            share: f64::from(permille) / 1000.0,
            saved_ns: MAX_SAVED_NS,
            max_saved_ns: MAX_SAVED_NS,
            updated_ns: starts_ns,
            first_launch_allowance_ns: FIRST_LAUNCH_ALLOWANCE_NS,
            pass_cost_ns: INITIAL_PASS_COST_NS,
            resumes_ns: starts_ns,
        }
    }

    /// Lets enough be saved up for a turn, and begins with that much.
    pub fn save_for_turns(&mut self) {
        self.max_saved_ns = (self.share * TURN_NS).clamp(MAX_SAVED_NS, SECOND_NS);
        self.saved_ns = self.max_saved_ns;
    }

    pub fn is_full(&mut self, now: u64) -> bool {
        self.affordable_passes(now) == usize::MAX
    }

    /// Whether the savings are used up, as opposed to there being a pause.
    pub fn is_spent(&mut self, now: u64) -> bool {
        self.earn(now);
        self.saved_ns < self.pass_cost_ns
    }

    pub fn affords_first_launch(&self, now: u64) -> bool {
        now >= self.resumes_ns && self.first_launch_allowance_ns > 0.0
    }

    /// How many passes could begin now, one after the other. It is `usize::MAX` if savings are
    /// going to waste.
    pub fn affordable_passes(&mut self, now: u64) -> usize {
        self.earn(now);
        if now < self.resumes_ns {
            0
        } else if self.saved_ns >= self.max_saved_ns {
            usize::MAX
        } else {
            (self.saved_ns / self.pass_cost_ns).ceil() as usize
        }
    }

    fn earn(&mut self, now: u64) {
        let earned_ns = now.saturating_sub(self.updated_ns) as f64 * self.share;
        self.saved_ns = (self.saved_ns + earned_ns).min(self.max_saved_ns);
        self.updated_ns = self.updated_ns.max(now);
    }

    /// Pays for a stall from `began_ns` until `now`.
    pub fn spend(&mut self, began_ns: u64, now: u64, is_first_launch: bool) {
        let cost_ns = now.saturating_sub(began_ns) as f64;
        self.pass_cost_ns += (cost_ns.max(1.0) - self.pass_cost_ns) / 8.0;
        if is_first_launch {
            self.first_launch_allowance_ns -= cost_ns;
        } else {
            self.saved_ns -= cost_ns;
        }
        self.earn(now);
    }

    /// Pays for a stall that was not a pass.
    pub fn spend_on_switch(&mut self, began_ns: u64, now: u64) {
        self.saved_ns -= now.saturating_sub(began_ns) as f64;
        self.earn(now);
    }

    pub fn pause_until(&mut self, time_ns: u64) {
        self.resumes_ns = self.resumes_ns.max(time_ns);
    }
}
