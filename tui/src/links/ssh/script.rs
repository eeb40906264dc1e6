//! What is run on the node. Every word of the user's is quoted, so it arrives as it was given here.

use anyhow::{Result, anyhow, bail};

use super::files::Files;
use crate::links::LinkOptions;
use crate::links::shell::{FOLDERS, quoted};

/// `ssh://[USER@]HOST[:PORT][/PATH]`.
pub struct Target {
    /// As it was written, up to the path.
    pub url: String,
    /// With the user.
    pub host: String,
    pub port: Option<u16>,
    pub path: Option<String>,
}

impl Target {
    pub fn parse(url: &str) -> Result<Self> {
        let rest = url.trim_start_matches("ssh://");
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (host, port) = match authority.rsplit_once(':').filter(|(_, port)| !port.contains([']', '@'])) {
            Some((host, port)) => (host, Some(quantity::port(port).map_err(|mistake| anyhow!("{url}: {mistake}"))?)),
            None => (authority, None),
        };
        if host.rsplit_once('@').is_some_and(|(user, _)| user.contains(':')) {
            bail!("ssh takes no password in an address. Write ssh://USER@HOST, and it will ask for one");
        }
        if host.is_empty() || host.starts_with('-') {
            bail!("{url}: write ssh://[USER@]HOST[:PORT][/PATH]");
        }
        let path = Some(path.strip_prefix("/~/").map_or(path.to_owned(), |own| format!("./{own}")));
        let (url, host) = (format!("ssh://{authority}"), host.replace(['[', ']'], ""));
        Ok(Target { url, host, port, path: path.filter(|path| path.len() > 1) })
    }
}

#[derive(Clone, Copy)]
pub enum Task<'a> {
    /// Attach to the sampler that runs, or start one.
    Watch,
    Run,
    Attach,
    Stop,
    /// Send a file, from where `files` has come to.
    Read {
        files: &'a Files,
        follow: bool,
    },
}

fn words(words: &[String]) -> String {
    words.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" ")
}

pub fn script(task: Task<'_>, target: &Target, options: &LinkOptions) -> String {
    let flag = |is_set: bool| if is_set { "yes" } else { "" }.to_owned();
    let task_name = match task {
        Task::Watch => "watch",
        Task::Run => "run",
        Task::Attach => "attach",
        Task::Stop => "stop",
        Task::Read { .. } => "read",
    };
    // Words that start with an option are the sampler's own, and have their own `--` before the command.
    let dashes = if options.remote.first().is_some_and(|word| !word.starts_with('-')) { "--" } else { "" };
    let random = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0) as u16;
    let dir = options.cd.as_deref().unwrap_or("");
    let mut settings = vec![
        ("task", task_name.to_owned()),
        ("name", options.name.clone().unwrap_or_default()),
        ("new_name", format!("ssh-{random:04x}")),
        ("budget", options.budget.map(|rate| rate.to_string()).unwrap_or_default()),
        // The node's shell starts in the home folder.
        ("dir", if dir == "~" { "" } else { dir.strip_prefix("~/").unwrap_or(dir) }.to_owned()),
        ("sudo", flag(options.sudo)),
        ("variables", words(&options.env)),
        ("words", format!("{dashes} {}", words(&options.remote))),
    ];
    if let Task::Read { files, follow } = task {
        settings.extend([
            ("path", target.path.clone().unwrap_or_default()),
            ("current", files.current.clone()),
            ("offset", files.offset.to_string()),
            ("follow", flag(follow)),
            ("read_script", include_str!("read.sh").replace('\r', "")),
        ]);
    }
    let settings: String = settings.iter().map(|(name, value)| format!("{name}={}\n", quoted(value))).collect();
    let body = include_str!("remote.sh").replace('\r', "");
    let script = format!("unset GPTUI_SCRIPT\n{settings}folders() {{ \"$1\" {FOLDERS}; }}\n{body}");
    if target.path.is_some() {
        return script;
    }
    // csh takes no command beside -l.
    let login = r#"case ${SHELL:=sh} in *csh) login=sh ;; *) login=$SHELL ;; esac"#;
    format!("export GPTUI_SCRIPT={}\n{login}\nexec \"$login\" -l -c 'exec sh -c \"$GPTUI_SCRIPT\"'\n", quoted(&script))
}
