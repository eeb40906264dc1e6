//! Serves the newest page over HTTP.

use std::io::{self, ErrorKind, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Result, bail};

use super::page::LatestPage;
use super::request;
use crate::system::{messages, thread};

/// A further connection takes the place of the oldest, so clients that stay silent keep no scrape
/// out.
const MAX_CONNECTIONS: usize = 16;

/// A client that sends or takes nothing for this long is dropped.
const STALL_TIMEOUT: Duration = Duration::from_secs(10);

/// A socket that listens, and accepts nobody yet.
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
}

impl Server {
    pub fn bind(address: SocketAddr) -> Result<Self> {
        let listener = match TcpListener::bind(address) {
            Ok(listener) => listener,
            Err(error) if error.kind() == ErrorKind::AddrInUse => bail!(
                "--prometheus: {address} is in use. See `sampler status`, or choose another port"
            ),
            Err(error) => bail!(
                "--prometheus: cannot listen on {address}: {error}. Use an address of this \
                 machine, and a port from 1024"
            ),
        };
        let address = listener.local_addr()?;
        let server = Server { listener, address };
        messages::say(&format!("metrics are at {}", server.url()));
        Ok(server)
    }

    pub fn url(&self) -> String {
        format!("http://{}/metrics", self.address)
    }

    pub fn start(self, latest: Arc<LatestPage>) -> io::Result<()> {
        thread::spawn("metrics port", move || self.accept_forever(&latest))?;
        Ok(())
    }

    fn accept_forever(&self, latest: &Arc<LatestPage>) {
        let mut connections = Vec::new();
        for socket in self.listener.incoming() {
            // The cause may be a lack of descriptors or threads, and trying again at once would not
            // help.
            if socket
                .and_then(|socket| admit(socket, &mut connections, latest))
                .is_err()
            {
                std::thread::sleep(Duration::from_millis(20));
            }
        }
    }
}

/// Gives a connection a thread. `connections` are the earlier ones, oldest first.
fn admit(
    socket: TcpStream,
    connections: &mut Vec<Weak<TcpStream>>,
    latest: &Arc<LatestPage>,
) -> io::Result<()> {
    connections.retain(|connection| connection.strong_count() > 0);
    if connections.len() >= MAX_CONNECTIONS
        && let Some(oldest) = connections.remove(0).upgrade()
    {
        let _ = oldest.shutdown(Shutdown::Both);
    }

    let socket = Arc::new(socket);
    connections.push(Arc::downgrade(&socket));
    let latest = latest.clone();
    thread::spawn("scrape", move || serve(&socket, &latest))?;
    Ok(())
}

fn serve(mut socket: &TcpStream, latest: &LatestPage) -> io::Result<()> {
    socket.set_read_timeout(Some(STALL_TIMEOUT))?;
    socket.set_write_timeout(Some(STALL_TIMEOUT))?;
    let head = request::read_head(&mut socket)?;
    let response = request::respond(&head, &latest.get().text);
    socket.write_all(response.as_bytes())
}
