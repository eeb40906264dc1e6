//! The collector on real threads, with a real spool.

use std::collections::HashSet;
use std::os::fd::OwnedFd;
use std::sync::mpsc;
use std::thread;

use wire::probe::spool::Entry;
use wire::{Kind, Record};

use super::*;
use crate::spool::{Spool, read_journal};

const CALL: CallInfo = CallInfo {
    time: 1000,
    domain: "",
};

struct Fixture {
    nvtx: &'static NvtxCollector,
    outbox: &'static Outbox,
    process: &'static Process,
    spool: OwnedFd,
}

impl Fixture {
    fn new() -> Self {
        let outbox = Outbox::opened();
        let process: &Process = Box::leak(Box::new(Process::current()));
        let threads = Box::leak(Box::new(ThreadCollector::new(outbox)));
        let demand = Box::leak(Box::new(Demand::new(process)));
        let nvtx: &NvtxCollector = Box::leak(Box::new(NvtxCollector::new(
            outbox, process, threads, demand,
        )));
        let spool = Spool::create().unwrap();
        nvtx.start(spool.journal);
        Fixture {
            nvtx,
            outbox,
            process,
            spool: spool.file,
        }
    }

    fn push(&self, text: &str) -> Option<usize> {
        self.nvtx.with_own_buffer(|buffer| buffer.push(CALL, text))
    }

    fn pop(&self) -> Option<usize> {
        self.nvtx.with_own_buffer(|buffer| buffer.pop(CALL, ""))?
    }

    fn mark(&self, text: &str) -> Option<()> {
        self.nvtx.with_own_buffer(|buffer| buffer.mark(CALL, text))
    }

    fn start(&self, text: &str) -> Option<RangeHandle> {
        self.nvtx.with_own_buffer(|buffer| buffer.start(CALL, text))
    }

    fn end(&self, range: RangeHandle) -> Option<()> {
        self.nvtx
            .with_buffer_of(range, |buffer| buffer.end(CALL, range, ""))
    }

    /// The texts of this kind that the sampler would find in the journal.
    fn journaled(&self, kind: Kind) -> Vec<String> {
        let bytes = read_journal(&self.spool);
        let entries = Entry::read_all(&bytes).filter(|entry| entry.event().kind == kind);
        entries.map(|entry| entry.text.to_owned()).collect()
    }

    /// Runs `work` while another thread is in the middle of a call.
    fn while_a_call_is_stuck(&self, work: impl FnOnce()) {
        let (has_entered, entered) = mpsc::channel();
        thread::scope(|scope| {
            let (_release, released) = mpsc::channel::<()>();
            scope.spawn(move || {
                self.nvtx.with_own_buffer(|_| {
                    has_entered.send(()).unwrap();
                    let _ = released.recv();
                })
            });
            entered.recv().unwrap();
            work();
        });
    }
}

#[test]
fn calls_go_on_while_another_thread_is_inside_one() {
    let fixture = Fixture::new();
    fixture.mark("first");
    fixture.while_a_call_is_stuck(|| {
        let _directory = fixture.nvtx.registry.directory();
        let _large_block = fixture.nvtx.shared.large_block();
        // During an exit, a call that meets a held lock gives `None` and does not hang.
        fixture.process.begin_exit();

        assert_eq!(fixture.push("pushed"), Some(0));
        assert_eq!(fixture.mark("second"), Some(()));
        assert_eq!(fixture.pop(), Some(0));
        let range = fixture.start("started").unwrap();
        assert_eq!(fixture.end(range), Some(()));
    });
    assert_eq!(fixture.journaled(Kind::Range), ["pushed", "started"]);
    assert_eq!(fixture.journaled(Kind::Mark), ["first", "second"]);
}

#[test]
fn an_exit_inside_a_call_gives_up_the_last_flush_and_leaves_all_in_the_journal() {
    let fixture = Fixture::new();
    fixture.mark("kept");
    fixture.while_a_call_is_stuck(|| {
        fixture.process.begin_exit();
        fixture.nvtx.stop(0, Ending::Exit);
    });
    assert!(fixture.outbox.take_sent().events.is_empty());
    assert_eq!(fixture.journaled(Kind::Mark), ["kept"]);
}

#[test]
fn a_range_ends_on_another_thread_after_its_own_has_ended() {
    let fixture = Fixture::new();
    let mut starter = ThreadId::default();
    let mut range = RangeHandle::default();
    thread::scope(|scope| {
        scope.spawn(|| {
            starter = system::current_thread();
            range = fixture.start("handed over").unwrap();
        });
    });
    for _ in 0..3 {
        fixture.nvtx.flush(0);
    }
    fixture.end(range);
    fixture.nvtx.flush(0);

    let sent = fixture.outbox.take_sent();
    assert_eq!(sent.of_kind(Kind::OpenRange).len(), 1);
    let [ended] = sent.of_kind(Kind::Range)[..] else {
        panic!("not one range")
    };
    assert_eq!(ended.text, "handed over");
    assert_eq!(ended.event.thread(), starter);
}

