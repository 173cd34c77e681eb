//! Read-only file maps, which cannot be made without `unsafe`.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;

pub(crate) struct Map(memmap2::Mmap);

impl Map {
    pub(crate) fn new(file: &File) -> io::Result<Self> {
        // SAFETY: the store's lock keeps other brokers out, and store files never shrink. Callers
        // read only below the visible end, where no byte changes. If a lossy failover cuts below
        // it, a reader's checks fail.
        unsafe { memmap2::Mmap::map(file) }.map(Self)
    }

    pub(crate) fn get(&self, range: Range<usize>) -> Option<&[u8]> {
        self.0.get(range)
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
