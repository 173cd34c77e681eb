//! Compressed bodies. Only zlib is ever stored, since a 3.x consumer silently drops what it cannot inflate.

use std::io::{self, Read, Write};

use flate2::bufread::ZlibDecoder;
use flate2::write::ZlibEncoder;

use crate::record::sys_flag;

/// Bounds the work and memory that a small frame can ask for.
pub const MAX_INFLATED_BYTES: u64 = 64 << 20;

pub fn compress(body: &[u8]) -> Vec<u8> {
    to_zlib(body).expect("writing to memory cannot fail")
}

/// Writes the original body to `out`, by the codec that `flags` names.
pub fn inflate(flags: i32, body: &[u8], out: &mut impl Write) -> io::Result<()> {
    let length = io::copy(&mut decoder(flags, body)?.take(MAX_INFLATED_BYTES + 1), out)?;
    if length > MAX_INFLATED_BYTES {
        return Err(io::Error::other(format!(
            "it inflates to more than {MAX_INFLATED_BYTES} bytes"
        )));
    }
    Ok(())
}

/// Checks a compressed body, and returns its zlib form if it has another.
pub fn normalise(flags: i32, body: &[u8]) -> io::Result<Option<Vec<u8>>> {
    inflate(flags, body, &mut io::sink())?;
    let is_zlib = matches!(flags & sys_flag::CODEC, 0 | sys_flag::ZLIB);
    (!is_zlib)
        .then(|| to_zlib(decoder(flags, body)?))
        .transpose()
}

fn decoder(flags: i32, body: &[u8]) -> io::Result<Box<dyn Read + '_>> {
    Ok(match flags & sys_flag::CODEC {
        0 | sys_flag::ZLIB => Box::new(ZlibDecoder::new(body)),
        sys_flag::LZ4 => Box::new(lz4_flex::frame::FrameDecoder::new(body)),
        sys_flag::ZSTD => {
            Box::new(ruzstd::decoding::StreamingDecoder::new(body).map_err(io::Error::other)?)
        }
        other => return Err(io::Error::other(format!("codec {other:#x} is unknown"))),
    })
}

fn to_zlib(mut plain: impl Read) -> io::Result<Vec<u8>> {
    let mut encoder = ZlibEncoder::new(Vec::new(), flate2::Compression::new(5));
    io::copy(&mut plain, &mut encoder)?;
    encoder.finish()
}

#[test]
fn truncated_and_foreign_bytes_are_refused() {
    let packed = compress(&[7; 5000]);
    assert_eq!(normalise(1, &packed).unwrap(), None);
    for bad in [&packed[..packed.len() - 6], b"plain text", b""] {
        assert!(normalise(1, bad).is_err(), "{bad:?}");
    }
}
