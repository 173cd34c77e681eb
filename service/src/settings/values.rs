//! The types that settings have.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use crate::credentials::Secret;

pub trait SettingValue: Sized {
    /// The error completes the sentence "this value is not ...".
    fn parse(text: &str) -> Result<Self, String>;
    fn show(&self) -> String;
}

macro_rules! parsed_by_std {
    ($($type:ty: $expected:literal;)*) => {$(
        impl SettingValue for $type {
            fn parse(text: &str) -> Result<Self, String> {
                text.parse().map_err(|_| $expected.into())
            }

            fn show(&self) -> String {
                self.to_string()
            }
        }
    )*};
}

parsed_by_std! {
    u16: "a port number";
    u32: "a whole number from 0 to 4294967295";
    i64: "a whole number";
    IpAddr: "an IP address";
    String: "text";
}

impl SettingValue for bool {
    fn parse(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Ok(true),
            "false" | "no" | "off" | "0" => Ok(false),
            _ => Err("true or false".into()),
        }
    }

    fn show(&self) -> String {
        self.to_string()
    }
}

/// A duration is written in milliseconds.
impl SettingValue for Duration {
    fn parse(text: &str) -> Result<Self, String> {
        let millis = u32::parse(text).map_err(|_| "a whole number of milliseconds")?;
        Ok(Duration::from_millis(millis.into()))
    }

    fn show(&self) -> String {
        self.as_millis().to_string()
    }
}

impl SettingValue for PathBuf {
    fn parse(text: &str) -> Result<Self, String> {
        if text.is_empty() || text.contains(char::is_control) {
            return Err("a path (a backslash starts an escape; write / or \\\\)".into());
        }
        Ok(text.into())
    }

    fn show(&self) -> String {
        self.to_string_lossy().into_owned()
    }
}

impl SettingValue for Secret {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(Self::new(text))
    }

    fn show(&self) -> String {
        Self::HIDDEN.into()
    }
}

/// An empty value means unset.
impl<T: SettingValue> SettingValue for Option<T> {
    fn parse(text: &str) -> Result<Self, String> {
        (!text.is_empty()).then(|| T::parse(text)).transpose()
    }

    fn show(&self) -> String {
        self.as_ref().map(T::show).unwrap_or_default()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounded<const MIN: u32, const MAX: u32>(pub u32);

impl<const MIN: u32, const MAX: u32> SettingValue for Bounded<MIN, MAX> {
    fn parse(text: &str) -> Result<Self, String> {
        let value = text
            .parse()
            .ok()
            .filter(|value| (MIN..=MAX).contains(value));
        value
            .map(Self)
            .ok_or_else(|| format!("a whole number from {MIN} to {MAX}"))
    }

    fn show(&self) -> String {
        self.0.to_string()
    }
}

/// An IPv4 address or a host name. Peers split `host:port` at the colon, so IPv6 cannot work.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host(pub String);

impl SettingValue for Host {
    fn parse(text: &str) -> Result<Self, String> {
        let is_name = text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
            && text.contains(|letter: char| letter.is_ascii_alphabetic());
        let valid = is_name || text.parse::<std::net::Ipv4Addr>().is_ok();
        valid
            .then(|| Self(text.into()))
            .ok_or_else(|| "an IPv4 address or a host name".into())
    }

    fn show(&self) -> String {
        self.0.clone()
    }
}

fn is_host_and_port(address: &str) -> bool {
    let parts = address.split_once(':');
    parts.is_some_and(|(host, port)| Host::parse(host).is_ok() && port.parse::<u16>().is_ok())
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address(pub String);

impl SettingValue for Address {
    fn parse(text: &str) -> Result<Self, String> {
        is_host_and_port(text)
            .then(|| Self(text.into()))
            .ok_or_else(|| "an address like 192.0.2.10:10911".into())
    }

    fn show(&self) -> String {
        self.0.clone()
    }
}

/// Each address is written `host:port`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NameServers(pub Vec<String>);

impl SettingValue for NameServers {
    fn parse(text: &str) -> Result<Self, String> {
        let mut addresses = Vec::new();
        for address in text
            .split(';')
            .map(str::trim)
            .filter(|address| !address.is_empty())
        {
            if !is_host_and_port(address) {
                return Err("a list like 127.0.0.1:9876;192.168.0.1:9876".into());
            }
            addresses.push(address.into());
        }
        Ok(Self(addresses))
    }

    fn show(&self) -> String {
        self.0.join(";")
    }
}

/// Declares enums that are set by name, in any case.
#[macro_export]
macro_rules! choices {
    ($($name:ident { $($variant:ident = $text:literal),* })*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name {
            $($variant),*
        }

        impl $crate::settings::SettingValue for $name {
            fn parse(text: &str) -> Result<Self, String> {
                match text.to_ascii_uppercase().as_str() {
                    $($text => Ok(Self::$variant),)*
                    _ => Err(format!("one of {}", [$($text),*].join(", "))),
                }
            }

            fn show(&self) -> String {
                match self {
                    $(Self::$variant => $text.into()),*
                }
            }
        }
    )*};
}

choices! {
    LogLevel { Error = "ERROR", Warn = "WARN", Info = "INFO", Debug = "DEBUG" }
    LogFormat { Text = "TEXT", Json = "JSON" }
}
