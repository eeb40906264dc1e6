//! The board, the container, the probe's folder and the sensors.

use std::collections::BTreeSet;

use sensors::Node;
use wire::codes::Level;

use super::survey::Survey;
use super::{Doctor, Findings};
use crate::report;
use crate::runtime_dir::RuntimeDir;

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

/// Samples for a moment, and says which sensors answer.
pub fn sensors(doctor: &Doctor, findings: &mut Findings) -> Survey {
    let survey = Survey::take(&doctor.sysroot);
    let answering = survey.answering();
    let groups: BTreeSet<&str> = answering.iter().map(|name| group(name)).collect();
    let count = report::count(answering.len() as u64, "metric answers", "metrics answer");
    findings.ok("sensors", &format!("{count}: {}", Vec::from_iter(groups).join(", ")));
    for (level, text) in &survey.notes {
        if *level == Level::WARNING {
            findings.limit("sensors", text, "sudo dmesg | tail -n 30");
        } else if text.starts_with(sensors::NEEDS_ROOT) {
            findings.limit("sensors", text, &doctor.again_as_root());
        } else {
            findings.ok("sensors", text);
        }
    }
    survey
}

/// Such as `gpu` for the metric `gpu0.load`.
fn group(metric: &str) -> &str {
    metric.split('.').next().unwrap_or_default().trim_end_matches(char::is_numeric)
}
