//! Across namespaces and users.

use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::process::Command;

use harness::{
    Finished, Jetson, Machine, NOBODY, Running, assert_has, assert_has_all, can, children_of,
    is_root, send_signal, wait_until,
};
use local::Stat;
use recordings::records_of;
use rustix::process::Signal;

use crate::{files, has_kernels};

const ISOLATED: &str = "unshare --mount --pid --net --fork --mount-proc --kill-child";

/// The uid of a user who runs neither the sampler nor the program.
const STRANGER: u32 = NOBODY - 1;

/// A machine whose programs every user can run. `None` if this one lacks root or namespaces.
fn shared_machine() -> Option<Jetson> {
    let works = Command::new("sh")
        .args(["-c", &format!("{ISOLATED} true")])
        .output()
        .unwrap()
        .status
        .success();
    if !can("act as root in new namespaces", is_root() && works) {
        return None;
    }
    Some(Jetson::new("arm-server", Machine::default()))
}

/// The start of a command line that runs the rest as this user.
fn as_uid(uid: u32) -> String {
    format!("setpriv --reuid {uid} --regid {uid} --clear-groups env -u HOME")
}

fn run_as_stranger(node: &Jetson, line: &str) -> Finished {
    Finished::of(&mut node.shell(&format!("{} {line}", as_uid(STRANGER))))
}

