//! What all screens look at and act on: the trace, the time in view, the selection and the mark.

use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use analysis::ranks::Ranks;
use analysis::session::Recording;
use analysis::source_files::SourceFiles;
use analysis::{Analysis, findings};
use trace::{Job, Selectable, Span, View, Window};
use wire::DeviceId;

use super::analyser::Analyser;
use super::axis::Axis;
use super::live::Live;
use super::opening;
use super::overlay::Overlay;
use super::recordings::{Indexer, Recordings};
use super::selection::Selection;
use super::task::{Message, Task};

/// Most lookups end within this time, so the screen is not drawn for one that is younger.
const QUICK_LOOKUP: Duration = Duration::from_millis(50);

/// A place in time that a screen can send the user to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// The event with this span is shown and selected.
    Event(Span),
    /// The gap of this device is shown and selected.
    Gap(DeviceId, Span),
    /// The span is shown, and nothing is selected.
    Moment(Span),
}

/// What one screen can send the user to another for. Thus no screen needs to know another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Topic {
    Events,
    Sensors,
}

/// Whether the view zooms to what a lookup finds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Zoom {
    Keep,
    /// It zooms in if that is too short to be seen.
    IfTooShort,
    ToFit,
}

/// What an [update](State::update) has changed.
#[derive(Clone, Copy, Default)]
pub struct Changes {
    pub needs_redraw: bool,
    /// Whether names have new ids, as after old events were forgotten.
    pub has_new_name_ids: bool,
    /// Whether the recordings have other places on the axis.
    pub has_new_axis: bool,
    /// Whether the current recording is another one, or has another place.
    pub has_other_recording: bool,
    /// Whether a lookup has selected something.
    pub has_new_selection: bool,
}

/// A search for something to select, which runs on another thread.
struct Lookup {
    /// The search, until it ends. Its error is what to tell the user.
    task: Option<Task<Result<Selection, String>>>,
    started: Instant,
    zoom: Zoom,
}

/// The span that the user has marked, which tables and findings are then about.
struct Mark {
    span: Span,
    analyser: Analyser,
}

/// The part of the viewer's state that belongs to no single screen.
pub struct State {
    pub recordings: Recordings,
    /// The view of the current recording.
    pub view: View,
    /// The index of the recording that is to become the current one.
    pub wanted_recording: Option<usize>,
    /// Where the text of the program's lines comes from.
    pub source_files: Arc<SourceFiles>,
    /// The share of the source that has been read, or 0 if its size is not known.
    pub read_share: f32,
    pub live: Live,
    pub axis: Axis,
    pub selection: Option<Selection>,
    /// The span that the mouse is being dragged over, which becomes the mark when it is let go.
    pub dragged_span: Option<Span>,
    pub overlay: Option<Overlay>,
    /// The search that is being typed.
    pub prompt: Option<String>,
    /// The last search that was entered.
    pub query: String,
    /// A message that takes the footer's place until the next key.
    pub notice: Option<String>,
    /// The topic whose screen is to be opened next.
    pub wanted_topic: Option<Topic>,
    /// Whether the viewer has yet to choose the time that it opens on. The user's first input ends
    /// this.
    pub is_opening: bool,
    /// The warnings that the screen that was last drawn shows in full.
    pub warnings_in_view: Vec<String>,
    whole: Analyser,
    indexer: Indexer,
    mark: Option<Mark>,
    lookup: Lookup,
    waker: Sender<Message>,
}

impl State {
    /// Makes the state for the whole of some recordings. Tasks tell `waker` when they end.
    pub fn new(recordings: Vec<Recording>, waker: Sender<Message>) -> Self {
        let recordings = Recordings::new(recordings);
        State {
            axis: Axis::new(recordings.span()),
            view: recordings.current().view.clone(),
            recordings,
            wanted_recording: None,
            source_files: Arc::default(),
            read_share: 0.0,
            live: Live::default(),
            selection: None,
            dragged_span: None,
            overlay: None,
            prompt: None,
            query: String::new(),
            notice: None,
            wanted_topic: None,
            is_opening: true,
            warnings_in_view: Vec::new(),
            whole: Analyser::new(Window::ALL),
            indexer: Indexer::new(),
            mark: None,
            lookup: Lookup {
                task: None,
                started: Instant::now(),
                zoom: Zoom::Keep,
            },
            waker,
        }
    }

    /// Shows a window, and marks it.
    pub fn open_on(&mut self, window: Window) {
        let span = window.span().clip(self.recordings.span());
        self.is_opening = false;
        self.axis.show(span);
        self.set_mark(Some(span));
    }

