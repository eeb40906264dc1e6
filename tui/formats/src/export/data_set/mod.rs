//! A Parquet data set: a folder for each table, with a file for each recording. `docs/fleets.md`
//! describes it.
//!
//! The columns are those of the reports, so a field that a report gains is here too.

mod chunk;
mod dictionary;
mod folder;
mod hybrid;
mod numbers;
mod row_group;
mod streams;
mod table_file;
mod tables;

use std::io;
use std::path::{Path, PathBuf};

use analysis::Analysis;
use analysis::session::Recording;
use trace::{Job, Span, Window};

use self::folder::{Draft, Entry};
use crate::Error;

/// What became of a recording.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Addition {
    Added {
        bytes: u64,
        /// The time up to which the data set had the recording already, if it had its start.
        continues_from: Option<u64>,
    },
    /// The data set has the recording already, at least from some time on.
    Known,
    Cancelled,
}

pub struct DataSet {
    folder: PathBuf,
}

impl DataSet {
    /// Prepares to add to the data set at `folder`. That is made with the first recording.
    pub fn at(folder: &Path) -> Result<Self, Error> {
        folder::check(folder).map_err(Error::Write)?;
        Ok(DataSet {
            folder: folder.to_owned(),
        })
    }

    /// Adds a window of a recording, so that no moment of it is there twice. With `replaces`, all
    /// of it that overlaps the window is taken out.
    pub fn add(
        &self,
        recording: &Recording,
        window: Window,
        replaces: bool,
        job: &Job,
    ) -> Result<Addition, Error> {
        self.try_add(recording, window, replaces, job)
            .map_err(Error::Write)
    }

    fn try_add(
        &self,
        recording: &Recording,
        mut window: Window,
        replaces: bool,
        job: &Job,
    ) -> io::Result<Addition> {
        let view = &recording.view;
        // Work without duration may start at the trace's last instant.
        let whole = Span::new(view.span().start, view.span().end + 1);
        let mut entry = Entry {
            recording: folder::name_of(view),
            span: view.within_cut(window).span().clip(whole),
        };

        let mut overlapped = folder::spans_of(&self.folder, &entry.recording)?;
        overlapped.retain(|span| !span.clip(entry.span).is_empty());
        let mut continues_from = None;
        if !replaces {
            let is_outgrown = |span: &Span| *span != entry.span && span.clip(entry.span) == *span;
            let kept = overlapped.iter().filter(|span| !is_outgrown(span));
            continues_from = kept.map(|span| span.end).max();
        }
        if let Some(from) = continues_from {
            if from >= entry.span.end {
                return Ok(Addition::Known);
            }
            window.from = Some(from);
            entry.span.start = from;
            overlapped.retain(|span| span.start >= from);
        }

        let Some(analysis) = Analysis::new(view, window, job) else {
            return Ok(Addition::Cancelled);
        };
        let mut draft = Draft::new(&self.folder, entry)?;
        tables::write(recording, &analysis, window, &mut draft, job)?;
        if job.is_cancelled() {
            return Ok(Addition::Cancelled);
        }
        Ok(Addition::Added {
            bytes: draft.publish(&overlapped)?,
            continues_from,
        })
    }
}
