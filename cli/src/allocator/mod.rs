//! The process's memory. Small blocks come from mimalloc, in small pages: huge ones would nearly double an idle node's
//! heap. Large blocks are mapped here in huge pages, and are kept for reuse: a fresh page costs more than filling it.

#![allow(unsafe_code)]

mod spare;

use std::alloc::{GlobalAlloc, Layout};
use std::ops::Range;
use std::ptr::{copy_nonoverlapping, null_mut, with_exposed_provenance_mut};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use mimalloc::MiMalloc;
use spare::Spare;

const HUGE_PAGE_BYTES: usize = 2 << 20;
/// A large block takes a multiple of this.
const STEP_BYTES: usize = 256 << 10;
/// What every mapping is aligned to.
const PAGE_BYTES: usize = 4096;
/// Longer than the pause between two rounds of compaction.
const SPARE_PERIOD: Duration = Duration::from_secs(20);
/// `PR_THP_DISABLE_EXCEPT_ADVISED`, which Linux has from 6.18 on.
const EXCEPT_ADVISED: libc::c_ulong = 2;

/// Whether this process gets huge pages where it asks for them. It gets none elsewhere.
static HAS_HUGE_PAGES: LazyLock<bool> = LazyLock::new(|| {
    let unused: libc::c_ulong = 0;
    // SAFETY: this request takes only integers. A kernel that refuses it changes nothing.
    let disable = |is_off: bool, flags: libc::c_ulong| unsafe {
        libc::prctl(libc::PR_SET_THP_DISABLE, libc::c_ulong::from(is_off), flags, unused, unused) == 0
    };
    let modes = std::fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled").unwrap_or_default();
    disable(true, 0);
    (modes.contains("[madvise]") && disable(false, 0)) || (modes.contains("[always]") && disable(true, EXCEPT_ADVISED))
});

pub struct Allocator;

impl Allocator {
    /// Until this is called, the kernel may give huge pages to small blocks.
    pub fn choose_pages() {
        LazyLock::force(&HAS_HUGE_PAGES);
    }

    /// Returns spare blocks to the system once they are no longer needed.
    pub async fn tidy() {
        loop {
            tokio::time::sleep(SPARE_PERIOD).await;
            // SAFETY: what is spare is mapped, and is no block's.
            spare().end_period(|range| unsafe { unmap(range) });
        }
    }
}

fn spare() -> MutexGuard<'static, Spare> {
    static SPARE: Mutex<Spare> = Mutex::new(Spare::new());
    SPARE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What a block takes, unless it is mimalloc's.
#[inline]
fn large_bytes(layout: Layout) -> Option<usize> {
    let is_large = layout.size() >= HUGE_PAGE_BYTES && layout.align() <= PAGE_BYTES;
    is_large.then(|| layout.size().next_multiple_of(STEP_BYTES))
}

/// Zeroes, in small pages.
#[cold]
fn map(bytes: usize) -> Option<usize> {
    let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: the kernel chooses addresses that are not in use.
    let start = unsafe { libc::mmap(null_mut(), bytes, access, kind, -1, 0) };
    (start != libc::MAP_FAILED).then(|| start.expose_provenance())
}

#[cold]
fn take(bytes: usize) -> Option<usize> {
    if let Some(start) = spare().take(bytes) {
        return Some(start);
    }
    let pages_bytes = bytes.next_multiple_of(HUGE_PAGE_BYTES);
    let mapped = map(pages_bytes + HUGE_PAGE_BYTES)?;
    let start = mapped.next_multiple_of(HUGE_PAGE_BYTES);
    // SAFETY: all is within the new mapping, and only what lies outside the block is given up.
    unsafe {
        unmap(mapped..start);
        unmap(start + pages_bytes..mapped + pages_bytes + HUGE_PAGE_BYTES);
        if *HAS_HUGE_PAGES {
            libc::madvise(with_exposed_provenance_mut(start), pages_bytes, libc::MADV_HUGEPAGE);
        }
        free(start + bytes..start + pages_bytes);
    }
    Some(start)
}

/// # Safety
/// The range was mapped here, and is not used again.
#[cold]
unsafe fn free(range: Range<usize>) {
    if !range.is_empty() && !spare().keep(range.clone()) {
        unsafe { unmap(range) }
    }
}

/// # Safety
/// As for [`free`].
unsafe fn unmap(range: Range<usize>) {
    if !range.is_empty() {
        unsafe { libc::munmap(with_exposed_provenance_mut(range.start), range.len()) };
    }
}

// SAFETY: a layout alone says whose a block is and what it takes, and callers free a block with the layout that it has.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        match large_bytes(layout) {
            Some(bytes) => take(bytes).map_or(null_mut(), with_exposed_provenance_mut),
            None => unsafe { MiMalloc.alloc(layout) },
        }
    }

    /// Large tables of zeroes are often sparse, so they get small pages.
    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        match large_bytes(layout) {
            Some(bytes) => map(bytes).map_or(null_mut(), with_exposed_provenance_mut),
            None => unsafe { MiMalloc.alloc_zeroed(layout) },
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        match large_bytes(layout) {
            Some(bytes) => unsafe { free(block.addr()..block.addr() + bytes) },
            None => unsafe { MiMalloc.dealloc(block, layout) },
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, old: Layout, size: usize) -> *mut u8 {
        unsafe {
            let new = Layout::from_size_align_unchecked(size, old.align());
            match (large_bytes(old), large_bytes(new)) {
                (None, None) => MiMalloc.realloc(block, old, size),
                (Some(had), Some(kept)) if kept <= had => {
                    free(block.addr() + kept..block.addr() + had);
                    block
                }
                _ => {
                    let moved = self.alloc(new);
                    if !moved.is_null() {
                        copy_nonoverlapping(block, moved, size.min(old.size()));
                        self.dealloc(block, old);
                    }
                    moved
                }
            }
        }
    }
}

#[test]
fn a_block_keeps_its_bytes_from_any_size_to_any_other_while_others_come_and_go() {
    let sizes = [1, HUGE_PAGE_BYTES - 1, HUGE_PAGE_BYTES, HUGE_PAGE_BYTES + 1, 2 * HUGE_PAGE_BYTES, 7 << 20];
    let pattern = b"abcdefg".repeat(1 << 20);
    for (from, to) in sizes.into_iter().flat_map(|from| sizes.map(|to| (from, to))) {
        let mut block = vec![0u8; from];
        assert_eq!((block[0], block[from / 2], block[from - 1]), (0, 0, 0));
        block.copy_from_slice(&pattern[..from]);
        block.truncate(to);
        block.shrink_to_fit();
        let other = pattern[1..from].to_vec();
        block.reserve_exact(to - block.len());
        block.extend_from_slice(&pattern[block.len()..to]);
        // SAFETY: as in `tidy`.
        spare().end_period(|range| unsafe { unmap(range) });
        assert!(block == pattern[..to] && other == pattern[1..from], "from {from} bytes to {to}");
    }
}
