//! The programs in `tests/nvtx`, on real releases of NVIDIA's headers and of its Python package.

use std::path::{Path, PathBuf};

use harness::{Finished, Machine, can, have};
use recordings::Decoded;
use wire::Kind;

use crate::nvtx_payloads::{assert_none_stays_open, assert_three_end_at_their_pops};

/// A folder for each release that `tests/nvtx/install` has fetched. With none, the test has said
/// that it skipped.
fn releases(package: &str) -> Vec<PathBuf> {
    let folders = harness::root()
        .join("target/nvtx")
        .join(package)
        .read_dir()
        .into_iter()
        .flatten();
    let folders: Vec<_> = folders.map(|entry| entry.unwrap().path()).collect();
    can(
        &format!("find {package}, which tests/nvtx/install fetches"),
        !folders.is_empty(),
    );
    folders
}

fn source(name: &str) -> PathBuf {
    harness::root().join("tests/nvtx").join(name)
}

/// Compiles a file of `tests/nvtx` against a release's headers.
fn compile(machine: &Machine, release: &Path, file: &str, options: &str) {
    let mut gcc = machine.command("gcc");
    gcc.arg("-I")
        .arg(release.join("nvidia/cu13/include"))
        .arg(source(file))
        .args(options.split(' '));
    Finished::successfully(&mut gcc);
}

fn record_c_program(release: &Path) -> Decoded {
    let machine = Machine::default();
    compile(
        &machine,
        release,
        "library.c",
        "-shared -fPIC -o lib/libother.so -ldl",
    );
    compile(
        &machine,
        release,
        "program.c",
        "-o program -Llib -lother -ldl",
    );
    Finished::successfully(&mut machine.sampler("-- ./program"));
    machine.trace()
}

#[test]
fn a_c_program_on_nvidias_headers_has_every_range_and_name() {
    if !have("gcc") {
        return;
    }
    for release in releases("nvidia-nvtx") {
        let recorded = record_c_program(&release);
        assert_three_end_at_their_pops(&recorded, "call");
        let ranges = [
            "outer",
            "call",
            "call",
            "call",
            "pushed",
            "attached",
            "started",
            "across libraries",
        ];
        assert_eq!(
            recorded.names(Kind::Range),
            ranges.map(|name| format!("app:{name}")),
            "{release:?}"
        );
        let mut marks = recorded.names(Kind::Mark);
        marks.retain(|name| name.starts_with("app:"));
        assert_eq!(
            marks,
            ["app:nested", "app:packed", "app:in the child"],
            "{release:?}"
        );
        assert!(
            !recorded.notes().contains("NVTX"),
            "{release:?}: {}",
            recorded.notes()
        );
    }
}

#[test]
fn every_release_of_the_python_package_is_recorded() {
    if !have("python3") {
        return;
    }
    for release in releases("nvtx") {
        let machine = Machine::default();
        Finished::successfully(
            machine
                .sampler("-- python3")
                .arg(source("program.py"))
                .env("PYTHONPATH", &release),
        );
        let recorded = machine.trace();
        let ranges = [
            "train:step",
            "forward",
            "train:step",
            "forward",
            "started",
            "pushed",
            "train:in the worker",
        ];
        assert_eq!(recorded.names(Kind::Range), ranges, "{release:?}");
        assert_eq!(recorded.names(Kind::Mark), ["train:done"], "{release:?}");
        assert_none_stays_open(&recorded);
    }
}
