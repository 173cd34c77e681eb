//! Reading and changing settings while the broker runs.

use retrorocket_core::settings::{BrokerSettings, UpdateError};
use retrorocket_remoting::code;
use retrorocket_remoting::requests::{GetSettings, SettingsText, UpdateSettings};
use retrorocket_service::settings::{Flags, Settings};

use crate::front::remoting::call::Call;
use crate::front::remoting::refused::Refused;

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

pub(crate) fn update(call: &Call, request: UpdateSettings) -> Result<(), Refused> {
    call.core
        .admin
        .settings
        .update(&request.body)
        .map_err(|error| match error {
            UpdateError::UnknownKey { .. } | UpdateError::NotLive(_) => {
                Refused::new(code::NO_PERMISSION, error)
            }
            _ => Refused::system(error),
        })
}
