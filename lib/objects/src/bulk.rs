//! Large transfers pass the page cache by, where the file system allows: their readers have caches of their own.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use bytes::Bytes;

pub(crate) const MIN_DIRECT_BYTES: usize = 256 << 10;
/// Of a direct transfer's place in the file, its place in memory, and its length.
const ALIGNMENT: usize = 4096;
/// Of a write whose bytes must be copied to be aligned.
const COPY_BYTES: usize = 1 << 20;

/// Fills an empty file. The caller syncs it.
pub(crate) fn write(file: &File, bytes: &[u8]) -> io::Result<()> {
    let mut written = 0;
    if bytes.len() >= MIN_DIRECT_BYTES && set_direct(file, true).is_ok() {
        let is_aligned = bytes.as_ptr().addr().is_multiple_of(ALIGNMENT);
        let mut copy = (!is_aligned).then(|| aligned(COPY_BYTES.min(bytes.len())));
        let step_bytes = if is_aligned { bytes.len() } else { COPY_BYTES };
        for mut step in bytes[..bytes.len() - bytes.len() % ALIGNMENT].chunks(step_bytes) {
            if let Some((buffer, head)) = &mut copy {
                let room = &mut buffer[*head..*head + step.len()];
                room.copy_from_slice(step);
                step = room;
            }
            match file.write_all_at(step, written as u64) {
                Err(cause) if cause.kind() == ErrorKind::InvalidInput => break,
                outcome => outcome?,
            }
            written += step.len();
        }
        set_direct(file, false)?;
    }
    file.write_all_at(&bytes[written..], written as u64)
}

/// The range lies within the file.
pub(crate) fn read(file: &File, range: Range<u64>) -> io::Result<Bytes> {
    let (wanted, skipped) = ((range.end - range.start) as usize, range.start as usize % ALIGNMENT);
    if wanted >= MIN_DIRECT_BYTES && set_direct(file, true).is_ok() {
        let outcome = read_aligned(file, range.start - skipped as u64, (skipped + wanted).next_multiple_of(ALIGNMENT));
        if let Some(read) = outcome.ok().filter(|read| read.len() >= skipped + wanted) {
            return Ok(read.slice(skipped..skipped + wanted));
        }
        set_direct(file, false)?;
    }
    let mut bytes = vec![0; wanted];
    file.read_exact_at(&mut bytes, range.start)?;
    Ok(bytes.into())
}

/// Up to `length` bytes. A large block is usually aligned by itself, and then need not be zeroed first.
fn read_aligned(file: &File, at: u64, length: usize) -> io::Result<Bytes> {
    let mut block = Vec::<u8>::with_capacity(length);
    if block.as_ptr().addr().is_multiple_of(ALIGNMENT) && block.capacity() == length {
        rustix::io::pread(file, rustix::buffer::spare_capacity(&mut block), at)?;
        return Ok(block.into());
    }
    drop(block);
    let (mut buffer, head) = aligned(length);
    let read = file.read_at(&mut buffer[head..head + length], at)?;
    Ok(Bytes::from(buffer).slice(head..head + read))
}

/// A buffer, and where so many aligned bytes begin in it.
fn aligned(length: usize) -> (Vec<u8>, usize) {
    let buffer = vec![0; length + ALIGNMENT];
    let address = buffer.as_ptr().addr();
    (buffer, address.next_multiple_of(ALIGNMENT) - address)
}

#[cfg(target_os = "linux")]
fn set_direct(file: &File, is_direct: bool) -> io::Result<()> {
    use rustix::fs::{OFlags, fcntl_setfl};
    Ok(fcntl_setfl(file, if is_direct { OFlags::DIRECT } else { OFlags::empty() })?)
}

#[cfg(not(target_os = "linux"))]
fn set_direct(_: &File, _: bool) -> io::Result<()> {
    Err(ErrorKind::Unsupported.into())
}
