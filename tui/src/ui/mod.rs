//! The viewer. [`App`] holds its state and needs no terminal; this file connects the two.

mod app;
mod canvas;
mod chrome;
mod keys;
mod lists;
mod live;
mod mouse;
mod node;
mod overlay;
mod scope;
mod setbacks;
mod task;
mod terminal;
mod theme;
mod timeline;

use std::path::Path;
use std::process::ExitCode;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use crossterm::event::Event;
use formats::Progress;
use trace::Trace;

pub use app::{App, Screen};
pub use canvas::to_text;
pub use theme::{Look, Theme};

use crate::destination::Destination;
use crate::links::{SourceHandle, console};
use crate::source::{self, Loading, Source};
use crate::window::Bounds;
use app::Action;
use setbacks::Setbacks;
use terminal::Terminal;

/// How often a trace that is loading or growing is looked at. Nothing ticks once it is finished and indexed.
const TICK: Duration = Duration::from_millis(100);

/// Cells that need longer than this are pending until the next frame, which follows at once.
const FRAME_BUDGET: Duration = Duration::from_millis(40);

/// Only to show progress, the screen is drawn again after this many times as long as drawing took.
const PROGRESS_PAUSE: u32 = 30;

/// A source has this long to fail before the screen is taken over.
const TIMEOUT: Duration = Duration::from_millis(200);

pub enum Message {
    Input(Event),
    /// A task is over.
    Wake,
    #[cfg_attr(not(unix), allow(dead_code))]
    Suspend,
    /// With the signal that asks for it.
    Quit(Option<i32>),
}

pub fn run(source: &Source, bounds: &Bounds, look: Look, save: Option<&Path>) -> Result<ExitCode> {
    let mut copy = save.map(|path| Destination::create(path, &source.path, false)).transpose()?;
    source::survive_size_limit()?;
    let setbacks = Setbacks::default();
    let noting = setbacks.clone();
    let go_on = move |error| {
        noting.note_write(error);
        Ok(())
    };
    let writer = copy.as_ref().map(Destination::writer);
    let loading = source.open_with(SourceHandle::for_screen(), writer, |feed| feed.on_write_failure(go_on))?;
    copy.as_mut().map(Destination::publish).transpose().context("cannot write the file for --save")?;
    let Loading { trace, reader, progress, guard } = loading;
    let status = show(
        source,
        bounds,
        look,
        Watched { trace: &trace, reader, progress, handle: &guard.handle, setbacks: &setbacks },
    );
    let end = source.end_for_copy(&guard.handle, &trace.view());
    let handle = guard.handle.clone();
    drop(guard);
    if let Some((copy, path)) = copy.as_mut().zip(save).filter(|_| !setbacks.has_lost_copy()) {
        if !trace.view().facts().closed {
            copy.break_off(end)?;
        }
        crate::say(&format!("saved {} to {}", crate::units::bytes(copy.bytes()), path.display()));
    }
    let has_failed = setbacks.say_all();
    handle.die_if_signalled();
    if has_failed { status.map(|_| ExitCode::from(2)) } else { status }
}

struct Watched<'a> {
    trace: &'a Trace,
    reader: JoinHandle<Result<()>>,
    progress: Progress,
    handle: &'a SourceHandle,
    setbacks: &'a Setbacks,
}

fn show(source: &Source, bounds: &Bounds, look: Look, watched: Watched<'_>) -> Result<ExitCode> {
    let Watched { trace, reader, progress, handle, setbacks } = watched;
    let (started, has_bounds) = (Instant::now(), bounds.from.is_some() || bounds.to.is_some());
    while !reader.is_finished()
        && ((has_bounds && !handle.is_live()) || (started.elapsed() < TIMEOUT && !trace.view().has_begun()))
    {
        std::thread::sleep(Duration::from_millis(2));
    }
    let mut reader = Some(reader);
    // Returns whether it is still reading.
    let mut check_reader = || {
        let outcome = reader.take_if(|reader| reader.is_finished()).map_or(Ok(()), source::finish);
        setbacks.note_end(outcome, &trace.view()).map(|()| reader.is_some())
    };
    check_reader()?;

    let (sender, messages) = mpsc::channel();
    let mut app = App::new(source.name(), trace.view(), look.resolve(|name| std::env::var(name).ok()), sender.clone());
    app.live = live::Live::new(handle.clone());
    if has_bounds {
        app.open_on(bounds.resolve(&trace.view())?);
    }
    let mut terminal = Terminal::open(&sender).context("cannot use the terminal; for text, run: gptui summary")?;
    let (mut changed, mut progress_due) = (true, Instant::now());
    loop {
        let is_reading = check_reader()?;
        if let Some(news) = setbacks.take_news() {
            (app.notice, changed) = (Some(news), true);
        }
        app.read_share = progress.fraction();
        changed |= app.update_live(trace.view());
        if std::mem::take(&mut changed) && !app.is_about_to_move() {
            let began = Instant::now();
            terminal.draw(|buffer| changed = !app.draw(buffer, Some(began + FRAME_BUDGET)))?;
            progress_due = Instant::now() + began.elapsed().min(FRAME_BUDGET) * PROGRESS_PAUSE;
        }
        let is_settled = !is_reading && app.view.is_finished() && app.view.has_begun() && !app.is_working();
        let first = match (changed, is_settled) {
            (true, _) => messages.recv_timeout(Duration::ZERO),
            (false, false) => messages.recv_timeout(TICK),
            (false, true) => messages.recv().map_err(|_| RecvTimeoutError::Disconnected),
        };
        changed |= app.is_working() && Instant::now() >= progress_due;
        // All that is waiting is handled before drawing, so a slow line never falls behind the keys.
        for message in first.into_iter().chain(messages.try_iter()) {
            let wish = match message {
                Message::Input(Event::Resize(..)) => Some(Action::Redraw),
                Message::Input(Event::Key(key)) if source.links.on_console && console::is_interrupt(key) => {
                    return Ok(console::INTERRUPTED.into());
                }
                Message::Input(event) => app.handle(event),
                Message::Wake => None,
                Message::Suspend => Some(Action::Suspend),
                Message::Quit(signal) => {
                    signal.into_iter().for_each(|signal| handle.end_by_signal(signal));
                    return Ok(ExitCode::SUCCESS);
                }
            };
            match wish {
                Some(Action::Quit) => return Ok(ExitCode::SUCCESS),
                // The shell knows only the console that has started us.
                Some(Action::Suspend) if source.links.on_console => {}
                Some(Action::Suspend) => terminal.suspend()?,
                Some(Action::Redraw) => terminal.refresh()?,
                None => {}
            }
            changed = true;
        }
    }
}
