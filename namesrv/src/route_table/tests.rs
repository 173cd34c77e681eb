use retrorocket_remoting::bodies::{Registration, TopicConfig};

use super::*;

const TOPIC: &str = "Orders";
const SLAVE_ID: i64 = 1;
const FIRST: &str = "first:1";
const SECOND: &str = "second:1";

/// A connection is named by its server's address.
type Table = RouteTable<String>;

fn request(id: i64, address: &str, version: i64) -> RegisterBroker {
    let table = TopicTable {
        data_version: DataVersion {
            counter: version,
            ..DataVersion::default()
        },
        topic_config_table: [(
            TOPIC.into(),
            TopicConfig::new(TOPIC, 4, Permission::READ_WRITE),
        )]
        .into(),
    };
    RegisterBroker {
        broker_name: "broker-a".into(),
        broker_id: id,
        address: address.into(),
        body: Some(Registration {
            topic_config_serialize_wrapper: Some(table),
            ..Registration::default()
        }),
        ..RegisterBroker::default()
    }
}

fn register(table: &mut Table, request: RegisterBroker, now: Instant) -> Registered {
    let connection = request.address.clone();
    table.register(request, connection, now).unwrap()
}

fn master_and_slave(now: Instant) -> Table {
    let mut table = Table::default();
    register(&mut table, request(MASTER_ID, FIRST, 0), now);
    let reply = register(&mut table, request(SLAVE_ID, SECOND, 0), now);
    assert_eq!(reply.master_address.as_deref(), Some(FIRST));
    table
}

fn addresses(table: &Table) -> BTreeMap<i64, String> {
    table
        .route(TOPIC)
        .unwrap()
        .broker_datas
        .remove(0)
        .broker_addrs
}

#[test]
fn a_lease_runs_from_its_last_renewal() {
    let mut table = Table::default();
    let start = Instant::now();
    let after = |seconds| start + Duration::from_secs(seconds);
    register(
        &mut table,
        RegisterBroker {
            lease_millis: Some(7000),
            ..request(MASTER_ID, FIRST, 0)
        },
        start,
    );
    table
        .renew(FIRST, |connection| connection == FIRST, after(5))
        .unwrap();
    assert!(table.expire(after(12)).is_empty());
    assert_eq!(table.expire(after(13)), [FIRST]);
}

#[test]
fn queues_outlive_the_master_and_go_with_the_last_server() {
    let mut table = master_and_slave(Instant::now());
    table.unregister(FIRST);
    assert_eq!(addresses(&table), [(SLAVE_ID, SECOND.into())].into());
    table.unregister(SECOND);
    assert_eq!(table.route(TOPIC), None);
    assert_eq!(table.route_count, 0);
}

#[test]
fn an_address_has_one_id_and_unregisters_only_itself() {
    let now = Instant::now();
    let mut table = master_and_slave(now);
    register(&mut table, request(MASTER_ID, SECOND, 0), now);
    table.unregister(FIRST);
    assert_eq!(addresses(&table), [(MASTER_ID, SECOND.into())].into());
}

#[test]
fn a_master_of_an_earlier_epoch_cannot_take_the_route_back() {
    let mut table = Table::default();
    let now = Instant::now();
    let master = |address, epoch| RegisterBroker {
        epoch: Some(epoch),
        ..request(MASTER_ID, address, 0)
    };
    register(&mut table, master(SECOND, 2), now);
    let refusal = table.register(master(FIRST, 1), FIRST.into(), now);
    assert!(matches!(
        refusal,
        Err(RegisterError::Deposed { epoch: 2, .. })
    ));
}

#[test]
fn a_wipe_lasts_until_the_version_changes() {
    let now = Instant::now();
    let mut table = master_and_slave(now);
    assert_eq!(table.set_writable("broker-a", false), 1);
    let mut permission_after = |version| {
        register(&mut table, request(MASTER_ID, FIRST, version), now);
        table.route(TOPIC).unwrap().queue_datas[0].perm
    };
    assert_eq!(permission_after(0), Permission::READ);
    assert_eq!(permission_after(1), Permission::READ_WRITE);
}
