//! Changes to a recording that know its frames and events.

use parsers::frames::RawFrame;
use recordings::variations::Dice;
use wire::block::{Block, RowBlock, Unpacker};
use wire::{Batch, DeviceId, Event, Kind};

use crate::mutate::{self, index, odd_integer, pick};

/// The codes of some kinds that this release knows, and some that it does not.
const KIND_CODES: [u8; 15] = [0, 1, 2, 3, 9, 16, 17, 18, 19, 25, 32, 33, 34, 40, 255];

/// Makes a few changes: frames are dropped, repeated, swapped or damaged, or their events are
/// changed.
pub fn mutate_frames(dice: &mut Dice, good: &[RawFrame]) -> Vec<RawFrame> {
    let mut frames = good.to_vec();
    for _ in 0..=dice.below(6) {
        let chosen = index(dice, frames.len());
        let other = index(dice, frames.len());
        match dice.below(12) {
            0 => {
                frames.remove(chosen);
            }
            1 => frames.insert(other, frames[chosen].clone()),
            2 => frames.swap(chosen, other),
            3..=6 => {
                let blocks: Vec<usize> = (0..frames.len())
                    .filter(|&number| frames[number].is_block())
                    .collect();
                let block = *pick(dice, &blocks);
                edit_events(&mut frames[block], |batch| mutate_events(dice, batch));
            }
            _ => mutate::binary(dice, &mut frames[chosen].body),
        }
    }
    frames
}

/// Edits the events of a block, which becomes one of rows. Any other frame stays as it is.
///
/// Events that the format cannot carry are left out.
pub fn edit_events(frame: &mut RawFrame, edit: impl FnOnce(&mut Batch)) {
    let Some(mut batch) = unpack(frame) else {
        return;
    };
    edit(&mut batch);

    let mut rows = Box::new(RowBlock::<{ 64 << 10 }, { 8 << 10 }>::new(batch.process));
    for event in batch.events.iter().filter(|event| event.has_valid_times()) {
        if let Some(label) = batch.label(event) {
            let _ = rows.push_labelled(event, &label.domain, &label.text);
        } else if !event.kind.is_labelled() {
            let _ = rows.push(event);
        }
    }
    *frame = RawFrame::of(&*rows);
}

fn unpack(frame: &RawFrame) -> Option<Batch> {
    if !frame.is_block() {
        return None;
    }
    let block = Block::parse(&frame.as_frame()).ok()?;
    let mut batch = Batch::default();
    Unpacker::default().unpack(&block, &mut batch).ok()?;
    Some(batch)
}

/// Changes some events, all in the same way. That makes sums overflow, which one event seldom does.
fn mutate_events(dice: &mut Dice, batch: &mut Batch) {
    let seed = dice.below(1 << 40);
    let count = batch.events.len() as u64;
    let one_in = *pick(dice, &[1, 3, count, count]);
    for event in &mut batch.events {
        if dice.below(one_in) == 0 {
            mutate_event(&mut Dice(seed), event);
        }
    }
}

fn mutate_event(dice: &mut Dice, event: &mut Event) {
    match dice.below(9) {
        0 => event.start = odd_integer(dice, event.end),
        1 => event.end = odd_integer(dice, event.start),
        2 => {
            event.start = odd_integer(dice, event.start);
            event.end = event.start;
        }
        3 => event.op = odd_integer(dice, event.op.into()) as u32,
        4 => event.lane = odd_integer(dice, event.lane.into()) as u32,
        5 => event.device = DeviceId(odd_integer(dice, 0) as u16),
        6 => event.correlation = odd_integer(dice, event.correlation.into()) as u32,
        7 => event.kind = Kind::from_code(*pick(dice, &KIND_CODES)),
        _ => event.value = odd_integer(dice, event.value as u64) as i64,
    }
}
