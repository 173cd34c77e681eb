//! Bodies. What is read must survive being written and read again.
#![no_main]

use retrorocket_fastjson as json;
use retrorocket_remoting::bodies::{ConsumerStatus, Heartbeat, OffsetTable, Route, TopicTable};
use retrorocket_remoting::typed::JsonBody;

fn round_trip<T: JsonBody + PartialEq + std::fmt::Debug>(bytes: &[u8]) {
    if let Ok(value) = json::from_slice::<T>(bytes) {
        assert_eq!(json::from_slice::<T>(&json::to_vec(&value)).unwrap(), value);
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    round_trip::<Heartbeat>(bytes);
    round_trip::<OffsetTable>(bytes);
    round_trip::<ConsumerStatus>(bytes);
    round_trip::<Route>(bytes);
    round_trip::<TopicTable>(bytes);
});
