//! A board's files, which change while they are sampled.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::time::Duration;

use harness::{Board, Finished, Machine};
use recordings::variations::Dice;
use serde::{Deserialize, Serialize};

use crate::campaign::{self, Verdict};
use crate::mutate::{self, pick};
use crate::programs::{judge, judge_summary, limited};

/// A case has this many states. Rates and shares come from the difference of two readings, so one
/// state would not reach them.
const STATES: usize = 100;

/// Each state lasts for two of the sampler's intervals.
const STATE_DURATION: Duration = Duration::from_millis(4);

#[derive(Serialize, Deserialize)]
struct Case {
    board: String,
    /// The states that the board's files pass through.
    states: Vec<Vec<BoardFile>>,
}

#[derive(Clone, Serialize, Deserialize)]
struct BoardFile {
    /// The path below the board's root.
    path: PathBuf,
    contents: Vec<u8>,
}

/// The paths of all plain files below `folder`, sorted.
fn files_in(folder: &Path) -> Vec<PathBuf> {
    let mut entries: Vec<_> = folder.read_dir().unwrap().map(Result::unwrap).collect();
    entries.sort_by_key(|entry| entry.path());
    let mut files = Vec::new();
    for entry in entries {
        let file_type = entry.file_type().unwrap();
        if file_type.is_dir() {
            files.extend(files_in(&entry.path()));
        } else if file_type.is_file() {
            files.push(entry.path());
        }
    }
    files
}

fn read_state(board: &Board) -> Vec<BoardFile> {
    let mut state = Vec::new();
    for path in files_in(board.root()) {
        let contents = fs::read(&path).unwrap();
        state.push(BoardFile {
            path: path.strip_prefix(board.root()).unwrap().to_owned(),
            contents,
        });
    }
    state
}

fn write_state(board: &Board, state: &[BoardFile]) {
    for file in state {
        fs::write(board.root().join(&file.path), &file.contents).unwrap();
    }
}

/// A state in which most files are as they were, and the others have one change or two.
fn mutated_state(dice: &mut Dice, good: &[BoardFile]) -> Vec<BoardFile> {
    let mut state = good.to_vec();
    for file in &mut state {
        for _ in 2..dice.below(5) {
            mutate::text(dice, &mut file.contents);
        }
    }
    state
}

fn make_case(dice: &mut Dice, fixtures: &[PathBuf]) -> Vec<u8> {
    let board = pick(dice, fixtures)
        .file_stem()
        .unwrap()
        .to_str()
        .unwrap()
        .to_owned();
    let good = read_state(&Board::new(&board));
    let states = (0..STATES).map(|_| mutated_state(dice, &good)).collect();
    postcard::to_stdvec(&Case { board, states }).unwrap()
}

/// Repeats `sampler COMMAND` until it succeeds, or the recording sampler has ended.
fn send_command(machine: &Machine, sampler: &mut Child, command: &str) {
    harness::wait_for(&format!("`sampler {command}`"), || {
        let has_ended = sampler.try_wait().unwrap().is_some();
        if has_ended || Finished::of(&mut machine.sampler(command)).status.success() {
            Some(())
        } else {
            None
        }
    });
}

fn sample(input: &[u8]) -> Verdict {
    let case: Case = postcard::from_bytes(input).unwrap();
    let machine = Machine::default();
    let board = Board::new(&case.board);
    write_state(&board, &case.states[0]);

    let line = format!(
        "sampler --interval 2ms --sysroot {}",
        board.root().display()
    );
    let mut sampler = limited(&machine, &line)
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    send_command(&machine, &mut sampler, "status");
    for state in &case.states[1..] {
        std::thread::sleep(STATE_DURATION);
        write_state(&board, state);
    }
    send_command(&machine, &mut sampler, "stop");

    judge("sampler", &sampler.wait_with_output().unwrap().into(), 0)?;
    judge_summary(&machine)
}

#[test]
fn sensors() {
    let mut fixtures = files_in(&harness::root().join("tests/boards"));
    fixtures.retain(|path| path.extension().is_some_and(|extension| extension == "txt"));
    campaign::run("sensors", 10, |dice| make_case(dice, &fixtures), sample);
}
