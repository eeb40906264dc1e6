//! The socket on which a sleeping probe waits for samplers. Waiting is one blocked thread, and no
//! timer.

use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::{Flock, FlockType};
use wire::probe::standby;

use super::descriptor::{Broken, Descriptor};
use super::socket::Socket;

/// How many samplers' calls may wait to be accepted.
const BACKLOG: i32 = 16;

/// How long to hold off after an error that may pass, such as a lack of memory.
const ERROR_PAUSE: Duration = Duration::from_millis(200);

/// How long to hold off after a reminder that changed nothing.
const REMINDER_PAUSE: Duration = Duration::from_millis(10);

/// Where and for whom a probe listens on standby.
pub struct StandbySettings {
    folder: PathBuf,
    /// The id of one more user whose samplers may call.
    guest: Option<u32>,
    /// Whether the socket's mode alone decides who may call. Only its owner and a root get past
    /// that, and in a user namespace the host's root has no uid to be known by.
    admits_by_mode: bool,
}

impl StandbySettings {
    /// Reads the settings, which is only safe on a thread of the program.
    pub fn from_environment() -> Option<Self> {
        let folder =
            std::env::var_os(standby::FOLDER_VARIABLE).filter(|folder| !folder.is_empty())?;
        let guest = std::env::var(standby::USER_VARIABLE)
            .ok()
            .and_then(|uid| uid.parse().ok());
        Some(StandbySettings {
            folder: folder.into(),
            guest,
            admits_by_mode: false,
        })
    }

    pub fn attached(folder: PathBuf) -> Self {
        StandbySettings {
            folder,
            guest: None,
            admits_by_mode: true,
        }
    }

    /// The user who may make this call, beside the program's own and root.
    fn guest_for(&self, caller: &OwnedFd) -> Option<u32> {
        if self.admits_by_mode {
            local::peer_of(caller).map(|peer| peer.uid)
        } else {
            self.guest
        }
    }
}

/// The listening socket of a probe on standby.
pub struct Listener {
    descriptor: Descriptor,
    /// The socket on which a sampler asks for the listening one to be made again, after its folder
    /// has been cleaned.
    reminders: Option<Descriptor>,
    table_is_private: bool,
    settings: StandbySettings,
    pub path: PathBuf,
}

impl Listener {
    pub fn open(settings: StandbySettings, table_is_private: bool) -> Option<Self> {
        let path = settings.folder.join(own_name());
        let descriptor = Descriptor::new(listen(&path, &settings)?, table_is_private)?;
        let reminders =
            bind_reminders().and_then(|socket| Descriptor::new(socket, table_is_private));
        Some(Listener {
            descriptor,
            reminders,
            table_is_private,
            settings,
            path,
        })
    }

    /// Waits without limit for the next sampler that may see this program. It gives `None` if
    /// something else woke it.
    pub fn wait_for_call(&mut self) -> Result<Option<Socket>, Broken> {
        let reminders = self
            .reminders
            .as_ref()
            .and_then(|reminders| reminders.checked().ok());
        let mut sockets = vec![PollFd::new(self.descriptor.checked()?, PollFlags::IN)];
        if let Some(reminders) = reminders {
            sockets.push(PollFd::new(reminders, PollFlags::IN));
        }
        let _ = poll(&mut sockets, None);
        if reminders
            .is_some_and(|socket| net::recv(socket, &mut [0; 1], RecvFlags::DONTWAIT).is_ok())
        {
            self.restore();
        }
        self.accept(Duration::ZERO)
    }

    /// Makes the listening socket again if its file is gone. Anyone can send a reminder, so one
    /// does nothing but this, and not often.
    fn restore(&mut self) {
        if self.path.exists() {
            std::thread::sleep(REMINDER_PAUSE);
            return;
        }
        match listen(&self.path, &self.settings)
            .and_then(|socket| Descriptor::new(socket, self.table_is_private))
        {
            Some(new) => std::mem::replace(&mut self.descriptor, new).close(),
            None => std::thread::sleep(REMINDER_PAUSE),
        }
    }

    /// Whether a sampler is watching the folder, and so is about to call.
    pub fn is_watched(&self) -> bool {
        let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOFOLLOW;
        rustix::fs::open(
            self.settings.folder.join(standby::PRESENCE_FILE),
            flags,
            Mode::empty(),
        )
        .and_then(|file| rustix::process::fcntl_getlk(file, &Flock::from(FlockType::WriteLock)))
        .is_ok_and(|lock| lock.is_some())
    }

    /// Accepts the next sampler that may see this program, if one calls in time.
    pub fn accept(&self, timeout: Duration) -> Result<Option<Socket>, Broken> {
        let timeout = Timespec::try_from(timeout).ok();
        let _ = poll(
            &mut [PollFd::new(self.descriptor.checked()?, PollFlags::IN)],
            timeout.as_ref(),
        );
        match net::accept_with(self.descriptor.checked()?, SocketFlags::CLOEXEC) {
            Ok(socket) => {
                let guest = self.settings.guest_for(&socket);
                Ok(Socket::accepted(socket, self.table_is_private, guest))
            }
            Err(Errno::AGAIN | Errno::INTR | Errno::CONNABORTED) => Ok(None),
            Err(Errno::MFILE | Errno::NFILE | Errno::NOMEM | Errno::NOBUFS) => {
                std::thread::sleep(ERROR_PAUSE);
                Ok(None)
            }
            Err(_) => Err(Broken),
        }
    }
}

fn listen(path: &Path, settings: &StandbySettings) -> Option<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None).ok()?;
    // It gets its name once it listens, or a sampler could clear it away as a dead one.
    let unready = path.with_extension("new");
    let _ = rustix::fs::unlink(&unready);
    net::bind(&socket, &SocketAddrUnix::new(&unready).ok()?).ok()?;
    // The sticky bit keeps systemd-tmpfiles from removing it with age.
    let mode = if settings.guest.is_some() {
        0o1666
    } else {
        0o1600
    };
    let is_safe =
        rustix::fs::chmod(&unready, Mode::from_raw_mode(mode)).is_ok() || !settings.admits_by_mode;
    if !is_safe
        || net::listen(&socket, BACKLOG)
            .and_then(|()| rustix::fs::rename(&unready, path))
            .is_err()
    {
        let _ = rustix::fs::unlink(&unready);
        return None;
    }
    Some(socket)
}

fn bind_reminders() -> Option<OwnedFd> {
    let socket = net::socket_with(
        AddressFamily::UNIX,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC,
        None,
    )
    .ok()?;
    let name = standby::reminder_name(std::process::id());
    net::bind(
        &socket,
        &SocketAddrUnix::new_abstract_name(name.as_bytes()).ok()?,
    )
    .ok()?;
    Some(socket)
}

/// The file name of this process's socket, which is unique among living processes. A name comes
/// round again with its pid, so those of killed processes cannot pile up.
fn own_name() -> String {
    let namespace = Path::new("/proc/self/ns/pid")
        .metadata()
        .map(|namespace| namespace.ino());
    let namespace = namespace.unwrap_or_else(|_| cupti::clock::monotonic_ns()) as u32;
    format!(
        "{}{namespace:x}-{}.{}",
        local::boot_prefix(),
        std::process::id(),
        standby::EXTENSION
    )
}
