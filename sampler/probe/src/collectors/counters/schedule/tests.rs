//! The schedule under a made-up program and clock.

use std::ffi::CString;

use cupti::counters::{Image, Purpose};
use cupti::driver::Context;
use wire::CounterId;

use super::super::pass::{GroupValues, PartialGroup, PassId};
use super::super::sites::MAX_SITES_PER_SHAPE;
use super::*;

const MILLISECOND_NS: u64 = 1_000_000;

/// What one pass costs the program.
const PASS_NS: u64 = 10 * MILLISECOND_NS;

/// A program with one thread, whose kernels finish before the next launch.
struct Program {
    schedule: Schedule,
    now: u64,
    correlation: u32,
    previous_shape: Option<usize>,
    /// The names of the kernels so far. A position here is a kernel's handle.
    kernels: Vec<String>,
    /// How many groups the counters are packed into.
    group_count: usize,
    /// The further groups that all values point to.
    pointed_to: GroupSet,
}

impl Program {
    fn new(group_count: usize) -> Self {
        Program::with_policy(
            group_count,
            &Policy {
                budget_permille: 50,
                ..Policy::default()
            },
        )
    }

    fn with_policy(group_count: usize, policy: &Policy) -> Self {
        let schedule = Schedule {
            has_exact: true,
            ..Schedule::new(policy, SECOND_NS).unwrap()
        };
        Program {
            schedule,
            now: SECOND_NS,
            correlation: 0,
            previous_shape: None,
            kernels: Vec::new(),
            group_count,
            pointed_to: GroupSet::default(),
        }
    }

    fn basic(&self) -> GroupSet {
        (0..self.group_count).collect()
    }

    /// Announces a launch, and gives its site.
    fn announce(&mut self, name: &str, blocks: u32) -> Option<usize> {
        if !self.kernels.iter().any(|known| known == name) {
            self.kernels.push(name.to_owned());
        }
        self.correlation += 1;
        let launch = Launch {
            name: &CString::new(name).unwrap(),
            function: self.kernels.iter().position(|known| known == name).unwrap(),
            grid: [blocks, 1, 1],
            block: [32, 1, 1],
            dynamic_shared_bytes: 0,
            stream: 0,
        };
        let call = Call {
            purpose: Purpose::OtherLaunch,
            context: Context::default(),
            correlation: self.correlation,
        };
        let placement = self
            .schedule
            .saw_launch(&call, &launch, self.previous_shape, self.now);
        self.previous_shape = placement.shape;
        placement.site
    }

    /// Runs a kernel, and gives the ticket if its launch is to be measured.
    fn launch_for(&mut self, name: &str, duration_ns: u64) -> Option<Ticket> {
        let site = self.announce(name, 1)?;
        let ticket = self.schedule.choose(site, self.now);
        self.schedule
            .saw_kernel(self.correlation, duration_ns, || name);
        self.now += duration_ns;
        ticket
    }

    fn launch(&mut self, name: &str) -> Option<Ticket> {
        self.launch_for(name, MILLISECOND_NS)
    }

    fn finish(&mut self, ticket: &Ticket, outcome: Outcome) {
        self.schedule
            .finish(ticket, outcome, self.now, self.now + PASS_NS);
        self.now += PASS_NS;
    }

    /// Ends a pass with one value for its group, and gives the group.
    fn succeed(&mut self, ticket: &Ticket) -> usize {
        let PassId { group, number } = ticket.next_pass(self.basic());
        let values = vec![(CounterId(group as u32), f64::from(self.correlation))];
        let values = GroupValues {
            group,
            basic: self.basic(),
            pointed_to: self.pointed_to,
            passes: number + 1,
            values,
        };
        self.finish(ticket, Outcome::Values(values));
        group
    }

    fn report(&mut self, is_last: bool) -> Vec<Counts> {
        let mut reported = Vec::new();
        self.schedule
            .report(self.now, is_last, |counts| reported.push(counts.clone()));
        reported
    }

    fn last_skip_reasons(&mut self) -> Vec<SkipReason> {
        self.report(true)
            .iter()
            .map(|counts| counts.skip_reason)
            .collect()
    }
}

#[test]
fn a_kernels_first_launch_is_measured_at_once_and_is_cold() {
    let mut program = Program::new(2);
    let ticket = program.launch("a").unwrap();
    assert!(ticket.is_first_launch && ticket.is_cold);
    program.succeed(&ticket);

    let [counts] = &program.report(true)[..] else {
        panic!("not one site")
    };
    assert!(counts.is_cold);
    assert_eq!(counts.kernel, name_hash("a"));
    assert_eq!(counts.gpu_ns, MILLISECOND_NS);
    assert_eq!(counts.skip_reason, SkipReason::FEW_LAUNCHES);
}

