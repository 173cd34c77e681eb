//! Starts real server processes, ours and the original's, on free loopback ports, and always
//! cleans up.
//!
//! A test makes a [`Site`], starts servers in it, and talks to them through a [`Wire`], through
//! [`http`], or through a Java application that a [`Driver`] steers.

mod answer;
mod assertions;
mod browser;
mod codes;
mod crowd;
mod driver;
pub mod grpc;
mod haproxy;
pub mod http;
mod load;
mod paths;
mod process;
mod replicas;
mod requests;
mod runbook;
mod sdks;
mod security;
mod seeds;
mod servers;
mod site;
mod tools;
mod volume;
mod wait;
mod wire;
mod witness;

pub use answer::Answer;
pub use assertions::{assert_contains, assert_lacks};
pub use browser::Browser;
pub use codes::{
    DEAD_LETTER_LEVEL, RECORD_BODY_START, REPLY_TOPIC, exit_status, frame_flag, message_flag,
    permission, pull_flag, request, response, send_field, version,
};
pub use crowd::{Crowd, Served};
pub use driver::{Driver, Event, PATIENT_CLIENTS};
pub use haproxy::{Backend, start_haproxy};
pub use load::Load;
pub use paths::{FIRST_FILE, binary, repository};
pub use process::{Output, Process, raise_open_file_limit};
pub use replicas::Replicas;
pub use requests::merged;
pub use runbook::Runbook;
pub use sdks::Sdk;
pub use security::{Account, Authority};
pub use seeds::seeds;
pub use servers::{Broker, NameServer, SLAVE};
pub use site::{BOOT_LINE, Kind, SIGNER_JAR, Site};
pub use tools::Service;
pub use volume::Volume;
pub use wait::{PATIENCE, wait_for, wait_until};
pub use wire::Wire;
pub use witness::{ANSWERED_CLIENTS, Witness, host_clock};
