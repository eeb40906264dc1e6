//! Tests of reports and screens on traces with very many launch shapes, range names or sensors.

use std::ffi::OsStr;

use harness::Screen;
use recordings::DynamicRun;
use wire::codes::Scope;

use crate::runs::{MS, Run};
use crate::{GPTUI, TraceFile, is_busy};

/// Makes the run of a server, which has more launch shapes than get a definition each.
fn server() -> DynamicRun {
    DynamicRun {
        kernels: 10,
        lengths: 600,
        range_launches: 4,
        ..DynamicRun::with_range_names(12_000, 3000)
    }
}

#[test]
fn reports_are_the_same_whether_shapes_are_defined_or_overridden() {
    for varies_all in [false, true] {
        let run = DynamicRun {
            varies_all,
            ..server()
        };
        let overridden = TraceFile::new(&run.to_trace());
        let defined = TraceFile::new(
            &DynamicRun {
                defines_every_shape: true,
                ..run
            }
            .to_trace(),
        );
        assert_eq!(overridden.rows("kernels --by shape").len(), 6000);
        for command in [
            "summary --format json",
            "kernels --format csv",
            "kernels --by shape --format csv",
            "kernels --by range --format csv",
            "events --format csv",
            "show --screen kernels",
        ] {
            assert!(
                overridden.text(command) == defined.text(command),
                "{command}"
            );
        }
        let changes = overridden.rows(&format!("diff {}", defined.path()));
        let kernels: Vec<_> = changes
            .iter()
            .filter(|row| row["kind"] == "kernel")
            .collect();
        assert_eq!(kernels.len(), 10);
        assert!(kernels.iter().all(|row| row["change_percent"] == 0.0));
    }
}

#[test]
fn a_cut_keeps_every_shape_without_a_definition_for_each() {
    let run = DynamicRun {
        lengths: 3000,
        launches: 30_000,
        ..server()
    };
    let trace = TraceFile::new(&run.to_trace());
    trace.text("save cut.bin --from 1ms");
    let bytes = std::fs::read(trace.0.path().join("cut.bin")).unwrap();
    assert!(
        bytes.len()
            < DynamicRun {
                defines_every_shape: true,
                ..run
            }
            .to_trace()
            .len()
                / 2
    );
    let command = "kernels --by shape --format csv --from 1ms";
    assert!(TraceFile::new(&bytes).text(command) == trace.text(command));
}

#[test]
fn large_tables_can_be_sorted_and_searched_to_their_ends() {
    let trace = TraceFile::new(&server().to_trace());
    let mut screen = trace.view((140, 30), &[], &[]);
    screen.type_keys("2").until_shown("597 more");
    screen.type_keys("bbbbG").until_shown("6,000 of 6,000");
    screen
        .type_keys("/grid 4206x3,\r")
        .until("the shape", |text| {
            text.matches("grid 4206x3,").count() >= 2
        });
    screen.type_keys("4").until_shown("1 of 3,001");
    // Sorted by name and reversed, the table ends with the step, whose name begins with a bracket.
    screen
        .type_keys("hhrGk")
        .until("the first range", |text| text.contains("3,000 of 3,001"));
    assert_eq!(
        screen.text().matches("request_aaaaa").count(),
        2,
        "{}",
        screen.text()
    );
    screen.type_keys("bG").until_shown("3,020 of 3,020");
    assert!(screen.type_keys("q").finish().success());
}

#[test]
fn a_selection_outlasts_the_forgetting_of_older_events() {
    let run = DynamicRun::with_range_names(200_000, 200_000);
    let bytes = run.to_trace();
    let trace = TraceFile::new(&bytes);
    // Nothing is forgotten of the first bytes until the rest has come, and the selected range never
    // is.
    let first = bytes.len() / 10 * 6;
    let script = format!(
        "cd {}; (head -c {first} trace.bin; until [ -e more ]; do sleep 0.05; done; tail -c +{} \
            trace.bin) \
         | {GPTUI} - --history {}",
        trace.0.path().display(),
        first + 1,
        bytes.len() / 10 * 7,
    );
    let mut screen = Screen::start(&["sh", "-c", &script].map(OsStr::new), (140, 30), &[]);
    let name = run.range_name(110_000);
    screen.until_shown("stream 7");
    let title = format!("range {name}, at");
    harness::wait_for("the range", || {
        // The prompt takes the place of the last answer, so the next one is known to be new.
        let search = format!("/{name}");
        screen.type_keys(&search).until("the prompt", |text| {
            text.contains(&search) && !text.contains("nothing here")
        });
        let text = screen.type_keys("\r").until("an answer", |text| {
            text.contains(&title) || text.contains("nothing here")
        });
        if text.contains(&title) {
            Some(())
        } else {
            None
        }
    });
    std::fs::write(trace.0.path().join("more"), "").unwrap();
    screen.until("the rest", |text| {
        text.contains("all kept") && !text.contains("live (") && !is_busy(text)
    });
    assert!(screen.text().contains(&title), "{}", screen.text());
    screen
        .type_keys(".")
        .until_shown(&format!("range {}, at", run.range_name(110_001)));
    assert!(screen.type_keys("q").finish().success());
}

#[test]
fn the_node_screen_takes_as_many_series_as_sixteen_bits_cannot_count() {
    let mut run = Run::new();
    run.kernel("work", MS);
    run.sensor(
        "gpu0.process.load",
        "%",
        Scope::PER_PID,
        &Vec::from_iter(1..=1 << 16),
        |_| 1,
    );
    assert!(
        run.finish()
            .text("show --screen node")
            .contains("gpu0.process.load of pid 1 ")
    );
}
