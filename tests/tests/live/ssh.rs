//! `ssh://`, through a real sshd on loopback.

use std::process::Command;

use harness::{
    Finished, Machine, Running, Sshd, artifact, assert_has, send_signal, send_signal_to_group,
    wait_until, write_script,
};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{on_screen, refusal, wait_for_more_kernels};

/// A node whose sampler is where `gptui deploy` puts it, and whose GPU only a login shell finds.
struct Node {
    machine: Machine,
    sshd: Sshd,
}

impl Node {
    fn start() -> Option<Node> {
        let node = Node {
            sshd: Sshd::start()?,
            machine: Machine::default(),
        };
        let home = node.sshd.home();
        let at = node.machine.path("").display().to_string();
        std::fs::create_dir_all(home.join(".local/bin")).unwrap();
        std::os::unix::fs::symlink(artifact("sampler"), home.join(".local/bin/sampler")).unwrap();
        std::os::unix::fs::symlink(artifact("stand-in-program"), node.machine.path("program"))
            .unwrap();
        let profile = format!(
            "printf 'Welcome'\nexport LD_LIBRARY_PATH={at}lib GPTUI_DIR={at}run \
                GPTUI_CUPTI_ROOTS=\n"
        );
        std::fs::write(home.join(".profile"), profile).unwrap();
        node.sshd
            .on_login(&format!("export SHELL=/bin/sh; echo $PPID >{at}connection"));
        Some(node)
    }

    /// `gptui` with these arguments, in which `AT` stands for the machine's folder.
    fn gptui(&self, arguments: &str) -> Command {
        let mut gptui = self.machine.command(artifact("gptui"));
        let at = self.machine.path("").display().to_string();
        gptui
            .env("PATH", self.sshd.client_path())
            .args(arguments.replace("AT", &at).split_whitespace());
        gptui
    }

    /// The JSON summary of a source on the node.
    fn summary_of(&self, source: &str) -> Value {
        Finished::successfully(&mut self.gptui(&format!("summary {source} --format json"))).json()
    }

    /// Kills the server's process for the latest connection.
    fn drop_connection(&self) {
        let pid = self.machine.read_text("connection").trim().parse().unwrap();
        send_signal(pid, Signal::KILL);
    }

    fn has_sampler(&self) -> bool {
        self.machine.run_sampler("status").status.success()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.machine.touch("end");
        self.machine.run_sampler("stop");
    }
}

#[test]
fn a_command_gets_its_folder_variables_options_and_words_as_they_are() {
    let Some(node) = Node::start() else { return };
    let mut command =
        node.gptui("summary ssh://node --format json --cd AT --env MODE=a'b -- --out job.bin --");
    let odd = "it's $HOME; `id` \\ \"x\"\nnext";
    command.args([
        "sh",
        "-c",
        r#"printf '%s|%s' "$MODE" "$1" >words; echo printed; exec ./program launch=700"#,
        "sh",
        odd,
    ]);
    let finished = Finished::of(&mut command);
    let live = finished.json();
    assert!(
        live["kernels"] == 700 && live["complete"] == true && live["damaged_frames"] == 0,
        "{live}"
    );
    assert_eq!(node.machine.read_text("words"), format!("a'b|{odd}"));
    assert!(
        finished.stderr.contains("\nprinted\n") && finished.stderr.contains("/job.bin\n"),
        "{}",
        finished.stderr
    );

    assert_eq!(
        node.summary_of("ssh://nodeATjob.bin"),
        node.machine.summary_of("job.bin")
    );
    assert_has(
        &refusal(&mut node.gptui("ssh://node/~/none.bin")),
        "has no file",
    );
    assert_has(
        &refusal(&mut node.gptui("ssh://node --cd none -- true")),
        "has no folder none",
    );
    assert_has(
        &refusal(&mut node.gptui("ssh://node -- no-such-program")),
        "cannot run no-such-program",
    );
}

#[test]
fn a_dropped_connection_or_a_viewer_that_quits_ends_neither_job_nor_recording() {
    let Some(node) = Node::start() else { return };
    let mut screen =
        on_screen(&node.gptui("ssh://node --cd AT -- ./program say=working launch-until=end"));
    screen.until("the live viewer", |text| {
        text.contains("live (p") && text.contains("stream")
    });
    node.drop_connection();
    screen.until_shown("reconnecting");
    screen.until("the stream again", |text| {
        text.contains("live (p") && !text.contains("reconnecting")
    });
    assert!(
        screen.type_keys("q").finish().success() && screen.text().contains("left running"),
        "{}",
        screen.text()
    );

    let watcher = Running::start(&mut node.gptui("save ssh://node watched.bin --budget 5kB"));
    wait_for_more_kernels(&node.machine, "watched.bin", 0);
    node.machine.touch("end");
    watcher.succeed();
    let watched = node.machine.summary_of("watched.bin");
    let file = node.machine.summary_of("trace.bin");
    assert!(
        watched["complete"] == true && file["exit"]["status"] == 0 && file["lost_events"] == 0,
        "{watched} {file}"
    );
}

