//! Everything that the probe keeps for one process.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use cupti::Tracing;
use cupti::search::Places;

use crate::activity::Translator;
use crate::control::Control;
use crate::nvtx::{Annotations, Strings};
use crate::outbox::Outbox;
use crate::system::{self, PerProcess, guarded};
use crate::threads::Threads;
use crate::{control, exit_hook, link, spool};

/// How long a thread waits for the annotations during an exit, before it takes their lock to be held for good.
const EXIT_LOCK_TIMEOUT: Duration = Duration::from_millis(20);

static PROBE: PerProcess<Probe> = PerProcess::new();

#[derive(Default)]
pub struct Probe {
    pub outbox: Outbox,
    pub control: Control,
    pub counters: crate::counters::Counters,
    pub translator: Mutex<Translator>,
    annotations: Mutex<Annotations>,
    pub strings: Mutex<Strings>,
    pub threads: Mutex<Threads>,
    /// Made for the first recording, and used by all later ones.
    pub tracing: OnceLock<&'static Tracing>,
    /// Whether this process has loaded a CUPTI, and not one that it was forked from.
    pub has_tried_cupti: AtomicBool,
    pub standby_socket: OnceLock<PathBuf>,
    is_exiting: AtomicBool,
    /// A child that ran no fork handlers, as after `_Fork`, still has its parent's probe.
    pid: u32,
}

impl Probe {
    pub fn existing() -> Option<&'static Self> {
        PROBE.get()
    }

    /// In a forked child `self` is the parent's probe, whose locks may be held for ever.
    pub fn is_this_process(&self) -> bool {
        Probe::existing().is_some_and(|current| std::ptr::eq(current, self))
    }

    pub fn is_exiting(&self) -> bool {
        self.is_exiting.load(Relaxed)
    }

    /// `None` if a signal handler has called `exit` or `fork` while a thread was inside an NVTX call. What had been
    /// recorded until then is in the journal.
    pub fn annotations(&self) -> Option<MutexGuard<'_, Annotations>> {
        let is_held_for_good = |waited| !self.is_this_process() || (self.is_exiting() && waited > EXIT_LOCK_TIMEOUT);
        system::lock_unless(&self.annotations, is_held_for_good)
    }

    pub fn forget_annotations(&self) {
        if let Some(mut annotations) = self.annotations() {
            annotations.forget();
        }
    }

    /// Starts the probe on first use in each process.
    pub fn current() -> &'static Self {
        PROBE.get().unwrap_or_else(Self::start)
    }

    #[cold]
    fn start() -> &'static Self {
        system::prepare_process(forget_in_child);
        let addresses = link::Addresses::from_environment();
        let fresh = Probe { pid: std::process::id(), ..Probe::default() };
        // Ranges are kept from the first moment, in the hope that a sampler is there.
        fresh.outbox.open();
        let (probe, is_first) = PROBE.set_if_empty(fresh);
        if is_first {
            system::at_exit(exiting);
            let running = addresses.is_some_and(|addresses| {
                system::spawn(c"gptui-control", || control::run(probe))
                    && system::spawn(c"gptui-link", move || link::run(probe, addresses))
            });
            if !running {
                probe.outbox.close();
                probe.control.sampler_is_gone();
            }
            probe.control.wait_for_link();
        }
        probe
    }

    /// Turns tracing on before `cuInit` returns, so that the first kernel is not missed.
    pub fn cuda_is_starting(&'static self) {
        self.control.cuda_is_starting(self, Places::from_environment());
    }
}

extern "C" fn forget_in_child() {
    PROBE.forget();
    exit_hook::forget_in_child();
    spool::replace_in_child();
}

/// Only the first call does anything, however often it was registered.
pub extern "C" fn exiting() {
    if let Some(probe) = Probe::existing()
        && probe.pid == std::process::id()
        && !probe.is_exiting.swap(true, Relaxed)
    {
        guarded((), || probe.control.exit());
        probe.standby_socket.get().map(std::fs::remove_file);
    }
}
