//! Streams that are sound frame by frame, but odd or hostile in what they hold.

use std::cmp::Reverse;

use trace::{Cause, Direction, Health, Job, Lane, Span, TileSize, View, Window};
use wire::block::{self, Block, RowBlock, Unpacker};
use wire::record::{Header, Process, Totals, WorkTotal};
use wire::{Batch, DeviceId, Event, Frame, Kind, Record, Splitter, ThreadId};

use crate::support::{
    GPU, PROCESS, RECORDING, closed_stream, event, found_event, moment, open, open_with, push_block,
};

/// The unexplained time before a kernel, if it and this many `calls` all have the correlation id 0.
fn unknown_ns_with_zero_ids(producer: &str, calls: u64) -> u64 {
    let mut events: Vec<Event> = (0..calls)
        .map(|call| event(Kind::Call, 20 + call, 21 + call))
        .collect();
    events.push(event(Kind::Kernel, 100, 110));
    let view = open(&closed_stream(producer, |encoder| {
        push_block(encoder, events)
    }));

    let unknown_ns = view.totals(Span::new(0, 110).into()).devices[&GPU]
        .idle
        .causes[Cause::Unknown];
    let call = found_event(view.event_at(Span::new(20, 21)));
    assert_eq!(view.counterpart(&call).is_some(), unknown_ns == 0);
    unknown_ns
}

#[test]
fn correlation_zero_links_only_where_it_is_an_id() {
    assert_eq!(unknown_ns_with_zero_ids("sampler", 1), 0);
    assert_eq!(unknown_ns_with_zero_ids("sampler", 2), 100);
    assert_eq!(unknown_ns_with_zero_ids("PyTorch profiler", 1), 100);
}

#[test]
fn a_moment_that_holds_too_much_is_read_in_part_and_marked() {
    let view = open(&closed_stream("", |encoder| {
        for _ in 0..70 {
            push_block(encoder, vec![event(Kind::Kernel, 500, 500); 1 << 16]);
        }
    }));
    let kernels = view.totals(Window::ALL).count(Kind::Kernel);
    let lost: u64 = view
        .holes()
        .iter()
        .filter(|hole| hole.cause == trace::UNREAD)
        .map(|hole| hole.events)
        .sum();
    assert!(kernels > 3_500_000 && lost > 0, "{kernels} and {lost}");
    assert_eq!(kernels + lost, 70 << 16);
    assert!(view.health().crowded_blocks > 0);
    assert!(Span::new(500, 501).meets(&view.unknown()));
}

#[test]
fn ranges_nest_to_any_depth() {
    const DEPTH: u64 = 300_000;
    let ranges = (0..DEPTH).map(|depth| event(Kind::Range, depth, 2 * DEPTH - depth));
    let bytes = closed_stream("", |encoder| push_block(encoder, ranges.collect()));
    let view = open_with(
        &bytes,
        TileSize {
            tile_events: 1 << 20,
            section_events: 1 << 20,
        },
    );

    let totals = view.try_totals(Window::ALL, &Job::painting()).unwrap();
    let (_, range) = totals.ranges.iter().next().unwrap();
    assert_eq!(range.durations.count(), DEPTH);
    assert_eq!(view.lanes().len(), 32);

    let lane = Lane::Ranges {
        process: PROCESS,
        thread: ThreadId(0),
        depth: 30,
    };
    let found = view.neighbour(lane, &moment(0), Direction::Later, &Job::default());
    assert_eq!(found.unwrap().span().start, 30);
}

/// The kernels that are counted from a table of three entries which claims to have `entries`.
fn kernels_in_table_claiming(entries: u32) -> u64 {
    let work = vec![
        WorkTotal {
            process: PROCESS,
            count: 1,
            total_ns: 5,
            ..WorkTotal::default()
        };
        3
    ];
    let table = Totals {
        until_ns: 900,
        entries,
        work,
        ..Totals::default()
    };
    let view = open(&closed_stream("", |encoder| {
        encoder.push_record(&table.into())
    }));
    view.totals(Window::ALL).count(Kind::Kernel)
}

#[test]
fn a_table_with_more_entries_than_it_claims_is_dropped() {
    assert_eq!(kernels_in_table_claiming(3), 3);
    assert_eq!(kernels_in_table_claiming(1), 0);
}

/// The body of a block with one kernel, from 100 to 200.
fn block_body() -> Vec<u8> {
    let bytes = closed_stream("", |encoder| {
        push_block(encoder, vec![event(Kind::Kernel, 100, 200)])
    });
    let mut rest = &bytes[..];
    let mut splitter = Splitter::default();
    while let Some(piece) = splitter.next_piece(&mut rest) {
        if let Ok(frame) = piece.frame
            && frame.kind == block::KIND
        {
            return frame.body.to_vec();
        }
    }
    panic!("the stream has no block");
}

