//! Read-only file maps, which cannot be made without `unsafe`.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;

use memmap2::Advice;

pub(crate) struct Map(memmap2::Mmap);

impl Map {
    pub(crate) fn new(file: &File) -> io::Result<Self> {
        // SAFETY: the store's lock keeps other brokers out, and store files never shrink. Callers
        // read only below the visible end, where no byte changes. If a lossy failover cuts below
        // it, a reader's checks fail.
        let map = unsafe { memmap2::Mmap::map(file) }?;
        // Otherwise touching a page could start the kernel's read-ahead on an async worker.
        map.advise(Advice::Random)?;
        Ok(Self(map))
    }

    pub(crate) fn get(&self, range: Range<usize>) -> Option<&[u8]> {
        self.0.get(range)
    }

    /// Has the processor fetch the start of a range that is about to be read. This never faults.
    #[inline]
    pub(crate) fn prefetch(&self, range: Range<usize>) {
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            const LINE_BYTES: usize = 64;
            const LINES: usize = 8;
            let bytes = self.get(range).unwrap_or_default();
            for line in bytes.chunks(LINE_BYTES).take(LINES) {
                // SAFETY: every x86-64 processor has this instruction, which accesses nothing.
                unsafe { _mm_prefetch::<_MM_HINT_T0>(line.as_ptr().cast()) };
            }
        }
        #[cfg(not(target_arch = "x86_64"))]
        let _ = range;
    }

    /// Has the disk begin to read a range, without waiting for it. This is only a hint.
    pub(crate) fn will_need(&self, range: Range<usize>) {
        if range.end <= self.0.len() {
            _ = self
                .0
                .advise_range(Advice::WillNeed, range.start, range.len());
        }
    }

    /// Maps a range that is in memory, which spares its readers their page faults. Only Linux from
    /// 5.14 on can do that.
    pub(crate) fn populate(&self, range: Range<usize>) {
        #[cfg(target_os = "linux")]
        let _ = self
            .0
            .advise_range(Advice::PopulateRead, range.start, range.len());
    }

    /// Whether reading `range` would not wait for the disk.
    pub(crate) fn is_resident(&self, range: Range<usize>) -> bool {
        const PAGES: usize = 256;
        let page = rustix::param::page_size();
        let Some(bytes) = self.0.get(range.start / page * page..range.end) else {
            return false;
        };
        bytes.chunks(page * PAGES).all(|chunk| {
            let mut pages = [0u8; PAGES];
            // SAFETY: the chunk starts on a page of this map, and `pages` has a byte for each page
            // of it.
            let status = unsafe {
                libc::mincore(chunk.as_ptr() as _, chunk.len(), pages.as_mut_ptr().cast())
            };
            status == 0
                && pages[..chunk.len().div_ceil(page)]
                    .iter()
                    .all(|state| state & 1 == 1)
        })
    }
}
