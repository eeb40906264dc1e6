//! Which user of this machine is at the other end of a TCP connection on loopback.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, SocketAddr, TcpStream};

/// The kernel's tables can skip a row when they change while being read.
const TRIES: usize = 3;

/// Whether the other end belongs to the sampler's own user, the user behind its `sudo`, or root.
/// An ssh tunnel counts as the user who logged in, since that user's process makes the connection.
pub fn is_trusted(socket: &TcpStream) -> bool {
    let sudo_user = std::env::var("SUDO_UID").ok().and_then(|uid| uid.parse().ok());
    let trusted = [Some(0), Some(rustix::process::geteuid().as_raw()), sudo_user];
    let (Ok(ours), Ok(theirs)) = (socket.local_addr(), socket.peer_addr()) else { return false };
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].repeat(TRIES);
    let owner = tables.into_iter().find_map(|table| {
        let mut rows = BufReader::new(File::open(table).ok()?).lines().map_while(Result::ok);
        rows.find_map(|row| owner(&row, theirs, ours))
    });
    owner.is_some() && trusted.contains(&owner)
}

/// The uid in a row of the kernel's table, if that row is the socket from `local` to `remote`.
fn owner(row: &str, local: SocketAddr, remote: SocketAddr) -> Option<u32> {
    let [_, from, to, _, _, _, _, uid, _, inode, ..] = row.split_whitespace().collect::<Vec<_>>()[..] else {
        return None;
    };
    // A socket that has been closed has no inode, and is listed as root's whoever had it.
    let is_match = is_address(from, local) && is_address(to, remote) && inode != "0";
    uid.parse().ok().filter(|_| is_match)
}

/// The table has an address as 32-bit words in this machine's byte order, in hexadecimal.
fn is_address(text: &str, expected: SocketAddr) -> bool {
    let read = || {
        let (words, port) = text.split_once(':')?;
        let mut bytes = Vec::new();
        for start in (0..words.len()).step_by(8) {
            bytes.extend(u32::from_str_radix(words.get(start..start + 8)?, 16).ok()?.to_ne_bytes());
        }
        let ip = match <[u8; 4]>::try_from(&bytes[..]) {
            Ok(four) => IpAddr::from(four),
            Err(_) => IpAddr::from(<[u8; 16]>::try_from(&bytes[..]).ok()?),
        };
        Some((ip.to_canonical(), u16::from_str_radix(port, 16).ok()?))
    };
    read() == Some((expected.ip().to_canonical(), expected.port()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_socket_has_an_owner_only_while_it_is_open() {
        let [viewer, sampler] = ["127.0.0.1:40000", "127.0.0.1:7410"].map(|address| address.parse().unwrap());
        let row = |ip: &str, uid, inode| format!("1: {ip}:9C40 {ip}:1CF2 01 0:0 00:0 0 {uid} 0 {inode} 1");
        assert_eq!(owner(&row("0100007F", 1000, 77), viewer, sampler), Some(1000));
        assert_eq!(owner(&row("0000000000000000FFFF00000100007F", 1000, 77), viewer, sampler), Some(1000));
        assert_eq!(owner(&row("0100007F", 1000, 77), sampler, viewer), None);
        assert_eq!(owner(&row("0100007F", 0, 0), viewer, sampler), None);
    }
}
