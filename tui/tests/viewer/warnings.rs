//! Tests that every command says a trace's warning once.

use std::process::{Command, Output};

use wire::codes::Level;
use wire::record::Note;

use crate::runs::{MS, Run};
use crate::{GPTUI, TraceFile};

const WARNING: &str = "the fan is missing";

fn trace_with_warning() -> TraceFile {
    let mut run = Run::steps(20, |_, _| MS);
    run.record(Note {
        level: Level::WARNING,
        text: WARNING.into(),
        ..Note::default()
    });
    run.finish()
}

/// Gives all that a command wrote, as a terminal or a log would have it.
fn all_text(output: Output) -> String {
    assert!(output.status.success(), "{output:?}");
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[test]
fn each_report_and_screen_has_a_warning_once() {
    let trace = trace_with_warning();
    for command in [
        "summary",
        "kernels --format csv",
        "kernels",
        "gaps",
        "lines",
        "memory",
        "ranges",
        "ranks",
        "metrics",
        "events",
        "show",
        "show --screen kernels",
        "show --size 40x10",
        "diff trace.bin",
        "save copy.pftrace",
    ] {
        let text = all_text(trace.run(command));
        assert_eq!(text.matches(WARNING).count(), 1, "{command}: {text}");
    }
}

#[test]
fn the_footer_counts_warnings_only_while_they_are_out_of_view() {
    let trace = trace_with_warning();
    assert!(!trace.text("show").contains("1 warning (i)"));
    assert!(trace.text("show --screen gaps").contains("1 warning (i)"));
}

#[test]
fn a_warning_that_several_recordings_share_is_said_once_with_their_names() {
    let traces = [(); 6].map(|()| trace_with_warning());
    let paths = traces.each_ref().map(TraceFile::path);
    for (count, names) in [
        (2, format!("{}, {}: ", paths[0], paths[1])),
        (6, format!("{} and 5 more: ", paths[0])),
    ] {
        for report in ["kernels", "ranks"] {
            let mut command = Command::new(GPTUI);
            let text = all_text(command.arg(report).args(&paths[..count]).output().unwrap());
            assert_eq!(text.matches(WARNING).count(), 1, "{text}");
            assert!(text.contains(&format!("{names}warning: ")), "{text}");
        }
    }
}
