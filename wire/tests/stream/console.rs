//! Frames outlast a line that changes bytes.

use embedded_io::Write;
use proptest::prelude::*;
use wire::console::{self, ESCAPES_SHARE, Escaper};

use crate::support::*;

fn escaped(stream: &[u8]) -> Vec<u8> {
    let mut line = Escaper(Vec::new());
    line.write_all(stream).unwrap();
    line.0
}

fn with_returns(stream: &[u8]) -> Vec<u8> {
    stream
        .split(|&byte| byte == b'\n')
        .collect::<Vec<_>>()
        .join(&b"\r\n"[..])
}

fn restored(stream: &[u8]) -> Vec<u8> {
    let mut pieces: Vec<Vec<u8>> = stream.split(|&byte| byte == 0).map(Vec::from).collect();
    for piece in &mut pieces {
        console::restore(piece);
    }
    pieces.join(&0)
}

/// Bodies that are thick with the bytes that matter, and with what their escapes look like.
fn awkward_frame() -> impl Strategy<Value = Vec<u8>> {
    let byte = proptest::sample::select(&b"\0a\r\n\x11\x13\xfe\xff\x4a\xbe"[..]);
    proptest::collection::vec(byte, 0..600).prop_map(|body| framed(&raw(90, body)))
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn a_frame_comes_back_as_it_was_written(frame in awkward_frame(), at: proptest::sample::Index) {
        let mut with_flow_control = escaped(&frame);
        with_flow_control.insert(1 + at.index(with_flow_control.len() - 1), 0x13);
        let twice = with_returns(&with_returns(&frame));
        for line in [frame.clone(), with_returns(&frame), twice, escaped(&frame), with_flow_control] {
            prop_assert_eq!(&restored(&line), &frame);
        }
    }

    #[test]
    fn an_escaped_frame_holds_no_byte_that_a_console_changes(frame in awkward_frame()) {
        prop_assert!(!escaped(&frame).iter().any(|byte| b"\n\x11\x13\xff".contains(byte)));
    }
}

#[test]
fn text_stays_as_it_is() {
    let text = b"\0[ 12.5] nvgpu: railgate\r\nrover login: \0\x13\xfe\x4a\0";
    assert_eq!(restored(text), text);
}

#[test]
fn the_escapes_of_a_real_trace_fit_the_share_that_is_left_for_them() {
    let trace = include_bytes!("../../../tests/released/0.1.0.bin");
    let line = escaped(trace);
    let share = (line.len() - trace.len()) as f64 / line.len() as f64;
    assert!(
        0.0 < share && share <= ESCAPES_SHARE && ESCAPES_SHARE <= 0.03,
        "{share}"
    );
    assert_eq!(read(&line).len(), read(trace).len());
    assert!(records(&line) == records(trace));
}
