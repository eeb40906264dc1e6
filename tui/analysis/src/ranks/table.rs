//! The tables of `gptui ranks`.

use std::sync::Arc;

use trace::Stack;

use super::compare::{Comparison, Rank, Ranks};
use super::tally::{LateStep, Standing};
use crate::code::words;
use crate::table::{Column, Table};
use crate::units;

/// So many runs of late steps are listed for people, and for programs.
const RUNS_FOR_PEOPLE: usize = 3;
const RUNS_FOR_PROGRAMS: usize = 1000;

/// One rank of one comparison.
#[derive(Clone)]
pub struct RankRow {
    all: Arc<Ranks>,
    comparison: usize,
    position: usize,
}

impl RankRow {
    fn comparison(&self) -> &Comparison {
        &self.all.comparisons[self.comparison]
    }

    fn rank(&self) -> &Rank {
        &self.comparison().ranks[self.position]
    }

    /// How the rank fared. Nothing is known of one that was not seen to meet others.
    fn standing(&self) -> Option<&Standing> {
        Some(&self.rank().standing).filter(|standing| standing.meetings > 0)
    }

    fn standing_in_steps(&self) -> Option<&Standing> {
        self.standing().filter(|_| self.comparison().has_steps)
    }

    fn awaited(&self) -> Option<&Rank> {
        Some(&self.comparison().ranks[self.standing()?.most_awaited()?])
    }

    fn stack(&self) -> Option<&Stack> {
        Some(self.rank().cause.as_ref()?.stack()?)
    }
}

/// Makes the columns that name the rank of a row. People get the source and the pid only if some
/// process has no rank.
fn rank_columns<Row: 'static>(all: &Ranks, rank_of: fn(&Row) -> &Rank) -> Vec<Column<Row>> {
    let mut ranks = all.comparisons.iter().flat_map(|own| &own.ranks);
    let lacks_ranks = ranks.any(|rank| rank.peer.rank.is_none());
    vec![
        Column::optional_text("host", "host", move |row| {
            Some(rank_of(row).peer.recording.host()?.into())
        }),
        Column::id("rank", "rank", move |row| rank_of(row).peer.rank),
        Column::text("source", "source", move |row| {
            &rank_of(row).peer.recording.name
        })
        .for_people_if(lacks_ranks),
        Column::id("pid", "pid", move |row| rank_of(row).peer.pid()).for_people_if(lacks_ranks),
    ]
}

/// A table with a row for each rank.
pub struct RankTable {
    all: Arc<Ranks>,
    rows: Vec<RankRow>,
}

impl RankTable {
    pub fn new(all: &Arc<Ranks>) -> Self {
        let mut rows = Vec::new();
        for (comparison, own) in all.comparisons.iter().enumerate() {
            rows.extend((0..own.ranks.len()).map(|position| RankRow {
                all: all.clone(),
                comparison,
                position,
            }));
        }
        RankTable {
            all: all.clone(),
            rows,
        }
    }

    fn waiting_columns() -> [Column<RankRow>; 14] {
        type C = Column<RankRow>;
        [
            C::count("meetings", "meetings", |row| row.rank().standing.meetings)
                .only_for_programs(),
            C::duration("examined_ns", "examined", |row| {
                row.rank().gpu_ns.map(|_| row.comparison().examined_ns)
            })
            .only_for_programs(),
            C::duration("gpu_ns", "GPU time", |row| row.rank().gpu_ns),
            C::duration("waiting_ns", "waiting", |row| {
                Some(row.standing()?.waiting_ns)
            }),
            C::share("waiting_percent", "share", |row| {
                Some(row.comparison().share(row.standing()?.waiting_ns))
            }),
            C::optional_text("waiting_for", "for", |row| {
                Some(row.awaited()?.peer.label.as_str().into())
            }),
            C::id("waiting_for_rank", "for", |row| row.awaited()?.peer.rank).only_for_programs(),
            C::count("steps", "steps", |row| Some(row.standing_in_steps()?.steps)),
            C::count("late_steps", "late in", |row| {
                Some(row.standing_in_steps()?.late_steps)
            }),
            C::duration("late_ns", "late", |row| Some(row.standing()?.late_ns)),
            C::duration("median_late_ns", "median", |row| {
                row.rank().lateness.median()
            }),
            C::duration("max_late_ns", "max", |row| {
                row.rank().lateness.percentile(100)
            }),
            C::optional_text("some_step_numbers", "which steps", |row| {
                let list = row
                    .comparison()
                    .list_late_steps(row.position, RUNS_FOR_PEOPLE);
                Some(list?.into())
            })
            .only_for_people(),
            C::optional_text("step_numbers", "which steps", |row| {
                let list = row
                    .comparison()
                    .list_late_steps(row.position, RUNS_FOR_PROGRAMS);
                Some(list?.into())
            })
            .only_for_programs(),
        ]
    }

