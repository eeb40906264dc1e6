//! Reading the interpreter's memory.
#![allow(unsafe_code)]

pub const WORD: usize = size_of::<usize>();

/// The memory of a process. Each read gives `None` if there is nothing at its address.
pub trait Memory {
    /// The word at `address`, which is a multiple of [`WORD`].
    fn word(&mut self, address: usize) -> Option<usize>;

    /// The word at `offset` in the structure at `base`.
    #[inline]
    fn field(&mut self, base: usize, offset: usize) -> Option<usize> {
        self.word(base.wrapping_add(offset))
    }

    /// The bytes from `offset` to the end of their word. A cast narrows them to the field that
    /// begins there, as both architectures are little-endian.
    #[inline]
    fn narrow_field(&mut self, base: usize, offset: usize) -> Option<usize> {
        let within = offset % WORD;
        Some(self.field(base, offset - within)? >> (8 * within))
    }

    /// Reads whole words, of which the last cannot reach into another page.
    fn bytes(&mut self, address: usize, length: usize) -> Option<Vec<u8>> {
        let mut bytes = Vec::with_capacity(length.next_multiple_of(WORD));
        for offset in (0..length).step_by(WORD) {
            bytes.extend(self.field(address, offset)?.to_le_bytes());
        }
        bytes.truncate(length);
        Some(bytes)
    }

    fn has_bytes(&mut self, address: usize, expected: &[u8]) -> bool {
        self.bytes(address, expected.len()).as_deref() == Some(expected)
    }
}

/// This process's memory, read with plain loads.
pub struct Direct(());

impl Direct {
    /// # Safety
    ///
    /// Every address that is read through the result must be mapped at that time.
    pub unsafe fn new() -> Direct {
        Direct(())
    }
}

impl Memory for Direct {
    #[inline]
    fn word(&mut self, address: usize) -> Option<usize> {
        // SAFETY: whoever made `self` vouches for the address. The read is volatile, since other
        // threads may write to the rest of a word that holds a narrow field.
        Some(unsafe { (address as *const usize).read_volatile() })
    }

    #[inline]
    fn has_bytes(&mut self, address: usize, expected: &[u8]) -> bool {
        // SAFETY: whoever made `self` vouches for the address. Only the contents of `str` and
        // `bytes` are read in this way, and those never change.
        expected == unsafe { std::slice::from_raw_parts(address as *const u8, expected.len()) }
    }
}
