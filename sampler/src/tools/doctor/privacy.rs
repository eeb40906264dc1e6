//! Takes out of a report whatever tells of the user, their programs or this very machine, and not
//! of its model.
//!
//! The sensors never read a serial number, so there is none to take out.

use fixture::Entry;
use regex_lite::Regex;
use secrets::{HIDDEN, Secrets};

use crate::sources::probes::permission::DRIVER_PARAMETERS;

/// How the paths start that are the same on any machine. Others can hold names of people and
/// projects.
const PUBLIC_PATHS: [&str; 6] = [
    "/usr/local/cuda",
    "/usr/lib",
    "/lib",
    "/dev/tty",
    "/sys/",
    "/proc/driver/",
];

/// A network or Bluetooth address, whole or cut short. Drivers name a device's monitor after it.
const HARDWARE_ADDRESS: &str = "(?i)([0-9a-f]{2}[:_-]){3,}[0-9a-f]{2}|(enx|wlx)[0-9a-f]{12}";

/// The names and secrets to hide.
pub struct Privacy {
    /// The names of the host and of the user.
    names: Vec<String>,
    secrets: Secrets,
    hardware_address: Regex,
}

impl Privacy {
    pub fn new(host: &str) -> Self {
        let own_host = rustix::system::uname()
            .nodename()
            .to_string_lossy()
            .into_owned();
        let mut names = Vec::new();
        for host in [host, &own_host] {
            names.push(host.to_owned());
            if let Some((short, _)) = host.split_once('.') {
                names.push(short.to_owned());
            }
        }
        names.extend(
            ["USER", "LOGNAME", "SUDO_USER"]
                .iter()
                .filter_map(|variable| std::env::var(variable).ok()),
        );
        names.retain(|name| !name.is_empty() && name != "root");

        let mut secrets = Secrets::default();
        for (name, value) in std::env::vars_os() {
            secrets.add_variable(&name.to_string_lossy(), &value.to_string_lossy());
        }
        Privacy {
            names,
            secrets,
            hardware_address: Regex::new(HARDWARE_ADDRESS).expect("the pattern is valid"),
        }
    }

    /// Cleans the result of a check, which can quote paths, variables and commands.
    pub fn message(&self, text: &str) -> String {
        // The command to run again as root holds the environment.
        let text = text.split("sudo -E").next().unwrap_or_default();
        self.free_text(&without_private_paths(&without_variables(text)))
    }

    /// Cleans a text that the maker or the owner of the machine chose.
    pub fn free_text(&self, text: &str) -> String {
        let mut text = self.without_addresses(text);
        self.secrets.hide_in(&mut text);
        for name in &self.names {
            text = without_word(&text, name);
        }
        text
    }

    pub fn without_addresses(&self, text: &str) -> String {
        self.hardware_address.replace_all(text, "xx").into_owned()
    }

    /// Cleans the contents of a file. Returns `None` if the file is not to be reported at all.
    pub fn file(&self, path: &str, entry: Entry) -> Option<Entry> {
        let Entry::Text(text) = entry else {
            return Some(entry);
        };
        let text = match path {
            "proc/sys/kernel/hostname" => return None,
            "proc/stat" => keep_lines(&text, |line| line.starts_with("cpu")),
            DRIVER_PARAMETERS => {
                keep_lines(&text, |line| line.starts_with("RmProfilingAdminOnly:"))
            }
            "etc/os-release" => {
                self.free_text(&keep_lines(&text, |line| line.starts_with("PRETTY_NAME=")))
            }
            "etc/nv_tegra_release" => self.free_text(text.lines().next().unwrap_or_default()),
            "etc/nvpmodel.conf" => self.free_text(&without_comments(&text)),
            "sys/kernel/debug/nvmap/iovmm/clients" => without_process_names(&text),
            "proc/sys/kernel/osrelease" | "sys/class/dmi/id/product_name" => self.free_text(&text),
            _ if path.ends_with("/model") => self.free_text(&text),
            // A driver wrote it. A user called `nvidia` or a host called `gpu` must not change it.
            _ => self.without_addresses(&text),
        };
        Some(Entry::Text(text))
    }
}

