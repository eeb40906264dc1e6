//! Jobs in which the launching thread waits for another, sleeps, or runs compiled code.

use wire::stack::{Entry, EntryKind, ThreadState};

use crate::planted::{
    Entries, Found, MODEL_LINE, assert_first, entry, item, job, line, model, running, spend, state,
    under,
};
use crate::runs::{MS, PID, Run, US};

const PRODUCER: u32 = PID + 1;
const MONITOR: u32 = PID + 2;

/// The line at which the launching thread waits.
const WAITING_LINE: u32 = 7;

fn native(file: &'static str, line: u32, function: &'static str) -> Entry<&'static str> {
    Entry {
        kind: EntryKind::NATIVE,
        ..entry(file, line, function)
    }
}

/// A function of the C library, which this line of the user's has called.
fn in_libc(own_line: u32, function: &'static str) -> Entries {
    vec![
        native("/src/job.cu", own_line, "main"),
        native("/lib/libc.so.6", 0, function),
    ]
}

fn at_queue() -> Entries {
    under(
        WAITING_LINE,
        "/usr/lib/python3.12/threading.py",
        "Condition.wait",
    )
}

/// Makes a job that waits in the stack `waiting` in each step, while each of `others` is at a line.
fn waiting_job(waiting: &Entries, others: &[(u32, u32, ThreadState)], is_slow: bool) -> Run {
    job(100, |run, step| {
        let ns = if is_slow {
            (11 + step * step % 7) * MS
        } else {
            0
        };
        for &(thread, own_line, doing) in others {
            run.beside(thread, &line(own_line), state(doing), ns);
        }
        spend(run, waiting, state(ThreadState::LOCK), ns);
        model(run);
        item(run, 21);
    })
}

#[test]
fn a_slow_producer_is_found_at_its_own_line() {
    let monitor = (MONITOR, 40, ThreadState::SLEEP);
    for (waiting, others) in [
        (at_queue(), vec![(PRODUCER, 13, ThreadState::SLEEP)]),
        (at_queue(), vec![(PRODUCER, 13, ThreadState::FILE), monitor]),
        (
            in_libc(WAITING_LINE, "pthread_cond_wait"),
            vec![(PRODUCER, 13, ThreadState::RUNNING), monitor],
        ),
    ] {
        let found = assert_first("blocked", 13, |is_slow| {
            waiting_job(&waiting, &others, is_slow)
        });
        found.assert_says(
            "blocked",
            &["another thread's results", "100% of this time"],
        );
    }
}

#[test]
fn a_mutex_and_a_queue_whose_producer_is_not_known_are_found_where_the_thread_waits() {
    let sleepers = vec![
        (PRODUCER, 13, ThreadState::SLEEP),
        (MONITOR, 40, ThreadState::SLEEP),
    ];
    for (waiting, others) in [
        (at_queue(), sleepers),
        (
            in_libc(WAITING_LINE, "pthread_mutex_lock"),
            vec![(PRODUCER, 13, ThreadState::RUNNING)],
        ),
    ] {
        assert_first("blocked", WAITING_LINE, |is_slow| {
            waiting_job(&waiting, &others, is_slow)
        });
    }
}

#[test]
fn a_sleep_for_the_rest_of_a_period_is_no_cost_and_a_fixed_one_is() {
    const OVERSLEEP_NS: u64 = 80 * US;
    let kinds = |sleep_ns: &dyn Fn(u64) -> u64| {
        let run = job(200, |run, _| {
            let began = run.now;
            model(run);
            run.kernel("finish", 700 * US);
            item(run, 21);
            let ns = sleep_ns(run.now - began) + OVERSLEEP_NS;
            spend(run, &line(30), state(ThreadState::SLEEP), ns);
        });
        Found::of(&run.finish()).kinds().join(" ")
    };
    assert_eq!(kinds(&|work_ns| 1000 * MS / 30 - work_ns), "");
    assert_eq!(kinds(&|work_ns| 25 * MS - work_ns), "");
    assert!(kinds(&|_| 25 * MS).starts_with("blocked"));
}

/// Makes a job whose code runs in `stack` for a part of its time, and without a stack for the rest.
fn computing_job(stack: &Entries, is_slow: bool) -> Run {
    job(100, |run, step| {
        if is_slow {
            spend(run, stack, running(), (5 + step % 3) * MS);
            spend(run, &Entries::new(), running(), (8 + step * step % 7) * MS);
        }
        model(run);
        item(run, 21);
    })
}

#[test]
fn compiled_code_is_found_by_its_samples_and_else_said_to_be_before_the_next_call() {
    let sorting = in_libc(13, "qsort");
    let found = assert_first("pauses", 13, |is_slow| computing_job(&sorting, is_slow));
    found.assert_says("pauses", &["most at libc.so.6 in qsort"]);

    let found = assert_first("pauses", MODEL_LINE, |is_slow| {
        computing_job(&Entries::new(), is_slow)
    });
    found.assert_says("pauses", &["only the next CUDA call"]);
}

#[test]
fn a_librarys_launching_thread_passes_the_blame_to_the_users() {
    let idle = vec![native("/lib/libc.so.6", 0, "syscall")];
    let compiler = "/venv/site-packages/jax/_src/interpreters/pxla.py";
    let compiling = under(13, compiler, "MeshComputation.compile");
    assert_first("compilation", 13, |compiles| {
        job(100, |run, step| {
            if compiles && step % 30 == 20 {
                run.beside(PRODUCER, &compiling, state(ThreadState::LOCK), 200 * MS);
                spend(run, &idle, state(ThreadState::LOCK), 200 * MS);
            }
            model(run);
            item(run, 21);
        })
    });
}

#[test]
fn a_compilation_includes_the_time_before_a_librarys_helper_tunes_its_kernels() {
    let compiler = "/venv/site-packages/jax/_src/interpreters/pxla.py";
    let compiling = under(13, compiler, "MeshComputation.compile");
    assert_first("compilation", 13, |compiles| {
        job(100, |run, step| {
            if compiles && step % 30 == 20 {
                // Only one of the helpers is sampled.
                let helper = MONITOR + step as u32;
                if step == 50 {
                    run.beside(helper, &[], running(), 120 * MS);
                }
                spend(run, &compiling, state(ThreadState::LOCK), 120 * MS);
                run.thread = helper;
                run.at(&[]);
                run.kernel("candidate", 10 * US);
                run.thread = PID;
                spend(run, &compiling, running(), 80 * MS);
            }
            model(run);
            item(run, 21);
        })
    });
}
