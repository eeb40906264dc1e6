//! Which launches and waits show that GPU work is missing.

use wire::Event;
use wire::codes::CallRole;
use wire::measure::{Span, Unreported};

const MS: u64 = 1_000_000;

#[derive(Default)]
struct Program {
    unreported: Unreported,
    last_id: u32,
}

impl Program {
    fn call(&mut self, role: CallRole, start: u64, end: u64) -> u32 {
        self.last_id += 1;
        self.unreported.add_call(
            &Event {
                start,
                end,
                correlation: self.last_id,
                ..Event::default()
            },
            role,
        );
        self.last_id
    }

    fn work(&mut self, correlation: u32, start: u64, end: u64) {
        self.unreported.add_work(&Event {
            start,
            end,
            correlation,
            ..Event::default()
        });
    }
}

/// Twenty steps of 10 ms, each with a kernel of 1 ms and a wait of the length that `wait_ns` gives.
fn steps(wait_ns: impl Fn(u64) -> u64, is_short_of_cpu: bool) -> Vec<Span> {
    let mut program = Program::default();
    program.unreported.has_close_clocks = true;
    program.unreported.is_short_of_cpu = is_short_of_cpu;
    for step in 0..20 {
        let start = step * 10 * MS;
        let launch = program.call(CallRole::Launch, start, start + 1);
        program.work(launch, start + 1, start + MS);
        program.call(CallRole::Wait, start + 2, start + wait_ns(step));
    }
    program.unreported.finish()
}

#[test]
fn a_kernel_whose_waits_always_outlast_it_has_launched_more() {
    let expected: Vec<_> = (0..20)
        .map(|step| Span::new((step * 10 + 1) * MS, (step * 10 + 6) * MS))
        .collect();
    assert_eq!(steps(|_| 6 * MS, false), expected);
}

#[test]
fn a_thread_that_wakes_late_shows_no_missing_work() {
    assert_eq!(
        steps(|step| if step >= 10 { 6 * MS } else { MS + 9 }, false),
        []
    );
    assert_eq!(steps(|_| 6 * MS, true), []);
}

#[test]
fn a_launch_behind_a_long_queue_is_waited_for_however_long_that_takes() {
    let mut program = Program::default();
    let queued: Vec<u32> = (0..30)
        .map(|index| program.call(CallRole::Launch, index * 2, index * 2 + 1))
        .collect();
    // This is for another stream.
    program.call(CallRole::Wait, MS, 2 * MS);
    for (index, launch) in (0..).zip(queued) {
        program.work(launch, index * 500 * MS, (index + 1) * 500 * MS);
        assert_eq!(program.unreported.settle((index + 1) * 500 * MS), []);
    }
    assert_eq!(program.unreported.finish(), []);
}

#[test]
fn work_that_a_hole_accounts_for_is_not_missing_twice() {
    for (hole, expected) in [
        (Span::new(0, 3 * MS), vec![]),
        (Span::new(0, MS), vec![Span::new(2 * MS, 9 * MS)]),
    ] {
        let mut program = Program::default();
        program.unreported.excuse(hole);
        program.call(CallRole::GraphLaunch, MS, 2 * MS);
        program.call(CallRole::Wait, 3 * MS, 9 * MS);
        assert_eq!(program.unreported.settle(2000 * MS), expected);
    }
}
