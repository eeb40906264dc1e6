//! The viewer's state, and what changes it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use crossterm::event::Event;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use trace::{Direction, Job, Selectable, Span, View, Window};

use super::canvas::{self, Canvas};
use super::lists::{self, List, Target};
use super::live::{self, Live};
use super::node::Node;
use super::overlay::Overlay;
use super::scope::Scope;
use super::task::Task;
use super::timeline::{Axis, Scene, Selection, Timeline};
use super::{Look, Message, chrome, keys, mouse};
use crate::analysis::Analysis;

const SMALLEST: (u16, u16) = (40, 10);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Screen {
    #[default]
    Timeline,
    Kernels,
    Gaps,
    Ranges,
    Node,
}

impl Screen {
    pub const ALL: [Screen; 5] = [Screen::Timeline, Screen::Kernels, Screen::Gaps, Screen::Ranges, Screen::Node];
}

/// What input asks of the terminal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Quit,
    Suspend,
    Redraw,
}

/// A search for something to select.
struct Seek {
    /// Gives what to say if there is none.
    task: Option<Task<Result<Selection, String>>>,
    started: Instant,
    /// Whether to zoom in until what is found can be seen.
    magnify: bool,
}

pub struct App {
    pub view: View,
    pub screen: Screen,
    pub(super) source: String,
    /// How much of the source has been read, or 0 if its size is not known.
    pub(super) read_share: f32,
    pub(super) live: Live,
    pub(super) look: Look,
    pub(super) axis: Axis,
    pub(super) timeline: Timeline,
    pub(super) node: Node,
    /// Kernels, gaps and ranges.
    pub(super) lists: [List; 3],
    pub(super) overlay: Option<Overlay>,
    /// The search being typed.
    pub(super) prompt: Option<String>,
    pub(super) query: String,
    /// Shown until the next key.
    pub(super) notice: Option<String>,
    /// Where the mouse button went down, and whether it has moved since.
    pub(super) drag: Option<mouse::Drag>,
    /// Where each screen's name was drawn.
    pub(super) tabs: Vec<Rect>,
    whole: Scope,
    marked: Option<(Span, Scope)>,
    /// Until the trace has been read, unless the user has gone somewhere first.
    awaits_trigger: bool,
    seek: Seek,
    /// Input that arrived during a seek, whose result it must see.
    deferred: VecDeque<Event>,
    waker: Sender<Message>,
}

impl App {
    pub fn new(source: String, view: View, look: Look, waker: Sender<Message>) -> Self {
        App {
            axis: Axis::new(view.span()),
            view,
            screen: Screen::Timeline,
            source,
            read_share: 0.0,
            live: Live::default(),
            look,
            timeline: Timeline::default(),
            node: Node::default(),
            lists: lists::all(),
            overlay: None,
            prompt: None,
            query: String::new(),
            notice: None,
            drag: None,
            tabs: Vec::new(),
            whole: Scope::new(Window::ALL),
            marked: None,
            awaits_trigger: true,
            seek: Seek { task: None, started: Instant::now(), magnify: false },
            deferred: VecDeque::new(),
            waker,
        }
    }

    /// Shows a window, and marks it.
    pub fn open_on(&mut self, window: Window) {
        let span = window.span().clip(self.view.span());
        self.awaits_trigger = false;
        self.axis.show(span);
        self.set_mark(Some(span));
    }

    /// A snapshot opens at its trigger. Returns whether this is one.
    fn go_to_trigger(&mut self) -> bool {
        crate::findings::opening_span(self.view.facts()).map(|span| self.axis.frame(span)).is_some()
    }

    /// An app for drawing once, which reads no more than the window.
    pub fn still(source: String, view: View, look: Look, window: Window) -> Self {
        let mut app = App::new(source, view, look, std::sync::mpsc::channel().0);
        app.axis.show(window.span().clip(app.view.span()));
        if window == Window::ALL {
            app.go_to_trigger();
        }
        app.whole.analysis = Analysis::for_screens(&app.view, window, &Job::painting()).map(Arc::new);
        app
    }

