//! The launch shapes, sizes or graphs of one name's work. A run can have a million, so they are kept packed.

use serde::{Deserialize, Serialize};
use trace::{DetailKey, NameId, Totals, View};

use crate::tables::kernels::ShownShape;

/// What tells one variant from another: a kernel's shape, and the size of a copy or the id of a graph.
type Key = (Option<ShownShape>, u8);

/// The runs of one variant.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Variant {
    key: Key,
    pub count: u64,
    pub median_ns: Option<u64>,
}

/// Variants in order of their keys.
#[derive(Default)]
pub struct Variants {
    packed: Vec<u8>,
}

impl Variants {
    /// Those of the work that is called `name`.
    pub fn of(view: &View, totals: &Totals, name: NameId) -> Self {
        let key_of = |key: &DetailKey| (ShownShape::of(view, key), key.variant);
        let mut packed = Vec::new();
        for (key, work) in totals.group_details_in_order([name], |key| Some(key_of(key))).iter() {
            let variant =
                Variant { key: key_of(&key), count: work.durations.count(), median_ns: work.durations.median() };
            packed = postcard::to_extend(&variant, packed).expect("a vector accepts every write");
        }
        packed.shrink_to_fit();
        Variants { packed }
    }

    pub fn iter(&self) -> impl Iterator<Item = Variant> {
        let mut rest = &self.packed[..];
        std::iter::from_fn(move || {
            let (variant, after) = postcard::take_from_bytes(rest).ok()?;
            rest = after;
            Some(variant)
        })
    }

    /// The variants that both have: this one's, and the other's.
    pub fn shared_with<'a>(&'a self, other: &'a Variants) -> impl Iterator<Item = (Variant, Variant)> {
        let mut theirs = other.iter().peekable();
        self.iter().filter_map(move |ours| {
            while theirs.next_if(|it| it.key < ours.key).is_some() {}
            Some((ours, theirs.next_if(|it| it.key == ours.key)?))
        })
    }
}
