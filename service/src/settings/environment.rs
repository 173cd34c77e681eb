//! Defaults that come from the environment, read as the original's scripts and JVM read them.

use std::env;
use std::path::PathBuf;

/// The value of a `-D` option in `JAVA_OPT`, which is how the original's scripts take system
/// properties. The last one wins.
pub fn java_property(name: &str) -> Option<String> {
    let options = env::var("JAVA_OPT").ok()?;
    let prefix = format!("-D{name}=");
    let mut values = options
        .split_whitespace()
        .filter_map(|option| option.strip_prefix(&prefix));
    values.next_back().map(String::from)
}

/// `path` under the home directory.
pub fn in_home(path: &str) -> String {
    let home = java_property("user.home")
        .map(PathBuf::from)
        .or_else(env::home_dir);
    let home = home.unwrap_or_else(|| ".".into());
    home.join(path).to_string_lossy().into_owned()
}

/// The original's log folder when a launcher from `bin/` started the server, and otherwise none.
pub fn default_log_directory() -> String {
    match env::var_os("RETROROCKET_LAUNCHER") {
        Some(_) => in_home("logs/rocketmqlogs"),
        None => String::new(),
    }
}
