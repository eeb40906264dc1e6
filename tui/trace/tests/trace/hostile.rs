//! Streams that are sound frame by frame, but odd or hostile in what they hold.

use trace::{Cause, Direction, Job, Lane, Selectable, Span, TileSize, Trace, View, Window};
use wire::block::{self, Block, RowBlock, Unpacker};
use wire::record::{End, Header, Process, ProcessEnd, Totals, WorkTotal};
use wire::{Batch, Encoder, Event, Frame, Kind, Label};

/// A closed stream of one process, with what `fill` writes.
pub fn stream(producer: &str, fill: impl FnOnce(&mut Encoder)) -> Vec<u8> {
    let mut encoder = Encoder::new(9, Default::default());
    encoder.push_record(&Header { producer: producer.into(), ..Header::new() }.into());
    encoder.push_record(&Process { id: 1, cuda_since_ns: Some(0), ..Process::default() }.into());
    fill(&mut encoder);
    encoder.flush();
    encoder.push_record(&ProcessEnd::flushed(1, 1000).into());
    encoder.push_record(&End::at(1000).into());
    std::mem::take(encoder.output())
}

fn open(bytes: &[u8]) -> View {
    Trace::from_bytes(bytes, TileSize::default()).unwrap().view()
}

fn event(kind: Kind, start: u64, end: u64) -> Event {
    Event { kind, start, end, ..Event::default() }
}

fn push_block(encoder: &mut Encoder, events: Vec<Event>) {
    encoder.push_batch(&Batch { events, labels: vec![Label::new("", "range")], ..Batch::new(1) });
    encoder.flush();
}

#[test]
fn correlation_zero_links_only_where_it_is_an_id() {
    let unknown_ns = |producer, calls: u64| {
        let view = open(&stream(producer, |encoder| {
            let calls = (0..calls).map(|call| event(Kind::Call, 20 + call, 21 + call));
            push_block(encoder, calls.chain([event(Kind::Kernel, 100, 110)]).collect());
        }));
        let unknown_ns = view.totals(Span::new(0, 110).into()).devices[&0].idle.causes[Cause::Unknown];
        let Some(Selectable::Event(_, call)) = view.event_at(Span::new(20, 21)) else { panic!() };
        assert_eq!(view.counterpart(&call).is_some(), unknown_ns == 0);
        unknown_ns
    };
    assert_eq!([unknown_ns("sampler", 1), unknown_ns("sampler", 2), unknown_ns("PyTorch profiler", 1)], [0, 100, 100]);
}

#[test]
fn a_moment_that_holds_too_much_is_read_in_part_and_marked() {
    let view = open(&stream("", |encoder| {
        (0..70).for_each(|_| push_block(encoder, vec![event(Kind::Kernel, 500, 500); 1 << 16]));
    }));
    let kernels = view.totals(Window::ALL).count(Kind::Kernel);
    let lost: u64 = view.holes().iter().filter(|hole| hole.cause == trace::UNREAD).map(|hole| hole.events).sum();
    assert!(kernels > 3_500_000 && lost > 0 && kernels + lost == 70 << 16, "{kernels} and {lost}");
    assert!(view.health().crowded_blocks > 0 && Span::new(500, 501).meets(&view.unknown()));
}

#[test]
fn ranges_nest_to_any_depth() {
    const DEPTH: u64 = 300_000;
    let ranges = (0..DEPTH).map(|depth| event(Kind::Range, depth, 2 * DEPTH - depth));
    let bytes = stream("", |encoder| push_block(encoder, ranges.collect()));
    let view = Trace::from_bytes(&bytes, TileSize { tile_events: 1 << 20, section_events: 1 << 20 }).unwrap().view();
    let totals = view.try_totals(Window::ALL, &Job::painting()).unwrap();
    assert_eq!((totals.ranges.iter().next().unwrap().1.durations.count(), view.lanes().len()), (DEPTH, 32));
    let lane = Lane::Ranges { process: 1, thread: 0, depth: 30 };
    let found = view.neighbour(lane, &Selectable::Gap(0, Span::default()), Direction::Later, &Job::default());
    assert_eq!(found.unwrap().span().start, 30);
}

#[test]
fn a_table_with_more_entries_than_it_claims_is_dropped() {
    let kernels = |entries| {
        let work = vec![WorkTotal { process: 1, count: 1, total_ns: 5, ..WorkTotal::default() }; 3];
        let table = Totals { until_ns: 900, entries, work, ..Totals::default() };
        open(&stream("", |encoder| encoder.push_record(&table.into()))).totals(Window::ALL).count(Kind::Kernel)
    };
    assert_eq!([kernels(3), kernels(1)], [3, 0]);
}

