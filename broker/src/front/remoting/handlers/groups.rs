//! Creating, reading and deleting consumer groups.

use std::sync::Arc;

use retrorocket_core::admin::OffsetsOnDelete;
use retrorocket_core::state::GroupError;
use retrorocket_remoting::bodies::GroupConfig;
use retrorocket_remoting::requests::{DeleteGroup, GetGroup, PutGroup, PutGroups};

use crate::front::remoting::call::Call;
use crate::front::remoting::refused::Refused;

pub(crate) fn put(call: &Call, request: PutGroup) -> Result<(), Refused> {
    put_one(call, request.body)
}

fn put_one(call: &Call, group: GroupConfig) -> Result<(), Refused> {
    let groups = &call.core.state.groups;
    let old = groups.get(&group.group_name);
    groups.put(group.clone())?;
    call.audit(format_args!("group {}", group.group_name), old, &group);
    Ok(())
}

/// The groups before one that is refused stay.
pub(crate) fn put_many(call: &Call, request: PutGroups) -> Result<(), Refused> {
    if request.body.group_config_list.is_empty() {
        return Err(Refused::system("the body has no groupConfigList"));
    }
    for group in request.body.group_config_list {
        put_one(call, group)?;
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
    let name = &request.group;
    let old = call.core.state.groups.get(name);
    call.core.admin.groups.delete(name, offsets)?;
    call.audit(format_args!("group {name}"), old, ());
    Ok(())
}
