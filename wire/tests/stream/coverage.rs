//! The time between the parts of one recording.

use wire::measure::{Coverage, Span};
use wire::record::{Checkpoint, End, Header, Process, ProcessEnd};
use wire::{ProcessId, Record};

const NODE: u32 = ProcessId::NODE.0;

fn covering(parts: impl IntoIterator<Item = Vec<Record>>) -> Coverage {
    let mut coverage = Coverage::default();
    for (sequence, record) in parts.into_iter().flat_map(|part| (0..).zip(part)) {
        coverage.frame(sequence);
        coverage.record(&record);
    }
    coverage
}

fn header(begin_ns: u64) -> Record {
    Header {
        begin_ns,
        ..Header::new()
    }
    .into()
}

fn process(id: u32, since_ns: u64) -> Record {
    Process {
        id: ProcessId(id),
        cuda_since_ns: Some(since_ns),
        ..Process::default()
    }
    .into()
}

fn checkpoint(process: u32, complete_ns: u64) -> Record {
    Checkpoint {
        process: ProcessId(process),
        complete_ns,
        newest_ns: complete_ns,
        ..Checkpoint::default()
    }
    .into()
}

fn end(process: u32, time_ns: u64) -> Record {
    ProcessEnd::flushed(ProcessId(process), time_ns).into()
}

#[test]
fn a_job_that_began_during_an_outage_has_no_idle_time_there() {
    let first = vec![header(0), process(1, 10), end(1, 50), checkpoint(NODE, 100)];
    let second = vec![
        header(900),
        process(2, 400),
        checkpoint(2, 1000),
        end(2, 1000),
    ];
    assert_eq!(covering([first, second]).unknown(), [Span::new(100, 900)]);
}

#[test]
fn a_resumed_header_that_comes_late_still_marks_the_outage() {
    let first = vec![
        header(0),
        process(1, 10),
        checkpoint(1, 80),
        checkpoint(NODE, 100),
    ];
    let second = vec![checkpoint(1, 1000), header(900), end(1, 1000)];
    assert_eq!(covering([first, second]).unknown(), [Span::new(80, 900)]);
}

#[test]
fn rotated_parts_join_without_a_seam() {
    let first = vec![header(0), checkpoint(NODE, 90), End::at(100).into()];
    let second = vec![
        header(100),
        process(1, 150),
        checkpoint(1, 200),
        End::at(200).into(),
    ];
    assert_eq!(covering([first, second, vec![header(200)]]).holes(), []);
}

#[test]
fn an_outage_is_one_hole_however_many_processes_there_are() {
    let first = [header(0)]
        .into_iter()
        .chain((1..200).map(|id| process(id, 0)))
        .collect();
    let coverage = covering(
        [first]
            .into_iter()
            .chain((1..200).map(|time| vec![header(time)])),
    );
    assert_eq!(coverage.holes().len(), 1);
}
