//! Finds the processes that may wait for each other.

use std::cmp::Reverse;

use trace::Span;
use wire::ProcessId;

use crate::describe;
use crate::session::{Basis, Recording};

/// A process without a rank is compared from one part in this many of the busiest one's GPU work.
const FAIR_PART: u64 = 10;

/// Of one recording, up to this many processes are compared: those with the most work.
const MAX_PEERS: usize = 1024;

/// A process that does GPU work.
#[derive(Clone)]
pub struct Peer {
    pub recording: Recording,
    pub process: ProcessId,
    pub rank: Option<u32>,
    /// What it is called among the others, such as `rank 3`.
    pub label: String,
}

impl Peer {
    /// Its pid on its node.
    pub fn pid(&self) -> Option<u32> {
        self.recording.view.facts().pid(self.process)
    }
}

/// Whether two recordings may be of one job.
pub(super) fn may_be_of_one_job(a: &Recording, b: &Recording) -> bool {
    match (a.view.facts().job(), b.view.facts().job()) {
        (Some(a), Some(b)) => a == b,
        _ => true,
    }
}

/// The peers that may wait for each other, and the time of their work.
pub(super) struct Group {
    /// Those of one recording follow each other.
    pub peers: Vec<Peer>,
    pub span: Span,
}

/// Divides the processes that work in `window` into groups. Those of a group are of one job, and work
/// at the same time.
pub(super) fn groups(recordings: &[Recording], window: Span) -> Vec<Group> {
    let mut groups: Vec<Group> = Vec::new();
    for recording in recordings {
        let view = &recording.view;
        let counted = view.within_cut(window.into()).span();
        let span = view.gpu_span().unwrap_or_default().clip(counted);
        let peers = peers_in(recording, span);
        if peers.is_empty() {
            continue;
        }
        let own = groups.iter_mut().find(|group| {
            let first = &group.peers[0].recording;
            let are_placed = [first, recording]
                .iter()
                .all(|own| own.clock.basis != Basis::Unknown);
            (are_placed || first.clock.matched_with == recording.clock.matched_with)
                && may_be_of_one_job(first, recording)
                && span.falls_in(group.span)
        });
        match own {
            Some(group) => {
                group.peers.extend(peers);
                group.span = group.span.hull(span);
            }
            None => groups.push(Group { peers, span }),
        }
    }
    for group in &mut groups {
        tell_equal_labels_apart(&mut group.peers);
    }
    groups
}

/// The processes of a recording that do a fair part of its work in `span`, in order of rank.
pub(super) fn peers_in(recording: &Recording, span: Span) -> Vec<Peer> {
    if span.is_empty() {
        return Vec::new();
    }
    let facts = recording.view.facts();
    let stored_rank = |process: &ProcessId| facts.processes.get(process)?.rank;
    let mut work = recording.view.work_by_process(span);
    let most = work.values().copied().max().unwrap_or(0);
    let has_ranks = facts.ranks().len() > 1;
    work.retain(|process, count| {
        *count > most / FAIR_PART || (has_ranks && stored_rank(process).is_some())
    });

    let mut processes: Vec<ProcessId> = work.keys().copied().collect();
    processes.sort_by_key(|process| Reverse(work[process]));
    processes.truncate(MAX_PEERS);

    let mut peers = Vec::new();
    for process in processes {
        let is_alone = work.len() == 1;
        let rank = stored_rank(&process).or_else(|| recording.rank().filter(|_| is_alone));
        let label = match rank {
            Some(rank) => format!("rank {rank}"),
            None if is_alone => recording.short_name().to_owned(),
            None => describe::process(facts, process),
        };
        peers.push(Peer {
            recording: recording.clone(),
            process,
            rank,
            label,
        });
    }
    peers.sort_by_key(|peer| (peer.rank, peer.process));
    peers
}

/// Labels repeat where a launcher has given several processes one rank, or files have one name.
fn tell_equal_labels_apart(peers: &mut [Peer]) {
    let labels: Vec<String> = peers.iter().map(|peer| peer.label.clone()).collect();
    let positions: Vec<usize> = peers.iter().map(|peer| peer.recording.position).collect();
    for (peer, label) in peers.iter_mut().zip(&labels) {
        if labels.iter().filter(|other| *other == label).count() == 1 {
            continue;
        }
        let own_position = peer.recording.position;
        let in_recording = positions.iter().filter(|&&other| other == own_position);
        peer.label = if in_recording.count() == 1 {
            peer.recording.name.clone()
        } else {
            let process = describe::process(peer.recording.view.facts(), peer.process);
            format!("{process} (process {})", peer.process)
        };
    }
}
