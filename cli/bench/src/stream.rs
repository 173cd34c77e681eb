//! A socket that does not block, with or without TLS, and with no runtime behind it.

use std::io::{self, ErrorKind, Read, Write};

use mio::net::TcpStream;
use retrorocket_remoting::net::{Network, server_name};
use rustls::{ClientConnection, StreamOwned};

pub(crate) enum Stream {
    Plain(TcpStream),
    Tls(Box<StreamOwned<ClientConnection, TcpStream>>),
}

impl Stream {
    /// This blocks until the connection is ready for requests.
    pub(crate) async fn connect(network: &Network, address: &str) -> io::Result<Self> {
        let mut tcp = std::net::TcpStream::connect(address)?;
        let mut tls = None;
        if let Some(connector) = network.connector() {
            let begun = ClientConnection::new(connector.current().await?, server_name(address)?);
            let connection = tls.insert(begun.map_err(io::Error::other)?);
            connection.complete_io(&mut tcp)?;
        }
        tcp.set_nonblocking(true)?;
        let tcp = TcpStream::from_std(tcp);
        Ok(match tls {
            Some(connection) => Self::Tls(StreamOwned::new(connection, tcp).into()),
            None => Self::Plain(tcp),
        })
    }

    pub(crate) fn tcp(&mut self) -> &mut TcpStream {
        match self {
            Self::Plain(tcp) => tcp,
            Self::Tls(tls) => &mut tls.sock,
        }
    }

    /// A read that leaves room in `buffer` has emptied the socket.
    #[inline]
    pub(crate) fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let tls = match self {
            Self::Plain(tcp) => return tcp.read(buffer),
            Self::Tls(tls) => tls,
        };
        let mut filled = 0;
        while filled < buffer.len() {
            match tls.conn.reader().read(&mut buffer[filled..]) {
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    match tls.conn.read_tls(&mut tls.sock) {
                        Err(_) if filled > 0 => break,
                        read => read?,
                    };
                    tls.conn.process_new_packets().map_err(io::Error::other)?;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(filled)
    }

    #[inline]
    pub(crate) fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Plain(tcp) => tcp.write(bytes),
            Self::Tls(tls) => {
                while tls.conn.wants_write() {
                    tls.conn.write_tls(&mut tls.sock)?;
                }
                tls.conn.writer().write(bytes)
            }
        }
    }

    /// Hands the socket as much as it takes of what TLS still holds.
    #[inline]
    pub(crate) fn flush(&mut self) -> io::Result<()> {
        match self {
            Self::Plain(_) => Ok(()),
            Self::Tls(_) => match self.write(&[]) {
                Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error),
                _ => Ok(()),
            },
        }
    }
}
