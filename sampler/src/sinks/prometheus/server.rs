//! Serves the newest page over HTTP. Nothing that a client sends is obeyed, beyond the choice of
//! that one page.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Result, bail};

use super::page::LatestPage;
use crate::system::{messages, thread};

/// A further connection takes the place of the oldest, so clients that stay silent keep no scrape
/// out.
const MAX_CONNECTIONS: usize = 16;

const MAX_REQUEST_BYTES: usize = 16 << 10;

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
    let request = read_head(socket)?;
    let mut words = request.split_whitespace();
    let method = words.next().unwrap_or_default();
    let path = words.next().and_then(|target| target.split('?').next());

    let page = latest.get();
    let (status, body) = match (method, path) {
        ("GET" | "HEAD", Some("/metrics")) => ("200 OK", &*page.text),
        ("GET" | "HEAD", _) => ("404 Not Found", "The metrics are at /metrics.\n"),
        _ => ("405 Method Not Allowed", "Use GET /metrics.\n"),
    };
    let mut response = format!(
        "HTTP/1.1 {status}\r\n\
         Allow: GET, HEAD\r\n\
         Content-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
         Content-Length: {}\r\n\
         Connection: close\r\n\r\n",
        body.len()
    );
    if method != "HEAD" {
        response += body;
    }
    socket.write_all(response.as_bytes())
}

/// Reads a request up to the empty line. Closing a socket with some of that unread would reset the
/// connection, and the response could be lost.
fn read_head(mut socket: &TcpStream) -> io::Result<String> {
    let mut head = String::new();
    let mut buffer = [0; 4096];
    while !head.contains("\n\r\n") && !head.contains("\n\n") {
        let length = socket.read(&mut buffer)?;
        if length == 0 || head.len() > MAX_REQUEST_BYTES {
            return Err(ErrorKind::InvalidData.into());
        }
        head += &String::from_utf8_lossy(&buffer[..length]);
    }
    Ok(head)
}
