//! The whole viewer without its terminal: data and input go in, and cells come out.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::time::Instant;

use analysis::session::Recording;
use analysis::source_files::SourceFiles;
use crossterm::event::Event;
use ratatui::buffer::Buffer;
use ratatui::layout::{Rect, Size};
use trace::Window;

use super::bars;
use super::canvas::{self, Canvas, plain};
use super::global_keys::{GlobalAction, key_name};
use super::keyboard::{self, TerminalRequest};
use super::mouse::Mouse;
use super::screens::RANKS_TITLE;
use super::state::State;
use super::tabs::Tabs;
use super::task::Message;
use super::theme::Look;

const MIN_SIZE: Size = Size::new(40, 10);

/// The viewer's screens, and the state that they share.
pub struct App {
    pub(super) state: State,
    tabs: Tabs,
    mouse: Mouse,
    look: Look,
    /// The input that arrived during a lookup. It waits, since it must act on the lookup's result.
    deferred: VecDeque<Event>,
}

impl App {
    /// Makes an app that shows the whole of some recordings. Its tasks tell `waker` when they end.
    pub(super) fn new(recordings: Vec<Recording>, look: Look, waker: Sender<Message>) -> Self {
        let mut tabs = Tabs::new();
        if recordings.len() > 1 {
            tabs.add_ranks();
            tabs.open_titled(RANKS_TITLE);
        }
        App {
            state: State::new(recordings, waker),
            tabs,
            mouse: Mouse::default(),
            look,
            deferred: VecDeque::new(),
        }
    }

    /// Makes an app for drawing one screen once. It reads no more of the trace than `window`.
    pub fn still(
        source_files: SourceFiles,
        recordings: Vec<Recording>,
        look: Look,
        window: Window,
        screen: Option<&str>,
    ) -> Self {
        let (waker, _) = mpsc::channel();
        let mut app = App::new(recordings, look, waker);
        app.state.source_files = Arc::new(source_files);
        app.state.analyse_only(window);
        if screen == Some(RANKS_TITLE) || app.has_ranks_that_meet() {
            app.tabs.add_ranks();
        }
        if let Some(screen) = screen {
            app.tabs.open_titled(screen);
        }
        app
    }

    fn has_ranks_that_meet(&self) -> bool {
        let mut comparisons = self
            .state
            .ranks()
            .into_iter()
            .flat_map(|own| &own.comparisons);
        comparisons.any(|comparison| comparison.has_meetings())
    }

    /// Takes in new data and the results of tasks. Returns whether the screen must be drawn again.
    pub(super) fn update(&mut self, newest: Vec<Recording>) -> bool {
        let changes = self.state.update(newest);
        if changes.has_other_recording {
            self.tabs.renew();
        }
        if self.has_ranks_that_meet() {
            self.tabs.add_ranks();
        }
        for screen in &mut self.tabs.screens {
            screen.update(changes, &self.state);
        }
        if changes.has_new_name_ids {
            // The lookup that this input waited for has been cancelled.
            self.deferred.clear();
        }
        while !self.state.is_looking_up()
            && let Some(event) = self.deferred.pop_front()
        {
            self.handle(event);
        }
        self.state
            .live
            .move_window(&self.state.recordings, &mut self.state.axis);
        changes.needs_redraw
    }

    /// Acts on a key or the mouse, and returns what only the terminal can do about it.
    pub(super) fn handle(&mut self, event: Event) -> Option<TerminalRequest> {
        if event.is_key_press() || event.is_mouse() {
            self.state.is_opening = false;
        }
        let was_looking_up = self.state.is_looking_up();
        let is_urgent = matches!(event, Event::Key(key) if keyboard::is_urgent(key, &self.state));
        if was_looking_up && !is_urgent {
            self.deferred.push_back(event);
            return None;
        }

        let mut request = None;
        if let Event::Key(key) = event {
            request = keyboard::press(key, &mut self.state, &mut self.tabs);
        } else if let Event::Mouse(event) = event {
            self.mouse.handle(event, &mut self.state, &mut self.tabs);
        }
        if was_looking_up && !self.state.is_looking_up() {
            // The user has cancelled the lookup, and with it what they typed ahead.
            self.deferred.clear();
        }
        if self.state.wanted_recording.is_some() {
            // The input that waits is for the new recording, and must stay in its order.
            let deferred = std::mem::take(&mut self.deferred);
            self.update(self.state.recordings.all.clone());
            self.deferred = deferred;
        }
        if let Some(topic) = self.state.wanted_topic.take() {
            self.tabs.open_topic(topic);
        }
        request
    }

    /// Whether an analysis or a lookup is running.
    pub(super) fn is_working(&self) -> bool {
        self.state.progress().is_some() || self.state.is_looking_up()
    }

    /// Lists the warnings that the screen that was last drawn shows in full.
    pub fn warnings_in_view(&self) -> &[String] {
        &self.state.warnings_in_view
    }

    /// Draws everything. Returns `false` if the deadline left cells that drawing again would fill.
    pub fn draw(&mut self, buffer: &mut Buffer, deadline: Option<Instant>) -> bool {
        let area = buffer.area;
        let mut canvas = Canvas {
            buffer,
            theme: self.look.theme,
        };
        if area.width < MIN_SIZE.width || area.height < MIN_SIZE.height {
            let text = format!(
                "gptui needs {MIN_SIZE}; {} quits",
                key_name(GlobalAction::Quit)
            );
            canvas.paragraphs(area, &[plain(text)]);
            return true;
        }

        let title = Rect { height: 1, ..area };
        let body = Rect {
            y: area.y + 1,
            height: area.height - 2,
            ..area
        };
        let footer = Rect {
            y: body.bottom(),
            height: 1,
            ..area
        };
        self.state.warnings_in_view.clear();
        let is_complete = self
            .tabs
            .current()
            .draw(&mut canvas, body, &mut self.state, deadline);
        bars::draw_trouble(&mut canvas, body, &self.state);
        bars::draw_title(&mut canvas, title, &self.state, &mut self.tabs);
        bars::draw_footer(
            &mut canvas,
            footer,
            &self.state,
            &self.tabs.current().hints(&self.state),
        );
        if let Some(overlay) = &mut self.state.overlay {
            overlay.draw(&mut canvas, area);
        }
        if self.look.ascii {
            canvas::to_ascii(buffer);
        }
        is_complete
    }
}
