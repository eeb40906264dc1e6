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

/// How the names of serial ports begin on Linux and macOS.
const PORT_PREFIXES: [&str; 5] = [
    "/dev/tty",
    "/dev/cu.",
    "/dev/serial/",
    "/dev/pts/",
    "/dev/rfcomm",
];

/// Whether a path is a serial port. Only its name counts, so that a port which is unplugged is
/// still told from a file.
pub fn is_port(path: &Path) -> bool {
    has_port_name(path)
        || path
            .canonicalize()
            .is_ok_and(|target| has_port_name(&target))
}

fn has_port_name(path: &Path) -> bool {
    let name = path.to_string_lossy();
    PORT_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || (cfg!(windows) && is_com_port(&name))
}

fn is_com_port(name: &str) -> bool {
    let name = name.trim_start_matches(r"\\.\").to_ascii_uppercase();
    name.strip_prefix("COM")
        .is_some_and(|number| number.parse::<u8>().is_ok())
}

/// An open serial port.
pub struct Port {
    stream: SerialStream,
    runtime: Runtime,
}

impl Port {
    /// Opens a port. Two readers each get some of its bytes, so one that is in use is refused.
    pub fn open(path: &Path, baud: u32) -> Result<Self> {
        let holders = link::port::holders(path);
        ensure!(holders.is_empty(), link::port::in_use(path, &holders));
        let runtime = Builder::new_current_thread()
            .enable_io()
            .enable_time()
            .build()?;
        let stream = runtime.block_on(async {
            tokio_serial::new(path.to_string_lossy(), baud).open_native_async()
        });
        let stream = stream.map_err(|error| anyhow!(link::port::explain(path, &error.into())))?;
        Ok(Port { stream, runtime })
    }

    /// Reads what has arrived, which is nothing if no byte came within `limit`.
    pub fn read(&mut self, limit: Duration) -> io::Result<Vec<u8>> {
        let mut bytes = [0; 16 << 10];
        match self
            .runtime
            .block_on(async { timeout(limit, self.stream.read(&mut bytes)).await })
        {
            Ok(Ok(0)) => Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(Ok(length)) => Ok(bytes[..length].to_vec()),
            Ok(Err(error)) => Err(error),
            Err(_elapsed) => Ok(Vec::new()),
        }
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.runtime
            .block_on(async { timeout(WRITE_TIMEOUT, self.stream.write_all(bytes)).await })?
    }
}
