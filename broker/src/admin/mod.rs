//! Administrative requests. None runs on a connection's task.

mod consumers;
mod progress;
mod settings;
mod status;

use retrorocket_remoting::bodies::ProducerConnections;
use retrorocket_remoting::code::{self, Refusal};
use retrorocket_remoting::frame::Frame;
use retrorocket_remoting::requests::*;
use retrorocket_remoting::typed::Request;

use crate::deferred::Deferred;
use crate::{Broker, failover, not_offered, topics};

pub(crate) fn dispatch(deferred: &mut Deferred, frame: &Frame<'_>, out: &mut Vec<u8>) {
    macro_rules! blocking {
        (|$broker:ident, $request:ident| $($type:ident => $answer:expr,)*) => {
            match frame.code {
                $($type::CODE => {
                    return deferred.blocking(frame, out, |$broker: &Broker, $request: $type| {
                        _ = (&$broker, &$request);
                        $answer
                    });
                })*
                _ => {}
            }
        };
    }
    blocking! { |broker, request|
        PutTopic => broker.put_topic(request),
        GetTopic => broker.known_topic(&request.topic).map(|topic| (*topic).clone()),
        DeleteTopic => broker.delete_topic(&request.topic),
        PutGroup => broker.put_group(request.body),
        DeleteGroup => broker.delete_group(request),
        ListSystemTopics => Ok(topics::built_in(&broker.settings()).into_iter().map(|topic| topic.topic_name).collect()),
        // Expired entries go with their log file, and a queue keeps its position, so a retention pass is all there is to do.
        CleanExpiredQueues => broker.store.retire(jiff::Zoned::now()).map_err(Refusal::system),
        CleanUnusedTopics => broker.delete_unlisted_topics(),
        GetTopics => Ok(broker.topics_for(request)),
        GetGroups => Ok(broker.groups_for(request)),
        GetAllOffsets => Ok(broker.offsets_for(request)),
        GetTombstones => Ok(broker.tombstones_for(request)),
        GetDelayOffsets => Ok(broker.delay.table()),
        UpdateSettings => broker.update_settings(&request.body),
        GetSettings => Ok(broker.settings_text()),
        GetRuntimeInfo => broker.runtime_info().map_err(Refusal::system),
        GetStats => broker.stats_windows(request),
        GetFindings => Ok(broker.findings()),
        GetTopicStats => broker.topic_stats(&request.topic),
        GetGroupProgress => broker.group_progress(&request.group, request.topic),
        GetBrokerProgress => broker.broker_progress(request.order_only == Some(true)),
        GetTimeSpans => broker.time_spans(request),
        GetCorrectionOffsets => Ok(broker.correction_offsets(request)),
        ListTopicGroups => Ok(broker.topic_groups(&request.topic)),
        CloneOffsets => broker.clone_offsets(request),
        ResetOffsets => broker.reset_offsets(request),
        GetConsumerConnections => broker.consumer_connections(&request.group),
        GetProducerConnections => match broker.clients.lock().producers(&request.group) {
            Some(group) => Ok(ProducerConnections { connection_set: group.connections() }),
            None => Err(Refusal::system(format!("the producer group[{}] not exist", request.group))),
        },
        ListOpenTransactions => broker.open_transactions(request.inherited).map_err(Refusal::system),
        SettleTransaction => broker.settle_transaction(request),
    }
    match frame.code {
        GetConsumerStatus::CODE => deferred.calling(frame, out, consumers::status),
        GetRunningInfo::CODE => deferred.calling(frame, out, consumers::running_info),
        ConsumeDirectly::CODE => deferred.calling(frame, out, consumers::consume_directly),
        HandOver::CODE => deferred.calling(frame, out, failover::hand_over),
        TakeOver::CODE => deferred.calling(frame, out, failover::take_over),
        other => frame.reply_to().refuse(out, &unsupported(other)),
    }
}

fn unsupported(request_code: i32) -> Refusal {
    let feature = match request_code {
        324..=326 => "request-reply",
        50..=54 | 3001..=3010 => "ACL",
        400..=402 | 200_050..=200_056 | 200_151 => "pop consumption or broker-side assignment",
        _ => return Refusal::unsupported(request_code),
    };
    not_offered(code::NOT_SUPPORTED, feature)
}
