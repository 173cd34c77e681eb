//! Records, and compressed bodies.
#![no_main]

use retrorocket_message::compression;
use retrorocket_message::record::{Record, sys_flag};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for record in Record::all(bytes).flatten() {
        let mut copy = Vec::new();
        _ = record.check_body();
        if record
            .to_draft()
            .write(record.properties, &mut copy)
            .is_ok()
        {
            let copy = Record::parse(&copy).unwrap();
            assert_eq!(
                (copy.body, copy.topic, copy.properties),
                (record.body, record.topic, record.properties)
            );
        }
    }
    for codec in [sys_flag::ZLIB, sys_flag::LZ4, sys_flag::ZSTD] {
        _ = compression::inflate(codec, bytes, &mut std::io::sink());
    }
});
