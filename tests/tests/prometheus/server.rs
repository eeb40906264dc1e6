//! Prometheus itself: its server scrapes a sampler, and `promtool` tests the alert rules.

use std::net::TcpListener;

use harness::{Finished, Machine, Running, have, root, wait_for, wait_until};
use serde_json::Value;

use crate::{Metrics, address_of, get};

const RULES: &str = "docs/fleet/alerts.yml";

/// A Prometheus server on loopback, which ends when this is dropped.
struct Prometheus {
    _process: Running,
    address: String,
}

impl Prometheus {
    fn scraping(machine: &Machine, target: &str) -> Self {
        let configuration = serde_json::json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [root().join(RULES)],
            "scrape_configs": [{"job_name": "gptui", "static_configs": [{"targets": [target]}]}],
        });
        machine.write("prometheus.yml", configuration.to_string());

        // The server does not say which port it got for 0, so a free one is found first.
        let free = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap();
        let address = free.to_string();
        let mut command = machine.command("prometheus");
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
        command.arg(format!("--web.listen-address={address}"));
        let mut process = Running::start(&mut command);
        process.until_said("Server is ready to receive web requests");
        Prometheus {
            _process: process,
            address,
        }
    }

    fn ask(&self, path: &str) -> Value {
        let body = get(&self.address, &format!("/api/v1/{path}"));
        let mut answer: Value = serde_json::from_str(&body).expect(&body);
        assert_eq!(answer["status"], "success", "{answer}");
        answer["data"].take()
    }

    /// The first value of an expression, if it has one.
    fn query(&self, expression: &str) -> Option<f64> {
        let data = self.ask(&format!("query?query={expression}"));
        data["result"][0]["value"][1].as_str()?.parse().ok()
    }
}

#[test]
fn a_server_scrapes_a_sampler_and_its_rules_fire() {
    if !have("prometheus") {
        return;
    }
    let machine = Machine::default();
    let frames = "push=frame run=1000 pop ".repeat(10);
    let steps = format!("kernel=work launch-until=lose {frames} dropped=7 launch-until=end");
    let program = machine.start_sampler(&format!("standby stand-in-program {steps}"));
    let mut sampler = machine.start_sampler("--prometheus 0 --no-file");
    let address = address_of(&mut sampler);
    let prometheus = Prometheus::scraping(&machine, &address);

    wait_until("the recorded time", || {
        prometheus.query("gpu:gptui_recorded_seconds:rate30m") > Some(0.0)
    });
    assert_eq!(prometheus.query("up"), Some(1.0));
    assert!(prometheus.query("gptui_kernel_launches_total") > Some(0.0));

    machine.touch("lose");
    let alert = wait_for("an alert", || {
        let data = prometheus.ask("alerts");
        let mut alerts = data["alerts"].as_array()?.iter();
        alerts.find(|alert| alert["state"] == "firing").cloned()
    });
    assert_eq!(alert["labels"]["alertname"], "SamplerLosesEvents");
    assert_eq!(prometheus.query("gptui_lost_events_total"), Some(7.0));

    // A rule about a metric that does not exist would never fire.
    let rules = std::fs::read_to_string(root().join(RULES)).unwrap();
    let words = rules.split(|letter: char| !letter.is_alphanumeric() && !"_:".contains(letter));
    for name in words.filter_map(|word| word.strip_prefix("gptui_")) {
        wait_until(name, || {
            Metrics::parse(&get(&address, "/metrics"))
                .find(name)
                .is_some()
        });
    }
    machine.touch("end");
    program.succeed();
    sampler.terminate();
}

#[test]
fn each_alert_fires_for_its_fault_and_not_for_its_likeness() {
    if !have("promtool") {
        return;
    }
    let machine = Machine::default();
    let mut command = machine.command("promtool");
    command.args(["test", "rules"]);
    Finished::successfully(command.arg(root().join("tests/prometheus/alerts.test.yml")));
}
