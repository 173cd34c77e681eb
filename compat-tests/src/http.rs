//! Plain HTTP requests, with any headers.

use std::io::{Read, Write};
use std::net::TcpStream;

/// The status, and all that follows the status line. With a form it is a POST. `headers` may name another host.
pub fn http(address: &str, path: &str, headers: &[&str], form: Option<&str>) -> (u16, String) {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(crate::PATIENCE)).unwrap();
    let (method, body) = (
        if form.is_some() { "POST" } else { "GET" },
        form.unwrap_or_default(),
    );
    let host = headers
        .iter()
        .all(|header| !header.starts_with("Host:"))
        .then(|| format!("Host: {address}"));
    let headers: String = headers
        .iter()
        .copied()
        .chain(host.as_deref())
        .map(|header| format!("{header}\r\n"))
        .collect();
    let content = format!(
        "Content-Type: application/x-www-form-urlencoded\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    stream
        .write_all(format!("{method} {path} HTTP/1.1\r\n{headers}{content}").as_bytes())
        .unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    (
        response[9..12].parse().unwrap(),
        response.split_once("\r\n").unwrap().1.into(),
    )
}
