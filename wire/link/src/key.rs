//! The secret that both ends of a link hold in a file.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};

const PREFIX: &str = "gptui-key-";
const KEY_BYTES: usize = 32;

/// A link's key. It is random, because a password could be guessed from a handshake.
#[derive(Clone)]
pub struct Key(pub(crate) [u8; KEY_BYTES]);

impl Key {
    /// Writes a new key that only its owner can read. An existing file is never replaced.
    pub fn generate(path: &Path) -> Result<()> {
        let mut bytes = [0; KEY_BYTES];
        getrandom::fill(&mut bytes)
            .map_err(|error| anyhow!("the system gave no random numbers: {error}"))?;
        let digits: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();

        let mut options = File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let created = options.write(true).create_new(true).open(path);
        if created
            .as_ref()
            .is_err_and(|error| error.kind() == ErrorKind::AlreadyExists)
        {
            bail!(
                "{} exists, and viewers may depend on it. Name a new file",
                path.display()
            );
        }
        let written = created.and_then(|mut file| writeln!(file, "{PREFIX}{digits}"));
        written.with_context(|| format!("cannot write {}", path.display()))
    }

    /// Reads a key that [`generate`](Self::generate) wrote.
    pub fn read(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        let read = File::open(path).and_then(|file| file.take(256).read_to_end(&mut bytes));
        let advice =
            "Make one on the node with `sampler keygen FILE`, and copy it to the viewer's machine";
        read.map_err(|error| anyhow!("cannot read the key {}: {error}. {advice}", path.display()))?;
        Self::parse(&bytes).with_context(|| format!("{} is not a key. {advice}", path.display()))
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let digits = bytes.trim_ascii().strip_prefix(PREFIX.as_bytes())?;
        if digits.len() != 2 * KEY_BYTES {
            return None;
        }
        let mut key = [0; KEY_BYTES];
        for (byte, pair) in key.iter_mut().zip(digits.chunks(2)) {
            *byte = u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok()?;
        }
        Some(Key(key))
    }
}
