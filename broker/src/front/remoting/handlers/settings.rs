//! Reading and changing settings while the broker runs.

use std::sync::Arc;
use std::time::Duration;

use retrorocket_core::role::Pause;
use retrorocket_core::role::Written;
use retrorocket_core::settings::{BrokerSettings, UpdateError, split_shared};
use retrorocket_remoting::code;
use retrorocket_remoting::net::Pool;
use retrorocket_remoting::requests::{GetSettings, PauseSends, SettingsText, UpdateSettings};
use retrorocket_remoting::typed::Caveat;
use retrorocket_service::settings::{Flags, Settings};
use retrorocket_service::tasks::blocking;
use retrorocket_service::warn_throttled;

use crate::front::remoting::call::Call;
use crate::front::remoting::deferred::{begin_wait, confirm};
use crate::front::remoting::refused::Refused;

/// A tool waits 3 s for its answer.
const PASS_ON_TIMEOUT: Duration = Duration::from_millis(2500);

pub(crate) fn get(call: &Call, _: GetSettings) -> Result<SettingsText, Refused> {
    // Under failover the file's role and id are not those in effect.
    let shown = BrokerSettings {
        role: call.role.broker_role(),
        id: call.shown_broker_id(),
        ..BrokerSettings::clone(&call.settings)
    };
    // Like Java, leave out what is unset.
    let text: String = shown
        .print(Flags::empty())
        .split_inclusive('\n')
        .filter(|line| !line.ends_with("=\n"))
        .collect();
    let version = retrorocket_fastjson::to_vec(&call.core.settings.version());
    Ok(SettingsText {
        version: String::from_utf8(version).ok(),
        body: text.into_bytes(),
    })
}

pub(crate) async fn update(call: Arc<Call>, request: UpdateSettings) -> Result<Caveat, Refused> {
    let changes = call.core.settings.check(&request.body).map_err(refusal)?;
    let result = apply_or_pass_on(&call, request).await;
    // A change that the other replicas have not confirmed is in effect here all the same.
    let in_effect = call.core.settings.get();
    for (key, wanted) in changes {
        if result.is_ok() || in_effect.value_of(key).as_ref() == Some(&wanted) {
            call.audit(
                format_args!("setting {key}"),
                call.settings.value_of(key),
                wanted,
            );
        }
    }
    result
}

/// Under failover, a follower passes the settings that hold for the whole broker name on to its
/// master, and gets them back from there.
async fn apply_or_pass_on(call: &Call, request: UpdateSettings) -> Result<Caveat, Refused> {
    let (shared, own) = split_shared(&request.body).map_err(refusal)?;
    if shared.is_empty() {
        return apply(call, &request.body);
    }
    if call.role.owns_tables() {
        let caveat = apply(call, &request.body)?;
        confirm(call, begin_wait(call, Some(Written::Tables))).await?;
        return Ok(caveat);
    }
    let masters_caveat = pass_on(call, shared).await?;
    if own.is_empty() {
        Ok(masters_caveat)
    } else {
        apply(call, own.as_bytes())
    }
}

fn apply(call: &Call, text: &[u8]) -> Result<Caveat, Refused> {
    let not_in_file = blocking(|| call.core.admin.settings.update(text)).map_err(refusal)?;
    let caveat =
        not_in_file.map(|cause| format!("the change will not outlive a restart, since {cause}"));
    // Java's mqadmin does not show the remark of a success.
    if let Some(caveat) = &caveat {
        warn_throttled!("{caveat}");
    }
    Ok(Caveat(caveat))
}

async fn pass_on(call: &Call, text: String) -> Result<Caveat, Refused> {
    let master = call.replication.other_master().ok_or_else(|| {
        Refused::system(
            "this setting holds for the whole broker name, which has no master just now",
        )
    })?;
    let request = UpdateSettings { body: text.into() };
    let pool = Pool::on(&call.network);
    let passed_on = pool.call(&master, &request, PASS_ON_TIMEOUT).await;
    passed_on.map_err(|error| {
        Refused::system(format_args!(
            "this setting holds for the whole broker name, and its master {master} failed: {error}"
        ))
    })
}

fn refusal(error: UpdateError) -> Refused {
    match error {
        UpdateError::UnknownKey { .. } | UpdateError::NotLive(_) => {
            Refused::new(code::NO_PERMISSION, error)
        }
        _ => Refused::system(error),
    }
}

pub(crate) fn pause_sends(call: &Call, request: PauseSends) -> Result<(), Refused> {
    let kind = &request.kind;
    let pause = Pause::ALL
        .into_iter()
        .find(|pause| name_of_pause(*pause) == kind)
        .ok_or_else(|| Refused::system(format_args!("the field kind cannot be {kind:?}")))?;
    let term = call.role.term();
    let term = term.ok_or_else(|| Refused::system("this broker is a slave; ask its master"))?;
    let was_paused = term.pauses.set(pause, request.is_paused);
    call.audit(
        format_args!("pause of {kind}"),
        was_paused,
        request.is_paused,
    );
    Ok(())
}

pub(super) fn name_of_pause(pause: Pause) -> &'static str {
    match pause {
        Pause::Rollback => PauseSends::TRANSACTIONS,
        Pause::Sends => PauseSends::ALL,
    }
}
