//! The texts of names, stored so that a name costs little more than its letters and a copy shares
//! nearly all.

use std::hash::{BuildHasher, BuildHasherDefault};
use std::sync::Arc;

use rustc_hash::FxHasher;
use wire::Kind;

use crate::ids::NameId;

const PAGE_NAMES: usize = 256;

/// What is known of a name, beside its text.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub kind: Kind,
    /// The name with its numbers left out, or itself.
    pub family: NameId,
    /// The hash of the family's text, so that a name has the same colour in every trace.
    pub hash: u64,
    /// Where its text ends in the page.
    end: u32,
}

#[derive(Clone, Default)]
struct Page {
    text: String,
    entries: Vec<Entry>,
}

/// A list of names that only grows. Only its last page is ever copied.
#[derive(Clone, Default)]
pub(super) struct Texts {
    pages: Vec<Arc<Page>>,
    len: usize,
}

impl Texts {
    pub fn len(&self) -> usize {
        self.len
    }

    /// Adds a name. Without a `family` it is its own.
    pub fn push(&mut self, kind: Kind, text: &str, family: Option<NameId>) -> NameId {
        let id = NameId(self.len as u32);
        let hash = match family {
            Some(family) => self.entry(family).hash,
            None => BuildHasherDefault::<FxHasher>::default().hash_one(text),
        };
        if self.len.is_multiple_of(PAGE_NAMES) {
            self.pages.push(Arc::default());
        }
        let page = Arc::make_mut(&mut self.pages[self.len / PAGE_NAMES]);
        page.text.push_str(text);
        page.entries.push(Entry {
            kind,
            family: family.unwrap_or(id),
            hash,
            end: page.text.len() as u32,
        });
        if page.entries.len() == PAGE_NAMES {
            page.text.shrink_to_fit();
            page.entries.shrink_to_fit();
        }
        self.len += 1;
        id
    }

    pub fn entry(&self, name: NameId) -> &Entry {
        &self.pages[name.0 as usize / PAGE_NAMES].entries[name.0 as usize % PAGE_NAMES]
    }

    pub fn text(&self, name: NameId) -> &str {
        let page = &self.pages[name.0 as usize / PAGE_NAMES];
        let index = name.0 as usize % PAGE_NAMES;
        let start = index
            .checked_sub(1)
            .map_or(0, |before| page.entries[before].end);
        &page.text[start as usize..page.entries[index].end as usize]
    }
}
