//! Reads memory that may not be there, without a fault.
#![allow(unsafe_code)]

use std::io;

/// The smallest size of a page. A read that stays within such a block succeeds or fails as a whole.
const BLOCK_BYTES: usize = 4096;

/// A process whose memory the kernel reads for us.
#[derive(Clone, Copy)]
pub enum Process {
    Own,
    WithId(u32),
}

impl Process {
    /// Fills `bytes` from `address`, if all of them can be read.
    pub fn copy(self, address: usize, bytes: &mut [u8]) -> Option<()> {
        let pid = match self {
            Process::Own => std::process::id(),
            Process::WithId(pid) => pid,
        };
        let Err(error) = local::memory::copy_from(pid, address, bytes) else {
            return Some(());
        };
        match (self, error.raw_os_error()) {
            (Process::Own, Some(libc::EPERM | libc::ENOSYS)) => copy_if_readable(address, bytes),
            _ => None,
        }
    }
}

/// Stands in for `process_vm_readv` where a sandbox refuses it, as older versions of Docker do.
fn copy_if_readable(address: usize, bytes: &mut [u8]) -> Option<()> {
    let blocks = address / BLOCK_BYTES..address.checked_add(bytes.len())?.div_ceil(BLOCK_BYTES);
    if !blocks.map(|block| block * BLOCK_BYTES).all(is_readable) {
        return None;
    }
    // SAFETY: the pages were readable just now. Callers ask only for their own stack, and for the
    // headers of the object that they run in or of the one that it has replaced.
    unsafe { std::ptr::copy(address as *const u8, bytes.as_mut_ptr(), bytes.len()) };
    Some(())
}

/// Linux reads the new mask of signals before it checks what to do with it. A request that makes no
/// sense therefore changes nothing, and its error tells whether the address could be read.
fn is_readable(address: usize) -> bool {
    const NO_ACTION: libc::c_long = -1;
    const MASK_BYTES: usize = 8;
    // SAFETY: the kernel checks the address, and the call always fails.
    unsafe {
        libc::syscall(
            libc::SYS_rt_sigprocmask,
            NO_ACTION,
            address,
            0usize,
            MASK_BYTES,
        )
    };
    address != 0 && io::Error::last_os_error().raw_os_error() == Some(libc::EINVAL)
}

/// A stack whose bounds are not known, which is copied a block at a time as it is read.
#[derive(Default)]
pub struct StackCopy {
    block: Vec<u8>,
    /// The address that the block was copied from.
    start: Option<usize>,
}

impl StackCopy {
    /// Forgets what has been copied, since the stack may have changed.
    pub fn forget(&mut self) {
        self.start = None;
    }

    pub fn word(&mut self, process: Process, address: usize) -> Option<usize> {
        let offset = address % BLOCK_BYTES;
        let start = address - offset;
        if self.start != Some(start) {
            self.start = None;
            self.block.resize(BLOCK_BYTES, 0);
            process.copy(start, &mut self.block)?;
            self.start = Some(start);
        }
        Some(usize::from_ne_bytes(*self.block[offset..].first_chunk()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ways_read_up_to_a_protected_page_and_refuse_it() {
        const PAGE: usize = 64 << 10;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: the mapping is new, and only this test uses it.
        let protected = unsafe {
            let start = libc::mmap(
                std::ptr::null_mut(),
                2 * PAGE,
                libc::PROT_NONE,
                flags,
                -1,
                0,
            );
            libc::mprotect(start, PAGE, libc::PROT_READ | libc::PROT_WRITE);
            start.write_bytes(7, PAGE);
            start.addr() + PAGE
        };
        let by_kernel = |address, bytes: &mut [u8]| Process::Own.copy(address, bytes);
        for copy in [by_kernel, copy_if_readable] {
            let mut bytes = [0; 8];
            assert_eq!(copy(protected - 8, &mut bytes), Some(()));
            assert_eq!(bytes, [7; 8]);
            for address in [protected - 4, protected, 0, usize::MAX - 3] {
                assert_eq!(copy(address, &mut bytes), None, "{address:x}");
            }
        }
    }
}
