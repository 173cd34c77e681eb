//! The `routes` workload: asks a name server for routes as fast as it answers.

use anyhow::Result;
use retrorocket_message::flags::Permission;
use retrorocket_remoting::bodies::{Registration, TopicConfig, TopicTable};
use retrorocket_remoting::requests::{GetRoute, RegisterBroker};

use crate::closed_loop;
use crate::connection::{ControlConnection, TIMEOUT, write_request};
use crate::options::Options;
use crate::outcome::Outcome;

pub(crate) async fn run(options: &Options) -> Result<Outcome> {
    // The name server forgets the made-up broker when this connection closes.
    let control = ControlConnection::open(options).await?;
    control.peer.call(&made_up_broker(options), TIMEOUT).await?;

    let requests: Vec<GetRoute> = options
        .topic_names()
        .map(|topic| GetRoute { topic })
        .collect();
    let write_random_request = |output: &mut Vec<u8>, opaque| {
        let request = &requests[fastrand::usize(..requests.len())];
        write_request(&options.network, output, opaque, request);
    };
    closed_loop::run(options, || write_random_request).await
}

fn made_up_broker(options: &Options) -> RegisterBroker {
    let mut topics = TopicTable::default();
    for name in options.topic_names() {
        let config = TopicConfig::new(&name, options.queues as i32, Permission::READ_WRITE);
        topics.topic_config_table.insert(name, config);
    }
    RegisterBroker {
        cluster: "Bench".into(),
        broker_name: "bench".into(),
        address: "127.0.0.1:1".into(),
        replication_address: Some("127.0.0.1:2".into()),
        body: Some(Registration {
            topic_config_serialize_wrapper: Some(topics),
            ..Registration::default()
        }),
        ..RegisterBroker::default()
    }
}
