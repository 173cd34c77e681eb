//! The message record. The commit log and pull replies hold the same bytes.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4};
use std::str::FromStr;
use std::sync::LazyLock;

use crate::names::MAX_TOPIC_BYTES;

pub const MAGIC: u32 = 0xDAA3_20A7;
/// The length of a record with no body, topic or properties.
pub const OVERHEAD_BYTES: usize = 91;
pub const MAX_PROPERTIES_BYTES: usize = i16::MAX as usize;

const LONG_TOPIC_MAGIC: u32 = 0xDAA3_20AB;
const QUEUE_OFFSET_AT: usize = 20;
const LOG_OFFSET_AT: usize = 28;
const STORE_TIME_AT: usize = 56;
const BODY_AT: usize = 88;

pub mod sys_flag {
    pub const COMPRESSED: i32 = 0x1;
    pub const MULTI_TAG: i32 = 0x2;
    pub const TRANSACTION: i32 = 0xC;
    pub const PREPARED: i32 = 0x4;
    pub const COMMITTED: i32 = 0x8;
    pub const ROLLED_BACK: i32 = 0xC;
    pub const IPV6_HOSTS: i32 = 0x30;
    pub const CODEC: i32 = 0x700;
    pub const LZ4: i32 = 0x100;
    pub const ZSTD: i32 = 0x200;
    pub const ZLIB: i32 = 0x300;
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
    head: &'a [u8; BODY_AT],
    bytes: &'a [u8],
    pub body: &'a [u8],
    pub topic: &'a [u8],
    pub properties: &'a [u8],
}

macro_rules! head_fields {
    ($($name:ident: $type:ty = $at:expr;)*) => {$(
        #[inline]
        pub fn $name(&self) -> $type {
            <$type>::from_be_bytes(std::array::from_fn(|index| self.head[$at + index]))
        }
    )*};
}

impl<'a> Record<'a> {
    /// Reads the record that `input` starts with.
    #[inline]
    pub fn parse(input: &'a [u8]) -> Result<Self, RecordError> {
        let head = input.first_chunk().ok_or(RecordError::Truncated)?;
        let mut record = Self {
            head,
            bytes: &[],
            body: &[],
            topic: &[],
            properties: &[],
        };
        match record.magic() {
            MAGIC => {}
            LONG_TOPIC_MAGIC => return Err(RecordError::LaterForm("a two-byte topic length")),
            _ => return Err(RecordError::Magic),
        }
        record.bytes = input
            .get(..record.declared_length() as usize)
            .ok_or(RecordError::Truncated)?;
        // 3.2.6 stores a sender's flags unexamined, so they mean IPv6 only if the old layout does not fit.
        record
            .split_parts()
            .ok_or(match record.sys_flag() & sys_flag::IPV6_HOSTS {
                0 => RecordError::Lengths,
                _ => RecordError::LaterForm("IPv6 hosts"),
            })?;
        Ok(record)
    }

    #[inline]
    fn split_parts(&mut self) -> Option<()> {
        let mut rest = self.bytes.get(BODY_AT..)?;
        self.body = rest.split_off(..self.body_length() as usize)?;
        let topic_length = *rest.split_off_first()?;
        self.topic = rest.split_off(..usize::from(topic_length))?;
        let (length, properties) = rest.split_first_chunk()?;
        self.properties = properties;
        (usize::from(u16::from_be_bytes(*length)) == properties.len()).then_some(())
    }

    /// The records of a reply's body, ending with the first error.
    pub fn all(mut input: &'a [u8]) -> impl Iterator<Item = Result<Self, RecordError>> {
        std::iter::from_fn(move || {
            let record = (!input.is_empty()).then(|| Self::parse(input))?;
            input = record.map_or(&[], |record| &input[record.bytes.len()..]);
            Some(record)
        })
    }

    head_fields! {
        declared_length: u32 = 0;
        magic: u32 = 4;
        body_crc: u32 = 8;
        queue_id: u32 = 12;
        flag: i32 = 16;
        queue_offset: u64 = QUEUE_OFFSET_AT;
        log_offset: u64 = LOG_OFFSET_AT;
        sys_flag: i32 = 36;
        born_time: i64 = 40;
        packed_born_host: u64 = 48;
        store_time: i64 = STORE_TIME_AT;
        packed_store_host: u64 = 64;
        reconsume_times: i32 = 72;
        prepared_offset: u64 = 76;
        body_length: u32 = 84;
    }

    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    pub fn topic_name(&self) -> std::borrow::Cow<'a, str> {
        String::from_utf8_lossy(self.topic)
    }

    pub fn born_host(&self) -> SocketAddrV4 {
        unpack_host(self.packed_born_host())
    }

    pub fn id(&self) -> MessageId {
        MessageId {
            host: unpack_host(self.packed_store_host()),
            log_offset: self.log_offset(),
        }
    }

    #[inline]
    pub fn transaction_state(&self) -> i32 {
        self.sys_flag() & sys_flag::TRANSACTION
    }

    /// Prepared and rolled-back records enter no queue.
    #[inline]
    pub fn is_queued(&self) -> bool {
        matches!(self.transaction_state(), 0 | sys_flag::COMMITTED)
    }

    #[inline]
    pub fn check_body(&self) -> Result<(), RecordError> {
        if crc(self.body) == self.body_crc() {
            Ok(())
        } else {
            Err(RecordError::Checksum)
        }
    }

    /// The start of another copy of this message.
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
            prepared_offset: 0,
            body: self.body,
        }
    }
}

