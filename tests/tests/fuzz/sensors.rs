//! A board's files. A case is the board's name, and the states that its files pass through while they are sampled.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use harness::{Board, Finished, Machine};
use recordings::variations::Dice;

use crate::bend::{self, pick};
use crate::{Verdict, campaign, judge, limited};

/// Rates and shares come from the difference of two readings, so files must also change under the sampler.
const STATES: usize = 100;

/// Two of the sampler's intervals.
const STATE_LASTS: Duration = Duration::from_millis(4);

/// Each file's path and contents.
type State = Vec<(PathBuf, Vec<u8>)>;

fn files(folder: &Path) -> Vec<PathBuf> {
    let mut entries: Vec<_> = folder.read_dir().unwrap().map(Result::unwrap).collect();
    entries.sort_by_key(|entry| entry.path());
    let inside = |entry: std::fs::DirEntry| match entry.file_type().unwrap() {
        kind if kind.is_dir() => files(&entry.path()),
        kind => Vec::from_iter(kind.is_file().then(|| entry.path())),
    };
    entries.into_iter().flat_map(inside).collect()
}

fn bent_state(dice: &mut Dice, good: &State) -> State {
    let mut state = good.clone();
    for (_, bytes) in &mut state {
        (0..dice.below(5).saturating_sub(2)).for_each(|_| bend::text(dice, bytes));
    }
    state
}

fn sample(input: &[u8]) -> Verdict {
    let (name, states): (String, Vec<State>) = postcard::from_bytes(input).unwrap();
    let (machine, board) = (Machine::default(), Board::new(&name));
    let enter = |state: &State| state.iter().for_each(|it| std::fs::write(board.root().join(&it.0), &it.1).unwrap());
    enter(&states[0]);
    let line = format!("sampler --interval 2ms --sysroot {}", board.root().display());
    let mut sampler = limited(&machine, &line).stderr(Stdio::piped()).spawn().unwrap();
    let mut succeeds = |line| {
        let is_over = sampler.try_wait().unwrap().is_some();
        (is_over || Finished::of(&mut machine.sampler(line)).status.success()).then_some(())
    };
    harness::wait_for("the start", || succeeds("status"));
    for state in &states[1..] {
        std::thread::sleep(STATE_LASTS);
        enter(state);
    }
    harness::wait_for("the stop", || succeeds("stop"));
    judge("sampler", &sampler.wait_with_output().unwrap().into(), 0)?;
    judge("summary", &Finished::of(&mut limited(&machine, "gptui summary trace.bin")), 0)
}

#[test]
fn sensors() {
    let mut boards = files(&harness::root().join("tests/boards"));
    boards.retain(|path| path.extension().is_some_and(|extension| extension == "txt"));
    let make = |dice: &mut Dice| {
        let name = pick(dice, &boards).file_stem().unwrap().to_str().unwrap();
        let board = Board::new(name);
        let read = |path: PathBuf| (path.strip_prefix(board.root()).unwrap().to_owned(), std::fs::read(&path).unwrap());
        let good: State = files(board.root()).into_iter().map(read).collect();
        postcard::to_stdvec(&(name, Vec::from_iter((0..STATES).map(|_| bent_state(dice, &good))))).unwrap()
    };
    campaign("sensors", 10, make, sample);
}
