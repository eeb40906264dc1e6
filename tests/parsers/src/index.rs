//! The index, and all that is made from it, on recordings with hostile contents.

use std::io::sink;

use formats::Progress;
use trace::{Cause, Job, PictureRequest, Span, TileSize, Trace, Window};

use crate::frames::{PlainBlock, RawFrame, seal, seed_recordings};

/// Tiles are so small that the golden trace has many.
const TILE_SIZE: TileSize = TileSize {
    tile_events: 40,
    section_events: 100,
};

const COLUMNS: usize = 80;

/// In an unsealed recording, each frame has a byte for its kind and two for the length of its body.
const FRAME_HEAD_BYTES: usize = 3;

/// Indexes a stream, and makes totals, pictures and exports of the whole and of a window, and
/// the reports.
pub fn check(stream: &[u8]) {
    let Ok(trace) = Trace::from_bytes(stream, TILE_SIZE) else {
        return;
    };
    let view = trace.view();
    let job = Job::painting();
    let middle = Span::new(2_000_000, 12_000_000);

    for window in [Window::ALL, middle.into()] {
        let totals = view.try_totals(window, &job).unwrap();
        let _ = view.steps(&totals, &job);
        let _ = view.estimates(totals.span, &job);
        for device in totals.devices.values() {
            let shares = device.idle_by_stack();
            let blamed_ns: u64 = shares.iter().map(|share| share.ns).sum();
            assert!(blamed_ns <= device.idle.causes[Cause::Host]);
        }
        let _ = view.holes();
        formats::write_perfetto(&view, window, &mut sink(), &Progress::default()).unwrap();
        formats::write_cut(&view, window, &mut sink(), &Progress::default()).unwrap();
    }

    let lanes = Vec::from_iter(view.lanes());
    let series = Vec::from_iter(view.series());
    let whole = Span::new(0, view.span().end.max(COLUMNS as u64));
    for window in [whole, middle] {
        view.picture(&PictureRequest {
            window,
            columns: COLUMNS,
            lanes: &lanes,
            series: &series,
            deadline: None,
        });
    }
    crate::reports::check(&view);
}

/// Like [`check`], for a recording whose frames have no checksums yet.
pub(crate) fn check_unsealed(mut input: &[u8]) {
    let mut frames = Vec::new();
    while let Some((&[kind, low, high], rest)) = input.split_first_chunk::<FRAME_HEAD_BYTES>() {
        let length = usize::from(u16::from_le_bytes([low, high]));
        let (body, rest) = rest.split_at(length.min(rest.len()));
        frames.push(RawFrame {
            kind: kind.into(),
            body: body.to_vec(),
        });
        input = rest;
    }
    check(&seal(&frames));
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    seed_recordings().into_iter().map(seed).collect()
}

/// A recording without checksums or compression.
fn seed(frames: Vec<RawFrame>) -> Vec<u8> {
    let mut seed = Vec::new();
    for mut frame in frames {
        if frame.is_block() {
            frame = PlainBlock::of(&frame).to_frame();
        }
        seed.push(frame.kind.try_into().unwrap());
        seed.extend(u16::try_from(frame.body.len()).unwrap().to_le_bytes());
        seed.extend(frame.body);
    }
    seed
}
