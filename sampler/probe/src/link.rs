//! The thread that talks to samplers, one at a time. It is the only one of ours that opens files while the program runs.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use wire::probe::{self, Busy, Hello, Start};
use wire::{Splitter, frame};

use crate::descriptor::Broken;
use crate::outbox::Next;
use crate::probe::Probe;
use crate::socket::{Socket, TIMEOUT};
use crate::spool::Spool;
use crate::standby::{Listener, Settings};
use crate::threads::Watcher;
use crate::{exit_hook, system};

/// The longest that `cuInit` waits for the call of a sampler that watches the standby folder.
const CALL_TIMEOUT: Duration = Duration::from_secs(1);

/// The ways to a sampler that the environment names.
pub struct Addresses {
    /// That of the sampler which started the program.
    socket: Option<PathBuf>,
    standby: Option<Settings>,
}

impl Addresses {
    pub fn from_environment() -> Option<Self> {
        let (socket, standby) = (std::env::var_os(probe::SOCKET_VARIABLE), Settings::from_environment());
        (socket.is_some() || standby.is_some()).then(|| Addresses { socket: socket.map(PathBuf::from), standby })
    }
}

pub fn run(probe: &'static Probe, addresses: Addresses) {
    let table_is_private = system::detach_descriptors();
    let listener = addresses.standby.and_then(|settings| Listener::open(settings, table_is_private));
    if let Some(listener) = &listener {
        probe.standby_socket.get_or_init(|| listener.path.clone());
    }
    let starter = addresses.socket.and_then(|path| Socket::connect(&path, table_is_private));
    let watcher = || listener.as_ref().filter(|it| it.is_watched())?.accept(CALL_TIMEOUT).ok()?;
    let mut threads = Watcher::default();
    attend(probe, starter.or_else(watcher), listener.as_ref(), &mut threads);
    let Some(mut listener) = listener else { return };
    while let Ok(caller) = listener.wait_for_call() {
        match caller {
            Some(socket) if probe.control.wake(probe) => attend(probe, Some(socket), Some(&listener), &mut threads),
            Some(socket) => socket.close(),
            None => {}
        }
    }
}

/// Serves a sampler for as long as it stays, and then puts the probe to sleep.
fn attend(probe: &'static Probe, socket: Option<Socket>, listener: Option<&Listener>, threads: &mut Watcher) {
    if let Some(socket) = socket {
        let (commands, last_refusal) = (Splitter::default(), Instant::now());
        let mut link = Link { probe, socket: &socket, listener, commands, sampler: None, last_refusal };
        let _ = system::guarded(Err(Broken), || link.serve(threads));
        socket.close();
    }
    exit_hook::stop_reporting();
    probe.outbox.close();
    probe.forget_annotations();
    probe.control.sampler_is_gone();
}

struct Link<'a> {
    probe: &'static Probe,
    socket: &'a Socket,
    /// Gone once the sampler has said stop: from then on, the next one only has to wait a moment.
    listener: Option<&'a Listener>,
    commands: Splitter,
    /// What the sampler calls itself, once it has said start.
    sampler: Option<String>,
    last_refusal: Instant,
}

impl Link<'_> {
    fn serve(&mut self, threads: &mut Watcher) -> Result<(), Broken> {
        self.greet()?;
        while self.sampler.is_none() {
            self.obey(true)?;
            self.probe.control.sampler_is_stopped(self.sampler.is_none() && self.socket.sampler_is_stopped());
        }
        threads.introduce(self.probe);
        let mut chunk = Vec::new();
        loop {
            match self.probe.outbox.next(TIMEOUT, &mut chunk) {
                Next::Send => {
                    self.send(&chunk)?;
                    self.probe.outbox.consume(chunk.len());
                }
                Next::Idle => {}
                Next::HangUp => return Ok(()),
            }
            threads.look_if_due(self.probe);
            self.obey(false)?;
        }
    }

    /// Once the greeting is in the socket, the sampler gets all that is recorded, even if it only reads it later.
    fn greet(&mut self) -> Result<(), Broken> {
        let spool = Spool::create().map(|(file, journal, ring)| {
            self.probe.outbox.move_to(ring);
            if let Some(mut annotations) = self.probe.annotations() {
                annotations.keep_journal(&self.probe.outbox, journal);
            }
            file
        });
        let is_shared = self.socket.send_first(&framed(&hello()), spool)?;
        self.probe.outbox.set_outlives_process(is_shared);
        self.probe.control.link_is_settled();
        Ok(())
    }

    fn send(&mut self, mut bytes: &[u8]) -> Result<(), Broken> {
        while !bytes.is_empty() {
            let sent = self.socket.send(bytes)?;
            bytes = &bytes[sent..];
            if sent == 0 {
                self.obey(false)?;
            }
        }
        Ok(())
    }

    /// Commands of kinds unknown here come from a newer sampler, and are ignored.
    fn obey(&mut self, wait: bool) -> Result<(), Broken> {
        let mut buffer = [0; 4096];
        let length = self.socket.receive(&mut buffer, wait)?;
        let mut bytes = &buffer[..length];
        while let Some(piece) = self.commands.next_piece(&mut bytes) {
            let frame = piece.frame.map_err(|_| Broken)?;
            match frame.kind {
                probe::START if self.sampler.is_none() => {
                    let start: Start = frame.read("Start").map_err(|_| Broken)?;
                    self.sampler = Some(start.sampler.clone());
                    self.probe.outbox.set_outlives_process(start.has_spool);
                    if let Some(spool) = self.probe.outbox.spool().filter(|_| start.watch_exit) {
                        exit_hook::report_to(spool);
                    }
                    self.probe.control.start(start);
                }
                // Its recording ended before it had answered our greeting.
                probe::STOP if self.sampler.is_none() => return Err(Broken),
                probe::STOP => {
                    self.listener = None;
                    self.probe.control.stop();
                }
                _ => {}
            }
        }
        self.refuse_others();
        Ok(())
    }

    fn refuse_others(&mut self) {
        if self.last_refusal.elapsed() < TIMEOUT {
            return;
        }
        self.last_refusal = Instant::now();
        if let (Some(listener), Some(sampler)) = (self.listener, &self.sampler)
            && let Ok(Some(other)) = listener.accept(Duration::ZERO)
        {
            let Hello { pid, name } = hello();
            let _ = other.send(&framed(&Busy { pid, name, sampler: sampler.clone() }));
            other.close();
        }
    }
}

fn hello() -> Hello {
    let name = local::Stat::own().map(|process| process.name).unwrap_or_default();
    Hello { pid: std::process::id(), name }
}

fn framed(body: &impl frame::Body) -> Vec<u8> {
    let mut bytes = Vec::new();
    let _ = frame::append(0, 0, body, &mut bytes);
    bytes
}
