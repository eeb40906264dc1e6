//! Has the kernel read a process's memory, so that a bad address gives an error and no fault.
#![allow(unsafe_code)]

use std::io;
use std::ops::Range;

/// Fills `buffer` with these ranges of the memory of `pid`, in order. It must have room for them.
pub fn copy(pid: u32, ranges: &[Range<usize>], mut buffer: &mut [u8]) -> io::Result<()> {
    for batch in ranges.chunks(libc::UIO_MAXIOV as usize) {
        let length = batch.iter().map(Range::len).sum();
        let (target, rest) = buffer.split_at_mut(length);
        copy_batch(pid, batch, target)?;
        buffer = rest;
    }
    Ok(())
}

/// Fills `buffer` from `address` in the memory of `pid`.
pub fn copy_from(pid: u32, address: usize, buffer: &mut [u8]) -> io::Result<()> {
    let range = address..address.saturating_add(buffer.len());
    copy_batch(pid, &[range], buffer)
}

fn copy_batch(pid: u32, ranges: &[Range<usize>], buffer: &mut [u8]) -> io::Result<()> {
    let local = libc::iovec {
        iov_base: buffer.as_mut_ptr().cast(),
        iov_len: buffer.len(),
    };
    let remote: Vec<libc::iovec> = ranges.iter().map(vector_of).collect();
    // SAFETY: the kernel writes only to `buffer`, and checks the other addresses itself.
    let copied = unsafe {
        libc::process_vm_readv(pid as i32, &local, 1, remote.as_ptr(), remote.len() as _, 0)
    };
    match usize::try_from(copied) {
        Ok(copied) if copied == buffer.len() => Ok(()),
        Ok(_) => Err(io::ErrorKind::UnexpectedEof.into()),
        Err(_) => Err(io::Error::last_os_error()),
    }
}

fn vector_of(range: &Range<usize>) -> libc::iovec {
    libc::iovec {
        iov_base: std::ptr::without_provenance_mut(range.start),
        iov_len: range.len(),
    }
}
