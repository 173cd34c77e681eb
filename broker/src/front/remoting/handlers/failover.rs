//! An operator's change of the master.

use std::sync::Arc;

use retrorocket_remoting::requests::{HandOver, Promote, TakeOver};
use retrorocket_remoting::typed::Caveat;

use crate::front::remoting::call::Call;
use crate::front::remoting::refused::Refused;

pub(crate) async fn hand_over(call: Arc<Call>, request: HandOver) -> Result<(), Refused> {
    let old = master(&call);
    let handover = call.replication.hand_over(request.to.as_deref());
    handover.await.map_err(Refused::system)?;
    call.audit("master", old, master(&call));
    Ok(())
}

pub(crate) async fn take_over(call: Arc<Call>, _: TakeOver) -> Result<(), Refused> {
    let old = master(&call);
    call.replication
        .take_over()
        .await
        .map_err(Refused::system)?;
    call.audit("master", old, call.settings.address());
    Ok(())
}

pub(crate) async fn promote(call: Arc<Call>, _: Promote) -> Result<Caveat, Refused> {
    let not_in_file = call.replication.promote().await.map_err(Refused::system)?;
    call.audit("role", "slave", "master");
    let describe = |cause| format!("a restart will make it a slave again, since {cause}");
    Ok(Caveat(not_in_file.map(describe)))
}

/// The master's address, as the controllers last gave it.
fn master(call: &Call) -> Option<String> {
    let roster = call.replication.roster()?;
    roster.address_of(roster.master).map(String::from)
}
