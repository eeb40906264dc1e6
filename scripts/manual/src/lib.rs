//! Man pages, shell completions and spelling hints, made from a program's command line so that they cannot drift.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Command, CommandFactory};
use clap_complete::Shell;

/// Answers `PROGRAM --completions SHELL` and `PROGRAM --man-pages FOLDER`. `None` for any other command line.
pub fn answer<Cli: CommandFactory>() -> Option<ExitCode> {
    let command = Cli::command;
    let [_, option, value] = &std::env::args_os().take(4).collect::<Vec<_>>()[..] else { return None };
    let result = match option.to_str()? {
        "--completions" => completions(command(), value),
        "--man-pages" => std::fs::create_dir_all(value).and_then(|()| clap_mangen::generate_to(command(), value)),
        _ => return None,
    };
    let Err(error) = result else { return Some(ExitCode::SUCCESS) };
    eprintln!("{}: {} {value:?}: {error}", command().get_name(), option.display());
    Some(ExitCode::from(2))
}

fn completions(mut command: Command, shell: &OsStr) -> io::Result<()> {
    let unknown = |_| io::Error::other("the shell must be bash, zsh, fish, elvish or powershell");
    let shell: Shell = shell.to_string_lossy().parse().map_err(unknown)?;
    let (name, mut script) = (command.get_name().to_owned(), Vec::new());
    clap_complete::generate(shell, &mut command, name, &mut script);
    io::stdout().write_all(&script)
}

/// The subcommand that `word` is a slip of the finger for, if there is one.
pub fn similar_subcommand<Cli: CommandFactory>(word: &OsStr) -> Option<String> {
    let word = word.to_str()?;
    let command = Cli::command();
    let names = command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set()).map(Command::get_name);
    let distances = names.map(|name| (strsim::damerau_levenshtein(&word.to_lowercase(), name), name));
    let (distance, name) = distances.min()?;
    let max_distance = if name.len() > 4 { 2 } else { 1 };
    (distance <= max_distance && name != word).then(|| name.to_owned())
}
