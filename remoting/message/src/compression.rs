//! Compressed bodies. Only zlib is ever stored, since a 3.x consumer silently drops a message that
//! it cannot inflate.

use std::io::{self, Read, Write};

use flate2::bufread::ZlibDecoder;
use flate2::write::ZlibEncoder;

use crate::flags::RecordFlags;

/// Bounds the work and memory that a small frame can ask for.
pub const MAX_INFLATED_BYTES: u64 = 64 << 20;
/// The level that the Java client uses.
const ZLIB_LEVEL: u32 = 5;

pub fn compress(body: &[u8]) -> Vec<u8> {
    let mut encoder = zlib_encoder();
    let compressed = encoder.write_all(body).and_then(|()| encoder.finish());
    compressed.expect("writing to memory cannot fail")
}

/// Writes the original body to `out`, by the codec that `flags` name.
pub fn inflate(flags: RecordFlags, body: &[u8], out: &mut dyn Write) -> io::Result<()> {
    let mut limited = decoder(flags, body)?.take(MAX_INFLATED_BYTES + 1);
    if io::copy(&mut limited, out)? > MAX_INFLATED_BYTES {
        return Err(io::Error::other(format!(
            "it inflates to more than {MAX_INFLATED_BYTES} bytes"
        )));
    }
    Ok(())
}

/// Whether a body is sound zlib that inflates to no more than `max_bytes`. The work is in
/// proportion to that, which the other codecs do not promise.
pub fn is_short_zlib(flags: RecordFlags, body: &[u8], max_bytes: u64) -> bool {
    is_zlib(flags)
        && io::copy(
            &mut ZlibDecoder::new(body).take(max_bytes + 1),
            &mut io::sink(),
        )
        .is_ok_and(|length| length <= max_bytes)
}

/// Checks a compressed body, and returns its zlib form if it has another.
pub fn normalise(flags: RecordFlags, body: &[u8]) -> io::Result<Option<Vec<u8>>> {
    if is_zlib(flags) {
        return inflate(flags, body, &mut io::sink()).map(|()| None);
    }
    let mut encoder = zlib_encoder();
    inflate(flags, body, &mut encoder)?;
    encoder.finish().map(Some)
}

pub fn is_zlib(flags: RecordFlags) -> bool {
    let codec = flags & RecordFlags::CODEC;
    codec.is_empty() || codec == RecordFlags::ZLIB
}

fn decoder(flags: RecordFlags, body: &[u8]) -> io::Result<Box<dyn Read + '_>> {
    if is_zlib(flags) {
        return Ok(Box::new(ZlibDecoder::new(body)));
    }
    match flags & RecordFlags::CODEC {
        RecordFlags::LZ4 => Ok(Box::new(lz4_flex::frame::FrameDecoder::new(body))),
        RecordFlags::ZSTD => {
            let decoder = ruzstd::decoding::StreamingDecoder::new(body);
            Ok(Box::new(decoder.map_err(io::Error::other)?))
        }
        other => Err(io::Error::other(format!("codec {other:#x} is unknown"))),
    }
}

fn zlib_encoder() -> ZlibEncoder<Vec<u8>> {
    ZlibEncoder::new(Vec::new(), flate2::Compression::new(ZLIB_LEVEL))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_zlib_body_is_kept_as_it_is() {
        let packed = compress(&[7; 5000]);
        assert_eq!(normalise(RecordFlags::COMPRESSED, &packed).unwrap(), None);
    }

    #[test]
    fn truncated_and_foreign_bytes_are_refused() {
        let packed = compress(&[7; 5000]);
        for bad in [&packed[..packed.len() - 6], b"plain text", b""] {
            assert!(normalise(RecordFlags::COMPRESSED, bad).is_err(), "{bad:?}");
        }
    }
}
