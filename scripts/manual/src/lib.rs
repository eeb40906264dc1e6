//! Man pages, shell completions and spelling hints, made from a program's command line so that they
//! cannot drift.

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Command, CommandFactory};
use clap_complete::Shell;

/// Answers `PROGRAM --completions SHELL` and `PROGRAM --man-pages FOLDER`. Returns `None` for any
/// other command line.
pub fn answer<Cli: CommandFactory>() -> Option<ExitCode> {
    let arguments: Vec<OsString> = std::env::args_os().take(4).collect();
    let [_program, option, value] = &arguments[..] else {
        return None;
    };
    let result = match option.to_str()? {
        "--completions" => print_completions(Cli::command(), value),
        "--man-pages" => write_man_pages(Cli::command(), value),
        _ => return None,
    };
    match result {
        Ok(()) => Some(ExitCode::SUCCESS),
        Err(error) => {
            eprintln!(
                "{}: {} {value:?}: {error}",
                Cli::command().get_name(),
                option.display()
            );
            Some(ExitCode::from(2))
        }
    }
}

fn print_completions(mut command: Command, shell: &OsStr) -> io::Result<()> {
    let Ok(shell) = shell.to_string_lossy().parse::<Shell>() else {
        return Err(io::Error::other(
            "the shell must be bash, zsh, fish, elvish or powershell",
        ));
    };
    let name = command.get_name().to_owned();
    // `generate` panics if a write fails, so it does not get standard output itself.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, name, &mut script);
    io::stdout().write_all(&script)
}

fn write_man_pages(command: Command, folder: &OsStr) -> io::Result<()> {
    std::fs::create_dir_all(folder)?;
    clap_mangen::generate_to(command, folder)
}

/// The subcommand that `word` is probably a misspelling of, if there is one.
pub fn similar_subcommand<Cli: CommandFactory>(word: &OsStr) -> Option<String> {
    let word = word.to_str()?;
    let lowercase = word.to_lowercase();
    let command = Cli::command();
    let names = command
        .get_subcommands()
        .filter(|subcommand| !subcommand.is_hide_set())
        .map(Command::get_name);
    let (distance, name) = names
        .map(|name| (strsim::damerau_levenshtein(&lowercase, name), name))
        .min()?;
    let max_distance = if name.len() > 4 { 2 } else { 1 };
    if distance <= max_distance && name != word {
        Some(name.to_owned())
    } else {
        None
    }
}

/// Gives a program's `brief` help template, unless its command line asks for the whole help.
///
/// Clap's own short help lists every command and has no room for examples on one screen.
pub fn unless_all_help_is_wanted(brief: &'static str) -> Option<&'static str> {
    let mut arguments = std::env::args_os();
    let wants_all = arguments.any(|word| word == "--help" || word == "help");
    (!wants_all).then_some(brief)
}