    fn clock_columns(&self) -> [Column<RankRow>; 4] {
        type C = Column<RankRow>;
        let clock = |row: &RankRow| row.rank().peer.recording.clock;
        let has_nodes = self.rows.iter().any(|row| clock(row).node > 0);
        [
            C::time("offset_ns", "offset", move |row| clock(row).offset_ns).only_for_programs(),
            C::text("clock", "clock", move |row| clock(row).basis.name()).for_people_if(has_nodes),
            C::real("skew_ns", "skew", write_skew, move |row| {
                Some(clock(row).skew_ns? as f64)
            })
            .for_people_if(has_nodes),
            C::duration("doubt_ns", "doubt", move |row| clock(row).doubt_ns)
                .for_people_if(has_nodes),
        ]
    }
}

fn write_skew(ns: f64) -> String {
    let sign = if ns < 0.0 { '-' } else { '+' };
    format!("{sign}{}", units::duration(ns.abs() as u64))
}

impl Table for RankTable {
    type Row = RankRow;

    fn columns(&self) -> Vec<Column<RankRow>> {
        type C = Column<RankRow>;
        let mut columns = rank_columns(&self.all, RankRow::rank);
        columns.extend([
            C::optional_text("job", "job", |row| {
                Some(row.rank().peer.recording.view.facts().job()?.into())
            })
            .for_people_if(self.all.comparisons.len() > 1),
            C::id("device", "GPU", |row| Some(row.rank().device?.0)),
        ]);
        columns.extend(RankTable::waiting_columns());
        columns.extend(self.clock_columns());
        columns.push(C::optional_text("cause", "cause", |row| {
            Some(row.rank().cause.as_ref()?.name().into())
        }));
        let has_lines = self.rows.iter().any(|row| row.stack().is_some());
        columns.extend(words::location_columns(has_lines, RankRow::stack));
        columns
    }

    fn len(&self) -> usize {
        self.rows.len()
    }

    fn row(&self, index: usize) -> RankRow {
        self.rows[index].clone()
    }

    fn why_empty(&self) -> String {
        "no process has GPU work here".into()
    }
}

/// One rank in one step in which it is late.
pub struct LateStepRow {
    rank: RankRow,
    step: LateStep,
}

/// A table with a row for each step and each rank that is late in it.
pub struct LateStepTable(pub Arc<Ranks>);

impl Table for LateStepTable {
    type Row = LateStepRow;

    fn columns(&self) -> Vec<Column<LateStepRow>> {
        type C = Column<LateStepRow>;
        let mut columns = vec![
            C::id("step", "step", |row| {
                Some(row.rank.comparison().step_number(&row.step)? as i64)
            }),
            C::time("start_ns", "wait from", |row| row.step.span.start),
            C::time("end_ns", "to", |row| row.step.span.end),
            C::duration("late_ns", "late", |row| row.step.late_ns),
        ];
        columns.extend(rank_columns(&self.0, |row: &LateStepRow| row.rank.rank()));
        columns
    }

    fn len(&self) -> usize {
        let comparisons = self.0.comparisons.iter();
        comparisons.map(|own| own.late_steps.len()).sum()
    }

    fn row(&self, mut index: usize) -> LateStepRow {
        let mut comparison = 0;
        while index >= self.0.comparisons[comparison].late_steps.len() {
            index -= self.0.comparisons[comparison].late_steps.len();
            comparison += 1;
        }
        let step = self.0.comparisons[comparison].late_steps[index];
        let rank = RankRow {
            all: self.0.clone(),
            comparison,
            position: step.rank,
        };
        LateStepRow { rank, step }
    }

    fn why_empty(&self) -> String {
        "no rank is late in any step".into()
    }
}
