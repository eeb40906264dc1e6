//! Real recordings, played to the stand-in driver. Each record is reported once it has ended.

use std::time::Duration;

use recordings::{Row, RowKind};

use crate::gpu::{DRIVER, intern, start_cuda};
use crate::nvtx;
use activity::{Activity, ActivityKind, now};

/// CUPTI's flag for the marker with which a range begins.
const RANGE_START: u64 = 2;

/// A row of a recording, ready to be played.
struct Prepared<'a> {
    row: &'a Row,
    /// What the driver is told. A range has none: it goes through NVTX, and so takes the times of
    /// the replay.
    activity: Option<Activity>,
}

/// Plays the recording of this name at its own pace.
pub fn once(name: &str, device: u32) {
    let rows = recordings::rows(name);
    let prepared = prepare(&rows, device);
    let zero = now();
    play(&prepared, |time| zero + time, 0);
}

/// Plays the second half of a recording over and over. `text` is `NAME,RATE,SECONDS`.
pub fn in_a_loop(text: &str, device: u32) {
    let [name, rate, seconds] = text.split(',').collect::<Vec<_>>()[..] else {
        panic!("loop=NAME,RATE,SECONDS")
    };
    let rate: u64 = rate.parse().expect("a number");
    let seconds: u64 = seconds.parse().expect("a number");
    let mut rows = recordings::rows(name);
    let step_starts: Vec<u64> = rows
        .iter()
        .filter(|row| row.name == "step")
        .map(|row| row.start)
        .collect();
    let steady = step_starts[step_starts.len() / 2]..step_starts[step_starts.len() - 1];
    rows.retain(|row| steady.contains(&row.start));
    let kernels = rows
        .iter()
        .filter(|row| row.kind == RowKind::Kernel)
        .count() as u64;
    let correlations = rows.iter().map(|row| row.correlation).max().unwrap_or(0);
    let prepared = prepare(&rows, device);
    let lap_ns = kernels * 1_000_000_000 / rate;
    let zero = now();
    for lap in 0..(seconds * rate).div_ceil(kernels) {
        play(
            &prepared,
            |time| {
                zero + lap * lap_ns + (time - steady.start) * lap_ns / (steady.end - steady.start)
            },
            lap as u32 * correlations,
        );
    }
}

/// `time_of` turns a time of the recording into one of the monotonic clock.
fn play(rows: &[Prepared<'_>], time_of: impl Fn(u64) -> u64, earlier_correlations: u32) {
    for Prepared { row, activity } in rows {
        let start = time_of(row.start);
        let end = time_of(row.end);
        let correlation = row.correlation + earlier_correlations;
        std::thread::sleep(Duration::from_nanos(end.saturating_sub(now())));
        match activity {
            Some(activity) => DRIVER(&Activity {
                start,
                end,
                correlation,
                ..*activity
            }),
            None if row.number("flags") == RANGE_START => nvtx::push(&row.name),
            None => nvtx::pop(),
        }
    }
}

/// Does all that is slow, the start of CUDA included, so that none of it is left for the replay.
fn prepare(rows: &[Row], device: u32) -> Vec<Prepared<'_>> {
    start_cuda();
    rows.iter()
        .map(|row| Prepared {
            row,
            activity: activity_of(row, device),
        })
        .collect()
}

fn activity_of(row: &Row, device: u32) -> Option<Activity> {
    let base = Activity {
        device,
        lane: row.lane,
        name: intern(&row.name).as_ptr(),
        ..Activity::default()
    };
    Some(match row.kind {
        RowKind::Kernel => Activity {
            grid: row.numbers("grid").map(|size| size as u32),
            block: row.numbers("block").map(|size| size as u32),
            registers: row.number("regs") as u16,
            shared: row.numbers("smem").map(|size| size as u32),
            amount: row.number("graph"),
            ..base
        },
        RowKind::Memcpy => {
            let route = [
                row.name_number() as u8,
                row.number("src") as u8,
                row.number("dst") as u8,
            ];
            Activity {
                kind: ActivityKind::Copy,
                route,
                amount: row.number("bytes"),
                ..base
            }
        }
        RowKind::Memset => Activity {
            kind: ActivityKind::Memset,
            amount: row.number("bytes"),
            ..base
        },
        RowKind::Driver => Activity {
            kind: ActivityKind::Call,
            ..base
        },
        RowKind::Overhead => Activity {
            kind: ActivityKind::Overhead,
            amount: row.name_number().into(),
            ..base
        },
        RowKind::Nvtx => return None,
    })
}
