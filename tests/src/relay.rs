//! A TCP link on loopback that a test can watch and cut.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

/// Copies from one socket to the other on a thread of its own, and adds the bytes to `seen`.
fn forward(from: &TcpStream, to: &TcpStream, seen: Arc<Mutex<Vec<u8>>>) {
    let mut from = from.try_clone().unwrap();
    let mut to = to.try_clone().unwrap();
    std::thread::spawn(move || {
        let mut bytes = [0; 4096];
        while let Ok(length @ 1..) = from.read(&mut bytes) {
            seen.lock().unwrap().extend_from_slice(&bytes[..length]);
            let _ = to.write_all(&bytes[..length]);
        }
        to.shutdown(Shutdown::Write)
    });
}

/// A proxy between viewer and sampler, to see the bytes and to cut the connection.
pub struct Relay {
    pub address: String,
    seen: Arc<Mutex<Vec<u8>>>,
    sockets: Arc<Mutex<Vec<TcpStream>>>,
}

impl Relay {
    pub fn to(sampler: &str) -> Relay {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let sampler = sampler.to_owned();
        let relay = Relay {
            address: listener.local_addr().unwrap().to_string(),
            seen: Arc::default(),
            sockets: Arc::default(),
        };
        let seen = relay.seen.clone();
        let sockets = relay.sockets.clone();
        std::thread::spawn(move || {
            for viewer in listener.incoming().flatten() {
                let Ok(sampler) = TcpStream::connect(&sampler) else {
                    return;
                };
                forward(&viewer, &sampler, seen.clone());
                forward(&sampler, &viewer, seen.clone());
                sockets.lock().unwrap().extend([viewer, sampler]);
            }
        });
        relay
    }

    pub fn cut(&self) {
        for socket in self.sockets.lock().unwrap().drain(..) {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    pub fn is_connected(&self) -> bool {
        !self.sockets.lock().unwrap().is_empty()
    }

    pub fn has_seen(&self, text: &str) -> bool {
        self.seen
            .lock()
            .unwrap()
            .windows(text.len())
            .any(|window| window == text.as_bytes())
    }
}
