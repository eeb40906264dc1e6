//! The script that follows a rotated recording over ssh, with a turn at the worst moments.
//!
//! Each test puts a program in front of one that the script runs, and makes the turn from there.

use harness::{Finished, Machine, have, write_script};

/// A file begins with its id, whose first seven bytes are those of its recording.
fn contents(part: u32, rest: &str) -> String {
    format!("{:<40}{rest}", format!("example{part}"))
}

fn id_of(part: u32) -> String {
    contents(part, "")
        .bytes()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

/// Has the first use of `program` run these `lines` beforehand.
fn before_first_use(machine: &Machine, program: &str, lines: &str) {
    let script = format!("rm shims/{program}\n{lines}\nPATH=${{PATH#*:}} exec {program} \"$@\"");
    write_script(&machine.path("shims").join(program), &script);
}

/// Follows `trace.bin`, from this place in the file with this id, and gives all that is sent.
fn follow(machine: &Machine, id: &str, offset: usize) -> String {
    let script = harness::root().join("tui/src/links/ssh/read.sh");
    let line = format!("PATH=$PWD/shims:$PATH sh \"$0\" trace.bin '{id}' {offset} yes");
    Finished::successfully(machine.shell(&line).arg(script)).stdout
}

#[test]
fn asking_for_the_lock_during_a_turn_makes_no_file_in_the_samplers_way() {
    if !have("flock") {
        return;
    }
    let machine = Machine::default();
    machine.write("trace.bin", contents(1, "first"));
    machine.write("next", contents(2, "second"));
    let turn = "mv trace.bin trace.part1.bin; PATH=${PATH#*:} flock \"$@\"; ln next trace.bin || \
        touch in-the-way";
    before_first_use(&machine, "flock", turn);

    let sent = follow(&machine, "", 0);
    assert!(!machine.path("in-the-way").exists());
    assert!(sent.contains("first") && sent.ends_with("second"), "{sent}");
}

#[test]
fn a_turn_during_a_reconnection_loses_no_tail() {
    let machine = Machine::default();
    machine.write("trace.part1.bin", contents(1, "first"));
    machine.write("trace.bin", contents(2, "tail"));
    machine.write("next", contents(3, "third"));
    // The turn comes just after the newest file's id has been read.
    let head = r#"PATH=${PATH#*:} head "$@"
        case $* in *trace.bin) rm shims/head; mv trace.bin trace.part2.bin; mv next trace.bin ;; esac"#;
    write_script(&machine.path("shims/head"), head);

    let sent = follow(&machine, &id_of(2), 40);
    assert!(!machine.path("next").exists());
    assert!(
        sent.contains("tail") && sent.ends_with("third") && !sent.contains("first"),
        "{sent}"
    );
}
