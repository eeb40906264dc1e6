//! A serial port, with plain blocking calls around tokio-serial.

use std::io;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;
use tokio_serial::{SerialPortBuilderExt, SerialStream};

const WRITE_TIMEOUT: Duration = Duration::from_secs(2);

/// By its name, so that a port which is unplugged is still told from a file.
pub fn is_port(path: &Path) -> bool {
    let target = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let is_named_so = |name: &str| {
        let number = name.trim_start_matches(r"\\.\").to_ascii_uppercase().strip_prefix("COM").map(str::parse::<u8>);
        let prefixes = ["/dev/tty", "/dev/cu.", "/dev/serial/", "/dev/pts/", "/dev/rfcomm"];
        prefixes.iter().any(|prefix| name.starts_with(prefix)) || (cfg!(windows) && number.is_some_and(|it| it.is_ok()))
    };
    [path, &target].iter().any(|path| is_named_so(&path.to_string_lossy()))
}

pub struct Port {
    stream: SerialStream,
    runtime: Runtime,
}

impl Port {
    /// Two readers of a port each get some of its bytes, so one that is in use is refused.
    pub fn open(path: &Path, baud: u32) -> Result<Self> {
        let holders = link::port::holders(path);
        ensure!(holders.is_empty(), link::port::in_use(path, &holders));
        let runtime = Builder::new_current_thread().enable_io().enable_time().build()?;
        let stream = runtime.block_on(async { tokio_serial::new(path.to_string_lossy(), baud).open_native_async() });
        Ok(Port { stream: stream.map_err(|error| anyhow!(link::port::explain(path, &error.into())))?, runtime })
    }

    /// Empty if nothing came in time.
    pub fn read(&mut self, patience: Duration) -> io::Result<Vec<u8>> {
        let mut bytes = [0; 16 << 10];
        match self.runtime.block_on(async { timeout(patience, self.stream.read(&mut bytes)).await }) {
            Ok(Ok(0)) => Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(length) => Ok(bytes[..length?].to_vec()),
            Err(_) => Ok(Vec::new()),
        }
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.runtime.block_on(async { timeout(WRITE_TIMEOUT, self.stream.write_all(bytes)).await })?
    }
}