fn keep_lines(text: &str, is_kept: impl Fn(&str) -> bool) -> String {
    text.lines()
        .filter(|line| is_kept(line))
        .collect::<Vec<_>>()
        .join("\n")
}

fn without_comments(text: &str) -> String {
    let lines = text
        .lines()
        .map(|line| line.split('#').next().unwrap_or_default().trim());
    lines
        .filter(|line| !line.is_empty())
        .collect::<Vec<_>>()
        .join("\n")
}

/// Keeps only the pid and the size of each client in nvmap's table.
fn without_process_names(table: &str) -> String {
    let mut rows = Vec::new();
    for row in table.lines() {
        match row.split_whitespace().collect::<Vec<_>>()[..] {
            ["CLIENT", "PROCESS", "PID", "SIZE"] | ["total", _] => rows.push(row.to_owned()),
            [.., pid, size] if pid.parse::<u32>().is_ok() => {
                rows.push(format!("{HIDDEN} {HIDDEN} {pid} {size}"))
            }
            _ => {}
        }
    }
    rows.join("\n")
}

/// Hides `word` wherever it is not part of a longer word.
fn without_word(text: &str, word: &str) -> String {
    let mut result = String::new();
    let mut end_of_last = 0;
    for (start, _) in text.match_indices(word) {
        let end = start + word.len();
        if !text[..start].ends_with(char::is_alphanumeric)
            && !text[end..].starts_with(char::is_alphanumeric)
        {
            result += &text[end_of_last..start];
            result += HIDDEN;
            end_of_last = end;
        }
    }
    result + &text[end_of_last..]
}

/// Hides the value in each `NAME=value`.
fn without_variables(text: &str) -> String {
    text.split(' ')
        .map(without_value)
        .collect::<Vec<_>>()
        .join(" ")
}

fn without_value(word: &str) -> String {
    match word.split_once('=') {
        Some((name, value)) if !value.contains('/') => format!("{name}={HIDDEN}"),
        _ => word.to_owned(),
    }
}

fn is_private_path(word: &str) -> bool {
    let path = word.trim_start_matches(['(', '`', '\'', '"']);
    let is_list = path.contains(":/");
    let is_public = PUBLIC_PATHS.iter().any(|public| path.starts_with(public));
    path.contains('/') && (is_list || !is_public)
}

/// Hides everything from the first private path to the end of the last one's clause, since a path
/// can hold spaces.
fn without_private_paths(text: &str) -> String {
    let words: Vec<&str> = text.split(' ').collect();
    let Some(first) = words.iter().position(|word| is_private_path(word)) else {
        return text.to_owned();
    };
    let last = words
        .iter()
        .rposition(|word| is_private_path(word))
        .unwrap_or(first);

    let mut result = words[..first]
        .iter()
        .map(|word| format!("{word} "))
        .collect::<String>()
        + HIDDEN;
    let rest = words[last..].join(" ");
    let clause_end = ["; ", ": ", ". "]
        .iter()
        .filter_map(|mark| rest.find(mark))
        .min();
    if let Some(end) = clause_end {
        result += &rest[end..];
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    fn clean(text: &str) -> String {
        Privacy::new("robot7.lab.example").message(text)
    }

    #[test]
    fn a_message_keeps_its_meaning_and_the_paths_of_the_system() {
        for public in [
            "12.6, /usr/local/cuda-12.6/lib64/libcupti.so.12; it suits",
            "/dev/ttyTHS1 can be used",
        ] {
            assert_eq!(clean(public), public);
        }
        assert_eq!(
            clean("13.0, /home/ann/big plan/lib/libcupti.so.13; it suits"),
            "13.0, ***; it suits"
        );
        assert_eq!(clean("kept in /home/ann/big plan"), "kept in ***");
        assert_eq!(
            clean("not in /usr/lib:/home/ann or venv/lib. Install it"),
            "not in ***. Install it"
        );
        assert_eq!(
            clean("CUDA_VISIBLE_DEVICES=GPU-1234 hides all"),
            "CUDA_VISIBLE_DEVICES=*** hides all"
        );
        assert_eq!(clean("needs root; sudo -E env A=b sampler"), "needs root; ");
        assert_eq!(
            clean("robot7.lab.example, 6.8-robot7, robot77"),
            "***, 6.8-***, robot77"
        );
    }
}
