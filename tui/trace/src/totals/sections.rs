//! Sums up the sections of a window on all cores, and keeps the sums of whole sections.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use wire::measure::Span;

use super::sums::Sums;
use super::window::Totals;
use crate::idle::pool::GapPool;
use crate::job::Job;
use crate::picture::tile::Tiles;
use crate::reader::Reader;
use crate::slice::Slice;
use crate::steps::cache::StepCache;
use crate::store::Store;
use crate::store::cache::{BySpan, Validity};
use crate::store::facts::Window;
use crate::store::plan::Plan;

/// How many of each device's longest gaps a kept section has.
pub(crate) const GAPS_KEPT: usize = 500;

/// The sums of this many parts of sections are kept, of those that have this many tiles or more.
const EDGES_KEPT: usize = 4;
const MIN_EDGE_TILES: usize = 5;

/// Sections are summed again at most this often. Each round is needed only for the devices that
/// were first met in the one before, unless the file is changed under us.
const MAX_ROUNDS: usize = 16;

/// The sums of a section, or of its part in a window.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Section {
    sums: Sums,
    validity: Validity,
}

/// The sections that have been summed up.
#[derive(Default)]
pub(crate) struct SectionCache(Mutex<Kept>);

#[derive(Default)]
struct Kept {
    whole: BySpan<Section>,
    /// The latest large parts of sections, oldest first. The steady state is asked for again and
    /// again, and its edges would cost more than all that lies between them.
    edges: VecDeque<(Span, Arc<Section>)>,
}

impl SectionCache {
    /// The sums of `span`, if they are kept and still true.
    pub fn get(&self, store: &Store, span: Span) -> Option<Arc<Section>> {
        let kept = self.0.lock();
        let edge = kept.edges.iter().rfind(|(edge, _)| *edge == span);
        let section = kept.whole.get(span).or(edge.map(|(_, section)| section));
        let section = section.cloned();
        drop(kept);
        section.filter(|section| store.is_valid(&section.validity))
    }

    /// Keeps the sums of a section of `plan`, or of a large part of one.
    pub fn insert(&self, plan: &Plan, span: Span, section: Arc<Section>) {
        let mut kept = self.0.lock();
        if plan.sections.binary_search(&span).is_ok() {
            kept.whole.insert(span, section);
        } else if plan.tiles_in(span).len() >= MIN_EDGE_TILES {
            kept.edges.push_back((span, section));
            if kept.edges.len() > EDGES_KEPT {
                kept.edges.pop_front();
            }
        }
    }

    /// The spans that may have sums, in an order in which they can be inserted.
    pub fn spans(&self, plan: &Plan) -> Vec<Span> {
        let mut spans = plan.sections.clone();
        spans.extend(self.0.lock().edges.iter().map(|&(span, _)| span));
        spans
    }
}

/// What is asked of each section.
struct Question<'a> {
    span: Span,
    keep_gaps: usize,
    /// Where the longest gaps go, if more are wanted than a section keeps.
    gap_pool: Option<Mutex<GapPool>>,
    job: &'a Job,
}

/// Sums up windows from their sections.
#[derive(Clone, Copy)]
pub(crate) struct Sections<'a> {
    pub tiles: Tiles<'a>,
    pub cache: &'a SectionCache,
    pub steps: &'a StepCache,
}

