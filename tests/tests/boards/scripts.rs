//! `scripts/demo` and `scripts/deploy`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use harness::{Finished, Machine, Sshd, artifact, root};
use recordings::Decoded;
use wire::Kind;

use crate::support::assert_has;

/// Without a terminal the viewer prints its summary.
fn demo(machine: &Machine, devices: &str) -> Finished {
    let mut demo = machine.command(root().join("scripts/demo").to_str().unwrap());
    let finished = Finished::of(demo.arg(artifact("sampler").parent().unwrap()).env("STAND_IN_DEVICES", devices));
    assert!(finished.status.success(), "{}", finished.stderr);
    finished
}

#[test]
fn with_a_gpu_the_demo_shows_its_own_recording() {
    let finished = demo(&Machine::default(), "0");
    assert_has(&finished.stdout, &["demo_filter", "Stand-in GPU"]);
    assert!(!finished.stderr.contains("sample.bin"), "{}", finished.stderr);
}

#[test]
fn without_a_gpu_or_cupti_the_demo_records_the_node_says_so_and_shows_the_sample() {
    for (machine, devices, why) in
        [(Machine::default(), "", "does not run here"), (Machine::without_cupti(), "0", "doctor")]
    {
        let finished = demo(&machine, devices);
        assert_has(&finished.stderr, &[why, "sample.bin"]);
        assert_has(&finished.stdout, &["NVIDIA"]);
        assert!(!Decoded::read(machine.path("trace.bin")).of_kind(Kind::Sample).is_empty());
    }
}

fn install_script(machine: &Machine, name: &str, script: &str) {
    let path = machine.path(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, format!("#!/bin/sh\n{script}\n")).unwrap();
    fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
}

/// With current rustup, cross 0.2.5 fails on any host but x86-64 Linux.
#[test]
fn when_cross_fails_the_sampler_is_built_with_zig() {
    let machine = Machine::default();
    let refusal = "echo \"error: toolchain 'stable-x86_64-unknown-linux-gnu' may not be able to run\" >&2; exit 1";
    install_script(&machine, "bin/cross", refusal);
    install_script(&machine, "bin/docker", "true");
    install_script(&machine, "bin/rustc", "echo /");
    install_script(&machine, "bin/cargo", &format!("echo \"$*\" >{}", machine.path("asked").display()));
    install_script(&machine, "tools/zig/bin/cargo-zigbuild", "true");
    let mut build = machine.command(root().join("scripts/build-sampler").to_str().unwrap());
    build.env("PATH", format!("{}:/usr/bin:/bin", machine.path("bin").display()));
    let finished = Finished::of(build.env("GPTUI_TOOLCHAIN", machine.path("tools")).arg("aarch64"));
    assert!(finished.status.success(), "{}", finished.stderr);
    assert!(finished.stdout.ends_with("aarch64-unknown-linux-gnu/release/sampler\n"), "{}", finished.stdout);
    assert_has(&finished.stderr, &["cross failed"]);
    let asked = fs::read_to_string(machine.path("asked")).unwrap();
    assert_has(&asked, &["zigbuild", "--target aarch64-unknown-linux-gnu.2.27"]);
}

/// There is no container engine in CI, so the builders are scripts that hand over what the tests have built.
#[test]
fn the_deploy_script_builds_with_cross_for_the_nodes_architecture_and_deploys() {
    let Some(sshd) = Sshd::start() else { return };
    let machine = Machine::default();
    let (triple, here) = (format!("{}-unknown-linux-gnu", std::env::consts::ARCH), machine.path(""));
    let built = machine.path(format!("target/cross/{triple}/release/sampler"));
    let cross = format!(
        "echo \"$CROSS_CONFIG $*\" >{}/asked; install -D {} {}",
        here.display(),
        artifact("sampler").display(),
        built.display()
    );
    let cargo = format!("until [ \"$1\" = -- ]; do shift; done; shift; exec {} \"$@\"", artifact("gptui").display());
    for (name, script) in [("docker", "true"), ("cross", &cross), ("cargo", &cargo)] {
        install_script(&machine, name, script);
    }
    sshd.configure_client("RemoteCommand tmux new -A");
    sshd.on_login(&format!("echo Welcome; export GPTUI_DIR={}", machine.path("run").display()));
    let mut deploy = machine.command(root().join("scripts/deploy").to_str().unwrap());
    deploy
        .env("PATH", format!("{}:{}", here.display(), sshd.client_path().display()))
        .env("CARGO_TARGET_DIR", machine.path("target"));
    let finished = Finished::of(deploy.arg(Sshd::HOST));
    assert!(finished.status.success() && sshd.home().join(".local/bin/sampler").exists(), "{}", finished.stderr);
    assert_has(
        &fs::read_to_string(machine.path("asked")).unwrap(),
        &["cross.toml build", &format!("--target {triple}")],
    );
}

#[test]
fn a_plain_cross_build_gets_the_same_pinned_images() {
    let images = |file| {
        let text = fs::read_to_string(root().join(file)).unwrap();
        text.lines().filter_map(|line| Some(line.split_once("image = ")?.1.to_owned())).collect::<Vec<_>>()
    };
    assert_eq!((images("cross.toml").len(), images("cross.toml")), (2, images("Cargo.toml")));
}
