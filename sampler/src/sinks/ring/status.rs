//! What the ring's threads and the main thread tell each other.

use std::path::PathBuf;

use printable::counted;
use wire::record::Trigger;

use super::snapshot::Snapshot;

/// How long a signal explains an abrupt end. A server takes SIGHUP as a request to reload, and runs
/// on.
const TOLD_TO_END_NS: u64 = 5_000_000_000;

/// How much earlier than the sampler a process may get a signal that is sent to their whole group.
const SIGNAL_DELAY_NS: u64 = 250_000_000;

#[derive(Default)]
pub struct RingStatus {
    /// How much of the past the ring holds.
    pub held_ns: u64,
    pub held_bytes: u64,
    /// The numbers of snapshots that were written, and that could not be.
    pub written: u64,
    pub failed: u64,
    /// The number of triggers that came within their rule's cooldown.
    pub passed_over: u64,
    pub newest_snapshot: Option<PathBuf>,
    /// The rules that have had nothing to judge.
    pub unmatched_rules: Vec<String>,
    /// Lines for the main thread to print, since writing to stderr can block.
    pub messages: Vec<String>,
    /// When the command was last told to end.
    pub told_to_end_ns: Option<u64>,
}

impl RingStatus {
    /// Whether a process that ended abruptly at this time had just been told to.
    pub fn was_told_to_end(&self, time_ns: u64) -> bool {
        let Some(told_ns) = self.told_to_end_ns else {
            return false;
        };
        (told_ns.saturating_sub(SIGNAL_DELAY_NS)..told_ns + TOLD_TO_END_NS).contains(&time_ns)
    }

    /// Tells the user, and everyone who asked for the snapshot, what became of it.
    pub fn report(&mut self, snapshot: &Snapshot, outcome: Result<PathBuf, String>) {
        let why = snapshot
            .triggers
            .first()
            .map(describe_trigger)
            .unwrap_or_default();
        match &outcome {
            Ok(path) => {
                self.written += 1;
                self.newest_snapshot = Some(path.clone());
                self.messages
                    .push(format!("wrote {} ({why})", path.display()));
            }
            Err(error) => {
                self.failed += 1;
                self.messages
                    .push(format!("a snapshot failed ({why}): {error}"));
            }
        }
        for requester in &snapshot.requesters {
            let _ = requester.send(outcome.clone());
        }
    }

    pub fn describe_snapshots(&self) -> String {
        let mut text = counted(self.written, "snapshot");
        if self.failed > 0 {
            text += &format!(", {} failed", self.failed);
        }
        if self.passed_over > 0 {
            text += &format!(
                ", {} passed over (--cooldown)",
                counted(self.passed_over, "trigger")
            );
        }
        for rule in &self.unmatched_rules {
            text += &format!("; nothing has matched the name in {rule}");
        }
        text
    }
}

fn describe_trigger(trigger: &Trigger<String>) -> String {
    let mut parts = vec![
        trigger.rule.clone(),
        trigger.subject.chars().take(200).collect(),
    ];
    if trigger.end_ns > trigger.start_ns {
        parts.push(format!(
            "{:.1} ms",
            (trigger.end_ns - trigger.start_ns) as f64 / 1e6
        ));
    }
    parts.retain(|part| !part.is_empty());
    parts.join(", ")
}
