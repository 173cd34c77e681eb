//! The real HAProxy, on the configuration that is shipped.

use std::fs;

use crate::paths::repository;
use crate::process::Process;
use crate::site::Site;

/// One replica behind the proxy.
pub struct Backend {
    pub address: String,
    pub health_port: u16,
}

/// Serves `broker-a` at `address`, until the process is dropped.
pub fn start_haproxy(site: &Site, address: &str, backends: &[Backend; 3]) -> Process {
    let shipped = repository().join("conf/3-hosts-failover/haproxy.cfg");
    let shipped = fs::read_to_string(shipped).unwrap();
    let (first_broker, _) = shipped.split_once("listen broker-b").unwrap();
    let mut text = first_broker.replace(":10911,:10909", address);
    for (host, backend) in (1..).zip(backends) {
        let target = format!("{} port {}", backend.address, backend.health_port);
        text = text.replace(&format!("host-{host}:10911 port 5557"), &target);
    }
    let file = site.path().join("haproxy.cfg");
    fs::write(&file, text).unwrap();

    // Debian keeps the program where only root looks for it.
    let path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap());
    let mut command = site.command("haproxy");
    command.env("PATH", path).args(["-db", "-n", "1000", "-f"]);
    let process = Process::spawn("haproxy", command.arg(file));
    process.wait_for_logs("is stopping", backends.len() - 1);
    process
}
