//! The message record. The log and pull replies hold the same bytes: a header of fixed length,
//! the body, the topic after one byte of length, and the properties after two.

use std::borrow::Cow;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4};
use std::sync::LazyLock;

use zerocopy::big_endian::{I32, I64, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::flags::{RecordFlags, TransactionState};
use crate::ids::{LogOffset, QueueId, QueueOffset};
use crate::message_id::{MessageId, pack_host, unpack_host};
use crate::names::MAX_TOPIC_BYTES;
use crate::time::UnixMillis;

pub const MAGIC: u32 = 0xDAA3_20A7;
pub const HEADER_BYTES: usize = size_of::<Header>();
/// The length of a record with no body, topic or properties.
pub const OVERHEAD_BYTES: usize = HEADER_BYTES + 3;
pub const MAX_PROPERTIES_BYTES: usize = i16::MAX as usize;

pub(crate) const LONG_TOPIC_MAGIC: u32 = 0xDAA3_20AB;

#[derive(Debug, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct Header {
    length: U32,
    magic: U32,
    body_crc: U32,
    queue_id: U32,
    flag: I32,
    queue_offset: U64,
    log_offset: U64,
    sys_flag: I32,
    born_time: I64,
    born_host: U64,
    store_time: I64,
    store_host: U64,
    reconsume_times: I32,
    prepared_offset: U64,
    body_length: U32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecordError {
    #[error("the record is cut short")]
    Truncated,
    #[error("the magic number is wrong")]
    Magic,
    #[error("the record's length is not the sum of its parts")]
    Lengths,
    #[error("the body does not match its checksum")]
    Checksum,
    #[error("the record has a form that only RocketMQ 4.x or later writes ({0})")]
    LaterForm(&'static str),
    #[error("the topic is {0} bytes long; the limit is {MAX_TOPIC_BYTES}")]
    TopicTooLong(usize),
    #[error("the properties are {0} bytes long; the limit is {MAX_PROPERTIES_BYTES}")]
    PropertiesTooLong(usize),
}

/// A record whose lengths have been checked.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    header: &'a Header,
    bytes: &'a [u8],
    pub body: &'a [u8],
    pub topic: &'a [u8],
    pub properties: &'a [u8],
}

impl<'a> Record<'a> {
    /// Reads the record that `input` starts with.
    #[inline]
    pub fn parse(input: &'a [u8]) -> Result<Self, RecordError> {
        let (header, _) = Header::ref_from_prefix(input).map_err(|_| RecordError::Truncated)?;
        match header.magic.get() {
            MAGIC => {}
            LONG_TOPIC_MAGIC => return Err(RecordError::LaterForm("a two-byte topic length")),
            _ => return Err(RecordError::Magic),
        }
        let bytes = input
            .get(..header.length.get() as usize)
            .ok_or(RecordError::Truncated)?;
        if let Some(record) = Self::split(header, bytes) {
            return Ok(record);
        }
        // 3.2.6 stores a sender's flags unexamined, so the flags mean IPv6 only if the old layout
        // does not fit.
        let flags = RecordFlags::from_bits_retain(header.sys_flag.get());
        if flags.intersects(RecordFlags::IPV6_HOSTS) {
            return Err(RecordError::LaterForm("IPv6 hosts"));
        }
        Err(RecordError::Lengths)
    }

    #[inline]
    fn split(header: &'a Header, bytes: &'a [u8]) -> Option<Self> {
        let mut rest = bytes.get(HEADER_BYTES..)?;
        let body = rest.split_off(..header.body_length.get() as usize)?;
        let topic_length = *rest.split_off_first()?;
        let topic = rest.split_off(..usize::from(topic_length))?;
        let (properties_length, properties) = rest.split_first_chunk()?;
        if usize::from(u16::from_be_bytes(*properties_length)) != properties.len() {
            return None;
        }
        Some(Self {
            header,
            bytes,
            body,
            topic,
            properties,
        })
    }

    /// The records of a reply's body, ending with the first error.
    pub fn all(mut input: &'a [u8]) -> impl Iterator<Item = Result<Self, RecordError>> {
        std::iter::from_fn(move || {
            if input.is_empty() {
                return None;
            }
            let record = Self::parse(input);
            input = match record {
                Ok(record) => &input[record.bytes.len()..],
                Err(_) => &[],
            };
            Some(record)
        })
    }

    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// Adds a copy to `out` that has another count of retries.
    pub fn write_with_retries(&self, retries: i32, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend_from_slice(self.bytes);
        let (header, _) =
            Header::mut_from_prefix(&mut out[start..]).expect("a record has a header");
        header.reconsume_times.set(retries);
    }

    pub fn topic_name(&self) -> Cow<'a, str> {
        String::from_utf8_lossy(self.topic)
    }

    pub fn body_crc(&self) -> u32 {
        self.header.body_crc.get()
    }

    #[inline]
    pub fn queue_id(&self) -> QueueId {
        QueueId::new(self.header.queue_id.get())
    }

    /// The application's own number, which brokers never look at.
    pub fn flag(&self) -> i32 {
        self.header.flag.get()
    }

    #[inline]
    pub fn queue_offset(&self) -> QueueOffset {
        QueueOffset::new(self.header.queue_offset.get())
    }

    #[inline]
    pub fn log_offset(&self) -> LogOffset {
        LogOffset::new(self.header.log_offset.get())
    }

    /// Where the record after this one starts.
    #[inline]
    pub fn log_end(&self) -> LogOffset {
        self.log_offset() + self.bytes.len() as u64
    }

    #[inline]
    pub fn sys_flag(&self) -> RecordFlags {
        RecordFlags::from_bits_retain(self.header.sys_flag.get())
    }

    pub fn born_time(&self) -> UnixMillis {
        UnixMillis::new(self.header.born_time.get())
    }

    pub fn born_host(&self) -> SocketAddrV4 {
        unpack_host(self.header.born_host.get())
    }

    #[inline]
    pub fn store_time(&self) -> UnixMillis {
        UnixMillis::new(self.header.store_time.get())
    }

    pub fn reconsume_times(&self) -> i32 {
        self.header.reconsume_times.get()
    }

    /// For a commit or a rollback, where the prepared record lies.
    pub fn prepared_offset(&self) -> LogOffset {
        LogOffset::new(self.header.prepared_offset.get())
    }

    pub fn id(&self) -> MessageId {
        MessageId {
            host: unpack_host(self.header.store_host.get()),
            log_offset: self.log_offset(),
        }
    }

    #[inline]
    pub fn is_prepared(&self) -> bool {
        self.sys_flag().transaction_state() == TransactionState::Prepared
    }

    #[inline]
    pub fn is_queued(&self) -> bool {
        self.sys_flag().is_queued()
    }

    #[inline]
    pub fn check_body(&self) -> Result<(), RecordError> {
        if crc(self.body) != self.header.body_crc.get() {
            return Err(RecordError::Checksum);
        }
        Ok(())
    }

    /// The start of another copy of this message. The copy decides no transaction.
    pub fn to_draft(&self) -> Draft<'a> {
        Draft {
            topic: self.topic,
            queue_id: self.queue_id(),
            flag: self.flag(),
            sys_flag: self.sys_flag(),
            born_time: self.born_time(),
            born_host: self.born_host(),
            store_host: self.id().host,
            reconsume_times: self.reconsume_times(),
            prepared_offset: LogOffset::ZERO,
            body: self.body,
        }
    }
}

