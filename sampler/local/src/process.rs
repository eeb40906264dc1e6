//! Reads what `/proc` says about a process. Linux cuts a name at 15 bytes, even inside a character,
//! so nothing here needs the text to be valid.

use std::fmt::Display;

/// The fields of `/proc/PID/stat` that are used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stat {
    pub name: String,
    /// The letter for what its main thread is doing, as `ps` shows it.
    state: char,
    pub parent: u32,
    pub group: i32,
    pub session: i32,
    /// The process group in the foreground of its terminal, or -1 if it has no terminal.
    pub foreground_group: i32,
    /// The CPU time of all its threads, in clock ticks.
    pub cpu_ticks: u64,
    /// When it started, in clock ticks since the boot.
    pub start_ticks: u64,
    virtual_bytes: u64,
    /// Its status as `waitpid` would give it, once it has begun to end.
    pub exit_status: i32,
}

impl Stat {
    /// Linux reports times to programs in hundredths of a second on every architecture that has
    /// CUDA.
    pub const TICKS_PER_SECOND: u64 = 100;

    /// Reads the fields of a process, or gives `None` if there is no such process. Unlike
    /// `getpgid`, this also works for a group outside our namespace.
    pub fn of(pid: impl Display) -> Option<Self> {
        let bytes = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
        Self::parse(&String::from_utf8_lossy(&bytes))
    }

    /// Reads the fields of this process.
    pub fn own() -> Option<Self> {
        Self::of("self")
    }

    fn parse(text: &str) -> Option<Self> {
        // The name may itself hold spaces and parentheses.
        let (_, after_pid) = text.split_once('(')?;
        let (name, rest) = after_pid.rsplit_once(") ")?;
        let fields: Vec<&str> = rest.split_whitespace().collect();
        Some(Stat {
            name: name.to_owned(),
            state: field(&fields, 3)?,
            parent: field(&fields, 4)?,
            group: field(&fields, 5)?,
            session: field(&fields, 6)?,
            foreground_group: field(&fields, 8)?,
            cpu_ticks: field::<u64>(&fields, 14)? + field::<u64>(&fields, 15)?,
            start_ticks: field(&fields, 22)?,
            virtual_bytes: field(&fields, 23)?,
            exit_status: field(&fields, 52).unwrap_or(0),
        })
    }

    /// Whether the process is stopped by a signal or by a debugger.
    pub fn is_stopped(&self) -> bool {
        matches!(self.state, 'T' | 't')
    }

    /// Whether its main thread is running, or waiting for a CPU or a disk.
    pub fn is_running(&self) -> bool {
        matches!(self.state, 'R' | 'D')
    }

    /// Whether the process has memory of its own. The kernel's threads have none, and nor has a
    /// process that has ended.
    pub fn runs_a_program(&self) -> bool {
        self.virtual_bytes > 0
    }
}

/// The field with this number in proc(5), among those after the name.
fn field<T: std::str::FromStr>(fields: &[&str], number: usize) -> Option<T> {
    fields.get(number - 3)?.parse().ok()
}
