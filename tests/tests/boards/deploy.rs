//! `gptui deploy`, through the real `ssh` to a real `sshd` on loopback.

use std::fs;
use std::path::Path;
use std::process::Command;

use harness::{Finished, Machine, Sshd, artifact, assert_has, assert_has_all, unshare};

/// A machine behind an ssh server.
struct Node {
    sshd: Sshd,
    machine: Machine,
}

impl Node {
    fn start() -> Option<Node> {
        let node = Node {
            sshd: Sshd::start()?,
            machine: Machine::default(),
        };
        node.on_login("");
        Some(node)
    }

    /// The node has the stand-in GPU, and a login that prints a greeting.
    fn on_login(&self, lines: &str) {
        let lib = self.machine.path("lib").display().to_string();
        let run = self.machine.path("run").display().to_string();
        self.sshd.on_login(&format!(
            "export LD_LIBRARY_PATH={lib} GPTUI_DIR={run}; printf Welcome\n{lines}"
        ));
    }

    /// Gives the node's commands mounts of their own, with the home folder at `/mnt`.
    fn with_mounts(&self, mounts: &str) -> Option<()> {
        let lock =
            "lock() { how=$1; shift; for folder; do mount -t tmpfs -o $how none $folder; done; }";
        let script =
            format!("set -e; mount --bind . /mnt; export HOME=/mnt; cd; {lock}; {mounts}; cd /");
        self.on_login(&format!(
            "exec {} sh -c '{script}; exec sh -c \"$SSH_ORIGINAL_COMMAND\"'",
            unshare()?
        ));
        Some(())
    }

    fn deploy(&self, options: &[&str]) -> Finished {
        let mut gptui = Command::new(artifact("gptui"));
        Finished::of(
            gptui
                .args(["deploy", Sshd::HOST])
                .args(options)
                .env("PATH", self.sshd.client_path()),
        )
    }

    /// Makes the node claim to be something else.
    fn pretend(&self, kernel: &str, machine: &str) {
        let uname = format!("#!/bin/sh\\n[ $1 = -s ] && echo {kernel} || echo {machine}\\n");
        self.on_login(&format!(
            "printf '{uname}' >uname; chmod +x uname; PATH=$PWD:$PATH"
        ));
    }
}

fn is_the_sampler(path: &Path) -> bool {
    fs::read(path).is_ok_and(|bytes| bytes == fs::read(artifact("sampler")).unwrap())
}

#[track_caller]
fn assert_refused(finished: &Finished, parts: &[&str]) {
    assert_eq!(finished.status.code(), Some(2), "{}", finished.stderr);
    assert_has_all(&finished.stderr, parts);
}

fn deploy_debug_build(node: &Node, options: &[&str]) -> Finished {
    node.deploy(
        &[
            &["--sampler", artifact("sampler").to_str().unwrap()],
            options,
        ]
        .concat(),
    )
}

#[test]
fn it_installs_the_sampler_runs_the_doctor_and_can_be_repeated() {
    let Some(node) = Node::start() else { return };
    let installed = node.sshd.home().join(".local/bin/sampler");
    for finished in [node.deploy(&[]), deploy_debug_build(&node, &[])] {
        assert!(finished.status.success(), "{}", finished.stderr);
        assert_has_all(
            &finished.stdout,
            &["26 of the built-in workload's 26 kernels", "Ready"],
        );
        assert_has(
            &finished.stderr,
            &format!("{} -- COMMAND", installed.display()),
        );
    }
    assert!(is_the_sampler(&installed));
    assert_eq!(
        fs::read_dir(installed.parent().unwrap()).unwrap().count(),
        1
    );
}

#[test]
fn a_chosen_folders_name_stays_text() {
    let Some(node) = Node::start() else { return };
    let finished = deploy_debug_build(&node, &["--dir", "~/it's $(touch x) here"]);
    assert!(
        is_the_sampler(&node.sshd.home().join("it's $(touch x) here/sampler")),
        "{}",
        finished.stderr
    );
    assert!(!node.sshd.home().join("x").exists());
}

