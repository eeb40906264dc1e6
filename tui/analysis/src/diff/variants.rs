//! The launch shapes, sizes or graphs of one name's work. A run can have a million, so they are
//! kept packed.

use serde::{Deserialize, Serialize};
use trace::{DetailKey, NameId, Totals, View};

use crate::shape::ShownShape;

/// What tells one variant from another.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct VariantKey {
    shape: Option<ShownShape>,
    /// The class of a copy's size, or of a graph's id.
    class: u8,
}

impl VariantKey {
    fn of(view: &View, key: &DetailKey) -> Self {
        VariantKey {
            shape: ShownShape::of(view, key),
            class: key.variant,
        }
    }
}

/// The runs of one variant.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Variant {
    key: VariantKey,
    pub count: u64,
    pub median_ns: Option<u64>,
}

/// The variants of one name, in order of their keys.
pub struct Variants {
    packed: Vec<u8>,
}

impl Variants {
    /// Gathers the variants of the work that is called `name`.
    pub fn of(view: &View, totals: &Totals, name: NameId) -> Self {
        let mut packed = Vec::new();
        for (key, work) in totals
            .group_details_in_order([name], |key| Some(VariantKey::of(view, key)))
            .iter()
        {
            let key = VariantKey::of(view, &key);
            let variant = Variant {
                key,
                count: work.durations.count(),
                median_ns: work.durations.median(),
            };
            packed = postcard::to_extend(&variant, packed).expect("a vector accepts every write");
        }
        packed.shrink_to_fit();
        Variants { packed }
    }

    /// Unpacks each variant in turn.
    pub fn iter(&self) -> impl Iterator<Item = Variant> {
        let mut rest = &self.packed[..];
        std::iter::from_fn(move || {
            let (variant, after) = postcard::take_from_bytes(rest).ok()?;
            rest = after;
            Some(variant)
        })
    }

    /// Lists the variants that both have, each as this one's and the other's.
    pub fn shared_with<'a>(
        &'a self,
        other: &'a Variants,
    ) -> impl Iterator<Item = (Variant, Variant)> {
        let mut theirs = other.iter().peekable();
        self.iter().filter_map(move |ours| {
            while theirs.next_if(|next| next.key < ours.key).is_some() {}
            Some((ours, theirs.next_if(|next| next.key == ours.key)?))
        })
    }
}