    /// Shows a window, and analyses it on this thread in place of the whole trace.
    pub fn analyse_only(&mut self, window: Window) {
        self.axis.show(window.span().clip(self.recordings.span()));
        self.whole = Analyser::at_once(&self.recordings, window);
        if window == Window::ALL {
            self.open();
        }
    }

    /// Shows what a snapshot was taken for, or else the GPU's work once that is analysed. Returns
    /// whether the view has moved.
    fn open(&mut self) -> bool {
        if let Some(span) = findings::opening_span(self.view.facts()) {
            self.is_opening = false;
            self.axis.fit(span);
            return true;
        }
        let analysis = self.whole.analysis.as_ref();
        let Some(analysis) = analysis.filter(|_| self.whole.progress().is_none()) else {
            return false;
        };
        self.is_opening = false;
        // Someone who has watched a recording grow expects to see all of it at its end.
        let span = opening::working_span(&self.recordings, analysis);
        let Some(span) = span.filter(|_| !self.live.is_live()) else {
            return false;
        };
        self.axis.show(span);
        true
    }

    /// Takes in the newest data, unless the viewer is paused, and the results of ended tasks.
    pub fn update(&mut self, newest: Vec<Recording>) -> Changes {
        let mut changes = Changes {
            needs_redraw: self.live.poll(&newest),
            ..Changes::default()
        };
        self.take_recordings(newest, &mut changes);
        self.live
            .yield_to_user(&self.recordings, &mut self.axis, self.selection.is_some());
        self.axis.set_bounds(self.recordings.span());
        if changes.has_new_name_ids {
            self.cancel_lookup();
            self.find_selection_again();
        }

        changes.needs_redraw |= self.whole.update(&self.recordings, &self.waker);
        if self.is_opening && self.recordings.are_finished() && !self.recordings.are_moving {
            changes.needs_redraw |= self.open();
        }
        changes.needs_redraw |= self.indexer.update(&self.recordings, &self.waker);
        if let Some(mark) = &mut self.mark {
            changes.needs_redraw |= mark.analyser.update(&self.recordings, &self.waker);
        }
        if let Some(result) = Task::take_result(&mut self.lookup.task) {
            changes.needs_redraw = true;
            changes.has_new_selection = result.is_ok();
            match result {
                Ok(selection) => self.select(selection),
                Err(notice) => self.notice = Some(notice),
            }
        }
        changes
    }

    /// Takes the newest data unless the viewer is paused, and changes the current recording if that is
    /// wanted.
    fn take_recordings(&mut self, newest: Vec<Recording>, changes: &mut Changes) {
        let old_version = self.recordings.version();
        let old_name = self.recordings.current().name.clone();
        if let Some(index) = self.wanted_recording.take() {
            self.recordings.index = index;
        }
        if !self.live.is_paused() {
            self.recordings.replace(newest);
        }

        let version = self.recordings.version();
        let current = self.recordings.current();
        changes.has_new_axis = !version.has_axis_of(&old_version);
        changes.has_other_recording = changes.has_new_axis || current.name != old_name;
        changes.has_new_name_ids = !current.view.shares_names_with(&self.view);
        changes.needs_redraw |= version != old_version || changes.has_other_recording;
        self.view = current.view.clone();
        if changes.has_other_recording {
            self.selection = None;
            self.whole.start_again(&version);
            if let Some(mark) = &mut self.mark {
                mark.analyser.start_again(&version);
            }
        }
    }

    /// Asks for the recording that is `distance` further on, going round the ends.
    pub fn turn_recording(&mut self, distance: isize) {
        if !self.recordings.are_several() {
            self.notice =
                Some("there is only one recording; name several to see them together".into());
            return;
        }
        let count = self.recordings.all.len() as isize;
        let index = (self.recordings.index as isize + distance).rem_euclid(count);
        self.wanted_recording = Some(index as usize);
    }

    /// Finds the selected event among names with new ids. It may have been forgotten.
    fn find_selection_again(&mut self) {
        if let Some(Selection {
            subject: Selectable::Event(_, old),
            ..
        }) = &self.selection
        {
            let found = self.view.event_like(old);
            self.selection = found.map(|subject| {
                Selection::new(&self.view, &self.source_files, subject, &Job::default())
            });
        }
    }

    fn select(&mut self, selection: Selection) {
        if self.lookup.zoom == Zoom::ToFit {
            self.axis.fit(selection.span());
        }
        self.axis
            .reveal(selection.span(), self.lookup.zoom == Zoom::IfTooShort);
        self.selection = Some(selection);
    }

    /// Gives the analysis of the marked span, or else of the whole trace, once it is worked out.
    pub fn analysis(&self) -> Option<&Arc<Analysis>> {
        match &self.mark {
            Some(mark) => mark.analyser.analysis.as_ref(),
            None => self.whole_analysis(),
        }
    }

