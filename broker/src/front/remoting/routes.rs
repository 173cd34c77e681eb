//! Every request that a broker serves, in one row each. Its codes and fields are declared in
//! `retrorocket_remoting::requests`.

use std::sync::LazyLock;

use foldhash::HashMap;
use retrorocket_remoting::code::{self, Refusal, SERVICE_NOT_AVAILABLE, SYSTEM_ERROR};
use retrorocket_remoting::frame::MAX_FRAME_BYTES;
use retrorocket_remoting::requests::*;
use retrorocket_service::access::Needs::{
    Administer, Commit, Connect, Inspect, Publish, Replicate, Subscribe,
};

use super::handlers::{
    clients, consumers, failover, groups, lookup, lost_pulls, offsets, progress, quotas, retries,
    settings, status, tables, topics, transactions,
};
use super::refused::Refused;
use super::row::ServedBy::{Any, Leader, LeaderFirst, TableOwner};
use super::row::{Row, awaited, batched, blocking, bulky, held, inline};
use super::turns::Bulk::{Listing, Table};

/// Requests that run off their connection's task are kept meanwhile, so most must be this short.
const SHORT: usize = 64 << 10;
const MEDIUM: usize = 1 << 20;
const LONG: usize = MAX_FRAME_BYTES;

#[rustfmt::skip]
fn rows() -> Vec<Row> {
    vec![
        //         request                   needs       served by    length  runs
        Row::new::<SendMessage>             (Publish,    Leader { refusal: SERVICE_NOT_AVAILABLE }, LONG, batched()),
        Row::new::<EndTransaction>          (Publish,    Leader { refusal: SERVICE_NOT_AVAILABLE }, SHORT, inline(transactions::end)),
        Row::new::<SendBack>                (Subscribe,  Leader { refusal: SYSTEM_ERROR }, SHORT, blocking(retries::send_back)),
        Row::new::<PullMessage>             (Subscribe,  Any,         LONG,   held()),

        Row::new::<SendHeartbeat>           (Connect,    Any,         MEDIUM, inline(clients::heartbeat)),
        Row::new::<UnregisterClient>        (Connect,    Any,         SHORT,  inline(clients::unregister)),
        Row::new::<CheckClient>             (Subscribe,  Any,         LONG,   inline(clients::check)),
        Row::new::<ListConsumerIds>         (Subscribe,  LeaderFirst, SHORT,  inline(clients::consumer_ids)),
        Row::new::<UploadFilter>            (Subscribe,  Any,         LONG,   awaited(clients::upload_filter)),
        Row::new::<LockQueues>              (Subscribe,  TableOwner,  LONG,   inline(clients::lock)),
        Row::new::<UnlockQueues>            (Subscribe,  TableOwner,  LONG,   inline(clients::unlock)),
        Row::new::<GetConsumerOffset>       (Subscribe,  LeaderFirst, SHORT,  inline(offsets::get)),
        Row::new::<CommitOffset>            (Commit,     LeaderFirst, SHORT,  inline(offsets::commit)),

        Row::new::<GetMinOffset>            (Subscribe,  Any,         SHORT,  inline(lookup::min_offset)),
        Row::new::<GetMaxOffset>            (Subscribe,  Any,         SHORT,  inline(lookup::max_offset)),
        Row::new::<GetEarliestTime>         (Subscribe,  Any,         SHORT,  blocking(lookup::earliest_time)),
        Row::new::<SearchOffset>            (Subscribe,  Any,         SHORT,  blocking(lookup::search_offset)),
        Row::new::<ViewMessage>             (Subscribe,  Any,         SHORT,  bulky(Listing, lookup::view_message)),
        Row::new::<FindByKey>               (Subscribe,  Any,         SHORT,  bulky(Listing, lookup::find_by_key)),

        Row::new::<GetTableChanges>         (Inspect,    Any,         SHORT,  bulky(Table, tables::changes)),
        Row::new::<GetParkedPulls>          (Replicate,  Any,         SHORT,  awaited(lost_pulls::parked)),
        Row::new::<RestartGroup>            (Replicate,  Any,         SHORT,  blocking(lost_pulls::restart_group)),
        Row::new::<GetTopics>               (Inspect,    Any,         SHORT,  bulky(Table, tables::topics)),
        Row::new::<GetGroups>               (Inspect,    Any,         SHORT,  bulky(Table, tables::groups)),
        Row::new::<GetAllOffsets>           (Inspect,    Any,         SHORT,  bulky(Table, tables::offsets)),
        Row::new::<GetDelayOffsets>         (Inspect,    Any,         SHORT,  blocking(tables::delay_offsets)),
        Row::new::<GetTombstones>           (Inspect,    Any,         SHORT,  bulky(Table, tables::tombstones)),
        Row::new::<GetRuntimeInfo>          (Inspect,    Any,         SHORT,  blocking(status::runtime_info)),

        Row::new::<PutTopic>                (Administer, TableOwner,  SHORT,  blocking(topics::put)),
        Row::new::<PutTopics>               (Administer, TableOwner,  MEDIUM, blocking(topics::put_many)),
        Row::new::<DeleteTopic>             (Administer, TableOwner,  SHORT,  blocking(topics::delete)),
        Row::new::<CleanUnusedTopics>       (Administer, TableOwner,  SHORT,  blocking(topics::delete_unlisted)),
        Row::new::<CleanExpiredQueues>      (Administer, Any,         SHORT,  blocking(topics::delete_expired)),
        Row::new::<GetTopic>                (Administer, Any,         SHORT,  blocking(topics::get)),
        Row::new::<ListSystemTopics>        (Administer, Any,         SHORT,  blocking(topics::list_built_in)),
        Row::new::<PutQuota>                (Administer, TableOwner,  SHORT,  blocking(quotas::put)),
        Row::new::<GetQuotas>               (Administer, Any,         SHORT,  bulky(Listing, quotas::list)),
        Row::new::<PutGroup>                (Administer, TableOwner,  SHORT,  blocking(groups::put)),
        Row::new::<PutGroups>               (Administer, TableOwner,  MEDIUM, blocking(groups::put_many)),
        Row::new::<GetGroup>                (Administer, Any,         SHORT,  blocking(groups::get)),
        Row::new::<DeleteGroup>             (Administer, TableOwner,  SHORT,  blocking(groups::delete)),

        Row::new::<GetTopicStats>           (Administer, Any,         SHORT,  bulky(Listing, progress::of_topic)),
        Row::new::<GetGroupProgress>        (Administer, Any,         SHORT,  bulky(Listing, progress::of_group)),
        Row::new::<GetBrokerProgress>       (Administer, Any,         SHORT,  bulky(Listing, progress::of_broker)),
        Row::new::<GetTimeSpans>            (Administer, Any,         SHORT,  bulky(Listing, progress::time_spans)),
        Row::new::<ListTopicGroups>         (Administer, Any,         SHORT,  bulky(Listing, progress::topic_groups)),
        Row::new::<ListGroupTopics>         (Administer, Any,         SHORT,  bulky(Listing, progress::group_topics)),
        Row::new::<GetQueueEntries>         (Administer, Any,         SHORT,  bulky(Listing, lookup::queue_entries)),
        Row::new::<GetCorrectionOffsets>    (Administer, Any,         SHORT,  blocking(offsets::lowest_needed)),
        Row::new::<CloneOffsets>            (Administer, TableOwner,  SHORT,  blocking(offsets::clone)),

        Row::new::<GetProducerConnections>  (Administer, Any,         SHORT,  bulky(Listing, clients::producers)),
        Row::new::<GetAllProducers>         (Administer, Any,         SHORT,  bulky(Listing, clients::all_producers)),
        Row::new::<GetConsumerConnections>  (Administer, Any,         SHORT,  bulky(Listing, clients::consumers)),
        Row::new::<RegisterFilterServer>    (Administer, Any,         SHORT,  inline(clients::add_filter_server)),
        Row::new::<ResetOffsets>            (Administer, Any,         SHORT,  blocking(consumers::reset_offsets)),
        Row::new::<GetConsumerStatus>       (Administer, Any,         SHORT,  awaited(consumers::status)),
        Row::new::<GetRunningInfo>          (Administer, Any,         SHORT,  awaited(consumers::running_info)),
        Row::new::<ConsumeDirectly>         (Administer, Any,         SHORT,  awaited(consumers::consume_directly)),

        Row::new::<ListOpenTransactions>    (Administer, Any,         SHORT,  bulky(Listing, transactions::list_open)),
        Row::new::<DecideTransaction>       (Administer, Leader { refusal: SYSTEM_ERROR }, SHORT, blocking(transactions::decide)),
        Row::new::<PauseSends>              (Administer, Any,         SHORT,  inline(settings::pause_sends)),
        Row::new::<GetSettings>             (Administer, Any,         SHORT,  blocking(settings::get)),
        Row::new::<UpdateSettings>          (Administer, Any,         SHORT,  awaited(settings::update)),
        Row::new::<GetStats>                (Administer, Any,         SHORT,  blocking(status::stats)),
        Row::new::<GetFindings>             (Administer, Any,         SHORT,  blocking(status::findings)),
        Row::new::<HandOver>                (Administer, Any,         SHORT,  awaited(failover::hand_over)),
        Row::new::<TakeOver>                (Administer, Any,         SHORT,  awaited(failover::take_over)),
        Row::new::<Promote>                 (Administer, Any,         SHORT,  awaited(failover::promote)),
    ]
}

#[inline]
pub(super) fn find(request_code: i32) -> Option<&'static Row> {
    static ROWS: LazyLock<Vec<Row>> = LazyLock::new(rows);
    static BY_CODE: LazyLock<HashMap<i32, &Row>> = LazyLock::new(|| {
        let mut by_code = HashMap::default();
        for row in ROWS.iter() {
            for &code in row.codes {
                assert!(
                    by_code.insert(code, row).is_none(),
                    "request {code} has two rows"
                );
            }
        }
        by_code
    });
    BY_CODE.get(&request_code).copied()
}

/// The answer to a request that has no row. It names the feature, if that is one of later versions.
pub(super) fn unsupported(request_code: i32) -> Refused {
    let feature = match request_code {
        324..=326 => "request-reply",
        50..=54 | 3001..=3010 => "ACL",
        400..=402 | 200_050..=200_056 | 200_151 => "pop consumption or broker-side assignment",
        _ => return Refusal::unsupported(request_code).into(),
    };
    Refused::not_offered(code::NOT_SUPPORTED, feature)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_code_finds_its_own_row() {
        for row in rows() {
            for &code in row.codes {
                assert_eq!(find(code).unwrap().codes, row.codes);
            }
        }
    }
}
