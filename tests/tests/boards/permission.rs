//! A Jetson whose CUPTI wants root.

use std::os::unix::fs::{MetadataExt, PermissionsExt};

use harness::{Finished, Machine};
use recordings::Decoded;
use wire::Kind;

use crate::support::{Jetson, NOBODY, assert_has, can, is_root};

const RECORD: &str = "sampler --sysroot $BOARD -- stand-in-program launch=5 push=frame pop sleep=300 \"say=it's done\"";

fn record(jetson: &Jetson, needs_root: Option<&str>) -> (Finished, Decoded) {
    let mut sampler = jetson.as_user(RECORD);
    sampler.envs(needs_root.map(|how| ("STAND_IN_CUPTI_NEEDS_ROOT", how))).env("PYTHONPATH", "/a secret/place");
    let finished = Finished::of(&mut sampler);
    assert!(finished.status.success() && finished.stdout == "it's done\n", "{}", finished.stderr);
    (finished, Decoded::read(jetson.machine.path("trace.bin")))
}

#[test]
fn a_refusal_or_a_crash_spares_the_program_and_keeps_the_sensors() {
    for (board, how, why) in [("orin-nano-jp6", "refuse", "was refused"), ("thor-jp7.2", "crash", "crashed")] {
        let (finished, trace) = record(&Jetson::new(board, Machine::default()), Some(how));
        assert_eq!((trace.of_kind(Kind::Kernel).len(), trace.of_kind(Kind::Range).len()), (0, 1));
        assert!(trace.events.iter().any(|sample| sample.name == "power.total"));
        assert_has(&trace.notes(), &["needs root", why]);
        assert!(!trace.notes().contains("secret") && !trace.notes().contains("no-cupti"), "{}", trace.notes());
        assert_has(&finished.stderr, &["\nsudo -E env ", "PYTHONPATH='/a secret/place'"]);
    }
}

#[test]
fn a_user_who_may_trace_is_not_stopped() {
    let (finished, trace) = record(&Jetson::new("thor-jp7.2", Machine::default()), None);
    assert_eq!(trace.of_kind(Kind::Kernel).len(), 5);
    assert!(!finished.stderr.contains("sudo"), "{}", finished.stderr);
}

#[test]
fn on_jetpack_7_a_cupti_that_only_the_program_finds_is_not_risked() {
    let jetson = Jetson::new("thor-jp7.2", Machine::default());
    std::fs::create_dir(jetson.machine.path("venv")).unwrap();
    std::fs::rename(jetson.machine.path("lib/libcupti.so.13"), jetson.machine.path("venv/libcupti.so.13")).unwrap();
    let mut sampler = jetson.as_user("sampler --sysroot $BOARD -- env VIRTUAL_ENV=$PWD/venv stand-in-program launch=5");
    let finished = Finished::of(sampler.env("STAND_IN_CUPTI_NEEDS_ROOT", "crash"));
    assert!(finished.status.success(), "{}", finished.stderr);
    assert_has(&finished.stderr, &["needs root"]);
}

/// The kernels that an ordinary user records of a program on standby, and what the sampler says.
fn record_on_standby(jetson: &Jetson) -> (usize, String) {
    let program = "exec sampler standby stand-in-program launch=1 touch=up launch-until=end";
    let mut program = jetson.as_user(program).spawn().unwrap();
    jetson.machine.wait_for_touch("up");
    let mut sampler = jetson.as_user("exec sampler --sysroot $BOARD");
    let sampler = sampler.stderr(std::process::Stdio::piped()).spawn().unwrap();
    let kernels = harness::wait_for("kernels or a refusal", || {
        let trace = Decoded::read(jetson.machine.path("trace.bin"));
        let kernels = trace.of_kind(Kind::Kernel).len();
        if kernels > 0 || trace.notes().contains("not recorded") { Some(kernels) } else { None }
    });
    assert!(jetson.as_user("sampler stop").output().unwrap().status.success());
    jetson.machine.touch("end");
    assert!(program.wait().unwrap().success());
    (kernels, Finished::from(sampler.wait_with_output().unwrap()).stderr)
}

#[test]
fn on_standby_the_gpus_own_driver_decides_whether_an_ordinary_user_is_traced() {
    const PARAMETERS: &str = "proc/driver/nvidia/params";
    let cases = [
        ("arm-server", PARAMETERS, "RmProfilingAdminOnly: 1", true),
        ("thor-jp7.2", PARAMETERS, "ModifyDeviceFiles: 1\nRmProfilingAdminOnly: 0", true),
        ("thor-jp7.2", PARAMETERS, "RmProfilingAdminOnly: 1", false),
        // On Orin that driver runs only the display.
        ("agx-orin-jp7", PARAMETERS, "RmProfilingAdminOnly: 0", false),
        ("agx-orin-jp7", "dev/nvgpu/igpu0/prof", "", true),
    ];
    for (board, file, text, is_traced) in cases {
        let jetson = Jetson::new(board, Machine::default());
        jetson.board.write(file, text);
        std::fs::set_permissions(jetson.board.root().join(file), PermissionsExt::from_mode(0o666)).unwrap();
        let (kernels, said) = record_on_standby(&jetson);
        assert_eq!(kernels > 0, is_traced, "{board} with {file}: {said}");
        assert_eq!(said.contains("must run as root"), !is_traced, "{board} with {file}: {said}");
    }
}

/// The line is pasted by root, whom the real `sudo` asks for no password but strips of the same variables.
#[test]
fn the_printed_line_works_with_the_real_sudo() {
    if !harness::have("sudo") || !can("run sudo without a password", is_root()) {
        return;
    }
    let jetson = Jetson::new("orin-nano-jp6", Machine::default());
    let (finished, _) = record(&jetson, Some("refuse"));
    let line = finished.stderr.lines().find(|line| line.starts_with("sudo ")).unwrap();
    let pasted = Finished::of(jetson.shell(line).env("STAND_IN_CUPTI_NEEDS_ROOT", "refuse"));
    assert_eq!(pasted.stdout, "it's done\n", "{}", pasted.stderr);
    assert_eq!(Decoded::read(jetson.machine.path("trace.bin")).of_kind(Kind::Kernel).len(), 5);
}

#[test]
fn under_sudo_files_belong_to_the_caller() {
    if !can("give a file away", is_root()) {
        return;
    }
    let machine = Machine::default();
    let caller = [("SUDO_UID", NOBODY.to_string()), ("SUDO_GID", "100".to_owned())];
    for (arguments, file) in [("-- true", "trace.bin"), ("keygen key", "key")] {
        assert!(Finished::of(machine.sampler(arguments).envs(caller.clone())).status.success());
        let file = machine.path(file).metadata().unwrap();
        assert_eq!((file.uid(), file.gid()), (NOBODY, 100));
    }
}

#[test]
fn under_sudo_every_rotated_file_belongs_to_the_caller() {
    if !can("give a file away", is_root()) {
        return;
    }
    let machine = Machine::default();
    let mut sampler = machine.sampler("--quiet --rotate 16kB -- stand-in-program launch-until=end");
    let mut sampler = sampler.env("SUDO_UID", NOBODY.to_string()).spawn().unwrap();
    harness::wait_for("a new file", || machine.path("trace.part1.bin").exists().then_some(()));
    machine.touch("end");
    assert!(sampler.wait().unwrap().success());
    for file in ["trace.part1.bin", "trace.bin"] {
        assert_eq!(machine.path(file).metadata().unwrap().uid(), NOBODY, "{file}");
    }
}
