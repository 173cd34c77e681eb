//! The changes to accounts that were made by command. They win over the files.
//!
//! An account is sealed with the cluster's secret, so neither this table's file nor its pages show
//! what its own secret is.

use std::collections::BTreeMap;
use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use retrorocket_service::accounts::{Account, Definition, Gate, Overrides, check_white_list};
use retrorocket_service::cluster_secret::ClusterSecret;
use retrorocket_service::files::{at_path, load_json, unless_missing, with_suffix};
use retrorocket_store::Config;
use serde::{Deserialize, Serialize};

use crate::settings::BrokerSettings;
use crate::table::{Cursor, Page, PageLimits, Promotion, Table, Timing, Tracked};

/// No account has this key, since it is too short.
const WHITE_LIST_KEY: &str = "";
const MAX_ENTRIES: usize = 10_000;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Entry {
    /// An account's definition.
    Sealed(String),
    /// The account is gone, although a file defines it.
    Deleted,
    WhiteList(Vec<String>),
}

#[derive(Debug, thiserror::Error)]
pub enum AccountError {
    #[error("this broker has no accounts, since aclEnable is false")]
    Disabled,
    #[error("{0}")]
    Invalid(String),
    #[error("there is no account {0}")]
    Unknown(String),
    #[error("commands may change {MAX_ENTRIES} accounts at most")]
    TooMany,
    #[error(transparent)]
    Io(#[from] io::Error),
}

struct State {
    entries: Tracked<String, Entry>,
    /// What the file holds.
    saved: Cursor,
    /// A broker without `clusterSecretFile` seals with a secret that it keeps in its store.
    own_secret: Option<ClusterSecret>,
    /// The accounts that no secret here opens. They count as deleted.
    unreadable: Vec<String>,
}

pub struct Accounts {
    config: Config,
    gate: Option<Arc<Gate>>,
    cluster_secret: Option<ClusterSecret>,
    state: Mutex<State>,
}

fn path(config: &Config) -> PathBuf {
    config.side_path("accounts.json")
}

fn own_secret_path(config: &Config) -> PathBuf {
    config.side_path("accounts.secret")
}

impl Accounts {
    pub(crate) fn read_file(config: &Config) -> io::Result<BTreeMap<String, Entry>> {
        Ok(load_json(&path(config))?.unwrap_or_default())
    }

    pub(crate) fn load(config: &Config, settings: &BrokerSettings) -> io::Result<Self> {
        let mut entries = Tracked::default();
        for (key, entry) in Self::read_file(config)? {
            entries.load(key, entry);
        }
        let gate = settings.gate_options().map(Gate::open).transpose()?;
        let table = Self {
            config: config.clone(),
            gate: gate.map(Arc::new),
            cluster_secret: settings.cluster_secret()?,
            state: Mutex::new(State {
                saved: entries.cursor(),
                entries,
                own_secret: unless_missing(ClusterSecret::read(&own_secret_path(config)))?,
                unreadable: Vec::new(),
            }),
        };
        table.enforce(&mut table.state.lock());
        Ok(table)
    }

    /// There is none while accounts are off.
    #[inline]
    pub fn gate(&self) -> Option<&Arc<Gate>> {
        self.gate.as_ref()
    }

    pub fn enabled_gate(&self) -> Result<&Gate, AccountError> {
        self.gate.as_deref().ok_or(AccountError::Disabled)
    }

    /// Creates or changes an account. Returns warnings about it.
    pub fn put(&self, change: Definition) -> Result<Vec<String>, AccountError> {
        let gate = self.enabled_gate()?;
        let mut state = self.state.lock();
        let old = gate.account(change.access_key.as_deref().unwrap_or_default());
        let old = old.map(|account| account.definition.clone());
        let mut warnings = Vec::new();
        let account = Account::new(old.unwrap_or_default().changed_by(change), &mut warnings);
        let account = account.map_err(AccountError::Invalid)?;
        let plain = serde_json::to_vec(&account.definition).map_err(io::Error::from)?;
        let sealed = self.sealer(&mut state)?.seal(account.key(), plain)?;
        self.set(&mut state, account.key(), Some(Entry::Sealed(sealed)))?;
        Ok(warnings)
    }

