//! Which user of this machine is at the other end of a TCP connection on loopback.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, SocketAddr, TcpStream};

use crate::system::sudo;

/// How often the kernel's tables are read. They can skip a row when they change while being read.
const TRIES: usize = 3;

/// Whether the other end belongs to the sampler's own user, the user behind its `sudo`, or root.
/// An ssh tunnel counts as the user who logged in, since that user's process makes the connection.
pub fn is_trusted(socket: &TcpStream) -> bool {
    let Some(uid) = peer_uid(socket) else {
        return false;
    };
    uid == 0 || uid == sudo::own_uid() || Some(uid) == sudo::caller_uid()
}

fn peer_uid(socket: &TcpStream) -> Option<u32> {
    let ours = socket.local_addr().ok()?;
    let theirs = socket.peer_addr().ok()?;
    for table in ["/proc/net/tcp", "/proc/net/tcp6"].repeat(TRIES) {
        let Ok(file) = File::open(table) else {
            continue;
        };
        let mut rows = BufReader::new(file).lines().map_while(Result::ok);
        if let Some(uid) = rows.find_map(|row| owner(&row, theirs, ours)) {
            return Some(uid);
        }
    }
    None
}

/// The uid in a row of the kernel's table, if that row is the socket from `local` to `remote`.
fn owner(row: &str, local: SocketAddr, remote: SocketAddr) -> Option<u32> {
    let [_, from, to, _, _, _, _, uid, _, inode, ..] =
        row.split_whitespace().collect::<Vec<_>>()[..]
    else {
        return None;
    };
    // A socket that has been closed has no inode, and is listed as root's whoever had it.
    let is_match = is_address(from, local) && is_address(to, remote) && inode != "0";
    if is_match { uid.parse().ok() } else { None }
}

fn is_address(text: &str, expected: SocketAddr) -> bool {
    parse_address(text).is_some_and(|address| {
        address.ip().to_canonical() == expected.ip().to_canonical()
            && address.port() == expected.port()
    })
}

/// Reads an address of the table, which has it as hexadecimal 32-bit words in this machine's byte
/// order.
fn parse_address(text: &str) -> Option<SocketAddr> {
    let (words, port) = text.split_once(':')?;
    let mut bytes = Vec::new();
    for start in (0..words.len()).step_by(8) {
        let word = u32::from_str_radix(words.get(start..start + 8)?, 16).ok()?;
        bytes.extend(word.to_ne_bytes());
    }
    let ip = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(four) => IpAddr::from(four),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(&bytes[..]).ok()?),
    };
    Some(SocketAddr::new(ip, u16::from_str_radix(port, 16).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(ip: &str, uid: u32, inode: u32) -> String {
        format!("1: {ip}:9C40 {ip}:1CF2 01 0:0 00:0 0 {uid} 0 {inode} 1")
    }

    #[test]
    fn a_socket_has_an_owner_only_while_it_is_open() {
        let viewer = "127.0.0.1:40000".parse().unwrap();
        let sampler = "127.0.0.1:7410".parse().unwrap();
        assert_eq!(
            owner(&row("0100007F", 1000, 77), viewer, sampler),
            Some(1000)
        );
        assert_eq!(
            owner(
                &row("0000000000000000FFFF00000100007F", 1000, 77),
                viewer,
                sampler
            ),
            Some(1000)
        );
        assert_eq!(owner(&row("0100007F", 1000, 77), sampler, viewer), None);
        assert_eq!(owner(&row("0100007F", 0, 0), viewer, sampler), None);
    }
}
