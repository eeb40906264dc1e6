//! `gptui show`.

use std::io::{IsTerminal, Write, stdout};

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use trace::Window;

use super::look::LookOptions;
use crate::loading;
use crate::messages::Warnings;
use crate::output;
use crate::source;
use crate::sources::Sources;
use crate::ui::{self, App, Theme};
use crate::window::Bounds;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    sources: Sources,
    #[command(flatten)]
    bounds: Bounds,
    /// Draw this many columns and lines
    #[arg(long, default_value = "160x40", value_parser = parse_size)]
    size: Rect,
    /// Print this screen [default: timeline, or ranks of several recordings]
    #[arg(long, value_parser = PossibleValuesParser::new(ui::screen_names()))]
    screen: Option<String>,
    #[command(flatten)]
    look: LookOptions,
}

fn parse_size(text: &str) -> Result<Rect, String> {
    if let Some((width, height)) = text.split_once('x')
        && let Ok(width @ 40..=2000) = width.parse()
        && let Ok(height @ 10..=2000) = height.parse()
    {
        return Ok(Rect::new(0, 0, width, height));
    }
    Err("give columns and lines from 40x10 to 2000x2000, such as 160x40".into())
}

/// Prints one screen of the viewer. It has colours on a terminal, and where a theme is named.
pub fn run(options: &Options) -> Result<()> {
    let sources = options.sources.with_cache()?;
    let recordings = loading::read_all(&sources, &options.bounds)?;
    let window = options.bounds.resolve_among(&recordings)?;
    let look = options.look.look();
    let mut app = App::still(
        sources.source_files(),
        recordings.clone(),
        look,
        window,
        options.screen.as_deref(),
    );
    let mut buffer = Buffer::empty(options.size);
    while !app.draw(&mut buffer, None) {
        buffer.reset();
    }

    let is_styled =
        look.theme != Theme::None && (options.look.names_theme() || stdout().is_terminal());
    let mut out = output::stdout();
    out.write_all(ui::to_text(&buffer, is_styled).as_bytes())?;
    out.flush()?;
    Warnings::of(&recordings)
        .except(app.warnings_in_view())
        .say(recordings.len() > 1);
    if let Some(cache) = &sources.cache
        && window == Window::ALL
    {
        source::survive_size_limit()?;
        cache.keep(&recordings[0].view);
    }
    Ok(())
}
