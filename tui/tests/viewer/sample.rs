//! Tests that the manual's sample trace shows what the manual says of it.

use harness::{assert_has, root};

use crate::TraceFile;

/// Gives the sample, with its program beside it.
fn sample() -> TraceFile {
    let trace = TraceFile::new(&std::fs::read(root().join("docs/sample.bin")).unwrap());
    let program = root().join("tests/gpu/workloads/wasteful.py");
    std::fs::copy(program, trace.0.path().join("wasteful.py")).unwrap();
    trace
}

/// Gives the output that a page of the manual shows for `gptui summary`.
fn quoted_summary(page: &str) -> String {
    let text = std::fs::read_to_string(root().join(page)).unwrap();
    let mut lines = text.lines();
    lines.find(|line| line.starts_with("    $ gptui summary"));
    let block = lines.take_while(|line| line.is_empty() || line.starts_with("    "));
    let unindented: Vec<&str> = block.map(|line| line.get(4..).unwrap_or("")).collect();
    unindented.join("\n")
}

#[test]
fn the_manual_quotes_the_findings_of_the_sample_with_their_source_lines() {
    let summary = sample().text("summary --source-root .");
    assert_has(&summary, "200, found from the kernels");
    for page in ["README.md", "docs/tutorial.md"] {
        let quoted = quoted_summary(page);
        assert_has(&quoted, "in main:  batch = batch.cuda()");
        assert_has(&summary, &quoted);
    }
}

#[test]
fn a_step_that_the_window_cuts_short_is_not_the_steady_state() {
    let summary = sample().text("summary --from 12054ms --to 12078ms");
    assert_has(&summary, "Pageable copies: 2 copies to GPU 0 (1 a step)");
}