fn parse(body: &[u8]) -> Option<Block<'_>> {
    Block::parse(&Frame {
        kind: block::KIND,
        recording: RECORDING,
        sequence: 1,
        body,
    })
    .ok()
}

/// A trace of a header and one block, which has been unpacked.
fn with_block(block: &impl wire::frame::Body) -> View {
    let process = Process {
        id: PROCESS,
        ..Process::default()
    };
    let mut bytes = Vec::new();
    wire::frame::append(RECORDING, 0, &Record::from(Header::new()), &mut bytes).unwrap();
    wire::frame::append(RECORDING, 1, block, &mut bytes).unwrap();
    wire::frame::append(RECORDING, 2, &Record::from(process), &mut bytes).unwrap();

    let view = open(&bytes);
    assert!(view.unknown().is_empty());
    view.totals(Window::ALL);
    view
}

/// The health of a trace whose block names an unknown codec. The codec's byte is found by trying
/// each.
fn health_with_newer_codec(body: &[u8]) -> Health {
    for at in 0..body.len() {
        let mut changed = body.to_vec();
        changed[at] = 99;
        if let Some(block) = parse(&changed)
            && let Err(wire::Error::UnknownCodec(_)) =
                Unpacker::default().unpack(&block, &mut Batch::default())
        {
            return with_block(&block).health();
        }
    }
    panic!("no byte names the codec");
}

#[test]
fn a_block_that_cannot_be_unpacked_is_unknown_time_and_says_why() {
    let body = block_body();
    let mut miscounted = parse(&body).unwrap();
    miscounted.summary.kernels = 0;
    let view = with_block(&miscounted);
    assert_eq!(*view.unknown(), [Span::new(100, 201)]);
    assert_eq!(view.health().damaged_frames, 1);

    let health = health_with_newer_codec(&body);
    assert_eq!(health.newer_blocks, 1);
    assert_eq!(health.damaged_frames, 0);
}

fn health_with_too_much_text() -> Health {
    let mut block = RowBlock::<4096, { 2 << 20 }>::new(PROCESS);
    let text = "x".repeat(30_000);
    for _ in 0..50 {
        assert!(block.push_labelled(&event(Kind::Mark, 5, 5), "", &text));
    }
    with_block(&block).health()
}

#[test]
fn a_block_with_more_text_than_any_writer_allows_is_refused() {
    // The block lives on the stack.
    let thread = std::thread::Builder::new()
        .stack_size(64 << 20)
        .spawn(health_with_too_much_text)
        .unwrap();
    assert_eq!(thread.join().unwrap().damaged_frames, 1);
}

/// The lengths of the gaps that are kept of all devices when `limit` are asked for, longest first.
fn gap_lengths(view: &View, limit: usize) -> Vec<u64> {
    let totals = view.totals_with_gaps(Window::ALL, limit);
    let gaps = totals.devices.values().flat_map(|device| &device.longest);
    let mut lengths: Vec<u64> = gaps.map(|gap| gap.span.duration()).collect();
    lengths.sort_unstable_by_key(|&length| Reverse(length));
    lengths
}

#[test]
fn a_limit_on_gaps_holds_for_all_sections_and_devices_together() {
    let mut kernels = Vec::new();
    for number in 0..8000u64 {
        let start = number * number;
        kernels.push(Event {
            device: DeviceId(number as u16 % 4),
            ..event(Kind::Kernel, start, start + 1)
        });
    }
    let bytes = closed_stream("", |encoder| {
        for block in kernels.chunks(200) {
            push_block(encoder, block.to_vec());
        }
    });
    let view = open_with(
        &bytes,
        TileSize {
            tile_events: 1000,
            section_events: 2000,
        },
    );

    let all = gap_lengths(&view, usize::MAX);
    let limited = gap_lengths(&view, 600);
    assert_eq!(all.len(), 7996);
    assert_eq!(limited[..600], all[..600]);
    assert!(limited.len() < 800, "{}", limited.len());
}

#[test]
fn any_number_of_blocks_may_claim_the_same_span() {
    let body = block_body();
    let mut block = parse(&body).unwrap();
    block.summary.events = 1 << 16;
    block.summary.last_ns = 1 << 40;
    let mut bytes = Vec::new();
    for sequence in 0..100_000 {
        wire::frame::append(RECORDING, sequence, &block, &mut bytes).unwrap();
    }
    // This divides the trace into tiles, and unpacks nothing.
    assert_eq!(open(&bytes).event_at(Span::new(1 << 50, 1 << 51)), None);
}
