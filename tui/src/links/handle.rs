//! What the thread that reads a source and the one that faces the user tell each other.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use signal_hook::consts::SIGINT;

/// How long a link may take over saying goodbye.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Clone, Default)]
pub struct SourceHandle {
    shared: Arc<Mutex<Shared>>,
    stop_requested: Arc<AtomicBool>,
    /// The signal to die of, or 0.
    fatal_signal: Arc<AtomicUsize>,
}

/// The signals that ask a program to end. A hang-up is one of them, unless `nohup` has had it ignored.
#[cfg(unix)]
#[allow(unsafe_code)]
pub fn ending_signals() -> Vec<i32> {
    // SAFETY: all zeros are a valid action, and the call only reads the present one into it.
    let is_under_nohup = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    };
    let mut signals = signal_hook::consts::TERM_SIGNALS.to_vec();
    if !is_under_nohup {
        signals.push(libc::SIGHUP);
    }
    signals
}

#[cfg(not(unix))]
pub fn ending_signals() -> Vec<i32> {
    signal_hook::consts::TERM_SIGNALS.to_vec()
}

/// Dropping it ends the link, and tells the user what goes on without it. The terminal must be free by then.
pub struct LinkGuard {
    pub handle: SourceHandle,
}

impl Drop for LinkGuard {
    fn drop(&mut self) {
        self.handle.leave();
        let began = Instant::now();
        while self.handle.lock().is_linked && began.elapsed() < FAREWELL_TIMEOUT {
            std::thread::sleep(Duration::from_millis(5));
        }
        std::mem::take(&mut self.handle.lock().afterwards).iter().for_each(|line| crate::say(line));
    }
}

#[derive(Default)]
struct Shared {
    /// Whether a screen shows the source, so that nothing may be printed.
    has_screen: bool,
    is_live: bool,
    is_linked: bool,
    trouble: Option<String>,
    afterwards: Vec<String>,
}

impl SourceHandle {
    pub fn for_screen() -> Self {
        let handle = SourceHandle::default();
        handle.lock().has_screen = true;
        handle
    }

    fn lock(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn has_screen(&self) -> bool {
        self.lock().has_screen
    }

    /// Whether the source gives its data as that is recorded.
    pub fn is_live(&self) -> bool {
        self.lock().is_live
    }

    pub fn set_live(&self, is_live: bool) {
        self.lock().is_live = is_live;
    }

    pub(super) fn set_linked(&self, is_linked: bool) {
        self.lock().is_linked = is_linked;
    }

    /// Ctrl+C then ends a live link, so that a report is made of what has come. A second one ends the program.
    /// Other signals end the link too, and then the program, in [`die_if_signalled`](Self::die_if_signalled).
    pub fn stop_on_signal(&self) -> std::io::Result<()> {
        if self.is_live() {
            signal_hook::flag::register_conditional_default(SIGINT, self.stop_requested.clone())?;
            signal_hook::flag::register(SIGINT, self.stop_requested.clone())?;
            for &signal in ending_signals().iter().filter(|&&signal| signal != SIGINT) {
                signal_hook::flag::register_usize(signal, self.fatal_signal.clone(), signal as usize)?;
                signal_hook::flag::register(signal, self.stop_requested.clone())?;
            }
            if std::io::IsTerminal::is_terminal(&std::io::stderr()) {
                crate::say("reading until the recording ends, or Ctrl+C");
            }
        }
        Ok(())
    }

    /// Has the program die of this signal once the link has said goodbye.
    pub fn end_by_signal(&self, signal: i32) {
        self.fatal_signal.store(signal as usize, Relaxed);
    }

    /// Call it last. It returns unless a signal has asked for the program's end.
    pub fn die_if_signalled(&self) {
        if let signal @ 1.. = self.fatal_signal.load(Relaxed) {
            let _ = signal_hook::low_level::emulate_default_handler(signal as i32);
        }
    }

    /// Asks the reader to stop.
    pub fn leave(&self) {
        self.stop_requested.store(true, Relaxed);
    }

    pub fn stop_requested(&self) -> bool {
        self.stop_requested.load(Relaxed)
    }

    /// What keeps data from coming.
    pub fn trouble(&self) -> Option<String> {
        self.lock().trouble.clone()
    }

    pub fn set_trouble(&self, trouble: Option<String>) {
        let mut shared = self.lock();
        if let Some(text) = trouble.as_ref().filter(|_| !shared.has_screen && shared.trouble != trouble) {
            crate::say(text);
        }
        shared.trouble = trouble;
    }

    pub fn give_up(&self, why: &str) {
        self.set_trouble(Some(why.to_owned()));
        self.leave();
    }

    pub fn tell_afterwards(&self, line: String) {
        self.lock().afterwards.push(line);
    }
}
