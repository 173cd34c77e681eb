//! Taking a snapshot of running servers.

use std::collections::BTreeMap;
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use retrorocket_message::UnixMillis;
use retrorocket_message::flags::Permission;
use retrorocket_message::names::ORDER_NAMESPACE;
use retrorocket_message::record::Record;
use retrorocket_service::files::folder_of;
use tempfile::NamedTempFile;

use super::snapshot_file::{BrokerTables, Checksums, FORMAT, Line, QueueExtent, QueueName, Tables};
use crate::cluster::Cluster;
use crate::cluster::remote::Remote;
use crate::cluster::survey::{Broker, Server};
use crate::time::Time;

const CHECKSUMS_PER_LINE: usize = 4096;

impl Cluster {
    /// The tables of every master. Only the messages from `since` on are to be read.
    pub(crate) async fn tables_of_masters(&self, since: Option<&Time>) -> Result<Tables> {
        let mut tables = self.tables_of_name_servers(since).await?;
        for broker in self.brokers_named(None).await? {
            let (_, master) = self.broker_with_master(&broker.name).await?;
            let of_broker = self.tables_of(broker, master, since).await?;
            tables.brokers.insert(broker.name.clone(), of_broker);
        }
        Ok(tables)
    }

    /// The tables of one master or slave.
    pub(crate) async fn tables_of_server(
        &self,
        name: &str,
        address: &str,
        since: Option<&Time>,
    ) -> Result<Tables> {
        let broker = self.brokers_named(Some(name)).await?[0];
        let server = broker
            .server_at(address)
            .filter(|server| server.is_reachable());
        let server = server.with_context(|| format!("{name} does not answer at {address}"))?;
        let mut tables = self.tables_of_name_servers(since).await?;
        tables
            .brokers
            .insert(name.into(), self.tables_of(broker, server, since).await?);
        Ok(tables)
    }

    async fn tables_of_name_servers(&self, since: Option<&Time>) -> Result<Tables> {
        let taken_at = UnixMillis::now().get();
        let since = since.map(Time::bounded_millis);
        ensure!(
            since <= Some(taken_at as u64),
            "--since lies in the future, so no message would be read"
        );
        Ok(Tables {
            format: FORMAT,
            taken_at,
            since,
            order_lists: self.kv_namespace(ORDER_NAMESPACE).await?,
            brokers: BTreeMap::new(),
        })
    }

    async fn tables_of(
        &self,
        broker: &Broker,
        server: &Server,
        since: Option<&Time>,
    ) -> Result<BrokerTables> {
        let address = &server.address;
        let remote = self.remote(address);
        let topics = remote.topics().await?;
        // The offsets are read first, so that none lies beyond its queue's end.
        let offsets = remote.offsets().await?;
        let mut queues: BTreeMap<String, BTreeMap<i32, QueueExtent>> = BTreeMap::new();
        for (topic, ranges) in remote.used_queues(&topics).await? {
            let config = &topics[&topic];
            for (id, held) in ranges {
                let is_readable =
                    config.perm.contains(Permission::READ) && id < config.read_queue_nums;
                let read_from = match since {
                    _ if !is_readable => held.end,
                    Some(time) => {
                        self.admin
                            .at(address)
                            .offset_near(&topic, id, time.to_system_time())
                            .await?
                    }
                    None => held.start,
                };
                let read_from = read_from.max(held.start).min(held.end);
                queues
                    .entry(topic.clone())
                    .or_default()
                    .insert(id, QueueExtent { held, read_from });
            }
        }
        let status = self.server_status(address).await?;
        let quotas = self.quotas_on(server).await?.into_iter();
        Ok(BrokerTables {
            address: address.clone(),
            servers: broker
                .registered()
                .map(|server| server.address.clone())
                .collect(),
            log: status.log_start_offset()..status.log_end_offset(),
            groups: remote.groups().await?,
            quotas: quotas.map(|(topic, usage)| (topic, usage.quota)).collect(),
            topics,
            offsets,
            queues,
        })
    }

    /// Reads the messages that `tables` lists, and writes the snapshot. `path` appears only once it
    /// is whole. Returns how many messages were read, of which `on_progress` hears as they are.
    pub(crate) async fn write_snapshot(
        &self,
        tables: &Tables,
        path: &Path,
        mut on_progress: impl FnMut(u64),
    ) -> Result<u64> {
        let cannot_write = || format!("cannot write {}", path.display());
        let mut file =
            BufWriter::new(NamedTempFile::new_in(folder_of(path)).with_context(cannot_write)?);
        Line::Tables(tables.clone()).write(&mut file)?;
        let mut count = 0;
        for (broker, of_broker) in &tables.brokers {
            let remote = self.remote(&of_broker.address);
            for (topic, queues) in &of_broker.queues {
                for (&id, extent) in queues {
                    let queue = QueueName {
                        broker: broker.clone(),
                        topic: topic.clone(),
                        id,
                    };
                    let mut unread = extent.read_from..extent.held.end;
                    while !unread.is_empty() {
                        let checksums = read_checksums(&remote, &queue, &mut unread).await;
                        let checksums =
                            checksums.with_context(|| format!("queue {id} of {topic}"))?;
                        count += checksums.crc32.len() as u64;
                        on_progress(count);
                        Line::Checksums(checksums).write(&mut file)?;
                    }
                }
            }
        }
        Line::End.write(&mut file)?;
        file.flush().with_context(cannot_write)?;
        let (file, _) = file.into_parts();
        file.as_file().sync_all().with_context(cannot_write)?;
        file.persist(path).with_context(cannot_write)?;
        Ok(count)
    }
}

/// Reads one line's worth from the start of `unread`, which it moves on. A checksum covers the whole
/// record, which every copy of a log has unchanged.
async fn read_checksums(
    remote: &Remote<'_>,
    queue: &QueueName,
    unread: &mut Range<i64>,
) -> Result<Checksums> {
    let mut checksums = Checksums {
        queue: queue.clone(),
        first: unread.start,
        crc32: Vec::new(),
        log_offsets: Vec::new(),
    };
    while !unread.is_empty() && checksums.crc32.len() < CHECKSUMS_PER_LINE {
        let pulled = remote
            .pull(&queue.topic, queue.id, unread.start, Duration::ZERO)
            .await?;
        for record in Record::all(&pulled.body) {
            let record = record?;
            let offset = record.queue_offset().to_wire();
            if offset >= unread.end {
                break;
            }
            ensure!(
                offset >= unread.start,
                "{} serves the offset {offset} out of order",
                remote.address
            );
            if checksums.crc32.is_empty() {
                checksums.first = offset;
            } else if offset != checksums.first + checksums.crc32.len() as i64 {
                // Messages have expired meanwhile, or were lost. The next line starts after them.
                unread.start = offset;
                return Ok(checksums);
            }
            checksums.crc32.push(crc32fast::hash(record.bytes()));
            checksums.log_offsets.push(record.log_offset().get());
        }
        ensure!(
            pulled.next_offset > unread.start,
            "{} does not serve the offset {}, though it lists it; try again",
            remote.address,
            unread.start
        );
        unread.start = pulled.next_offset;
    }
    Ok(checksums)
}
