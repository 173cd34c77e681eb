//! One broker name under automatic failover, with its controllers.

use retrorocket_remoting::bodies::{ClusterInfo, KvTable};
use serde_json::Value;

use crate::{Broker, Kind, NameServer, Site, wait_for};

pub struct Replicas {
    pub name_servers: Vec<NameServer>,
    pub brokers: Vec<Broker>,
    /// The name servers' addresses.
    pub list: String,
}

impl Replicas {
    pub fn start(site: &Site, name_servers: usize, brokers: usize, settings: &str) -> Self {
        let mut set = Self::controllers(site, name_servers);
        set.brokers.extend((0..brokers).map(|_| {
            site.broker(
                Kind::Ours,
                &set.list,
                &format!("enableControllerMode=true\n{settings}"),
            )
        }));
        set
    }

    /// Without brokers yet.
    pub fn controllers(site: &Site, count: usize) -> Self {
        let ports: Vec<u16> = (0..count).map(|_| site.port()).collect();
        let peers =
            Vec::from_iter(ports.iter().map(|port| format!("n{port}-127.0.0.1:{port}"))).join(";");
        let start = |port: &u16| {
            let own = format!(
                "controllerDLegerSelfId=n{port}\ncontrollerStorePath=controller-127.0.0.1-{port}"
            );
            site.name_server_on(
                *port,
                Kind::Ours,
                &format!("enableControllerInNamesrv=true\ncontrollerDLegerPeers={peers}\n{own}"),
            )
        };
        let name_servers: Vec<NameServer> = ports.iter().map(start).collect();
        Self {
            list: Vec::from_iter(name_servers.iter().map(|it| &*it.address)).join(";"),
            name_servers,
            brokers: Vec::new(),
        }
    }

    /// By the first name server.
    fn master(&self) -> Option<usize> {
        let info: ClusterInfo = self.name_servers[0]
            .wire()
            .call(106, Value::Null, b"")
            .json();
        let address = info.broker_addr_table.get("broker-a")?.master()?;
        self.brokers
            .iter()
            .position(|broker| broker.address == address)
    }

    #[track_caller]
    pub fn await_master_other_than(&self, old: usize) -> usize {
        wait_for("a new master", || {
            self.master().filter(|master| *master != old)
        })
    }

    /// Returns the master, once it counts this many in sync.
    #[track_caller]
    pub fn await_in_sync(&self, count: usize) -> usize {
        wait_for(&format!("{count} replicas in sync"), || {
            let master = self.master()?;
            let mut wire = crate::Wire::over(
                std::net::TcpStream::connect(&self.brokers[master].address).ok()?,
            );
            let figures = wire.call(28, Value::Null, b"").json::<KvTable>().table;
            let in_sync: Vec<&str> = figures.get("failoverInSync")?.split(';').collect();
            (in_sync.len() == count
                && !in_sync.contains(&"lost")
                && figures["failoverMaster"] == self.brokers[master].address)
                .then_some(master)
        })
    }
}
