//! `plain_acl.yml` and the files below `conf/acl/`.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;
use walkdir::WalkDir;

use super::account::{Account, unknown_key};
use super::definition::Definition;
use super::directory::check_white_list;
use super::yaml;
use crate::files::{folder_of, read_text, unless_missing};
use crate::settings::{java_property, rocketmq_home};

/// Where a server's accounts are defined.
#[derive(Clone, Debug)]
pub struct AccountFiles {
    file: PathBuf,
    folder: PathBuf,
}

/// The text of each file, in the order in which they count.
pub(super) type Texts = Vec<(PathBuf, String)>;

/// What the files define.
#[derive(Default)]
pub(super) struct Defined {
    pub(super) accounts: BTreeMap<String, Arc<Account>>,
    pub(super) white_list: Vec<String>,
    pub(super) warnings: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Content {
    global_white_remote_addresses: Option<Vec<String>>,
    accounts: Option<Vec<Definition>>,
    /// Apache's brokers add this.
    #[serde(rename = "dataVersion")]
    _version: Option<IgnoredAny>,
    #[serde(flatten)]
    unknown_keys: BTreeMap<String, IgnoredAny>,
}

impl AccountFiles {
    /// `file` is the setting `aclFile`. The folder is `acl` beside it.
    pub fn at(file: Option<&Path>) -> Self {
        if let Some(file) = file {
            return Self {
                file: file.into(),
                folder: folder_of(file).join("acl"),
            };
        }
        // Apache appends this option to the home, even if it starts with a slash.
        let named = java_property("rocketmq.acl.plain.file");
        let in_home = named.as_deref().unwrap_or("conf/plain_acl.yml");
        Self {
            file: rocketmq_home().join(in_home.trim_start_matches('/')),
            folder: rocketmq_home().join("conf/acl"),
        }
    }

    pub fn file(&self) -> &Path {
        &self.file
    }

    pub(super) fn read(&self) -> io::Result<Texts> {
        let mut paths = Vec::new();
        if self.folder.is_dir() {
            // Kubernetes keeps a volume's real files in hidden folders, and editors their copies.
            let is_shown =
                |entry: &walkdir::DirEntry| !entry.file_name().as_encoded_bytes().starts_with(b".");
            let walk = WalkDir::new(&self.folder).follow_links(true);
            for entry in walk.sort_by_file_name().into_iter().filter_entry(is_shown) {
                paths.push(entry?.into_path());
            }
            paths.retain(|path| {
                path.extension()
                    .is_some_and(|end| end == "yml" || end == "yaml")
            });
        }
        paths.push(self.file.clone());

        let mut texts = Vec::new();
        for path in paths {
            if let Some(text) = unless_missing(read_text(&path))? {
                texts.push((path, text));
            }
        }
        if texts.is_empty() {
            let path = std::path::absolute(&self.file)?;
            let text = format!("there is no {}; aclFile names another file", path.display());
            return Err(io::Error::other(text));
        }
        Ok(texts)
    }
}

impl Defined {
    pub(super) fn parse(texts: &Texts) -> io::Result<Self> {
        let mut defined = Self::default();
        for (path, text) in texts {
            let in_file = |problem: String| format!("{}: {problem}", path.display());
            let mut warnings = Vec::new();
            let added = defined.add(yaml::parse(path, text)?, &mut warnings);
            added.map_err(|problem| io::Error::other(in_file(problem)))?;
            defined.warnings.extend(warnings.into_iter().map(in_file));
        }
        Ok(defined)
    }

    fn add(&mut self, content: Content, warnings: &mut Vec<String>) -> Result<(), String> {
        warnings.extend(content.unknown_keys.keys().map(|key| unknown_key(key)));
        let white_list = content.global_white_remote_addresses.unwrap_or_default();
        check_white_list(&white_list)?;
        if white_list.iter().any(|pattern| pattern.trim() == "*") {
            warnings.push("the global white list lets everyone do anything".into());
        }
        self.white_list.extend(white_list);
        for definition in content.accounts.unwrap_or_default() {
            let account = Account::new(definition, warnings)?;
            let key = account.key().to_owned();
            if self.accounts.contains_key(&key) {
                warnings.push(format!("account {key}: an earlier definition wins"));
            }
            self.accounts.entry(key).or_insert(account.into());
        }
        Ok(())
    }
}
