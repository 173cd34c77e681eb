//! Every request that a broker serves, in one row each. Its codes and fields are declared in
//! `retrorocket_remoting::requests`.

use std::sync::LazyLock;

use foldhash::HashMap;
use retrorocket_remoting::code::{
    self, Refusal, SERVICE_NOT_AVAILABLE, SLAVE_NOT_AVAILABLE, SYSTEM_ERROR,
};
use retrorocket_remoting::frame::MAX_FRAME_BYTES;
use retrorocket_remoting::requests::*;
use retrorocket_service::access::Needs::{
    Administer, Commit, Connect, Inspect, LookUp, Publish, Replicate, Subscribe,
};

use super::handlers::{
    accounts, assignments, clients, consumers, failover, groups, lookup, lost_pulls, offsets, pop,
    progress, quotas, replies, retries, settings, status, tables, timers, topics, transactions,
};
use super::refused::Refused;
use super::row::ServedBy::{Any, Leader, LeaderFirst, LeaderWithSlave, TableOwner};
use super::row::{Row, awaited, batched, blocking, bulky, held, inline, polled};
use super::rules::Rule::{Admin, AlwaysAdmin, Login, Public, Server};
use super::rules::*;
use super::turns::Bulk::{Listing, Table};

/// Requests that run off their connection's task are kept meanwhile, so most must be this short.
const SHORT: usize = 64 << 10;
const MEDIUM: usize = 1 << 20;
const LONG: usize = MAX_FRAME_BYTES;