#[test]
fn groups_that_the_shape_lacks_come_first_and_a_site_is_done_once_it_has_all() {
    let mut program = Program::new(3);
    let mut groups = Vec::new();
    for _ in 0..10 {
        if let Some(ticket) = program.launch("a") {
            groups.push(program.succeed(&ticket));
        }
    }
    // The first launch has no predecessor, and so is a site of its own.
    assert_eq!(groups, [0, 1, 2, 0]);

    let counts = program.report(true).pop().unwrap();
    assert_eq!(counts.skip_reason, SkipReason::NONE);
    assert_eq!(counts.launches, 9);
    assert_eq!(counts.measured, 3);
    assert_eq!(counts.values.len(), 3);
    assert!(!counts.is_cold);
}

#[test]
fn cold_values_are_replaced_by_warm_ones() {
    let mut program = Program::new(1);
    for expected_cold in [true, false] {
        program.previous_shape = None;
        let ticket = program.launch("a").unwrap();
        program.succeed(&ticket);
        let counts = program.report(true).pop().unwrap();
        assert_eq!(counts.is_cold, expected_cold);
        assert_eq!(counts.measured, 1);
        assert_eq!(
            counts.values[..],
            [(CounterId(0), f64::from(program.correlation))]
        );
    }
    program.previous_shape = None;
    assert!(program.launch("a").is_none());
}

#[test]
fn a_group_of_several_passes_goes_on_at_the_next_launch_and_stays_cold() {
    let mut program = Program::new(1);
    let first = program.launch("a").unwrap();
    let next = PassId {
        group: 0,
        number: 1,
    };
    program.finish(
        &first,
        Outcome::Partial(PartialGroup {
            next,
            image: Image::default(),
        }),
    );

    program.previous_shape = None;
    let second = program.launch("a").unwrap();
    assert_eq!(second.next_pass(program.basic()), next);
    assert!(second.is_cold);
    program.succeed(&second);
    assert_eq!(program.report(true)[0].measured, 2);
}

#[test]
fn measuring_keeps_to_its_share_of_the_time() {
    let mut program = Program::new(64);
    let began_ns = program.now;
    let mut spent_ns = 0;
    for index in 0..20_000 {
        if let Some(ticket) = program.launch(&format!("kernel{}", index % 20)) {
            program.succeed(&ticket);
            if !ticket.is_first_launch {
                spent_ns += PASS_NS;
            }
        }
    }
    let share_ns = (program.now - began_ns) / 20;
    let savings_ns = 250 * MILLISECOND_NS;
    assert!(
        (share_ns..=share_ns + savings_ns + PASS_NS).contains(&spent_ns),
        "{spent_ns} of {share_ns}"
    );
    assert!(program.last_skip_reasons().contains(&SkipReason::BUDGET));
}

#[test]
fn a_scarce_budget_goes_to_the_sites_with_the_most_gpu_time() {
    let mut program = Program::new(64);
    let mut late_passes = [0; 10];
    for step in 0..400 {
        for (kernel, passes) in late_passes.iter_mut().enumerate() {
            let duration_ns = (kernel as u64 + 1) * MILLISECOND_NS / 10;
            let Some(ticket) = program.launch_for(&format!("kernel{kernel}"), duration_ns) else {
                continue;
            };
            program.succeed(&ticket);
            // By then the savings from the start have been spent.
            if step >= 100 {
                *passes += 1;
            }
        }
    }
    let (light, heavy) = late_passes.split_at(late_passes.len() - MIN_CANDIDATES);
    assert!(
        light.iter().all(|&passes| passes == 0) && heavy.iter().sum::<u32>() > 0,
        "{late_passes:?}"
    );
}

#[test]
fn after_a_new_kernel_only_first_launches_are_measured_until_the_program_has_settled() {
    let mut program = Program::new(1);
    for _ in 0..1000 {
        program.announce("old", 1);
    }
    assert!(program.launch("new").unwrap().is_first_launch);
    for _ in 1..MAX_SETTLING_LAUNCHES {
        assert!(program.launch("new").is_none());
    }
    assert!(program.launch("new").is_some());
}

#[test]
fn a_kernel_with_ever_new_shapes_is_measured_only_where_one_comes_again() {
    let mut program = Program::new(1);
    program.launch("a").unwrap();
    for blocks in 2..=FEW_SHAPES {
        program.announce("a", blocks);
    }
    for is_repeated in [false, true] {
        program.previous_shape = None;
        let site = program.announce("a", 100).unwrap();
        assert_eq!(
            program.schedule.choose(site, program.now).is_some(),
            is_repeated
        );
    }
}

#[test]
fn collectives_and_kernels_that_do_not_match_are_never_measured() {
    let policy = Policy {
        kernels: "gemm|nccl".to_owned(),
        budget_permille: 50,
        ..Policy::default()
    };
    let mut program = Program::with_policy(1, &policy);
    for _ in 0..3 {
        assert!(program.launch("ncclDevKernel_AllGather").is_none());
        assert!(program.launch("softmax").is_none());
    }
    assert_eq!(
        program.last_skip_reasons(),
        [SkipReason::COLLECTIVE, SkipReason::NOT_SELECTED]
    );
    assert!(program.launch("sgemm").is_some());
}

