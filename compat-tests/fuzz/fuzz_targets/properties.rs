//! A message's properties, and a `.properties` file.
#![no_main]

use retrorocket_message::properties;
use retrorocket_service::settings::file;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut changed = Vec::new();
    properties::write_changed(&mut changed, bytes, &[(properties::KEYS, Some(b"new"))]);
    assert_eq!(
        properties::get(&changed, properties::KEYS),
        Some(&b"new"[..])
    );
    assert_eq!(
        properties::get(&changed, properties::TAGS),
        properties::get(bytes, properties::TAGS)
    );

    if let Ok(edited) =
        file::parse(bytes).and_then(|_| file::edit(bytes, &[("fileReservedTime", "7".into())]))
    {
        let lines = file::parse(&edited).unwrap();
        assert_eq!(
            lines
                .iter()
                .rfind(|line| line.key == "fileReservedTime")
                .unwrap()
                .value,
            "7"
        );
    }
});
