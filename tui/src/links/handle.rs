//! What the thread that reads a source and the one that faces the user tell each other.

use std::io::IsTerminal;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};
use std::time::{Duration, Instant};

use signal_hook::consts::SIGINT;

use crate::messages::say;

/// How long a link may take to close.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(4);

/// The state of a source that is being read. Its clones share that state.
#[derive(Clone, Default)]
pub struct SourceHandle {
    status: Arc<Mutex<SourceStatus>>,
    stop_requested: Arc<AtomicBool>,
    /// The signal to die of, or 0.
    fatal_signal: Arc<AtomicUsize>,
}

#[derive(Default)]
struct SourceStatus {
    has_screen: bool,
    is_live: bool,
    /// Whether a link is open, and so has yet to be closed.
    is_linked: bool,
    trouble: Option<String>,
    /// Lines to print once the link is closed.
    closing_lines: Vec<String>,
}

impl SourceHandle {
    /// A handle for a source that the viewer shows.
    pub fn for_screen() -> Self {
        let handle = SourceHandle::default();
        handle.lock().has_screen = true;
        handle
    }

    fn lock(&self) -> MutexGuard<'_, SourceStatus> {
        self.status.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether the viewer shows the source, so that nothing may be printed.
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

    /// Makes Ctrl+C end a live link, so that a report is made of what has come. A second one ends
    /// the program. Other signals end the link too, and then the program, in
    /// [`die_if_signalled`](Self::die_if_signalled).
    pub fn stop_on_signal(&self) -> std::io::Result<()> {
        if !self.is_live() {
            return Ok(());
        }
        signal_hook::flag::register_conditional_default(SIGINT, self.stop_requested.clone())?;
        signal_hook::flag::register(SIGINT, self.stop_requested.clone())?;
        for signal in ending_signals()
            .into_iter()
            .filter(|&signal| signal != SIGINT)
        {
            signal_hook::flag::register_usize(signal, self.fatal_signal.clone(), signal as usize)?;
            signal_hook::flag::register(signal, self.stop_requested.clone())?;
        }
        static HINT: Once = Once::new();
        if std::io::stderr().is_terminal() {
            HINT.call_once(|| say("reading until the recording ends, or Ctrl+C"));
        }
        Ok(())
    }

    /// Has the program die of this signal once the link is closed.
    pub fn end_by_signal(&self, signal: i32) {
        self.fatal_signal.store(signal as usize, Relaxed);
    }

    /// Ends the program if a signal has asked for that, and otherwise returns. Call it last.
    pub fn die_if_signalled(&self) {
        let signal = self.fatal_signal.load(Relaxed);
        if signal != 0 {
            let _ = signal_hook::low_level::emulate_default_handler(signal as i32);
        }
    }

    /// Asks the reader to stop.
    pub fn request_stop(&self) {
        self.stop_requested.store(true, Relaxed);
    }

    /// Whether the reader has been asked to stop.
    pub fn stop_requested(&self) -> bool {
        self.stop_requested.load(Relaxed)
    }

    /// The reason why no data is coming, if there is one.
    pub fn trouble(&self) -> Option<String> {
        self.lock().trouble.clone()
    }

    /// Records why no data is coming. Without a screen to show it, a new reason is printed.
    pub(super) fn set_trouble(&self, trouble: Option<String>) {
        let mut status = self.lock();
        if let Some(text) = &trouble
            && !status.has_screen
            && status.trouble != trouble
        {
            say(text);
        }
        status.trouble = trouble;
    }

    /// Stops the reader, and records the reason.
    pub(super) fn give_up(&self, why: &str) {
        self.set_trouble(Some(why.to_owned()));
        self.request_stop();
    }

    /// Keeps a line that the [`LinkGuard`] prints when the terminal is free.
    pub(super) fn tell_afterwards(&self, line: String) {
        self.lock().closing_lines.push(line);
    }
}

/// Ends a link when it is dropped, and tells the user what goes on without it. The terminal must be
/// free by then.
pub struct LinkGuard {
    pub handle: SourceHandle,
}

impl Drop for LinkGuard {
    fn drop(&mut self) {
        self.handle.request_stop();
        let began = Instant::now();
        while self.handle.lock().is_linked && began.elapsed() < CLOSE_TIMEOUT {
            std::thread::sleep(Duration::from_millis(5));
        }
        let lines = std::mem::take(&mut self.handle.lock().closing_lines);
        for line in lines {
            say(&line);
        }
    }
}

/// The signals that ask a program to end. A hang-up is one of them, unless `nohup` has had it
/// ignored.
#[cfg(unix)]
#[allow(unsafe_code)]
pub fn ending_signals() -> Vec<i32> {
    // SAFETY: all zeros are a valid action, and the call only reads the present one into it.
    let is_under_nohup = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    };
    let mut signals = signal_hook::consts::TERM_SIGNALS.to_vec();
    if !is_under_nohup {
        signals.push(libc::SIGHUP);
    }
    signals
}

/// The signals that ask a program to end.
#[cfg(not(unix))]
pub fn ending_signals() -> Vec<i32> {
    signal_hook::consts::TERM_SIGNALS.to_vec()
}
