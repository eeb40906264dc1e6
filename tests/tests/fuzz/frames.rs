//! Our own format, with valid checksums around hostile contents.

use parsers::frames::{PlainBlock, RawFrame, golden_frames, seal};
use recordings::variations::Dice;

use crate::campaign;
use crate::mutate::{self, index, pick};
use crate::mutate_frames::mutate_frames;
use crate::programs::fuzz_gptui;

/// A stream of a damaged frame and a good one, whose bytes are sometimes damaged too.
fn damaged_frame_and_another(dice: &mut Dice, golden: &[RawFrame]) -> Vec<u8> {
    let good = pick(dice, golden);
    let damaged = RawFrame {
        kind: good.kind,
        body: mutate::several(dice, &good.body, 3, mutate::binary),
    };
    let mut stream = seal(&[damaged, pick(dice, golden).clone()]);
    for _ in 1..dice.below(4) {
        mutate::binary(dice, &mut stream);
    }
    stream
}

#[test]
fn frames() {
    let golden = golden_frames();
    campaign::run_in_process(
        "frames",
        2000,
        |dice| damaged_frame_and_another(dice, &golden),
        parsers::stream::check,
    );
}

/// A stream of one block, with changes to its columns.
fn block_with_damaged_columns(dice: &mut Dice, blocks: &[RawFrame]) -> Vec<u8> {
    let mut block = PlainBlock::of(pick(dice, blocks));
    for _ in 0..=dice.below(3) {
        let column = index(dice, block.columns.len());
        mutate::binary(dice, &mut block.columns[column].bytes);
    }
    seal(&[block.to_frame()])
}

#[test]
fn columns() {
    let blocks: Vec<RawFrame> = golden_frames()
        .into_iter()
        .filter(RawFrame::is_block)
        .collect();
    campaign::run_in_process(
        "columns",
        1000,
        |dice| block_with_damaged_columns(dice, &blocks),
        parsers::stream::check,
    );
}

/// Tries the same cases as `traces` without the cost of a process, and so a hundred times as many.
#[test]
fn indexed_traces() {
    let golden = golden_frames();
    campaign::run_in_process(
        "indexed_traces",
        200,
        |dice| seal(&mutate_frames(dice, &golden)),
        parsers::index::check,
    );
}

#[test]
fn traces() {
    const LINES: [&str; 14] = [
        "summary case",
        "summary case --format json --from 1ms --to 9ms",
        "kernels case --by shape",
        "kernels case --format csv",
        "gaps case",
        "ranges case",
        "metrics case",
        "events case",
        "show case",
        "show case --screen node --from -3ms",
        "show case --screen kernels",
        "diff case case",
        "save case out.pftrace --force",
        "save case out.bin --force --from 2ms --to 8ms",
    ];
    let golden = golden_frames();
    fuzz_gptui(
        "traces",
        20,
        |dice| seal(&mutate_frames(dice, &golden)),
        &LINES,
    );
}
