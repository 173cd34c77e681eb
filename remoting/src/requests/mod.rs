//! Every request, declared once. Codes from 9000 up, and fields marked "ours", are unknown to Java
//! peers.

mod accounts;
mod admin;
mod clients;
mod messaging;
mod namesrv;
mod pop;
mod replies;

pub use accounts::*;
pub use admin::*;
pub use clients::*;
pub use messaging::*;
pub use namesrv::*;
pub use pop::*;
pub use replies::*;