#[test]
fn a_sampler_that_was_started_to_be_watched_is_stopped_again() {
    let Some(node) = Node::start() else { return };
    let mut screen = on_screen(&node.gptui("ssh://node"));
    screen.until("sensors", |text| {
        text.contains("live (p") && text.contains("CPU")
    });
    assert!(node.has_sampler());
    assert!(screen.type_keys("q").finish().success());
    wait_until("the sampler's end", || !node.has_sampler());
    assert_eq!(node.summary_of("ssh://node/~/trace.bin")["complete"], true);
}

#[test]
fn a_signal_or_a_closed_terminal_stops_the_sampler_that_was_started_to_be_watched() {
    let Some(node) = Node::start() else { return };
    let cases = [
        ("ssh://node", "live (p", Signal::HUP),
        ("ssh://node", "live (p", Signal::TERM),
        ("summary ssh://node", "or Ctrl+C", Signal::HUP),
        ("summary ssh://node", "or Ctrl+C", Signal::INT),
        ("save ssh://node saved.bin", "Ctrl-C ends it", Signal::HUP),
    ];
    for (arguments, sign, signal) in cases {
        let mut screen = on_screen(&node.gptui(arguments));
        screen.until_shown(sign);
        assert!(node.has_sampler());
        // A terminal that closes signals the whole job, which includes ssh.
        send_signal_to_group(screen.pid(), signal);
        screen.finish();
        wait_until(&format!("the sampler's end after {arguments}"), || {
            !node.has_sampler()
        });
    }
}

#[test]
fn a_rotated_recording_opens_whole_and_is_followed_across_files_and_a_dropped_connection() {
    let Some(node) = Node::start() else { return };
    let recording = "--rotate 16kB ./program launch-until=end";
    let sampler = node.machine.start_sampler(recording);
    node.machine.wait_for_file("trace.part2.bin");
    let mut screen = on_screen(&node.gptui("ssh://nodeATtrace.bin --save followed.bin"));
    wait_for_more_kernels(&node.machine, "followed.bin", 0);
    node.drop_connection();
    node.machine.wait_for_file("trace.part4.bin");
    node.machine.touch("end");
    sampler.succeed();
    let whole = node.machine.summary();
    assert_eq!(whole["complete"], true);
    assert_eq!(whole["notes"], json!([]));
    wait_until("the whole copy", || {
        node.machine.summary_of("followed.bin") == whole
    });
    assert!(screen.type_keys("q").finish().success());

    // After a restart, the last file of that recording is a part too.
    node.machine.start_sampler(recording).succeed();
    let last = trace_files::existing(&node.machine.path("trace.bin"), trace_files::PART)
        .pop()
        .unwrap()
        .0;
    assert_eq!(
        node.machine.summary_of(&format!("trace.part{last}.bin")),
        whole
    );
    for file in [
        "trace.bin".to_owned(),
        "trace.part2.bin".to_owned(),
        format!("trace.part{last}.bin"),
    ] {
        let remote = node.summary_of(&format!("ssh://nodeAT{file}"));
        assert_eq!(remote, node.machine.summary_of(&file), "{file}");
    }
}

#[test]
fn sudo_gets_its_password_from_the_viewers_terminal() {
    let Some(node) = Node::start() else { return };
    // Stand-ins, since the tests may run as root, and may not run the real sudo.
    let sudo = r#"echo "$@" >>sudo.log
        [ "$1" = -S ] && read -r word && [ "$word" = sesame ] && shift 3 && VIA=sudo exec "$@"
        exit 1"#;
    write_script(&node.sshd.home().join(".local/bin/sudo"), sudo);
    write_script(&node.sshd.home().join(".local/bin/id"), "echo 1000");
    let profile = std::fs::read_to_string(node.sshd.home().join(".profile")).unwrap();
    std::fs::write(
        node.sshd.home().join(".profile"),
        profile + "PATH=$HOME/.local/bin:$PATH\n",
    )
    .unwrap();
    for (password, outcome) in [("wrong\r", "sudo refused"), ("sesame\r", "\nsudo\n***\n")] {
        let mut screen =
            on_screen(&node.gptui(
                "summary ssh://node --sudo --env HF_TOKEN=hush-hush -- printenv VIA HF_TOKEN",
            ));
        screen.until_shown("password on node:");
        // The prompt comes a moment before the echo is turned off, and nobody types that fast.
        harness::wait_for("the echo's end", || {
            if screen.is_restored() { None } else { Some(()) }
        });
        screen.type_keys(password).finish();
        let written = String::from_utf8_lossy(&screen.bytes).replace('\r', "");
        assert!(
            written.contains(outcome) && !written.contains("sesame"),
            "{written}"
        );
    }
    assert!(
        !std::fs::read_to_string(node.sshd.home().join("sudo.log"))
            .unwrap()
            .contains("hush")
    );
}

#[test]
fn a_missing_sampler_and_a_silent_server_are_named() {
    let Some(node) = Node::start() else { return };
    std::fs::remove_file(node.sshd.home().join(".local/bin/sampler")).unwrap();
    assert_has(&refusal(&mut node.gptui("ssh://node")), "gptui deploy node");
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let said = refusal(&mut node.gptui(&format!(
        "ssh://node:{}",
        silent.local_addr().unwrap().port()
    )));
    assert!(
        said.contains("timed out") && said.contains("Check that `ssh node` works"),
        "{said}"
    );
}
