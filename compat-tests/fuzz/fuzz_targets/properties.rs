//! A message's properties, and a `.properties` file. A change of one key leaves the others alone.
#![no_main]

use retrorocket_message::properties::{self, KEYS, TAGS};
use retrorocket_service::settings::file;

const KEY: &str = "fileReservedTime";

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let changed = properties::with(bytes, &[(KEYS, b"new")]);
    assert_eq!(properties::get_str(&changed, KEYS), Some("new"));
    assert_eq!(
        properties::get(&changed, TAGS),
        properties::get(bytes, TAGS)
    );

    if file::parse(bytes).is_ok()
        && let Ok(edited) = file::edit(bytes, &[(KEY, "7".into())])
    {
        let lines = file::parse(&edited).unwrap();
        let line = lines.iter().rfind(|line| line.key == KEY).unwrap();
        assert_eq!(line.value, "7");
    }
});
