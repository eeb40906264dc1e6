//! Secrets in a command line stay out of everything that we write, and other users cannot watch.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use harness::{Finished, Machine, NOBODY, Running, artifact, assert_has, can, is_root};
use recordings::records_of;
use wire::record::{End, Header, Output};
use wire::{Encoder, EncoderOptions, Event, Kind, ProcessId};

use crate::support::refusal;

const SECRET: &str = "hf_FAKE123";

/// Whether a file has the secret in its bytes, or in a label, which a block may have compressed.
fn holds_secret(machine: &Machine, file: &str) -> bool {
    let is_in_bytes = String::from_utf8_lossy(&machine.read(file)).contains(SECRET);
    is_in_bytes
        || machine
            .trace_in(file)
            .events
            .iter()
            .any(|resolved| resolved.name.contains(SECRET))
}

#[test]
fn a_secret_reaches_no_trace_link_or_message() {
    let machine = Machine::default();
    let script = r#"echo "started with $*"; stand-in-program launch=1 "mark=$2" touch=up wait=end"#;
    let mut command = machine.sampler("--listen 0 --wait --send-output -- sh -c");
    command.args([
        script,
        "job",
        "--hf-token",
        SECRET,
        "--max-new-tokens",
        "77",
    ]);
    let mut sampler = Running::start(&mut command);
    let address = sampler.listening_address();
    let viewer = Running::start(&mut machine.gptui(&format!("save tcp://{address} link.bin")));
    machine.wait_for_touch("up");
    let status = machine.run_sampler("status").stdout;
    assert!(
        status.contains("--hf-token *** --max-new-tokens 77"),
        "{status}"
    );
    machine.touch("end");
    sampler.succeed();
    viewer.succeed();
    assert!(!holds_secret(&machine, "trace.bin") && !holds_secret(&machine, "link.bin"));
    let recorded = machine.trace();
    assert_eq!(recorded.of_kind(Kind::Mark)[0].name, "***");
    assert!(
        records_of!(recorded, Output)[0]
            .text
            .starts_with("started with --hf-token ***")
    );

    let mistake = machine
        .run_sampler(&format!("-- HF_TOKEN={SECRET} python"))
        .stderr;
    assert!(mistake.contains("cannot run HF_TOKEN=***"), "{mistake}");
}

#[test]
fn reports_copies_cuts_exports_and_replays_hide_the_secret_in_an_older_trace() {
    let machine = Machine::default();
    let mut encoder = Encoder::new(7, EncoderOptions::default());
    encoder.push_record(
        &Header {
            command: format!("python train.py --token {SECRET}"),
            ..Header::new()
        }
        .into(),
    );
    encoder.push_record(
        &Output {
            time_ns: 5,
            text: format!("logged in with {SECRET}\n"),
        }
        .into(),
    );
    let mut ranges = wire::Batch::new(ProcessId(1));
    ranges
        .labels
        .push(wire::Label::new("", &format!("login:{SECRET}")));
    ranges.events.push(Event {
        kind: Kind::Range,
        start: 10,
        end: 20,
        ..Default::default()
    });
    encoder.push_batch(&ranges);
    encoder.flush();
    encoder.push_record(&End::at(1_000_000).into());
    let whole = std::mem::take(encoder.output());
    machine.write("old.bin", &whole);
    let console_text = format!("$ sampler -- x --token {SECRET}\r\n").into_bytes();
    let cut_header = &whole[..whole.iter().skip(1).position(|&byte| byte == 0).unwrap() - 2];
    machine.write("damaged.bin", [&console_text, &whole, cut_header].concat());

    assert_eq!(
        machine.summary_of("old.bin")["command"],
        "python train.py --token ***"
    );
    for (source, copy) in [
        ("old.bin", "a.bin"),
        ("old.bin --from 1ns", "b.bin"),
        ("old.bin", "c.pftrace"),
        ("damaged.bin", "d.bin"),
    ] {
        Finished::successfully(&mut machine.gptui(&format!("save {source} {copy}")));
        assert!(!holds_secret(&machine, copy), "{copy}");
    }
    assert_eq!(machine.rows("ranges old.bin")[0]["name"], "login:***");
    assert_eq!(
        machine.trace_in("a.bin").of_kind(Kind::Range)[0].name,
        "login:***"
    );
    assert_eq!(machine.summary_of("a.bin"), machine.summary_of("old.bin"));
    for speed in ["1", "max"] {
        let replayed = machine
            .run_sampler(&format!("--replay old.bin --speed {speed} --out -"))
            .stdout;
        assert!(
            replayed.contains("--token ***") && !replayed.contains(SECRET),
            "{replayed}"
        );
    }
}

#[test]
fn a_port_admits_only_the_samplers_user_the_user_behind_its_sudo_and_root() {
    if !can("act as another user", is_root()) {
        return;
    }
    let machine = Machine::default();
    // The checkout may be private.
    assert!(
        Command::new("install")
            .arg(artifact("gptui"))
            .arg(machine.path("viewer"))
            .status()
            .unwrap()
            .success()
    );
    std::fs::set_permissions(machine.path(""), PermissionsExt::from_mode(0o755)).unwrap();
    let cases = [
        ("", None, NOBODY, false),
        ("", None, 0, true),
        ("", Some(NOBODY), NOBODY, true),
        ("--insecure", None, NOBODY, true),
    ];
    for (flag, sudo_user, viewer_user, is_admitted) in cases {
        let mut command = machine.sampler(&format!(
            "--listen 0 --no-file --wait {flag} stand-in-program launch=5"
        ));
        match sudo_user {
            Some(uid) => command.env("SUDO_UID", uid.to_string()),
            None => command.env_remove("SUDO_UID"),
        };
        let mut sampler = Running::start(&mut command);
        let mut viewer = machine.command("./viewer");
        viewer
            .args([
                "summary",
                &format!("tcp://{}", sampler.listening_address()),
                "--format",
                "json",
            ])
            .uid(viewer_user);
        if is_admitted {
            assert_eq!(Finished::successfully(&mut viewer).json()["kernels"], 5);
        } else {
            assert_has(
                &refusal(&mut viewer),
                "admits only the user who runs its sampler",
            );
        }
    }
}
