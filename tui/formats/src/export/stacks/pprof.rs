//! pprof's format: a protobuf, compressed with gzip.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;
use rustc_hash::FxHashMap;
use trace::{View, Window};

use super::proto::{Function, Line, Location, Profile, Sample, ValueType};
use super::{CostlyStack, Part, Place, StackTimes};
use crate::Error;

const COMMENT: &str = "gpu is the time of the work that a stack launched. idle is the time that a \
    GPU waited for it: measured inside CUDA calls, and estimated from host samples outside them.";

/// Writes a profile with the sample types `gpu` and `idle`.
pub fn write_pprof(view: &View, window: Window, out: &mut dyn Write) -> Result<(), Error> {
    write_pprof_of(&Part::alone(view), window, out)
}

/// Like [`write_pprof`], for several traces.
pub fn write_pprof_of(
    parts: &[Part<'_>],
    window: Window,
    out: &mut dyn Write,
) -> Result<(), Error> {
    let stacks = StackTimes::new(parts, window)?;
    let wall_ns = parts.first().map(|part| part.view.facts().header.wall_ns);
    write_profile(&stacks, wall_ns.unwrap_or(0), out).map_err(Error::Write)
}

/// `wall_ns` is the wall clock at the trace's time 0, or 0 if it is not known.
fn write_profile(stacks: &StackTimes, wall_ns: u64, out: &mut dyn Write) -> io::Result<()> {
    let mut out = GzEncoder::new(out, Compression::default());
    let mut builder = Builder::default();
    builder.describe(stacks, wall_ns);
    out.write_all(&builder.take_part())?;
    for CostlyStack { places, cost } in stacks.stacks() {
        let places = places.into_iter().rev();
        let sample = Sample {
            location_id: places.map(|place| builder.location(place)).collect(),
            value: vec![signed(cost.gpu_ns), signed(cost.idle_ns)],
        };
        builder.part.sample.push(sample);
        out.write_all(&builder.take_part())?;
    }
    out.finish()?.flush()
}

fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

/// The indices of a function's name and file.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct FunctionKey {
    name: i64,
    filename: i64,
}

/// Numbers texts, functions and locations, and defines each in the part that first uses it.
#[derive(Default)]
struct Builder {
    part: Profile,
    texts: FxHashMap<String, i64>,
    functions: FxHashMap<FunctionKey, u64>,
    locations: FxHashMap<Place, u64>,
}

impl Builder {
    fn take_part(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.part).encode_to_vec()
    }

    /// Begins the profile with what its numbers mean.
    fn describe(&mut self, stacks: &StackTimes, wall_ns: u64) {
        self.text("");
        for name in ["gpu", "idle"] {
            let value_type = ValueType {
                r#type: self.text(name),
                unit: self.text("nanoseconds"),
            };
            self.part.sample_type.push(value_type);
        }
        self.part.default_sample_type = self.text("gpu");
        self.part.comment = vec![self.text(COMMENT)];
        self.part.duration_nanos = signed(stacks.span.duration());
        if wall_ns != 0 {
            self.part.time_nanos = signed(wall_ns.saturating_add(stacks.span.start));
        }
    }

    fn text(&mut self, text: &str) -> i64 {
        if let Some(&index) = self.texts.get(text) {
            return index;
        }
        let index = self.texts.len() as i64;
        self.texts.insert(text.to_owned(), index);
        self.part.string_table.push(text.to_owned());
        index
    }

    fn function(&mut self, place: &Place) -> u64 {
        let key = FunctionKey {
            name: self.text(&place.function),
            filename: self.text(&place.file),
        };
        let id = self.functions.len() as u64 + 1;
        *self.functions.entry(key).or_insert_with(|| {
            let FunctionKey { name, filename } = key;
            self.part.function.push(Function { id, name, filename });
            id
        })
    }

    fn location(&mut self, place: Place) -> u64 {
        if let Some(&id) = self.locations.get(&place) {
            return id;
        }
        let id = self.locations.len() as u64 + 1;
        let line = vec![Line {
            function_id: self.function(&place),
            line: place.line.into(),
        }];
        self.part.location.push(Location { id, line });
        self.locations.insert(place, id);
        id
    }
}
