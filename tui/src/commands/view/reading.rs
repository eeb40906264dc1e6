//! Follows the reading of the viewer's sources, and keeps their recordings on one axis.

use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use analysis::ranks;
use analysis::session::{Basis, NamedTrace, Recording, Session};
use anyhow::{Result, ensure};
use formats::Progress;
use trace::{Job, Trace};

use super::disk_errors::DiskErrors;
use crate::loading;
use crate::source::{self, Source};
use crate::ui::SourceStatus;

/// While sources are live, clocks that could not be matched are tried again after this long.
const MATCHING_PERIOD: Duration = Duration::from_secs(5);

/// A trace, and the thread that reads a source into it.
pub struct Reader {
    pub source: Source,
    pub trace: Trace,
    /// The thread, until it has ended.
    pub thread: Option<JoinHandle<Result<()>>>,
    pub progress: Progress,
    pub disk_errors: DiskErrors,
}

/// All sources of the viewer.
pub struct Reading {
    readers: Vec<Reader>,
    /// The axis of several traces.
    placing: Option<Placing>,
    /// The warnings about files that are left out, and how many of them have been on the screen.
    pub warnings: Vec<String>,
    seen_warnings: usize,
}

impl Reading {
    /// There must be a reader.
    pub fn new(readers: Vec<Reader>) -> Self {
        Reading {
            readers,
            placing: None,
            warnings: Vec::new(),
            seen_warnings: 0,
        }
    }

    /// Whether a frame of any source has arrived.
    pub fn has_begun(&self) -> bool {
        let mut readers = self.readers.iter();
        readers.any(|reader| reader.trace.view().has_begun())
    }

    /// Returns whether a thread is still reading, or an error of one that must end the viewer.
    fn check(&mut self) -> Result<bool> {
        let mut index = 0;
        while let Some(reader) = self.readers.get_mut(index) {
            if let Some(thread) = reader.thread.take_if(|thread| thread.is_finished())
                && let Err(error) = source::finish(thread)
                && let Err(error) = reader.disk_errors.note_read(error, &reader.trace.view())
            {
                self.warnings
                    .push(loading::leave_out(&reader.source, error)?);
                self.readers.remove(index);
            } else {
                index += 1;
            }
        }
        ensure!(!self.readers.is_empty(), loading::NO_TRACE);
        Ok(self.readers.iter().any(|reader| reader.thread.is_some()))
    }

    /// Says how the reading stands now, without a notice.
    pub fn status(&mut self) -> Result<SourceStatus> {
        // The views are taken second, so that they are complete if the readers have ended.
        let is_reading = self.check()?;
        let (recordings, is_matching) = match &self.readers[..] {
            [only] => {
                let recording = Recording::alone(only.source.name(), only.trace.view());
                (vec![recording], false)
            }
            readers => {
                let headers = Placing::headers_of(readers);
                self.placing.take_if(|placing| placing.headers != headers);
                let placing = self
                    .placing
                    .get_or_insert_with(|| Placing::new(readers, headers));
                placing.update(is_reading);
                let is_matching = !is_reading && !placing.is_final;
                (placing.session.recordings(), is_matching)
            }
        };

        let shares = self.readers.iter().map(|reader| reader.progress.fraction());
        Ok(SourceStatus {
            recordings,
            is_reading: is_reading || is_matching,
            is_matching_clocks: is_matching,
            read_share: shares.sum::<f32>() / self.readers.len() as f32,
            notice: None,
        })
    }

    /// Gives the newest failure or warning, once.
    pub fn take_notice(&mut self) -> Option<String> {
        if self.seen_warnings < self.warnings.len() {
            self.seen_warnings = self.warnings.len();
            return self.warnings.last().cloned();
        }
        let mut readers = self.readers.iter();
        readers.find_map(|reader| reader.disk_errors.take_unseen())
    }
}

/// The places of several traces on their axis, which get better as more is known.
struct Placing {
    /// The wall clock in each trace's header. A header that arrives later moves the axis.
    headers: Vec<u64>,
    /// The places that the headers give.
    by_headers: Session,
    /// The best places so far.
    session: Session,
    matching: Option<Matching>,
    next_try: Instant,
    /// Whether the places rest on the whole traces.
    is_final: bool,
}

/// A thread that matches the nodes' clocks.
struct Matching {
    thread: JoinHandle<Option<Session>>,
    has_whole_traces: bool,
}

impl Placing {
    fn headers_of(readers: &[Reader]) -> Vec<u64> {
        let views = readers.iter().map(|reader| reader.trace.view());
        views.map(|view| view.facts().header.wall_ns).collect()
    }

    fn new(readers: &[Reader], headers: Vec<u64>) -> Self {
        let traces = readers.iter().map(|reader| NamedTrace {
            name: reader.source.name(),
            trace: reader.trace.clone(),
        });
        let session = Session::new(traces.collect());
        Placing {
            headers,
            by_headers: session.clone(),
            session,
            matching: None,
            next_try: Instant::now() + MATCHING_PERIOD,
            is_final: false,
        }
    }

    /// Takes the result of a matching, and starts the next if that is due.
    fn update(&mut self, is_reading: bool) {
        if let Some(matching) = self.matching.take_if(|own| own.thread.is_finished()) {
            if let Ok(Some(session)) = matching.thread.join() {
                self.session = session;
            }
            self.is_final = matching.has_whole_traces;
            self.next_try = Instant::now() + MATCHING_PERIOD;
        }
        if self.is_final || self.matching.is_some() {
            return;
        }

        let clocks: Vec<_> = self
            .session
            .recordings()
            .iter()
            .map(|own| own.clock)
            .collect();
        if clocks.iter().all(|clock| clock.node == 0) {
            self.is_final = !is_reading;
            return;
        }
        let lacks_match = clocks
            .iter()
            .any(|clock| matches!(clock.basis, Basis::WallClock | Basis::Unknown));
        if !is_reading || (lacks_match && Instant::now() >= self.next_try) {
            let session = self.by_headers.clone();
            self.matching = Some(Matching {
                thread: thread::spawn(move || ranks::align(&session, &Job::default())),
                has_whole_traces: !is_reading,
            });
        }
    }
}
