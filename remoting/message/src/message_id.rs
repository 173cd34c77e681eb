//! The id that a broker gives a message.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::str::FromStr;

use crate::ids::LogOffset;

const DIGITS: usize = 32;

/// Where a message is stored: its broker, and its offset in that broker's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MessageId {
    pub host: SocketAddrV4,
    pub log_offset: LogOffset,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a message id, which is 32 hex digits")]
pub struct MessageIdError(String);

/// A host as records and ids hold it: the address, and then the port in four bytes.
#[inline]
pub(crate) fn pack_host(host: SocketAddrV4) -> u64 {
    u64::from(host.ip().to_bits()) << 32 | u64::from(host.port())
}

#[inline]
pub(crate) fn unpack_host(packed: u64) -> SocketAddrV4 {
    SocketAddrV4::new(Ipv4Addr::from_bits((packed >> 32) as u32), packed as u16)
}

impl MessageId {
    /// Writes the id without allocating, since every send's reply has one.
    #[inline]
    pub fn append_to(self, out: &mut String) {
        const HEX: &[u8; 16] = b"0123456789ABCDEF";
        let packed = u128::from(pack_host(self.host)) << 64 | u128::from(self.log_offset.get());
        let mut digits = [0; DIGITS];
        for (pair, byte) in digits.chunks_exact_mut(2).zip(packed.to_be_bytes()) {
            pair[0] = HEX[usize::from(byte >> 4)];
            pair[1] = HEX[usize::from(byte & 15)];
        }
        out.push_str(std::str::from_utf8(&digits).unwrap_or_default());
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        self.append_to(&mut text);
        out.pad(&text)
    }
}

impl FromStr for MessageId {
    type Err = MessageIdError;

    fn from_str(text: &str) -> Result<Self, MessageIdError> {
        match u128::from_str_radix(text, 16) {
            Ok(packed) if text.len() == DIGITS && !text.starts_with('+') => Ok(Self {
                host: unpack_host((packed >> 64) as u64),
                log_offset: LogOffset::new(packed as u64),
            }),
            _ => Err(MessageIdError(text.into())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_from_a_real_cluster_is_read_and_written() {
        let text = "C0A8E817000051AF000000000007859C";
        let id = MessageId {
            host: "192.168.232.23:20911".parse().unwrap(),
            log_offset: LogOffset::new(492_956),
        };
        assert_eq!(id.to_string(), text);
        assert_eq!(text.parse(), Ok(id));
    }
}
