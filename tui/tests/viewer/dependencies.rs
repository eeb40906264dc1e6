//! Work that waits for another stream, a host function or a busy engine: its finding, its
//! selection, and the critical path.

use wire::DeviceId;
use wire::record::Device;
use wire::stack::ThreadState;

use crate::planted::{
    Found, MODEL_LINE, assert_first, job, line, model, running, spend, state, under,
};
use crate::press;
use crate::runs::{MS, Run, US};

const MAPPED: i64 = 12;
const MAPPER: u32 = 15;
const WAIT_LINE: u32 = 44;

/// Says that the GPU has so many SMs. A made-up kernel fills 8 of them.
fn describe_gpu(run: &mut Run, sm_count: u32) {
    run.record(Device {
        id: DeviceId(0),
        name: "Card 0".into(),
        compute_capability: [9, 0],
        sm_count,
        warps_per_sm: 64,
        blocks_per_sm: 32,
        registers_per_sm: 65_536,
        shared_bytes_per_sm: 233_472,
        ..Device::default()
    });
}

/// Launches a kernel on the mapper's stream, and gives its end.
fn update_map(run: &mut Run, ns: u64) -> u64 {
    let own_stream = std::mem::replace(&mut run.stream, MAPPER);
    let own_free = std::mem::replace(&mut run.gpu_free, 0);
    run.at(&line(33));
    run.kernel("update_map", ns);
    run.record_event(MAPPED);
    run.stream = own_stream;
    std::mem::replace(&mut run.gpu_free, own_free)
}

/// How the detector's stream comes to wait for the mapper's.
#[derive(Clone, Copy, PartialEq)]
enum Wait {
    Recorded,
    Unrecorded,
    None,
}

fn mapping(wait: Wait, sm_count: u32) -> Run {
    job(100, |run, step| {
        if step == 0 {
            describe_gpu(run, sm_count);
        }
        let mapped = update_map(run, 3 * MS);
        if wait == Wait::Recorded {
            run.at(&line(WAIT_LINE));
            run.wait_for_event(MAPPED);
        }
        if wait != Wait::None {
            run.gpu_free = mapped;
        }
        model(run);
        run.wait();
    })
}

#[test]
fn a_needless_wait_for_another_stream_is_found_at_its_line() {
    let wait = |waits| if waits { Wait::Recorded } else { Wait::None };
    let found = assert_first("stream_dependency", WAIT_LINE, |waits| {
        mapping(wait(waits), 32)
    });
    assert_eq!(found.kinds(), ["stream_dependency"]);
    let words = ["\"embed\" on stream 7", "\"update_map\" on stream 15"];
    found.assert_says("stream_dependency", &words);
    assert_eq!(
        Found::of(&mapping(Wait::None, 32).finish()).kinds(),
        [""; 0]
    );
}

#[test]
fn a_wait_that_was_not_recorded_is_inferred_unless_the_gpu_had_no_room() {
    let found = Found::of(&mapping(Wait::Unrecorded, 32).finish());
    found.assert_says("stream_dependency", &["judged by their times"]);
    assert_eq!(found.0[0]["location"]["line"], MODEL_LINE);

    for wait in [Wait::Recorded, Wait::Unrecorded] {
        assert_eq!(Found::of(&mapping(wait, 8).finish()).kinds(), [""; 0]);
    }
}

fn with_host_function(ns: u64) -> Run {
    job(100, |run, _| {
        model(run);
        run.at(&line(50));
        run.call("cuLaunchHostFunc", 5 * US, 0);
        run.gpu_free += ns;
        run.kernel("publish", MS);
        run.wait();
    })
}

#[test]
fn a_slow_host_function_is_found_and_its_time_stays_unknown_in_the_totals() {
    let ns = |is_slow| if is_slow { 4 * MS } else { 0 };
    let found = assert_first("stream_dependency", 50, |is_slow| {
        with_host_function(ns(is_slow))
    });
    assert_eq!(found.kinds(), ["stream_dependency"]);
    found.assert_says("stream_dependency", &["cudaLaunchHostFunc"]);

    let device = &with_host_function(4 * MS).finish().json("summary")["devices"][0];
    assert_eq!(device["unknown_ns"].as_u64().unwrap() / MS, 400);
}