/// A record before it has a place in the log.
#[derive(Clone, Copy, Debug)]
pub struct Draft<'a> {
    pub topic: &'a [u8],
    pub queue_id: u32,
    pub flag: i32,
    pub sys_flag: i32,
    pub born_time: i64,
    pub born_host: SocketAddrV4,
    pub store_host: SocketAddrV4,
    pub reconsume_times: i32,
    pub prepared_offset: u64,
    pub body: &'a [u8],
}

impl<'a> Draft<'a> {
    /// A plain message that is born now, where it is stored.
    pub fn new(topic: &'a str, queue_id: u32, host: SocketAddrV4, body: &'a [u8]) -> Self {
        Self {
            topic: topic.as_bytes(),
            queue_id,
            flag: 0,
            sys_flag: 0,
            born_time: crate::now_millis(),
            born_host: host,
            store_host: host,
            reconsume_times: 0,
            prepared_offset: 0,
            body,
        }
    }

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
        let mut head = [0; BODY_AT];
        let mut put = |at: usize, bytes: &[u8]| head[at..at + bytes.len()].copy_from_slice(bytes);
        put(0, &(self.length_with(properties) as u32).to_be_bytes());
        put(4, &MAGIC.to_be_bytes());
        put(8, &crc(self.body).to_be_bytes());
        put(12, &self.queue_id.to_be_bytes());
        put(16, &self.flag.to_be_bytes());
        put(36, &self.sys_flag.to_be_bytes());
        put(40, &self.born_time.to_be_bytes());
        put(48, &pack_host(self.born_host).to_be_bytes());
        put(64, &pack_host(self.store_host).to_be_bytes());
        put(72, &self.reconsume_times.to_be_bytes());
        put(76, &self.prepared_offset.to_be_bytes());
        put(84, &(self.body.len() as u32).to_be_bytes());
        out.extend_from_slice(&head);
        out.extend_from_slice(self.body);
        out.push(self.topic.len() as u8);
        out.extend_from_slice(self.topic);
        out.extend_from_slice(&(properties.len() as u16).to_be_bytes());
        out.extend_from_slice(properties);
        Ok(())
    }
}

/// Fills in what only the store knows.
#[inline]
pub fn stamp(record: &mut [u8], queue_offset: u64, log_offset: u64, store_time: i64) {
    record[QUEUE_OFFSET_AT..][..8].copy_from_slice(&queue_offset.to_be_bytes());
    record[LOG_OFFSET_AT..][..8].copy_from_slice(&log_offset.to_be_bytes());
    record[STORE_TIME_AT..][..8].copy_from_slice(&store_time.to_be_bytes());
}

/// zlib's CRC-32 with the top bit cleared.
#[inline]
pub fn crc(bytes: &[u8]) -> u32 {
    // Making a hasher probes the processor; cloning one does not.
    static HASHER: LazyLock<crc32fast::Hasher> = LazyLock::new(crc32fast::Hasher::new);
    let mut hasher = HASHER.clone();
    hasher.update(bytes);
    hasher.finalize() & 0x7FFF_FFFF
}

/// Records have no IPv6 form: such a peer is written as its mapped address, or as 0.0.0.0.
pub fn record_host(address: SocketAddr) -> SocketAddrV4 {
    match address.ip().to_canonical() {
        IpAddr::V4(ip) => SocketAddrV4::new(ip, address.port()),
        IpAddr::V6(_) => SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, address.port()),
    }
}

fn pack_host(host: SocketAddrV4) -> u64 {
    u64::from(host.ip().to_bits()) << 32 | u64::from(host.port())
}

fn unpack_host(packed: u64) -> SocketAddrV4 {
    SocketAddrV4::new(Ipv4Addr::from_bits((packed >> 32) as u32), packed as u16)
}

/// Where a message is stored: its broker, and its offset in that broker's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MessageId {
    pub host: SocketAddrV4,
    pub log_offset: u64,
}

impl MessageId {
    #[inline]
    pub fn append_to(self, out: &mut String) {
        let packed = u128::from(pack_host(self.host)) << 64 | u128::from(self.log_offset);
        let mut digits = [0; 32];
        for (pair, byte) in digits.chunks_exact_mut(2).zip(packed.to_be_bytes()) {
            pair.copy_from_slice(
                &[byte >> 4, byte & 15].map(|digit| b"0123456789ABCDEF"[usize::from(digit)]),
            );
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
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let packed = u128::from_str_radix(text, 16)
            .ok()
            .filter(|_| text.len() == 32 && !text.starts_with('+'));
        let packed = packed
            .ok_or_else(|| format!("{text:?} is not a message id, which is 32 hex digits"))?;
        Ok(Self {
            host: unpack_host((packed >> 64) as u64),
            log_offset: packed as u64,
        })
    }
}

#[test]
fn figures_from_a_real_cluster() {
    let host = "192.168.232.23:20911".parse().unwrap();
    let mut bytes = Vec::new();
    let properties = b"TAGS\x01TagB\x02KEYS\x01OrderID188\x02WAIT\x01true\x02";
    Draft::new("TopicTest1", 0, host, b"RocketMQ 00551")
        .write(properties, &mut bytes)
        .unwrap();
    stamp(&mut bytes, 0, 492956, 0);
    let record = Record::parse(&bytes).unwrap();
    assert_eq!((record.body_crc(), record.bytes().len()), (943070764, 151));
    assert_eq!(record.id().to_string(), "C0A8E817000051AF000000000007859C");
    assert_eq!("C0A8E817000051AF000000000007859C".parse(), Ok(record.id()));
}
