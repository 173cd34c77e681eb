//! What brokers ask of each other so that consumers outlive a master.

use std::sync::Arc;
use std::time::Duration;

use retrorocket_remoting::requests::{GetParkedPulls, ParkedPullsPage, RestartGroup};

use super::tables::parse_cursor;
use crate::front::remoting::call::Call;
use crate::front::remoting::refused::Refused;

const MAX_HOLD: Duration = Duration::from_secs(1);

pub(crate) async fn parked(
    call: Arc<Call>,
    request: GetParkedPulls,
) -> Result<ParkedPullsPage, Refused> {
    // A master that has restarted must not empty the copy that its successor is about to answer.
    if !call.role.is_leader() {
        return Err(Refused::system("this broker is a slave; ask its master"));
    }
    let parked_pulls = &call.core.consume.parked_pulls;
    let mut reply = ParkedPullsPage {
        asked_at_micros: parked_pulls.micros() as i64,
        body: Vec::new(),
    };
    let next_page = parked_pulls.next_page(parse_cursor(&request.body)?);
    if let Ok(page) = tokio::time::timeout(MAX_HOLD, next_page).await {
        page.encode(&mut reply.body);
    }
    Ok(reply)
}

pub(crate) fn restart_group(call: &Call, request: RestartGroup) -> Result<(), Refused> {
    let stalls = &call.core.consume.stalls;
    stalls
        .check_restart(&request.group)
        .map_err(Refused::system)?;
    if !request.check_only {
        stalls.restart(&request.group);
    }
    Ok(())
}
