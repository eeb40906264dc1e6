//! A sorted list of keys and packed values.
//!
//! An entry is a header, the part of its key that differs from the key before, and its value.
//! Entries are stored in small pages, so that a search reads little, and so that a run which is
//! being merged can give its memory back.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::{read, write};

/// A key as numbers, which sort in the order of the keys.
pub(crate) type Words = [u32; WORDS];

const WORDS: usize = 6;

/// A page is closed once it holds this much.
const PAGE_BYTES: usize = 1024;

/// What comes first in an entry. It mostly packs into one byte.
struct Header {
    value_bytes: usize,
    /// The first word of the key that differs from the key before. The entry holds the difference.
    position: usize,
    /// Whether the words after that one follow too. If not, they are as before.
    has_later_words: bool,
}

impl Header {
    fn to_number(&self) -> usize {
        (self.value_bytes * WORDS + self.position) * 2 + usize::from(self.has_later_words)
    }

    fn from_number(number: usize) -> Self {
        Header {
            value_bytes: number / 2 / WORDS,
            position: number / 2 % WORDS,
            has_later_words: number % 2 == 1,
        }
    }
}

/// About [`PAGE_BYTES`] of entries, which can be read without those before them.
#[derive(Serialize, Deserialize)]
struct Page {
    first_key: Words,
    bytes: Box<[u8]>,
}

/// Entries in rising order of key.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Run {
    pages: VecDeque<Page>,
    last_key: Words,
}

/// Makes a run, an entry at a time.
#[derive(Default)]
pub(super) struct RunWriter {
    run: Run,
    /// The page that is being filled.
    page: Vec<u8>,
    /// The first key of that page.
    first_key: Words,
}

impl RunWriter {
    /// Adds an entry whose key is greater than all before.
    pub fn push(&mut self, key: Words, value: &[u8]) {
        let mut previous = std::mem::replace(&mut self.run.last_key, key);
        if self.page.is_empty() {
            self.first_key = key;
            previous = key;
        }
        let position = (0..WORDS)
            .find(|&position| key[position] != previous[position])
            .unwrap_or(0);
        let has_later_words = (position + 1..WORDS).any(|later| key[later] != previous[later]);
        let header = Header {
            value_bytes: value.len(),
            position,
            has_later_words,
        };
        write(
            &mut self.page,
            &(header.to_number(), key[position] - previous[position]),
        );
        if has_later_words {
            for word in &key[position + 1..] {
                write(&mut self.page, word);
            }
        }
        self.page.extend_from_slice(value);
        if self.page.len() >= PAGE_BYTES {
            self.close_page();
        }
    }

    fn close_page(&mut self) {
        self.run.pages.push_back(Page {
            first_key: self.first_key,
            bytes: self.page[..].into(),
        });
        self.page.clear();
    }

    pub fn finish(mut self) -> Run {
        if !self.page.is_empty() {
            self.close_page();
        }
        self.run.pages.shrink_to_fit();
        self.run
    }
}

impl Run {
    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        self.pages
            .iter()
            .map(|page| size_of::<Page>() + page.bytes.len())
            .sum()
    }

    /// The first key of each page.
    pub fn page_keys(&self) -> impl Iterator<Item = Words> {
        self.pages.iter().map(|page| page.first_key)
    }

    /// The index of the first page that can hold `key` or a greater one.
    fn page_of(&self, key: Words) -> usize {
        if key > self.last_key {
            return self.pages.len();
        }
        self.pages
            .partition_point(|page| page.first_key <= key)
            .saturating_sub(1)
    }

    /// Frees the pages that hold only keys less than `key`.
    pub fn discard_before(&mut self, key: Words) {
        self.pages.drain(..self.page_of(key));
    }

    /// The entries whose keys are from `first` to `last`, in order.
    pub fn range(&self, first: Words, last: Words) -> impl Iterator<Item = (Words, &[u8])> {
        let entries = self
            .pages
            .range(self.page_of(first)..)
            .flat_map(|page| Reader {
                rest: &page.bytes,
                key: page.first_key,
            });
        entries
            .skip_while(move |(key, _)| *key < first)
            .take_while(move |(key, _)| *key <= last)
    }
}

/// Reads the entries of a page.
struct Reader<'a> {
    rest: &'a [u8],
    key: Words,
}

impl<'a> Iterator for Reader<'a> {
    type Item = (Words, &'a [u8]);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.rest.is_empty() {
            return None;
        }
        let header = Header::from_number(read(&mut self.rest));
        self.key[header.position] += read::<u32>(&mut self.rest);
        if header.has_later_words {
            for word in &mut self.key[header.position + 1..] {
                *word = read(&mut self.rest);
            }
        }
        let value = self.rest.split_off(..header.value_bytes)?;
        Some((self.key, value))
    }
}
