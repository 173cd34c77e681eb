//! The clients that a replica helps after their master has died. That help rests on how a client
//! behaves inside, so it is given only to releases that the tests run.

use retrorocket_message::consumer::{Connection, Language};

/// The protocol has two numbers for 3.2.6, a snapshot's and a release's. The released jar states
/// the first.
const JAVA_3_2_6: [i32; 2] = [78, 79];
const JAVA_4_9_8: i32 = 409;

pub(super) fn is_tested(client: &Connection) -> bool {
    client.language == Language::Java
        && (JAVA_3_2_6.contains(&client.version) || client.version == JAVA_4_9_8)
}