/// A record before it has a place in the log.
#[derive(Clone, Copy, Debug)]
pub struct Draft<'a> {
    pub topic: &'a [u8],
    pub queue_id: QueueId,
    pub flag: i32,
    pub sys_flag: RecordFlags,
    pub born_time: UnixMillis,
    pub born_host: SocketAddrV4,
    pub store_host: SocketAddrV4,
    pub reconsume_times: i32,
    pub prepared_offset: LogOffset,
    pub body: &'a [u8],
}

impl<'a> Draft<'a> {
    /// A plain message for a topic's first queue, born on the host that stores it.
    pub fn new(topic: &'a str, host: SocketAddrV4, born_time: UnixMillis, body: &'a [u8]) -> Self {
        Self {
            topic: topic.as_bytes(),
            queue_id: QueueId::ZERO,
            flag: 0,
            sys_flag: RecordFlags::empty(),
            born_time,
            born_host: host,
            store_host: host,
            reconsume_times: 0,
            prepared_offset: LogOffset::ZERO,
            body,
        }
    }

    #[inline]
    pub fn length_with(&self, properties: &[u8]) -> usize {
        OVERHEAD_BYTES + self.body.len() + self.topic.len() + properties.len()
    }

    /// Appends the record, leaving its offsets and store time for [`stamp`].
    #[inline]
    pub fn write(&self, properties: &[u8], out: &mut Vec<u8>) -> Result<(), RecordError> {
        if self.topic.len() > MAX_TOPIC_BYTES {
            return Err(RecordError::TopicTooLong(self.topic.len()));
        }
        if properties.len() > MAX_PROPERTIES_BYTES {
            return Err(RecordError::PropertiesTooLong(properties.len()));
        }
        let header = Header {
            length: U32::new(self.length_with(properties) as u32),
            magic: MAGIC.into(),
            body_crc: crc(self.body).into(),
            queue_id: self.queue_id.get().into(),
            flag: self.flag.into(),
            queue_offset: U64::ZERO,
            log_offset: U64::ZERO,
            sys_flag: self.sys_flag.bits().into(),
            born_time: self.born_time.get().into(),
            born_host: pack_host(self.born_host).into(),
            store_time: I64::ZERO,
            store_host: pack_host(self.store_host).into(),
            reconsume_times: self.reconsume_times.into(),
            prepared_offset: self.prepared_offset.get().into(),
            body_length: U32::new(self.body.len() as u32),
        };
        out.extend_from_slice(header.as_bytes());
        out.extend_from_slice(self.body);
        out.push(self.topic.len() as u8);
        out.extend_from_slice(self.topic);
        out.extend_from_slice(&(properties.len() as u16).to_be_bytes());
        out.extend_from_slice(properties);
        Ok(())
    }
}

