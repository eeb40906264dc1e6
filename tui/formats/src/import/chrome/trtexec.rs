//! The list that `trtexec --exportTimes` writes, with one object for each inference.

use wire::codes::{Direction, Level, Route};
use wire::record::Shape;
use wire::{Kind, ProcessId};

use super::json::Value;
use super::stream::{JsonStream, Scanned};
use crate::Error;
use crate::import::timeline::{StagedEvent, Timeline};

/// The file's milliseconds have this many decimals as ns.
const DECIMALS: u8 = 6;

const NOTE: &str = "trtexec times whole inferences. Each is shown as one kernel, with any \
    idle time inside it, and the streams are made up. Its starts have six digits, so late ones \
    are coarse. For the real kernels, run: sampler -- trtexec ...";

/// One part of an inference on the GPU.
struct Stage {
    /// What the file calls it, in today's releases and in older ones.
    names: &'static [StageKeys],
    /// The direction if it is a copy.
    direction: Option<Direction>,
}

struct StageKeys {
    start: &'static str,
    duration: &'static str,
}

const fn keys(start: &'static str, duration: &'static str) -> StageKeys {
    StageKeys { start, duration }
}

const STAGES: [Stage; 3] = [
    Stage {
        names: &[keys("startH2dMs", "h2dMs"), keys("startInMs", "inMs")],
        direction: Some(Direction::HOST_TO_DEVICE),
    },
    Stage {
        names: &[keys("startComputeMs", "computeMs")],
        direction: None,
    },
    Stage {
        names: &[keys("startD2hMs", "d2hMs"), keys("startOutMs", "outMs")],
        direction: Some(Direction::DEVICE_TO_HOST),
    },
];

pub fn is_inference(item: Value) -> bool {
    let [start, duration] = ["startComputeMs", "computeMs"].map(|key| time(item, key));
    start.is_some() && duration.is_some()
}

/// Reads the list, from after its opening bracket.
pub fn read(stream: &mut JsonStream) -> Result<Timeline, Error> {
    let mut timeline = Timeline::new("trtexec", "Run trtexec for at least one iteration.");
    timeline.note(Level::INFO, NOTE);
    let process = timeline.process_id(0, 0)?;
    timeline.process_mut(process).name = "trtexec".to_owned();
    let mut damaged_items = 0u64;
    let mut last_start = i64::MIN;
    loop {
        let scanned = stream.scan(|scanner| {
            if scanner.take(b']')? {
                return Ok(None);
            }
            let item = scanner.value()?;
            if !is_inference(item) {
                damaged_items += 1;
                return Ok(Some(Ok(())));
            }
            last_start = time(item, "startComputeMs").unwrap_or(last_start);
            Ok(Some(add_inference(item, process, &mut timeline)))
        })?;
        match scanned {
            Scanned::Found(Some(added)) => added?,
            Scanned::Found(None) => break,
            Scanned::Truncated => {
                timeline.cut_at = Some(last_start);
                let text = "The file is cut short. Every whole inference was read.";
                timeline.note(Level::WARNING, text);
                break;
            }
            Scanned::Damaged => {
                damaged_items += 1;
                stream.skip_to_next_event()?;
            }
        }
    }
    if damaged_items > 0 {
        let text = format!("Stretches of damaged JSON that were skipped: {damaged_items}.");
        timeline.note(Level::WARNING, text);
    }
    Ok(timeline)
}

fn add_inference(item: Value, process: ProcessId, timeline: &mut Timeline) -> Result<(), Error> {
    if let (Some(start), Some(end)) = (time(item, "startEnqMs"), time(item, "endEnqMs")) {
        let op = timeline.texts.add_label("", "enqueue")?;
        timeline.push(StagedEvent {
            end,
            process,
            op,
            ..StagedEvent::at(Kind::Range, start)
        })?;
    }
    for (lane, stage) in (1..).zip(&STAGES) {
        let Some(timed) = stage.names.iter().find_map(|keys| timed(item, keys)) else {
            continue;
        };
        let (kind, op) = match stage.direction {
            // With `--noDataTransfers`, the copies have times but no length.
            Some(_) if timed.start == timed.end => continue,
            Some(direction) => {
                let route = Route {
                    direction,
                    ..Route::default()
                };
                (Kind::Copy, route.to_op().into())
            }
            None => {
                let op = timeline.texts.add_kernel("inference", Shape::default())?;
                (Kind::Kernel, op)
            }
        };
        timeline.push(StagedEvent {
            kind,
            op,
            process,
            lane,
            ..timed
        })?;
    }
    Ok(())
}

/// An event with only a stage's times. Every number has six digits, so a duration is more exact
/// than the end that the file gives too.
fn timed(item: Value, keys: &StageKeys) -> Option<StagedEvent> {
    let start = time(item, keys.start)?;
    Some(StagedEvent {
        start,
        end: start.checked_add(time(item, keys.duration)?)?,
        ..StagedEvent::default()
    })
}

fn time(item: Value, key: &str) -> Option<i64> {
    item.get(key).scaled(DECIMALS)
}
