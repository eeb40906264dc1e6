//! The thread that talks to samplers, one at a time. It is the only one of ours that opens files
//! while the program runs.

mod descriptor;
mod socket;
mod standby;

use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use local::job::Membership;
use wire::codes::Level;
use wire::probe::{self, Busy, Hello, Start};
use wire::{Splitter, frame};

use self::descriptor::Broken;
use self::socket::{SOCKET_TIMEOUT, Socket};
use self::standby::{Listener, StandbySettings};
use crate::collectors::{Collector, Collectors};
use crate::control::Control;
use crate::outbox::{Next, Outbox};
use crate::spool::Spool;
use crate::{exit_hook, system};

/// The longest that `cuInit` waits for the call of a sampler that watches the standby folder.
const CALL_TIMEOUT: Duration = Duration::from_secs(1);

/// What every recording says about a probe that `sampler --pid` has loaded.
const ATTACHED_CAVEAT: &str = "the probe came after the program had started, so there are no NVTX \
    ranges, and exact counters and --graphs whole do not work. For those, start it as `sampler -- \
    COMMAND`";

/// The ways to a sampler that the environment names, or that `sampler --pid` has given.
pub struct Addresses {
    /// The socket of the sampler that started the program.
    socket: Option<PathBuf>,
    standby: Option<StandbySettings>,
    /// What each recording must say about a probe that is reached this way.
    pub caveat: Option<&'static str>,
    /// The process's place in its job, if that could be read with the addresses.
    membership: Option<Membership>,
}

impl Addresses {
    /// Reads the addresses, or gives `None` if there are none.
    pub fn from_environment() -> Option<Self> {
        let socket = std::env::var_os(probe::SOCKET_VARIABLE).map(PathBuf::from);
        let standby = StandbySettings::from_environment();
        if socket.is_none() && standby.is_none() {
            return None;
        }
        Some(Addresses {
            socket,
            standby,
            caveat: None,
            membership: Some(Membership::of_environment()),
        })
    }

    /// The addresses of a probe that was loaded into a running process, and listens in `folder`.
    pub fn attached(folder: PathBuf) -> Self {
        Addresses {
            socket: None,
            standby: Some(StandbySettings::attached(folder)),
            caveat: Some(ATTACHED_CAVEAT),
            membership: None,
        }
    }
}

/// The parts of the probe that the link thread works with.
#[derive(Clone, Copy)]
pub struct Link {
    pub outbox: &'static Outbox,
    pub control: &'static Control,
    pub collectors: &'static Collectors,
    /// The place for the path at which the link listens on standby.
    pub standby_socket: &'static OnceLock<PathBuf>,
    /// A note for the start of each recording.
    pub caveat: Option<&'static str>,
}

impl Link {
    /// The body of the link thread.
    pub fn run(self, addresses: Addresses) {
        let table_is_private = system::detach_descriptors();
        let membership = addresses
            .membership
            .unwrap_or_else(Membership::of_first_environment);
        let listener = addresses
            .standby
            .and_then(|settings| Listener::open(settings, table_is_private));
        if let Some(listener) = &listener {
            self.standby_socket.get_or_init(|| listener.path.clone());
        }

        let starter = addresses
            .socket
            .and_then(|path| Socket::connect(&path, table_is_private));
        match starter.or_else(|| accept_watcher(listener.as_ref()?)) {
            Some(socket) => self.serve(socket, listener.as_ref(), &membership),
            None => self.sleep(),
        }

        let Some(mut listener) = listener else { return };
        while let Ok(caller) = listener.wait_for_call() {
            let Some(socket) = caller else { continue };
            if self.control.wake() {
                self.serve(socket, Some(&listener), &membership);
            } else {
                socket.close();
            }
        }
    }

    /// Serves a sampler for as long as it stays, and then puts the probe to sleep.
    fn serve(self, socket: Socket, listener: Option<&Listener>, membership: &Membership) {
        let mut connection = Connection {
            link: self,
            membership,
            socket: &socket,
            listener,
            commands: Splitter::default(),
            sampler: None,
            last_refusal: Instant::now(),
        };
        let _ = system::guarded(Err(Broken), || connection.run());
        socket.close();
        self.sleep();
    }

    fn sleep(self) {
        exit_hook::stop_reporting();
        self.outbox.close();
        self.collectors.nvtx.forget();
        self.control.sampler_is_gone();
    }
}

/// Waits for the call of a sampler that watches the standby folder, if there is one.
fn accept_watcher(listener: &Listener) -> Option<Socket> {
    if !listener.is_watched() {
        return None;
    }
    listener.accept(CALL_TIMEOUT).ok()?
}

