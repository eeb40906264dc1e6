//! Moves a probe's events and tables of memory from its own names, devices and clock to the recording's.
//!
//! The table of kinds says which fields of an event hold ids, so no kind is named here.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};
use wire::codes::HoleCause;
use wire::kinds::OpField;
use wire::record::{Device, Holdings, Hole, Shape};
use wire::stack::Entry;
use wire::{Batch, DefinitionId, DeviceId, Event, LaunchShape, Metadata, Overrides, Record};

use super::naming::Namer;
use crate::hub::{Hub, HubState};

/// How long events wait for their device's description, which CUPTI can deliver after the first
/// kernels.
const DEVICE_TIMEOUT: Duration = Duration::from_secs(1);

/// How long events wait for the names in their stacks, which takes that long only with hundreds of
/// megabytes of debug information. Then they go on with what has been named.
const NAMES_TIMEOUT: Duration = Duration::from_secs(5);

/// How long they wait once there is no room for more, so that the probe has to keep what follows. It
/// has room for a second of the fastest program.
const NAMES_TIMEOUT_WHEN_FULL: Duration = Duration::from_millis(400);

/// How long they wait at the end, when nothing can be lost by it.
const NAMES_TIMEOUT_AT_END: Duration = Duration::from_secs(20);

/// How much memory the events that wait may take.
const MAX_HELD_BYTES: usize = 8 << 20;

/// How far past the present a probe's event may end, through the mapping of the GPU's clock.
const MAX_FUTURE_NS: u64 = 2_000_000_000;

pub struct Renumberer {
    hub: Arc<Hub>,
    /// The probe's names and shapes, under its own ids.
    definitions: Metadata,
    /// The catalog's id for each of the probe's. A name has no overrides.
    ids: FxHashMap<DefinitionId, LaunchShape>,
    stack_ids: FxHashMap<DefinitionId, DefinitionId>,
    /// Those among the stacks that have been published before all their names were known.
    unfinished_stacks: Vec<DefinitionId>,
    namer: Namer,
    /// The probe's stacks for which the namer has all its answers.
    named_stacks: FxHashSet<DefinitionId>,
    /// The generation of the catalog in which those ids are valid.
    generation: u64,
    /// The recording's number for each of CUDA's ordinals.
    devices: FxHashMap<DeviceId, DeviceId>,
    held: VecDeque<Held>,
}

/// Something that waits for its devices to be described, or for its stacks to be named.
struct Held {
    since: Instant,
    content: HeldContent,
}

enum HeldContent {
    Events(Batch),
    Holdings(Holdings),
}

impl HeldContent {
    fn bytes(&self) -> usize {
        match self {
            HeldContent::Events(batch) => batch.bytes(),
            HeldContent::Holdings(table) => size_of::<Held>() + size_of_val(&table.holders[..]),
        }
    }

    fn has_device(&self, is_wanted: impl Fn(DeviceId) -> bool) -> bool {
        match self {
            HeldContent::Events(batch) => {
                let mut events = batch.events.iter();
                events.any(|event| has_device(event) && is_wanted(event.device))
            }
            HeldContent::Holdings(table) => is_wanted(table.device),
        }
    }

    fn for_each_stack(&self, each: impl FnMut(DefinitionId)) {
        match self {
            HeldContent::Events(batch) => {
                batch.events.iter().map(|event| event.stack).for_each(each)
            }
            HeldContent::Holdings(table) => table.stacks().for_each(each),
        }
    }
}

impl Renumberer {
    pub fn new(hub: Arc<Hub>, namer: Namer) -> Self {
        Renumberer {
            hub,
            definitions: Metadata::default(),
            ids: FxHashMap::default(),
            stack_ids: FxHashMap::default(),
            unfinished_stacks: Vec::new(),
            namer,
            named_stacks: FxHashSet::default(),
            generation: 0,
            devices: FxHashMap::default(),
            held: VecDeque::new(),
        }
    }

    /// Goes on with the devices of an earlier connection to the same process.
    pub fn inherit_devices(&mut self, devices: FxHashMap<DeviceId, DeviceId>) {
        self.devices = devices;
    }

    /// Gives the recording's number for each of CUDA's ordinals.
    pub fn into_devices(self) -> FxHashMap<DeviceId, DeviceId> {
        self.devices
    }

    /// Takes a name, a shape or a stack, which is published when an event first uses it.
    pub fn define(&mut self, definition: &Record) {
        self.definitions.absorb(definition);
        // A short program's files may be gone by the time that its events arrive.
        if let Record::Stack(stack) = definition {
            want_names(&mut self.namer, &self.definitions, stack.id);
            self.namer.exchange();
        }
    }

