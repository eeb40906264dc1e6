//! A Jetson whose CUPTI wants root.

use std::os::unix::fs::MetadataExt;

use harness::{
    Finished, Jetson, Machine, NOBODY, Running, assert_has, assert_has_all, can, have, is_root,
};
use wire::Kind;

const RECORD: &str = "sampler --sysroot $BOARD -- stand-in-program launch=5 push=frame pop \
    wait=sampled \"say=it's done\"";

/// Records as an ordinary user until the board's power has been sampled, and returns what the
/// sampler said. `needs_root` is how CUPTI treats that user, if it wants root.
fn record(jetson: &Jetson, needs_root: Option<&str>) -> String {
    let mut sampler = jetson.as_user(RECORD);
    if let Some(how) = needs_root {
        sampler.env("STAND_IN_CUPTI_NEEDS_ROOT", how);
    }
    let sampler = Running::start(sampler.env("PYTHONPATH", "/a secret/place"));
    jetson.machine.wait_for_samples(&["power.total"]);
    jetson.machine.touch("sampled");
    let finished = sampler.finish();
    assert!(
        finished.status.success() && finished.stdout == "it's done\n",
        "{}",
        finished.stderr
    );
    finished.stderr
}

#[test]
fn a_refusal_or_a_crash_spares_the_program_and_keeps_the_sensors() {
    for (board, how, why) in [
        ("orin-nano-jp6", "refuse", "was refused"),
        ("thor-jp7.2", "crash", "crashed"),
    ] {
        let jetson = Jetson::new(board, Machine::default());
        let said = record(&jetson, Some(how));
        let trace = jetson.machine.trace();
        assert_eq!(trace.count(Kind::Kernel), 0);
        assert_eq!(trace.count(Kind::Range), 1);
        assert!(
            trace
                .events
                .iter()
                .any(|sample| sample.name == "power.total")
        );
        assert_has_all(&trace.notes(), &["needs root", why]);
        assert!(
            !trace.notes().contains("secret") && !trace.notes().contains("no-cupti"),
            "{}",
            trace.notes()
        );
        assert_has_all(&said, &["\nsudo -E env ", "PYTHONPATH='/a secret/place'"]);
    }
}

#[test]
fn a_user_who_may_trace_is_not_stopped() {
    let jetson = Jetson::new("thor-jp7.2", Machine::default());
    let said = record(&jetson, None);
    let trace = jetson.machine.trace();
    assert_eq!(trace.count(Kind::Kernel), 5);
    assert!(!said.contains("sudo"), "{said}");
}

#[test]
fn on_jetpack_7_a_cupti_that_only_the_program_finds_is_not_risked() {
    let jetson = Jetson::new("thor-jp7.2", Machine::default());
    std::fs::create_dir(jetson.machine.path("venv")).unwrap();
    std::fs::rename(
        jetson.machine.path("lib/libcupti.so.13"),
        jetson.machine.path("venv/libcupti.so.13"),
    )
    .unwrap();
    let mut sampler = jetson
        .as_user("sampler --sysroot $BOARD -- env VIRTUAL_ENV=$PWD/venv stand-in-program launch=5");
    let finished = Finished::of(sampler.env("STAND_IN_CUPTI_NEEDS_ROOT", "crash"));
    assert!(finished.status.success(), "{}", finished.stderr);
    assert_has(&finished.stderr, "needs root");
}

/// Has an ordinary user record a program on standby, and returns what the sampler said.
fn record_on_standby(jetson: &Jetson) -> String {
    let line = "exec sampler standby stand-in-program launch=1 touch=up launch-until=end";
    let program = Running::start(&mut jetson.as_user(line));
    jetson.machine.wait_for_touch("up");
    let sampler = Running::start(&mut jetson.as_user("exec sampler --sysroot $BOARD"));
    jetson.machine.wait_for_trace("trace.bin", |trace| {
        trace.count(Kind::Kernel) > 0 || trace.notes().contains("not recorded")
    });
    Finished::successfully(&mut jetson.as_user("sampler stop"));
    jetson.machine.touch("end");
    program.succeed();
    sampler.finish().stderr
}

#[test]
fn on_standby_the_gpus_own_driver_decides_whether_an_ordinary_user_is_traced() {
    const PARAMETERS: &str = "proc/driver/nvidia/params";
    let cases = [
        ("arm-server", PARAMETERS, "RmProfilingAdminOnly: 1", true),
        (
            "thor-jp7.2",
            PARAMETERS,
            "ModifyDeviceFiles: 1\nRmProfilingAdminOnly: 0",
            true,
        ),
        ("thor-jp7.2", PARAMETERS, "RmProfilingAdminOnly: 1", false),
        // On Orin that driver runs only the display.
        ("agx-orin-jp7", PARAMETERS, "RmProfilingAdminOnly: 0", false),
        ("agx-orin-jp7", "dev/nvgpu/igpu0/prof", "", true),
    ];
    for (board, file, text, is_traced) in cases {
        let jetson = Jetson::new(board, Machine::default());
        jetson.board.write(file, text);
        jetson.board.set_mode(file, 0o666);
        let said = record_on_standby(&jetson);
        let kernels = jetson.machine.trace().count(Kind::Kernel);
        assert_eq!(kernels > 0, is_traced, "{board} with {file}: {said}");
        assert_eq!(
            said.contains("must run as root"),
            !is_traced,
            "{board} with {file}: {said}"
        );
    }
}

/// The line is pasted by root, whom the real `sudo` asks for no password but strips of the same
/// variables.
#[test]
fn the_printed_line_works_with_the_real_sudo() {
    if !have("sudo") || !can("run sudo without a password", is_root()) {
        return;
    }
    let jetson = Jetson::new("orin-nano-jp6", Machine::default());
    let said = record(&jetson, Some("refuse"));
    let line = said.lines().find(|line| line.starts_with("sudo ")).unwrap();
    let pasted = Finished::of(
        jetson
            .shell(line)
            .env("STAND_IN_CUPTI_NEEDS_ROOT", "refuse"),
    );
    assert_eq!(pasted.stdout, "it's done\n", "{}", pasted.stderr);
    assert_eq!(jetson.machine.trace().count(Kind::Kernel), 5);
}

#[test]
fn under_sudo_files_belong_to_the_caller() {
    if !can("give a file away", is_root()) {
        return;
    }
    let machine = Machine::default();
    let caller = [
        ("SUDO_UID", NOBODY.to_string()),
        ("SUDO_GID", "100".to_owned()),
    ];
    for (arguments, file) in [("-- true", "trace.bin"), ("keygen key", "key")] {
        Finished::successfully(machine.sampler(arguments).envs(caller.clone()));
        let file = machine.path(file).metadata().unwrap();
        assert_eq!(file.uid(), NOBODY);
        assert_eq!(file.gid(), 100);
    }
}

#[test]
fn under_sudo_every_rotated_file_belongs_to_the_caller() {
    if !can("give a file away", is_root()) {
        return;
    }
    let machine = Machine::default();
    let mut sampler = machine.sampler("--quiet --rotate 16kB -- stand-in-program launch-until=end");
    let sampler = Running::start(sampler.env("SUDO_UID", NOBODY.to_string()));
    machine.wait_for_file("trace.part1.bin");
    machine.touch("end");
    sampler.succeed();
    for file in ["trace.part1.bin", "trace.bin"] {
        assert_eq!(
            machine.path(file).metadata().unwrap().uid(),
            NOBODY,
            "{file}"
        );
    }
}
