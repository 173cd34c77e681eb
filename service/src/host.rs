//! Facts about the host and the process.

use std::net::{IpAddr, Ipv4Addr};

/// This host's address as the original guesses it: `192.168.*` only if there is no other.
pub fn guess_local_address() -> Ipv4Addr {
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    let mut found = Ipv4Addr::LOCALHOST;
    for interface in interfaces
        .iter()
        .filter(|interface| !interface.is_loopback())
    {
        if let IpAddr::V4(address) = interface.ip() {
            found = address;
            if address.octets()[..2] != [192, 168] {
                break;
            }
        }
    }
    found
}

/// How many files and sockets this process may have open.
#[cfg(feature = "server")]
pub fn descriptor_limit() -> usize {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    limit.current.map_or(usize::MAX, |limit| limit as usize)
}

/// How many connections the process can accept, and still keep `open_files` files open.
#[cfg(feature = "server")]
pub fn affordable_connections(open_files: usize) -> usize {
    /// These are kept free for replication, HTTP, outgoing calls and short-lived files.
    const SPARE_DESCRIPTORS: usize = 160;
    let limit = descriptor_limit();
    limit
        .saturating_sub(open_files + SPARE_DESCRIPTORS)
        .max(limit / 4)
}

#[cfg(all(feature = "server", target_os = "linux"))]
pub fn memory_bytes() -> u64 {
    let info = rustix::system::sysinfo();
    info.totalram as u64 * u64::from(info.mem_unit)
}

/// Other systems are not asked, and are taken to be a typical server.
#[cfg(all(feature = "server", not(target_os = "linux")))]
pub fn memory_bytes() -> u64 {
    8 << 30
}
