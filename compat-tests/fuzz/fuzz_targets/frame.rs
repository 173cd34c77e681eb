//! Any bytes, as a connection reads them.
#![no_main]

use retrorocket_remoting::frame::{self, Frame};
use retrorocket_remoting::requests::{PullMessage, RegisterBroker, SendMessage};
use retrorocket_remoting::typed::Decode;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    _ = frame::take_frame(&mut &bytes[..]);
    if let Ok(frame) = Frame::parse(bytes) {
        _ = SendMessage::decode(&frame);
        _ = PullMessage::decode(&frame);
        _ = RegisterBroker::decode(&frame);
    }
});
