//! Deciding transactions.

use std::sync::Arc;

use retrorocket_core::delivery::{Claim, Decision};
use retrorocket_core::role::Written;
use retrorocket_service::accounts::Demand;

use crate::front::grpc::call::Call;
use crate::front::grpc::call_set::move_to_own_task;
use crate::front::grpc::handles::TransactionHandle;
use crate::front::grpc::proto::{EndTransaction, Resolution, Status};
use crate::front::grpc::routes::Served;

pub(crate) async fn end(call: &Arc<Call>, request: &EndTransaction) -> Served {
    let topic = &request.topic.name;
    call.require(Demand::Publish(topic))?;
    let handle = TransactionHandle::parse(&request.transaction_id)?;
    let decision = match request.resolution() {
        Resolution::Commit => Decision::Commit,
        Resolution::RollBack => Decision::RollBack,
        // The producer does not know yet, and will be asked again.
        Resolution::Unknown => return Ok(call.reply_with_status(Status::ok())),
    };
    let leading = call.lead(handle.broker, topic).await?;
    let claim = Claim {
        producer_group: topic,
        topic: Some(topic),
        queue_offset: Some(handle.queue_offset),
        transaction_id: Some(handle.id),
    };
    // An old message is read from disk, for which only so many calls may take a thread.
    move_to_own_task().await;
    let turn = call.front().shared.slots.clients.acquire().await;
    call.core().transactions.decide_for_producer(
        &leading.term,
        handle.log_offset,
        decision,
        claim,
    )?;
    drop(turn);
    call.confirm(leading, Written::Record).await?;
    Ok(call.reply_with_status(Status::ok()))
}
