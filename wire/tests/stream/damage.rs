//! Every prefix is a trace, and damage costs only the frames that it touches.

use proptest::prelude::*;
use proptest::sample::Index;
use wire::{Skipped, limits};

use crate::support::*;

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn events_come_back_exactly_in_any_chunking(batches in batches(1200), block in 1..4000usize, chunk in 1..300usize) {
        let pieces: Vec<Read> = read_in_chunks(&encode(&batches, block), chunk).into_iter().map(|piece| piece.read).collect();
        prop_assert!(pieces.iter().all(|piece| matches!(piece, Read::Record(_) | Read::Block(_))));
        prop_assert!(resolved(blocks(&pieces)) == resolved(&batches));
    }

    #[test]
    fn a_flipped_byte_costs_only_its_frame(batches in batches(60), at: Index, flip in 1..=255u8) {
        let mut bytes = encode(&batches, 16);
        let whole = read_in_chunks(&bytes, 999);
        let at = at.index(bytes.len());
        bytes[at] ^= flip;
        let mut kept = read_in_chunks(&bytes, 999);
        let pieces = kept.len();
        kept.retain(|piece| !matches!(piece.read, Read::Skipped(_)));
        // A frame owns the zero on each side of it.
        let mut untouched = whole;
        untouched.retain(|piece| !(piece.bytes.start - 1..=piece.bytes.end).contains(&at));
        prop_assert!(kept.len() < pieces, "nothing was skipped");
        prop_assert!(untouched.iter().all(|piece| kept.contains(piece)) && kept.len() <= untouched.len() + 1);
    }

    #[test]
    fn hostile_contents_under_a_valid_checksum_are_refused_or_sound(
        batches in batches(60),
        edits in prop::collection::vec((any::<Index>(), any::<u8>()), 1..4),
    ) {
        for Raw { kind, mut body } in bodies(&encode(&batches, 100)) {
            for (at, byte) in &edits {
                let at = at.index(body.len());
                body[at] = *byte;
            }
            for batch in blocks(&read(&framed(&raw(kind, body)))) {
                prop_assert!(batch.events.iter().all(|event| event.has_valid_times()));
                prop_assert!(batch.events.iter().all(|event| event.kind.is_labelled() == batch.label(event).is_some()));
            }
        }
    }
}

proptest! {
    #![proptest_config(seeded(12))]

    #[test]
    fn a_stream_cut_at_any_byte_keeps_every_frame_before_the_cut(batches in batches(25)) {
        let bytes = encode(&batches, 8);
        let whole = read_in_chunks(&bytes, 999);
        for cut in 0..bytes.len() {
            let mut pieces = read_in_chunks(&bytes[..cut], 999);
            if whole.iter().any(|piece| piece.bytes.start < cut && cut < piece.bytes.end) {
                prop_assert_eq!(pieces.pop().unwrap().read, Read::Skipped(Skipped::Cut));
            }
            let before: Vec<_> = whole.iter().filter(|piece| piece.bytes.end <= cut).cloned().collect();
            prop_assert_eq!(pieces, before);
        }
    }
}

#[test]
fn console_text_and_endless_noise_are_skipped() {
    let frame = framed(&wire::record::End::at(5));
    let noise = vec![1; limits::FRAME_BYTES * 2];
    let pieces = read(&[b"\x1b[1mnano login: \r\n", &frame[..], &noise, &frame].concat());
    let end = Read::Record(wire::record::End::at(5).into());
    assert_eq!(
        pieces,
        [
            Read::Skipped(Skipped::Text),
            end.clone(),
            Read::Skipped(Skipped::Damaged),
            end
        ]
    );
}

/// The bytes of a block's summary, with this varint as its number of events.
fn summary(events: &[u8]) -> Vec<u8> {
    [&[1], events, &[0; 8]].concat()
}

#[test]
fn a_block_that_claims_too_much_is_refused_before_anything_is_allocated() {
    let too_many = raw(wire::block::KIND, summary(&[0xff, 0xff, 0xff, 0xff, 0x0f]));
    // One column, compressed, of 2^34 bytes.
    let too_large = raw(
        wire::block::KIND,
        [
            summary(&[1]),
            vec![8, 1, 1, 0x80, 0x80, 0x80, 0x80, 0x40, 0],
        ]
        .concat(),
    );
    for block in [too_many, too_large] {
        assert!(matches!(
            read(&framed(&block))[..],
            [Read::Refused(wire::Error::TooLarge(_))]
        ));
    }
}
