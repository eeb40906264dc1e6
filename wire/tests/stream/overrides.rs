//! Kernels that carry parts of their launch shape themselves, and the catalog that decides which
//! do.

use std::collections::HashMap;

use link::budget::BudgetEncoder;
use wire::block::{KIND, RowBlock, Summary};
use wire::record::{Checkpoint, End, Header, Process, Shape};
use wire::{Batch, Catalog, DefinitionId, Event, Kind, Overrides, ProcessId, Record};

use crate::support::*;

fn kernel(number: u64) -> Event {
    Event {
        kind: Kind::Kernel,
        op: 3,
        start: number * 1000,
        end: number * 1000 + 500,
        ..Event::default()
    }
}

/// A batch with a kernel for each of `all`.
fn kernels(all: &[Overrides]) -> Batch {
    let mut batch = Batch::new(ProcessId(1));
    for (number, overrides) in (0..).zip(all) {
        let overrides = batch.add_overrides(overrides);
        batch.events.push(Event {
            overrides,
            ..kernel(number)
        });
    }
    batch
}

fn example() -> [Overrides; 6] {
    let narrow = Overrides::from_grid([300, 1, 1]);
    let wide = Overrides::from_shape(&Shape {
        grid: [5, 1, 1],
        dynamic_shared_bytes: 64,
        ..Shape::default()
    });
    [
        Overrides::NONE,
        narrow,
        narrow,
        Overrides::NONE,
        wide,
        Overrides::NONE,
    ]
}

#[test]
fn the_columns_are_those_of_the_specification() {
    let plain = hex(&bodies(&encode(&[kernels(&[Overrides::NONE; 6])], 100))[1].body);
    let overridden = hex(&bodies(&encode(&[kernels(&example())], 100))[1].body);
    let new_columns = "0b00070700080100820200".to_owned() + "0c000606ac0201010540";
    // A reader that skips the new columns finds the same kernels, after the summary and the length
    // of the columns.
    let old_columns = &plain[plain.find("020004040003").expect("the signatures")..];
    assert!(
        overridden.ends_with(&(old_columns.to_owned() + &new_columns)),
        "{overridden}"
    );
}

#[test]
fn rows_carry_overrides_and_a_refusal_changes_nothing() {
    let mut rows = RowBlock::<200, 0, 8>::new(ProcessId(1));
    let too_large = Overrides([u32::MAX; 14]);
    for _ in 0..2 {
        for (number, overrides) in (0..).zip(&example()) {
            assert!(!rows.push_with_overrides(&kernel(number), &too_large));
            assert!(rows.push_with_overrides(&kernel(number), overrides));
        }
        assert_eq!(
            resolved(blocks(&read(&framed(&rows)))),
            resolved([&kernels(&example())])
        );
        rows.clear();
    }
}

/// Reads a block of one kernel with these two columns of overrides.
fn read_with(masks: &[u8], values: &[u8]) -> Read {
    let row =
        postcard::to_stdvec(&(Kind::Kernel, 3u32, 0u16, 0u32, 0u32, 0u64, 500u64, 0i64)).unwrap();
    let columns = [(1u8, &row[..]), (11, masks), (12, values)]
        .map(|(tag, bytes)| (tag, 0u8, bytes.len(), bytes));
    let body = (
        Summary::of(ProcessId(1), &[kernel(0)]),
        postcard::to_stdvec(&columns).unwrap(),
    );
    read(&framed(&raw(KIND, postcard::to_stdvec(&body).unwrap()))).remove(0)
}

#[test]
fn a_block_with_an_unknown_field_or_too_few_values_is_refused() {
    assert_eq!(
        read_with(&[2], &[9]),
        Read::Block(kernels(&[Overrides::from_grid([9, 0, 0])]))
    );
    assert!(
        matches!(read_with(&[4], &[9]), Read::Refused(_)),
        "two fields and one value"
    );
    assert!(
        matches!(read_with(&[0x81, 0x80, 1], &[9]), Read::Refused(_)),
        "a fifteenth field"
    );
    assert!(
        matches!(
            read_with(&[2], &[0x80, 0x80, 0x80, 0x80, 0x10]),
            Read::Refused(_)
        ),
        "33 bits"
    );
}

