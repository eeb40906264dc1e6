//! Checks the board, the container, the probe's folder and the sensors.

use std::collections::BTreeSet;
use std::path::Path;

use sensors::Node;
use wire::codes::Level;

use super::checklist::Checklist;
use super::settings::DoctorSettings;
use super::survey::Survey;
use crate::system::messages;
use crate::system::runtime_dir::RuntimeDir;

pub fn describe(sysroot: &Path, node: &Node, checklist: &mut Checklist) {
    checklist.ok("sampler", env!("CARGO_PKG_VERSION"));
    let board = if node.board.is_empty() {
        "not named by its firmware"
    } else {
        &node.board
    };
    checklist.ok("board", &format!("{}: {board}", node.host));
    checklist.ok("system", &node.system);

    match local::container::kind(sysroot) {
        None => checklist.ok("container", "none found"),
        Some(engine)
            if node.chip.is_some() && is_empty_folder(&sysroot.join("sys/kernel/debug")) =>
        {
            let text = format!(
                "{engine}, which hides the memory controller, the engines and the power mode"
            );
            checklist.limit(
                "container",
                &text,
                "docker run -v /:/host:ro ... sampler --sysroot /host -- COMMAND",
            );
        }
        Some(engine) => checklist.ok("container", engine),
    }

    match RuntimeDir::prepare() {
        Ok(folder) => checklist.ok("probe", &format!("kept in {}", folder.path.display())),
        Err(error) => checklist.problem(
            "probe",
            &format!("{error:#}"),
            "export GPTUI_DIR=$PWD/.gptui",
        ),
    }
}

fn is_empty_folder(path: &Path) -> bool {
    path.read_dir()
        .is_ok_and(|mut entries| entries.next().is_none())
}

/// Samples for a moment, and says which sensors answer.
pub fn check_sensors(settings: &DoctorSettings<'_>, checklist: &mut Checklist) -> Survey {
    let survey = Survey::take(settings.sysroot);
    let answering = survey.answering();
    let groups: BTreeSet<&str> = answering.iter().map(|name| group(name)).collect();
    let count = answering.len() as u64;
    let metrics = printable::counted(count, "metric");
    let answer = messages::agreeing(count, "answers", "answer");
    checklist.ok(
        "sensors",
        &format!("{metrics} {answer}: {}", Vec::from_iter(groups).join(", ")),
    );

    for note in &survey.notes {
        if note.level == Level::WARNING {
            checklist.limit("sensors", &note.text, "sudo dmesg | tail -n 30");
        } else if note.text.starts_with(sensors::NEEDS_ROOT) {
            checklist.limit("sensors", &note.text, &settings.again_as_root());
        } else {
            checklist.ok("sensors", &note.text);
        }
    }
    survey
}

/// The first word of a metric's name without its number, such as `gpu` for `gpu0.load`.
fn group(metric: &str) -> &str {
    metric
        .split('.')
        .next()
        .unwrap_or_default()
        .trim_end_matches(char::is_numeric)
}