#[test]
fn a_camera_loops_rare_waits_for_a_stream_and_a_mutex_are_found_without_a_gain() {
    let pacing = under(3, "/usr/include/c++/13/thread", "sleep_until");
    let run = job(240, |run, image| {
        let due = (image * 33_333 * US).saturating_sub(run.now);
        spend(run, &pacing, state(ThreadState::SLEEP), due);
        if image % 120 == 59 {
            spend(run, &line(41), state(ThreadState::LOCK), 36 * MS);
        }
        if image % 60 == 30 {
            run.gpu_free = update_map(run, 36 * MS);
        }
        run.at(&line(WAIT_LINE));
        run.wait_for_event(MAPPED);
        model(run);
        run.wait();
    });
    let found = Found::of(&run.finish());
    for (kind, own_line, words) in [
        ("stream_dependency", WAIT_LINE, "4 waits of about 36.0 ms"),
        ("blocked", 41, "2 pauses"),
    ] {
        found.assert_says(kind, &[words]);
        assert_eq!(found.get(kind)["location"]["line"], own_line);
        assert!(found.get(kind)["gain_ns"].is_null());
    }
    for kind in ["pauses", "synchronisation", "small_grid"] {
        assert!(!found.kinds().contains(&kind), "{kind}");
    }
}

#[test]
fn enter_goes_to_what_work_waited_for() {
    for (wait, sm_count, how) in [
        (Wait::Recorded, 32, "through an event"),
        (Wait::Unrecorded, 32, "to judge by their times"),
        (Wait::Unrecorded, 8, "which filled the GPU"),
    ] {
        let trace = mapping(wait, sm_count).finish();
        let screen = &mut trace.view((100, 28), &[], &[]);
        let selected = press(screen, "/embed\r", "kernel embed, at");
        let words = format!("ms for \"update_map\" of stream 15, {how}");
        assert!(selected.contains(&words), "{selected}");
        press(screen, "]", "call cudaLaunchKernel");
        press(screen, "]", "kernel embed, at");
        press(screen, "\r", "kernel update_map, at");
        press(screen, "\r", "call cudaLaunchKernel");
    }
}

#[test]
fn a_gap_says_that_it_waited_for_a_host_function() {
    let trace = with_host_function(4 * MS).finish();
    let screen = &mut trace.view((100, 28), &[], &[]);
    press(
        screen,
        "3\r",
        "the next work waited 4.00 ms for a host function",
    );
    press(screen, "\r", "call cudaLaunchHostFunc");
}

#[test]
fn the_critical_path_leads_through_what_was_waited_for_and_past_what_ran_beside() {
    for wait in [Wait::Recorded, Wait::None] {
        let run = job(20, |run, _| {
            spend(run, &line(5), running(), 2 * MS);
            let mapped = update_map(run, 3 * MS);
            if wait == Wait::Recorded {
                run.wait_for_event(MAPPED);
                run.gpu_free = mapped;
            }
            model(run);
            run.wait();
        });
        let trace = run.finish();
        let screen = &mut trace.view((100, 28), &[], &[]);
        press(screen, "/attend\r", "kernel attend, at");
        let text = press(screen, "x", "ms critical path, at");
        let is_on_path = wait == Wait::Recorded;
        let part = if is_on_path {
            "\"update_map\" 33%"
        } else {
            "\"embed\" 33%"
        };
        assert!(text.contains(part), "{text}");

        let row = text.lines().position(|row| row.contains("stream 15"));
        let mut cells = (0..100).filter_map(|x| screen.terminal().cell(row? as u16, x));
        assert_eq!(cells.any(|cell| cell.underline()), is_on_path, "{text}");
    }
}

#[test]
fn a_graphs_wait_for_a_host_node_without_a_record_is_unknown_and_no_launch_time() {
    const GRAPH: i64 = 3;
    for (kind, value) in [(wire::Kind::Kernel, GRAPH), (wire::Kind::Memset, 0)] {
        let mut run = Run::new();
        run.call("cuGraphLaunch", 5 * US, 0);
        run.work(kind, 0, value, MS);
        run.work(kind, 0, value, MS);
        run.gpu_free += 5 * MS;
        run.work(kind, 0, value, MS);
        run.wait();
        let gpu = &run.finish().json("summary")["devices"][0];
        assert_eq!(gpu["launch_ns"], US);
        assert_eq!(gpu["unknown_ns"], 5 * MS + US);
    }
}