    /// Gives the comparison of the ranks in the marked span, or else in all, once it is worked out.
    pub fn ranks(&self) -> Option<&Arc<Ranks>> {
        match &self.mark {
            Some(mark) => mark.analyser.ranks(),
            None => self.whole_ranks(),
        }
    }

    /// Gives the comparison of the ranks in the whole of their traces, once it is worked out.
    pub fn whole_ranks(&self) -> Option<&Arc<Ranks>> {
        self.whole.ranks()
    }

    /// Gives the analysis of the whole trace, once it is worked out.
    pub fn whole_analysis(&self) -> Option<&Arc<Analysis>> {
        self.whole.analysis.as_ref()
    }

    /// Says how far a running analysis has come, from 0 to 1, if there is one.
    pub fn progress(&self) -> Option<f64> {
        self.indexer
            .progress()
            .or_else(|| self.whole.progress())
            .or_else(|| self.mark.as_ref()?.analyser.progress())
    }

    /// Gives the marked span.
    pub fn mark(&self) -> Option<Span> {
        self.mark.as_ref().map(|mark| mark.span)
    }

    /// Marks a span. `None` or an empty span drops the mark.
    pub fn set_mark(&mut self, span: Option<Span>) {
        let span = span.filter(|span| !span.is_empty());
        self.mark = span.map(|span| Mark {
            span,
            analyser: Analyser::new(span.into()),
        });
    }

    /// Drops the mark, or else marks the time that the screens with an axis have in view.
    pub fn toggle_mark_of_view(&mut self) {
        let is_wanted = self.mark.is_none() && !self.axis.shows_all();
        self.set_mark(is_wanted.then_some(self.axis.window));
    }

    /// Starts to look for something to select. If `find` finds nothing, the user gets `notice`.
    pub fn look_up(
        &mut self,
        notice: &str,
        zoom: Zoom,
        find: impl FnOnce(&View, &Job) -> Option<Selectable> + Send + 'static,
    ) {
        self.look_up_selection(notice, zoom, move |view, files, job| {
            Some(Selection::new(view, files, find(view, job)?, job))
        });
    }

    /// Like [`look_up`](Self::look_up), where `find` also explains what it has found.
    pub fn look_up_selection(
        &mut self,
        notice: &str,
        zoom: Zoom,
        find: impl FnOnce(&View, &SourceFiles, &Job) -> Option<Selection> + Send + 'static,
    ) {
        let view = self.view.clone();
        let files = self.source_files.clone();
        let notice = notice.to_owned();
        let task = Task::start(Job::default(), &self.waker, move |job| {
            find(&view, &files, job).ok_or(notice)
        });
        self.lookup = Lookup {
            task: Some(task),
            started: Instant::now(),
            zoom,
        };
    }

    /// Whether a lookup is running.
    pub fn is_looking_up(&self) -> bool {
        self.lookup.task.is_some()
    }

    /// Whether a lookup will most likely move the view before a redraw could be seen.
    pub fn is_about_to_move(&self) -> bool {
        self.is_looking_up() && self.lookup.started.elapsed() < QUICK_LOOKUP
    }

    /// Stops the running lookup, if there is one.
    pub fn cancel_lookup(&mut self) {
        self.lookup.task = None;
    }

    /// Shows a target on the screen that has the events.
    pub fn jump(&mut self, target: Target) {
        self.wanted_topic = Some(Topic::Events);
        self.selection = None;
        let (Target::Event(span) | Target::Gap(_, span) | Target::Moment(span)) = target;
        self.axis.fit(span);
        match target {
            Target::Event(_) => self.look_up("", Zoom::Keep, move |view, _| view.event_at(span)),
            Target::Gap(device, _) => self.look_up("", Zoom::Keep, move |_, _| {
                Some(Selectable::Gap(device, span))
            }),
            Target::Moment(_) => {}
        }
    }

    /// Gives the notice for a search that has found nothing.
    pub fn no_match_notice(&self) -> String {
        format!("nothing here is named like \"{}\"", self.query)
    }

    /// Pauses a growing trace that is being followed, or else follows its newest time again.
    pub fn toggle_pause(&mut self) {
        if self.recordings.are_finished() {
            self.notice = Some("nothing more is coming, so there is nothing to pause".into());
        } else if self.live.is_paused() || !self.axis.is_following() {
            self.live.arrived_while_paused = None;
            self.selection = None;
            self.axis.follow_newest();
        } else {
            self.live.arrived_while_paused = Some(self.recordings.span().end);
            self.axis.stop_following();
        }
    }
}
