//! How much of the program's time measuring may take.

const SECOND: f64 = 1e9;

/// First launches cannot wait for their turn, since there may be no second. They have this much to themselves.
const FOR_FIRST_LAUNCHES_NS: f64 = 20.0 * SECOND;

/// The most that can be saved up, and so about the longest run of stalls.
const MAX_SAVED_NS: f64 = 0.25 * SECOND;

#[derive(Default)]
pub struct Budget {
    share: f64,
    saved_ns: f64,
    updated_ns: u64,
    for_first_launches_ns: f64,
    /// Of recent passes.
    usual_cost_ns: f64,
    resumes_ns: u64,
}

impl Budget {
    pub fn new(permille: u32, starts_ns: u64) -> Self {
        Budget {
            share: f64::from(permille) / 1000.0,
            saved_ns: MAX_SAVED_NS,
            updated_ns: starts_ns,
            for_first_launches_ns: FOR_FIRST_LAUNCHES_NS,
            usual_cost_ns: 0.01 * SECOND,
            resumes_ns: starts_ns,
        }
    }

    pub fn affords_first_launch(&self, now: u64) -> bool {
        now >= self.resumes_ns && self.for_first_launches_ns > 0.0
    }

    /// How many passes could begin now, one after the other. It is `usize::MAX` if savings are going to waste.
    pub fn affordable(&mut self, now: u64) -> usize {
        self.earn(now);
        match self.saved_ns {
            _ if now < self.resumes_ns => 0,
            MAX_SAVED_NS.. => usize::MAX,
            saved_ns => (saved_ns / self.usual_cost_ns).ceil() as usize,
        }
    }

    fn earn(&mut self, now: u64) {
        self.saved_ns = (self.saved_ns + now.saturating_sub(self.updated_ns) as f64 * self.share).min(MAX_SAVED_NS);
        self.updated_ns = self.updated_ns.max(now);
    }

    pub fn spend(&mut self, began_ns: u64, now: u64, is_first_launch: bool) {
        let cost_ns = now.saturating_sub(began_ns) as f64;
        self.usual_cost_ns += (cost_ns.max(1.0) - self.usual_cost_ns) / 8.0;
        *if is_first_launch { &mut self.for_first_launches_ns } else { &mut self.saved_ns } -= cost_ns;
        self.earn(now);
    }

    pub fn pause_until(&mut self, time_ns: u64) {
        self.resumes_ns = self.resumes_ns.max(time_ns);
    }
}
