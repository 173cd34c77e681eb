//! The accounts in effect: those of the files, and over them the changes made by command.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use foldhash::HashMap;

use super::account::Account;
use super::address_pattern::AddressPattern;
use super::files::Defined;

/// The changes made by command.
#[derive(Clone, Default)]
pub struct Overrides {
    /// None stands for an account that is deleted, whatever the files say.
    pub accounts: BTreeMap<String, Option<Arc<Account>>>,
    pub white_list: Option<Vec<String>>,
}

pub fn check_white_list(patterns: &[String]) -> Result<(), String> {
    for pattern in patterns {
        AddressPattern::parse(pattern)?;
    }
    Ok(())
}

pub(super) struct Directory {
    pub(super) accounts: HashMap<String, Arc<Account>>,
    pub(super) white_list: Vec<String>,
    white_patterns: Vec<AddressPattern>,
}

impl Directory {
    pub(super) fn new(defined: &Defined, overrides: &Overrides) -> Self {
        let mut accounts = HashMap::from_iter(defined.accounts.clone());
        for (key, account) in &overrides.accounts {
            match account {
                Some(account) => accounts.insert(key.clone(), account.clone()),
                None => accounts.remove(key),
            };
        }
        let white_list = overrides.white_list.as_ref().unwrap_or(&defined.white_list);
        let patterns = white_list.iter().map(|text| AddressPattern::parse(text));
        Self {
            accounts,
            white_patterns: patterns.flatten().collect(),
            white_list: white_list.clone(),
        }
    }

    #[inline]
    pub(super) fn is_white(&self, address: IpAddr) -> bool {
        let mut patterns = self.white_patterns.iter();
        patterns.any(|pattern| pattern.matches(address))
    }
}

/// What the files say in vain, a sentence each.
pub(super) fn shadowed(defined: &Defined, overrides: &Overrides) -> Vec<String> {
    let mut sentences = Vec::new();
    for (key, account) in &overrides.accounts {
        let Some(in_file) = defined.accounts.get(key) else {
            continue;
        };
        if account.as_ref().map(|account| &account.definition) != Some(&in_file.definition) {
            sentences.push(format!(
                "the account {key} was changed or deleted by command, so its file has no effect; \
                 `mqadmin deleteAclConfig -a {key} --useFile` undoes that"
            ));
        }
    }
    if let Some(white_list) = &overrides.white_list
        && !defined.white_list.is_empty()
        && *white_list != defined.white_list
    {
        sentences.push(
            "the global white list was set by command, so the files' has no effect; `mqadmin \
             updateGlobalWhiteAddr --useFile` undoes that"
                .into(),
        );
    }
    sentences
}