    /// Takes in new data and finished tasks. True if the screen should be drawn again.
    pub fn update(&mut self, view: View) -> bool {
        let mut changed = view.revision() != self.view.revision();
        if !view.shares_names_with(&self.view) {
            self.stop_seeking();
            self.timeline.carry_over(&view);
        }
        self.view = view;
        self.axis.set_bounds(self.view.span());
        if self.awaits_trigger && self.view.is_finished() {
            self.awaits_trigger = false;
            changed |= self.go_to_trigger();
        }
        changed |= self.whole.update(&self.view, &self.waker);
        changed |= self.marked.as_mut().is_some_and(|(_, scope)| scope.update(&self.view, &self.waker));
        if let Some(found) = Task::harvest(&mut self.seek.task) {
            match found {
                Ok(selection) => self.select(selection),
                Err(why) => self.notice = Some(why),
            }
            changed = true;
        }
        while let Some(event) = self.seek.task.is_none().then(|| self.deferred.pop_front()).flatten() {
            self.handle(event);
        }
        changed
    }

    pub fn handle(&mut self, event: Event) -> Option<Action> {
        self.awaits_trigger &= !event.is_key_press();
        match event {
            Event::Key(key) if keys::is_urgent(key, self.prompt.is_some()) || self.seek.task.is_none() => {
                return keys::press(self, key);
            }
            Event::Mouse(action) if self.seek.task.is_none() => mouse::act(self, action),
            _ => self.deferred.extend(self.seek.task.is_some().then_some(event)),
        }
        None
    }

    pub fn is_working(&self) -> bool {
        self.progress().is_some() || self.seek.task.is_some()
    }

    /// Whether a frame drawn now would most likely be replaced at once.
    pub fn is_about_to_move(&self) -> bool {
        self.seek.task.is_some() && self.seek.started.elapsed() < Duration::from_millis(50)
    }

    pub(super) fn progress(&self) -> Option<f64> {
        self.whole.progress().or_else(|| self.marked.as_ref()?.1.progress())
    }

    /// Of the marked span, or else of all.
    pub(super) fn analysis(&self) -> Option<&Arc<Analysis>> {
        self.marked.as_ref().map_or(&self.whole, |(_, scope)| scope).analysis.as_ref()
    }

    pub(super) fn mark(&self) -> Option<Span> {
        self.marked.as_ref().map(|&(span, _)| span)
    }

    pub(super) fn set_mark(&mut self, span: Option<Span>) {
        self.marked = span.filter(|span| !span.is_empty()).map(|span| (span, Scope::new(span.into())));
    }

    /// The table of the present screen, up to date.
    pub(super) fn list(&mut self) -> Option<&mut List> {
        let analysis = self.analysis().cloned();
        let list = self.lists.get_mut((self.screen as usize).checked_sub(1)?)?;
        list.fill(analysis);
        Some(list)
    }

    /// Selects what `find` finds, or says `otherwise`.
    pub(super) fn seek(
        &mut self,
        otherwise: &str,
        magnify: bool,
        find: impl FnOnce(&View, &Job) -> Option<Selectable> + Send + 'static,
    ) {
        let (view, otherwise) = (self.view.clone(), otherwise.to_owned());
        let work = move |job: &Job| find(&view, job).map(|spot| Selection::new(&view, spot, job)).ok_or(otherwise);
        self.seek =
            Seek { task: Some(Task::start(Job::default(), &self.waker, work)), started: Instant::now(), magnify };
    }

    pub(super) fn is_seeking(&self) -> bool {
        self.seek.task.is_some()
    }

    pub(super) fn stop_seeking(&mut self) {
        self.seek.task = None;
        self.deferred.clear();
    }

