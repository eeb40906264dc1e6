//! Writes the summary as JSON.
//!
//! A device has a host activity for each range name. As part of a tree of JSON values, those could take more memory
//! than all the rest of the report, so they are written one at a time.

use std::io::{self, Write};

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use serde_json::Value as Json;
use trace::{Idle, Names};

use super::fields;
use crate::analysis::Analysis;
use crate::{describe, output};

pub fn write(out: &mut impl Write, analysis: &Analysis) -> io::Result<()> {
    let summary = Summary { fields: fields::json(analysis), analysis };
    serde_json::to_writer_pretty(Escaping(&mut *out), &summary)?;
    writeln!(out)
}

struct Summary<'a> {
    fields: Json,
    analysis: &'a Analysis,
}

impl Serialize for Summary<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Analysis { totals, names, .. } = self.analysis;
        let mut map = serializer.serialize_map(None)?;
        for (name, value) in self.fields.as_object().into_iter().flatten() {
            if name == "devices" {
                let devices = value.as_array().into_iter().flatten().zip(totals.devices.values());
                let devices = devices.map(|(fields, device)| Device { fields, idle: &device.idle, names });
                map.serialize_entry(name, &devices.collect::<Vec<_>>())?;
            } else {
                map.serialize_entry(name, value)?;
            }
        }
        map.end()
    }
}

struct Device<'a> {
    fields: &'a Json,
    idle: &'a Idle,
    names: &'a Names,
}

#[derive(Serialize)]
struct Activity {
    name: String,
    ns: u64,
}

impl Serialize for Device<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        for (name, value) in self.fields.as_object().into_iter().flatten() {
            map.serialize_entry(name, value)?;
        }
        let activities = describe::host_activities(self.idle, self.names, 0).into_iter();
        let activities: Vec<Activity> = activities.map(|(name, ns)| Activity { name, ns }).collect();
        map.serialize_entry("host_activities", &activities)?;
        map.end()
    }
}

/// Escapes the characters that a terminal acts on. The serializer never writes part of a character.
struct Escaping<W>(W);

impl<W: Write> Write for Escaping<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        output::write_json(&mut self.0, &String::from_utf8_lossy(bytes))?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
