//! A container that was started with nothing of ours, seen from its host.

use harness::{Finished, Jetson, NOBODY, Running, assert_has, children_of};
use recordings::records_of;

use crate::{as_uid, expect_unharmed, record_kernels, shared_machine};

const NAMESPACES: &str = "--mount --pid --net --fork --mount-proc --kill-child";
const PROGRAM: &str = "stand-in-program launch=1 touch=up launch-until=end say=unharmed";

/// A script that hides the host's folders, and leaves only the working folder and `$WRITABLE` to
/// be written to.
const SEAL: &str = r#"
    mount --bind . "$PWD"; cd "$PWD"
    for folder in run /run /var/tmp /dev/shm; do mount -t tmpfs -o ro none $folder; done
    for folder in $WRITABLE; do mount -t tmpfs none $folder; done
    for folder in / /tmp /dev; do mount -o remount,bind,ro $folder 2>/dev/null || true; done
    exec "$@"
"#;

/// A container, and the pid that its program has on the host.
struct Container {
    engine: Running,
    pid: u32,
}

/// Starts the program between two parts of a command line: outside the container, and inside.
fn start_container(node: &Jetson, outside: &str, inside: &str, writable: &str) -> Container {
    node.machine.write("seal", SEAL);
    std::fs::create_dir(node.machine.path("run")).unwrap();
    let line = format!("exec {outside} {NAMESPACES} sh -e seal {inside} {PROGRAM}");
    let engine = Running::start(node.shell(&line).env("WRITABLE", writable));
    assert_eq!(node.machine.wait_for_touch("up"), 1);
    Container {
        pid: children_of(engine.pid())[0],
        engine,
    }
}

/// Records the container as this user twice: by attaching, and by waking.
fn record_twice(node: &Jetson, container: Container, uid: u32) {
    let machine = &node.machine;
    std::os::unix::fs::chown(machine.path("run"), Some(uid), None).unwrap();
    for file in ["first.bin", "second.bin"] {
        let line = format!(
            "exec {} sampler --pid {} --out {file}",
            as_uid(uid),
            container.pid
        );
        record_kernels(machine, &mut node.shell(&line), file);
        let process = records_of!(machine.trace_in(file), Process).pop().unwrap();
        assert_eq!((process.pid, process.node_pid), (1, container.pid));
    }
    let sockets = std::fs::read_dir(format!("/proc/{}/root/dev/shm", container.pid)).unwrap();
    assert_eq!(sockets.count(), 1);
    expect_unharmed(machine, container.engine);
}

#[test]
fn root_records_another_user_behind_a_read_only_root() {
    let Some(node) = shared_machine() else { return };
    let container = start_container(&node, "unshare", &as_uid(NOBODY), "/dev/shm");
    record_twice(&node, container, 0);
}

#[test]
fn root_and_the_owner_record_a_container_in_a_user_namespace() {
    for uid in [0, NOBODY] {
        let Some(node) = shared_machine() else { return };
        let rootless = format!("{} unshare --user --map-root-user", as_uid(NOBODY));
        let container = start_container(&node, &rootless, "", "/dev/shm");
        record_twice(&node, container, uid);
    }
}

#[test]
fn a_container_that_may_write_nowhere_is_refused() {
    let Some(node) = shared_machine() else { return };
    let container = start_container(&node, "unshare", &as_uid(NOBODY), "");
    let said = Finished::of(&mut node.shell(&format!("sampler --pid {}", container.pid))).stderr;
    assert_has(&said, "it may write to none of /dev/shm, /tmp");
    expect_unharmed(&node.machine, container.engine);
}
