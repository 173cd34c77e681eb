//! What a consumer does with a message that it has received.

use std::sync::Arc;

use retrorocket_core::delivery::PopError;
use retrorocket_core::role::Written;

use crate::front::grpc::call::Call;
use crate::front::grpc::handles::ReceiptHandle;
use crate::front::grpc::proto::*;
use crate::front::grpc::routes::Served;
use crate::front::grpc::status::Code;

const MAX_ACKNOWLEDGEMENTS: usize = 1024;

pub(crate) async fn acknowledge(call: &Arc<Call>, request: &AckMessages) -> Served {
    let group = &request.group.name;
    let topic = &request.topic.name;
    call.require_consumer(group, topic)?;
    if request.entries.len() > MAX_ACKNOWLEDGEMENTS {
        return Err(Code::BadRequest
            .because(format_args!(
                "a call may acknowledge {MAX_ACKNOWLEDGEMENTS} messages"
            ))
            .into());
    }
    let first = request
        .entries
        .iter()
        .find_map(|entry| ReceiptHandle::parse(&entry.receipt_handle).ok());
    let _leading = call
        .lead(
            first.map_or(&call.settings.name, |handle| handle.broker),
            topic,
        )
        .await?;

    let acknowledge = |entry: &AckEntry| -> Result<(), Status> {
        let handle = ReceiptHandle::parse(&entry.receipt_handle)?;
        if handle.broker != call.settings.name {
            return Err(Code::BadRequest
                .because("one call cannot acknowledge the messages of several brokers"));
        }
        Ok(call
            .core()
            .pops
            .acknowledge(handle.to_receipt(topic, group))?)
    };
    let mut results = Vec::new();
    for entry in &request.entries {
        results.push(AckResult {
            status: acknowledge(entry).err().unwrap_or_else(Status::ok),
            message_id: entry.message_id.clone(),
            receipt_handle: entry.receipt_handle.clone(),
        });
    }
    Ok(call.reply(AckReply {
        status: Status::of_all(results.iter().map(|result| &result.status)),
        results,
    }))
}

/// The handle stays valid, so it is also the next one.
pub(crate) async fn hide(call: &Arc<Call>, request: &ChangeInvisibleDuration) -> Served {
    let group = &request.group.name;
    let topic = &request.topic.name;
    call.require_consumer(group, topic)?;
    let handle = ReceiptHandle::parse(&request.receipt_handle)?;
    let time = request.invisible_duration.to_duration();
    let time =
        time.ok_or_else(|| Code::IllegalInvisibleTime.because("the invisible time is negative"))?;
    let _leading = call.lead(handle.broker, topic).await?;
    call.core()
        .pops
        .hide_for(handle.to_receipt(topic, group), time)?;
    Ok(call.reply(TextReply {
        status: Status::ok(),
        text: request.receipt_handle.clone(),
    }))
}

pub(crate) async fn give_up(call: &Arc<Call>, request: &ForwardToDeadLetters) -> Served {
    let group = &request.group.name;
    let topic = &request.topic.name;
    call.require_consumer(group, topic)?;
    let handle = ReceiptHandle::parse(&request.receipt_handle)?;
    let leading = call.lead(handle.broker, topic).await?;
    let receipt = handle.to_receipt(topic, group);
    let retries = request.delivery_attempt.max(0);
    match call
        .in_turn(|| call.core().pops.give_up(&leading.term, receipt, retries))
        .await
    {
        Ok(()) => call.confirm(leading, Written::Record).await?,
        // Java would repeat the call for ever after any refusal. The message's later delivery decides its fate.
        Err(error @ PopError::StaleReceipt) => {
            return Ok(call.reply_with_status(Code::Ok.because(error)));
        }
        Err(error) => return Err(error.into()),
    }
    Ok(call.reply_with_status(Status::ok()))
}
