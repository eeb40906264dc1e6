//! Every kind of event reaches a track. These tests go through the table of kinds, so they cover a
//! new kind as soon as it has its row.

use trace::{Direction, Job, Lane, Picture, PictureRequest, Selectable, Span, View, Window};
use wire::kinds::ValueField;
use wire::{Event, Kind};

use crate::support::{
    GPU, all_events, closed_stream, event, found_event, moment, open, push_block,
};

const SPAN: Span = Span::new(100, 200);

/// The known kinds other than samples, and one from each range of codes of a later release.
fn listed_kinds() -> impl Iterator<Item = Kind> {
    let known = Kind::KNOWN
        .iter()
        .copied()
        .filter(|kind| kind.info().value != ValueField::Reading);
    known.chain([11, 15, 31, 47, 63, 255].map(Kind::from_code))
}

fn trace_of(events: Vec<Event>) -> View {
    open(&closed_stream("", |encoder| push_block(encoder, events)))
}

fn picture_of(view: &View, lane: Lane, window: Span) -> Picture {
    view.picture(&PictureRequest {
        window,
        columns: 10,
        lanes: &[lane],
        series: &[],
        deadline: None,
    })
}

#[test]
fn an_event_of_any_kind_is_listed_selected_and_drawn() {
    for kind in listed_kinds() {
        let view = trace_of(vec![event(kind, SPAN.start, SPAN.end)]);
        let listed = all_events(&view);
        assert_eq!(listed.len(), 1, "{kind:?}");
        let item = &listed[0];
        assert_eq!(item.event.kind, kind);

        let Some(Selectable::Event(lane, selected)) = view.event_at(SPAN) else {
            panic!("{kind:?} is not found")
        };
        assert_eq!(selected, *item);
        assert_eq!(found_event(view.longest_in(lane, SPAN)), *item);
        assert_eq!(
            found_event(view.neighbour(lane, &moment(0), Direction::Later, &Job::default())),
            *item
        );
        let name = view.names().short(item.name).to_owned();
        assert_eq!(
            found_event(view.search(&name, &moment(0), Direction::Later, &Job::default())),
            *item
        );

        let picture = picture_of(&view, lane, SPAN);
        assert!(view.lanes().contains(&lane), "{kind:?}");
        assert!(
            picture.rows[0]
                .cells
                .iter()
                .all(|cell| cell.name() == Some(item.name)),
            "{kind:?}"
        );
        assert_eq!(picture.rows[0].wide, listed);
    }
}

#[test]
fn only_gpu_work_keeps_a_device_busy() {
    for kind in listed_kinds() {
        let view = trace_of(vec![
            event(Kind::Kernel, 0, 10),
            event(kind, SPAN.start, SPAN.end),
        ]);
        let expected_ns = if kind.is_gpu_work() {
            10 + SPAN.duration()
        } else {
            10
        };
        assert_eq!(
            view.totals(Window::ALL).devices[&GPU].busy_ns,
            expected_ns,
            "{kind:?}"
        );

        let Some(Selectable::Event(stream, _)) = view.work_after(GPU, 0) else {
            panic!("the kernel is not found")
        };
        for lane in [Lane::Device(GPU), stream] {
            let picture = picture_of(&view, lane, Span::new(0, 1000));
            let drawn_ns: u64 = picture.rows[0]
                .cells
                .iter()
                .map(|cell| cell.busy_ns())
                .sum();
            assert_eq!(drawn_ns, expected_ns, "{kind:?} on {lane:?}");
        }
    }
}
