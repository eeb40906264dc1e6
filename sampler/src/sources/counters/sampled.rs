//! Runs the child that samples counters, and publishes what it sends.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::RecvTimeoutError;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use wire::Splitter;
use wire::codes::Level;
use wire::counters::Counter;

use super::child::ChildMessage;
use super::rows::GpuRows;
use crate::hub::Hub;
use crate::sources::node_sensors::GpuDiscovery;
use crate::sources::schedule::Schedule;
use crate::system::thread;

const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(5);
const START_TIMEOUT: Duration = Duration::from_secs(30);
const STOP_TIMEOUT: Duration = Duration::from_secs(3);

/// The child that samples. Sampling goes on until this is dropped.
pub struct Sampling {
    child: Child,
    hub: Arc<Hub>,
    is_stopping: Arc<AtomicBool>,
    /// A channel that gets one message when sampling runs, and disconnects when the child's output
    /// ends.
    progress: mpsc::Receiver<()>,
}

impl Sampling {
    /// Starts the child, and waits until it samples. Returns `None`, after a warning, if it fails.
    pub fn start(
        configure: impl FnOnce(&mut Command) -> &mut Command,
        counters: Vec<Counter<String>>,
        hub: &Arc<Hub>,
        discovery: &GpuDiscovery,
    ) -> Option<Self> {
        let sampling = match Self::spawn(configure, counters, hub, discovery) {
            Ok(sampling) => sampling,
            Err(error) => {
                hub.warn_of_gap(&format!(
                    "counters cannot be sampled: no child can be started ({error})"
                ));
                return None;
            }
        };
        let has_ended =
            sampling.progress.recv_timeout(START_TIMEOUT) == Err(RecvTimeoutError::Disconnected);
        if has_ended { None } else { Some(sampling) }
    }

    fn spawn(
        configure: impl FnOnce(&mut Command) -> &mut Command,
        counters: Vec<Counter<String>>,
        hub: &Arc<Hub>,
        discovery: &GpuDiscovery,
    ) -> io::Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        // If the sampler dies, the child's stdin ends. A group of its own keeps Ctrl+C from it.
        configure(&mut command)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let mut child = command.process_group(0).spawn()?;
        let pipe = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        // The sensors number the GPUs.
        discovery.wait(DISCOVERY_TIMEOUT);

        let (ready, progress) = mpsc::channel();
        let is_stopping = Arc::<AtomicBool>::default();
        let sampling = Sampling {
            child,
            hub: hub.clone(),
            is_stopping: is_stopping.clone(),
            progress,
        };
        let relay = Relay {
            hub: hub.clone(),
            counters,
            gpus: HashMap::new(),
            ready,
        };
        thread::spawn("counters", move || relay.run(pipe, &is_stopping))?;
        Ok(sampling)
    }

    /// Tells the child when to sample. It has no clock but the monotonic one.
    pub fn follow(&mut self, schedule: Schedule) {
        let first_ns = self.hub.clock.to_monotonic(schedule.first_ns);
        if let Some(stdin) = &mut self.child.stdin {
            // A child that has gone is reported when its output ends.
            let _ = stdin.write_all(
                &Schedule {
                    first_ns,
                    ..schedule
                }
                .to_bytes(),
            );
        }
    }

    /// Has the child send its last samples and leave, without waiting for that.
    pub fn request_stop(&mut self) {
        self.is_stopping.store(true, Relaxed);
        self.child.stdin = None;
    }

    /// Waits for the child's end, and returns the end of a sentence about it if it has failed.
    fn wait_for_child(&mut self) -> Option<String> {
        let deadline = Instant::now() + STOP_TIMEOUT;
        while self
            .progress
            .recv_timeout(deadline.saturating_duration_since(Instant::now()))
            .is_ok()
        {}
        while matches!(self.child.try_wait(), Ok(None)) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(5));
        }

        match self.child.try_wait().ok()? {
            Some(status) => Some(format!(
                "crashed with signal {}. Run `sampler doctor`",
                status.signal()?
            )),
            None => {
                let _ = self.child.kill();
                Some("had fallen behind or hung. Raise --counter-interval".to_owned())
            }
        }
    }
}

impl Drop for Sampling {
    fn drop(&mut self) {
        self.request_stop();
        if let Some(failure) = self.wait_for_child() {
            self.hub.warn_of_gap(&format!(
                "counter samples end early: the process that takes them {failure}"
            ));
        }
    }
}

/// Reads the child's messages, on a thread of its own.
struct Relay {
    hub: Arc<Hub>,
    /// The recording's counters, indexed by id.
    counters: Vec<Counter<String>>,
    /// The GPUs that are being sampled, by CUDA's ordinal.
    gpus: HashMap<usize, GpuRows>,
    ready: mpsc::Sender<()>,
}

impl Relay {
    fn run(mut self, mut pipe: ChildStdout, is_stopping: &AtomicBool) {
        let mut splitter = Splitter::default();
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length @ 1..) = pipe.read(&mut buffer) {
            let mut bytes = &buffer[..length];
            while let Some(piece) = splitter.next_piece(&mut bytes) {
                // NVIDIA's libraries may print, so not everything is a message.
                if let Ok(frame) = piece.frame
                    && let Ok(message) = frame.read("counter samples")
                {
                    self.take(message);
                }
            }
        }

        if !self.gpus.is_empty() && !is_stopping.load(Relaxed) {
            let text = "counter samples end here: the process that took them is \
                gone. Run `sampler doctor`";
            self.hub.note(Level::WARNING, text);
        }
    }

    fn take(&mut self, message: ChildMessage) {
        match message {
            ChildMessage::Gpu(gpu) => {
                let rows = GpuRows::announce(&gpu, &self.counters, &mut self.hub.lock());
                self.gpus.insert(gpu.ordinal, rows);
            }
            ChildMessage::Ready => {
                let _ = self.ready.send(());
            }
            ChildMessage::Samples { ordinal, samples } => {
                if let Some(gpu) = self.gpus.get_mut(&ordinal) {
                    let batch = gpu.convert(&samples, &self.hub.clock);
                    self.hub.lock().publish_events(batch);
                }
            }
            ChildMessage::Warning(text) => self.hub.note(Level::WARNING, &text),
        }
    }
}
