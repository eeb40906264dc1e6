//! Decides when stalls are sampled.
//!
//! Sampling must give way to exact passes, and it makes CUDA load each new module whole. Starting
//! and ending it holds the program for about 0.1 s, so its turns are long. Only the first launch
//! of a graph cannot wait for one, since CUPTI would never know its kernels.

use cupti::driver::Context;
use rustc_hash::FxHashSet;

const SECOND_NS: u64 = 1_000_000_000;

/// How long sampling goes on before any pass but that of a first launch may end it.
const MIN_TURN_NS: u64 = SECOND_NS;

/// How long to wait after another tool had the counters, or after a switch could not be made.
const RETRY_PAUSE_NS: u64 = 5 * SECOND_NS;

/// How much code may be loaded in one turn. It takes about as much GPU memory.
const MAX_CODE_BYTES: usize = 4 << 20;

/// After more code than that, the program must make as many launches again as it has made so far,
/// within these bounds, without loading any.
const MIN_SETTLING_LAUNCHES: u64 = 8;
const MAX_SETTLING_LAUNCHES: u64 = 256;

/// Exact counters are done for now once twice as many launches as there are sites, within these
/// bounds, have had no use for them.
const MIN_UNMEASURED_LAUNCHES: u64 = 16;
const MAX_UNMEASURED_LAUNCHES: u64 = 2048;

/// How many launches that of a graph counts as.
const GRAPH_LAUNCHES: u64 = 32;

/// Beyond this many graphs, all are taken for new ones again.
const MAX_GRAPHS: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Switch {
    /// Start to sample the context of this launch.
    Start,
    /// End all sampling.
    End,
}

/// What exact counters are up to.
#[derive(Clone, Copy)]
pub struct ExactDemand {
    pub site_count: usize,
    /// Whether they must wait for their budget.
    pub is_waiting: bool,
}

#[derive(Default)]
pub struct Turns {
    /// The contexts that are being sampled.
    sampled: Vec<Context>,
    /// The contexts that cannot be.
    refused: Vec<Context>,
    began_ns: u64,
    /// No switch is made before this time.
    resumes_ns: u64,
    launches: u64,
    /// The handles of the graphs that have been launched.
    graphs: FxHashSet<usize>,
    /// Whether the latest launch is the first of a graph.
    is_new_graph: bool,
    /// The number of launches at which exact counters last had a use.
    exact_used_at: u64,
    /// The bytes of the modules that have been loaded since the last turn began.
    code_bytes: usize,
    /// The number of launches at which the loading of modules will have settled.
    settles_at: u64,
}

impl Turns {
    pub fn new(starts_ns: u64) -> Self {
        Turns {
            resumes_ns: starts_ns,
            ..Turns::default()
        }
    }

    /// Turns in which no switch is ever due.
    pub fn never() -> Self {
        Turns::new(u64::MAX)
    }

    pub fn has_seen_launch(&self) -> bool {
        self.launches > 0
    }

    pub fn is_sampling(&self) -> bool {
        !self.sampled.is_empty()
    }

    pub fn sampled_contexts(&self) -> Vec<Context> {
        self.sampled.clone()
    }

    /// Whether sampling has gone on for long enough to give way.
    pub fn is_over(&self, now: u64) -> bool {
        now >= self.began_ns + MIN_TURN_NS
    }

    pub fn saw_launch(&mut self) {
        self.launches += 1;
        self.is_new_graph = false;
    }

    pub fn saw_graph(&mut self, graph: usize) {
        if self.graphs.len() == MAX_GRAPHS {
            self.graphs.clear();
        }
        self.launches += GRAPH_LAUNCHES;
        self.is_new_graph = self.graphs.insert(graph);
    }

    pub fn forget_graph(&mut self, graph: usize) {
        self.graphs.remove(&graph);
    }

    pub fn saw_module(&mut self, bytes: usize) {
        self.code_bytes = self.code_bytes.saturating_add(bytes);
        if self.code_bytes > MAX_CODE_BYTES {
            let quiet = self
                .launches
                .clamp(MIN_SETTLING_LAUNCHES, MAX_SETTLING_LAUNCHES);
            self.settles_at = self.launches + quiet;
        }
    }

    /// Notes a new kernel or a pass.
    pub fn saw_use_of_exact_counters(&mut self) {
        self.exact_used_at = self.launches;
    }