/// A script that does with the options of `sampler env --docker` what an engine would, and then
/// runs the command.
const ENGINE: &str = r#"
    mount -t tmpfs none /opt
    while [ "$1" != -- ]; do
        case $1 in
            -e) export "$2" ;;
            -v) from=${2%%:*}; to=${2#*:}; to=${to%:ro}
                mkdir -p "$(dirname "$to")"
                if [ -d "$from" ]; then mkdir "$to"; else touch "$to"; fi
                mount --bind "$from" "$to" ;;
        esac
        shift 2
    done
    shift
    mount -t tmpfs none "$GPTUI_DIR"; mount -t tmpfs none cupti
    unset GPTUI_DIR GPTUI_CUPTI_ROOTS
    exec "$@"
"#;

#[test]
fn a_sampler_on_the_host_records_a_container_that_has_no_cupti() {
    // Root records a container's ordinary user, and an ordinary user a container's root.
    for (host_uid, inner_uid) in [(0, NOBODY), (NOBODY, 0)] {
        let Some(node) = shared_machine() else { return };
        let machine = &node.machine;
        let on_host = as_uid(host_uid);
        machine.write("engine", ENGINE);
        assert!(
            node.shell("mkdir cupti && mv lib/libcupti* cupti")
                .status()
                .unwrap()
                .success()
        );
        let options = format!("$({on_host} sampler env --docker --cupti cupti)");
        let inside = format!(
            "{} stand-in-program launch=1 touch=up launch-until=end",
            as_uid(inner_uid)
        );
        let container = Running::start(&mut node.shell(&format!(
            "exec {ISOLATED} sh -e engine {options} -- {inside}"
        )));
        assert_eq!(machine.wait_for_touch("up"), 1);
        for file in ["first.bin", "second.bin"] {
            let recorder =
                Running::start(&mut node.shell(&format!("exec {on_host} sampler --out {file}")));
            machine.wait_for_trace(file, has_kernels);
            recorder.terminate();
            let process = records_of!(machine.trace_in(file), Process).pop().unwrap();
            assert!(
                process.pid == 1 && process.node_pid > 1 && process.cupti.contains("/opt/gptui/"),
                "{process:?}"
            );
        }
        machine.touch("end");
        container.succeed();
    }
}

#[test]
fn root_finds_a_service_with_its_own_user_and_a_private_tmp() {
    let Some(node) = shared_machine() else { return };
    // The outer namespaces keep this sampler, which looks everywhere, away from the machine's other
    // programs.
    let script = format!(
        "unset GPTUI_DIR; mount -t tmpfs none /run; mount -t tmpfs none /var/lib
         mount -t tmpfs none /opt; mkdir /opt/work; mount --bind . /opt/work; cd /opt/work
         export PATH=/opt/work/bin:$PATH LD_LIBRARY_PATH=/opt/work/lib; mount -t tmpfs none /tmp
         unshare --mount sh -c 'mount -t tmpfs none /tmp; {} sampler standby stand-in-program launch-until=end' &
         sampler & wait %1; sampler stop",
        as_uid(NOBODY)
    );
    let system = Running::start(
        node.shell(&format!("exec {ISOLATED} bash -ec \"$SCRIPT\""))
            .env("SCRIPT", script),
    );
    node.machine.wait_for_trace("trace.bin", has_kernels);
    node.machine.touch("end");
    system.succeed();
}

#[test]
fn another_user_can_neither_control_nor_read_nor_wake_nor_plant() {
    let Some(node) = shared_machine() else { return };
    let machine = &node.machine;
    let owner = as_uid(NOBODY);
    let line =
        format!("exec {owner} sampler standby stand-in-program launch=1 touch=up launch-until=end");
    let _service = Running::start(&mut node.shell(&line));
    machine.wait_for_touch("up");
    let recorder = Running::start(&mut node.shell(&format!("exec {owner} sampler --name mine")));
    machine.wait_for_trace("trace.bin", has_kernels);
    assert_has(
        &run_as_stranger(&node, "sampler stop --name mine").stderr,
        "no sampler named mine is running",
    );
    assert_has(
        &run_as_stranger(&node, "sampler --duration 1ms --out x.bin").stderr,
        "not a folder that only this user can write to",
    );
    let probe = &files(machine, "run", "libgptui-probe")[0];
    for line in [
        "cat trace.bin",
        "ls run/standby",
        "touch run/libgptui-probe-x.so",
        &format!("mv run/{probe} stolen"),
    ] {
        assert_has(&run_as_stranger(&node, line).stderr, "Permission denied");
    }
    recorder.terminate();

    // Even with the files' modes opened wide, the probe asks who is calling.
    assert!(
        run_as_stranger(&node, "mkdir -p other/standby")
            .status
            .success()
    );
    let socket = machine
        .path("run/standby")
        .join(&files(machine, "run/standby", ".probe")[0]);
    std::fs::set_permissions(&socket, std::fs::Permissions::from_mode(0o666)).unwrap();
    std::fs::hard_link(&socket, machine.path("other/standby/theirs.probe")).unwrap();
    let link = machine.path("other/standby/theirs.probe");
    let stranger = std::thread::spawn(move || {
        rustix::thread::set_thread_uid(rustix::process::Uid::from_raw(STRANGER)).unwrap();
        UnixStream::connect(link)
            .unwrap()
            .read(&mut [0; 64])
            .unwrap()
    });
    assert_eq!(
        stranger.join().unwrap(),
        0,
        "the probe hangs up without a word"
    );
}

#[test]
fn as_the_first_process_of_a_container_it_records_reaps_and_ends_on_sigterm() {
    let Some(node) = shared_machine() else { return };
    let job = "(sleep 0.1 &); exec stand-in-program launch-until=end";
    let container =
        Running::start(&mut node.shell(&format!("exec {ISOLATED} sampler -- sh -c '{job}'")));
    node.machine.wait_for_trace("trace.bin", has_kernels);
    let init = children_of(container.pid())[0];
    wait_until("the orphan to be reaped", || {
        let mut children = children_of(init).into_iter().filter_map(Stat::of);
        !children.any(|child| ["sh", "sleep"].contains(&child.name.as_str()))
    });
    send_signal(init, Signal::TERM);
    assert_eq!(container.finish().status.code(), Some(128 + 15));
    assert_eq!(node.machine.summary()["complete"], true);
}

#[test]
fn it_warns_that_it_cannot_follow_an_engine_into_a_container() {
    let machine = Machine::default();
    machine.install("stand-in-program", "docker");
    let said = machine.start_sampler("-- ./docker say=run").succeed();
    assert_has_all(
        &said,
        &[
            "cannot follow docker into a container",
            "sampler env --docker",
        ],
    );
    assert!(!said.contains("no process started CUDA"));
}
