//! Apache's YAML files.

use std::io;
use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::credentials::{Credentials, Secret};
use crate::files::read_text;

/// A file with nothing but comments gives the default. An error says where the trouble is, but not
/// what stands there, since that may be a secret.
pub(super) fn parse<T: DeserializeOwned + Default>(path: &Path, text: &str) -> io::Result<T> {
    let parsed: Result<Option<T>, _> = serde_norway::from_str(text);
    parsed.map(Option::unwrap_or_default).map_err(|error| {
        let text = format!("{}: {}", path.display(), without_values(&error.to_string()));
        io::Error::new(io::ErrorKind::InvalidData, text)
    })
}

/// The library quotes a value that has the wrong type.
fn without_values(message: &str) -> String {
    match (message.find("invalid type: "), message.rfind(", expected ")) {
        (Some(start), Some(end)) if start < end => {
            format!("{}{}", &message[..start], &message[end + ", ".len()..])
        }
        _ => message.into(),
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ToolsFile {
    access_key: Option<String>,
    secret_key: Option<String>,
}

/// Returns none if the file lacks the key or the secret, as Apache's tools allow.
pub fn read_tools_file(path: &Path) -> io::Result<Option<Credentials>> {
    let file: ToolsFile = parse(path, &read_text(path)?)?;
    let both = file.access_key.zip(file.secret_key);
    Ok(both.map(|(key, secret)| Credentials::new(&key, Secret::new(&secret))))
}
