//! One broker name under automatic failover, with its controllers.

use std::net::TcpStream;
use std::path::PathBuf;

use retrorocket_remoting::bodies::ClusterInfo;
use serde_json::Value;

use crate::codes::request;
use crate::security::Account;
use crate::servers::{Broker, NameServer};
use crate::site::{Kind, Site};
use crate::wait::{wait_for, wait_until};
use crate::wire::Wire;

/// The replicas of `broker-a`. The methods name a replica by its index in `brokers`.
pub struct Replicas {
    /// Each of these name servers runs a controller.
    pub name_servers: Vec<NameServer>,
    pub brokers: Vec<Broker>,
    /// The addresses of the name servers, as `namesrvAddr` takes them.
    pub name_server_list: String,
    /// This signs what the methods ask of brokers.
    pub account: Option<Account>,
}

fn controller_folder_name(address: &str) -> String {
    format!("controller-{}", address.replace(':', "-"))
}

impl Replicas {
    pub fn new(name_servers: Vec<NameServer>, brokers: Vec<Broker>) -> Self {
        Self {
            name_server_list: NameServer::list(&name_servers),
            name_servers,
            brokers,
            account: None,
        }
    }

    /// Starts this many name servers and brokers. `settings` are for the brokers.
    pub fn start(site: &Site, name_servers: usize, brokers: usize, settings: &str) -> Self {
        let mut replicas = Self::controllers(site, name_servers);
        let settings = format!("enableControllerMode=true\n{settings}");
        for _ in 0..brokers {
            let broker = site.broker(Kind::Ours, &replicas.name_server_list, &settings);
            replicas.brokers.push(broker);
        }
        replicas
    }

    /// Starts the name servers, and no brokers.
    pub fn controllers(site: &Site, count: usize) -> Self {
        Self::controllers_with(site, count, "")
    }

    pub fn controllers_with(site: &Site, count: usize, settings: &str) -> Self {
        let ports: Vec<u16> = (0..count).map(|_| site.port()).collect();
        let peers: Vec<String> = ports
            .iter()
            .map(|port| format!("n{port}-127.0.0.1:{port}"))
            .collect();
        let peers = peers.join(";");
        let mut name_servers = Vec::new();
        for port in ports {
            name_servers.push(start_controller(site, port, &peers, settings));
        }
        // A controller that is stopped before this would count as emptied. The first release has no
        // such state.
        if site.program.is_none() {
            for name_server in &name_servers {
                name_server.process.wait_for_log("is a full member");
            }
        }
        Self::new(name_servers, Vec::new())
    }

    /// Starts one more name server, whose controller is not yet a member. Returns its name.
    pub fn start_new_controller(&mut self, site: &Site) -> String {
        let port = site.port();
        self.name_server_list += &format!(";127.0.0.1:{port}");
        let peer = |address: &str| format!("{}-{address}", address.replace("127.0.0.1:", "n"));
        let peers: Vec<String> = self.name_server_list.split(';').map(peer).collect();
        self.name_servers
            .push(start_controller(site, port, &peers.join(";"), ""));
        format!("n{port}")
    }

    /// The folder in which the name server at `index` keeps its controller's state.
    pub fn controller_folder(&self, site: &Site, index: usize) -> PathBuf {
        let name = controller_folder_name(&self.name_servers[index].address);
        site.path().join(name)
    }

    /// The master, according to the first name server.
    fn master(&self) -> Option<usize> {
        let mut wire = self.name_servers[0].wire();
        let answer = wire.call(request::GET_BROKER_CLUSTER_INFO, Value::Null, b"");
        let info: ClusterInfo = answer.json();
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

    /// Waits until the master counts this many replicas in sync, itself included, and returns it.
    #[track_caller]
    pub fn await_in_sync(&self, count: usize) -> usize {
        wait_for(&format!("{count} replicas in sync"), || {
            let master = self.master()?;
            let address = &self.brokers[master].address;
            // The name server may still list a master that has died.
            let stream = TcpStream::connect(address).ok()?;
            let info = Wire::over(stream).signing_as(self.account).runtime_info()?;
            let in_sync: Vec<&str> = info.get("failoverInSync")?.split(';').collect();
            let is_complete = in_sync.len() == count && !in_sync.contains(&"lost");
            let knows_it_is_master = info["failoverMaster"] == *address;
            (is_complete && knows_it_is_master).then_some(master)
        })
    }

    /// Waits until every name server routes `topic` to every replica.
    #[track_caller]
    pub fn await_routes(&self, topic: &str) {
        for name_server in &self.name_servers {
            wait_until(&format!("the route of {topic}"), || {
                name_server.wire().routed(topic).len() == self.brokers.len()
            });
        }
    }
}

fn start_controller(site: &Site, port: u16, peers: &str, settings: &str) -> NameServer {
    let folder = controller_folder_name(&format!("127.0.0.1:{port}"));
    let settings = format!(
        "enableControllerInNamesrv=true\n\
         controllerDLegerPeers={peers}\n\
         controllerDLegerSelfId=n{port}\n\
         controllerStorePath={folder}\n\
         {settings}"
    );
    site.name_server_on(port, Kind::Ours, &settings)
}
