//! `--listen` and `tcp://`, on loopback.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use harness::{Finished, Machine, Relay, Running, assert_has, wait_until};
use rustix::net::{AddressFamily, SocketType};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{
    Listening, has_hole, kernels_so_far, listening, on_screen, refusal, totals,
    wait_for_more_kernels,
};

/// Starts `gptui save` on a sampler's address.
fn saving(machine: &Machine, address: &str, rest: &str) -> Running {
    Running::start(&mut machine.gptui(&format!("save tcp://{address} {rest}")))
}

/// Like [`saving`], but waits until the file has kernels.
fn saving_kernels(machine: &Machine, address: &str, file: &str) -> Running {
    let viewer = saving(machine, address, file);
    wait_for_more_kernels(machine, file, 0);
    viewer
}

/// The starts of a file's kernels.
fn kernel_starts(machine: &Machine, file: &str) -> Vec<u64> {
    let events = machine.rows(&format!("events {file}"));
    let kernels = events.iter().filter(|event| event["kind"] == "kernel");
    kernels
        .map(|kernel| kernel["start_ns"].as_u64().unwrap())
        .collect()
}

/// Whether a span of a summary's `unknown` holds this moment.
fn covers(span: &Value, time_ns: u64) -> bool {
    (span["start_ns"].as_u64().unwrap()..=span["end_ns"].as_u64().unwrap()).contains(&time_ns)
}

/// What the viewer says of a server that sends `greeting` and then nothing.
fn refusal_of_server(machine: &Machine, greeting: &'static [u8]) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        let mut socket = listener.accept()?.0;
        socket.write_all(greeting)?;
        socket.read_to_end(&mut Vec::new())
    });
    refusal(&mut machine.gptui(&format!("tcp://{address}")))
}

#[test]
fn viewers_join_late_leave_and_reconnect_and_a_stopped_one_holds_up_nobody() {
    let machine = Machine::default();
    let Listening { sampler, address } = listening(
        &machine,
        "--wait -- stand-in-program kernel=spin launch-until=burst launch=200000",
    );
    let first = saving_kernels(&machine, &address, "first.bin");
    let relay = Relay::to(&address);
    let mut cut = saving_kernels(&machine, &relay.address, "cut.bin");
    let leaver = saving_kernels(&machine, &address, "left.bin");
    let stopped = saving_kernels(&machine, &address, "stopped.bin");
    stopped.signal(Signal::STOP);
    leaver.signal(Signal::INT);
    leaver.succeed();
    relay.cut();
    cut.until_said("reconnecting");
    wait_for_more_kernels(&machine, "cut.bin", kernels_so_far(&machine, "cut.bin"));
    machine.touch("burst");
    sampler.succeed();
    first.succeed();
    cut.succeed();

    assert_eq!(totals(&machine, "first.bin"), totals(&machine, "trace.bin"));
    let cut = machine.summary_of("cut.bin");
    assert!(
        cut["complete"] == true && has_hole(&cut, "not recorded") && relay.has_seen("spin"),
        "{cut}"
    );
}

#[test]
fn a_link_that_flaps_costs_the_file_nothing_and_the_viewer_marks_what_it_missed() {
    let machine = Machine::default();
    let Listening { sampler, address } =
        listening(&machine, "--wait -- stand-in-program launch-until=done");
    let relay = Relay::to(&address);
    let viewer = saving_kernels(&machine, &relay.address, "seen.bin");
    for _ in 0..5 {
        relay.cut();
        wait_until("a new connection", || relay.is_connected());
        // More than the last connection can have left on its way to the disk.
        wait_for_more_kernels(
            &machine,
            "seen.bin",
            kernels_so_far(&machine, "seen.bin") + 500,
        );
    }
    machine.touch("done");
    sampler.succeed();
    viewer.succeed();

    let recorded = kernel_starts(&machine, "trace.bin");
    let seen = kernel_starts(&machine, "seen.bin");
    assert_eq!(machine.summary()["unknown"], json!([]));
    assert!(
        seen.is_sorted_by(|a, b| a < b)
            && seen
                .iter()
                .all(|start| recorded.binary_search(start).is_ok())
    );
    let report = machine.summary_of("seen.bin");
    for start in recorded
        .into_iter()
        .filter(|start| seen.binary_search(start).is_err())
    {
        assert!(
            report["unknown"]
                .as_array()
                .unwrap()
                .iter()
                .any(|span| covers(span, start)),
            "{start} in {}",
            report["unknown"]
        );
    }
}

