//! What accounts let through, on one broker and its name server.

use std::fs;
use std::io::Write;
use std::ops::RangeInclusive;

use retrorocket_compat_tests::response::{NO_PERMISSION, SYSTEM_ERROR};
use retrorocket_compat_tests::{
    Account, Answer, Broker, Kind, NameServer, Output, Runbook, SLAVE, Site, Wire, assert_contains,
    assert_lacks, exit_status, frame_flag, http, merged, message_flag, request, wait_until,
};
use retrorocket_message::record::Record;
use serde_json::{Value, json};

const WRONG: Account = Account {
    secret: "not-the-secret",
    ..Account::APPLICATION
};

/// Every code that is declared lies in these.
const CODES: [RangeInclusive<i32>; 3] = [0..=3100, 9000..=9300, 200_000..=200_200];
/// What an application asks of a broker about its own topics and groups.
const APPLICATIONS_CODES: [i32; 30] = [
    10, 11, 12, 14, 15, 29, 30, 31, 32, 33, 34, 35, 36, 37, 38, 41, 42, 46, 202, 302, 310, 320,
    324, 325, 361, 370, 400, 200_050, 200_051, 200_053,
];
/// A broker tells anybody where it serves gRPC.
const BROKERS_LOOKUPS: [i32; 1] = [9026];
const BROKERS_CODES_FOR_SERVERS: [i32; 5] = [326, 9012, 9013, 9024, 9025];
const NAME_SERVERS_CODES_FOR_SERVERS: [i32; 5] = [103, 104, 9001, 9006, 9007];
const NAME_SERVERS_LOOKUPS: [i32; 9] = [101, 105, 106, 206, 224, 304, 311, 312, 313];
const NAME_SERVERS_CHANGES: [i32; 9] = [100, 102, 205, 216, 218, 318, 327, 9011, 9014];

fn start(site: &Site, broker_settings: &str) -> (NameServer, Broker) {
    let accounts = site.with_accounts();
    let name_server = site.name_server_with(Kind::Ours, accounts);
    let settings = format!("{accounts}{broker_settings}");
    let broker = site.broker(Kind::Ours, &name_server.address, &settings);
    (name_server, broker)
}

fn is_denial(answer: &Answer) -> bool {
    let phrases = [
        "accessKey",
        "No acl config",
        "permission for",
        "cluster's servers",
        "signature alone",
    ];
    answer.code == NO_PERMISSION && phrases.iter().any(|text| answer.remark.contains(text))
}

/// The codes that are not denied, when each is sent with fields and a body that fit any request.
fn admitted_codes(mut wire: Wire, stored: i64, prepared: i64) -> Vec<i32> {
    let fields = merged(
        Wire::pull_fields("T", 0, Wire::send_fields("T", "", Value::Null)),
        json!({
            "group": "readers", "producerGroup": "producers", "className": "F", "recallHandle": "h", "key": "k",
            "offset": stored, "commitLogOffset": prepared, "tranStateTableOffset": 0,
            "commitOrRollback": message_flag::COMMIT, "delayLevel": 1, "timestamp": 0, "maxNum": 1,
            "beginTimestamp": 0, "endTimestamp": 0, "sysFlag": 0,
            "invisibleTime": 1, "pollTime": 0, "bornTime": 0, "initMode": 0, "extraInfo": "0 0",
        }),
    );
    let body = merged(
        Wire::locks_body("readers", 1),
        json!({
            "clientID": "c", "topic": "T", "group": "readers", "subscriptionData": {"topic": "T"},
            "consumerDataSet": [{"groupName": "readers", "subscriptionDataSet": [{"topic": "T"}]}],
        }),
    );
    let body = body.to_string();
    let codes = CODES.into_iter().flatten();
    let is_admitted = |code: &i32| !is_denial(&wire.call(*code, fields.clone(), body.as_bytes()));
    codes.filter(is_admitted).collect()
}

fn all_codes_but(left_out: &[i32]) -> Vec<i32> {
    let codes = CODES.into_iter().flatten();
    codes.filter(|code| !left_out.contains(code)).collect()
}

