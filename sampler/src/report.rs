//! What the sampler tells the user, all of it on stderr.

use std::io::Write;
use std::time::Duration;

use crate::hub::Tally;

/// One line.
pub fn say(text: &str) {
    say_bare(&format!("sampler: {text}"));
}

/// One line without our name, such as a command to paste.
pub fn say_bare(text: &str) {
    // A closed stderr must not end the recording.
    let _ = std::io::stderr().write_all((visible(text) + "\n").as_bytes());
}

/// Programs choose some of our words, so control characters are made visible.
pub fn visible(text: &str) -> String {
    let mut line = String::new();
    for character in text.chars() {
        if character.is_control() { line.extend(character.escape_default()) } else { line.push(character) }
    }
    line
}

pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().si().to_string()
}

/// Such as "45,725 kernels" or "1 copy".
pub fn count(number: u64, one: &str, many: &str) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    format!("{} {}", groups.join(","), if number == 1 { one } else { many })
}

/// The counts that are not zero.
pub fn contents(tally: &Tally) -> String {
    let counts = [
        (tally.kernels, "kernel", "kernels"),
        (tally.graphs, "graph run", "graph runs"),
        (tally.copies, "copy", "copies"),
        (tally.memsets, "memset", "memsets"),
        (tally.ranges, "range", "ranges"),
        (tally.samples, "sensor sample", "sensor samples"),
    ];
    let present = counts.iter().filter(|(number, ..)| *number > 0).map(|&(number, one, many)| count(number, one, many));
    let absent = (tally.gpu_events() == 0).then(|| "no kernels".to_owned());
    absent.into_iter().chain(present).collect::<Vec<_>>().join(", ")
}

pub fn status(tally: &Tally, elapsed: Duration, bytes: u64, lost_events: u64) -> String {
    let work = match tally.kernels + tally.graphs {
        0 if tally.gpu_events() == 0 => "no CUDA work yet".to_owned(),
        _ if tally.graphs > 0 => count(tally.gpu_events(), "GPU event", "GPU events"),
        _ => format!("{}, {}", count(tally.kernels, "kernel", "kernels"), count(tally.copies, "copy", "copies")),
    };
    let lost =
        if lost_events > 0 { format!(" | {} lost", count(lost_events, "event", "events")) } else { String::new() };
    format!("sampler: {}s | {work} | {}{lost}", elapsed.as_secs(), size(bytes))
}

/// `by_output` were dropped because the output could not take them. `removal` tells of files that have gone.
pub fn loss(tally: &Tally, by_output: u64, removal: Option<String>) -> String {
    let mut causes: Vec<&str> = tally.loss_causes.iter().map(|cause| cause.name()).collect();
    causes.extend((by_output > 0).then_some("the disk was slow or full"));
    let mut parts = Vec::new();
    if !causes.is_empty() {
        let events = match tally.lost_events.saturating_add(by_output) {
            0 => "some events may be".to_owned(),
            events => count(events, "event", "events"),
        };
        parts.push(format!("{events} lost ({})", causes.join("; ")));
    }
    if tally.unflushed_processes > 0 {
        let processes = count(tally.unflushed_processes, "process", "processes");
        parts.push(format!("the last moments of {processes} are unknown (no normal exit)"));
    }
    if tally.has_warned_of_gaps {
        parts.push("some of it may be missing (see the warnings above)".to_owned());
    }
    if tally.has_left_processes {
        parts.push("what the remaining processes do next is not in it".to_owned());
    }
    parts.extend(removal);
    if parts.is_empty() { "nothing lost".to_owned() } else { parts.join(", and ") }
}
