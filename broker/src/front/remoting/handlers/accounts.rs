//! Changing and listing accounts, and reporting who has been refused.

use std::collections::BTreeMap;

use retrorocket_core::state::AccountError;
use retrorocket_remoting::bodies::{AccountList, ListedAccount};
use retrorocket_remoting::code;
use retrorocket_remoting::requests::*;
use retrorocket_remoting::typed::Caveat;
use retrorocket_service::accounts::{Account, Definition, Gate};
use retrorocket_service::audit;

use crate::front::remoting::call::Call;
use crate::front::remoting::refused::Refused;

fn gate(call: &Call) -> Result<&Gate, Refused> {
    let gate = call.core.state.accounts.enabled_gate();
    gate.map_err(|error| Refused::new(code::NOT_SUPPORTED, error))
}

/// Splits at the commas that are not between braces.
fn items(list: &str) -> Vec<String> {
    let mut is_in_braces = false;
    let is_separator = |character| {
        is_in_braces = character == '{' || (is_in_braces && character != '}');
        character == ',' && !is_in_braces
    };
    let items = list.split(is_separator).map(str::trim);
    items
        .filter(|item| !item.is_empty())
        .map(From::from)
        .collect()
}

/// Makes a change to one account, and logs it.
fn change<T>(
    call: &Call,
    key: &str,
    failure_code: i32,
    make: impl FnOnce() -> Result<T, AccountError>,
) -> Result<T, Refused> {
    let gate = gate(call)?;
    let old = gate.account(key);
    let outcome = make().map_err(|error| match error {
        AccountError::Unknown(_) => Refused::new(code::QUERY_NOT_FOUND, error),
        _ => Refused::new(failure_code, error),
    })?;
    let new = gate.account(key);
    audit::log_account_change(call.author(), key, old.as_deref(), new.as_deref());
    Ok(outcome)
}

pub(crate) fn put(call: &Call, request: PutAccount) -> Result<Caveat, Refused> {
    let key = &request.access_key;
    // Apache's tools send a list that was not given as an empty one.
    let entries = |list: Option<String>| {
        let list = list.filter(|list| !list.is_empty())?;
        Some(items(&list))
    };
    let definition = Definition {
        access_key: Some(key.clone()),
        secret_key: request.secret_key,
        white_remote_address: request.white_address,
        admin: request.is_admin.map(|is_admin| is_admin.to_string()),
        default_topic_perm: request.default_topic_permission,
        default_group_perm: request.default_group_permission,
        topic_perms: entries(request.topic_permissions),
        group_perms: entries(request.group_permissions),
        ..Definition::default()
    };
    let put = || call.core.state.accounts.put(definition);
    let mut warnings = change(call, key, code::PUT_ACCOUNT_FAILED, put)?;
    if gate(call)?.is_in_files(key) {
        warnings.push(format!(
            "name servers still know {key} as their files define it"
        ));
    }
    for warning in &warnings {
        tracing::warn!("{warning}");
    }
    Ok(Caveat((!warnings.is_empty()).then(|| warnings.join("; "))))
}

pub(crate) fn delete(call: &Call, request: DeleteAccount) -> Result<(), Refused> {
    let key = &request.access_key;
    let accounts = &call.core.state.accounts;
    change(call, key, code::DELETE_ACCOUNT_FAILED, || {
        if request.uses_file == Some(true) {
            accounts.revert(key)
        } else {
            accounts.delete(key)
        }
    })
}

pub(crate) fn put_white_list(call: &Call, request: PutWhiteList) -> Result<(), Refused> {
    let gate = gate(call)?;
    let old = gate.white_list();
    let patterns = (request.uses_file != Some(true)).then(|| items(&request.addresses));
    let set = call.core.state.accounts.set_white_list(patterns);
    set.map_err(|error| Refused::new(code::PUT_WHITE_LIST_FAILED, error))?;
    call.audit("global white list", old, gate.white_list());
    Ok(())
}

pub(crate) fn changes(call: &Call, _: GetAccountChanges) -> Result<Vec<u8>, Refused> {
    gate(call)?;
    Ok(call.core.state.accounts.export()?)
}

pub(crate) fn add_changes(call: &Call, request: AddAccountChanges) -> Result<(), Refused> {
    let added = call.core.state.accounts.import(&request.body);
    let keys = added.map_err(|error| Refused::new(code::PUT_ACCOUNT_FAILED, error))?;
    call.audit("accounts copied from another broker", [""; 0], keys);
    Ok(())
}

pub(crate) fn version(call: &Call, _: GetAccountsVersion) -> Result<AccountsVersion, Refused> {
    let gate = gate(call)?;
    let (counter, changed) = gate.version();
    let version = serde_json::json!({"counter": counter, "timestamp": changed.get()});
    let by_file = BTreeMap::from([(gate.files().file().display().to_string(), &version)]);
    Ok(AccountsVersion {
        version_by_file: Some(serde_json::json!(by_file).to_string()),
        version: version.to_string(),
        broker_name: call.settings.name.clone(),
        address: call.settings.address(),
        cluster: call.settings.cluster.clone(),
    })
}

pub(crate) fn list(call: &Call, _: GetAccounts) -> Result<AccountList, Refused> {
    let gate = gate(call)?;
    let accounts = gate.accounts();
    Ok(AccountList {
        global_white_addrs: gate.white_list(),
        plain_access_configs: accounts.iter().map(|account| listed(account)).collect(),
    })
}

fn listed(account: &Account) -> ListedAccount {
    let shown = account.definition.without_secret();
    ListedAccount {
        access_key: account.key().into(),
        admin: account.is_admin,
        default_group_perm: shown.default_group_perm,
        default_topic_perm: shown.default_topic_perm,
        group_perms: shown.group_perms.unwrap_or_default(),
        secret_key: shown.secret_key,
        topic_perms: shown.topic_perms.unwrap_or_default(),
        white_remote_address: shown.white_remote_address,
    }
}

pub(crate) fn refusals(call: &Call, _: GetRefusals) -> Result<Vec<u8>, Refused> {
    serde_json::to_vec(&gate(call)?.report()).map_err(Refused::system)
}

/// The row's rule has done the work, unless accounts are off.
pub(crate) fn check_login(call: &Call, _: CheckLogin) -> Result<(), Refused> {
    gate(call).map(drop)
}
