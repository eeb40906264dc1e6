//! A Jetson's power mode, from the files of `nvpmodel`. The program itself can stall under load.

use wire::codes::Level;

use super::machine::Machine;
use crate::output::Output;
use crate::reading::{ReadError, Reading, leading_integer};
use crate::sensor::{SLOW, Sensor};
use crate::series::{Series, Unit};
use crate::sys_path::SysPath;

const STATUS: &str = "var/lib/nvpmodel/status";

pub fn find(machine: &Machine) -> Vec<Sensor> {
    let root = machine.root.clone();
    let series = Series::new("mode.power", Unit::NUMBER, root.join(STATUS).display());
    let mut previous_id = None;
    let sensor = Sensor::new("mode.power", move |poll| {
        let reading = current_id(&root);
        poll.record_or_retire(&series, reading);

        let Ok(id) = reading else { return };
        if previous_id.is_some_and(|previous| previous != id) {
            let text = format!("The power mode changed to {}.", name(&root, id));
            poll.emit(Output::Note(Level::INFO, text));
        }
        previous_id = Some(id);
    });
    vec![sensor.at_most_every(SLOW)]
}

/// The name of the mode that is in force.
pub fn current(root: &SysPath) -> Option<String> {
    let id = current_id(root).ok()?;
    Some(name(root, id))
}

fn current_id(root: &SysPath) -> Reading {
    let mut status = root.join(STATUS).attribute();
    let (_, id) = status
        .text()?
        .split_once("pmode:")
        .ok_or(ReadError::Failed)?;
    leading_integer(id)
}

/// The mode's name from the configuration, since ids differ from module to module, or else its id.
fn name(root: &SysPath, id: i64) -> String {
    let configuration = root.join("etc/nvpmodel.conf").text().unwrap_or_default();
    match configuration
        .lines()
        .find_map(|line| name_in_line(line, id))
    {
        Some(name) => name.to_owned(),
        None => id.to_string(),
    }
}

/// The name in a line such as `< POWER_MODEL ID=2 NAME=MODE_30W >`, if the line has this id.
fn name_in_line(line: &str, id: i64) -> Option<&str> {
    let mut words = line
        .trim()
        .strip_prefix('<')?
        .trim_end_matches('>')
        .split_whitespace();
    let keyword = words.next()?;
    let line_id: i64 = words.next()?.strip_prefix("ID=")?.parse().ok()?;
    let name = words.next()?.strip_prefix("NAME=")?;
    if keyword == "POWER_MODEL" && line_id == id {
        Some(name)
    } else {
        None
    }
}