    /// What the user should know about the names in stacks.
    pub fn take_notes(&mut self) -> Vec<String> {
        self.namer.take_notes()
    }

    pub fn describe_device(&mut self, mut device: Device<String>) {
        device.name = wire::limits::clip(&device.name).to_owned();
        let hub = self.hub.clone();
        self.add_device(device, &mut hub.lock());
        self.release_ready();
    }

    /// Publishes a batch, as soon as its devices and the names in its stacks are known.
    pub fn publish(&mut self, batch: Batch) {
        self.hold(HeldContent::Events(batch));
    }

    /// Like [`publish`](Self::publish), for a table whose times are the recording's already.
    pub fn publish_holdings(&mut self, holdings: Holdings) {
        self.hold(HeldContent::Holdings(holdings));
    }

    fn hold(&mut self, content: HeldContent) {
        self.held.push_back(Held {
            since: Instant::now(),
            content,
        });
        self.release_ready();
    }

    /// Publishes the batches that need not or cannot wait any longer, and says whether that was
    /// all.
    pub fn release_ready(&mut self) -> bool {
        self.namer.exchange();
        while let Some(oldest) = self.held.front() {
            if self.waits_for_device(oldest) || self.oldest_waits_for_names() {
                return false;
            }
            self.release_oldest();
        }
        true
    }

    fn oldest_waits_for_names(&mut self) -> bool {
        if self.want_names_of_oldest() {
            return false;
        }
        self.namer.exchange();
        let Some(busy_for) = self.namer.busy_for() else {
            return false;
        };
        if self.held_bytes() < MAX_HELD_BYTES {
            return busy_for < NAMES_TIMEOUT;
        }
        self.namer
            .finish_within(NAMES_TIMEOUT_WHEN_FULL.saturating_sub(busy_for));
        false
    }

    /// Has the stacks of the oldest batch named, and says whether they are already.
    fn want_names_of_oldest(&mut self) -> bool {
        let Some(oldest) = self.held.front() else {
            return true;
        };
        let mut unnamed = FxHashSet::default();
        oldest.content.for_each_stack(|stack| {
            if stack == DefinitionId::NONE
                || self.named_stacks.contains(&stack)
                || unnamed.contains(&stack)
            {
                return;
            }
            if want_names(&mut self.namer, &self.definitions, stack) {
                self.named_stacks.insert(stack);
            } else {
                unnamed.insert(stack);
            }
        });
        unnamed.is_empty()
    }

    fn waits_for_device(&self, held: &Held) -> bool {
        held.content
            .has_device(|device| !self.devices.contains_key(&device))
            && held.since.elapsed() < DEVICE_TIMEOUT
            && self.held_bytes() < MAX_HELD_BYTES
    }

    fn held_bytes(&self) -> usize {
        self.held.iter().map(|held| held.content.bytes()).sum()
    }

    pub fn release_all(&mut self) {
        let began = Instant::now();
        while !self.held.is_empty() {
            if !self.want_names_of_oldest() {
                self.namer
                    .finish_within(NAMES_TIMEOUT_AT_END.saturating_sub(began.elapsed()));
            }
            self.release_oldest();
        }
    }

    fn release_oldest(&mut self) {
        match self.held.pop_front().map(|held| held.content) {
            Some(HeldContent::Events(batch)) => self.release_events(batch),
            Some(HeldContent::Holdings(holdings)) => self.release_holdings(holdings),
            None => return,
        }

        for stack in self.unfinished_stacks.drain(..) {
            self.stack_ids.remove(&stack);
        }
        if self.namer.make_room() || self.named_stacks.len() > wire::limits::DEFINITIONS {
            self.named_stacks.clear();
        }
    }

    fn release_holdings(&mut self, mut holdings: Holdings) {
        let hub = self.hub.clone();
        let hub = &mut *hub.lock();
        self.follow_catalog(hub);
        holdings.device = self.device(holdings.device, hub);
        holdings.renumber_stacks(|stack| self.stack(stack, hub));
        hub.publish(holdings.into());
    }

