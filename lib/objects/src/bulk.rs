//! Large transfers pass the page cache by, where the file system allows: their readers have caches of their own.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use bytes::Bytes;

pub(crate) const MIN_DIRECT_BYTES: usize = 256 << 10;
/// Of a direct transfer's place in the file, its place in memory, and its length.
const ALIGNMENT: usize = 4096;
const STEP_BYTES: usize = 2 << 20;

/// Fills an empty file. The caller syncs it.
pub(crate) fn write(file: &File, bytes: &[u8]) -> io::Result<()> {
    let mut written = 0;
    if bytes.len() >= MIN_DIRECT_BYTES && set_direct(file, true).is_ok() {
        let (mut buffer, head) = aligned(STEP_BYTES.min(bytes.len()));
        for step in bytes[..bytes.len() - bytes.len() % ALIGNMENT].chunks(STEP_BYTES) {
            let room = &mut buffer[head..head + step.len()];
            room.copy_from_slice(step);
            match file.write_all_at(room, written as u64) {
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
        let length = (skipped + wanted).next_multiple_of(ALIGNMENT);
        let (mut buffer, head) = aligned(length);
        let outcome = file.read_at(&mut buffer[head..head + length], range.start - skipped as u64);
        if outcome.is_ok_and(|read| read >= skipped + wanted) {
            return Ok(Bytes::from(buffer).slice(head + skipped..head + skipped + wanted));
        }
        set_direct(file, false)?;
    }
    let mut bytes = vec![0; wanted];
    file.read_exact_at(&mut bytes, range.start)?;
    Ok(bytes.into())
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
