//! The host's address.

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
