//! The sampler's messages to the user, all of which go to stderr.

use std::io::Write;

/// Prints one line after the sampler's name.
pub fn say(text: &str) {
    say_bare(&format!("sampler: {text}"));
}

/// Prints each of the lines after the sampler's name.
pub fn say_all(lines: &[String]) {
    for line in lines {
        say(line);
    }
}

/// Prints one line without the sampler's name, such as a command to paste.
pub fn say_bare(text: &str) {
    // Programs choose some of the words, which must not control the terminal.
    let line = format!("{}\n", printable::inert(text));
    // A closed stderr must not end the recording.
    let _ = std::io::stderr().write_all(line.as_bytes());
}

/// Writes a number of bytes for people to read, such as "1.5 MB".
pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().si().to_string()
}

/// Chooses the form of a verb that agrees with a count, as in "1 file was" and "2 files were".
pub fn agreeing(count: u64, singular: &'static str, plural: &'static str) -> &'static str {
    if count == 1 { singular } else { plural }
}
