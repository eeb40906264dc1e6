//! Gives each GPU one number in the recording, although every process may call its own GPU 0.

use wire::DeviceId;
use wire::record::Device;

type Uuid = [u8; 16];

const UNKNOWN_UUID: Uuid = [0; 16];

/// The limit for GPUs. More can only come from a probe that makes them up.
const MAX_DEVICES: usize = 1024;

/// The recording's GPUs. A MIG instance is one of them, and its card is not.
#[derive(Default)]
pub struct Devices(Vec<KnownDevice>);

struct KnownDevice {
    device: Device<String>,
    /// For a MIG instance, the card that it is part of.
    card_uuid: Option<Uuid>,
}

impl Devices {
    /// Adds a GPU that the sensors found, under their number. Returns `false` if CUDA has described
    /// it already.
    pub fn add_from_sensors(&mut self, device: &Device<String>) -> bool {
        self.add_if_new(KnownDevice {
            device: device.clone(),
            card_uuid: None,
        })
    }

    /// Adds a MIG instance of the card with this UUID, as [`Self::add_from_sensors`] adds a GPU.
    pub fn add_mig_instance(&mut self, instance: &Device<String>, card_uuid: Uuid) -> bool {
        self.add_if_new(KnownDevice {
            device: instance.clone(),
            card_uuid: Some(card_uuid),
        })
    }

    fn add_if_new(&mut self, new: KnownDevice) -> bool {
        let is_new = self
            .devices()
            .all(|known| known.id != new.device.id && known.uuid != new.device.uuid);
        if is_new {
            self.0.push(new);
        }
        is_new
    }

    /// Takes a probe's description of a GPU, and returns it under the recording's number.
    pub fn identify(&mut self, device: Device<String>) -> Option<&Device<String>> {
        // On a Jetson the sensors know that there is a GPU, but only CUDA knows its UUID.
        let index = self
            .position(&device.uuid)
            .or_else(|| self.position(&UNKNOWN_UUID))
            .unwrap_or(self.0.len());
        if index == self.0.len() && index < MAX_DEVICES {
            let id = DeviceId(
                self.devices()
                    .map(|known| known.id.0 + 1)
                    .max()
                    .unwrap_or(0),
            );
            self.0.push(KnownDevice {
                device: Device {
                    id,
                    ..Device::default()
                },
                card_uuid: None,
            });
        }

        let known = self.0.get_mut(index)?;
        let before = std::mem::replace(&mut known.device, device);
        known.device.id = before.id;
        // CUDA may give the card's name and UUID, which would make an instance pass for the whole
        // card.
        if known.card_uuid.is_some() {
            known.device.name = before.name;
            known.device.uuid = before.uuid;
        }
        Some(&known.device)
    }

    /// Finds the index of the GPU with this UUID. Older CUDA calls give a MIG instance its card's
    /// UUID, which tells the instance only if the card has no other.
    fn position(&self, uuid: &Uuid) -> Option<usize> {
        if let Some(index) = self.devices().position(|known| known.uuid == *uuid) {
            return Some(index);
        }
        let mut instances =
            (0..self.0.len()).filter(|&index| self.0[index].card_uuid == Some(*uuid));
        let first = instances.next()?;
        if instances.next().is_none() {
            Some(first)
        } else {
            None
        }
    }

    fn devices(&self) -> impl Iterator<Item = &Device<String>> {
        self.0.iter().map(|known| &known.device)
    }

    pub fn number_of(&self, uuid: &Uuid) -> Option<DeviceId> {
        self.position(uuid).map(|index| self.0[index].device.id)
    }

    /// The number of the node's only GPU, if it has exactly one.
    pub fn only(&self) -> Option<DeviceId> {
        if let [only] = &self.0[..] {
            Some(only.device.id)
        } else {
            None
        }
    }

    /// The major and minor compute capability of each GPU for which they are known.
    pub fn compute_capabilities(&self) -> Vec<[u32; 2]> {
        self.devices()
            .map(|device| device.compute_capability)
            .filter(|[major, _]| *major > 0)
            .collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