/// Fills in what only the store knows, in the record that `bytes` start with.
#[inline]
pub fn stamp(
    bytes: &mut [u8],
    queue_offset: QueueOffset,
    log_offset: LogOffset,
    store_time: UnixMillis,
) {
    let (header, _) = Header::mut_from_prefix(bytes).expect("a written draft starts with a header");
    header.queue_offset.set(queue_offset.get());
    header.log_offset.set(log_offset.get());
    header.store_time.set(store_time.get());
}

/// The store time in the header that `bytes` start with, even if the rest of the record is damaged.
pub fn unchecked_store_time(bytes: &[u8]) -> Option<UnixMillis> {
    let (header, _) = Header::ref_from_prefix(bytes).ok()?;
    Some(UnixMillis::new(header.store_time.get()))
}

/// zlib's CRC-32 with the top bit cleared.
#[inline]
pub fn crc(bytes: &[u8]) -> u32 {
    // Making a hasher probes the processor, and cloning one does not.
    static HASHER: LazyLock<crc32fast::Hasher> = LazyLock::new(crc32fast::Hasher::new);
    let mut hasher = HASHER.clone();
    hasher.update(bytes);
    hasher.finalize() & 0x7FFF_FFFF
}

/// Records have no IPv6 form, so such a peer is written as its mapped address, or as 0.0.0.0.
pub fn record_host(address: SocketAddr) -> SocketAddrV4 {
    match address.ip().to_canonical() {
        IpAddr::V4(ip) => SocketAddrV4::new(ip, address.port()),
        IpAddr::V6(_) => SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, address.port()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_has_the_figures_that_a_real_cluster_gave_it() {
        let host = "192.168.232.23:20911".parse().unwrap();
        let properties = b"TAGS\x01TagB\x02KEYS\x01OrderID188\x02WAIT\x01true\x02";
        let draft = Draft::new("TopicTest1", host, UnixMillis::ZERO, b"RocketMQ 00551");
        let mut bytes = Vec::new();
        draft.write(properties, &mut bytes).unwrap();
        stamp(
            &mut bytes,
            QueueOffset::ZERO,
            LogOffset::new(492_956),
            UnixMillis::ZERO,
        );

        let record = Record::parse(&bytes).unwrap();
        assert_eq!(record.body_crc(), 943_070_764);
        assert_eq!(record.bytes().len(), 151);
        assert_eq!(record.id().to_string(), "C0A8E817000051AF000000000007859C");
    }
}
