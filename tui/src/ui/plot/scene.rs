//! Gives a screen with a time axis the pictures and scales for one redraw.

use std::ops::Range;
use std::time::Instant;

use trace::{Lane, Level, Picture, PictureRequest, Series, SeriesTotals, Span, StandIns};

use crate::ui::state::State;

/// What a screen with a time axis draws from. The axis must have been laid out.
#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub state: &'a State,
    /// The time after which cells are left pending.
    pub deadline: Option<Instant>,
}

impl Scene<'_> {
    /// Asks the trace for the cells of some lanes and series, with `window` spread over the plot.
    pub fn picture(&self, window: Span, lanes: &[Lane], series: &[Series]) -> Picture {
        self.picture_with_stand_ins(window, lanes, series, &StandIns::default())
    }

    /// Like [`picture`](Self::picture), where a lane also shows the threads that it stands in for.
    pub fn picture_with_stand_ins(
        &self,
        window: Span,
        lanes: &[Lane],
        series: &[Series],
        stand_ins: &StandIns,
    ) -> Picture {
        let request = PictureRequest {
            window,
            columns: self.state.axis.plot.width.into(),
            lanes,
            series,
            deadline: self.deadline,
        };
        self.state.view.picture_with_stand_ins(&request, stand_ins)
    }

    /// Gives the span to show as marked, which is the one being dragged over while there is one.
    pub fn mark(&self) -> Option<Span> {
        self.state.dragged_span.or(self.state.mark())
    }

    /// Gives a sensor's totals over the whole trace, once they are worked out.
    pub fn totals(&self, series: Series) -> Option<&SeriesTotals> {
        self.state.whole_analysis()?.totals.series.get(&series)
    }

    /// Gives the unit of a sensor's readings.
    pub fn unit(&self, series: Series) -> &str {
        self.state
            .view
            .facts()
            .metrics
            .get(&series.metric)
            .map_or("", |metric| &metric.unit)
    }

    /// Gives the readings at the bottom and the top of a sensor's chart. They suit the whole trace,
    /// so that they stay put while the view moves.
    pub fn scale(&self, series: Series, in_view: Level) -> Range<f64> {
        let mut level = in_view;
        if let Some(totals) = self.totals(series) {
            level.merge(&totals.level);
        }
        match self.unit(series) {
            "%" => 0.0..level.max.max(100.0),
            // A temperature's 0 means nothing, so its scale spans only the tens around the
            // readings.
            "C" => (level.min / 10.0 - 0.5).floor() * 10.0..(level.max / 10.0).ceil() * 10.0,
            _ => level.min.min(0.0)..level.max,
        }
    }
}