#[rustfmt::skip]
fn rows() -> Vec<Row> {
    vec![
        //         request                   allow list  account      served by    length  runs
        Row::new::<SendMessage>             (Publish,    SEND,        Leader { refusal: SERVICE_NOT_AVAILABLE }, LONG, batched()),
        Row::new::<EndTransaction>          (Publish,    BY_RECORD,   Leader { refusal: SERVICE_NOT_AVAILABLE }, SHORT, inline(transactions::end)),
        Row::new::<SendBack>                (Subscribe,  SEND_BACK,   Leader { refusal: SYSTEM_ERROR }, SHORT, blocking(retries::send_back)),
        Row::new::<RecallMessage>           (Publish,    RECALL,      LeaderWithSlave { refusal: SLAVE_NOT_AVAILABLE }, SHORT, blocking(timers::recall)),
        Row::new::<SendReply>               (Publish,    REPLY,       Leader { refusal: SERVICE_NOT_AVAILABLE }, LONG, awaited(replies::send)),
        Row::new::<PullMessage>             (Subscribe,  PULL,        Any,         LONG,   held()),
        Row::new::<PopMessage>              (Subscribe,  POP,         LeaderFirst, SHORT,  polled()),
        Row::new::<AckMessage>              (Subscribe,  ACK,         LeaderFirst, SHORT,  inline(pop::acknowledge)),
        Row::new::<ChangeHiddenTime>        (Subscribe,  HIDE,        LeaderFirst, SHORT,  inline(pop::change_hidden_time)),
        Row::new::<QueryAssignment>         (Subscribe,  ASSIGN,      LeaderFirst, SHORT,  awaited(assignments::query)),

        Row::new::<SendHeartbeat>           (Connect,    HEARTBEAT,   Any,         MEDIUM, inline(clients::heartbeat)),
        Row::new::<UnregisterClient>        (Connect,    LEAVE,       Any,         SHORT,  inline(clients::unregister)),
        Row::new::<CheckClient>             (Subscribe,  CHECK,       Any,         LONG,   inline(clients::check)),
        Row::new::<ListConsumerIds>         (Subscribe,  MEMBERS,     LeaderFirst, SHORT,  inline(clients::consumer_ids)),
        Row::new::<UploadFilter>            (Subscribe,  UPLOAD,      Any,         LONG,   awaited(clients::upload_filter)),
        Row::new::<LockQueues>              (Subscribe,  LOCK,        TableOwner,  LONG,   inline(clients::lock)),
        Row::new::<UnlockQueues>            (Subscribe,  UNLOCK,      TableOwner,  LONG,   inline(clients::unlock)),
        Row::new::<GetConsumerOffset>       (Subscribe,  READ_OFFSET, LeaderFirst, SHORT,  inline(offsets::get)),
        Row::new::<CommitOffset>            (Commit,     COMMIT,      LeaderFirst, SHORT,  inline(offsets::commit)),

        Row::new::<GetMinOffset>            (Subscribe,  MIN_OFFSET,  Any,         SHORT,  inline(lookup::min_offset)),
        Row::new::<GetMaxOffset>            (Subscribe,  MAX_OFFSET,  Any,         SHORT,  inline(lookup::max_offset)),
        Row::new::<GetEarliestTime>         (Subscribe,  EARLIEST,    Any,         SHORT,  blocking(lookup::earliest_time)),
        Row::new::<SearchOffset>            (Subscribe,  SEARCH,      Any,         SHORT,  blocking(lookup::search_offset)),
        Row::new::<ViewMessage>             (Subscribe,  BY_RECORD,   Any,         SHORT,  bulky(Listing, lookup::view_message)),
        Row::new::<FindByKey>               (Subscribe,  FIND,        Any,         SHORT,  bulky(Listing, lookup::find_by_key)),

        Row::new::<GetTableChanges>         (Inspect,    Admin,       Any,         SHORT,  bulky(Table, tables::changes)),
        Row::new::<GetParkedPulls>          (Replicate,  Server,      Any,         SHORT,  awaited(lost_pulls::parked)),
        Row::new::<RestartGroup>            (Replicate,  Server,      Any,         SHORT,  blocking(lost_pulls::restart_group)),
        Row::new::<ForwardTimers>           (Replicate,  Server,      Any,         SHORT,  blocking(timers::write_forward)),
        Row::new::<FindRequester>           (Replicate,  Server,      Any,         SHORT,  inline(replies::find_requester)),
        Row::new::<PushReply>               (Replicate,  Server,      Any,         LONG,   awaited(replies::push)),
        Row::new::<GetGrpcAddresses>        (LookUp,     Public,      Any,         SHORT,  inline(status::grpc_addresses)),
        Row::new::<GetTopics>               (Inspect,    Admin,       Any,         SHORT,  bulky(Table, tables::topics)),
        Row::new::<GetGroups>               (Inspect,    Admin,       Any,         SHORT,  bulky(Table, tables::groups)),
        Row::new::<GetAllOffsets>           (Inspect,    Admin,       Any,         SHORT,  bulky(Table, tables::offsets)),
        Row::new::<GetDelayOffsets>         (Inspect,    Admin,       Any,         SHORT,  blocking(tables::delay_offsets)),
        Row::new::<GetTombstones>           (Inspect,    Admin,       Any,         SHORT,  bulky(Table, tables::tombstones)),
        Row::new::<GetRuntimeInfo>          (Inspect,    Admin,       Any,         SHORT,  blocking(status::runtime_info)),

        Row::new::<PutTopic>                (Administer, Admin,       TableOwner,  SHORT,  blocking(topics::put)),
        Row::new::<PutTopics>               (Administer, Admin,       TableOwner,  MEDIUM, blocking(topics::put_many)),
        Row::new::<DeleteTopic>             (Administer, Admin,       TableOwner,  SHORT,  blocking(topics::delete)),
        Row::new::<CleanUnusedTopics>       (Administer, Admin,       TableOwner,  SHORT,  blocking(topics::delete_unlisted)),
        Row::new::<CleanExpiredQueues>      (Administer, Admin,       Any,         SHORT,  blocking(topics::delete_expired)),
        Row::new::<GetTopic>                (Administer, Admin,       Any,         SHORT,  blocking(topics::get)),
        Row::new::<ListSystemTopics>        (Administer, Admin,       Any,         SHORT,  blocking(topics::list_built_in)),
        Row::new::<PutQuota>                (Administer, Admin,       TableOwner,  SHORT,  blocking(quotas::put)),
        Row::new::<GetQuotas>               (Administer, Admin,       Any,         SHORT,  bulky(Listing, quotas::list)),
        Row::new::<PutGroup>                (Administer, Admin,       TableOwner,  SHORT,  blocking(groups::put)),
        Row::new::<PutGroups>               (Administer, Admin,       TableOwner,  MEDIUM, blocking(groups::put_many)),
        Row::new::<GetGroup>                (Administer, Admin,       Any,         SHORT,  blocking(groups::get)),
        Row::new::<DeleteGroup>             (Administer, Admin,       TableOwner,  SHORT,  blocking(groups::delete)),
        Row::new::<SetConsumeMode>          (Administer, Admin,       TableOwner,  SHORT,  blocking(assignments::set_mode)),
        Row::new::<GetConsumeModes>         (Administer, Admin,       Any,         SHORT,  bulky(Listing, assignments::list_modes)),

        Row::new::<GetTopicStats>           (Administer, TOPIC_STATS, Any,         SHORT,  bulky(Listing, progress::of_topic)),
        Row::new::<GetGroupProgress>        (Administer, Admin,       Any,         SHORT,  bulky(Listing, progress::of_group)),
        Row::new::<GetBrokerProgress>       (Administer, Admin,       Any,         SHORT,  bulky(Listing, progress::of_broker)),
        Row::new::<GetTimeSpans>            (Administer, Admin,       Any,         SHORT,  bulky(Listing, progress::time_spans)),
        Row::new::<ListTopicGroups>         (Administer, Admin,       Any,         SHORT,  bulky(Listing, progress::topic_groups)),
        Row::new::<ListGroupTopics>         (Administer, Admin,       Any,         SHORT,  bulky(Listing, progress::group_topics)),
        Row::new::<GetQueueEntries>         (Administer, Admin,       Any,         SHORT,  bulky(Listing, lookup::queue_entries)),
        Row::new::<GetCorrectionOffsets>    (Administer, Admin,       Any,         SHORT,  blocking(offsets::lowest_needed)),
        Row::new::<CloneOffsets>            (Administer, Admin,       TableOwner,  SHORT,  blocking(offsets::clone)),

        Row::new::<GetProducerConnections>  (Administer, Admin,       Any,         SHORT,  bulky(Listing, clients::producers)),
        Row::new::<GetAllProducers>         (Administer, Admin,       Any,         SHORT,  bulky(Listing, clients::all_producers)),
        Row::new::<GetConsumerConnections>  (Administer, Admin,       Any,         SHORT,  bulky(Listing, clients::consumers)),
        Row::new::<RegisterFilterServer>    (Administer, Admin,       Any,         SHORT,  inline(clients::add_filter_server)),
        Row::new::<ResetOffsets>            (Administer, Admin,       Any,         SHORT,  blocking(consumers::reset_offsets)),
        Row::new::<GetConsumerStatus>       (Administer, Admin,       Any,         SHORT,  awaited(consumers::status)),
        Row::new::<GetRunningInfo>          (Administer, Admin,       Any,         SHORT,  awaited(consumers::running_info)),
        Row::new::<ConsumeDirectly>         (Administer, Admin,       Any,         SHORT,  awaited(consumers::consume_directly)),

        Row::new::<ListOpenTransactions>    (Administer, Admin,       Any,         SHORT,  bulky(Listing, transactions::list_open)),
        Row::new::<DecideTransaction>       (Administer, Admin,       Leader { refusal: SYSTEM_ERROR }, SHORT, blocking(transactions::decide)),
        Row::new::<ListTimers>              (Administer, Admin,       Any,         SHORT,  bulky(Listing, timers::list)),
        Row::new::<PauseSends>              (Administer, Admin,       Any,         SHORT,  inline(settings::pause_sends)),
        Row::new::<GetSettings>             (Administer, Admin,       Any,         SHORT,  blocking(settings::get)),
        Row::new::<UpdateSettings>          (Administer, Admin,       Any,         SHORT,  awaited(settings::update)),
        Row::new::<GetStats>                (Administer, Admin,       Any,         SHORT,  blocking(status::stats)),
        Row::new::<GetFindings>             (Administer, Admin,       Any,         SHORT,  blocking(status::findings)),
        Row::new::<HandOver>                (Administer, Admin,       Any,         SHORT,  awaited(failover::hand_over)),
        Row::new::<TakeOver>                (Administer, Admin,       Any,         SHORT,  awaited(failover::take_over)),
        Row::new::<Promote>                 (Administer, Admin,       Any,         SHORT,  awaited(failover::promote)),

        Row::new::<PutAccount>              (Administer, AlwaysAdmin, TableOwner,  MEDIUM, blocking(accounts::put)),
        Row::new::<DeleteAccount>           (Administer, AlwaysAdmin, TableOwner,  SHORT,  blocking(accounts::delete)),
        Row::new::<PutWhiteList>            (Administer, AlwaysAdmin, TableOwner,  SHORT,  blocking(accounts::put_white_list)),
        Row::new::<GetAccounts>             (Administer, AlwaysAdmin, Any,         SHORT,  bulky(Listing, accounts::list)),
        Row::new::<GetAccountsVersion>      (Administer, AlwaysAdmin, Any,         SHORT,  blocking(accounts::version)),
        Row::new::<GetAccountChanges>       (Administer, AlwaysAdmin, Any,         SHORT,  bulky(Table, accounts::changes)),
        Row::new::<AddAccountChanges>       (Administer, AlwaysAdmin, TableOwner,  LONG,   blocking(accounts::add_changes)),
        Row::new::<GetRefusals>             (Administer, AlwaysAdmin, Any,         SHORT,  bulky(Listing, accounts::refusals)),
        Row::new::<CheckLogin>              (Connect,    Login,       Any,         SHORT,  inline(accounts::check_login)),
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
        3001..=3010 => "the administration of ACL 2.0",
        200_052 | 200_054..=200_056 | 200_151 => {
            "the requests for pop that only Apache's proxy sends"
        }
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
