//! Answers one HTTP request. Nothing that a client sends is obeyed, beyond the choice of one page.

use std::io::{self, ErrorKind, Read};

const MAX_REQUEST_BYTES: usize = 16 << 10;

/// Reads a request up to the empty line. Closing a socket with some of that unread would reset the
/// connection, and the response could be lost.
pub fn read_head(socket: &mut impl Read) -> io::Result<String> {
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

/// The whole response to the request with this head.
pub fn respond(head: &str, page: &str) -> String {
    let mut words = head.split_whitespace();
    let method = words.next().unwrap_or_default();
    let path = words.next().and_then(|target| target.split('?').next());

    let (status, body) = match (method, path) {
        ("GET" | "HEAD", Some("/metrics")) => ("200 OK", page),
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
    response
}
