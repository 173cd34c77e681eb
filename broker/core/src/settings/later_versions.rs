//! Settings of later versions that say where the data lies or how safe it is. To pass over one with
//! a warning would hide messages, or promise copies that are not made.

use retrorocket_service::settings::Diagnostic;
use retrorocket_service::settings::file::Line;

/// `SYNC_MASTER` and failover promise this many copies.
const PROMISED_COPIES: u32 = 2;

/// Says what a line asks for, if that is not provided.
pub(super) fn unmet_demand(line: &Line) -> Option<Diagnostic> {
    let value = &line.value;
    let feature = match line.key.as_str() {
        "storeType" if !value.eq_ignore_ascii_case("default") => "queues in RocksDB",
        "configManagerVersion" if !value.eq_ignore_ascii_case("v1") => "topics in RocksDB",
        "messageStorePlugIn" => "a store plug-in",
        "readOnlyCommitLogStorePaths" => "a log in several folders",
        "storePathCommitLog" if value.contains(',') => "a log in several folders",
        "inSyncReplicas" | "minInSyncReplicas"
            if value
                .parse()
                .is_ok_and(|copies: u32| copies > PROMISED_COPIES) =>
        {
            "a promise of more than two copies"
        }
        _ => return None,
    };
    let text = format!("this asks for {feature}, which Retrorocket does not provide");
    (!value.is_empty()).then(|| Diagnostic::new(&line.key, text))
}