#[test]
fn another_program_named_sampler_is_left_alone() {
    let Some(node) = Node::start() else { return };
    let theirs = node.sshd.home().join(".local/bin/sampler");
    fs::create_dir_all(theirs.parent().unwrap()).unwrap();
    fs::write(&theirs, "a dashboard").unwrap();
    assert_has(
        &deploy_debug_build(&node, &[]).stderr,
        "holds another program named sampler",
    );
    assert_eq!(fs::read_to_string(theirs).unwrap(), "a dashboard");
    assert!(is_the_sampler(
        &node.sshd.home().join(".local/share/gptui/sampler")
    ));
}

#[test]
fn a_sampler_that_does_not_start_there_replaces_nothing() {
    let Some(node) = Node::start() else { return };
    let folder = node.sshd.home().join(".local/bin");
    let broken = node.machine.path("broken");
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("sampler"), "an older gptui").unwrap();
    fs::write(&broken, &fs::read(artifact("sampler")).unwrap()[..64]).unwrap();
    assert_refused(
        &node.deploy(&["--sampler", broken.to_str().unwrap()]),
        &["does not start there"],
    );
    assert_eq!(
        fs::read_to_string(folder.join("sampler")).unwrap(),
        "an older gptui"
    );
    assert_eq!(fs::read_dir(folder).unwrap().count(), 1);
}

#[test]
fn the_wrong_architecture_or_system_is_refused_before_copying() {
    let Some(node) = Node::start() else { return };
    let other_architecture = if cfg!(target_arch = "aarch64") {
        "x86_64"
    } else {
        "aarch64"
    };
    node.pretend("Linux", other_architecture);
    assert_refused(
        &deploy_debug_build(&node, &[]),
        &["is no Linux program for", "scripts/deploy node"],
    );
    node.pretend("Darwin", "arm64");
    assert_refused(&node.deploy(&[]), &["runs Darwin arm64"]);
    assert!(!node.sshd.home().join(".local/bin/sampler").exists());
}

#[test]
fn a_login_that_fails_is_reported() {
    let Some(node) = Node::start() else { return };
    node.on_login("echo This account is not available >&2; exit 1");
    assert_refused(
        &node.deploy(&[]),
        &["This account is not available", "nothing was deployed"],
    );
}

#[test]
fn a_read_only_noexec_or_absent_home_is_passed_over() {
    let Some(node) = Node::start() else { return };
    for (home, said) in [
        ("lock ro /mnt", "cannot be made"),
        ("lock noexec /mnt", "is mounted noexec"),
        ("unset HOME", ""),
    ] {
        let Some(()) = node.with_mounts(&format!("lock rw /var/tmp; {home}")) else {
            return;
        };
        let finished = deploy_debug_build(&node, &[]);
        assert_has_all(&finished.stderr, &[said, "installed /var/tmp/gptui-"]);
        assert_has(&finished.stdout, "Ready");
    }
}

#[test]
fn with_no_usable_folder_or_a_full_one_it_says_what_to_do() {
    let Some(node) = Node::start() else { return };
    let Some(()) = node.with_mounts("lock noexec /var/tmp /tmp; lock ro /dev/shm /mnt") else {
        return;
    };
    assert_refused(
        &deploy_debug_build(&node, &[]),
        &["no folder will do", "--dir"],
    );
    node.with_mounts("lock size=64k /mnt");
    assert_refused(
        &deploy_debug_build(&node, &[]),
        &["Is /mnt/.local/bin full?"],
    );
}

#[test]
fn a_command_in_the_hosts_ssh_configuration_is_no_obstacle() {
    let Some(node) = Node::start() else { return };
    node.sshd
        .configure_client("RemoteCommand tmux new -A\nRequestTTY force");
    let finished = deploy_debug_build(&node, &[]);
    assert!(
        is_the_sampler(&node.sshd.home().join(".local/bin/sampler")),
        "{}",
        finished.stderr
    );
}
