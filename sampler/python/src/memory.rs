//! Reading the interpreter's memory, and remembering what was found there.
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
}

/// A word that was found at an address.
#[derive(Clone, Copy)]
pub struct Fact {
    pub address: usize,
    pub value: usize,
}

/// Whether memory still has all of `facts`.
///
/// This stops at the first that differs. A pointer or a length always comes before the facts that
/// lie behind it, so nothing is read from an object that has gone.
#[inline]
pub fn all_hold(facts: &[Fact], memory: &mut impl Memory) -> bool {
    facts
        .iter()
        .all(|fact| memory.word(fact.address) == Some(fact.value))
}

/// Memory that keeps a fact for each read.
pub struct Noting<'a> {
    pub memory: &'a mut dyn Memory,
    pub facts: Vec<Fact>,
}

impl Memory for Noting<'_> {
    fn word(&mut self, address: usize) -> Option<usize> {
        let value = self.memory.word(address)?;
        self.facts.push(Fact { address, value });
        Some(value)
    }
}
