//! Events of one process, with the text and the overrides that they refer to.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::{Deserialize, Serialize};

use crate::{Event, Kind, Overrides, ProcessId, limits};

/// The text of a range or mark.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Label {
    /// The NVTX domain, which is empty for the default one.
    pub domain: String,
    pub text: String,
}

impl Label {
    /// Makes a label, with both texts cut to the format's limit.
    pub fn new(domain: &str, text: &str) -> Self {
        Label {
            domain: limits::clip(domain).to_owned(),
            text: limits::clip(text).to_owned(),
        }
    }

    /// The most that the label adds to a block.
    pub fn bytes(&self) -> usize {
        self.domain.len() + self.text.len() + 6
    }
}

/// Events of one process. Batches go into an [`Encoder`](crate::Encoder) and come out of blocks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Batch {
    pub process: ProcessId,
    pub events: Vec<Event>,
    /// The texts that the `op` of labelled events is an index into.
    pub labels: Vec<Label>,
    /// The values that the `overrides` field of kernels refers to.
    pub overrides: Vec<Overrides>,
}

impl Batch {
    pub fn new(process: ProcessId) -> Self {
        Batch {
            process,
            ..Self::default()
        }
    }

    /// Adds a range or mark, setting its `op`.
    pub fn push_labelled(&mut self, event: Event, label: Label) {
        self.events.push(Event {
            op: self.labels.len() as u32,
            ..event
        });
        self.labels.push(label);
    }

    /// The label of a range or mark in this batch.
    pub fn label(&self, event: &Event) -> Option<&Label> {
        self.labels
            .get(event.op as usize)
            .filter(|_| event.kind.is_labelled())
    }

    /// Keeps `overrides`, and returns the value for the `overrides` field of a kernel that has
    /// them.
    #[inline]
    pub fn add_overrides(&mut self, overrides: &Overrides) -> u32 {
        if overrides.is_none() {
            return 0;
        }
        if self.overrides.last() != Some(overrides) {
            self.overrides.push(*overrides);
        }
        self.overrides.len() as u32
    }

    /// The overrides of a kernel in this batch, if it has any.
    #[inline]
    pub fn overrides_of(&self, event: &Event) -> Option<&Overrides> {
        let index = event.overrides.checked_sub(1)?;
        self.overrides
            .get(index as usize)
            .filter(|_| event.kind == Kind::Kernel)
    }

    /// A batch of `events`, which were taken from this one, with all that they refer to.
    pub fn with_events(&self, mut events: Vec<Event>) -> Batch {
        let mut batch = Batch {
            labels: self.labels.clone(),
            ..Batch::new(self.process)
        };
        for event in &mut events {
            if let Some(overrides) = self.overrides_of(event) {
                event.overrides = batch.add_overrides(overrides);
            }
        }
        batch.events = events;
        batch
    }

    /// The memory that the batch holds.
    pub fn bytes(&self) -> usize {
        let labels: usize = self
            .labels
            .iter()
            .map(|label| label.bytes() + size_of::<Label>())
            .sum();
        let overrides = self.overrides.capacity() * size_of::<Overrides>();
        size_of::<Self>() + self.events.capacity() * size_of::<Event>() + labels + overrides
    }
}

/// A batch being gathered for one block, in which each label stands once.
#[derive(Default)]
pub struct BlockBuilder {
    pub batch: Batch,
    /// The index of each label by its hash, so that no text is copied twice. Two labels with one
    /// hash only cost a repetition.
    label_indexes: FxHashMap<u64, u32>,
    label_bytes: usize,
    overridden_kernels: usize,
}

impl BlockBuilder {
    /// Adds an event of `source`, together with its label or overrides.
    #[inline]
    pub fn push(&mut self, mut event: Event, source: &Batch) {
        if event.kind.is_labelled() {
            event.op = self.index_of(source.label(&event).unwrap_or(&Label::default()));
        } else if event.overrides != 0 {
            let overrides = source.overrides_of(&event).unwrap_or(&Overrides::NONE);
            event.overrides = self.batch.add_overrides(overrides);
            self.overridden_kernels += 1;
        }
        self.batch.events.push(event);
    }

    /// The index of a label, which is added if it is new.
    #[inline(never)]
    fn index_of(&mut self, label: &Label) -> u32 {
        let hash = FxBuildHasher.hash_one(label);
        if let Some(&index) = self.label_indexes.get(&hash)
            && self.batch.labels[index as usize] == *label
        {
            return index;
        }

        let label = Label::new(&label.domain, &label.text);
        let index = self.batch.labels.len() as u32;
        self.label_bytes += label.bytes();
        self.label_indexes.insert(hash, index);
        self.batch.labels.push(label);
        index
    }

    /// Whether the block has `max_events`, or has reached one of the format's limits.
    pub fn is_full(&self, max_events: usize) -> bool {
        self.batch.events.len() >= max_events
            || self.label_bytes >= limits::LABEL_BYTES
            || self.overridden_kernels >= limits::OVERRIDDEN_KERNELS
    }

    pub fn clear(&mut self) {
        self.batch.events.clear();
        self.batch.labels.clear();
        self.label_indexes.clear();
        self.label_bytes = 0;
        self.batch.overrides.clear();
        self.overridden_kernels = 0;
    }
}
