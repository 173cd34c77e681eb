//! A header in either encoding. A reply that quotes it must read back the same.
#![no_main]

use retrorocket_remoting::frame::Frame;

libfuzzer_sys::fuzz_target!(|header: &[u8]| {
    for encoding in [0, 1] {
        let bytes = [
            &[0; 4],
            &(encoding << 24 | header.len() as u32).to_be_bytes()[..],
            header,
        ]
        .concat();
        let Ok(frame) = Frame::parse(&bytes) else {
            continue;
        };
        let quoted: String = frame
            .fields
            .iter()
            .map(|field| field.1.to_str())
            .chain([frame.remark.to_str()])
            .collect();
        let mut reply = Vec::new();
        frame.reply_to().send(&mut reply, 1, &quoted, &());
        if !frame.is_one_way() {
            let reply = Frame::parse(&reply).unwrap();
            assert_eq!(
                (reply.opaque, &*reply.remark.to_str()),
                (frame.opaque, &*quoted)
            );
        }
    }
});
