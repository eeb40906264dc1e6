//! Writes staged events, each with the shape, name or label that the table of kinds says its `op`
//! refers to.

use rustc_hash::FxHashMap;
use wire::codes::CallRole;
use wire::kinds::{CorrelationField, OpField};
use wire::record::Shape;
use wire::{Batch, Catalog, DefinitionId, Event, Kind, LaunchShape, Overrides};

use super::event::StagedEvent;
use super::python::{self, Level};
use super::text_store::{CACHE_BYTES, CACHE_ENTRY_BYTES, TextStore};
use crate::Error;
use crate::writer::TraceWriter;

/// Each cache is emptied when it has more entries than this.
const MAX_CACHE_ENTRIES: usize = CACHE_BYTES / CACHE_ENTRY_BYTES;

/// The cache of stacks is emptied when they have more levels than this between them.
const MAX_CACHED_LEVELS: usize = CACHE_BYTES / size_of::<Level>();

/// Turns the offsets of a [`TextStore`] into ids and labels.
#[derive(Default)]
pub struct EventWriter {
    texts: TextStore,
    catalog: Catalog,
    /// A cache of the ids of names and shapes, by offset. Only shapes have overrides.
    ids: FxHashMap<u64, LaunchShape>,
    /// A cache of the ids of stacks.
    stack_ids: FxHashMap<Vec<Level>, DefinitionId>,
    cached_levels: usize,
    /// A cache of the roles of calls, by the offset of their name.
    call_roles: FxHashMap<u64, Option<CallRole>>,
    last_range_id: u32,
    /// Holds one event at a time. It is kept for its allocations.
    batch: Batch,
}

impl EventWriter {
    pub fn new(texts: TextStore) -> Self {
        EventWriter {
            texts,
            ..Self::default()
        }
    }

    /// Writes `event`, which is `staged` on the recording's clock.
    pub fn write(
        &mut self,
        staged: &StagedEvent,
        mut event: Event,
        writer: &mut TraceWriter,
    ) -> Result<(), Error> {
        let info = event.kind.info();
        match info.op {
            OpField::Shape | OpField::Name => {
                let definition = self.definition(staged, writer)?;
                event.op = definition.id.0;
                event.overrides = self.batch.add_overrides(&definition.overrides);
            }
            OpField::Label => {
                event.op = 0;
                self.batch.labels.push(self.texts.read_label(staged.op)?);
            }
            OpField::Metric | OpField::Counter | OpField::Code => {}
        }
        if info.correlation == CorrelationField::Range {
            self.last_range_id = self.last_range_id.wrapping_add(1);
            event.correlation = self.last_range_id;
        }
        self.batch.process = staged.process;
        self.batch.events.push(event);
        writer.batch(&self.batch);
        self.batch.events.clear();
        self.batch.labels.clear();
        self.batch.overrides.clear();
        Ok(())
    }

    /// What the event does if it is a call, as far as that matters for finding launches without
    /// work.
    pub fn call_role(&mut self, staged: &StagedEvent) -> Result<Option<CallRole>, Error> {
        if staged.kind != Kind::Call {
            return Ok(None);
        }
        if let Some(&role) = self.call_roles.get(&staged.op) {
            return Ok(role);
        }
        if self.call_roles.len() > MAX_CACHE_ENTRIES {
            self.call_roles.clear();
        }
        let role = CallRole::of(&self.texts.read_name(staged.op)?);
        self.call_roles.insert(staged.op, role);
        Ok(role)
    }

    /// The id of the event's name or shape, which is defined when it is first asked for.
    fn definition(
        &mut self,
        staged: &StagedEvent,
        writer: &mut TraceWriter,
    ) -> Result<LaunchShape, Error> {
        if let Some(&known) = self.ids.get(&staged.op) {
            return Ok(known);
        }
        self.make_room();
        let definition = if staged.kind.info().op == OpField::Shape {
            let (name, shape) = self.texts.read_kernel(staged.op)?;
            let name = self.catalog.name(&name, |name| writer.record(name));
            self.catalog
                .launch(Shape { name, ..shape }, |shape| writer.record(shape))
        } else {
            let id = self
                .catalog
                .name(&self.texts.read_name(staged.op)?, |name| {
                    writer.record(name)
                });
            LaunchShape {
                id,
                overrides: Overrides::NONE,
            }
        };
        self.ids.insert(staged.op, definition);
        Ok(definition)
    }

    /// The id of a stack, which is defined when it is first asked for.
    pub fn stack(
        &mut self,
        levels: Vec<Level>,
        writer: &mut TraceWriter,
    ) -> Result<DefinitionId, Error> {
        if levels.is_empty() {
            return Ok(DefinitionId::NONE);
        }
        if let Some(&known) = self.stack_ids.get(&levels) {
            return Ok(known);
        }
        self.make_room();
        let entries = python::entries(&levels, &mut self.texts)?;
        let id = self.catalog.stack(&entries, |record| writer.record(record));
        self.cached_levels += levels.len();
        self.stack_ids.insert(levels, id);
        Ok(id)
    }

    /// Empties the caches of ids if they are full or out of date.
    fn make_room(&mut self) {
        if self.catalog.make_room()
            || self.ids.len() + self.stack_ids.len() > MAX_CACHE_ENTRIES
            || self.cached_levels > MAX_CACHED_LEVELS
        {
            self.ids.clear();
            self.stack_ids.clear();
            self.cached_levels = 0;
        }
    }
}
