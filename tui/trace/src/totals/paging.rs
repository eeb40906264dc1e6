//! Adds up the page faults and migrations of managed memory, and charges the faults to kernels.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use wire::codes::Direction;
use wire::measure::Span;
use wire::memory::Move;
use wire::{DeviceId, Kind};

use crate::ids::{NameId, StackId};
use crate::item::{Item, Work};
use crate::slice::Slice;
use crate::sums::merge::Merge;

/// The most kernels that are taken to run at once.
const MAX_RUNNING: usize = 128;

/// What the driver did for managed memory in a window.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Paging {
    pub devices: BTreeMap<DeviceId, DevicePaging>,
    /// The time in which kernels waited for their pages.
    pub kernels: FxHashMap<FaultingKernel, FaultTime>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DevicePaging {
    /// How many groups of faults the driver served.
    pub faults: u64,
    /// The bytes that moved without the program's asking.
    pub to_gpu_bytes: u64,
    pub to_host_bytes: u64,
}

/// The launches of one kernel from one stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FaultingKernel {
    pub device: DeviceId,
    pub name: NameId,
    pub stack: Option<StackId>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FaultTime {
    pub ns: u64,
    /// The span of the last launch that waited.
    pub last_launch: Span,
}

impl Paging {
    pub(super) fn add(&mut self, slice: &Slice) {
        let items = &slice.tracks.paging.items;
        for item in items {
            let device = self.devices.entry(item.event.device).or_default();
            if slice.span.contains(item.event.start) {
                device.count(item);
            }
        }
        for (&id, device) in &slice.tracks.work.devices {
            let faults = items
                .iter()
                .filter(|item| item.event.kind == Kind::PageFaults && item.event.device == id);
            self.charge(faults, &device.work, slice.span);
        }
    }

    /// Charges each moment of `faults` to the running kernel that began last. The records do not say
    /// which one faulted, and a kernel touches most of its pages early.
    fn charge<'a>(&mut self, faults: impl Iterator<Item = &'a Item>, work: &[Work], window: Span) {
        let mut upcoming = work
            .iter()
            .filter(|own| own.is_kernel_or_graph())
            .peekable();
        let mut running: Vec<&Work> = Vec::new();
        let mut charged_until = window.start;
        for fault in faults {
            let span = fault.span().clip(Span::new(charged_until, window.end));
            charged_until = charged_until.max(span.end);
            while let Some(kernel) = upcoming.next_if(|kernel| kernel.span.start < span.end) {
                if kernel.span.end > span.start {
                    running.push(kernel);
                }
            }
            running.retain(|kernel| kernel.span.end > span.start);
            running.drain(..running.len().saturating_sub(MAX_RUNNING));

            let mut rest = span;
            let own_kernels = running
                .iter()
                .filter(|kernel| kernel.process == fault.process);
            for kernel in own_kernels.rev() {
                let part = kernel.span.clip(rest);
                if part.is_empty() {
                    continue;
                }
                rest.end = part.start;
                let key = FaultingKernel {
                    device: kernel.device,
                    name: kernel.name,
                    stack: kernel.stack(),
                };
                self.kernels.entry(key).or_default().merge(&FaultTime {
                    ns: part.duration(),
                    last_launch: kernel.span,
                });
            }
        }
    }
}

impl DevicePaging {
    fn count(&mut self, item: &Item) {
        let what = Move::from_op(item.event.op);
        let total = match item.event.kind {
            Kind::PageFaults => &mut self.faults,
            _ if what.is_requested => return,
            _ if what.direction == Direction::DEVICE_TO_HOST => &mut self.to_host_bytes,
            _ => &mut self.to_gpu_bytes,
        };
        *total = total.saturating_add(item.event.value.max(0) as u64);
    }
}

impl Merge for Paging {
    fn merge(&mut self, later: &Self) {
        let Paging { devices, kernels } = later;
        Merge::merge(&mut self.devices, devices);
        self.kernels.merge(kernels);
    }
}

impl Merge for DevicePaging {
    fn merge(&mut self, later: &Self) {
        let DevicePaging {
            faults,
            to_gpu_bytes,
            to_host_bytes,
        } = *later;
        self.faults = self.faults.saturating_add(faults);
        self.to_gpu_bytes = self.to_gpu_bytes.saturating_add(to_gpu_bytes);
        self.to_host_bytes = self.to_host_bytes.saturating_add(to_host_bytes);
    }
}

impl Merge for FaultTime {
    fn merge(&mut self, later: &Self) {
        let FaultTime { ns, last_launch } = *later;
        self.ns = self.ns.saturating_add(ns);
        self.last_launch = last_launch;
    }
}
