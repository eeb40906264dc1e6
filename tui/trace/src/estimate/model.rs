//! Gives each kind of work its unknowns, and works out how long each ran in each sample.

use std::cmp::Reverse;
use std::hash::Hash;
use std::ops::Range;

use rustc_hash::FxHashMap;
use wire::measure::Tally;

use super::gather::Sampled;
use super::solve::Rows;
use crate::NameId;
use crate::item::Work;

const PHASE_NS: u64 = 12_000;
const MAX_PHASES: u64 = 8;

/// The shapes with the most time have unknowns of their own, and then sites, up to this many. Names do up to the second.
const MAX_COLUMNS: (usize, usize) = (800, 1000);
const MIN_LAUNCHES_AT_SITE: u64 = 20;

/// What goes on whether or not traced work runs, and the work that has no unknown of its own.
const BACKGROUND: usize = 0;
const REST: usize = 1;

type Shape = (NameId, u32);
/// A shape and the one before it, which tells apart layers that share a kernel and a grid.
type Site = (Shape, Shape);
/// A name with a shape, or alone for its remaining shapes.
type Owner = (NameId, Option<u32>);

pub struct Model {
    pub columns: usize,
    owners: FxHashMap<Owner, Range<usize>>,
    sites: FxHashMap<Site, Range<usize>>,
    /// How each owner's time is spread over columns, in shares.
    spreads: FxHashMap<Owner, FxHashMap<usize, f64>>,
    /// The median over the shapes.
    pub usual_launches: u64,
}

impl Model {
    /// `work` is in order of its starts.
    pub fn new(work: &[Work]) -> Self {
        let shapes = heaviest_first(with_sites(work).map(|(work, (shape, _))| (shape, work)));
        let mut launches: Vec<u64> = shapes.iter().map(|(_, tally)| tally.count).collect();
        launches.sort_unstable();
        let usual_launches = launches.get(launches.len() / 2).copied().unwrap_or(0);
        let (owners, sites, spreads) = Default::default();
        let mut model = Model { columns: REST + 1, owners, sites, spreads, usual_launches };
        for ((name, op), tally) in shapes {
            let (owner, phases) = match model.columns {
                columns if columns < MAX_COLUMNS.0 => ((name, Some(op)), phases(&tally)),
                columns if columns < MAX_COLUMNS.1 && !model.owners.contains_key(&(name, None)) => ((name, None), 1),
                _ => continue,
            };
            let columns = model.add_columns(phases);
            model.owners.insert(owner, columns);
        }
        model.add_sites(heaviest_first(with_sites(work).map(|(work, site)| (site, work))));
        model
    }

    fn add_columns(&mut self, count: usize) -> Range<usize> {
        self.columns += count;
        self.columns - count..self.columns
    }

    /// A shape's heaviest site and its rare ones stay in its own columns.
    fn add_sites(&mut self, sites: Vec<(Site, Tally)>) {
        for (site, tally) in sites {
            let Some(owner) = self.owner_of(site.0) else { continue };
            let has_room = self.columns < MAX_COLUMNS.0;
            if has_room && self.spreads.contains_key(&owner) && tally.count >= MIN_LAUNCHES_AT_SITE {
                let columns = self.add_columns(phases(&tally));
                self.sites.insert(site, columns);
            }
            let (columns, spread) = (self.columns_of(site), self.spreads.entry(owner).or_default());
            let ns = tally.total_ns.max(1) as f64 / columns.len() as f64;
            columns.for_each(|column| *spread.entry(column).or_default() += ns);
        }
        for spread in self.spreads.values_mut() {
            let all_ns: f64 = spread.values().sum();
            spread.values_mut().for_each(|ns| *ns /= all_ns);
        }
    }

    fn owner_of(&self, (name, op): Shape) -> Option<Owner> {
        [(name, Some(op)), (name, None)].into_iter().find(|owner| self.owners.contains_key(owner))
    }

    fn columns_of(&self, site: Site) -> Range<usize> {
        let own = self.sites.get(&site).or_else(|| self.owners.get(&self.owner_of(site.0)?));
        own.cloned().unwrap_or(REST..REST + 1)
    }

    /// The share of this shape's time that each column stands for.
    pub fn spread_of(&self, name: NameId, op: u32) -> Option<&FxHashMap<usize, f64>> {
        self.spreads.get(&self.owner_of((name, op))?)
    }

    /// With the samples taken to be `shift_ns` later than they say.
    pub fn rows(&self, sampled: &Sampled, shift_ns: i64) -> Rows {
        let spans = &sampled.spans;
        let mut cells: Vec<Vec<(usize, f64)>> =
            spans.iter().map(|span| vec![(BACKGROUND, span.duration() as f64)]).collect();
        for (work, site) in with_sites(&sampled.work) {
            let columns = self.columns_of(site);
            let (first, phases) = (work.span.start.saturating_add_signed(-shift_ns), columns.len() as u64);
            let edge = |phase: u64| first + work.span.duration() / phases * phase;
            for (phase, column) in (0..).zip(columns) {
                let (start, end) = (edge(phase), edge(phase + 1));
                let from = spans.partition_point(|span| span.end <= start);
                for (span, row) in spans[from..].iter().take_while(|span| span.start < end).zip(&mut cells[from..]) {
                    let ns = span.end.min(end).saturating_sub(span.start.max(start)) as f64;
                    match row.iter_mut().find(|(known, _)| *known == column) {
                        Some((_, sum)) => *sum += ns,
                        None => row.push((column, ns)),
                    }
                }
            }
        }
        Rows { columns: self.columns, cells }
    }
}

fn with_sites(work: &[Work]) -> impl Iterator<Item = (&Work, Site)> {
    let earlier = work.first().into_iter().chain(work);
    work.iter().zip(earlier).map(|(work, before)| (work, ((work.name, work.op), (before.name, before.op))))
}

fn heaviest_first<'a, K: Copy + Hash + Ord>(work: impl Iterator<Item = (K, &'a Work)>) -> Vec<(K, Tally)> {
    let mut tallies = FxHashMap::<K, Tally>::default();
    work.for_each(|(key, work)| tallies.entry(key).or_default().add(work.span.duration()));
    let mut tallies: Vec<_> = tallies.into_iter().collect();
    tallies.sort_unstable_by_key(|(key, tally)| (Reverse(tally.total_ns), *key));
    tallies
}

fn phases(tally: &Tally) -> usize {
    (tally.total_ns / tally.count / PHASE_NS).clamp(1, MAX_PHASES) as usize
}
