//! Which files the sampler takes names from, and which it must not.

use harness::{Finished, Jetson, Machine, NOBODY, assert_has, can, is_root, unshare};

use crate::{UNNAMED, compile, has_tools, innermost, run, with_lines};

const SPLIT: &str = "objcopy --only-keep-debug --compress-debug-sections program program.debug && \
    objcopy --strip-all --add-gnu-debuglink=program.debug program";

#[test]
fn a_debug_link_is_followed_only_to_the_file_of_the_same_build() {
    if !has_tools() {
        return;
    }
    for flags in ["-g", "-g -Wl,--build-id=none"] {
        let machine = Machine::default();
        compile(&machine, flags);
        run(&machine, SPLIT);
        run(&machine, "sampler -- ./program work");
        assert_eq!(
            innermost(&machine.trace(), "on_main", 4),
            with_lines(),
            "{flags}"
        );

        compile(
            &machine,
            &format!("{flags} -Dcamera=camerb -o program.debug"),
        );
        run(&machine, "sampler --out other.bin -- ./program work");
        assert_eq!(
            innermost(&machine.trace_in("other.bin"), "on_main", 3),
            UNNAMED,
            "{flags}"
        );
    }
}

#[test]
fn a_program_that_has_been_rebuilt_gives_no_names_and_a_note() {
    if !has_tools() {
        return;
    }
    let machine = Machine::default();
    compile(&machine, "-g");
    compile(&machine, "-g -Dcamera=camerb -o successor");
    run(&machine, "sampler -- ./program replace work");
    let trace = machine.trace();
    assert_eq!(innermost(&trace, "on_main", 3), UNNAMED);
    assert_has(
        &trace.notes(),
        "/program has been replaced since it was loaded",
    );
}

#[test]
fn a_short_program_is_named_from_the_files_of_its_own_mount_namespace() {
    if !has_tools() {
        return;
    }
    let Some(unshare) = unshare() else {
        return;
    };
    let machine = Machine::default();
    compile(&machine, "-g");
    run(&machine, "mkdir volume");
    compile(&machine, "-g -Dcamera=camerb -o volume/program");
    let inside = "mount -t tmpfs none volume && cp program volume && exec volume/program work";
    run(&machine, &format!("sampler -- {unshare} sh -c '{inside}'"));
    assert_eq!(innermost(&machine.trace(), "on_main", 4), with_lines());
}

#[test]
fn root_reads_only_what_the_user_of_the_program_could() {
    if !has_tools() || !can("act as root", is_root()) {
        return;
    }
    const GROUP: u32 = 4321;
    let node = Jetson::new("arm-server", Machine::default());
    let machine = &node.machine;
    compile(machine, "-g");
    run(machine, SPLIT);
    run(
        machine,
        &format!("chgrp {GROUP} program.debug && chmod 640 program.debug"),
    );
    let record_with = |groups: &str| {
        let user = format!("setpriv --reuid {NOBODY} --regid {NOBODY} {groups}");
        let line = format!("rm -f trace.bin; sampler -- {user} ./program work");
        Finished::successfully(&mut node.shell(&line));
        machine.trace()
    };
    assert_eq!(
        innermost(&record_with("--clear-groups"), "on_main", 3),
        UNNAMED
    );
    let trace = record_with(&format!("--groups {GROUP}"));
    assert_eq!(innermost(&trace, "on_main", 4), with_lines());
}
