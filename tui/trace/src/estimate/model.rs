//! Gives each kind of work its unknowns, and computes how long each ran in each sample. An unknown
//! is a column of the matrix that is solved.

use std::cmp::Reverse;
use std::hash::Hash;
use std::ops::Range;

use rustc_hash::FxHashMap;
use wire::measure::{Span, Tally};

use super::gather::Sampled;
use super::solve::{Entry, SparseMatrix};
use crate::ids::NameId;
use crate::item::Work;
use crate::tracks::work::totals::DetailKey;

/// A kernel is divided into phases of at least about this length.
const PHASE_NS: u64 = 12_000;
const MAX_PHASES: u64 = 8;

/// The shapes with the most time get columns of their own, and then the sites do, until there are
/// this many columns.
const MAX_SHAPE_COLUMNS: usize = 800;

/// The remaining shapes of each name share one column, until there are this many columns.
const MAX_COLUMNS: usize = 1000;

const MIN_LAUNCHES_AT_SITE: u64 = 20;

/// The column of what goes on whether or not traced work runs.
const BACKGROUND: usize = 0;

/// The column of the work that has none of its own.
const REST: usize = 1;

/// A kernel with one launch shape, or other work with one `op`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct ShapeKey {
    name: NameId,
    op: u32,
}

impl ShapeKey {
    fn of(work: &Work) -> ShapeKey {
        ShapeKey {
            name: work.name,
            op: work.op,
        }
    }
}

/// A shape and the one that ran before it, which tells apart layers that share a kernel and a grid.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Site {
    shape: ShapeKey,
    before: ShapeKey,
}

/// The work that has some columns to itself.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Owner {
    Shape(ShapeKey),
    /// The shapes of one name that have no columns of their own.
    Name(NameId),
}

/// Work, with its site.
struct Placed<'a> {
    work: &'a Work,
    site: Site,
}

/// The durations of the work with one key.
struct Weighed<K> {
    key: K,
    tally: Tally,
}

/// The columns that stand for each kind of work.
#[derive(Default)]
pub(super) struct Model {
    /// How many columns there are.
    pub columns: usize,
    owners: FxHashMap<Owner, Range<usize>>,
    sites: FxHashMap<Site, Range<usize>>,
    /// For each owner, the share of its time that each column stands for.
    shares: FxHashMap<Owner, FxHashMap<usize, f64>>,
    /// The median number of launches of a shape.
    pub usual_launches: u64,
}

impl Model {
    /// The model of `work`, which is in order of start.
    pub fn new(work: &[Work]) -> Self {
        let shapes = heaviest_first(work, |site| site.shape);
        let mut launches: Vec<u64> = shapes.iter().map(|shape| shape.tally.count).collect();
        launches.sort_unstable();
        let usual_launches = launches.get(launches.len() / 2).copied().unwrap_or(0);

        let mut model = Model {
            columns: REST + 1,
            usual_launches,
            ..Model::default()
        };
        model.add_shapes(shapes);
        model.add_sites(heaviest_first(work, |site| site));
        model
    }

    fn add_columns(&mut self, count: usize) -> Range<usize> {
        let first = self.columns;
        self.columns += count;
        first..self.columns
    }

    fn add_shapes(&mut self, shapes: Vec<Weighed<ShapeKey>>) {
        for Weighed { key: shape, tally } in shapes {
            if self.columns < MAX_SHAPE_COLUMNS {
                let columns = self.add_columns(phases(&tally));
                self.owners.insert(Owner::Shape(shape), columns);
            } else if self.columns < MAX_COLUMNS
                && !self.owners.contains_key(&Owner::Name(shape.name))
            {
                let columns = self.add_columns(1);
                self.owners.insert(Owner::Name(shape.name), columns);
            }
        }
    }

    /// Gives sites their columns. A shape's heaviest site and its rare ones stay in the shape's.
    fn add_sites(&mut self, sites: Vec<Weighed<Site>>) {
        for Weighed { key: site, tally } in sites {
            let Some(owner) = self.owner_of(site.shape) else {
                continue;
            };
            let is_heaviest = !self.shares.contains_key(&owner);
            if !is_heaviest
                && tally.count >= MIN_LAUNCHES_AT_SITE
                && self.columns < MAX_SHAPE_COLUMNS
            {
                let columns = self.add_columns(phases(&tally));
                self.sites.insert(site, columns);
            }

            let columns = self.columns_of(site);
            let column_ns = tally.total_ns.max(1) as f64 / columns.len() as f64;
            let shares = self.shares.entry(owner).or_default();
            for column in columns {
                *shares.entry(column).or_default() += column_ns;
            }
        }

        for shares in self.shares.values_mut() {
            let all_ns: f64 = shares.values().sum();
            for share in shares.values_mut() {
                *share /= all_ns;
            }
        }
    }