    fn release_events(&mut self, mut batch: Batch) {
        let hub = self.hub.clone();
        let now = hub.clock.now();

        let count = batch.events.len();
        batch.events.retain_mut(|event| {
            event.start = hub.clock.since_origin(event.start);
            event.end = hub.clock.since_origin(event.end);
            may_come_from_probe(event) && event.end <= now + MAX_FUTURE_NS
        });
        let dropped = (count - batch.events.len()) as u64;

        // Ids must not go stale between their lookup and the batch's delivery, so both happen under
        // one lock.
        let hub = &mut *hub.lock();
        self.follow_catalog(hub);
        self.renumber(&mut batch, hub);
        if dropped > 0 {
            let start_ns = now.saturating_sub(MAX_FUTURE_NS);
            let hole = Hole {
                process: batch.process,
                start_ns,
                end_ns: now,
                cause: HoleCause::UNTIMED,
                events: dropped,
            };
            hub.publish(hole.into());
        }
        hub.publish_events(batch);
    }

    /// Makes room in the catalog, and forgets the ids that are no longer valid there.
    fn follow_catalog(&mut self, hub: &mut HubState) {
        if hub.catalog.make_room() {
            hub.catalog_generation += 1;
        }
        let is_full = self.ids.len() + self.stack_ids.len() > wire::limits::DEFINITIONS;
        if self.generation != hub.catalog_generation || is_full {
            self.generation = hub.catalog_generation;
            self.ids.clear();
            self.stack_ids.clear();
        }
    }

    fn renumber(&mut self, batch: &mut Batch, hub: &mut HubState) {
        for index in 0..batch.events.len() {
            let mut event = batch.events[index];
            match event.kind.info().op {
                OpField::Shape | OpField::Name => {
                    let ours = self.definition(event.definition(), hub);
                    event.op = ours.id.0;
                    if !ours.overrides.is_none() {
                        let theirs = batch.overrides_of(&event).unwrap_or(&Overrides::NONE);
                        event.overrides = batch.add_overrides(&theirs.or(&ours.overrides));
                    }
                }
                // Labels travel with their batch, and the rest mean the same to probe and sampler.
                OpField::Label | OpField::Metric | OpField::Counter | OpField::Code => {}
            }
            if event.stack != DefinitionId::NONE {
                event.stack = self.stack(event.stack, hub);
            }
            event.device = if has_device(&event) {
                self.device(event.device, hub)
            } else {
                DeviceId(0)
            };
            batch.events[index] = event;
        }
    }

    /// The catalog's id for a name or shape of the probe's.
    #[inline]
    fn definition(&mut self, theirs: DefinitionId, hub: &mut HubState) -> LaunchShape {
        match self.ids.get(&theirs) {
            Some(&ours) => ours,
            None => self.add_to_catalog(theirs, hub),
        }
    }

    #[cold]
    fn add_to_catalog(&mut self, theirs: DefinitionId, hub: &mut HubState) -> LaunchShape {
        let mut new_records = Vec::new();
        let ours = if let Some(&Record::Shape(shape)) = self.definitions.definition(theirs) {
            let name = self.add_name_to_catalog(shape.name, hub, &mut new_records);
            hub.catalog
                .launch(Shape { name, ..shape }, |shape| new_records.push(shape))
        } else {
            LaunchShape {
                id: self.add_name_to_catalog(theirs, hub, &mut new_records),
                overrides: Overrides::NONE,
            }
        };

        for record in new_records {
            hub.publish(record);
        }
        self.ids.insert(theirs, ours);
        ours
    }

    /// The catalog's id for a stack of the probe's.
    #[inline]
    fn stack(&mut self, theirs: DefinitionId, hub: &mut HubState) -> DefinitionId {
        match self.stack_ids.get(&theirs) {
            Some(&ours) => ours,
            None => self.add_stack_to_catalog(theirs, hub),
        }
    }

    #[cold]
    fn add_stack_to_catalog(&mut self, theirs: DefinitionId, hub: &mut HubState) -> DefinitionId {
        let Some(Record::Stack(stack)) = self.definitions.definition(theirs) else {
            return DefinitionId::NONE;
        };
        let mut entries = Vec::new();
        let mut is_final = true;
        for entry in stack.entries.iter() {
            is_final &= self
                .namer
                .expand(with_texts(entry, &self.definitions), &mut entries);
        }
        wire::stack::shorten(&mut entries);
        if !is_final {
            self.unfinished_stacks.push(theirs);
        }

        let mut new_records = Vec::new();
        let ours = hub
            .catalog
            .stack(&entries, |record| new_records.push(record));
        for record in new_records {
            hub.publish(record);
        }
        self.stack_ids.insert(theirs, ours);
        ours
    }