#[test]
fn a_key_admits_only_its_holders_and_hides_the_stream() {
    let machine = Machine::default();
    for key in ["right", "wrong"] {
        Finished::successfully(machine.sampler("keygen").arg(key));
    }
    assert_has(&refusal(&mut machine.sampler("keygen right")), "exists");
    let Listening { sampler, address } = listening(
        &machine,
        "--key right --wait -- stand-in-program kernel=secret launch=50000",
    );
    assert_has(
        &refusal(&mut machine.gptui(&format!("tcp://{address}"))),
        "needs a key",
    );
    assert_has(
        &refusal(&mut machine.gptui(&format!("tcp://{address} --key wrong"))),
        "has another key",
    );
    assert_has(
        &refusal(&mut machine.gptui(&format!("tcp://{address} --key trace.bin"))),
        "is not a key",
    );

    let relay = Relay::to(&address);
    saving(&machine, &relay.address, "saved.bin --key right").succeed();
    sampler.succeed();
    assert_eq!(totals(&machine, "saved.bin"), totals(&machine, "trace.bin"));
    assert!(relay.has_seen("gptui noise") && !relay.has_seen("secret"));

    let Listening {
        sampler: _open,
        address,
    } = listening(&machine, "--no-file");
    assert_has(
        &refusal(&mut machine.gptui(&format!("tcp://{address} --key right"))),
        "uses no key",
    );
    assert_has(
        &refusal(&mut machine.sampler(&format!("--listen {address}"))),
        "is in use",
    );
    assert_has(
        &refusal(&mut machine.sampler("--listen 0.0.0.0:0")),
        "--key FILE",
    );
}

#[test]
fn what_is_no_sampler_is_named() {
    let machine = Machine::default();
    assert_has(&refusal_of_server(&machine, b""), "says nothing");
    assert_has(
        &refusal_of_server(&machine, b"SSH-2.0-OpenSSH_9.6\r\n"),
        "write ssh://",
    );
    assert_has(
        &refusal_of_server(&machine, b"\0\0\x12\x04 some binary protocol\0"),
        "is not a sampler",
    );

    // Bound, so that nothing else can be there, but not listening.
    let closed = rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    rustix::net::bind(
        &closed,
        &"127.0.0.1:0".parse::<std::net::SocketAddr>().unwrap(),
    )
    .unwrap();
    let address =
        std::net::SocketAddr::try_from(rustix::net::getsockname(&closed).unwrap()).unwrap();
    assert!(
        refusal(&mut machine.gptui(&format!("tcp://{address}")))
            .contains("refused the connection. Is `sampler --listen`")
    );
}

#[test]
fn idle_and_garbage_connections_lock_no_viewer_out() {
    let machine = Machine::default();
    assert!(machine.run_sampler("keygen key").status.success());
    for key in ["", "--key key"] {
        let Listening { sampler, address } = listening(
            &machine,
            &format!("{key} --no-file -- stand-in-program launch-until=end"),
        );
        let mut strangers = Vec::new();
        for index in 0..60 {
            let mut socket = TcpStream::connect(&address).unwrap();
            let _ = socket.write_all(&b"GET /etc/passwd; rm -r *\n"[..].repeat(index % 3 * 20));
            strangers.push(socket);
        }
        let viewer = saving(&machine, &address, &format!("saved.bin --force {key}"));
        wait_for_more_kernels(&machine, "saved.bin", 0);
        let threads = std::fs::read_dir(format!("/proc/{}/task", sampler.pid()))
            .unwrap()
            .flatten();
        let names = threads.flat_map(|thread| std::fs::read_to_string(thread.path().join("comm")));
        let serving = names.filter(|name| name == "viewer\n");
        assert!((1..=17).contains(&serving.count()));
        machine.touch("end");
        sampler.succeed();
        viewer.succeed();
        for name in ["end", "saved.bin"] {
            std::fs::remove_file(machine.path(name)).unwrap();
        }
    }
}

#[test]
fn the_viewer_shows_a_budgeted_link_as_reduced_and_saves_it() {
    let machine = Machine::default();
    let Listening { sampler, address } = listening(
        &machine,
        "--budget 4kB --wait -- stand-in-program replay=graph wait=end",
    );
    let mut screen = on_screen(&machine.gptui(&format!("tcp://{address} --save saved.bin")));
    screen.until("a live, reduced timeline", |text| {
        text.contains("live (p") && text.contains("reduced  ") && text.contains("GPU 0")
    });
    machine.touch("end");
    sampler.succeed();
    screen.until("the end", |text| {
        !text.contains("live (") && !text.contains("no data")
    });
    assert!(screen.type_keys("q").finish().success() && screen.is_restored());
    assert_eq!(totals(&machine, "saved.bin"), totals(&machine, "trace.bin"));
    let kernels = machine.rows("kernels saved.bin");
    assert!(
        kernels[0]["median_ns"].is_null() && kernels[0]["max_ns"].is_u64(),
        "{}",
        kernels[0]
    );
}