    fn owner_of(&self, shape: ShapeKey) -> Option<Owner> {
        [Owner::Shape(shape), Owner::Name(shape.name)]
            .into_iter()
            .find(|owner| self.owners.contains_key(owner))
    }

    fn columns_of(&self, site: Site) -> Range<usize> {
        let own = self
            .sites
            .get(&site)
            .or_else(|| self.owners.get(&self.owner_of(site.shape)?));
        own.cloned().unwrap_or(REST..REST + 1)
    }

    /// The share of some work's time that each column stands for, if the work has columns.
    pub fn shares_of(&self, key: &DetailKey) -> Option<&FxHashMap<usize, f64>> {
        self.shares.get(&self.owner_of(ShapeKey {
            name: key.name,
            op: key.op,
        })?)
    }

    /// For each sample, the nanoseconds that each column's work ran in it. The samples are taken to
    /// be `shift_ns` later than they say.
    pub fn times(&self, sampled: &Sampled, shift_ns: i64) -> SparseMatrix {
        let backgrounds = sampled.spans.iter().map(|span| Entry {
            column: BACKGROUND,
            value: span.duration() as f64,
        });
        let mut rows: Vec<Vec<Entry>> = backgrounds.map(|entry| vec![entry]).collect();
        for Placed { work, site } in with_sites(&sampled.work) {
            let columns = self.columns_of(site);
            let phase_ns = work.span.duration() / columns.len() as u64;
            let mut start = work.span.start.saturating_add_signed(-shift_ns);
            for column in columns {
                add_phase(
                    &mut rows,
                    &sampled.spans,
                    Span::new(start, start + phase_ns),
                    column,
                );
                start += phase_ns;
            }
        }
        SparseMatrix {
            columns: self.columns,
            rows,
        }
    }
}

/// Adds the time of one phase to the rows of the `samples` that it overlaps.
fn add_phase(rows: &mut [Vec<Entry>], samples: &[Span], phase: Span, column: usize) {
    let first = samples.partition_point(|sample| sample.end <= phase.start);
    let overlapping = samples[first..]
        .iter()
        .take_while(|sample| sample.start < phase.end);
    for (sample, row) in overlapping.zip(&mut rows[first..]) {
        let ns = sample
            .end
            .min(phase.end)
            .saturating_sub(sample.start.max(phase.start)) as f64;
        match row.iter_mut().find(|entry| entry.column == column) {
            Some(entry) => entry.value += ns,
            None => row.push(Entry { column, value: ns }),
        }
    }
}

/// Gives all work its site. The first is taken to follow itself.
fn with_sites(work: &[Work]) -> impl Iterator<Item = Placed<'_>> {
    let earlier = work.first().into_iter().chain(work);
    work.iter().zip(earlier).map(|(work, before)| Placed {
        work,
        site: Site {
            shape: ShapeKey::of(work),
            before: ShapeKey::of(before),
        },
    })
}

/// Sums up `work` by a key of its site. The most time comes first.
fn heaviest_first<K: Copy + Hash + Ord>(
    work: &[Work],
    key_of: impl Fn(Site) -> K,
) -> Vec<Weighed<K>> {
    let mut tallies = FxHashMap::<K, Tally>::default();
    for Placed { work, site } in with_sites(work) {
        tallies
            .entry(key_of(site))
            .or_default()
            .add(work.span.duration());
    }
    let mut weighed: Vec<Weighed<K>> = tallies
        .into_iter()
        .map(|(key, tally)| Weighed { key, tally })
        .collect();
    weighed.sort_unstable_by_key(|weighed| (Reverse(weighed.tally.total_ns), weighed.key));
    weighed
}

/// How many phases work with these durations is divided into.
fn phases(tally: &Tally) -> usize {
    (tally.total_ns / tally.count / PHASE_NS).clamp(1, MAX_PHASES) as usize
}
