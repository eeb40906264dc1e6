//! A saved index gives what was worked out, and is passed over unless it is whole and the trace's own.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{Seek, Write};

use recordings::DynamicRun;
use trace::{Job, PictureRequest, SavedIndex, Span, TileSize, Trace, View, Window};
use wire::Kind;

use crate::support::{GPU, all_events, closed_stream, event, push_block};

const BUILD: u64 = 7;

const SMALL_TILES: TileSize = TileSize {
    tile_events: 1000,
    section_events: 8000,
};

fn file_of(bytes: &[u8]) -> File {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    file
}

/// Reads a file, and offers it an `index` if there is one. Meanwhile its end is drawn, as in the
/// viewer, which gives the names other numbers than indexing does.
fn read(file: &File, index: Option<(&[u8], u64)>) -> View {
    let (trace, mut feed) = Trace::new(SMALL_TILES);
    feed.open(file.try_clone().unwrap()).unwrap();
    while feed.read().unwrap() > 0 {}
    if let Some((bytes, build)) = index {
        let file = file_of(bytes);
        feed.restore_index(move |_| Some(SavedIndex { file, build }));
        let end = feed.view().span().end;
        feed.view().totals(Span::new(end - end / 10, end).into());
    }
    feed.finish().unwrap();
    trace.view()
}

fn index_of(view: &View) -> Vec<u8> {
    let mut index = Vec::new();
    view.save_index(BUILD, &mut index).unwrap();
    index
}

/// The totals, the steps and the picture of a whole trace, as lines of text.
fn answers(view: &View) -> BTreeSet<String> {
    let job = Job::painting();
    view.expect_steps(Window::ALL, &job);
    let totals = view.try_totals(Window::ALL, &job).unwrap();
    let lanes: Vec<_> = view.lanes().into_iter().collect();
    let series: Vec<_> = view.series().into_iter().collect();
    let picture = view.picture(&PictureRequest {
        window: view.span(),
        columns: 50,
        lanes: &lanes,
        series: &series,
        deadline: None,
    });
    let mut lines = BTreeSet::from([
        format!("{:?}", view.steps(&totals, &job)),
        format!("{lanes:?} {picture:?}"),
    ]);

    let names = view.names();
    for name in names.ids() {
        let family = names.family(name);
        let is_counted = names.is_counted(family);
        let calls = totals.calls.get(&name);
        let range = totals.ranges.get(name);
        let text = names.raw(name);
        lines.insert(format!(
            "{name:?} {text} {family:?} {is_counted} {calls:?} {range:?}"
        ));
        for (key, work) in totals.details(name) {
            let stack = key.stack.map(|stack| names.stack(stack));
            lines.insert(format!(
                "{key:?} {work:?} {:?} {stack:?}",
                view.shape(key.op)
            ));
        }
    }
    for gpu in totals.devices.values() {
        lines.insert(format!(
            "{} {:?} {:?}",
            gpu.busy_ns, gpu.idle.causes, gpu.longest
        ));
        lines.insert(format!("{:?}", gpu.idle_by_stack()));
        lines.extend(gpu.pairs.iter().map(|pair| format!("{pair:?}")));
    }
    lines
}

#[track_caller]
fn assert_same(answers: &BTreeSet<String>, expected: &BTreeSet<String>) {
    assert_eq!(answers.symmetric_difference(expected).next(), None);
}

#[test]
fn a_restored_trace_gives_the_same_answers_without_its_blocks() {
    let with_stacks = include_bytes!("../../../../tests/recordings/data/ddp-both.bin");
    let mut without_ranges = recordings::load("decode");
    let events = &mut without_ranges.batch.events;
    events.retain(|event| event.kind != Kind::Range);
    let traces = [
        with_stacks.to_vec(),
        without_ranges.to_trace(),
        DynamicRun::with_shapes(20_000, 3_000).to_trace(),
        DynamicRun::with_range_names(20_000, 3_000).to_trace(),
    ];
    for bytes in traces {
        let file = file_of(&bytes);
        let first = read(&file, None);
        let expected = answers(&first);
        let index = index_of(&first);

        let second = read(&file, Some((&index, BUILD)));
        assert!(second.is_restored() && second.is_finished());
        assert_same(&answers(&second), &expected);
        assert!(all_events(&second) == all_events(&first));

        // The edges of a cut are worked out from its events.
        if first.within_cut(Window::ALL) == Window::ALL {
            let third = read(&file, Some((&index, BUILD)));
            file.set_len(0).unwrap();
            let totals = third.try_totals(Window::ALL, &Job::painting()).unwrap();
            assert_eq!(third.health().damaged_frames, 0);
            assert_eq!(totals.calls, first.totals(Window::ALL).calls);
            assert_eq!(third.lanes(), first.lanes());
        }
    }
}

/// Three kernels. The `end` of the second changes neither the size of the trace nor any summary.
fn kernels(end: u64) -> Vec<u8> {
    closed_stream("test", |encoder| {
        let spans = [(10, 20), (30, end), (50, 60)];
        let events = spans.map(|(start, end)| event(Kind::Kernel, start, end));
        push_block(encoder, events.into());
    })
}

fn busy_ns(view: &View) -> Option<u64> {
    let totals = view.try_totals(Window::ALL, &Job::painting())?;
    Some(totals.devices.get(&GPU)?.busy_ns)
}

#[test]
fn only_the_whole_index_of_the_same_trace_and_build_is_used() {
    let bytes = kernels(40);
    let first = read(&file_of(&bytes), None);
    assert_eq!(busy_ns(&first), Some(30));
    let index = index_of(&first);
    let is_used = |bytes: &[u8], index: &[u8], build| {
        read(&file_of(bytes), Some((index, build))).is_restored()
    };
    assert!(is_used(&bytes, &index, BUILD));
    assert!(!is_used(&bytes, &index, BUILD + 1));

    let changed = kernels(41);
    assert_eq!(changed.len(), bytes.len());
    let grown = [&bytes[..], b"more"].concat();
    for other in [&changed, &grown, &bytes[..bytes.len() - 3]] {
        assert!(!is_used(other, &index, BUILD));
    }
    for position in 0..index.len() {
        let mut damaged = index.clone();
        damaged[position] ^= 1 << (position % 8);
        assert!(!is_used(&bytes, &damaged, BUILD), "{position}");
        assert!(!is_used(&bytes, &index[..position], BUILD), "{position}");
    }
}

#[test]
fn nothing_is_saved_of_a_file_that_was_overwritten_after_it_was_read() {
    let mut file = file_of(&kernels(40));
    let view = read(&file, None);
    file.rewind().unwrap();
    file.write_all(&kernels(41)).unwrap();

    assert_eq!(busy_ns(&view), None);
    assert_eq!(view.health().damaged_frames, 1);
    assert!(view.save_index(BUILD, Vec::new()).is_err());
}

#[test]
fn bytes_that_are_in_no_file_have_no_index() {
    let view = crate::support::open(&kernels(40));
    assert_eq!(view.contents(), None);
    assert!(view.save_index(BUILD, Vec::new()).is_err());
}