#[test]
fn the_buffers_of_ended_threads_are_used_again_and_their_events_arrive() {
    let fixture = Fixture::new();
    let mut buffers = HashSet::new();
    for _ in 0..50 {
        thread::scope(|scope| {
            scope.spawn(|| {
                let range = fixture.start("brief").unwrap();
                fixture.end(range);
                buffers.insert(range.buffer_index());
            });
        });
        fixture.nvtx.flush(0);
    }
    assert_eq!(buffers.len(), 2);
    assert_eq!(fixture.outbox.take_sent().of_kind(Kind::Range).len(), 50);
}

#[test]
fn a_thread_that_lost_its_buffer_while_idle_gets_another() {
    let fixture = Fixture::new();
    fixture.mark("before");
    fixture.nvtx.flush(0);
    fixture.nvtx.flush(0);
    thread::scope(|scope| {
        scope.spawn(|| fixture.push("the other thread's"));
    });
    assert_eq!(fixture.pop(), None);
    assert_eq!(fixture.push("own"), Some(0));
}

#[test]
fn every_range_of_busy_threads_is_in_the_stream_or_in_the_journal_but_not_in_both() {
    const THREADS: usize = 4;
    const RANGES: usize = 20_000;
    let fixture = Fixture::new();
    thread::scope(|scope| {
        for thread in 0..THREADS {
            let fixture = &fixture;
            scope.spawn(move || {
                for range in 0..RANGES {
                    fixture.push(&format!("{thread}.{range}"));
                    fixture.pop();
                }
            });
        }
        for _ in 0..20 {
            fixture.nvtx.flush(0);
            thread::yield_now();
        }
    });

    let sent = fixture.outbox.take_sent();
    let ranges = sent.of_kind(Kind::Range);
    let ids: HashSet<u32> = ranges.iter().map(|range| range.event.correlation).collect();
    assert_eq!(ids.len(), ranges.len());

    let mut texts = fixture.journaled(Kind::Range);
    texts.extend(ranges.iter().map(|range| range.text.clone()));
    assert_eq!(texts.len(), THREADS * RANGES);
    assert_eq!(HashSet::<String>::from_iter(texts).len(), THREADS * RANGES);
}

#[test]
fn ranges_beyond_the_limit_are_left_out_with_one_warning_and_their_pops_close_nothing() {
    const PUSHES: usize = 200;
    let fixture = Fixture::new();
    let text = "x".repeat(wire::limits::TEXT_BYTES);
    for depth in 0..PUSHES {
        assert_eq!(fixture.push(&text), Some(depth));
    }
    for depth in (0..PUSHES).rev() {
        assert_eq!(fixture.pop(), Some(depth));
    }
    fixture.push("afterwards");
    fixture.pop();
    fixture.nvtx.flush(0);

    let sent = fixture.outbox.take_sent();
    assert_eq!(
        sent.of_kind(Kind::Range).len(),
        128 + 1,
        "4 MiB hold 128 of them"
    );
    assert_eq!(
        sent.records
            .iter()
            .filter(|record| matches!(record, Record::Note(_)))
            .count(),
        1
    );
}

#[test]
fn a_handle_from_an_earlier_recording_ends_nothing() {
    let fixture = Fixture::new();
    let earlier = fixture.start("earlier").unwrap();
    fixture.nvtx.forget();
    fixture.start("later");
    fixture.end(earlier);
    fixture.nvtx.flush(0);
    assert!(fixture.outbox.take_sent().of_kind(Kind::Range).is_empty());
}

#[test]
fn a_busy_thread_seldom_blocks_its_signals_and_all_its_ranges_arrive() {
    const RANGES: usize = 100_000;
    let fixture = Fixture::new();
    let times_before = system::TIMES_WITHOUT_SIGNALS.get();
    for _ in 0..RANGES {
        fixture.push("step");
        fixture.pop();
    }
    // Its buffers grow by doubling, while it fills some hundred blocks and some dozen journals.
    let times = system::TIMES_WITHOUT_SIGNALS.get() - times_before;
    assert!(times < 16, "{times}");

    fixture.nvtx.flush(0);
    let sent = fixture.outbox.take_sent();
    let ranges = sent
        .events
        .iter()
        .filter(|sent| sent.event.kind == Kind::Range);
    assert_eq!(ranges.count(), RANGES);
}
