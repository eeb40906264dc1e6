//! Connects the app to the terminal and to the source of the trace.

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use analysis::session::Recording;
use analysis::source_files::SourceFiles;
use anyhow::{Context, Result};
use crossterm::event::Event;
use trace::{View, Window};

use super::app::App;
use super::keyboard::TerminalRequest;
use super::live::{Live, NamedHandle};
use super::task::Message;
use super::terminal::Terminal;
use super::theme::Look;
use crate::links::console;

/// A trace that is loading or growing is looked at this often. Nothing is polled once the trace is
/// finished and indexed.
const POLL_PERIOD: Duration = Duration::from_millis(100);

/// Cells that need longer than this are left pending until the next redraw, which follows at once.
const REDRAW_TIMEOUT: Duration = Duration::from_millis(40);

/// A redraw that would only show progress waits this many times as long as the last one took.
const PROGRESS_PAUSE_FACTOR: u32 = 30;

/// All that the viewer needs to be told when it starts.
pub struct Settings {
    pub source_files: SourceFiles,
    pub look: Look,
    /// The window to show and to mark at first.
    pub window: Option<Window>,
    /// Whether a serial console has started the viewer, and takes the terminal back when it ends.
    pub is_on_console: bool,
}

/// How the reading of the source stands at one moment.
pub struct SourceStatus {
    /// All that has been read.
    pub recordings: Vec<Recording>,
    pub is_reading: bool,
    /// Whether all has been read, and only the recordings' places on the axis are still to come.
    pub is_matching_clocks: bool,
    /// The share of the source that has been read, or 0 if its size is not known.
    pub read_share: f32,
    /// A message that the user has not seen yet.
    pub notice: Option<String>,
}

/// Takes over the terminal and shows sources until the user quits or `poll_source` fails.
/// `recordings` are what has been read so far. `on_analysed` gets the first finished trace of which
/// all has been analysed.
pub fn run(
    settings: Settings,
    recordings: Vec<Recording>,
    handles: &[NamedHandle],
    mut poll_source: impl FnMut() -> Result<SourceStatus>,
    on_analysed: impl FnOnce(View),
) -> Result<ExitCode> {
    let (sender, messages) = mpsc::channel();
    let mut app = App::new(recordings, settings.look, sender.clone());
    app.state.source_files = Arc::new(settings.source_files);
    app.state.live = Live::new(handles.to_vec());
    if let Some(window) = settings.window {
        app.state.open_on(window);
    }
    let terminal =
        Terminal::open(&sender).context("cannot use the terminal; for text, run: gptui summary")?;
    let mut viewer = Viewer {
        app,
        terminal,
        handles,
        is_on_console: settings.is_on_console,
        needs_redraw: true,
        progress_due: Instant::now(),
    };

    let mut on_analysed = Some(on_analysed);
    loop {
        let status = poll_source()?;
        let is_reading = status.is_reading;
        viewer.update(status);
        viewer.redraw_if_needed()?;
        if let Some(analysis) = viewer.app.state.whole_analysis()
            && let Some(tell) = on_analysed.take_if(|_| analysis.view.is_finished())
        {
            tell(analysis.view.clone());
        }
        let first_message = viewer.wait(&messages, is_reading);
        // All that is waiting is handled before drawing, so a slow line never falls behind the
        // keys.
        for message in first_message.into_iter().chain(messages.try_iter()) {
            if let Some(exit_code) = viewer.handle(message)? {
                return Ok(exit_code);
            }
        }
    }
}

/// An app on a terminal.
struct Viewer<'a> {
    app: App,
    terminal: Terminal,
    handles: &'a [NamedHandle],
    is_on_console: bool,
    needs_redraw: bool,
    /// The time from which progress alone is worth a redraw.
    progress_due: Instant,
}

impl Viewer<'_> {
    fn update(&mut self, status: SourceStatus) {
        if status.notice.is_some() {
            self.app.state.notice = status.notice;
            self.needs_redraw = true;
        }
        self.app.state.read_share = status.read_share;
        self.needs_redraw |= self.app.state.recordings.are_moving != status.is_matching_clocks;
        self.app.state.recordings.are_moving = status.is_matching_clocks;
        self.needs_redraw |= self.app.update(status.recordings);
    }

    fn redraw_if_needed(&mut self) -> Result<()> {
        let was_needed = std::mem::take(&mut self.needs_redraw);
        if was_needed && !self.app.state.is_about_to_move() {
            let began = Instant::now();
            let mut buffer = self.terminal.blank_buffer();
            let is_complete = self.app.draw(&mut buffer, Some(began + REDRAW_TIMEOUT));
            self.terminal.show(buffer)?;
            self.needs_redraw = !is_complete;
            self.progress_due =
                Instant::now() + began.elapsed().min(REDRAW_TIMEOUT) * PROGRESS_PAUSE_FACTOR;
        }
        Ok(())
    }

    /// Waits for a message, but only for as long as there is nothing else to do.
    fn wait(&mut self, messages: &Receiver<Message>, is_reading: bool) -> Option<Message> {
        let view = &self.app.state.view;
        let is_settled =
            !is_reading && view.is_finished() && view.has_begun() && !self.app.is_working();
        let message = if self.needs_redraw {
            messages.try_recv().ok()
        } else if is_settled {
            messages.recv().ok()
        } else {
            messages.recv_timeout(POLL_PERIOD).ok()
        };
        self.needs_redraw |= self.app.is_working() && Instant::now() >= self.progress_due;
        message
    }

    /// Acts on a message. Returns the exit code if the viewer must end.
    fn handle(&mut self, message: Message) -> Result<Option<ExitCode>> {
        self.needs_redraw = true;
        let request = match message {
            Message::Input(Event::Resize(..)) => Some(TerminalRequest::Refresh),
            Message::Input(Event::Key(key)) if self.is_on_console && console::is_interrupt(key) => {
                return Ok(Some(console::INTERRUPTED.into()));
            }
            Message::Input(event) => self.app.handle(event),
            Message::Wake => None,
            Message::Suspend => Some(TerminalRequest::Suspend),
            Message::Quit(None) => Some(TerminalRequest::Quit),
            Message::Quit(Some(signal)) => {
                for named in self.handles {
                    named.handle.end_by_signal(signal);
                }
                Some(TerminalRequest::Quit)
            }
        };
        match request {
            Some(TerminalRequest::Quit) => return Ok(Some(ExitCode::SUCCESS)),
            // The shell knows only the console that has started the viewer, and could not resume
            // it.
            Some(TerminalRequest::Suspend) if self.is_on_console => {}
            Some(TerminalRequest::Suspend) => self.terminal.suspend()?,
            Some(TerminalRequest::Refresh) => self.terminal.refresh()?,
            None => {}
        }
        Ok(None)
    }
}