    fn select(&mut self, selection: Selection) {
        self.axis.reveal(selection.spot.span(), self.seek.magnify);
        self.timeline.select(&self.view, selection);
    }

    pub(super) fn jump(&mut self, target: Target) {
        self.screen = Screen::Timeline;
        self.timeline.selection = None;
        let (Target::Event(span) | Target::Gap(_, span) | Target::Moment(span)) = target;
        self.axis.frame(span);
        match target {
            Target::Event(_) => self.seek("", false, move |view, _| view.event_at(span)),
            Target::Gap(device, _) => self.seek("", false, move |_, _| Some(Selectable::Gap(device, span))),
            Target::Moment(_) => {}
        }
    }

    /// The selection if it is in view, or else an instant at `otherwise`.
    fn origin(&self, otherwise: u64) -> Selectable {
        let selected = self.timeline.selection.as_ref().map(|selection| &selection.spot);
        let in_view = selected.filter(|spot| spot.span().falls_in(self.axis.window));
        in_view.cloned().unwrap_or(Selectable::Gap(wire::DeviceId(0), Span::new(otherwise, otherwise)))
    }

    /// Selects the next thing on the present row.
    pub(super) fn step(&mut self, direction: Direction) {
        let Some(lane) = self.timeline.lane() else { return };
        let from = self.origin(self.axis.window.middle());
        self.seek("nothing further on this row", true, move |view, job| view.neighbour(lane, &from, direction, job));
    }

    pub(super) fn search(&mut self, direction: Direction) {
        let (query, window) = (self.query.clone(), self.axis.window);
        let missing = format!("nothing here is named like \"{query}\"");
        if query.is_empty() {
            self.notice = Some("type / and part of a name first".into());
        } else if let Some(list) = self.list() {
            self.notice = (!list.search(&query, direction)).then_some(missing);
        } else if self.screen == Screen::Node {
            self.notice = (!self.node.search(&self.view, &query, direction)).then_some(missing);
        } else {
            let (edge, far_end) =
                if direction == Direction::Later { (window.start, 0) } else { (window.end, self.view.span().end + 1) };
            let origins = [self.origin(edge), Selectable::Gap(wire::DeviceId(0), Span::new(far_end, far_end))];
            self.seek(&missing, true, move |view, job| {
                origins.iter().find_map(|from| view.search(&query, from, direction, job))
            });
        }
    }

    /// False if the deadline left cells pending that drawing again would fill.
    pub fn draw(&mut self, buffer: &mut Buffer, deadline: Option<Instant>) -> bool {
        let (area, mut canvas) = (buffer.area, Canvas { buffer, theme: self.look.theme });
        if area.width < SMALLEST.0 || area.height < SMALLEST.1 {
            let text = format!("gptui needs {}x{}; q quits", SMALLEST.0, SMALLEST.1);
            canvas.paragraphs(area, &[(text, Default::default())]);
            return true;
        }
        let body = Rect { y: area.y + 1, height: area.height - 2, ..area };
        let (analysis, mark) = (self.analysis().cloned(), self.mark());
        let mark = self.drag.and_then(|drag| drag.span).or(mark);
        let scene = Scene {
            view: &self.view,
            analysis: analysis.as_deref(),
            whole: self.whole.analysis.as_deref(),
            mark,
            deadline,
        };
        let complete = match self.screen {
            Screen::Timeline => self.timeline.draw(&mut canvas, body, &mut self.axis, scene),
            Screen::Node => self.node.draw(&mut canvas, body, &mut self.axis, scene),
            _ => self.list().map(|list| list.draw(&mut canvas, body)).is_some(),
        };
        live::draw_trouble(self, &mut canvas, body);
        chrome::draw(self, &mut canvas, area);
        if let Some(overlay) = &mut self.overlay {
            overlay.draw(&mut canvas, area);
        }
        if self.look.ascii {
            canvas::to_ascii(buffer);
        }
        complete
    }
}
