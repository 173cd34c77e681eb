//! Server settings, each declared once. Parsing, printing, changes at run time and the manual's
//! table all follow from that declaration.

mod declaration;
mod diagnostic;
mod environment;
pub mod file;
mod values;

pub use declaration::{Declaration, Flags, Settings};
pub use diagnostic::{Diagnostic, Problem};
pub use environment::{
    check_environment, default_log_directory, first_releases_place, home_by_java_opt, in_home,
    java_properties, java_property, rocketmq_home, stays_in_place,
};
pub use values::{Address, Bounded, Host, LogFormat, LogLevel, NameServers, SettingValue};
