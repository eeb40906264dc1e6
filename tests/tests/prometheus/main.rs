//! `sampler --prometheus` on the stand-ins, held against the viewer's reports, `promtool` and a
//! real Prometheus server.
#![cfg(target_os = "linux")]

mod agreement;
mod outlets;
mod server;

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpStream;

use harness::{Finished, Machine, Running, TIMEOUT, have, wait_for};

/// The samples of a page, by their name and labels without the common prefix.
#[derive(Debug)]
struct Metrics(BTreeMap<String, f64>);

impl Metrics {
    fn parse(page: &str) -> Self {
        let mut samples = BTreeMap::new();
        for line in page.lines().filter(|line| !line.starts_with('#')) {
            let (series, value) = line.rsplit_once(' ').expect(line);
            let series = series.strip_prefix("gptui_").expect(line);
            let earlier = samples.insert(series.to_owned(), value.parse().expect(line));
            assert_eq!(earlier, None, "{series} comes twice");
        }
        Metrics(samples)
    }

    /// The value of the first series that starts with this text.
    fn find(&self, start: &str) -> Option<f64> {
        let mut samples = self.0.iter();
        let (_, value) = samples.find(|(series, _)| series.starts_with(start))?;
        Some(*value)
    }

    #[track_caller]
    fn get(&self, start: &str) -> f64 {
        self.find(start)
            .unwrap_or_else(|| panic!("no {start} in {self:#?}"))
    }

    /// A value in seconds, as nanoseconds.
    #[track_caller]
    fn ns(&self, start: &str) -> u64 {
        (self.get(start) * 1e9).round() as u64
    }
}

/// Has `promtool` check a page's format and names. Returns `false` if the test should return.
fn passes_promtool(machine: &Machine, page: &str) -> bool {
    if !have("promtool") {
        return false;
    }
    machine.write("page.txt", page);
    Finished::successfully(&mut machine.shell("promtool check metrics <page.txt"));
    true
}

/// The address on loopback that a sampler with `--prometheus 0` has chosen.
fn address_of(sampler: &mut Running) -> String {
    let said = sampler.until_said("/metrics\n");
    let (_, rest) = said.split_once("http://").unwrap();
    rest.split('/').next().unwrap().to_owned()
}

/// Sends a request with this first line, and returns the whole response.
fn request(address: &str, line: &str) -> String {
    let mut socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    let head = format!("{line} HTTP/1.0\r\nHost: {address}\r\n\r\n");
    socket.write_all(head.as_bytes()).unwrap();
    let mut response = String::new();
    socket.read_to_string(&mut response).unwrap();
    response
}

/// The body of the response to a GET.
fn get(address: &str, path: &str) -> String {
    let response = request(address, &format!("GET {path}"));
    let (_, body) = response.split_once("\r\n\r\n").expect(&response);
    body.to_owned()
}

/// Scrapes until the page `is_ready`, and returns that page.
#[track_caller]
fn scrape_until(address: &str, what: &str, is_ready: impl Fn(&Metrics) -> bool) -> String {
    wait_for(what, || {
        Some(get(address, "/metrics")).filter(|page| is_ready(&Metrics::parse(page)))
    })
}