#[test]
fn every_request_to_a_broker_needs_the_right_account() {
    let site = Site::default();
    let (_name_server, broker) = start(&site, "");
    let mut own = broker.wire_of(Account::APPLICATION);
    let stored = own.send("T", "", "x").ok().log_offset();
    let prepared = own.prepare("T", "y").log_offset();
    let admitted = |wire| admitted_codes(wire, stored, prepared);

    assert_eq!(admitted(broker.wire()), BROKERS_LOOKUPS);
    assert_eq!(admitted(broker.wire_of(WRONG)), BROKERS_LOOKUPS);
    let mut any_accounts = [&BROKERS_LOOKUPS[..], &[request::CHECK_LOGIN]].concat();
    any_accounts.sort_unstable();
    assert_eq!(admitted(broker.wire_of(Account::NEIGHBOUR)), any_accounts);
    let mut applications = [&APPLICATIONS_CODES[..], &any_accounts].concat();
    applications.sort_unstable();
    assert_eq!(admitted(own), applications);
    assert_eq!(
        admitted(broker.wire_of(Account::ADMIN)),
        all_codes_but(&BROKERS_CODES_FOR_SERVERS)
    );
}

#[test]
fn a_name_server_answers_lookups_and_takes_no_change_on_a_signature() {
    let site = Site::default();
    let (name_server, _broker) = start(&site, "");
    let admitted = |account| admitted_codes(name_server.wire().signing_as(account), 0, 0);

    assert_eq!(
        admitted_codes(name_server.wire(), 0, 0),
        NAME_SERVERS_LOOKUPS
    );
    assert_eq!(admitted(WRONG), NAME_SERVERS_LOOKUPS);
    assert_eq!(admitted(Account::APPLICATION), NAME_SERVERS_LOOKUPS);
    let closed = [&NAME_SERVERS_CODES_FOR_SERVERS[..], &NAME_SERVERS_CHANGES].concat();
    assert_eq!(admitted(Account::ADMIN), all_codes_but(&closed));

    let put = "updateKvConfig -s space -k key -v value";
    site.admin_as(Account::ADMIN, &name_server.address, put)
        .ok();
    site.admin_as(Account::APPLICATION, &name_server.address, put)
        .assert_failed(exit_status::FAILURE, "Need admin permission");
}

#[test]
fn routes_can_be_closed() {
    let site = Site::default();
    let accounts = site.with_accounts();
    let closed = format!("{accounts}aclClosesRoutes=true");
    let name_server = site.name_server_with(Kind::Ours, &closed);
    let _broker = site.broker(Kind::Ours, &name_server.address, accounts);
    name_server
        .wire()
        .get_route("TBW102")
        .assert_code(NO_PERMISSION);
    let mut signed = name_server.wire().signing_as(Account::NEIGHBOUR);
    signed.get_route("TBW102").ok();
}

#[test]
fn a_log_offset_opens_no_other_topics_message() {
    let site = Site::default();
    let (_name_server, broker) = start(&site, "");
    let mut own = broker.wire_of(Account::APPLICATION);
    let plain = own.send("T", "", "x").ok().log_offset();
    let delayed = own.send("T", "DELAY=18", "y").ok().log_offset();
    own.view_message(delayed).ok();

    let mut neighbour = broker.wire_of(Account::NEIGHBOUR);
    for offset in [plain, delayed] {
        neighbour
            .view_message(offset)
            .assert_refused(NO_PERMISSION, "topic:T");
        let fields = json!({"group": "neighbours", "offset": offset, "delayLevel": 1});
        neighbour
            .call(request::CONSUMER_SEND_MSG_BACK, fields, b"")
            .assert_refused(NO_PERMISSION, "topic:T");
    }
}

#[test]
fn a_body_that_imitates_a_prepared_record_is_not_shown() {
    const LOG_OFFSET_FIELD: std::ops::Range<usize> = 28..36;
    let site = Site::default();
    let (_name_server, broker) = start(&site, "");
    let mut neighbour = broker.wire_of(Account::NEIGHBOUR);
    let prepared = neighbour.prepare("Own", "x").log_offset();
    let mut imitation = neighbour.view_message(prepared).ok().body;
    let next = prepared + Record::parse(&imitation).unwrap().bytes().len() as i64;
    let inside = next + retrorocket_compat_tests::RECORD_BODY_START as i64;
    imitation[LOG_OFFSET_FIELD].copy_from_slice(&inside.to_be_bytes());
    let sent = neighbour.send_with("Own", "", Value::Null, &imitation).ok();
    assert_eq!(sent.log_offset(), next);

    neighbour
        .view_message(inside)
        .assert_refused(NO_PERMISSION, "admin");
}

