//! The PROXY protocol, versions 1 and 2, by which a proxy names its client before the client's
//! first byte.

use std::io;
use std::net::SocketAddr;

use ppp::{v1, v2};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

const MAX_V1_BYTES: usize = 107;
const V2_HEAD_BYTES: usize = 16;
/// The addresses take up to 216 bytes, and a cloud's load balancer adds some notes.
const MAX_V2_BYTES: usize = 4096;

/// Reads the header and nothing beyond it, and returns the client's address.
///
/// There is none for a proxy's own health check, nor for a program on the proxy's host that
/// connects by itself. No frame begins as a header does.
pub(super) async fn read_client(stream: &mut TcpStream) -> io::Result<Option<SocketAddr>> {
    let mut first = [0];
    stream.peek(&mut first).await?;
    let client = match &first {
        b"P" => read_v1(stream).await?,
        b"\r" => read_v2(stream).await?,
        _ => None,
    };
    Ok(client.map(|client| SocketAddr::new(client.ip().to_canonical(), client.port())))
}

async fn read_v1(stream: &mut TcpStream) -> io::Result<Option<SocketAddr>> {
    let mut line = Vec::new();
    while !line.ends_with(b"\n") && line.len() < MAX_V1_BYTES {
        line.push(stream.read_u8().await?);
    }
    let header = v1::Header::try_from(&line[..]).map_err(io::Error::other)?;
    Ok(match header.addresses {
        v1::Addresses::Tcp4(ends) => Some((ends.source_address, ends.source_port).into()),
        v1::Addresses::Tcp6(ends) => Some((ends.source_address, ends.source_port).into()),
        v1::Addresses::Unknown => None,
    })
}

async fn read_v2(stream: &mut TcpStream) -> io::Result<Option<SocketAddr>> {
    let mut head = [0; V2_HEAD_BYTES];
    stream.read_exact(&mut head).await?;
    let [.., high, low] = head;
    let length = V2_HEAD_BYTES + usize::from(u16::from_be_bytes([high, low]));
    if length > MAX_V2_BYTES {
        return Err(io::Error::other(format!(
            "it is {length} bytes long, and the limit is {MAX_V2_BYTES}"
        )));
    }
    let mut bytes = head.to_vec();
    bytes.resize(length, 0);
    stream.read_exact(&mut bytes[V2_HEAD_BYTES..]).await?;

    let header = v2::Header::try_from(&bytes[..]).map_err(io::Error::other)?;
    Ok(match (header.command, header.addresses) {
        (v2::Command::Proxy, v2::Addresses::IPv4(ends)) => {
            Some((ends.source_address, ends.source_port).into())
        }
        (v2::Command::Proxy, v2::Addresses::IPv6(ends)) => {
            Some((ends.source_address, ends.source_port).into())
        }
        _ => None,
    })
}
