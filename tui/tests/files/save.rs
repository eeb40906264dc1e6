//! `gptui save`: copies, cuts, live sources, and what a failure leaves behind.

use std::io::Write;
use std::process::{Child, Command, Stdio};

use harness::wait_for;

use crate::folder::Folder;

/// The recording `resnet` with a frame in its middle damaged.
pub fn damaged() -> Vec<u8> {
    let mut trace = recordings::load("resnet").to_trace();
    let middle = trace.len() / 2;
    trace[middle] = trace[middle].wrapping_add(1).max(1);
    trace
}

/// Checks that two sources, each with its options, give the same reports.
pub fn assert_same_reports(folder: &Folder, whole: &str, cut: &str) {
    for report in ["kernels", "gaps", "events", "metrics"] {
        let expected = folder
            .run(&format!("gptui {report} {whole} --format csv"))
            .stdout;
        let found = folder
            .run(&format!("gptui {report} {cut} --format csv"))
            .stdout;
        let first_difference = expected
            .lines()
            .zip(found.lines())
            .find(|(expected, found)| expected != found);
        assert!(expected == found, "{report}: {first_difference:?}");
    }

    let whole = folder.json(&format!("gptui summary {whole}"));
    let cut = folder.json(&format!("gptui summary {cut}"));
    for field in ["duration_ns", "kernels", "copies", "lost_events", "devices"] {
        assert_eq!(whole[field], cut[field], "{field}");
    }
}

#[test]
fn a_cut_reports_what_its_window_of_the_whole_does() {
    // Its GPU runs far behind its launch calls, so much of a window's work was launched before it.
    let folder = Folder::with("train.bin", recordings::load("train").to_trace());
    for window in ["--from 2.5s --to 2.6s", "--from -100ms", "--to 1.2s"] {
        folder.run(&format!("gptui save train.bin cut.bin --force {window}"));
        assert_same_reports(&folder, &format!("train.bin {window}"), "cut.bin");
        assert!(folder.read("cut.bin").len() * 4 < folder.read("train.bin").len());
    }
    folder.run("gptui save train.bin a.bin --from 2.4s --to 2.6s && gptui save a.bin b.bin --from 2.5s --to 9s");
    assert_same_reports(&folder, "train.bin --from 2.5s --to 2.6s", "b.bin");
}

#[test]
fn a_copy_is_exact_and_a_cut_keeps_loss() {
    let folder = Folder::with("damaged.bin", damaged());
    folder.run("gptui save damaged.bin copy.bin && gptui save - - <damaged.bin >piped.bin");
    assert!(folder.read("copy.bin") == damaged() && folder.read("piped.bin") == damaged());
    folder.run("gptui save damaged.bin cut.bin --from 1s");
    assert!(folder.json("gptui summary cut.bin")["lost_events"].as_u64() > Some(0));
    assert_same_reports(&folder, "damaged.bin --from 1s", "cut.bin");
}

#[test]
fn a_failed_save_leaves_nothing_and_harms_nothing() {
    let trace = recordings::load("graph").to_trace();
    let folder = Folder::with("a.bin", &trace);
    folder.run("ln -s a.bin soft.bin && ln a.bin hard.bin && echo notes >old.pftrace");
    let before = folder.names();
    for (line, words) in [
        (
            "gptui save a.bin ./a.bin --force --from 1ms",
            "it is the source",
        ),
        ("gptui save a.bin soft.bin --force", "it is the source"),
        ("gptui save a.bin hard.bin --force", "it is the source"),
        ("gptui save - a.bin --force <a.bin", "it is the source"),
        ("gptui save a.bin out.JSON", "--format csv"),
        (
            "gptui save a.bin absent/out.bin",
            "cannot write absent/out.bin",
        ),
        ("gptui save a.bin .", "it is a folder"),
        (
            "gptui save a.bin out.bin --from 1h",
            "after the trace's end",
        ),
        ("gptui save old.pftrace out.bin", "traceconv"),
        ("echo words | gptui save - out.bin", "not a gptui trace"),
        (
            "ulimit -f 8; gptui save a.bin out.bin",
            "cannot write out.bin",
        ),
        (
            "ulimit -f 8; gptui save a.bin old.pftrace --force",
            "cannot write old.pftrace",
        ),
    ] {
        let message = folder.error(line);
        assert!(message.contains(words), "{line}: {message}");
        assert!(
            folder.names() == before
                && folder.read("a.bin") == trace
                && folder.read("old.pftrace") == b"notes\n"
        );
    }
    folder.run("gptui save a.bin old.pftrace");
    assert_eq!(folder.read("old.1.pftrace"), b"notes\n");
}