#[test]
fn a_check_back_goes_only_to_those_who_may_publish() {
    let site = Site::default();
    let (_name_server, broker) = start(&site, "transactionTimeOut=0\ntransactionCheckInterval=1");
    let heartbeat = json!({"clientID": "c", "producerDataSet": [{"groupName": "producers"}]});
    let mut neighbour = broker.wire_of(Account::NEIGHBOUR);
    neighbour
        .call_with_json(request::HEART_BEAT, heartbeat)
        .ok();
    let mut own = broker.wire_of(Account::APPLICATION);
    for _ in 0..20 {
        own.prepare("T", "wages");
    }
    for _ in 0..20 {
        own.request_with(request::CHECK_TRANSACTION_STATE);
    }
    neighbour.max_offset("Own");
    assert_eq!(neighbour.unclaimed(), 0);
}

#[test]
fn a_refused_one_way_send_stores_nothing() {
    let site = Site::default();
    let (_name_server, broker) = start(&site, "");
    let mut wire = broker.wire_of(Account::NEIGHBOUR);
    let fields = Wire::send_fields("T", "", Value::Null);
    let frame = wire.frame(request::SEND_MESSAGE_V2, frame_flag::ONE_WAY, &fields, b"x");
    wire.stream.write_all(&frame).unwrap();
    wire.send("Own", "", "x").ok();
    assert_eq!(broker.wire_of(Account::ADMIN).max_offset("T"), 0);
}

#[test]
fn the_files_are_followed_whole_or_not_at_all() {
    let site = Site::default();
    let (name_server, broker) = start(&site, "");
    let mut wire = broker.wire_of(Account::APPLICATION);
    let good = fs::read_to_string(site.account_file()).unwrap();

    let broken = good.replace("T=PUB|SUB", "T=SUB") + "  - secretKey: [a-leaked-secret\n";
    fs::write(site.account_file(), broken).unwrap();
    broker
        .process
        .wait_for_log("the accounts stay as they were");
    wire.send("T", "", "x").ok();
    let doctor = site.admin_as(Account::ADMIN, &name_server.address, "doctor");
    assert_contains(&doctor.stdout, "plain_acl.yml");
    assert_lacks(
        &(doctor.stdout + &broker.process.stderr()),
        "a-leaked-secret",
    );

    // Windows Notepad adds the mark and the line ends. The folder is read before the file.
    let in_folder =
        "\u{feff}accounts:\r\n- accessKey: orders-app\r\n  secretKey: secret-of-orders\r\n";
    fs::create_dir(site.path().join("conf/acl")).unwrap();
    fs::write(site.path().join("conf/acl/team.yaml"), in_folder).unwrap();
    fs::write(site.account_file(), good).unwrap();
    wait_until("the refusal", || !wire.send("T", "", "x").is_ok());

    fs::remove_file(site.account_file()).unwrap();
    fs::remove_dir_all(site.path().join("conf/acl")).unwrap();
    broker.process.wait_for_log("there is no");
    assert_contains(&wire.send("T", "", "x").remark, "topic:T");
    fs::write(site.account_file(), "").unwrap();
    wait_until("the revocation", || {
        wire.send("T", "", "x").remark == "No acl config for orders-app"
    });
}

#[test]
fn a_bad_file_stops_the_start_and_names_itself() {
    let site = Site::default();
    let words = site.with_accounts().lines();
    let start = || Output::of(site.retrorocket(&["broker", "-p"]).args(words.clone()));
    start().ok();
    for (content, cause) in [
        (
            "accounts:\n- accessKey: long-enough\n  secretKey: short",
            "secretKey must have 7",
        ),
        (
            "globalWhiteRemoteAddresses: [localhost]",
            "not an address pattern",
        ),
        (
            "accounts:\n- accessKey: long-enough\n    secretKey:a-leaked-secret",
            "indented too far",
        ),
        ("accounts: a-leaked-secret", "accounts: expected a sequence"),
    ] {
        fs::write(site.account_file(), content).unwrap();
        let output = start();
        output.assert_failed(exit_status::CANNOT_LOAD, cause);
        assert_contains(&output.stderr, "plain_acl.yml");
        assert_lacks(&output.stderr, "a-leaked-secret");
    }
    fs::remove_file(site.account_file()).unwrap();
    start().assert_failed(exit_status::CANNOT_LOAD, "there is no");
}