    /// Says what is to be done before a launch in `context` that is not measured.
    pub fn due_switch(
        &self,
        context: Context,
        exact: Option<ExactDemand>,
        now: u64,
    ) -> Option<Switch> {
        if now < self.resumes_ns {
            return None;
        }
        if self.launches < self.settles_at && !self.is_new_graph {
            return self.is_sampling().then_some(Switch::End);
        }
        if self.sampled.contains(&context) || self.refused.contains(&context) {
            return None;
        }
        let is_free = self.is_sampling()
            || self.is_new_graph
            || exact.is_none_or(|exact| self.is_left_free_by(exact));
        is_free.then_some(Switch::Start)
    }

    fn is_left_free_by(&self, exact: ExactDemand) -> bool {
        let enough =
            (2 * exact.site_count as u64).clamp(MIN_UNMEASURED_LAUNCHES, MAX_UNMEASURED_LAUNCHES);
        exact.is_waiting || self.launches >= self.exact_used_at + enough
    }

    pub fn has_started(&mut self, context: Context, now: u64) {
        if !self.is_sampling() {
            self.began_ns = now;
            self.code_bytes = 0;
            self.settles_at = 0;
        }
        self.sampled.push(context);
    }

    pub fn has_ended(&mut self) {
        self.sampled.clear();
    }

    pub fn was_refused(&mut self, context: Context) {
        self.refused.push(context);
    }

    pub fn try_again_later(&mut self, now: u64) {
        self.resumes_ns = now + RETRY_PAUSE_NS;
    }

    /// Forgets a context, whose handle may be given to the next.
    pub fn forget(&mut self, context: Context) {
        self.sampled.retain(|&known| known != context);
        self.refused.retain(|&known| known != context);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Makes launches until a switch is due, and gives it with their number.
    fn next_switch(turns: &mut Turns, exact: Option<ExactDemand>) -> Option<(Switch, u64)> {
        (1..5000).find_map(|launches| {
            turns.saw_launch();
            Some((turns.due_switch(Context::default(), exact, 0)?, launches))
        })
    }

    #[test]
    fn small_modules_never_put_sampling_off_and_large_ones_end_it_for_a_while() {
        let mut turns = Turns::default();
        turns.saw_module(1 << 20);
        assert_eq!(next_switch(&mut turns, None), Some((Switch::Start, 1)));
        turns.has_started(Context::default(), 0);
        turns.saw_module(MAX_CODE_BYTES);
        assert_eq!(next_switch(&mut turns, None), None);

        turns.saw_module(1);
        assert_eq!(next_switch(&mut turns, None), Some((Switch::End, 1)));
        turns.has_ended();
        assert_eq!(next_switch(&mut turns, None), Some((Switch::Start, 255)));
    }

    #[test]
    fn sampling_begins_when_exact_counters_are_done_or_must_wait() {
        let mut exact = ExactDemand {
            site_count: 100,
            is_waiting: false,
        };
        let mut turns = Turns::default();
        assert_eq!(
            next_switch(&mut turns, Some(exact)),
            Some((Switch::Start, 200))
        );
        turns.saw_use_of_exact_counters();
        exact.is_waiting = true;
        assert_eq!(
            next_switch(&mut turns, Some(exact)),
            Some((Switch::Start, 1))
        );
    }

    #[test]
    fn only_the_first_launch_of_a_graph_does_not_wait_its_turn() {
        let mut turns = Turns::default();
        let exact = ExactDemand {
            site_count: 1000,
            is_waiting: false,
        };
        let launch = |turns: &mut Turns| {
            turns.saw_module(MAX_CODE_BYTES + 1);
            turns.saw_graph(7);
            turns.due_switch(Context::default(), Some(exact), 0)
        };
        assert_eq!(launch(&mut turns), Some(Switch::Start));
        assert_eq!(launch(&mut turns), None);
        turns.forget_graph(7);
        assert_eq!(launch(&mut turns), Some(Switch::Start));
    }

    #[test]
    fn a_refusal_holds_until_the_context_ends() {
        let mut turns = Turns::default();
        turns.was_refused(Context::default());
        assert_eq!(next_switch(&mut turns, None), None);
        turns.forget(Context::default());
        assert_eq!(next_switch(&mut turns, None), Some((Switch::Start, 1)));
    }
}
