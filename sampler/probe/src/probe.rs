//! Puts the probe of one process together, and follows that process through forks and its exit.

use std::path::PathBuf;
use std::sync::OnceLock;

use cupti::search::Places;

use crate::collectors::{Collectors, CudaStart};
use crate::control::Control;
use crate::link::{Addresses, Link};
use crate::outbox::Outbox;
use crate::process::{self, PerProcess, Process};
use crate::system::{self, guarded};
use crate::{exit_hook, spool};

static PROBE: PerProcess<Probe> = PerProcess::new();

/// Everything that the probe keeps for one process. Only the entry points see all of it.
pub struct Probe {
    pub collectors: &'static Collectors,
    process: &'static Process,
    outbox: &'static Outbox,
    control: Control,
    /// The path at which the probe listens on standby, to be removed at the exit.
    standby_socket: OnceLock<PathBuf>,
}

impl Probe {
    /// The probe of this process, which is started on first use.
    #[inline]
    pub fn current() -> &'static Self {
        PROBE.get().unwrap_or_else(Self::first_use)
    }

    #[cold]
    fn first_use() -> &'static Self {
        system::prepare_process(forget_in_child);
        PROBE.get_or_start(Probe::new, |probe| {
            probe.start(Addresses::from_environment())
        })
    }

    /// Like [`current`](Self::current), but a probe that starts now never reads the environment.
    pub fn attached(addresses: Addresses) -> &'static Self {
        system::prepare_process(forget_in_child);
        PROBE.get_or_start(Probe::new, |probe| probe.start(Some(addresses)))
    }

    fn new() -> Self {
        let process: &Process = Box::leak(Box::new(Process::current()));
        let outbox: &Outbox = Box::leak(Box::default());
        // Ranges are kept from the first moment, in the hope that a sampler is there.
        outbox.open();
        let collectors: &Collectors = Box::leak(Box::new(Collectors::new(outbox, process)));
        let control = Control::new(outbox, process, collectors, exiting);
        Probe {
            collectors,
            process,
            outbox,
            control,
            standby_socket: OnceLock::new(),
        }
    }

    fn start(&'static self, addresses: Option<Addresses>) {
        system::at_exit(exiting);
        if !self.spawn_threads(addresses) {
            self.outbox.close();
            self.control.sampler_is_gone();
        }
        self.control.wait_for_link();
    }

    /// Says whether there is a way to a sampler, and both threads run.
    fn spawn_threads(&'static self, addresses: Option<Addresses>) -> bool {
        let Some(addresses) = addresses else {
            return false;
        };
        let link = Link {
            outbox: self.outbox,
            control: &self.control,
            collectors: self.collectors,
            standby_socket: &self.standby_socket,
            caveat: addresses.caveat,
        };
        system::spawn(c"gptui-control", || self.control.run())
            && system::spawn(c"gptui-link", move || link.run(addresses))
    }

    /// Turns tracing on before `cuInit` returns, so that the first kernel is not missed.
    pub fn cuda_is_starting(&self) {
        self.control.cuda_is_starting(Places::from_environment());
    }

    /// Has tracing start late, in this recording or the next.
    pub fn cuda_has_started(&self, cuda: CudaStart) {
        self.control.cuda_has_started(cuda);
    }
}

extern "C" fn forget_in_child() {
    process::note_fork();
    exit_hook::forget_in_child();
    spool::replace_in_child();
}

/// The exit handler. Only its first call does anything, however often it was registered.
extern "C" fn exiting() {
    let Some(probe) = PROBE.get() else { return };
    // A child that ran no fork handlers, as after `_Fork`, still has its parent's probe.
    if probe.process.is_current() && probe.process.begin_exit() {
        guarded((), || probe.control.exit());
        if let Some(path) = probe.standby_socket.get() {
            let _ = std::fs::remove_file(path);
        }
    }
}
