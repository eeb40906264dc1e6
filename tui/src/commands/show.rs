//! `gptui show`.

use std::io::{IsTerminal, Write};

use anyhow::Result;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

use crate::messages::warn_about;
use crate::output;
use crate::source::Source;
use crate::ui::{self, App, Look, Screen, Theme};
use crate::window::Bounds;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    bounds: Bounds,
    /// Columns and lines
    #[arg(long, default_value = "160x40", value_parser = parse_size)]
    size: Rect,
    #[arg(long, value_enum, default_value_t)]
    screen: Screen,
    #[command(flatten)]
    look: Look,
}

fn parse_size(text: &str) -> Result<Rect, String> {
    match text.split_once('x').map(|(width, height)| (width.parse(), height.parse())) {
        Some((Ok(width @ 40..=2000), Ok(height @ 10..=2000))) => Ok(Rect::new(0, 0, width, height)),
        _ => Err("give columns and lines from 40x10 to 2000x2000, such as 160x40".into()),
    }
}

/// It has colours on a terminal, and where a theme is named.
pub fn run(options: &Options) -> Result<()> {
    let view = options.source.load_for(&options.bounds)?;
    let (window, look) = (options.bounds.resolve(&view)?, options.look.resolve(|name| std::env::var(name).ok()));
    let mut app = App::still(options.source.name(), view.clone(), look, window);
    app.screen = options.screen;
    let mut buffer = Buffer::empty(options.size);
    while !app.draw(&mut buffer, None) {
        buffer.reset();
    }
    let styled = look.theme != Theme::None && (options.look.theme != Theme::Auto || std::io::stdout().is_terminal());
    let mut out = output::stdout();
    out.write_all(ui::to_text(&buffer, styled).as_bytes())?;
    out.flush()?;
    warn_about(&view);
    Ok(())
}
