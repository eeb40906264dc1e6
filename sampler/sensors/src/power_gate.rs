//! Lets an idle GPU power down although its load is being sampled.
//!
//! Asking the driver for the load restarts the GPU's idle timer. So once the load has been zero for
//! a few readings, polling backs off for longer than that timer runs. Meanwhile only the GPU's
//! power state is watched, which is free.

use std::time::{Duration, Instant};

use crate::sys_path::{Attribute, SysPath};

/// The idle readings in a row after which polling backs off. A load covers only a few ms, so a
/// single zero does not mean that the work is over.
const IDLE_READINGS_BEFORE_BACKOFF: u32 = 3;

/// The idle timer's slack, and the time that powering down takes.
const MARGIN: Duration = Duration::from_millis(200);

/// The length of the idle timer where it cannot be read.
const DEFAULT_DELAY: Duration = Duration::from_millis(500);

/// Whether a GPU may be asked for its load.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PowerState {
    On,
    /// The GPU is on, and is being left alone so that it can power down.
    BackingOff,
    Off,
}

/// A file that answers a question with yes or no.
struct Flag {
    file: Attribute,
    /// The file's text when the answer is yes.
    yes: &'static str,
}

impl Flag {
    fn new(file: SysPath, yes: &'static str) -> Self {
        Flag {
            file: file.attribute(),
            yes,
        }
    }

    fn is_set(&mut self) -> bool {
        self.file.text() == Ok(self.yes)
    }
}

/// Decides when the load of one GPU may be read.
pub struct PowerGate {
    stays_on: Flag,
    is_off: Flag,
    /// The file with the length of the idle timer, in ms.
    delay: Attribute,
    idle_readings: u32,
    backoff_until: Option<Instant>,
}

impl PowerGate {
    /// Makes the gate of a GPU that the nvgpu driver runs, from the GPU's folder.
    pub fn nvgpu(gpu: &SysPath) -> Self {
        let stays_on = Flag::new(gpu.join("railgate_enable"), "0");
        let is_off = Flag::new(gpu.join("is_railgated"), "yes");
        PowerGate::new(stays_on, is_off, gpu.join("railgate_delay"))
    }

    /// Makes the gate of a device under the kernel's run-time power management.
    pub fn runtime(device: &SysPath) -> Self {
        let stays_on = Flag::new(device.join("power/control"), "on");
        let is_off = Flag::new(device.join("power/runtime_status"), "suspended");
        PowerGate::new(stays_on, is_off, device.join("power/autosuspend_delay_ms"))
    }

    fn new(stays_on: Flag, is_off: Flag, delay: SysPath) -> Self {
        PowerGate {
            stays_on,
            is_off,
            delay: delay.attribute(),
            idle_readings: 0,
            backoff_until: None,
        }
    }

    /// The length of a backoff, which is zero if the GPU never powers down.
    pub fn backoff(&mut self) -> Duration {
        if self.stays_on.is_set() {
            return Duration::ZERO;
        }
        let delay = match self.delay.integer().map(u32::try_from) {
            Ok(Ok(milliseconds)) => Duration::from_millis(milliseconds.into()),
            _ => DEFAULT_DELAY,
        };
        delay + MARGIN
    }

    pub fn state(&mut self) -> PowerState {
        if self.is_off.is_set() {
            self.idle_readings = 0;
            self.backoff_until = None;
            PowerState::Off
        } else if self
            .backoff_until
            .is_some_and(|until| Instant::now() < until)
        {
            PowerState::BackingOff
        } else {
            PowerState::On
        }
    }

    /// Takes note of a load that was read in the state `On`. A failed reading counts as idle.
    pub fn observe_load(&mut self, is_busy: bool) {
        if is_busy {
            self.idle_readings = 0;
            return;
        }
        self.idle_readings = self.idle_readings.saturating_add(1);
        if self.idle_readings >= IDLE_READINGS_BEFORE_BACKOFF {
            self.backoff_until = Some(Instant::now() + self.backoff());
        }
    }
}
