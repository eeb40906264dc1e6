use std::sync::Arc;

use cupti::records::memory::Pool;
use wire::memory::{Holder, Holdings, Owner};
use wire::stack::{Entry as StackEntry, EntryKind};

use super::super::hook::Report;
use super::*;

fn caller(line: u32) -> Caller {
    let entry = StackEntry {
        kind: EntryKind::PYTHON,
        line,
        ..StackEntry::default()
    };
    Caller {
        stack: Some(Arc::from([entry])),
        ..Caller::default()
    }
}

fn block(heap: Heap, address: u64, bytes: u64) -> DriverBlock {
    DriverBlock {
        heap,
        address,
        bytes,
        pool: None,
    }
}

/// A program that makes one change in each ns, and keeps PyTorch's totals.
#[derive(Default)]
struct Program {
    books: Books,
    now: u64,
    allocated_bytes: u64,
    reserved_bytes: u64,
}

impl Program {
    fn new() -> Self {
        let mut program = Program::default();
        program.books.expect_tensors();
        program
    }

    fn tensor(&mut self, action: Action, address: u64, bytes: u64, line: u32) {
        match action {
            Action::Allocate => self.allocated_bytes += bytes,
            Action::Free => self.allocated_bytes -= bytes,
            Action::Refuse => {}
        }
        self.now += 1;
        let report = Report {
            action,
            device: 0,
            address,
            bytes,
            allocated_bytes: self.allocated_bytes,
            reserved_bytes: self.reserved_bytes,
        };
        self.books.add_tensor_changes(&mut vec![TensorChange {
            time_ns: self.now,
            report,
            caller: caller(line),
        }]);
    }

    fn driver(&mut self, action: DriverAction) {
        self.now += 1;
        self.driver_at(self.now, action);
    }

    fn driver_at(&mut self, time_ns: u64, action: DriverAction) {
        self.books.add_driver_change(DriverChange {
            time_ns,
            device: DeviceId(0),
            action,
        });
    }

    fn table(&mut self) -> Table {
        self.now += 2 * wire::memory::REPEAT_NS;
        self.books.settle(self.now).tables.remove(0)
    }
}

fn allocation(block: DriverBlock, line: u32) -> DriverAction {
    DriverAction::Allocate {
        block,
        correlation: 0,
        caller: caller(line),
    }
}

fn of_line(table: &Table, line: u32) -> Holder {
    let holders = table.holdings.holders.iter().copied();
    let mut with_stacks = holders.filter(|holder| holder.stack.0 > 0);
    let found = with_stacks.find(|own| table.stacks[own.stack.0 as usize - 1][0].line == line);
    found.unwrap_or_default()
}

fn live(table: &Holdings, heap: Heap, owner: Owner) -> u64 {
    let is_wanted = |holder: &Holder| holder.heap == heap && holder.owner == owner;
    table.total(is_wanted, |holder| holder.live_bytes)
}

#[test]
fn floors_and_the_peak_are_those_of_a_plain_count() {
    const LINES: usize = 5;
    let mut program = Program::new();
    let mut blocks: Vec<[u64; 3]> = Vec::new();
    let mut held = [0u64; LINES];
    let mut random = 1u64;
    for _table in 0..20 {
        let mut floors = held;
        let mut at_peak = held;
        for _ in 0..200 {
            random = random
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1);
            let choice = random >> 33;
            if choice.is_multiple_of(2) || blocks.is_empty() {
                let new @ [address, bytes, line] = [program.now + 1, choice % 999 + 1, choice % 5];
                program.tensor(Action::Allocate, address, bytes, line as u32);
                held[line as usize] += bytes;
                blocks.push(new);
            } else {
                let [address, bytes, line] = blocks.swap_remove(choice as usize / 2 % blocks.len());
                program.tensor(Action::Free, address, bytes, 99);
                held[line as usize] -= bytes;
                floors[line as usize] = floors[line as usize].min(held[line as usize]);
            }
            if held.iter().sum::<u64>() > at_peak.iter().sum() {
                at_peak = held;
            }
        }

        let table = program.table();
        for line in 0..LINES {
            let holder = of_line(&table, line as u32);
            let found = [holder.live_bytes, holder.floor_bytes, holder.at_peak_bytes];
            assert_eq!(found, [held[line], floors[line], at_peak[line]]);
        }
    }
}

#[test]
fn pages_that_are_mapped_for_a_tensor_are_reserved_and_others_belong_to_their_line() {
    let mut program = Program::new();
    program.driver(allocation(block(Heap::VIRTUAL, 5000, 30), 1));
    for address in [1000, 1020] {
        program.driver(allocation(block(Heap::VIRTUAL, address, 20), 2));
    }
    program.reserved_bytes = 40;
    program.tensor(Action::Allocate, 1000, 25, 2);
    let table = program.table();
    assert_eq!(of_line(&table, 1).live_bytes, 30);
    assert_eq!(live(&table.holdings, Heap::VIRTUAL, Owner::STACK), 30);
    assert_eq!(live(&table.holdings, Heap::TENSORS, Owner::RESERVE), 15);
}

#[test]
fn a_block_whose_address_a_tensor_gets_later_is_no_segment() {
    let mut program = Program::new();
    let own = block(Heap::DEVICE, 1000, 20);
    program.driver(allocation(own, 1));
    program.driver(DriverAction::Free(own));
    program.driver(allocation(own, 2));
    program.reserved_bytes = 20;
    program.tensor(Action::Allocate, 1000, 20, 2);
    let table = program.table();
    assert_eq!(of_line(&table, 1).allocations, 1);
    assert_eq!(table.holdings.live_bytes(), 20);
}

