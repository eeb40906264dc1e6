//! Writes the script that is run on the node. Every word of the user's is quoted, so it arrives as
//! it was given here.

use std::hash::{BuildHasher, RandomState};

use super::files::Files;
use crate::links::options::LinkOptions;
use crate::links::shell::{FOLDERS, quoted};

/// Runs the script in `GPTUI_SCRIPT` with the environment of a login shell. csh takes no command
/// beside `-l`.
const RUN_IN_LOGIN_SHELL: &str = r#"case ${SHELL:=sh} in *csh) login=sh ;; *) login=$SHELL ;; esac
exec "$login" -l -c 'exec sh -c "$GPTUI_SCRIPT"'
"#;

/// What to do with the node's sampler.
#[derive(Clone, Copy)]
pub enum SamplerTask {
    /// Attach to the sampler that runs, or start one.
    Watch,
    /// Start a sampler with the user's command.
    Run,
    /// Attach to the sampler again, and start none.
    Attach,
    Stop,
}

/// The script that carries out a task with the node's sampler.
pub fn for_sampler(task: SamplerTask, options: &LinkOptions) -> String {
    let name = match task {
        SamplerTask::Watch => "watch",
        SamplerTask::Run => "run",
        SamplerTask::Attach => "attach",
        SamplerTask::Stop => "stop",
    };
    let script = Script::new(name, options).finish();
    format!(
        "export GPTUI_SCRIPT={}\n{RUN_IN_LOGIN_SHELL}",
        quoted(&script)
    )
}

/// The script that sends the trace at `path`, from where `files` has come to. To `follow` is to go
/// on while it grows.
pub fn for_file(path: &str, files: &Files, follow: bool, options: &LinkOptions) -> String {
    let mut script = Script::new("read", options);
    script.set("path", path);
    script.set("current", &files.current);
    script.set("offset", &files.offset.to_string());
    script.set_flag("follow", follow);
    script.set("read_script", &include_str!("read.sh").replace('\r', ""));
    script.finish()
}

/// `remote.sh`, with the variables that it expects.
struct Script {
    assignments: String,
}

impl Script {
    fn new(task: &str, options: &LinkOptions) -> Self {
        let mut script = Script {
            assignments: String::new(),
        };
        let random = RandomState::new().hash_one(0) as u16;
        script.set("task", task);
        script.set("name", options.name.as_deref().unwrap_or(""));
        script.set("new_name", &format!("ssh-{random:04x}"));
        script.set(
            "budget",
            &options
                .budget
                .map(|rate| rate.to_string())
                .unwrap_or_default(),
        );
        script.set("dir", from_home(options.cd.as_deref().unwrap_or("")));
        script.set_flag("sudo", options.sudo);
        script.set("variables", &quoted_words(&options.env));
        // Words that start with an option are the sampler's own, and have their own `--` before the
        // command.
        let is_bare_command = options
            .remote
            .first()
            .is_some_and(|word| !word.starts_with('-'));
        let dashes = if is_bare_command { "--" } else { "" };
        script.set(
            "words",
            &format!("{dashes} {}", quoted_words(&options.remote)),
        );
        script
    }

    fn set(&mut self, name: &str, value: &str) {
        self.assignments += &format!("{name}={}\n", quoted(value));
    }

    fn set_flag(&mut self, name: &str, is_set: bool) {
        self.set(name, if is_set { "yes" } else { "" });
    }

    fn finish(self) -> String {
        let body = include_str!("remote.sh").replace('\r', "");
        format!(
            "unset GPTUI_SCRIPT\n{}folders() {{ \"$1\" {FOLDERS}; }}\n{body}",
            self.assignments
        )
    }
}

/// A folder without its leading `~`, since the node's shell starts in the home folder.
fn from_home(folder: &str) -> &str {
    if folder == "~" {
        ""
    } else {
        folder.strip_prefix("~/").unwrap_or(folder)
    }
}

fn quoted_words(words: &[String]) -> String {
    words
        .iter()
        .map(|word| quoted(word))
        .collect::<Vec<_>>()
        .join(" ")
}