#[test]
fn a_white_address_skips_the_signature_and_is_warned_of() {
    let site = Site::default();
    let (_name_server, broker) = start(&site, "");
    let good = fs::read_to_string(site.account_file()).unwrap();
    let line = "secretKey: secret-of-orders\n";
    let white = good.replace(line, &format!("{line}    whiteRemoteAddress: 127.0.0.*\n"));
    fs::write(site.account_file(), white).unwrap();
    broker
        .process
        .wait_for_log("is a bypass and not a restriction");

    broker.wire_of(WRONG).send("Other", "", "x").ok();
    broker
        .wire()
        .send("Other", "", "x")
        .assert_code(NO_PERMISSION);
    let login = broker
        .wire_of(WRONG)
        .call(request::CHECK_LOGIN, Value::Null, b"");
    login.assert_refused(NO_PERMISSION, "signature");
}

#[test]
fn commands_win_over_the_files_outlive_a_restart_and_show_no_secret() {
    const RENEWED: Account = Account {
        secret: "a-renewed-secret",
        ..Account::APPLICATION
    };
    let site = Site::default();
    let (name_server, mut broker) = start(&site, "logLevel=DEBUG");
    let admin = |line: &str| {
        site.admin_as(Account::ADMIN, &name_server.address, line)
            .ok()
            .stdout
    };
    admin("updateAclConfig -c DefaultCluster -a orders-app -s a-renewed-secret");
    admin("deleteAclConfig -c DefaultCluster -a neighbour");
    let mut shown = admin("getAclConfig -c DefaultCluster");
    assert_contains(&shown, "T=PUB|SUB");
    shown += broker
        .wire_of(Account::ADMIN)
        .call(request::GET_ACCOUNTS, Value::Null, b"")
        .text();
    shown += &fs::read_to_string(broker.root.join("retrorocket/accounts.json")).unwrap();
    broker.process.wait_for_log("account neighbour");
    assert_contains(
        &broker.process.stderr(),
        r#"account="operator" what="secret of account"#,
    );
    shown += &broker.process.stderr();
    for secret in [
        RENEWED.secret,
        Account::ADMIN.secret,
        Account::NEIGHBOUR.secret,
    ] {
        assert_lacks(&shown, secret);
    }

    broker.process.kill();
    broker.restart(&site, Kind::Ours);
    broker.wire_of(RENEWED).send("T", "", "x").ok();
    broker
        .wire_of(Account::APPLICATION)
        .send("T", "", "x")
        .assert_code(NO_PERMISSION);
    broker
        .wire_of(Account::NEIGHBOUR)
        .send("Own", "", "x")
        .assert_code(NO_PERMISSION);
    let doctor = site.admin_as(Account::ADMIN, &name_server.address, "doctor");
    assert_contains(&doctor.stdout, "its file has no effect");

    admin("deleteAclConfig -c DefaultCluster -a neighbour --useFile");
    broker.wire_of(Account::NEIGHBOUR).send("Own", "", "x").ok();
    admin("updateGlobalWhiteAddr -c DefaultCluster -g 10.0.0.{1,7},127.0.0.1");
    broker.wire().send("Own", "", "x").ok();
}

#[test]
fn accounts_cannot_be_changed_by_strangers_while_refusals_are_only_reported() {
    let site = Site::default();
    let (_name_server, broker) = start(&site, "aclReportOnly=true");
    broker.wire().send("T", "", "x").ok();
    let fields = json!({"accessKey": "intruder", "secretKey": "long-enough", "admin": true});
    let answer = broker.wire().call(request::PUT_ACCOUNT, fields, b"");
    answer.assert_code(NO_PERMISSION);
}