/// The body of a block with one kernel, from 100 to 200.
fn block_body() -> Vec<u8> {
    let bytes = stream("", |encoder| push_block(encoder, vec![event(Kind::Kernel, 100, 200)]));
    let (mut rest, mut splitter, mut body) = (&bytes[..], wire::Splitter::default(), Vec::new());
    while let Some(piece) = splitter.next_piece(&mut rest) {
        body.extend(piece.frame.iter().filter(|frame| frame.kind == block::KIND).flat_map(|frame| frame.body));
    }
    body
}

fn parse(body: &[u8]) -> Option<Block<'_>> {
    Block::parse(&Frame { kind: block::KIND, recording: 9, sequence: 1, body }).ok()
}

/// A trace of a header and one block.
fn with_block(block: &impl wire::frame::Body) -> View {
    let mut bytes = Vec::new();
    wire::frame::append(9, 0, &wire::Record::from(Header::new()), &mut bytes).unwrap();
    wire::frame::append(9, 1, block, &mut bytes).unwrap();
    wire::frame::append(9, 2, &wire::Record::from(Process { id: 1, ..Process::default() }), &mut bytes).unwrap();
    let view = open(&bytes);
    assert!(view.unknown().is_empty());
    view.totals(Window::ALL);
    view
}

#[test]
fn a_block_that_cannot_be_unpacked_is_unknown_time_and_says_why() {
    let body = block_body();
    let mut miscounted = parse(&body).unwrap();
    miscounted.summary.kernels = 0;
    let view = with_block(&miscounted);
    assert_eq!((&*view.unknown(), view.health().damaged_frames), (&[Span::new(100, 201)][..], 1));

    let newer = (0..body.len()).find_map(|at| {
        let body = [&body[..at], &[99], &body[at + 1..]].concat();
        let block = parse(&body)?;
        let error = Unpacker::default().unpack(&block, &mut Batch::default()).err()?;
        matches!(error, wire::Error::UnknownCodec(_)).then(|| with_block(&block).health())
    });
    assert_eq!(newer.map(|health| (health.newer_blocks, health.damaged_frames)), Some((1, 0)));
}

#[test]
fn a_block_with_more_text_than_any_writer_allows_is_refused() {
    let damaged_frames = || {
        let (mut block, text) = (RowBlock::<4096, { 2 << 20 }>::new(1), "x".repeat(30_000));
        assert!((0..50).all(|_| block.push_labelled(&event(Kind::Mark, 5, 5), "", &text)));
        with_block(&block).health().damaged_frames
    };
    // The block lives on the stack.
    assert_eq!(std::thread::Builder::new().stack_size(64 << 20).spawn(damaged_frames).unwrap().join().unwrap(), 1);
}

#[test]
fn a_limit_on_gaps_holds_for_all_sections_and_devices_together() {
    let bytes = stream("", |encoder| {
        for block in 0..40u64 {
            let starts = (block * 200..block * 200 + 200).map(|number| (number, number * number));
            let work = |(number, start)| Event { device: number as u16 % 4, ..event(Kind::Kernel, start, start + 1) };
            push_block(encoder, starts.map(work).collect());
        }
    });
    let view = Trace::from_bytes(&bytes, TileSize { tile_events: 1000, section_events: 2000 }).unwrap().view();
    let lengths = |limit| {
        let totals = view.totals_with_gaps(Window::ALL, limit);
        let mut lengths: Vec<_> =
            totals.devices.values().flat_map(|it| &it.longest).map(|it| it.span.duration()).collect();
        lengths.sort_unstable_by(|a, b| b.cmp(a));
        lengths
    };
    let (all, limited) = (lengths(usize::MAX), lengths(600));
    assert_eq!((all.len(), &limited[..600]), (7996, &all[..600]));
    assert!(limited.len() < 800, "{}", limited.len());
}

#[test]
fn any_number_of_blocks_may_claim_the_same_span() {
    let (body, mut bytes) = (block_body(), Vec::new());
    let mut block = parse(&body).unwrap();
    (block.summary.events, block.summary.last_ns) = (1 << 16, 1 << 40);
    (0..100_000).for_each(|sequence| wire::frame::append(9, sequence, &block, &mut bytes).unwrap());
    // This divides the trace into tiles, and unpacks nothing.
    assert_eq!(open(&bytes).event_at(Span::new(1 << 50, 1 << 51)), None);
}
