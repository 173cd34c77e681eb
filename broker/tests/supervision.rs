//! A broker says why it cannot go on.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use retrorocket_broker::{BrokerSettings, Environment, RunningBroker};
use retrorocket_remoting::net::Pool;
use retrorocket_remoting::requests::{CommitOffset, SendMessage};
use retrorocket_service::disk::{Change, Disk};
use retrorocket_service::settings::file;
use retrorocket_service::tasks::Failure;

const PATIENCE: Duration = Duration::from_secs(120);

/// Runs a broker until `fault` has hit a sync of a file whose path contains `part`.
async fn failure_after(part: &'static str, fault: fn() -> io::Result<()>) -> Failure {
    let folder = tempfile::tempdir().unwrap();
    let mut settings = BrokerSettings {
        port: 0,
        bind_address: Some(Ipv4Addr::LOCALHOST.into()),
        root: folder.path().into(),
        log_folder: folder.path().join("commitlog"),
        ..BrokerSettings::default()
    };
    let text =
        "brokerIP1=127.0.0.1\ndiskSpaceWarningLevelRatio=100\nflushConsumerOffsetInterval=100";
    settings
        .resolve(&file::parse(text.as_bytes()).unwrap())
        .unwrap();
    let is_armed = Arc::new(AtomicBool::new(false));
    let switch = is_armed.clone();
    let disk = Disk::observed(move |path, change| match change {
        Change::Sync if switch.load(SeqCst) && path.to_string_lossy().contains(part) => fault(),
        _ => Ok(()),
    });
    let environment = Environment {
        disk,
        ..Environment::default()
    };
    let broker = RunningBroker::start_in(environment, settings, None)
        .await
        .unwrap();
    is_armed.store(true, SeqCst);

    let address = broker.settings().address();
    let pool = Pool::default();
    let send = SendMessage {
        topic: "BenchmarkTest".into(),
        body: b"x",
        ..SendMessage::default()
    };
    pool.call(&address, &send, PATIENCE).await.unwrap();
    let commit = CommitOffset {
        group: "readers".into(),
        topic: "BenchmarkTest".into(),
        queue_id: 0,
        offset: 1,
        is_operators: None,
    };
    pool.call(&address, &commit, PATIENCE).await.unwrap();

    let failure = tokio::time::timeout(PATIENCE, broker.failure())
        .await
        .unwrap();
    assert_eq!(broker.monitor().unreadiness(), Some(failure.to_string()));
    assert!(pool.call(&address, &send, PATIENCE).await.is_err());
    failure
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failed_sync_of_the_log_ends_the_broker() {
    let failure = failure_after("commitlog", || Err(io::Error::other("the disk is gone"))).await;
    assert!(matches!(failure, Failure::Storage(cause) if cause.contains("the disk is gone")));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_panic_in_a_thread_of_the_store_ends_the_broker() {
    let failure = failure_after("commitlog", || panic!("a defect")).await;
    assert!(matches!(failure, Failure::Panic { cause, .. } if cause == "a defect"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_panic_in_a_periodic_task_ends_the_broker() {
    let failure = failure_after("consumerOffset", || panic!("a defect")).await;
    assert_eq!(
        failure.to_string(),
        "the saving of a table ended unexpectedly: a defect"
    );
}
