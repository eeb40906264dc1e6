//! Secrets in a command line stay out of everything that we write, and other users cannot watch.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use harness::{Finished, Machine, artifact};
use wire::record::{End, Header, Output};
use wire::{Encoder, EncoderOptions};

use crate::support::*;

const SECRET: &str = "hf_FAKE123";

fn holds_secret(machine: &Machine, file: &str) -> bool {
    String::from_utf8_lossy(&std::fs::read(machine.path(file)).unwrap()).contains(SECRET)
}

#[test]
fn a_secret_reaches_no_trace_link_or_message() {
    let machine = Machine::default();
    let script = r#"echo "started with $*"; stand-in-program launch=1 "mark=$2" touch=up wait=end"#;
    let mut command = machine.sampler("--listen 0 --wait --send-output -- sh -c");
    command.args([script, "job", "--hf-token", SECRET, "--max-new-tokens", "77"]);
    let mut sampler = Running::start(&machine, &mut command);
    let address = address_of(&mut sampler);
    let mut viewer = Running::start(&machine, &mut gptui(&machine, &format!("save tcp://{address} link.bin")));
    machine.wait_for_touch("up");
    let status = Finished::of(&mut machine.sampler("status")).stdout;
    assert!(status.contains("--hf-token *** --max-new-tokens 77"), "{status}");
    machine.touch("end");
    sampler.succeed();
    viewer.succeed();
    assert!(!holds_secret(&machine, "trace.bin") && !holds_secret(&machine, "link.bin"));
    let recorded = recordings::Decoded::read(machine.path("trace.bin"));
    assert_eq!(recorded.of_kind(wire::Kind::Mark)[0].name, "***");
    assert!(recordings::records_of!(recorded, Output)[0].text.starts_with("started with --hf-token ***"));

    let mistake = Finished::of(&mut machine.sampler(&format!("-- HF_TOKEN={SECRET} python"))).stderr;
    assert!(mistake.contains("cannot run HF_TOKEN=***"), "{mistake}");
}

#[test]
fn reports_copies_cuts_exports_and_replays_hide_the_secret_in_an_older_trace() {
    let machine = Machine::default();
    let mut encoder = Encoder::new(7, EncoderOptions::default());
    encoder.push_record(&Header { command: format!("python train.py --token {SECRET}"), ..Header::new() }.into());
    encoder.push_record(&Output { time_ns: 5, text: format!("logged in with {SECRET}\n") }.into());
    let mut ranges = wire::Batch::new(wire::ProcessId(1));
    ranges.labels.push(wire::Label::new("", &format!("login:{SECRET}")));
    ranges.events.push(wire::Event { kind: wire::Kind::Range, start: 10, end: 20, ..Default::default() });
    encoder.push_batch(&ranges);
    encoder.flush();
    encoder.push_record(&End::at(1_000_000).into());
    let whole = std::mem::take(encoder.output());
    std::fs::write(machine.path("old.bin"), &whole).unwrap();
    let console_text = format!("$ sampler -- x --token {SECRET}\r\n").into_bytes();
    let cut_header = &whole[..whole.iter().skip(1).position(|&byte| byte == 0).unwrap() - 2];
    std::fs::write(machine.path("damaged.bin"), [&console_text, &whole, cut_header].concat()).unwrap();

    assert_eq!(summary(&machine, "old.bin")["command"], "python train.py --token ***");
    for (source, copy) in
        [("old.bin", "a.bin"), ("old.bin --from 1ns", "b.bin"), ("old.bin", "c.pftrace"), ("damaged.bin", "d.bin")]
    {
        assert!(Finished::of(&mut gptui(&machine, &format!("save {source} {copy}"))).status.success());
        assert!(!holds_secret(&machine, copy), "{copy}");
    }
    let range = json(&mut gptui(&machine, "ranges old.bin --format json"))[0]["name"].clone();
    assert_eq!(range, "login:***");
    assert_eq!(recordings::Decoded::read(machine.path("a.bin")).of_kind(wire::Kind::Range)[0].name, "login:***");
    assert_eq!(summary(&machine, "a.bin"), summary(&machine, "old.bin"));
    for speed in ["1", "max"] {
        let replayed = Finished::of(&mut machine.sampler(&format!("--replay old.bin --speed {speed} --out -"))).stdout;
        assert!(replayed.contains("--token ***") && !replayed.contains(SECRET), "{replayed}");
    }
}

#[test]
fn a_port_admits_only_the_samplers_user_the_user_behind_its_sudo_and_root() {
    const STRANGER: u32 = 65534;
    if !harness::can("act as another user", rustix::process::geteuid().is_root()) {
        return;
    }
    let machine = Machine::default();
    // The checkout may be private.
    assert!(Command::new("install").arg(artifact("gptui")).arg(machine.path("viewer")).status().unwrap().success());
    std::fs::set_permissions(machine.path(""), PermissionsExt::from_mode(0o755)).unwrap();
    let cases = [
        ("", None, STRANGER, false),
        ("", None, 0, true),
        ("", Some(STRANGER), STRANGER, true),
        ("--insecure", None, STRANGER, true),
    ];
    for (flag, sudo_user, viewer_user, is_admitted) in cases {
        let mut command = machine.sampler(&format!("--listen 0 --no-file --wait {flag} stand-in-program launch=5"));
        command.env_remove("SUDO_UID").envs(sudo_user.map(|uid| ("SUDO_UID", uid.to_string())));
        let mut sampler = Running::start(&machine, &mut command);
        let mut viewer = machine.command("./viewer");
        viewer.args(["summary", &format!("tcp://{}", address_of(&mut sampler)), "--format", "json"]).uid(viewer_user);
        if is_admitted {
            assert_eq!(json(&mut viewer)["kernels"], 5);
        } else {
            assert!(refusal(&mut viewer).contains("admits only the user who runs its sampler"));
        }
    }
}
