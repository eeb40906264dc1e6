//! The targets of `cargo fuzz`, on their past finds and on fixed mutations of their seeds.

use parsers::{TARGETS, Target};

use crate::campaign;
use crate::mutate::{self, pick};

const FIXED_CASES: u64 = 200;

fn fuzz(target: &Target) {
    let seeds = (target.seeds)();
    for seed in &seeds {
        (target.check)(seed);
    }
    let change = if target.is_text {
        mutate::text
    } else {
        mutate::binary
    };
    campaign::run_in_process(
        target.name,
        FIXED_CASES,
        |dice| {
            let seed = pick(dice, &seeds);
            mutate::several(dice, seed, 4, change)
        },
        target.check,
    );
}

#[test]
fn every_target() {
    std::thread::scope(|scope| {
        for target in &TARGETS {
            scope.spawn(|| fuzz(target));
        }
    });
}

/// No ordinary build compiles the package for `cargo fuzz`, so nothing else would notice a missing
/// target.
#[test]
fn cargo_fuzz_has_every_target() {
    let package = harness::root().join("tests/parsers/fuzz");
    let manifest = std::fs::read_to_string(package.join("Cargo.toml")).unwrap();
    for target in &TARGETS {
        let source = format!("targets/{}.rs", target.name);
        assert!(
            manifest.contains(&source) && package.join(&source).exists(),
            "{source}"
        );
    }
}
