//! Other tools' files, made small so that many cases fit into a second.

use std::fs;
use std::path::Path;

use harness::Machine;
use parsers::imports::{BOARDS_LOG, NVIDIA_SMI_LOG, small_pytorch_trace};
use recordings::variations::Dice;
use rusqlite::Connection;

use crate::mutate::{self, odd_number, pick};
use crate::programs::fuzz_gptui;

const LINES: [&str; 2] = ["summary case", "show case"];
const FIXED_CASES: u64 = 40;

/// Lists the tables of an export that the importer reads.
const IMPORTED_TABLES: &str = "SELECT name FROM sqlite_schema WHERE type = 'table' \
    AND (name LIKE 'CUPTI%' OR name IN ('NVTX_EVENTS', 'StringIds', 'TARGET_INFO_GPU', \
    'PROCESSES', 'ThreadNames', 'TARGET_INFO_SESSION_START_TIME', 'TARGET_INFO_CUDA_DEVICE', \
    'PROFILER_OVERHEAD'))";

fn fuzz_text(name: &str, good: &str) {
    fuzz_gptui(
        name,
        FIXED_CASES,
        |dice| mutate::several(dice, good.as_bytes(), 8, mutate::text),
        &LINES,
    );
}

#[test]
fn chrome() {
    fuzz_text("chrome", &small_pytorch_trace());
}

#[test]
fn tegrastats() {
    fuzz_text("tegrastats", BOARDS_LOG);
}

#[test]
fn nvidia_smi() {
    fuzz_text("nvidia_smi", NVIDIA_SMI_LOG);
}

struct Column {
    table: String,
    name: String,
}

/// The texts in the one column that `query` selects.
fn texts(database: &Connection, query: &str) -> Vec<String> {
    database
        .prepare(query)
        .unwrap()
        .query_map([], |row| row.get(0))
        .unwrap()
        .map(Result::unwrap)
        .collect()
}

fn open_real_export(scratch: &Path) -> Connection {
    let packed =
        fs::read(harness::root().join("tui/formats/tests/data/resnet.nsys.sqlite.xz")).unwrap();
    let mut export = Vec::new();
    lzma_rs::xz_decompress(&mut packed.as_slice(), &mut export).unwrap();
    fs::write(scratch, export).unwrap();
    Connection::open(scratch).unwrap()
}

/// Copies the first rows of each imported table to a database at `path`, and returns their columns.
///
/// The copy has no constraints, which would refuse most changes.
fn write_small_copy(export: &Connection, path: &Path) -> Vec<Column> {
    let mut columns = Vec::new();
    for table in texts(export, IMPORTED_TABLES) {
        for name in texts(
            export,
            &format!("SELECT name FROM pragma_table_info('{table}')"),
        ) {
            columns.push(Column {
                table: table.clone(),
                name,
            });
        }
        let rows = if table == "StringIds" { 300 } else { 12 };
        let copy = format!("CREATE TABLE small.{table} AS SELECT * FROM main.{table} LIMIT {rows}");
        export
            .execute_batch(&format!(
                "ATTACH '{}' AS small; {copy}; DETACH small",
                path.display()
            ))
            .unwrap();
    }
    columns
}

/// A statement that makes one change to a database.
fn random_statement(dice: &mut Dice, columns: &[Column]) -> String {
    let Column { table, name } = pick(dice, columns);
    let value = odd_number(dice);
    let stride = 1 + dice.below(8);
    match dice.below(60) {
        0 => format!("DROP TABLE {table}"),
        1 => format!("ALTER TABLE {table} DROP COLUMN \"{name}\""),
        2 => format!("UPDATE {table} SET \"{name}\" = char(27) || '[2J'"),
        _ => format!("UPDATE {table} SET \"{name}\" = {value} WHERE rowid % {stride} = 0"),
    }
}

/// The file of the machine's database `small`, after some changes.
fn mutated_export(dice: &mut Dice, machine: &Machine, columns: &[Column]) -> Vec<u8> {
    let path = machine.path("mutated");
    fs::copy(machine.path("small"), &path).unwrap();
    let database = Connection::open(&path).unwrap();
    database
        .execute_batch("PRAGMA synchronous = OFF; PRAGMA journal_mode = OFF")
        .unwrap();
    for _ in 0..=dice.below(30) {
        // Some values are no SQL, and then nothing changes.
        let _ = database.execute_batch(&random_statement(dice, columns));
    }
    fs::read(&path).unwrap()
}

/// SQLite's own file is SQLite's to check, so this changes the values and the schema.
#[test]
fn nsys() {
    let machine = Machine::default();
    let export = open_real_export(&machine.path("whole"));
    let columns = write_small_copy(&export, &machine.path("small"));
    fuzz_gptui(
        "nsys",
        FIXED_CASES,
        |dice| mutated_export(dice, &machine, &columns),
        &LINES,
    );
}
