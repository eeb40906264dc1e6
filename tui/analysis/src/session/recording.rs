//! One of several recordings, and the words and columns that tell it from the others.

use std::collections::{BTreeMap, BTreeSet};

use trace::{Facts, View};
use wire::ProcessId;

use super::clock::{Basis, Clock};
use crate::table::Column;
use crate::units::{counted, duration};

/// A recording at one moment of its loading, on the axis of its session.
#[derive(Clone)]
pub struct Recording {
    /// Which of the session's traces it is.
    pub position: usize,
    /// What its source is called.
    pub name: String,
    pub view: View,
    pub clock: Clock,
}

impl Recording {
    /// Makes a recording that has an axis to itself.
    pub fn alone(name: String, view: View) -> Self {
        Recording {
            position: 0,
            name,
            view,
            clock: Clock {
                doubt_ns: Some(0),
                ..Clock::default()
            },
        }
    }

    /// The name of its node, if it has one.
    pub fn host(&self) -> Option<&str> {
        Some(self.view.facts().header.host.as_str()).filter(|host| !host.is_empty())
    }

    /// Its rank, if it has just one. That of a recording which stores none is taken from its name.
    pub fn rank(&self) -> Option<u32> {
        Recording::rank_of(self.view.facts(), &self.name)
    }

    /// Like [`rank`](Self::rank), for a recording with these facts and this name.
    pub fn rank_of(facts: &Facts, name: &str) -> Option<u32> {
        if facts.ranks().is_empty() {
            rank_in_name(name)
        } else {
            facts.rank()
        }
    }

    /// Its name without the folders.
    pub fn short_name(&self) -> &str {
        file_name(&self.name)
    }

    /// Says in a word or two which recording it is, such as `rank 3`.
    pub fn label(&self) -> String {
        match self.rank() {
            Some(rank) => format!("rank {rank}"),
            None => self.short_name().to_owned(),
        }
    }

    /// Makes the columns that say where a row is from. `process_of` gives a row's process, by which
    /// the rows of a recording with several ranks get theirs.
    pub fn columns<Row>(
        &self,
        process_of: impl Fn(&Row) -> Option<ProcessId> + Send + Sync + 'static,
    ) -> Vec<Column<Row>> {
        let host = self.host().map(str::to_owned);
        let name = self.name.clone();
        let own_rank = self.rank();
        let processes = self.view.facts().processes.clone();
        vec![
            Column::optional_text("host", "host", move |_| Some(host.clone()?.into())),
            Column::id("rank", "rank", move |row| {
                own_rank.or_else(|| processes.get(&process_of(row)?)?.rank)
            }),
            Column::optional_text("source", "source", move |_| Some(name.clone().into()))
                .for_people_if(own_rank.is_none()),
        ]
    }
}

/// Says how far the times of recordings from several nodes can be compared.
pub fn clock_notes(recordings: &[Recording]) -> Vec<String> {
    let with_basis = |basis| {
        recordings
            .iter()
            .filter(move |own| own.clock.basis == basis)
    };
    let mut notes = Vec::new();
    if let Some(names) = name_nodes(with_basis(Basis::Collectives)) {
        let doubts = with_basis(Basis::Collectives).filter_map(|own| own.clock.doubt_ns);
        let doubt = duration(doubts.max().unwrap_or(0));
        notes.push(format!(
            "the times of {names} are matched by collectives, to within {doubt}"
        ));
    }
    if let Some(names) = name_nodes(with_basis(Basis::WallClock)) {
        notes.push(format!(
            "the times of {names} rest on the wall clock alone, which is often off by milliseconds. \
             Without collectives to match them, only the waits that stacks show are compared \
             across nodes"
        ));
    }
    if let Some(names) = name_nodes(with_basis(Basis::Unknown)) {
        notes.push(format!(
            "the times of {names} cannot be compared with those of the first recording, since one \
             of them does not say when it was made"
        ));
    }
    notes
}

/// Names the first node of some recordings, and counts the others.
fn name_nodes<'a>(recordings: impl Iterator<Item = &'a Recording> + Clone) -> Option<String> {
    let first = recordings.clone().next()?;
    let name = first.host().unwrap_or(first.short_name());
    let nodes: BTreeSet<usize> = recordings.map(|own| own.clock.node).collect();
    Some(match nodes.len() as u64 - 1 {
        0 => name.to_owned(),
        others => format!("{name} and {}", counted(others, "other node")),
    })
}

fn file_name(name: &str) -> &str {
    match name.rsplit_once('/') {
        Some((_, file_name)) if !name.contains("://") => file_name,
        _ => name,
    }
}

/// The number after the word `rank` in a file's name, as in those that the sampler chooses.
fn rank_in_name(name: &str) -> Option<u32> {
    let (before, after) = file_name(name).rsplit_once("rank")?;
    if name.contains("://") || before.ends_with(char::is_alphabetic) {
        return None;
    }
    let number = after.strip_prefix(['-', '_']).unwrap_or(after);
    let mut digits = number.split(|character: char| !character.is_ascii_digit());
    digits.next()?.parse().ok()
}

/// Puts each host's recordings together, in order of rank. Hosts are in order of their lowest rank,
/// and all else stays as the user gave it.
pub(super) fn sort(recordings: &mut [Recording]) {
    let order = |recording: &Recording| {
        let lowest = recording.view.facts().ranks().first().copied();
        let rank = lowest.or_else(|| recording.rank());
        (rank.unwrap_or(u32::MAX), recording.position)
    };
    let mut first_of_host = BTreeMap::new();
    for recording in &*recordings {
        let host = recording.host().map(str::to_owned);
        let first = first_of_host.entry(host).or_insert(order(recording));
        *first = order(recording).min(*first);
    }
    recordings.sort_by_cached_key(|recording| {
        let host = recording.host().map(str::to_owned);
        (first_of_host[&host], order(recording))
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rank_is_the_number_after_that_word_in_the_name_of_the_file() {
        for (name, rank) in [
            ("rank0.bin", Some(0)),
            ("run/trace-n1-20260314T092653Z-job7-rank12.bin", Some(12)),
            ("rank-3.pt.trace.json", Some(3)),
            ("rank4/trace.bin", None),
            ("frank2.bin", None),
            ("ranks.bin", None),
            ("tcp://rank1:7000", None),
        ] {
            assert_eq!(rank_in_name(name), rank, "{name}");
        }
    }
}