    fn add_name_to_catalog(
        &self,
        theirs: DefinitionId,
        hub: &mut HubState,
        new_records: &mut Vec<Record>,
    ) -> DefinitionId {
        let Some(Record::Name(name)) = self.definitions.definition(theirs) else {
            return DefinitionId::NONE;
        };
        hub.catalog.name(&name.text, |name| new_records.push(name))
    }

    /// The recording's number for one of CUDA's ordinals.
    #[inline]
    fn device(&mut self, ordinal: DeviceId, hub: &mut HubState) -> DeviceId {
        match self.devices.get(&ordinal) {
            Some(&id) => id,
            None => self.add_undescribed_device(ordinal, hub),
        }
    }

    /// Takes a GPU that was never described for the node's only one, or else keeps it apart from
    /// all others.
    #[cold]
    fn add_undescribed_device(&mut self, ordinal: DeviceId, hub: &mut HubState) -> DeviceId {
        if self.devices.is_empty()
            && let Some(only) = hub.devices.only()
        {
            self.devices.insert(ordinal, only);
            return only;
        }
        let uuid = u128::from(RandomState::new().hash_one(ordinal)).to_le_bytes();
        let device = Device {
            id: ordinal,
            uuid,
            name: format!("CUDA device {ordinal}"),
            ..Device::default()
        };
        self.add_device(device, hub)
    }

    fn add_device(&mut self, device: Device<String>, hub: &mut HubState) -> DeviceId {
        let ordinal = device.id;
        let mut id = DeviceId(u16::MAX);
        if let Some(known) = hub.devices.identify(device).cloned() {
            id = known.id;
            hub.publish(known.into());
        }
        self.devices.insert(ordinal, id);
        id
    }
}

/// Has the addresses in a stack of the probe's named, and says whether they are already.
fn want_names(namer: &mut Namer, definitions: &Metadata, stack: DefinitionId) -> bool {
    let Some(Record::Stack(stack)) = definitions.definition(stack) else {
        return true;
    };
    let mut is_named = true;
    for entry in stack.entries.iter() {
        is_named &= namer.want(&with_texts(entry, definitions));
    }
    is_named
}

/// An entry of the probe's with its texts. A name that it has not defined is empty.
fn with_texts<'a>(entry: &Entry<DefinitionId>, definitions: &'a Metadata) -> Entry<&'a str> {
    entry.map(|&id| match definitions.definition(id) {
        Some(Record::Name(name)) => name.text.as_str(),
        _ => "",
    })
}

#[inline]
fn has_device(event: &Event) -> bool {
    event.kind.info().lane.has_device()
}

/// Whether a probe may send this event. It must not make up the readings of the node's sensors.
#[inline]
fn may_come_from_probe(event: &Event) -> bool {
    event.kind.info().op != OpField::Metric || event.metric() == wire::probe::CPU_WAIT_METRIC
}

#[cfg(test)]
mod tests {
    use wire::record::{Header, Name};
    use wire::{Kind, ProcessId};

    use super::*;
    use crate::hub::{Clock, Item};
    use crate::system::file_view::FileView;

    #[test]
    fn names_and_devices_are_renumbered_in_kinds_that_this_release_does_not_know() {
        const NAMED_GPU_WORK: Kind = Kind::Unknown(15);
        const NAMED: Kind = Kind::Unknown(63);
        let hub = Hub::new(Clock::start(), Header::new());
        let subscription = hub.subscribe(0, 1 << 20);
        let mut renumberer = Renumberer::new(hub, Namer::new(FileView::of(0, 0)));

        renumberer.define(
            &Name {
                id: DefinitionId(77),
                text: "new".to_owned(),
            }
            .into(),
        );
        renumberer.describe_device(Device {
            id: DeviceId(5),
            uuid: [1; 16],
            ..Device::default()
        });
        let events = [NAMED_GPU_WORK, NAMED].map(|kind| Event {
            kind,
            op: 77,
            device: DeviceId(5),
            ..Event::default()
        });
        renumberer.publish(Batch {
            events: events.to_vec(),
            ..Batch::new(ProcessId(1))
        });

        let mut metadata = Metadata::default();
        let mut published = Vec::new();
        while let Some(item) = subscription.recv(Instant::now()) {
            match item {
                Item::Record(record) => _ = metadata.absorb(&record),
                Item::Events(batch) => published.extend_from_slice(&batch.events),
            }
        }
        assert_eq!(published.len(), 2);
        for event in published {
            let name = Name {
                id: event.definition(),
                text: "new".to_owned(),
            };
            assert_eq!(metadata.definition(event.definition()), Some(&name.into()));
            assert_eq!(event.device, DeviceId(0));
        }
    }
}