#[test]
fn the_runbook_for_switching_accounts_on_holds() {
    let site = Site::default();
    let settings = format!("{}aclReportOnly=true", site.with_accounts());
    let name_server = site.name_server_with(Kind::Ours, &settings);
    let broker = site.broker(Kind::Ours, &name_server.address, &settings);
    let slave = site.broker(
        Kind::Ours,
        &name_server.address,
        &format!("{settings}\n{SLAVE}"),
    );
    name_server.await_route("TBW102", &["broker-a:0", "broker-a:1"]);
    let mut runbook = Runbook::open(
        &site,
        "security.md",
        "Switching accounts on",
        &name_server.address,
    );
    runbook.use_account(Account::ADMIN);
    let billing = Account {
        key: "billing-app",
        secret: "secret-of-billing",
    };
    broker.wire_of(billing).send("Invoices", "", "x").ok();

    runbook.run(4);
    runbook.run(5);
    let mended = jiff::Timestamp::now().as_millisecond() + 1;
    broker.wire_of(billing).send("Invoices", "", "x").ok();
    runbook.replace("'2026-03-01 14:30:00'", &mended.to_string());
    runbook.run(6);
    runbook.run(7);
    slave.wire().pull("Invoices", 0).assert_code(NO_PERMISSION);
    broker.wire_of(billing).send("Invoices", "", "x").ok();
    broker
        .wire()
        .send("Invoices", "", "x")
        .assert_code(NO_PERMISSION);
}

#[test]
fn standalone_has_accounts_without_a_cluster_secret_and_logs_in_to_its_console() {
    let site = Site::default();
    site.with_accounts();
    let [name_server, console] = [site.address(), site.address()];
    let port = site.port();
    let settings = format!(
        "standalone aclEnable=true namesrvAddr={name_server} listenPort={port} \
         diskSpaceWarningLevelRatio=100 metricsPromExporterPort={}",
        console.rsplit(':').next().unwrap()
    );
    let mut command = site.retrorocket(&Vec::from_iter(settings.split(' ')));
    let mut server = retrorocket_compat_tests::Process::spawn("standalone", &mut command);
    server.wait_for_lines("The broker[", 1);
    let create = "updateAclConfig -c DefaultCluster -a newcomer -s secret-of-a-newcomer -m true";
    site.admin_as(Account::ADMIN, &name_server, create).ok();
    let mut own = Wire::connect(&format!("127.0.0.1:{port}")).signing_as(Account::APPLICATION);
    let id = own.send("T", "", "two teas").ok().fields["msgId"].clone();
    own.view_message(1).assert_code(SYSTEM_ERROR);

    let page_for = |account: Account| {
        let login = account.basic_login();
        http::get_with(&console, &format!("/message?id={id}"), &[&login])
    };
    assert_eq!(http::get(&console, "/").status, http::UNAUTHORIZED);
    assert_eq!(page_for(WRONG).status, http::UNAUTHORIZED);
    let newcomer = Account {
        key: "newcomer",
        secret: "secret-of-a-newcomer",
    };
    assert_contains(&page_for(newcomer).body, "two teas");
    assert_contains(&page_for(Account::APPLICATION).body, "two teas");
    assert_eq!(page_for(WRONG).status, http::UNAUTHORIZED);
    assert_lacks(&page_for(Account::NEIGHBOUR).body, "two teas");
    assert_contains(
        &http::get(&console, "/metrics").body,
        "retrorocket_broker_access_refusals",
    );
}

#[test]
fn a_new_broker_gets_what_commands_have_done_and_a_deletion_reaches_every_broker() {
    const NEWCOMER: Account = Account {
        key: "newcomer",
        secret: "secret-of-a-newcomer",
    };
    let site = Site::default();
    let (name_server, _first) = start(&site, "");
    let admin = |line: &str| site.admin_as(Account::ADMIN, &name_server.address, line);
    admin("deleteAclConfig -c DefaultCluster -a neighbour").ok();
    admin("updateAclConfig -c DefaultCluster -a newcomer -s secret-of-a-newcomer -i PUB").ok();
    let settings = format!("{}brokerName=broker-b", site.with_accounts());
    let second = site.broker(Kind::Ours, &name_server.address, &settings);
    assert_contains(
        &admin("doctor").stdout,
        "the account neighbour is not the same",
    );

    admin("addBroker -b broker-b").ok();
    second.wire_of(NEWCOMER).send("T", "", "x").ok();
    second
        .wire_of(Account::NEIGHBOUR)
        .send("Own", "", "x")
        .assert_code(NO_PERMISSION);

    admin(&format!(
        "updateAclConfig -b {} -a only-here -s long-enough",
        second.address
    ))
    .ok();
    assert_contains(
        &admin("deleteAclConfig -c DefaultCluster -a only-here")
            .ok()
            .stdout,
        &second.address,
    );
    admin("deleteAclConfig -c DefaultCluster -a only-here")
        .assert_failed(exit_status::FAILURE, "no broker has");
}
