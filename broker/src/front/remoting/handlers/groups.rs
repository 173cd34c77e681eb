//! Creating, reading and deleting consumer groups.

use std::sync::Arc;

use retrorocket_core::admin::OffsetsOnDelete;
use retrorocket_core::state::GroupError;
use retrorocket_remoting::bodies::GroupConfig;
use retrorocket_remoting::requests::{DeleteGroup, GetGroup, PutGroup, PutGroups};

use crate::front::remoting::call::Call;
use crate::front::remoting::refused::Refused;

pub(crate) fn put(call: &Call, request: PutGroup) -> Result<(), Refused> {
    Ok(call.core.state.groups.put(request.body)?)
}

/// The groups before one that is refused stay.
pub(crate) fn put_many(call: &Call, request: PutGroups) -> Result<(), Refused> {
    if request.body.group_config_list.is_empty() {
        return Err(Refused::system("the body has no groupConfigList"));
    }
    for group in request.body.group_config_list {
        call.core.state.groups.put(group)?;
    }
    Ok(())
}

pub(crate) fn get(call: &Call, request: GetGroup) -> Result<GroupConfig, Refused> {
    match call.core.state.groups.get(&request.group) {
        Some(group) => Ok(Arc::unwrap_or_clone(group)),
        None => Err(GroupError::Unknown(request.group).into()),
    }
}

pub(crate) fn delete(call: &Call, request: DeleteGroup) -> Result<(), Refused> {
    let offsets = match request.with_offsets {
        Some(true) => OffsetsOnDelete::Delete,
        Some(false) | None => OffsetsOnDelete::Keep,
    };
    Ok(call.core.admin.groups.delete(&request.group, offsets)?)
}