#[test]
fn a_segment_whose_record_comes_after_its_table_is_not_counted_twice() {
    let mut program = Program::new();
    program.reserved_bytes = 20;
    program.tensor(Action::Allocate, 1000, 8, 1);
    program.table();
    program.driver_at(0, allocation(block(Heap::DEVICE, 1000, 20), 1));
    program.driver_at(0, allocation(block(Heap::DEVICE, 2000, 20), 2));
    let table = program.table();
    assert_eq!(live(&table.holdings, Heap::DEVICE, Owner::STACK), 20);
    assert_eq!(of_line(&table, 2).live_bytes, 20);
}

#[test]
fn records_of_two_threads_are_entered_in_the_order_of_their_times() {
    let mut program = Program::default();
    let shared = block(Heap::DEVICE, 1000, 20);
    program.driver_at(9, DriverAction::Free(shared));
    program.driver_at(5, allocation(shared, 1));
    let holder = of_line(&program.table(), 1);
    assert_eq!([holder.live_bytes, holder.at_peak_bytes], [0, 20]);
}

#[test]
fn a_pool_keeps_what_is_freed_until_it_is_trimmed() {
    let mut program = Program::default();
    let pooled = DriverBlock {
        pool: Some(Pool {
            address: 1000,
            bytes: 32,
            used_bytes: 5,
        }),
        ..block(Heap::POOL, 1000, 5)
    };
    let shrink = DriverAction::ShrinkPool {
        address: 1000,
        bytes: 0,
    };
    let for_graphs = allocation(block(Heap::POOL, 0, 64), 1);
    for (action, used, unused) in [
        (allocation(pooled, 1), 5, 27),
        (DriverAction::Free(pooled), 0, 32),
        (shrink, 0, 0),
        (for_graphs, 0, 64),
    ] {
        program.driver(action);
        let table = program.table().holdings;
        let found = [Owner::STACK, Owner::RESERVE].map(|owner| live(&table, Heap::POOL, owner));
        assert_eq!(found, [used, unused]);
    }
}

#[test]
fn a_refusal_of_the_driver_counts_unless_the_same_line_then_succeeds() {
    for (next_line, counts) in [(1, false), (2, true)] {
        let mut program = Program::default();
        program.driver(DriverAction::Refuse {
            heap: Heap::DEVICE,
            caller: caller(1),
        });
        program.driver(allocation(block(Heap::DEVICE, 1000, 20), next_line));
        let tables = program.books.close(program.now).tables;
        let refusals = tables.iter().filter(|own| own.holdings.refusal.is_some());
        assert_eq!(refusals.count(), usize::from(counts));
    }
}

#[test]
fn a_refusal_of_the_driver_is_on_the_gpu_that_its_thread_has_used() {
    let mut books = Books::default();
    let of_thread = |thread| Caller {
        thread: ThreadId(thread),
        ..Caller::default()
    };
    for (thread, device) in [(10, 1), (11, 0)] {
        books.add_driver_change(DriverChange {
            time_ns: thread.into(),
            device: DeviceId(device),
            action: DriverAction::Allocate {
                block: block(Heap::DEVICE, thread.into(), 1),
                correlation: 0,
                caller: of_thread(thread),
            },
        });
    }
    books.add_driver_change(DriverChange {
        time_ns: 20,
        device: DeviceId(0),
        action: DriverAction::Refuse {
            heap: Heap::DEVICE,
            caller: of_thread(10),
        },
    });
    let tables = books.close(30).tables;
    let refused = tables.iter().find(|own| own.holdings.refusal.is_some());
    assert_eq!(refused.unwrap().holdings.device, DeviceId(1));
}

#[test]
fn beyond_every_limit_the_totals_stay_right_and_little_is_kept() {
    const TENSORS: u64 = 470_000;
    let mut program = Program::new();
    program.reserved_bytes = TENSORS;
    for address in 1..=TENSORS {
        program.tensor(Action::Allocate, address, 1, (address % 10_000) as u32);
    }
    assert!(program.books.tensor_changes.len() <= MAX_WAITING);
    let full = program.table().holdings;
    assert_eq!(full.live_bytes(), TENSORS);
    assert_eq!(full.holders.len(), 513);
    assert_eq!(live(&full, Heap::TENSORS, Owner::EARLIER), 0);

    for address in 1..=TENSORS {
        program.tensor(Action::Free, address, 1, 0);
    }
    assert_eq!(program.table().holdings.live_bytes(), 0);
    // The accounts that have become empty make room for others.
    program.tensor(Action::Allocate, 1, 7, 20_000);
    assert_eq!(of_line(&program.table(), 20_000).live_bytes, 7);
}

#[test]
fn a_change_does_not_blur_the_quiet_time_before_it() {
    let mut program = Program::new();
    program.driver(allocation(block(Heap::DEVICE, 100, 10), 1));
    program.table();
    program.now += 3 * MIN_QUIET_NS;
    program.driver(allocation(block(Heap::DEVICE, 200, 90), 2));
    let changed_ns = program.now;

    let quiet = program.table().holdings;
    assert_eq!(quiet.time_ns, changed_ns);
    assert_eq!([quiet.least_taken_bytes, quiet.most_taken_bytes], [10, 10]);
}
