//! Defaults that come from the environment, read as the original's scripts and JVM read them.

use std::env;
use std::path::{Path, PathBuf};

use super::diagnostic::Diagnostic;
use super::file::Line;
use crate::time_zone;

/// The variables whose options reach the JVM. A later one overrides an earlier one.
const OPTION_VARIABLES: [&str; 5] = [
    "JAVA_TOOL_OPTIONS",
    "JDK_JAVA_OPTIONS",
    "JAVA_OPT",
    "JAVA_OPT_EXT",
    "_JAVA_OPTIONS",
];
/// The properties that configure some version's servers start like this.
const SERVER_PREFIXES: [&str; 2] = ["rocketmq.", "com.rocketmq."];
const UNDERSTOOD_PROPERTIES: [&str; 7] = [
    "rocketmq.acl.plain.file",
    "rocketmq.broker.diskSpaceCleanForciblyRatio",
    "rocketmq.broker.diskSpaceWarningLevelRatio",
    "rocketmq.home.dir",
    "rocketmq.namesrv.addr",
    "rocketmq.namesrv.domain",
    "rocketmq.namesrv.domain.subgroup",
];

/// The name and the value of each `-D` option in these variables, in order.
fn properties_in(variables: &[&str]) -> Vec<(String, String)> {
    let mut properties = Vec::new();
    for options in variables.iter().filter_map(|name| env::var(name).ok()) {
        for option in options.split_whitespace() {
            if let Some((name, value)) = option
                .strip_prefix("-D")
                .and_then(|rest| rest.split_once('='))
            {
                properties.push((name.into(), value.into()));
            }
        }
    }
    properties
}

fn last_value(variables: &[&str], name: &str) -> Option<String> {
    let (_, value) = properties_in(variables)
        .into_iter()
        .rfind(|(found, _)| found == name)?;
    Some(value)
}

/// The value of a `-D` option that the JVM would have been given.
pub fn java_property(name: &str) -> Option<String> {
    last_value(&OPTION_VARIABLES, name)
}

/// The `-D` options that the JVM would have been given, as if they were words of the command line.
pub fn java_properties() -> Vec<Line> {
    let properties = properties_in(&OPTION_VARIABLES).into_iter().enumerate();
    let line = |(number, (key, value)): (usize, (String, String))| Line {
        number,
        is_argument: true,
        key,
        java_value: Some(value.clone()),
        value,
    };
    properties.map(line).collect()
}

/// The folder that holds `conf/`. Without `ROCKETMQ_HOME`, that is the working directory.
pub fn rocketmq_home() -> PathBuf {
    let home = java_property("rocketmq.home.dir").or_else(|| env::var("ROCKETMQ_HOME").ok());
    home.unwrap_or_default().into()
}

/// Returns warnings about what has no effect here.
pub fn check_environment() -> Vec<Diagnostic> {
    let mut warnings = Vec::from_iter(time_zone::problem());
    for (name, _) in properties_in(&OPTION_VARIABLES) {
        let is_for_servers = SERVER_PREFIXES
            .iter()
            .any(|prefix| name.starts_with(prefix));
        if is_for_servers && !UNDERSTOOD_PROPERTIES.contains(&&*name) {
            warnings.push(Diagnostic::new(
                &format!("-D{name}"),
                "this option has no effect here",
            ));
        }
    }
    if env::var_os("ROCKETMQ_ZONE").is_some() {
        warnings.push(Diagnostic::new(
            "ROCKETMQ_ZONE",
            "routes are not split by zone here",
        ));
    }
    warnings
}

fn home_by(variables: &[&str]) -> PathBuf {
    let home = last_value(variables, "user.home").map(PathBuf::from);
    home.or_else(env::home_dir).unwrap_or_else(|| ".".into())
}

/// `path` under the home directory.
pub fn in_home(path: &str) -> String {
    home_by(&OPTION_VARIABLES)
        .join(path)
        .to_string_lossy()
        .into_owned()
}

/// The home directory by `JAVA_OPT` alone. The first release kept its data there, and tools, which
/// are not given a server's other variables, look for pid files there.
pub fn home_by_java_opt() -> PathBuf {
    home_by(&["JAVA_OPT"])
}

/// Where the first release had this default path, if that is another place.
pub fn first_releases_place(default: &Path) -> Option<PathBuf> {
    let in_home = default.strip_prefix(home_by(&OPTION_VARIABLES)).ok()?;
    let former = home_by_java_opt().join(in_home);
    (former != default).then_some(former)
}

/// The warning that `key` goes on using the place that the first release had.
pub fn stays_in_place(key: &str, former: &Path, by_options: &Path) -> Diagnostic {
    let text = format!(
        "-Duser.home means {}, but Retrorocket already has data in {}, which stays in use. Set \
         this key to either, and move the data if need be",
        by_options.display(),
        former.display()
    );
    Diagnostic::new(key, text)
}

/// The original's log folder when a launcher from `bin/` started the server, and otherwise none.
pub fn default_log_directory() -> String {
    match env::var_os("RETROROCKET_LAUNCHER") {
        Some(_) => in_home("logs/rocketmqlogs"),
        None => String::new(),
    }
}