    pub fn delete(&self, key: &str) -> Result<(), AccountError> {
        let gate = self.enabled_gate()?;
        let mut state = self.state.lock();
        let is_known = state.entries.get(key).is_some() || gate.is_in_files(key);
        if !is_known || key == WHITE_LIST_KEY {
            return Err(AccountError::Unknown(key.into()));
        }
        let entry = gate.is_in_files(key).then_some(Entry::Deleted);
        self.set(&mut state, key, entry)
    }

    /// Lets the files decide on an account again.
    pub fn revert(&self, key: &str) -> Result<(), AccountError> {
        if !self.enabled_gate()?.is_in_files(key) {
            let text = format!("no file of this broker defines the account {key}");
            return Err(AccountError::Invalid(text));
        }
        self.set(&mut self.state.lock(), key, None)
    }

    /// With none, the files' list counts again.
    pub fn set_white_list(&self, patterns: Option<Vec<String>>) -> Result<(), AccountError> {
        self.enabled_gate()?;
        check_white_list(patterns.as_deref().unwrap_or_default()).map_err(AccountError::Invalid)?;
        let entry = patterns.map(Entry::WhiteList);
        self.set(&mut self.state.lock(), WHITE_LIST_KEY, entry)
    }

    /// The entries, for another broker name of the cluster.
    pub fn export(&self) -> io::Result<Vec<u8>> {
        let state = self.state.lock();
        Ok(serde_json::to_vec(&BTreeMap::from_iter(
            state.entries.iter(),
        ))?)
    }

    /// Adds the exported entries that this broker lacks, and returns their keys.
    pub fn import(&self, exported: &[u8]) -> Result<Vec<String>, AccountError> {
        self.enabled_gate()?;
        let mut entries: BTreeMap<String, Entry> =
            serde_json::from_slice(exported).map_err(io::Error::from)?;
        let mut state = self.state.lock();
        entries.retain(|key, _| state.entries.get(key).is_none());
        if state.entries.len() + entries.len() > MAX_ENTRIES {
            return Err(AccountError::TooMany);
        }
        for (key, entry) in &entries {
            if matches!(entry, Entry::Sealed(sealed) if self.open(&state, key, sealed).is_none()) {
                let text = format!("the account {key} needs the same clusterSecretFile on both");
                return Err(AccountError::Invalid(text));
            }
        }
        let keys = entries.keys().cloned().collect();
        for (key, entry) in entries {
            state.entries.insert(key, entry);
        }
        self.enforce(&mut state);
        self.save_state(&mut state)?;
        Ok(keys)
    }

    pub(crate) fn findings(&self) -> Vec<String> {
        let mut findings = self.gate().map(|gate| gate.findings()).unwrap_or_default();
        let unreadable = self.state.lock().unreadable.join(", ");
        if !unreadable.is_empty() {
            findings.push(format!(
                "these accounts are refused, since they were sealed with a secret that is not in \
                 clusterSecretFile: {unreadable}"
            ));
        }
        findings
    }

    /// If the save fails, the old entry stays.
    fn set(&self, state: &mut State, key: &str, entry: Option<Entry>) -> Result<(), AccountError> {
        if state.entries.len() >= MAX_ENTRIES && state.entries.get(key).is_none() {
            return Err(AccountError::TooMany);
        }
        let old = state.set(key, entry);
        if let Err(error) = self.save_state(state) {
            state.set(key, old);
            return Err(error.into());
        }
        self.enforce(state);
        Ok(())
    }

