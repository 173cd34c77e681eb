//! A header in either encoding. A reply that quotes it must read back the same.
#![no_main]

use retrorocket_remoting::code::SYSTEM_ERROR;
use retrorocket_remoting::frame::{Encoding, Frame};

/// The frame's own length is left at zero, since parsing does not look at it.
fn frame_around(header: &[u8], encoding: Encoding) -> Vec<u8> {
    let encoding_and_length = (encoding as u32) << 24 | header.len() as u32;
    [&[0; 4], &encoding_and_length.to_be_bytes(), header].concat()
}

libfuzzer_sys::fuzz_target!(|header: &[u8]| {
    for encoding in [Encoding::Json, Encoding::Binary] {
        let bytes = frame_around(header, encoding);
        let Ok(frame) = Frame::parse(&bytes) else {
            continue;
        };
        let mut quoted = frame.remark.to_str().into_owned();
        for (_, value) in &frame.fields {
            quoted += &value.to_str();
        }
        let mut reply = Vec::new();
        frame
            .reply_to()
            .send(&mut reply, SYSTEM_ERROR, &quoted, &());
        if !frame.is_one_way() {
            let reply = Frame::parse(&reply).unwrap();
            assert_eq!(reply.opaque, frame.opaque);
            assert_eq!(reply.remark.to_str(), quoted);
        }
    }
});
