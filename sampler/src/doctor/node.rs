//! The board, the container, the probe's folder and the sensors.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use sensors::{Config, Node, Output};
use wire::Event;
use wire::codes::Level;

use super::{Doctor, Findings};
use crate::report;
use crate::runtime_dir::RuntimeDir;

/// Long enough for two turns of most sensors.
const SAMPLING: Duration = Duration::from_millis(700);
const NVML_LIMIT: Duration = Duration::from_secs(15);

pub fn describe(doctor: &Doctor, node: &Node, findings: &mut Findings) {
    findings.ok("sampler", env!("CARGO_PKG_VERSION"));
    let board = if node.board.is_empty() { "not named by its firmware" } else { &node.board };
    findings.ok("board", &format!("{}: {board}", node.host));
    findings.ok("system", &node.system);
    match local::container::kind(&doctor.sysroot) {
        None => findings.ok("container", "none found"),
        Some(engine)
            if node.chip.is_some()
                && doctor
                    .sysroot
                    .join("sys/kernel/debug")
                    .read_dir()
                    .is_ok_and(|mut entries| entries.next().is_none()) =>
        {
            let text = format!("{engine}, which hides the memory controller, the engines and the power mode");
            findings.limit("container", &text, "docker run -v /:/host:ro ... sampler --sysroot /host -- COMMAND");
        }
        Some(engine) => findings.ok("container", engine),
    }
    match RuntimeDir::prepare() {
        Ok(folder) => findings.ok("probe", &format!("kept in {}", folder.path.display())),
        Err(error) => findings.problem("probe", &format!("{error:#}"), "export GPTUI_DIR=$PWD/.gptui"),
    }
}

/// Samples for a moment, and gives the driver's version if NVML tells it.
pub fn sensors(doctor: &Doctor, findings: &mut Findings) -> Option<String> {
    let (sender, outputs) = mpsc::channel();
    let origin = Instant::now();
    let config = Config { sysroot: doctor.sysroot.clone(), interval: Duration::from_millis(100), origin };
    let mut running = Some(sensors::start(config, move |output| drop(sender.send(output))));
    let (mut names, mut answering, mut notes, mut driver) = (BTreeMap::new(), BTreeSet::new(), Vec::new(), None);
    let mut deadline = origin + NVML_LIMIT;
    loop {
        match outputs.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Ok(Output::Discovered) => deadline = Instant::now() + SAMPLING,
            Ok(Output::Driver(version)) => driver = Some(version),
            Ok(Output::Metric(metric)) => drop(names.insert(metric.id, metric.name)),
            Ok(Output::Samples(samples)) => {
                answering
                    .extend(samples.iter().filter(|sample| sample.value != Event::NO_READING).map(|sample| sample.op));
            }
            Ok(Output::Note(level, text)) => notes.push((level, text)),
            Ok(Output::Gpu(_) | Output::MigInstance { .. }) => {}
            // Stopping sends what is left, and closes the channel.
            Err(_) if running.take().is_some() => {}
            Err(_) => break,
        }
    }
    let group =
        |name: &String| name.split('.').next().unwrap_or_default().trim_end_matches(char::is_numeric).to_owned();
    let groups: BTreeSet<_> =
        names.iter().filter(|(id, _)| answering.contains(id)).map(|(_, name)| group(name)).collect();
    let count = report::count(answering.len() as u64, "metric answers", "metrics answer");
    findings.ok("sensors", &format!("{count}: {}", Vec::from_iter(groups).join(", ")));
    for (level, text) in notes {
        if level == Level::WARNING {
            findings.limit("sensors", &text, "sudo dmesg | tail -n 30");
        } else if text.starts_with(sensors::NEEDS_ROOT) {
            findings.limit("sensors", &text, &doctor.again_as_root());
        } else {
            findings.ok("sensors", &text);
        }
    }
    driver
}
