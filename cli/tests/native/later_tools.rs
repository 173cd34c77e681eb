//! The replies that Apache's exporter and dashboard need.

use std::collections::BTreeMap;

use regex::Regex;
use retrorocket_compat_tests::response::SYSTEM_ERROR;
use retrorocket_compat_tests::{Kind, Site, Wire, assert_contains, http, request, version};
use retrorocket_remoting::bodies::{AllProducers, GroupConfig, TopicConfig};
use serde_json::{Value, json};

/// The exporter drops all of a broker's figures unless each of these is a whole number.
const WHOLE_NUMBERS: &str = "bootTimestamp brokerVersion commitLogMaxOffset commitLogMinOffset \
    dispatchBehindBytes dispatchMaxBuffer earliestMessageTimeStamp getMessageEntireTimeMax \
    msgGetTotalTodayMorning msgGetTotalTodayNow msgGetTotalYesterdayMorning \
    msgPutTotalTodayMorning msgPutTotalTodayNow msgPutTotalYesterdayMorning \
    pageCacheLockTimeMills pullThreadPoolQueueCapacity pullThreadPoolQueueHeadWaitTimeMills \
    pullThreadPoolQueueSize putMessageEntireTimeMax putMessageSizeTotal putMessageTimesTotal \
    queryThreadPoolQueueCapacity queryThreadPoolQueueHeadWaitTimeMills queryThreadPoolQueueSize \
    remainTransientStoreBufferNumbs sendThreadPoolQueueCapacity \
    sendThreadPoolQueueHeadWaitTimeMills sendThreadPoolQueueSize startAcceptSendRequestTimeStamp";
const DECIMAL: &str = r"\d+(\.\d+)?";
/// The exporter's `rocketmq_brokeruntime_` series, apart from rates and bands.
const RUNTIME_METRICS: &str = "commitlog_disk_ratio commitlog_maxoffset commitlog_minoffset \
    commitlogdir_capacity_free commitlogdir_capacity_total consumequeue_disk_ratio \
    dispatch_behind_bytes dispatch_maxbuffer earliest_message_timestamp \
    getmessage_entire_time_max msg_gettotal_today_now msg_gettotal_todaymorning \
    msg_gettotal_yesterdaymorning msg_put_total_today_now msg_puttotal_todaymorning \
    msg_puttotal_yesterdaymorning pagecache_lock_time_mills pull_threadpoolqueue_capacity \
    pull_threadpoolqueue_headwait_timemills pull_threadpoolqueue_size put_latency_99 \
    put_latency_999 put_message_average_size put_message_size_total putmessage_entire_time_max \
    putmessage_times_total query_threadpool_queue_capacity \
    query_threadpoolqueue_headwait_timemills query_threadpoolqueue_size \
    remain_howmanydata_toflush remain_transientstore_buffer_numbs send_threadpool_queue_size \
    send_threadpoolqueue_capacity send_threadpoolqueue_headwait_timemills \
    start_accept_sendrequest_time";

#[test]
fn the_status_has_every_key_in_the_form_that_the_exporter_parses() {
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "");
    let mut wire = broker.wire();
    wire.version = version::V5_0_0;
    wire.send("T", "", "x").ok();
    let status = wire.runtime_info().unwrap();
    let assert_form = |key: &str, form: &str| {
        let whole = Regex::new(&format!("^{form}$")).unwrap();
        assert!(whole.is_match(&status[key]), "{key}: {}", status[key]);
    };
    for key in WHOLE_NUMBERS.split(' ') {
        assert_form(key, r"\d+");
    }
    for key in [
        "commitLogDiskRatio",
        "consumeQueueDiskRatio",
        "putMessageAverageSize",
        "putLatency99",
    ] {
        assert_form(key, DECIMAL);
    }
    for name in ["put", "getMiss", "getTransfered", "getTotal", "getFound"] {
        assert_form(&format!("{name}Tps"), &[DECIMAL; 3].join(" "));
    }
    assert_form("remainHowManyDataToFlush", r"\d+ B");
    assert_form(
        "commitLogDirCapacity",
        r"Total : \d+\.\d GiB, Free : \d+\.\d GiB\.",
    );
    assert_form(
        "putMessageDistributeTime",
        r"\[<=0ms\]:\d (\[[0-9ms~]+\]:\d ){12}",
    );
}

#[test]
fn our_metrics_have_the_exporters_runtime_series() {
    let site = Site::default();
    let port = site.port();
    let _broker = site.broker(Kind::Ours, "", &format!("metricsPromExporterPort={port}"));
    let metrics = http::get(&format!("127.0.0.1:{port}"), "/metrics").body;
    for name in RUNTIME_METRICS.split(' ') {
        assert_contains(&metrics, &format!("\nrocketmq_brokeruntime_{name}{{"));
    }
}

