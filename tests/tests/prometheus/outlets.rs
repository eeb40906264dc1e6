//! The port and the file.

use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;

use harness::{Finished, Machine, assert_has, assert_has_all, wait_until};

use crate::{Metrics, address_of, passes_promtool, request, scrape_until};

#[test]
fn a_port_is_on_loopback_and_shows_the_present_but_no_command_or_path() {
    let machine = Machine::default();
    let mut command = machine.sampler("--prometheus 0 --no-file -- stand-in-program");
    command.args([
        "say=/home/secret",
        "kernel=evil\"} 1\n\\\x1b[2J",
        "launch-until=end",
    ]);
    let mut sampler = harness::Running::start(&mut command);
    let address = address_of(&mut sampler);
    assert!(address.starts_with("127.0.0.1:"), "{address}");

    let page = scrape_until(&address, "busy time and sensors", |metrics| {
        metrics.find("gpu_busy_seconds_total").is_some()
            && metrics.find("gpu_temperature_celsius").is_some()
    });
    let metrics = Metrics::parse(&page);
    assert_eq!(metrics.get("cuda_processes"), 1.0);
    assert!(metrics.get("gpu_clock_hertz") > 1e8, "{page}");
    assert_has(&page, r#"{kernel="evil\"} 1\\n\\\\u{1b}[2J",id="#);
    for private in ["secret", "stand-in-program", "/"] {
        assert!(!page.contains(private), "{private} is in {page}");
    }
    passes_promtool(&machine, &page);
    assert_has(&machine.run_sampler("status").stdout, &address);

    machine.touch("end");
    sampler.succeed();
    assert!(!machine.path("trace.bin").exists());
}

#[test]
fn silent_clients_and_other_requests_keep_no_scrape_out() {
    let machine = Machine::default();
    let mut sampler = machine.start_sampler("--prometheus 0 --no-file");
    let address = address_of(&mut sampler);
    let _silent: Vec<_> = (0..40).map(|_| TcpStream::connect(&address)).collect();

    assert_has(&request(&address, "GET /metrics?a=b"), "gptui_build_info");
    assert!(request(&address, "HEAD /metrics").ends_with("\r\n\r\n"));
    assert_has(&request(&address, "GET /trace.bin"), "404 Not Found");
    assert_has(
        &request(&address, "POST /metrics"),
        "405 Method Not Allowed",
    );

    let second = machine.run_sampler(&format!("--prometheus {address}"));
    assert_has(&second.stderr, "is in use");
    assert!(!machine.path("trace.bin").exists());
    sampler.terminate();
}

#[test]
fn a_file_is_one_samplers_at_a_time_and_keeps_no_reading_after_the_end() {
    let machine = Machine::default();
    let sampler = machine.start_sampler("--prometheus gptui.prom --no-file");
    machine.wait_for_file("gptui.prom");
    wait_until("readings", || {
        machine
            .read_text("gptui.prom")
            .contains("gptui_ram_used_bytes")
    });
    let permissions = machine.path("gptui.prom").metadata().unwrap().permissions();
    assert_eq!(permissions.mode() & 0o777, 0o644);
    let second = machine.run_sampler("--prometheus gptui.prom --no-file");
    assert_has(&second.stderr, "another sampler is writing it");

    assert_has(&sampler.terminate(), "wrote the metrics to");
    let metrics = Metrics::parse(&machine.read_text("gptui.prom"));
    assert_eq!(metrics.find("ram_used_bytes"), None);
    assert_eq!(metrics.get("lost_events_total"), 0.0);
    Finished::successfully(&mut machine.sampler("--prometheus gptui.prom --no-file -- true"));
}

#[test]
fn a_wrong_place_is_refused_before_anything_is_written() {
    let machine = Machine::default();
    machine.write("node.prom", "node_load1 3\n");
    let cases = [
        ("node.prom", "holds something else"),
        ("lib/", "not an ordinary file"),
        ("missing/gptui.prom", "No such file"),
        ("metrics", "write a port such as"),
    ];
    for (place, cause) in cases {
        let refused = machine.run_sampler(&format!("--prometheus {place} -- true"));
        assert_eq!(refused.status.code(), Some(125));
        assert_has_all(&refused.stderr, &["--prometheus", cause]);
    }
    assert_eq!(machine.read_text("node.prom"), "node_load1 3\n");
    assert!(!machine.path("trace.bin").exists());
}