#[test]
fn a_recording_under_way_is_left_alone_and_a_saved_trace_is_private() {
    let folder = Folder::with("a.bin", recordings::load("graph").to_trace());
    let recording = std::fs::File::create(folder.path("trace.bin")).unwrap();
    recording.lock().unwrap();
    for line in [
        "gptui save a.bin trace.bin",
        "gptui save a.bin trace.bin --force",
    ] {
        assert!(folder.error(line).contains("a sampler is writing it"));
    }
    assert!(
        folder
            .run("umask 0; gptui save a.bin b.bin && ls -l b.bin")
            .stdout
            .starts_with("-rw-------")
    );
}

/// Starts a save from standard input, and gives it these bytes without closing that.
fn start_save(folder: &Folder, arguments: &str, bytes: &[u8]) -> Child {
    let mut save = folder
        .shell(&format!("exec gptui save - {arguments}"))
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    // The save may rightly stop reading.
    let _ = save.stdin.as_mut().unwrap().write_all(bytes);
    save
}

/// Waits for the save to end, and returns whether it succeeded.
fn wait(mut save: Child) -> bool {
    // `Child::wait` would close its input.
    wait_for("the save to end", || save.try_wait().unwrap()).success()
}

#[test]
fn a_live_source_is_on_disk_as_it_arrives_and_ends_on_a_signal() {
    let trace = recordings::load("decode").to_trace();
    let part = &trace[..trace.len() / 2];
    let folder = Folder::with("part.bin", part);
    let save = start_save(&folder, "live.bin", part);
    let whole_frames = &part[..=part.iter().rposition(|&byte| byte == 0).unwrap()];
    wait_for("the frames", || {
        std::fs::read(folder.path("live.bin"))
            .ok()
            .filter(|saved| saved == whole_frames)
    });
    assert!(
        Command::new("kill")
            .args(["-TERM", &save.id().to_string()])
            .status()
            .unwrap()
            .success()
    );
    assert!(wait(save));
    let summary = folder.json("gptui summary live.bin");
    assert_eq!(summary["complete"], true);
    assert_eq!(summary["damaged_frames"], 0);
    assert_eq!(
        summary["kernels"],
        folder.json("gptui summary part.bin")["kernels"]
    );
    assert_eq!(folder.names(), ["live.bin", "part.bin"]);
}

#[test]
fn a_live_source_ends_by_itself_once_it_has_passed_to() {
    let trace = recordings::load("gaps").to_trace();
    let folder = Folder::with("whole.bin", &trace);
    assert!(wait(start_save(&folder, "first.bin --to 300ms", &trace)));
    assert_same_reports(&folder, "whole.bin --to 300ms", "first.bin");
}

#[test]
fn a_trace_that_went_through_a_terminal_opens_whole_and_is_saved_as_it_was() {
    let trace = std::fs::read(harness::root().join("tests/released/0.1.0.bin")).unwrap();
    let folder = Folder::with("sample.bin", &trace);
    // `ssh -t host cat` gives the file a pty, which puts CR before every LF.
    let changed = trace
        .split(|&byte| byte == b'\n')
        .collect::<Vec<_>>()
        .join(&b"\r\n"[..]);
    std::fs::write(folder.path("changed.bin"), changed).unwrap();
    for window in ["", "--from -200ms"] {
        assert_same_reports(
            &folder,
            &format!("sample.bin {window}"),
            &format!("changed.bin {window}"),
        );
    }
    assert_eq!(
        folder.json("gptui summary changed.bin")["damaged_frames"],
        0
    );
    folder.run("gptui save changed.bin saved.bin");
    assert!(folder.read("saved.bin") == trace);
}