impl<'a> Sections<'a> {
    pub(super) fn reader(&self) -> Reader<'a> {
        self.tiles.slices.reader
    }

    /// The totals of the events that are in the trace, or `None` if the job was cancelled.
    pub(super) fn sum_events(&self, window: Window, keep_gaps: usize, job: &Job) -> Option<Totals> {
        let state = self.reader().state;
        let end = state.span().end;
        let mut window = state.facts.within_cut(window);
        window.from = window.from.map(|from| from.min(end + 1));
        window.to = window.to.map(|to| to.min(end + 1));

        let mut question = Question {
            span: window.span(),
            keep_gaps,
            gap_pool: None,
            job,
        };
        if keep_gaps > GAPS_KEPT {
            question.gap_pool = Some(Mutex::new(GapPool::new(keep_gaps)));
        }
        let mut sums = Sums::default();
        for section in self.sum_sections(&question, window.to.is_some())? {
            sums.merge(&section.sums, keep_gaps);
        }
        if let Some(pool) = question.gap_pool {
            for gap in pool.into_inner().finish() {
                sums.devices
                    .entry(gap.device)
                    .or_default()
                    .longest
                    .push(gap);
            }
        }

        let mut totals = Totals::new(
            window.span().clip(state.span()),
            state.turns().clone(),
            sums,
        );
        window.to = window.to.map(|to| to.min(end));
        self.close(&mut totals, window, keep_gaps);
        Some(totals)
    }

    /// Settles what is known only once the whole window has been added up.
    fn close(&self, totals: &mut Totals, window: Window, keep_gaps: usize) {
        let Reader { store, state, .. } = self.reader();
        if window.from.is_some() && window.to.is_some() {
            for device in store.last_starts().into_keys() {
                totals.devices.entry(device).or_default();
            }
        }
        totals
            .devices
            .retain(|&id, device| device.close(id, window, state.turns(), keep_gaps));

        let names = store.names.lock().table();
        totals.ranges.close(
            names,
            state.facts.processes.len().max(1) as u64,
            totals.span.end,
        );
        for device in totals.devices.values_mut() {
            device.group_ranges(&totals.ranges);
        }
    }

    /// The sums of each section that the question's span overlaps, in order.
    ///
    /// A section takes a device to have finished while no later work of it is known, and is summed
    /// again if some turns up.
    fn sum_sections(&self, question: &Question<'_>, has_end: bool) -> Option<Vec<Arc<Section>>> {
        let Reader { store, state, .. } = self.reader();
        let Question { span, job, .. } = *question;
        let plan = state.plan();
        let spans: Vec<Span> = plan
            .sections
            .iter()
            .copied()
            .filter(|own| !own.clip(span).is_empty())
            .collect();
        job.set_total(plan.tiles_in(span).len());
        self.discover_devices(span);

        let mut sections: Vec<Option<Arc<Section>>> = vec![None; spans.len()];
        for _ in 0..MAX_ROUNDS {
            let stale: Vec<usize> = (0..sections.len())
                .filter(|&index| {
                    sections[index]
                        .as_ref()
                        .is_none_or(|section| !store.is_valid(&section.validity))
                })
                .collect();
            if stale.is_empty() {
                break;
            }

            job.reset_progress();
            let fresh = job.map(&stale, |&index| self.section(spans[index], question))?;
            for (index, section) in stale.into_iter().zip(fresh) {
                sections[index] = Some(section);
            }
            if has_end {
                self.discover_work_from(span.end);
            }
            // What newer views have read may void these sections, but this view cannot do better.
            if store.state().revision != state.revision {
                break;
            }
        }
        Some(sections.into_iter().flatten().collect())
    }

    /// Unpacks the last GPU work before each end of `span`, to learn which devices there are.
    fn discover_devices(&self, span: Span) {
        let reader = self.reader();
        for time in [span.start, span.end] {
            if let Some(entry) = reader
                .state
                .blocks
                .within(Span::new(0, time))
                .rfind(|entry| entry.summary.gpu_events > 0)
            {
                reader.digest(entry);
            }
        }
    }

    /// Looks for later work of the devices that seem to have finished by `time`.
    fn discover_work_from(&self, time: u64) {
        let reader = self.reader();
        for (device, last_start) in reader.store.last_starts() {
            if last_start < time {
                reader.work_from(device, time);
            }
        }
    }

    /// The sums of the part of a section that the question is about.
    fn section(&self, whole: Span, question: &Question<'_>) -> Option<Arc<Section>> {
        let span = whole.clip(question.span);
        if question.keep_gaps != GAPS_KEPT {
            return self.sum_tiles(span, question).map(Arc::new);
        }

        if let Some(section) = self.cache.get(self.reader().store, span) {
            self.skip_tiles(span, question.job);
            return Some(section);
        }

        let section = Arc::new(self.sum_tiles(span, question)?);
        self.cache
            .insert(self.reader().state.plan(), span, section.clone());
        Some(section)
    }

    /// Does what is left of a job for a section whose sums are kept.
    fn skip_tiles(&self, span: Span, job: &Job) {
        let tiles = self.reader().state.plan().tiles_in(span);
        for &tile in tiles {
            if job.paints() && self.tiles.cached(tile).is_none() {
                self.tiles.paint(&Slice::load(self.reader(), tile));
            }
        }
        job.advance(tiles.len());
    }

    fn sum_tiles(&self, span: Span, question: &Question<'_>) -> Option<Section> {
        let Reader { store, state, .. } = self.reader();
        let Question { keep_gaps, job, .. } = *question;
        let mut section = Section::default();
        for (index, &tile) in state.plan().tiles_in(span).iter().enumerate() {
            if job.is_cancelled() {
                return None;
            }
            let slice = self.slice(tile.clip(span));
            if job.paints() && self.tiles.cached(tile).is_none() {
                // A window's lanes and series are known by its tiles, so those at its edges count too.
                if slice.span == tile {
                    self.tiles.paint(&slice);
                } else {
                    self.tiles.paint(&self.slice(tile));
                }
            }

            if slice.span == tile {
                self.steps.note(self.reader(), &slice);
            }

            let names = store.names.lock().table();
            section.sums.add(&slice, &state.facts, &names, keep_gaps);
            if let Some(pool) = &question.gap_pool {
                for device in section.sums.devices.values_mut() {
                    device.drain_longest(&mut pool.lock());
                }
            }

            // A kept slice is still true. With its old revision, changes beyond its reach would
            // void the whole section.
            let mut validity = slice.validity.clone();
            validity.revision = validity.revision.max(state.revision);
            if index == 0 {
                section.validity = validity;
            } else {
                section.validity.extend(&validity);
            }
            job.advance(1);
        }
        section.sums.compact(keep_gaps);
        Some(section)
    }

    /// The slice of `span`. A new one is not kept, since it will not be needed again.
    fn slice(&self, span: Span) -> Arc<Slice> {
        self.tiles
            .slices
            .cached(span)
            .unwrap_or_else(|| Arc::new(Slice::load(self.reader(), span)))
    }
}