/// The conversation with one sampler.
struct Connection<'a> {
    link: Link,
    membership: &'a Membership,
    socket: &'a Socket,
    /// Where other samplers call, to be told that the probe is busy. It is `None` once this sampler
    /// has said stop: from then on, the next one only has to wait a moment.
    listener: Option<&'a Listener>,
    commands: Splitter,
    /// What the sampler calls itself, once it has said start.
    sampler: Option<String>,
    last_refusal: Instant,
}

impl Connection<'_> {
    fn run(&mut self) -> Result<(), Broken> {
        let Link {
            outbox,
            control,
            collectors,
            ..
        } = self.link;
        self.greet()?;
        while self.sampler.is_none() {
            self.read_commands(true)?;
            control.set_sampler_stopped(self.sampler.is_none() && self.socket.sampler_is_stopped());
        }
        collectors.threads.start(());

        let mut chunk = Vec::new();
        loop {
            match outbox.next(SOCKET_TIMEOUT, &mut chunk) {
                Next::Send => {
                    self.send(&chunk)?;
                    outbox.consume(chunk.len());
                }
                Next::Idle => {}
                Next::HangUp => return Ok(()),
            }
            collectors.poll();
            self.read_commands(false)?;
        }
    }

    /// Says hello, and hands a new spool over. Once the greeting is in the socket, the sampler gets
    /// all that is recorded, even if it only reads it later.
    fn greet(&mut self) -> Result<(), Broken> {
        let Link {
            outbox,
            control,
            collectors,
            ..
        } = self.link;
        let mut spool_file = None;
        if let Some(spool) = Spool::create() {
            outbox.move_to(spool.ring);
            collectors.nvtx.start(spool.journal);
            spool_file = Some(spool.file);
        }
        let greeting = framed(&hello(self.membership));
        let has_spool = self.socket.send_first(&greeting, spool_file)?;
        outbox.set_outlives_process(has_spool);
        control.link_is_settled();
        Ok(())
    }

    fn send(&mut self, mut bytes: &[u8]) -> Result<(), Broken> {
        while !bytes.is_empty() {
            let sent = self.socket.send(bytes)?;
            bytes = &bytes[sent..];
            if sent == 0 {
                self.read_commands(false)?;
            }
        }
        Ok(())
    }

    /// Carries out what the sampler has said. Commands of kinds unknown here come from a newer
    /// sampler, and are ignored.
    fn read_commands(&mut self, should_wait: bool) -> Result<(), Broken> {
        let mut buffer = [0; 4096];
        let length = self.socket.receive(&mut buffer, should_wait)?;
        let mut bytes = &buffer[..length];
        while let Some(piece) = self.commands.next_piece(&mut bytes) {
            let frame = piece.frame.map_err(|_| Broken)?;
            match frame.kind {
                probe::START if self.sampler.is_none() => {
                    let settings = frame.read("Start").map_err(|_| Broken)?;
                    self.start(settings);
                }
                // The sampler's recording ended before it had answered our greeting.
                probe::STOP if self.sampler.is_none() => return Err(Broken),
                probe::STOP => {
                    self.listener = None;
                    self.link.control.stop();
                }
                _ => {}
            }
        }
        self.refuse_others();
        Ok(())
    }

    fn start(&mut self, settings: Start) {
        self.sampler = Some(settings.sampler.clone());
        self.link.outbox.set_outlives_process(settings.has_spool);
        if settings.watch_exit
            && let Some(spool) = self.link.outbox.spool()
        {
            exit_hook::report_to(spool);
        }
        if let Some(caveat) = self.link.caveat {
            self.link.outbox.note(Level::INFO, caveat);
        }
        self.link.control.start(settings);
    }

    /// Tells another sampler that has called who has this probe.
    fn refuse_others(&mut self) {
        if self.last_refusal.elapsed() < SOCKET_TIMEOUT {
            return;
        }
        self.last_refusal = Instant::now();
        if let Some(listener) = self.listener
            && let Some(sampler) = &self.sampler
            && let Ok(Some(other)) = listener.accept(Duration::ZERO)
        {
            let Hello { pid, name, .. } = hello(self.membership);
            let _ = other.send(&framed(&Busy {
                pid,
                name,
                sampler: sampler.clone(),
            }));
            other.close();
        }
    }
}

fn hello(membership: &Membership) -> Hello {
    let name = local::Stat::own()
        .map(|process| process.name)
        .unwrap_or_default();
    Hello {
        pid: std::process::id(),
        name,
        finalizations: cupti::Tracing::installed().map_or(0, cupti::Tracing::finalizations),
        rank: membership.rank,
        rank_count: membership.rank_count,
        job: membership.job.clone(),
    }
}

fn framed(body: &impl frame::Body) -> Vec<u8> {
    let mut bytes = Vec::new();
    let _ = frame::append(0, 0, body, &mut bytes);
    bytes
}