    fn sealer(&self, state: &mut State) -> io::Result<ClusterSecret> {
        if let Some(secret) = self.cluster_secret.as_ref().or(state.own_secret.as_ref()) {
            return Ok(secret.clone());
        }
        let secret = ClusterSecret::random()?;
        let path = own_secret_path(&self.config);
        let unfinished = with_suffix(&path, ".tmp");
        let write = || {
            let mut options = OpenOptions::new();
            options.write(true).create(true).truncate(true).mode(0o600);
            let mut file = options.open(&unfinished)?;
            file.write_all(secret.current().reveal().as_bytes())?;
            file.sync_all()?;
            // The save of the table, which follows, syncs the folder.
            std::fs::rename(&unfinished, &path)
        };
        write().map_err(at_path(&path))?;
        Ok(state.own_secret.insert(secret).clone())
    }

    fn open(&self, state: &State, key: &str, sealed: &str) -> Option<Vec<u8>> {
        let mut secrets = self.cluster_secret.iter().chain(&state.own_secret);
        secrets.find_map(|secret| secret.open(key, sealed))
    }

    fn enforce(&self, state: &mut State) {
        let Some(gate) = &self.gate else {
            return;
        };
        let mut overrides = Overrides::default();
        let mut unreadable = Vec::new();
        for (key, entry) in state.entries.iter() {
            match entry {
                Entry::WhiteList(patterns) => overrides.white_list = Some(patterns.clone()),
                Entry::Deleted => _ = overrides.accounts.insert(key.clone(), None),
                Entry::Sealed(sealed) => {
                    let account = self.open(state, key, sealed).and_then(read_account);
                    if account.is_none() {
                        unreadable.push(key.clone());
                    }
                    overrides.accounts.insert(key.clone(), account);
                }
            }
        }
        state.unreadable = unreadable;
        gate.set_overrides(overrides);
    }

    fn save_state(&self, state: &mut State) -> io::Result<()> {
        let cursor = state.entries.cursor();
        if cursor != state.saved {
            let entries: BTreeMap<&String, &Entry> = state.entries.iter().collect();
            self.config.disk.save_json(&path(&self.config), &entries)?;
            state.saved = cursor;
        }
        Ok(())
    }
}

fn read_account(plain: Vec<u8>) -> Option<Arc<Account>> {
    let definition = serde_json::from_slice(&plain).ok()?;
    Account::new(definition, &mut Vec::new()).ok().map(Arc::new)
}

impl State {
    /// Returns the entry that the key had.
    fn set(&mut self, key: &str, entry: Option<Entry>) -> Option<Entry> {
        match entry {
            Some(entry) => self.entries.insert(key.into(), entry),
            None => self.entries.remove(key),
        }
    }
}

impl Table for Accounts {
    fn name(&self) -> &'static str {
        "accounts"
    }

    fn timing(&self) -> Timing {
        Timing::WithLog
    }

    fn cursor(&self) -> Cursor {
        self.state.lock().entries.cursor()
    }

    fn changes_since(&self, cursor: Cursor, limits: PageLimits) -> Page {
        self.state.lock().entries.changes_since(cursor, limits)
    }

    fn apply(&self, page: &Page) -> io::Result<()> {
        let mut state = self.state.lock();
        state.entries.apply(page)?;
        self.enforce(&mut state);
        self.save_state(&mut state)
    }

    fn save(&self) -> io::Result<()> {
        self.save_state(&mut self.state.lock())
    }

    /// Seals everything with the cluster's current secret, so that an earlier one can be given up.
    fn on_promotion(&self, _: Promotion) -> io::Result<()> {
        let Some(secret) = &self.cluster_secret else {
            return Ok(());
        };
        let mut state = self.state.lock();
        let mut resealed = Vec::new();
        for (key, entry) in state.entries.iter() {
            if let Entry::Sealed(sealed) = entry
                && !secret.is_sealed_with_current(key, sealed)
                && let Some(plain) = self.open(&state, key, sealed)
            {
                resealed.push((key.clone(), secret.seal(key, plain)?));
            }
        }
        for (key, sealed) in resealed {
            state.entries.insert(key, Entry::Sealed(sealed));
        }
        self.save_state(&mut state)
    }
}
