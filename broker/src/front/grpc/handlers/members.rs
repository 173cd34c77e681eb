//! Heartbeats and farewells. Only the master hears them, since only it serves the client.

use std::sync::Arc;

use retrorocket_service::accounts::Demand;

use crate::front::grpc::call::Call;
use crate::front::grpc::proto::{ClientNotice, Status};
use crate::front::grpc::routes::Served;

fn permitted_group<'a>(call: &Call, notice: &'a ClientNotice) -> Result<Option<&'a str>, Status> {
    let group = &*notice.group.name;
    if group.is_empty() {
        return Ok(None);
    }
    call.require(Demand::Join(group))?;
    Ok(Some(group))
}

pub(crate) async fn heartbeat(call: &Arc<Call>, notice: &ClientNotice) -> Served {
    let group = permitted_group(call, notice)?;
    let _leading = call.lead_here().await?;
    call.client()?.renew(group)?;
    Ok(call.reply_with_status(Status::ok()))
}

pub(crate) async fn leave(call: &Arc<Call>, notice: &ClientNotice) -> Served {
    let group = permitted_group(call, notice)?;
    let _leading = call.lead_here().await?;
    call.client()?.leave(group);
    Ok(call.reply_with_status(Status::ok()))
}
