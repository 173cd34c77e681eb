//! Plain HTTP requests, with any headers.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::wait::PATIENCE;

pub const OK: u16 = 200;
pub const SEE_OTHER: u16 = 303;
pub const UNAUTHORIZED: u16 = 401;
pub const FORBIDDEN: u16 = 403;
pub const NOT_FOUND: u16 = 404;
pub const SERVICE_UNAVAILABLE: u16 = 503;

pub struct Response {
    pub status: u16,
    pub body: String,
}

pub fn get(address: &str, path: &str) -> Response {
    get_with(address, path, &[])
}

pub fn get_with(address: &str, path: &str, headers: &[&str]) -> Response {
    exchange("GET", address, path, headers, "")
}

pub fn post(address: &str, path: &str, headers: &[&str], form: &str) -> Response {
    exchange("POST", address, path, headers, form)
}

/// The `Host` header is `address`, unless `headers` has one.
fn exchange(method: &str, address: &str, path: &str, headers: &[&str], form: &str) -> Response {
    let mut request = format!("{method} {path} HTTP/1.1\r\n");
    for header in headers {
        request += &format!("{header}\r\n");
    }
    if !headers.iter().any(|header| header.starts_with("Host:")) {
        request += &format!("Host: {address}\r\n");
    }
    request += "Content-Type: application/x-www-form-urlencoded\r\n";
    request += &format!("Content-Length: {}\r\n\r\n{form}", form.len());

    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();

    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    let status = head.split(' ').nth(1).unwrap();
    Response {
        status: status.parse().unwrap(),
        body: body.into(),
    }
}
