//! Draws the busiest device over the whole run, with brackets around the part in view.

use std::time::Instant;

use analysis::describe;
use ratatui::layout::Rect;
use ratatui::style::Style;
use trace::{Lane, Picture, Span};

use crate::ui::canvas::Canvas;
use crate::ui::plot::{Cells, Scene};

/// The timeline's first row. It keeps its picture, which takes every tile of the trace to make and
/// is the same wherever the view goes.
#[derive(Default)]
pub struct Overview {
    cache: Option<CachedPicture>,
}

struct CachedPicture {
    key: CacheKey,
    picture: Picture,
}

/// All that the overview's picture depends on.
#[derive(PartialEq, Eq)]
struct CacheKey {
    revision: u64,
    bounds: Span,
    columns: u16,
    devices: Vec<Lane>,
}

impl Overview {
    /// Draws the row on line `y`. Returns `false` if the deadline left cells pending.
    pub fn draw(&mut self, canvas: &mut Canvas<'_>, y: u16, scene: Scene<'_>) -> bool {
        let view = &scene.state.view;
        let axis = &scene.state.axis;
        let theme = canvas.theme;
        let picture = self.picture(scene);
        canvas.text(
            0,
            y,
            describe::everything(view),
            axis.plot.x - 1,
            theme.faint(),
        );
        let cells = Cells {
            picture,
            view,
            names: &view.names(),
            x: axis.plot.x,
        };
        cells.bars(canvas, y, &picture.rows, Some(theme.faint()));
        if !axis.shows_all() {
            let columns = axis.columns(axis.bounds(), axis.window);
            let inside = Rect::new(columns.start, y, columns.len() as u16, 1);
            canvas
                .buffer
                .set_style(inside, Style::reset().patch(theme.accent()));
            canvas.put(columns.start - 1, y, '[', theme.accent().bold());
            canvas.put(
                columns.end.min(axis.plot.right() - 1),
                y,
                ']',
                theme.accent().bold(),
            );
        }
        !picture.ran_out_of_time
    }

    fn picture(&mut self, scene: Scene<'_>) -> &Picture {
        let view = &scene.state.view;
        let key = CacheKey {
            revision: view.revision(),
            bounds: scene.state.axis.bounds(),
            columns: scene.state.axis.plot.width,
            devices: view
                .lanes()
                .into_iter()
                .filter(|lane| matches!(lane, Lane::Device(_)))
                .collect(),
        };
        self.cache
            .take_if(|cached| cached.key != key || cached.picture.pending.contains(&true));
        let cached = self.cache.get_or_insert_with(|| {
            // Without a deadline, showing a short window once would read all of a long trace for
            // the sake of this row.
            let scene = Scene {
                deadline: scene.deadline.or(Some(Instant::now())),
                ..scene
            };
            CachedPicture {
                picture: scene.picture(key.bounds, &key.devices, &[]),
                key,
            }
        });
        &cached.picture
    }
}
