//! Tells which GPU a row is of. Each time that nvidia-smi polls, it prints one row for each.

use rustc_hash::FxHashMap;
use wire::DeviceId;

use super::row::Row;
use crate::{Error, limits};

/// The rows of one poll are closer together than this.
const MAX_NS_WITHIN_POLL: u64 = 250_000_000;

/// The pauses between polls must be this many times as long as those within one, to show.
const MIN_PAUSE_RATIO: u64 = 4;

/// This many GPUs can be found from times alone.
const MAX_UNNAMED_GPUS: usize = 16;

/// This many rows hold two pauses between polls.
const ROWS_TO_DECIDE: usize = 2 * MAX_UNNAMED_GPUS + 1;

pub enum Gpus {
    /// The rows name their GPUs. Those without an index are numbered in order of appearance.
    Named(FxHashMap<String, DeviceId>),
    /// The rows take turns.
    InTurn(Turns),
}

pub struct Turns {
    pub count: usize,
    /// A pause of this length begins a poll.
    poll_pause_ns: u64,
    /// Whose turn is next. After a broken line that is not known until the next poll.
    next: Option<usize>,
    last_ns: Option<u64>,
}

impl Gpus {
    /// Decides from a log's first rows, or returns `None` while more are needed. `is_all` says that
    /// no more will come.
    pub fn choose(rows: &[Row], is_all: bool) -> Option<Self> {
        let first = rows.first()?;
        if first.index.is_some() || first.identity.is_some() {
            return Some(Gpus::Named(FxHashMap::default()));
        }
        let times: Vec<u64> = rows.iter().map_while(Row::wall_ns).collect();
        let pauses: Vec<u64> = times
            .windows(2)
            .map(|pair| pair[1].abs_diff(pair[0]))
            .collect();
        let is_alone = pauses
            .first()
            .is_some_and(|&pause| pause >= MAX_NS_WITHIN_POLL);
        if times.is_empty() || is_alone {
            return Some(Gpus::InTurn(Turns::new(1, 0)));
        }
        if !is_all && rows.len() < ROWS_TO_DECIDE {
            return None;
        }
        let turns = Turns::fitting(&pauses).unwrap_or(Turns::new(1, 0));
        Some(Gpus::InTurn(turns))
    }

    /// The GPU of the next row, if that can be told.
    pub fn of(&mut self, row: &Row) -> Result<Option<DeviceId>, Error> {
        let known = match self {
            Gpus::InTurn(turns) => return Ok(turns.take(row)),
            Gpus::Named(known) => known,
        };
        if let Some(index) = row.index {
            return Ok(Some(index));
        }
        if known.len() == limits::GPUS {
            return Err(Error::limit("the number of GPUs", limits::GPUS));
        }
        let next = DeviceId(known.len() as u16);
        let identity = row.identity.clone().unwrap_or_default();
        Ok(Some(*known.entry(identity).or_insert(next)))
    }
}

impl Turns {
    fn new(count: usize, poll_pause_ns: u64) -> Self {
        Turns {
            count,
            poll_pause_ns,
            next: Some(0),
            last_ns: None,
        }
    }

    /// The turns of several GPUs, if long pauses split the rows into polls mostly of one size.
    fn fitting(pauses: &[u64]) -> Option<Self> {
        let mut sorted = pauses.to_vec();
        sorted.sort_unstable();
        // The longest pause may be one in which the logging stopped.
        let poll_pause_ns = sorted.iter().nth_back(1)? / 2;
        let (within, between) = sorted.split_at(sorted.partition_point(|&ns| ns < poll_pause_ns));
        if between.first()? / MIN_PAUSE_RATIO <= *within.last()? {
            return None;
        }
        let polls = pauses.split(|&pause| pause >= poll_pause_ns);
        let mut sizes: Vec<usize> = polls.map(|pauses| pauses.len() + 1).collect();
        let count = *sizes.iter().max()?;
        // The last poll may have more rows to come.
        sizes.pop();
        let whole_polls = sizes.iter().filter(|&&size| size == count).count();
        (2 * whole_polls > sizes.len()).then(|| Turns::new(count, poll_pause_ns))
    }

    fn take(&mut self, row: &Row) -> Option<DeviceId> {
        if row.follows_broken_line && self.count > 1 {
            self.next = None;
        }
        let time_ns = row.wall_ns();
        if let (Some(last), Some(now)) = (self.last_ns, time_ns)
            && now.abs_diff(last) >= self.poll_pause_ns
        {
            self.next = Some(0);
        }
        self.last_ns = time_ns;
        let turn = self.next?;
        self.next = Some((turn + 1) % self.count);
        Some(DeviceId(turn as u16))
    }
}
