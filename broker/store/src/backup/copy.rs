//! Copying one log file, to a backup or from it.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use retrorocket_service::files::at_path;

use crate::config::Config;
use crate::file::StoreFile;

const CHUNK_BYTES: u64 = 1 << 20;

/// Makes `to` a synced log file that starts with `length` bytes of `from`, and returns their
/// checksum. `on_bytes` hears of each chunk.
pub(super) fn copy_log_file(
    config: &Config,
    from: &Path,
    to: &Path,
    length: u64,
    on_bytes: &mut dyn FnMut(u64),
) -> io::Result<u32> {
    let source = File::open(from).map_err(at_path(from))?;
    let copy = StoreFile::create(&config.disk, to, config.log_file_bytes)?;
    let checksum = read_chunks(source, from, length, &mut |at, chunk| {
        copy.write(at, chunk)?;
        on_bytes(chunk.len() as u64);
        Ok(())
    })?;
    copy.sync()?;
    Ok(checksum)
}

pub(super) fn checksum_of(path: &Path, length: u64) -> io::Result<u32> {
    let file = File::open(path).map_err(at_path(path))?;
    read_chunks(file, path, length, &mut |_, _| Ok(()))
}

/// Shows `visit` a file's first `length` bytes, and returns their checksum.
fn read_chunks(
    mut file: File,
    path: &Path,
    length: u64,
    visit: &mut dyn FnMut(u64, &[u8]) -> io::Result<()>,
) -> io::Result<u32> {
    let mut checksum = crc32fast::Hasher::new();
    let mut chunk = Vec::new();
    for at in (0..length).step_by(CHUNK_BYTES as usize) {
        chunk.resize(CHUNK_BYTES.min(length - at) as usize, 0);
        file.read_exact(&mut chunk).map_err(at_path(path))?;
        checksum.update(&chunk);
        visit(at, &chunk)?;
    }
    Ok(checksum.finalize())
}