#[test]
fn a_site_is_given_up_after_two_failures_and_everything_after_four_in_a_row() {
    let mut program = Program::new(1);
    for name in ["a", "b"] {
        for _ in 0..MAX_FAILURES_PER_SITE {
            program.previous_shape = None;
            let ticket = program.launch(name).unwrap();
            program.finish(&ticket, Outcome::Failed);
        }
        program.previous_shape = None;
        assert!(program.launch(name).is_none());
    }
    assert!(program.launch("c").is_none());
    assert_eq!(program.last_skip_reasons(), [SkipReason::REFUSED; 3]);
}

#[test]
fn measuring_pauses_while_another_tool_has_the_counters() {
    let mut program = Program::new(1);
    let ticket = program.launch("a").unwrap();
    program.finish(&ticket, Outcome::Busy);
    assert!(program.launch("b").is_none());
    assert_eq!(program.last_skip_reasons(), [SkipReason::REFUSED; 2]);

    program.now += BUSY_PAUSE_NS;
    assert!(program.launch("b").is_some());
}

#[test]
fn nothing_is_measured_before_the_start_during_a_back_off_or_after_the_close() {
    let mut program = Program::new(1);
    program.now = 0;
    assert!(program.launch("a").is_none());

    program.now = 2 * SECOND_NS;
    program
        .schedule
        .back_off(program.now - PASS_NS, program.now);
    assert!(program.launch("a").is_none());
    program.now += BACK_OFF_FACTOR * PASS_NS;
    assert!(program.launch("a").is_some());

    program.schedule.close();
    assert!(program.launch("b").is_none());
}

#[test]
fn the_sites_of_a_shape_and_of_a_program_are_bounded() {
    let mut program = Program::new(1);
    let mut sites = Vec::new();
    for blocks in 1..=100 {
        program.announce("before", blocks);
        sites.push(program.announce("a", 1));
    }
    sites.dedup();
    assert_eq!(sites.len() as u32, MAX_SITES_PER_SHAPE + 1);

    for blocks in 0..MAX_SITES as u32 {
        program.announce("b", blocks);
    }
    assert_eq!(program.announce("c", 1), None);
    assert_eq!(program.report(true).len(), MAX_SITES);
}

#[test]
fn values_are_reported_at_once_totals_as_the_age_doubles_and_all_again_after_a_loss() {
    let mut program = Program::new(64);
    program.launch("a");
    let ticket = program.launch("a").unwrap();
    assert_eq!(program.report(false).len(), 2);

    program.launch("a");
    assert!(program.report(false).is_empty());
    program.succeed(&ticket);
    let [with_values] = &program.report(false)[..] else {
        panic!("not one site")
    };
    assert_eq!(
        with_values.launches, 1,
        "all sites' totals are of one moment"
    );

    program.now += SECOND_NS;
    let [with_totals] = &program.report(false)[..] else {
        panic!("not one site")
    };
    assert_eq!(with_totals.launches, 2);

    program.schedule.report_was_lost();
    assert_eq!(program.report(false).len(), 2);
}

#[test]
fn a_kernels_record_is_matched_to_its_launch_by_correlation_id() {
    let mut program = Program::new(1);
    assert!(!program.schedule.saw_kernel(7, 1, || "in a graph"));
    assert!(program.schedule.is_blind());

    program.announce("as launched", 1);
    program.schedule.mark_measured(program.correlation);
    let same_slot = program.correlation + MAX_LAUNCHES_IN_FLIGHT as u32;
    assert!(!program.schedule.saw_kernel(same_slot, 1, || "another"));
    assert!(
        program
            .schedule
            .saw_kernel(program.correlation, 1, || "as recorded")
    );
    assert!(!program.schedule.is_blind());
    assert_eq!(program.report(true)[0].kernel, name_hash("as recorded"));
}

#[test]
fn a_group_that_the_values_point_to_is_only_for_a_kernel_that_matters() {
    let mut program = Program::new(1);
    program.pointed_to = [1].into_iter().collect();
    let mut followed_up = Vec::new();
    for _ in 0..20 {
        for (name, duration_ns) in [("long", SECOND_NS), ("short", MILLISECOND_NS)] {
            if let Some(ticket) = program.launch_for(name, duration_ns)
                && program.succeed(&ticket) == 1
            {
                followed_up.push(name);
            }
        }
    }
    assert_eq!(followed_up, ["long"]);
    assert!(
        program
            .last_skip_reasons()
            .iter()
            .all(|&reason| reason == SkipReason::NONE)
    );
}

#[test]
fn sampling_gives_way_to_a_new_kernel_at_once_and_to_other_passes_after_its_turn() {
    let mut program = Program::new(2);
    program.schedule.sample_stalls();
    let ticket = program.launch("a").unwrap();
    program.succeed(&ticket);
    let began_ns = program.now;
    program
        .schedule
        .change_turns(|turns| turns.has_started(Context::default(), began_ns));

    assert!(program.launch("b").is_some());
    let waited = (0..5000)
        .take_while(|_| program.launch("a").is_none())
        .count();
    assert!(
        (990..1010).contains(&waited),
        "{waited} launches of a millisecond"
    );
}
