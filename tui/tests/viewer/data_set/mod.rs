//! `gptui save NAME.parquet`, read back by DuckDB and held against the reports.

mod adding;
mod queries;
mod tables;

use std::path::PathBuf;
use std::process::Command;

use harness::Finished;
use serde_json::Value;

use crate::{GPTUI, TraceFile};

/// A folder with traces, and the data set `fleet.parquet`.
struct Fleet(tempfile::TempDir);

impl Fleet {
    /// Makes an empty folder, or returns `None` if the test must skip for lack of DuckDB.
    fn new() -> Option<Fleet> {
        let import = Command::new("python3")
            .args(["-c", "import duckdb"])
            .output();
        let has_duckdb = import.is_ok_and(|output| output.status.success());
        harness::can("import duckdb in python3", has_duckdb)
            .then(|| Fleet(tempfile::tempdir().unwrap()))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn put(&self, name: &str, trace: &TraceFile) {
        std::fs::copy(trace.path(), self.path(name)).unwrap();
    }

    /// Runs a shell command in which `gptui` is the program under test.
    fn run(&self, line: &str) -> Finished {
        let mut shell = Command::new("sh");
        shell.args(["-c", &line.replace("gptui ", "\"$0\" "), GPTUI]);
        Finished::of(shell.current_dir(self.0.path()))
    }

    /// Saves with these sources and options, and returns what that says.
    #[track_caller]
    fn save(&self, arguments: &str) -> String {
        let finished = self.run(&format!("gptui save {arguments} fleet.parquet"));
        assert!(finished.status.success(), "{}", finished.stderr);
        finished.stderr
    }

    #[track_caller]
    fn report(&self, arguments: &str) -> Value {
        self.run(&format!("gptui {arguments} --format json")).json()
    }

    /// The rows of a query, in which the tables have their names.
    #[track_caller]
    fn query(&self, sql: &str) -> Vec<Value> {
        std::fs::write(self.path("query.sql"), shipped("duckdb") + sql).unwrap();
        let mut python = Command::new("python3");
        python.arg(harness::root().join("tests/duckdb/query.py"));
        python.stdin(std::fs::File::open(self.path("query.sql")).unwrap());
        let finished = Finished::successfully(python.current_dir(self.0.path()));
        serde_json::from_value(finished.json()).unwrap()
    }

    /// The only cell of a query.
    #[track_caller]
    fn value(&self, sql: &str) -> Value {
        self.query(&format!("SELECT ({sql}) AS cell"))[0]["cell"].take()
    }
}

/// The text of one of the SQL files that are shipped.
fn shipped(name: &str) -> String {
    std::fs::read_to_string(harness::root().join(format!("docs/fleet/{name}.sql"))).unwrap()
}
