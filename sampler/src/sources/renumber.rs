//! Moves a probe's events from its own names, devices and clock to the recording's.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use wire::DefinitionId;
use wire::DeviceId;
use wire::codes::HoleCause;
use wire::record::{Device, Hole, Shape};
use wire::{Batch, Kind, LaunchShape, Metadata, Overrides, Record};

use crate::hub::{Hub, State};

/// CUPTI can deliver a device's description after its first kernels, which wait this long for it...
const DEVICE_TIMEOUT: Duration = Duration::from_secs(1);
/// ...as long as they take no more than this.
const HELD_BYTES: usize = 8 << 20;

/// How far past the present a probe's event may end, through the mapping of the GPU's clock.
const FUTURE_NS: u64 = 2_000_000_000;

/// The id of a name that was never defined. The catalog never gives it out.
const UNDEFINED: DefinitionId = DefinitionId(0);

pub struct Renumberer {
    hub: Arc<Hub>,
    definitions: Metadata,
    /// From the probe's ids to the catalog's, valid in one generation of the catalog. A name has no overrides.
    ids: FxHashMap<DefinitionId, LaunchShape>,
    generation: u64,
    /// From CUDA's ordinals to the recording's numbers.
    devices: FxHashMap<DeviceId, DeviceId>,
    held: VecDeque<(Instant, Batch)>,
}

impl Renumberer {
    pub fn new(hub: Arc<Hub>) -> Self {
        let (ids, devices) = Default::default();
        Renumberer { hub, definitions: Metadata::default(), ids, generation: 0, devices, held: VecDeque::new() }
    }

    pub fn define(&mut self, definition: &Record) {
        self.definitions.absorb(definition);
    }

    pub fn describe_device(&mut self, device: Device<String>) {
        let hub = self.hub.clone();
        self.add_device(Device { name: wire::limits::clip(&device.name).to_owned(), ..device }, &mut hub.lock());
        self.release_overdue();
    }

    pub fn publish(&mut self, batch: Batch) {
        self.held.push_back((Instant::now(), batch));
        self.release_overdue();
    }

    /// Publishes the batches that need not or cannot wait any longer, and says whether that was all of them.
    pub fn release_overdue(&mut self) -> bool {
        while let Some((since, batch)) = self.held.front() {
            let mut gpu_work = batch.events.iter().filter(|event| event.kind.is_gpu_work());
            let may_wait = || {
                since.elapsed() < DEVICE_TIMEOUT
                    && self.held.iter().map(|(_, held)| held.bytes()).sum::<usize>() < HELD_BYTES
            };
            if gpu_work.any(|event| !self.devices.contains_key(&event.device)) && may_wait() {
                return false;
            }
            self.release_one();
        }
        true
    }

    pub fn release_all(&mut self) {
        while !self.held.is_empty() {
            self.release_one();
        }
    }

    fn release_one(&mut self) {
        let Some((_, mut batch)) = self.held.pop_front() else { return };
        let (shared, count) = (self.hub.clone(), batch.events.len());
        let (clock, now) = (shared.clock, shared.clock.now());
        batch.events.retain_mut(|event| {
            (event.start, event.end) = (clock.since_origin(event.start), clock.since_origin(event.end));
            let is_own = event.kind != Kind::Sample || event.metric() == wire::probe::CPU_WAIT_METRIC;
            is_own && event.end <= now + FUTURE_NS
        });

        // Ids must not go stale between their lookup and the batch's delivery, so both happen under one lock.
        let hub = &mut *shared.lock();
        hub.catalog_generation += u64::from(hub.catalog.make_room());
        if self.generation != hub.catalog_generation || self.ids.len() > wire::limits::DEFINITIONS {
            self.generation = hub.catalog_generation;
            self.ids.clear();
        }
        for index in 0..batch.events.len() {
            let mut event = batch.events[index];
            if event.kind.is_defined() {
                let ours = self.id(event.definition(), hub);
                event.op = ours.id.0;
                if !ours.overrides.is_none() {
                    let theirs = batch.overrides_of(&event).unwrap_or(&Overrides::NONE);
                    event.overrides = batch.add_overrides(&theirs.or(&ours.overrides));
                }
            }
            event.device = if event.kind.is_gpu_work() { self.device(event.device, hub) } else { DeviceId(0) };
            batch.events[index] = event;
        }
        if let events @ 1.. = (count - batch.events.len()) as u64 {
            let (process, start_ns) = (batch.process, now.saturating_sub(FUTURE_NS));
            hub.publish(Hole { process, start_ns, end_ns: now, cause: HoleCause::UNTIMED, events }.into());
        }
        hub.publish_events(batch);
    }

    #[inline]
    fn id(&mut self, theirs: DefinitionId, hub: &mut State) -> LaunchShape {
        self.ids.get(&theirs).copied().unwrap_or_else(|| self.catalogue(theirs, hub))
    }

    #[cold]
    fn catalogue(&mut self, theirs: DefinitionId, hub: &mut State) -> LaunchShape {
        let mut fresh = Vec::new();
        let mut name = |id| match self.definitions.definition(id) {
            Some(Record::Name(name)) => hub.catalog.name(&name.text, |name| fresh.push(name)),
            _ => UNDEFINED,
        };
        let ours = match self.definitions.definition(theirs) {
            Some(&Record::Shape(shape)) => {
                let name = name(shape.name);
                hub.catalog.launch(Shape { name, ..shape }, |shape| fresh.push(shape))
            }
            _ => LaunchShape { id: name(theirs), overrides: Overrides::NONE },
        };
        fresh.into_iter().for_each(|definition| hub.publish(definition));
        self.ids.insert(theirs, ours);
        ours
    }

    /// A GPU that was never described is the node's only one, or else is kept apart from all others.
    fn device(&mut self, ordinal: DeviceId, hub: &mut State) -> DeviceId {
        self.devices.get(&ordinal).copied().unwrap_or_else(|| {
            if let Some(only) = hub.devices.only().filter(|_| self.devices.is_empty()) {
                return *self.devices.entry(ordinal).or_insert(only);
            }
            let uuid = u128::from(RandomState::new().hash_one(ordinal)).to_le_bytes();
            self.add_device(
                Device { id: ordinal, uuid, name: format!("CUDA device {ordinal}"), ..Device::default() },
                hub,
            )
        })
    }

    fn add_device(&mut self, device: Device<String>, hub: &mut State) -> DeviceId {
        let ordinal = device.id;
        let known = hub.devices.identify(device).cloned();
        let id = known.as_ref().map_or(DeviceId(u16::MAX), |known| known.id);
        known.into_iter().for_each(|known| hub.publish(known.into()));
        self.devices.insert(ordinal, id);
        id
    }
}
