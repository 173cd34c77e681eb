//! An operator's change of the master.

use std::sync::Arc;

use retrorocket_remoting::requests::{HandOver, TakeOver};

use crate::front::remoting::call::Call;
use crate::front::remoting::refused::Refused;

pub(crate) async fn hand_over(call: Arc<Call>, request: HandOver) -> Result<(), Refused> {
    call.replication
        .hand_over(request.to.as_deref())
        .await
        .map_err(Refused::system)
}

pub(crate) async fn take_over(call: Arc<Call>, _: TakeOver) -> Result<(), Refused> {
    call.replication.take_over().await.map_err(Refused::system)
}