#[test]
fn producers_are_listed_by_their_groups() {
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "");
    let mut wire = broker.wire();
    wire.join("client", "readers", "T", "*").ok();
    let all: AllProducers = wire
        .call(request::GET_ALL_PRODUCER_INFO, Value::Null, b"")
        .ok()
        .json();
    let producer = &all.data["producers"][0];
    assert_eq!(producer.client_id, "client");
    assert_eq!(
        producer.remote_ip,
        format!("/{}", wire.stream.local_addr().unwrap())
    );
}

fn attributes_of(wire: &mut Wire) -> BTreeMap<String, String> {
    let answer = wire.call(request::GET_TOPIC_CONFIG, json!({"topic": "T"}), b"");
    answer.ok().json::<TopicConfig>().attributes
}

#[test]
fn attributes_outlive_an_older_tools_update_and_a_crash() {
    let site = Site::default();
    let mut broker = site.broker(Kind::Ours, "", "");
    let mut wire = broker.wire();
    wire.put_topic(
        "T",
        1,
        json!({"attributes": "+message.type=FIFO,+reserve.time=1"}),
    )
    .ok();
    wire.put_topic("T", 1, json!({"attributes": "-reserve.time"}))
        .ok();
    wire.create_topic("T", 2);
    broker.process.kill();
    broker.restart(&site, Kind::Ours);
    let expected = BTreeMap::from([("message.type".into(), "FIFO".into())]);
    assert_eq!(attributes_of(&mut broker.wire()), expected);
}

#[test]
fn a_compacted_topic_is_refused() {
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "");
    let answer =
        broker
            .wire()
            .put_topic("T", 1, json!({"attributes": "+cleanup.policy=COMPACTION"}));
    answer.assert_refused(
        SYSTEM_ERROR,
        "does not offer topics with cleanup.policy=COMPACTION",
    );
}

#[test]
fn topics_and_groups_can_be_made_in_lists() {
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "");
    let mut wire = broker.wire();
    let topics =
        json!({"topicConfigList": [{"topicName": "T", "attributes": {"+message.type": "FIFO"}}]});
    wire.call_with_json(request::UPDATE_AND_CREATE_TOPIC_LIST, topics)
        .ok();
    assert_eq!(attributes_of(&mut wire)["message.type"], "FIFO");

    let groups = json!({"groupConfigList": [{"groupName": "g", "consumeMessageOrderly": true}]});
    wire.call_with_json(request::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP_LIST, groups)
        .ok();
    let answer = wire.call(
        request::GET_SUBSCRIPTIONGROUP_CONFIG,
        json!({"group": "g"}),
        b"",
    );
    assert!(answer.ok().json::<GroupConfig>().consume_message_orderly);
}

#[test]
fn a_body_without_its_list_is_refused() {
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "");
    for code in [
        request::UPDATE_AND_CREATE_TOPIC_LIST,
        request::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP_LIST,
    ] {
        let answer = broker.wire().call_with_json(code, json!({"x": 1}));
        answer.assert_refused(SYSTEM_ERROR, "the body has no");
    }
}

#[test]
fn the_trace_mark_takes_no_room_from_the_largest_message() {
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "traceTopicEnable=true\nmaxMessageSize=200");
    // A record has 91 bytes besides its topic, its properties and its body.
    let body = "x".repeat(200 - 91 - "T".len());
    broker.wire().send("T", "", &body).ok();
}

#[test]
fn a_groups_topics_are_those_that_it_has_offsets_in() {
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "");
    let mut wire = broker.wire();
    wire.create_topic("T", 1);
    wire.commit("g", "T", 0);
    let answer = wire.call(
        request::QUERY_TOPICS_BY_CONSUMER,
        json!({"group": "g"}),
        b"",
    );
    assert_eq!(answer.ok().text(), r#"{"topicList":["T"]}"#);
}

#[test]
fn mqadmin_resets_a_group_that_has_never_consumed() {
    let site = Site::default();
    let (name_server, broker) = site.single(Kind::Ours, "");
    let mut wire = broker.wire();
    wire.send("T", "", "x").ok();
    name_server.await_route("T", &["broker-a:0"]);
    site.admin(
        &name_server.address,
        "updateSubGroup -c DefaultCluster -g new",
    );
    site.admin(&name_server.address, "resetOffsetByTime -g new -t T -s now");
    assert_eq!(wire.own_offset("new", "T"), Some(1));
}