fn incompressible_overrides(number: u64) -> Overrides {
    Overrides(std::array::from_fn(|field| {
        let seed = number * 14 + field as u64;
        (seed.pow(2).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32 | 1 << 31
    }))
}

#[test]
fn the_largest_overrides_fit_the_limits_of_a_block() {
    let batch = kernels(&Vec::from_iter((0..70_000).map(incompressible_overrides)));
    let pieces = read(&encode(std::slice::from_ref(&batch), usize::MAX));
    assert!(resolved(blocks(&pieces)) == resolved([&batch]));
}

#[test]
fn a_link_with_room_carries_overrides_from_round_to_round() {
    let overrides = (0..2000).map(|number| Overrides::from_grid([number % 5 * 100, 0, 0]));
    let mut batch = kernels(&Vec::from_iter(overrides));
    for event in &mut batch.events {
        event.start *= 5000;
        event.end = event.start + 500;
    }
    let mut encoder = BudgetEncoder::new(1, 1 << 20);
    encoder.push_record(&Header::new().into());
    encoder.push_batch(&batch);
    encoder.push_record(
        &Process {
            id: ProcessId(1),
            cuda_since_ns: Some(0),
            ..Process::default()
        }
        .into(),
    );
    encoder.push_record(
        &Checkpoint {
            process: ProcessId(1),
            complete_ns: 9_500_000_000,
            ..Checkpoint::default()
        }
        .into(),
    );
    encoder.round(0);
    encoder.push_record(&End::at(10_000_000_000).into());
    let pieces = read(encoder.output());
    assert!(blocks(&pieces).count() > 1);
    assert!(resolved(blocks(&pieces)) == resolved([&batch]));
}

/// What a catalog made of some launches.
struct Catalogued {
    definitions: usize,
    overridden_launches: usize,
}

/// Checks that each launch's shape can be put together again, and that what its definition says is
/// true or 0.
fn catalogue(launches: impl Iterator<Item = Shape>) -> Catalogued {
    let mut catalog = Catalog::default();
    let mut defined = HashMap::new();
    let mut overridden_launches = 0;
    for shape in launches {
        catalog.make_room();
        let launch = catalog.launch(shape, |record| {
            let Record::Shape(shape) = record else {
                panic!("{record:?} is no shape")
            };
            assert_eq!(defined.insert(shape.id, shape), None);
        });
        let base = defined[&launch.id];
        assert_eq!(
            launch.overrides.apply(&base),
            Shape {
                id: launch.id,
                ..shape
            }
        );
        assert_eq!(
            Overrides::from_shape(&base).or(&Overrides::from_shape(&shape)),
            Overrides::from_shape(&shape)
        );
        overridden_launches += usize::from(!launch.overrides.is_none());
    }
    Catalogued {
        definitions: defined.len(),
        overridden_launches,
    }
}

fn shape(kernel: u32, length: u32) -> Shape {
    Shape {
        name: DefinitionId(kernel),
        grid: [1 + length, 2, 1],
        block: [128, 1, 1],
        registers: 32,
        ..Shape::default()
    }
}

#[test]
fn a_program_with_a_few_thousand_shapes_has_a_definition_for_each() {
    let catalogued = catalogue((0..20_000).map(|launch| shape(launch % 4, launch / 4 % 1024)));
    assert_eq!(catalogued.definitions, 4096);
    assert_eq!(catalogued.overridden_launches, 0);
}

#[test]
fn definitions_stay_few_whichever_fields_vary() {
    let grids = (0..100_000).map(|launch| shape(launch % 100, launch / 100));
    assert_eq!(catalogue(grids.clone()).definitions, 4096 + 100);
    let everything = grids.map(|shape| Shape {
        block: shape.grid,
        dynamic_shared_bytes: shape.grid[0] * 4,
        ..shape
    });
    assert_eq!(catalogue(everything).definitions, 4096 + 100 * 5);
}

#[test]
fn a_kernel_that_does_not_vary_keeps_its_whole_shape_beside_one_that_does() {
    let launches =
        (0..10_000).flat_map(|length| [shape(1, length), shape(2, 0), shape(3 + length / 9000, 0)]);
    assert_eq!(catalogue(launches).overridden_launches, 10_000 - 4094);
}
