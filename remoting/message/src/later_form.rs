//! The records and ids that only Apache's brokers write: with IPv6 hosts, or a topic's length in
//! two bytes. The client reads them, and our broker never stores one.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use crate::flags::RecordFlags;
use crate::ids::LogOffset;
use crate::message_id::{MessageId, MessageIdError};
use crate::record::{LONG_TOPIC_MAGIC, MAGIC};

const IPV6_ID_DIGITS: usize = 56;
const PORT_BYTES: usize = 4;

/// A record in the form of 3.2.6, in which an IPv6 host has become 0.0.0.0.
pub struct Converted {
    pub bytes: Vec<u8>,
    /// How long it was before.
    pub read_bytes: usize,
    /// The message's id, if its broker has an IPv6 address.
    pub ipv6_id: Option<String>,
}

fn take<'a, const N: usize>(input: &mut &'a [u8]) -> Option<&'a [u8; N]> {
    input.split_off(..N)?.try_into().ok()
}

/// Moves a host to `out` in its IPv4 form, and returns it as it was.
fn move_host<'a>(input: &mut &'a [u8], is_ipv6: bool, out: &mut Vec<u8>) -> Option<&'a [u8]> {
    let address_bytes = if is_ipv6 { 16 } else { 4 };
    let host = input.split_off(..address_bytes + PORT_BYTES)?;
    let (address, port) = host.split_at(address_bytes);
    match <[u8; 16]>::try_from(address) {
        Ok(long) => {
            let mapped = Ipv6Addr::from(long).to_ipv4_mapped();
            out.extend(mapped.unwrap_or(Ipv4Addr::UNSPECIFIED).octets());
        }
        Err(_) => out.extend(address),
    }
    out.extend(port);
    Some(host)
}

/// Converts the record that `input` starts with. Returns none if it is cut short, or its topic is
/// longer than any broker allows.
pub fn convert(input: &[u8]) -> Option<Converted> {
    let read_bytes = u32::from_be_bytes(*input.first_chunk()?) as usize;
    let rest = &mut input.get(4..read_bytes)?;
    let mut out = vec![0; 4];
    let has_long_topic = u32::from_be_bytes(*take(rest)?) == LONG_TOPIC_MAGIC;
    out.extend(MAGIC.to_be_bytes());
    let checksum_queue_flag_and_offset = take::<20>(rest)?;
    out.extend(checksum_queue_flag_and_offset);
    let log_offset = take::<8>(rest)?;
    out.extend(log_offset);
    let flags = RecordFlags::from_bits_retain(i32::from_be_bytes(*take(rest)?));
    out.extend(
        flags
            .difference(RecordFlags::IPV6_HOSTS)
            .bits()
            .to_be_bytes(),
    );

    let born_time = take::<8>(rest)?;
    out.extend(born_time);
    move_host(rest, flags.contains(RecordFlags::IPV6_BORN_HOST), &mut out)?;
    let store_time = take::<8>(rest)?;
    out.extend(store_time);
    let is_broker_ipv6 = flags.contains(RecordFlags::IPV6_STORE_HOST);
    let store_host = move_host(rest, is_broker_ipv6, &mut out)?;
    let retries_and_prepared_offset = take::<12>(rest)?;
    out.extend(retries_and_prepared_offset);

    let body_length = take::<4>(rest)?;
    out.extend(body_length);
    out.extend(rest.split_off(..u32::from_be_bytes(*body_length) as usize)?);
    if has_long_topic && *rest.split_off_first()? != 0 {
        return None;
    }
    out.extend(*rest);
    let length = out.len() as u32;
    out[..4].copy_from_slice(&length.to_be_bytes());

    let id_bytes = store_host.iter().chain(log_offset);
    Some(Converted {
        bytes: out,
        read_bytes,
        ipv6_id: is_broker_ipv6.then(|| id_bytes.map(|byte| format!("{byte:02X}")).collect()),
    })
}

/// The broker and the log offset in an id of either length.
pub fn split_id(text: &str) -> Result<(SocketAddr, LogOffset), MessageIdError> {
    if let Some(parts) = split_ipv6_id(text) {
        return Ok(parts);
    }
    let id: MessageId = text.parse()?;
    Ok((id.host.into(), id.log_offset))
}

fn split_ipv6_id(text: &str) -> Option<(SocketAddr, LogOffset)> {
    if text.len() != IPV6_ID_DIGITS {
        return None;
    }
    let address = u128::from_str_radix(text.get(..32)?, 16).ok()?;
    let port = u16::from_str_radix(text.get(32..40)?, 16).ok()?;
    let log_offset = u64::from_str_radix(text.get(40..)?, 16).ok()?;
    Some((
        (Ipv6Addr::from(address), port).into(),
        LogOffset::new(log_offset),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Record;

    /// The body `hi` in the topic `T`, with the magic number, flags, hosts and topic of a later form.
    fn record(magic: u32, sys_flag: u8, hosts: [&[u8]; 2], topic: &[u8]) -> Vec<u8> {
        let parts: [&[u8]; 12] = [
            &magic.to_be_bytes(),
            &[0; 20],
            &7u64.to_be_bytes(),
            &[0, 0, 0, sys_flag],
            &[0; 8],
            hosts[0],
            &[0; 8],
            hosts[1],
            &[0; 12],
            b"\0\0\0\x02hi",
            topic,
            b"\0\x04a\x01b\x02",
        ];
        let bytes = parts.concat();
        [&(bytes.len() as u32 + 4).to_be_bytes()[..], &bytes].concat()
    }

    const IPV4: &[u8] = b"\x7f\0\0\x01\0\0\x2a\x9f";
    const IPV6: &[u8] = b"\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x01\0\0\x2a\x9f";

    #[test]
    fn each_later_form_reads_as_its_message() {
        for later in [
            record(MAGIC, 0x10, [IPV6, IPV4], b"\x01T"),
            record(MAGIC, 0x20, [IPV4, IPV6], b"\x01T"),
            record(LONG_TOPIC_MAGIC, 0, [IPV4, IPV4], b"\0\x01T"),
            record(LONG_TOPIC_MAGIC, 0x30, [IPV6, IPV6], b"\0\x01T"),
        ] {
            let converted = convert(&later).unwrap();
            let record = Record::parse(&converted.bytes).unwrap();
            assert_eq!(
                [record.body, record.topic, record.properties],
                [&b"hi"[..], b"T", b"a\x01b\x02"]
            );
            assert_eq!(converted.read_bytes, later.len());
        }
    }

    #[test]
    fn the_id_of_an_ipv6_broker_leads_back_to_it() {
        let converted = convert(&record(MAGIC, 0x20, [IPV4, IPV6], b"\x01T")).unwrap();
        let parts = split_id(&converted.ipv6_id.unwrap()).unwrap();
        assert_eq!(parts, ("[::1]:10911".parse().unwrap(), LogOffset::new(7)));
    }
}
