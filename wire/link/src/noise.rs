//! An authenticated, encrypted channel from a sampler to a viewer that holds the same key.

use std::io::{self, ErrorKind, Read, Write};

use snow::{Builder, HandshakeState, TransportState};

use crate::key::Key;
use crate::protocol::{HELLO, KEY_NEEDED};

const PROTOCOL: &str = "Noise_NNpsk0_25519_ChaChaPoly_BLAKE2s";
const MESSAGE_BYTES: usize = 65_535;
const TAG_BYTES: usize = 16;

/// The size of a message of the handshake: a public key and a tag.
const HANDSHAKE_BYTES: usize = 32 + TAG_BYTES;

/// The error when the other end does not hold the key, or bytes were changed on their way.
pub const NOT_AUTHENTIC: ErrorKind = ErrorKind::InvalidData;

fn not_authentic(_: snow::Error) -> io::Error {
    io::Error::new(NOT_AUTHENTIC, "a message was not made with this key")
}

fn builder(key: &Key) -> Result<Builder<'_>, snow::Error> {
    Builder::new(PROTOCOL.parse()?)
        .prologue(KEY_NEEDED)?
        .psk(0, &key.0)
}

fn send_handshake(state: &mut HandshakeState, socket: &mut impl Write) -> io::Result<()> {
    let mut message = [0; HANDSHAKE_BYTES];
    state
        .write_message(&[], &mut message)
        .map_err(not_authentic)?;
    socket.write_all(&message)
}

fn receive_handshake(state: &mut HandshakeState, socket: &mut impl Read) -> io::Result<()> {
    let mut message = [0; HANDSHAKE_BYTES];
    socket.read_exact(&mut message)?;
    state
        .read_message(&message, &mut [])
        .map(drop)
        .map_err(not_authentic)
}

/// The sampler's end of the channel, which encrypts what is written to it.
pub struct Sealer<S> {
    socket: S,
    state: TransportState,
    message: Vec<u8>,
}

impl<S: Read + Write> Sealer<S> {
    /// Asks a viewer that has connected for the key, and completes the handshake.
    pub fn accept(mut socket: S, key: &Key) -> io::Result<Self> {
        let mut state = builder(key)
            .and_then(Builder::build_responder)
            .map_err(not_authentic)?;
        socket.write_all(KEY_NEEDED)?;
        receive_handshake(&mut state, &mut socket)?;
        send_handshake(&mut state, &mut socket)?;
        let mut state = state.into_transport_mode().map_err(not_authentic)?;

        // The first message could be a replay of an earlier one. Only the key's holder can make
        // this proof.
        let mut proof = [0; HELLO.len() + TAG_BYTES];
        socket.read_exact(&mut proof)?;
        state
            .read_message(&proof, &mut [0; HELLO.len()])
            .map_err(not_authentic)?;
        Ok(Sealer {
            socket,
            state,
            message: vec![0; 2 + MESSAGE_BYTES],
        })
    }
}

impl<S: Write> Write for Sealer<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let bytes = &bytes[..bytes.len().min(MESSAGE_BYTES - TAG_BYTES)];
        let length = self
            .state
            .write_message(bytes, &mut self.message[2..])
            .map_err(not_authentic)?;
        self.message[..2].copy_from_slice(&(length as u16).to_be_bytes());
        self.socket.write_all(&self.message[..2 + length])?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.socket.flush()
    }
}

/// The viewer's end of the channel, which decrypts what it is given.
pub struct Opener {
    state: TransportState,
    /// The start of a message that has not arrived whole.
    unopened: Vec<u8>,
}

impl Opener {
    /// Completes the handshake, once [`KEY_NEEDED`] has been read from `socket`.
    pub fn connect(socket: &mut (impl Read + Write), key: &Key) -> io::Result<Self> {
        let mut state = builder(key)
            .and_then(Builder::build_initiator)
            .map_err(not_authentic)?;
        send_handshake(&mut state, socket)?;
        receive_handshake(&mut state, socket)?;
        let mut state = state.into_transport_mode().map_err(not_authentic)?;

        let mut proof = [0; HELLO.len() + TAG_BYTES];
        state
            .write_message(HELLO, &mut proof)
            .map_err(not_authentic)?;
        socket.write_all(&proof)?;
        Ok(Opener {
            state,
            unopened: Vec::new(),
        })
    }

    /// Takes bytes in any chunking, and returns the contents of the messages that they complete.
    pub fn open(&mut self, bytes: &[u8]) -> io::Result<Vec<u8>> {
        self.unopened.extend_from_slice(bytes);
        let mut rest = &self.unopened[..];
        let mut contents = vec![0; self.unopened.len()];
        let mut filled = 0;
        while let Some((length, after)) = rest.split_first_chunk()
            && let Some((message, after)) =
                after.split_at_checked(u16::from_be_bytes(*length).into())
        {
            filled += self
                .state
                .read_message(message, &mut contents[filled..])
                .map_err(not_authentic)?;
            rest = after;
        }
        self.unopened.drain(..self.unopened.len() - rest.len());
        contents.truncate(filled);
        Ok(contents)
    }
}
