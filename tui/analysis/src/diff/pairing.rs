//! Pairs the rows of two runs.

use std::collections::BTreeMap;

use wire::Kind;

use super::measured::{Aliases, Category, Measured};
use super::run::Run;

/// The rows of both runs that are about the same thing. At least one is there.
#[derive(Clone, Copy)]
pub struct Pair<'a> {
    pub a: Option<&'a Measured>,
    pub b: Option<&'a Measured>,
}

impl<'a> Pair<'a> {
    /// Lists the rows that are there.
    pub fn rows(self) -> impl Iterator<Item = &'a Measured> {
        self.a.into_iter().chain(self.b)
    }
}

/// Pairs rows by their raw names, or else by an alias that only one row on each side has. The
/// rows of `b` come first, in their order, and then those that only `a` has.
pub fn pairs<'a>(a: &'a Run, b: &'a Run) -> impl Iterator<Item = Pair<'a>> {
    let mut matching = Matching {
        partners: vec![None; b.rows.len()],
        has_partner: vec![false; a.rows.len()],
    };
    // An edit moves lines onto each other's numbers, so what they do says more.
    matching.join_by_alias(a, b, Category::Line, |aliases| &aliases.close);
    for (index, row) in b.rows.iter().enumerate() {
        if let Some(partner) = a.find_namesake(b, row)
            && matching.partners[index].is_none()
            && !matching.has_partner[partner]
        {
            matching.join(partner, index);
        }
    }
    let kernels = Category::Work(Kind::Kernel);
    matching.join_by_alias(a, b, kernels, |aliases| &aliases.close);
    for category in [kernels, Category::Line] {
        matching.join_by_alias(a, b, category, |aliases| &aliases.loose);
    }

    let Matching {
        partners,
        has_partner,
    } = matching;
    let of_b = b.rows.iter().zip(partners);
    let of_b = of_b.map(|(row, partner)| Pair {
        a: partner.map(|index| &a.rows[index]),
        b: Some(row),
    });
    let only_of_a = a
        .rows
        .iter()
        .zip(has_partner)
        .filter(|(_, has_partner)| !has_partner);
    of_b.chain(only_of_a.map(|(row, _)| Pair {
        a: Some(row),
        b: None,
    }))
}

/// Which rows have been paired so far.
struct Matching {
    /// For each row of B, the index of its partner in A.
    partners: Vec<Option<usize>>,
    /// For each row of A, whether it has a partner.
    has_partner: Vec<bool>,
}

/// The indexes of the rows in each run that have one alias.
#[derive(Default)]
struct Namesakes {
    in_a: Vec<usize>,
    in_b: Vec<usize>,
}

impl Matching {
    fn join(&mut self, index_in_a: usize, index_in_b: usize) {
        self.partners[index_in_b] = Some(index_in_a);
        self.has_partner[index_in_a] = true;
    }

    fn join_by_alias(&mut self, a: &Run, b: &Run, category: Category, alias: fn(&Aliases) -> &str) {
        let mut namesakes = BTreeMap::<&str, Namesakes>::new();
        for (index, aliases) in
            aliases_of(a, category).filter(|&(index, _)| !self.has_partner[index])
        {
            namesakes
                .entry(alias(aliases))
                .or_default()
                .in_a
                .push(index);
        }
        for (index, aliases) in
            aliases_of(b, category).filter(|&(index, _)| self.partners[index].is_none())
        {
            namesakes
                .entry(alias(aliases))
                .or_default()
                .in_b
                .push(index);
        }
        for Namesakes { in_a, in_b } in namesakes.values() {
            if in_a.len() == 1 && in_b.len() == 1 {
                self.join(in_a[0], in_b[0]);
            }
        }
    }
}

/// Lists the index and the aliases of each of a run's rows in a category.
fn aliases_of(run: &Run, category: Category) -> impl Iterator<Item = (usize, &Aliases)> {
    let rows = run.rows.iter().enumerate();
    rows.filter(move |(_, row)| row.category == category)
        .filter_map(|(index, row)| Some((index, row.aliases.as_deref()?)))
}
