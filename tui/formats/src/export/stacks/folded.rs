//! Folded stacks, as `flamegraph.pl`, inferno and speedscope read them: a line for each stack, with
//! its entries joined by semicolons, and a number.

use std::io::{self, BufWriter, Write};

use trace::{View, Window};

use super::{CostlyStack, Part, Place, StackTimes};
use crate::Error;

/// Writes the nanoseconds of each stack. The format has one number a line, so the two kinds of time
/// stand under the roots `GPU time` and `GPU idle`.
pub fn write_folded(view: &View, window: Window, out: &mut dyn Write) -> Result<(), Error> {
    write_folded_of(&Part::alone(view), window, out)
}

/// Like [`write_folded`], for several traces.
pub fn write_folded_of(
    parts: &[Part<'_>],
    window: Window,
    out: &mut dyn Write,
) -> Result<(), Error> {
    write_lines(&StackTimes::new(parts, window)?, out).map_err(Error::Write)
}

fn write_lines(stacks: &StackTimes, out: &mut dyn Write) -> io::Result<()> {
    let mut out = BufWriter::new(out);
    for CostlyStack { places, cost } in stacks.stacks() {
        let texts: Vec<String> = places.iter().map(text_of).collect();
        for (root, ns) in [("GPU time", cost.gpu_ns), ("GPU idle", cost.idle_ns)] {
            if ns > 0 {
                writeln!(out, "{root};{} {ns}", texts.join(";"))?;
            }
        }
    }
    out.flush()
}

fn text_of(place: &Place) -> String {
    let Place {
        function,
        file,
        line,
    } = place;
    let text = if file.is_empty() {
        function.clone()
    } else if *line == 0 {
        format!("{function} ({file})")
    } else {
        format!("{function} ({file}:{line})")
    };
    text.replace(';', ",")
}
