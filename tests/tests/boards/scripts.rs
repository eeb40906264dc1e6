//! `scripts/demo` and `scripts/deploy`.

use std::fs;

use harness::{Finished, Machine, Sshd, artifact, assert_has, assert_has_all, root, write_script};
use wire::Kind;

/// Runs the demo to its end. Without a terminal the viewer prints its summary.
fn demo(machine: &Machine, devices: &str) -> Finished {
    let mut demo = machine.command(root().join("scripts/demo"));
    let finished = Finished::of(
        demo.arg(artifact("sampler").parent().unwrap())
            .env("STAND_IN_DEVICES", devices),
    );
    assert!(finished.status.success(), "{}", finished.stderr);
    finished
}

#[test]
fn with_a_gpu_the_demo_shows_its_own_recording() {
    let finished = demo(&Machine::default(), "0");
    assert_has_all(&finished.stdout, &["demo_filter", "Stand-in GPU"]);
    assert!(
        !finished.stderr.contains("sample.bin"),
        "{}",
        finished.stderr
    );
}

#[test]
fn without_a_gpu_or_cupti_the_demo_records_the_node_says_so_and_shows_the_sample() {
    for (machine, devices, why) in [
        (Machine::default(), "", "does not run here"),
        (Machine::without_cupti(), "0", "doctor"),
    ] {
        let finished = demo(&machine, devices);
        assert_has_all(&finished.stderr, &[why, "sample.bin"]);
        assert_has(&finished.stdout, "NVIDIA");
        assert!(!machine.trace().of_kind(Kind::Sample).is_empty());
    }
}

/// With current rustup, cross 0.2.5 fails on any host but x86-64 Linux.
#[test]
fn when_cross_fails_the_sampler_is_built_with_zig() {
    let machine = Machine::default();
    let refusal = "echo \"error: toolchain 'stable-x86_64-unknown-linux-gnu' may not be able to \
        run\" >&2; exit 1";
    write_script(&machine.path("bin/cross"), refusal);
    write_script(&machine.path("bin/docker"), "true");
    write_script(&machine.path("bin/rustc"), "echo /");
    write_script(
        &machine.path("bin/cargo"),
        &format!("echo \"$*\" >{}", machine.path("asked").display()),
    );
    write_script(&machine.path("tools/zig/bin/cargo-zigbuild"), "true");
    let mut build = machine.command(root().join("scripts/build-sampler"));
    build.env(
        "PATH",
        format!("{}:/usr/bin:/bin", machine.path("bin").display()),
    );
    let finished = Finished::of(
        build
            .env("GPTUI_TOOLCHAIN", machine.path("tools"))
            .arg("aarch64"),
    );
    assert!(finished.status.success(), "{}", finished.stderr);
    assert!(
        finished
            .stdout
            .ends_with("aarch64-unknown-linux-gnu/release/sampler\n"),
        "{}",
        finished.stdout
    );
    assert_has(&finished.stderr, "cross failed");
    let asked = machine.read_text("asked");
    assert_has_all(
        &asked,
        &["zigbuild", "--target aarch64-unknown-linux-gnu.2.27"],
    );
}

/// There is no container engine in CI, so the builders are scripts that hand over what the tests
/// have built.
#[test]
fn the_deploy_script_builds_with_cross_for_the_nodes_architecture_and_deploys() {
    let Some(sshd) = Sshd::start() else { return };
    let machine = Machine::default();
    let triple = format!("{}-unknown-linux-gnu", std::env::consts::ARCH);
    let here = machine.path("");
    let built = machine.path(format!("target/cross/{triple}/release/sampler"));
    let cross = format!(
        "echo \"$CROSS_CONFIG $*\" >{}/asked; install -D {} {}",
        here.display(),
        artifact("sampler").display(),
        built.display()
    );
    let cargo = format!(
        "until [ \"$1\" = -- ]; do shift; done; shift; exec {} \"$@\"",
        artifact("gptui").display()
    );
    for (name, script) in [("docker", "true"), ("cross", &cross), ("cargo", &cargo)] {
        write_script(&machine.path(name), script);
    }
    sshd.configure_client("RemoteCommand tmux new -A");
    sshd.on_login(&format!(
        "echo Welcome; export GPTUI_DIR={}",
        machine.path("run").display()
    ));
    let mut deploy = machine.command(root().join("scripts/deploy"));
    deploy
        .env(
            "PATH",
            format!("{}:{}", here.display(), sshd.client_path().display()),
        )
        .env("CARGO_TARGET_DIR", machine.path("target"));
    let finished = Finished::of(deploy.arg(Sshd::HOST));
    assert!(
        finished.status.success() && sshd.home().join(".local/bin/sampler").exists(),
        "{}",
        finished.stderr
    );
    assert_has_all(
        &machine.read_text("asked"),
        &["cross.toml build", &format!("--target {triple}")],
    );
}

/// The container images that a file of the checkout names.
fn images_in(file: &str) -> Vec<String> {
    let text = fs::read_to_string(root().join(file)).unwrap();
    text.lines()
        .filter_map(|line| Some(line.split_once("image = ")?.1.to_owned()))
        .collect()
}

#[test]
fn a_plain_cross_build_gets_the_same_pinned_images() {
    assert_eq!(images_in("cross.toml").len(), 2);
    assert_eq!(images_in("cross.toml"), images_in("Cargo.toml"));
}
