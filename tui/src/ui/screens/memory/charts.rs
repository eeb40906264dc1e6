//! Draws the layers of a process's memory over time, each on a scale of its own.

use analysis::memory::{Layer, Moment, Statement, gauges};
use analysis::{text, units};
use ratatui::layout::Rect;
use trace::{Level, Picture, Span};
use wire::memory::Heap;

use crate::ui::canvas::{Canvas, UNKNOWN};
use crate::ui::keymap::{HelpLine, HelpSection};
use crate::ui::plot::{self, Cells, Scene};

/// A chart reaches at least this high, so that a few bytes do not fill it.
const MIN_SCALE_BYTES: f64 = 1024.0 * 1024.0;

/// Picks the layers to draw. One that only repeats the layer around it is left out.
pub fn layers(statement: &Statement<'_>, has_process: bool) -> Vec<Layer> {
    let mut layers = statement.layers();
    let inside_driver = layers.iter().filter(|layer| layer.depth() == 2).count();
    layers.retain(|&layer| match layer {
        Layer::Process | Layer::Unexplained => has_process,
        Layer::Driver => inside_driver > 2,
        Layer::Reserved(Heap::POOL) => false,
        Layer::Reserved(_) | Layer::Used(_) => true,
    });
    layers
}

/// Makes the section of the help that explains the usual layers.
pub fn legend() -> HelpSection {
    let line = |layer: Layer, text| HelpLine::new(layer.name(), text);
    let lines = vec![
        line(Layer::Process, "All that the process holds on the GPU"),
        line(
            Layer::Reserved(Heap::TENSORS),
            "What PyTorch has taken, of which tensors use a part",
        ),
        line(
            Layer::Used(Heap::DEVICE),
            "What the program and its libraries got from cudaMalloc",
        ),
        line(
            Layer::Unexplained,
            "What no allocation explains, such as the context and code",
        ),
        line(Layer::Used(Heap::PINNED), "Page-locked memory of the host"),
    ];
    HelpSection {
        heading: "Layers, each on its own scale and with its size at the cursor",
        lines,
    }
}

/// What the charts of one process and GPU are drawn from.
pub struct Charts<'a> {
    pub scene: Scene<'a>,
    pub statement: &'a Statement<'a>,
    /// Its one series is the process's sensor, if there is one.
    pub picture: &'a Picture,
}

impl Charts<'_> {
    /// Draws a layer into `area`. Left of it stand its name, and `bytes`, which it holds at the cursor.
    pub fn draw(&self, canvas: &mut Canvas<'_>, area: Rect, layer: Layer, bytes: Option<u64>) {
        let state = self.scene.state;
        let columns = 0..self.picture.pending.len();
        let levels: Vec<Level> = columns.map(|column| self.level(layer, column)).collect();
        let cells = Cells {
            picture: self.picture,
            view: &state.view,
            names: &state.view.names(),
            x: state.axis.plot.x,
        };
        // The scale suits the whole trace, so that it stays put while the view moves.
        let tables = self.statement.history.tables.iter();
        let most_bytes = tables
            .map(|table| layer.most_bytes(table))
            .max()
            .unwrap_or(0);
        let top = plot::overall_level(&levels).max.max(most_bytes as f64);
        let scale = 0.0..top.max(MIN_SCALE_BYTES);
        let place = Layer::ALL.iter().position(|&own| own == layer);
        let colour = canvas.theme.numbered(place.unwrap_or(0));
        cells.chart(canvas, area.top()..area.bottom(), &levels, scale, colour);
        if layer == Layer::Unexplained {
            self.mark_unknown(canvas, area.bottom() - 1, &levels);
        }

        let width = cells.x - area.x - 1;
        let figure = bytes.map_or("unknown".into(), units::bytes);
        let figure_y = area.bottom() - 1;
        let mut name_width = width;
        if figure_y == area.y {
            name_width = width.saturating_sub(text::width(&figure) as u16 + 1);
        }
        let figure = text::pad(&figure, width.into(), true);
        canvas.text(area.x, figure_y, &figure, width, canvas.theme.faint());
        canvas.text(area.x, area.y, layer.name(), name_width, colour.bold());
    }

    /// Marks the cells that have no level although the process has memory, which would look empty.
    fn mark_unknown(&self, canvas: &mut Canvas<'_>, y: u16, levels: &[Level]) {
        let first_x = self.scene.state.axis.plot.x;
        for (column, level) in levels.iter().enumerate() {
            if level.covered_ns == 0 && self.level(Layer::Process, column).covered_ns > 0 {
                canvas.put(first_x + column as u16, y, UNKNOWN, canvas.theme.faint());
            }
        }
    }

    /// The most that a layer held in a cell.
    fn level(&self, layer: Layer, column: usize) -> Level {
        let span = self.picture.cell_span(column);
        let sensed = self.picture.levels.first().map(|levels| levels[column]);
        let sensed = sensed.filter(|level| level.covered_ns > 0);
        let bytes = match layer {
            Layer::Process => sensed.map(|level| level.max as u64),
            Layer::Unexplained => sensed.and_then(|level| self.unexplained(level, span)),
            _ => self.held(layer, span),
        };
        match bytes {
            Some(bytes @ 1..) => Level {
                covered_ns: span.duration(),
                mean: bytes as f64,
                min: bytes as f64,
                max: bytes as f64,
            },
            _ => Level::default(),
        }
    }

    fn held(&self, layer: Layer, span: Span) -> Option<u64> {
        let history = self.statement.history;
        let opening = history.table_at(span.start).map(Moment::end_of);
        let at_start = opening.map(|moment| moment.total(|holder| layer.includes(holder)));
        let ending = history
            .tables_in(span)
            .iter()
            .filter(|own| span.contains(own.span.end));
        ending
            .map(|table| layer.most_bytes(table))
            .chain(at_start)
            .max()
    }

    fn unexplained(&self, process: Level, span: Span) -> Option<u64> {
        let Statement {
            view, key, history, ..
        } = *self.statement;
        // The reading that holds in a cell may have been taken before it.
        let series = gauges::process_series(view.facts(), key)?;
        let interval_ns = view.facts().metrics.get(&series.metric)?.interval_ns;
        let read_in = Span::new(span.start.saturating_sub(interval_ns), span.end);
        let is_integrated = gauges::is_integrated(view.facts(), key.device);
        let sensed = process.min as u64..=process.max as u64;
        gauges::unexplained_of(history, sensed, read_in, is_integrated)
    }
}
