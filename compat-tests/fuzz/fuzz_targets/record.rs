//! Records, and compressed bodies. A record that is written again has the same parts.
#![no_main]

use retrorocket_message::compression;
use retrorocket_message::flags::RecordFlags;
use retrorocket_message::record::Record;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for record in Record::all(bytes).flatten() {
        _ = record.check_body();
        let mut written = Vec::new();
        if record
            .to_draft()
            .write(record.properties, &mut written)
            .is_ok()
        {
            let copy = Record::parse(&written).unwrap();
            assert_eq!(copy.body, record.body);
            assert_eq!(copy.topic, record.topic);
            assert_eq!(copy.properties, record.properties);
        }
    }
    for codec in [RecordFlags::ZLIB, RecordFlags::LZ4, RecordFlags::ZSTD] {
        _ = compression::inflate(codec, bytes, &mut std::io::sink());
    }
});
