//! Placeholders in `--out`, so that the ranks of a job do not write to one file.

use std::ffi::OsString;
use std::path::PathBuf;

use local::job::JOB_VARIABLES;

/// The variables that hold a rank. MPI's come first: under `mpirun` in a Slurm job, Slurm's counts
/// nodes.
const RANK_VARIABLES: [&str; 5] = [
    "OMPI_COMM_WORLD_RANK",
    "PMIX_RANK",
    "PMI_RANK",
    "SLURM_PROCID",
    "RANK",
];

/// The pattern for `--out` when none is given.
pub fn default() -> &'static str {
    if first_of(&JOB_VARIABLES).is_some() {
        "trace-%h-%t-job%j-rank%r.bin"
    } else if first_of(&RANK_VARIABLES).is_some() {
        "trace-%h-%t-rank%r.bin"
    } else {
        "trace.bin"
    }
}

/// Fills in the placeholders. A `%` that begins none stays as it is.
pub fn expand(pattern: OsString) -> Result<PathBuf, String> {
    let Some(mut rest) = pattern.to_str() else {
        return Ok(pattern.into());
    };
    let mut path = String::new();
    while let Some((before, after)) = rest.split_once('%') {
        rest = after;
        path += before;
        path += &take_placeholder(&mut rest)?.replace('/', "_");
    }
    Ok((path + rest).into())
}

/// Takes a placeholder off the text after a `%`, and returns what it stands for.
fn take_placeholder(text: &mut &str) -> Result<String, String> {
    if let Some((name, rest)) = text
        .strip_prefix("q{")
        .and_then(|text| text.split_once('}'))
    {
        *text = rest;
        return first_of(&[name]).ok_or_else(|| format!("the variable {name} is not set"));
    }
    let value = match text.as_bytes().first() {
        Some(b'h') => rustix::system::uname()
            .nodename()
            .to_string_lossy()
            .into_owned(),
        Some(b't') => {
            let now = humantime::format_rfc3339_seconds(std::time::SystemTime::now());
            now.to_string().replace(['-', ':'], "")
        }
        Some(b'j') => first_of(&JOB_VARIABLES).unwrap_or_else(|| "0".into()),
        Some(b'r') => first_of(&RANK_VARIABLES).unwrap_or_else(|| "0".into()),
        Some(b'p') => std::process::id().to_string(),
        Some(b'%') => "%".into(),
        _ => return Ok("%".into()),
    };
    *text = &text[1..];
    Ok(value)
}

/// The value of the first of these variables that has one.
fn first_of(variables: &[&str]) -> Option<String> {
    variables
        .iter()
        .find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
}
