//! Which interpreters are found and accepted, and the offsets that are used for them.

use std::path::PathBuf;
use std::process::Command;

use harness::{Finished, Machine, assert_has, have};

use crate::interpreters::{Python, source, with_readers};

fn headers(python: &Python) -> PathBuf {
    let folders = python.folder.join("include").read_dir().unwrap();
    let mut folders = folders.map(|entry| entry.unwrap().path());
    folders
        .find(|folder| folder.join("Python.h").exists())
        .unwrap()
}

/// Whether the `Debug` form of a layout has one line of `offsets.c`, such as `frame.code 32`.
fn is_in_layout(layout: &str, line: &str) -> bool {
    let (path, offset) = line.split_once(' ').unwrap();
    let Some((part, field)) = path.split_once('.') else {
        return layout.contains(&format!(" {path}: {offset},"));
    };
    if layout.contains(&format!(" {part}: Some({field}({offset}))")) {
        return true;
    }
    let Some((_, rest)) = layout.split_once(&format!(" {part}: ")) else {
        return false;
    };
    let (fields, _) = rest.split_once('}').unwrap();
    let forms = [offset.to_string(), format!("Some({offset})")];
    fields.split([',', '{']).any(|shown| {
        forms
            .iter()
            .any(|form| shown.trim() == format!("{field}: {form}"))
    })
}

#[test]
fn offsets_are_those_of_each_releases_headers() {
    if !have("gcc") {
        return;
    }
    for python in Python::all_readable() {
        let machine = Machine::default();
        let headers = headers(&python);
        let mut gcc = machine.command("gcc");
        gcc.arg("-I").arg(&headers);
        gcc.arg("-I").arg(headers.join("internal"));
        Finished::successfully(gcc.arg(source("offsets.c")).args(["-o", "offsets"]));
        let offsets = Finished::successfully(&mut Command::new(machine.path("offsets"))).stdout;
        let layout = Finished::successfully(&mut python.command("readers.py")).stdout;

        assert!(offsets.lines().count() >= 15, "{offsets}");
        for line in offsets.lines() {
            assert!(is_in_layout(&layout, line), "{python:?}: {line}\n{layout}");
        }
    }
}

/// What `embedder.c` prints with this Python library.
fn embed(python: &Python, library: &str) -> Vec<String> {
    let machine = Machine::default();
    let mut gcc = machine.command("gcc");
    gcc.arg(source("embedder.c"));
    Finished::successfully(gcc.args(["-o", "embedder", "-ldl"]));
    let mut embedder = with_readers(&machine.path("embedder"));
    embedder.arg(python.folder.join("lib").join(library));
    embedder.env("PYTHONHOME", &python.folder);
    let said = Finished::successfully(&mut embedder).stdout;
    said.lines().map(String::from).collect()
}

#[test]
fn an_embedded_library_is_found_and_has_stacks_only_while_it_runs_code() {
    let Some(python) = Python::named("3.13").filter(|_| have("gcc")) else {
        return;
    };
    let said = embed(&python, "libpython3.13.so");
    let entries: Vec<_> = said
        .iter()
        .map(|line| line.split_once('\t').map_or(&**line, |(_, rest)| rest))
        .collect();
    let first = "<module>\t<string>\t4\tfirst\t<string>\t3";
    let again = "<module>\t<string>\t4\tagain\t<string>\t3";
    assert_eq!(entries, ["None", "0", "0", first, "0", again, "0"]);
}

#[test]
fn an_interpreter_that_cannot_be_read_is_refused_with_the_reason() {
    if let Some(python) = Python::named("free-threaded") {
        let said = Finished::successfully(&mut python.command("readers.py")).stdout;
        assert_has(&said, "not recorded, because Python 3.14.");
        assert_has(&said, " is a free-threaded build.");
    }
    if let Some(python) = Python::named("too-old") {
        let find = "import ctypes, os; find = ctypes.CDLL(os.environ['PYTHON_READERS']).find; \
                    find.restype = ctypes.c_char_p; print(find())";
        let said = Finished::successfully(with_readers(&python.program()).args(["-c", find]));
        assert_has(&said.stdout, "Python 2.7.");
        assert_has(
            &said.stdout,
            " is not one of the releases from 3.6 to 3.14.",
        );
    }
}
