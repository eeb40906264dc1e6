//! Runs one check on many inputs, and keeps those that fail.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Once;
use std::time::{Duration, Instant, UNIX_EPOCH};

use recordings::variations::Dice;

/// The outcome of one case. An error says what went wrong, in a line that is the same for the same
/// fault.
pub type Verdict = Result<(), String>;

/// Multiplying by this gives neighbouring seeds unrelated random numbers.
const SEED_SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;

thread_local! {
    /// Where this thread last panicked.
    static LAST_PANIC: RefCell<String> = RefCell::default();
}

/// Checks the past finds of the test `name`, and then inputs from `make`.
///
/// Without `FUZZ_SECONDS` there are `fixed_cases` of those, and they are the same in every run.
pub fn run(
    name: &str,
    fixed_cases: u64,
    make: impl Fn(&mut Dice) -> Vec<u8>,
    mut check: impl FnMut(&[u8]) -> Verdict,
) {
    static HOOK: Once = Once::new();
    HOOK.call_once(record_panic_locations);
    let duration = std::env::var("FUZZ_SECONDS")
        .ok()
        .map(|text| Duration::from_secs(text.parse().expect("a number")));
    let first_seed = if duration.is_some() {
        UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64
    } else {
        0
    };
    let began = Instant::now();

    let cases = (0..).take_while(|&case| match duration {
        Some(duration) => began.elapsed() < duration,
        None => case < fixed_cases,
    });
    let new_inputs =
        cases.map(|case| make(&mut Dice((first_seed + case).wrapping_mul(SEED_SPREAD))));

    let mut faults = BTreeSet::new();
    let mut count = 0;
    for input in past_finds(name).into_iter().chain(new_inputs) {
        count += 1;
        let verdict = catch_unwind(AssertUnwindSafe(|| check(&input)))
            .unwrap_or_else(|_| Err(LAST_PANIC.take()));
        if let Err(fault) = verdict
            && !faults.contains(&fault)
        {
            save_input(
                &format!("{name}-{:08x}", first_seed.wrapping_add(count) as u32),
                &input,
                &fault,
            );
            faults.insert(fault);
        }
    }
    println!("{name}: {count} cases in {:.0?}", began.elapsed());
    assert!(faults.is_empty(), "{faults:#?}");
}

/// Like [`run`], for a check that runs in this process and fails by panicking.
pub fn run_in_process(
    name: &str,
    fixed_cases: u64,
    make: impl Fn(&mut Dice) -> Vec<u8>,
    check: fn(&[u8]),
) {
    run(name, fixed_cases, make, |input| {
        check(input);
        Ok(())
    });
}

fn record_panic_locations() {
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        LAST_PANIC.set(
            panic
                .location()
                .map_or(String::new(), |location| format!("a panic at {location}")),
        );
        print(panic);
    }));
}

/// The inputs on which the test `name` once failed.
fn past_finds(name: &str) -> Vec<Vec<u8>> {
    let mut finds = Vec::new();
    for entry in harness::root()
        .join("tests/tests/fuzz/finds")
        .read_dir()
        .unwrap()
    {
        let entry = entry.unwrap();
        if entry
            .file_name()
            .to_string_lossy()
            .starts_with(&format!("{name}-"))
        {
            finds.push(fs::read(entry.path()).unwrap());
        }
    }
    finds
}

fn save_input(file_name: &str, input: &[u8], fault: &str) {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("fuzz");
    let path = folder.join(file_name);
    fs::create_dir_all(&folder).unwrap();
    fs::write(&path, input).unwrap();
    println!("\n{}: {fault}", path.display());
}
