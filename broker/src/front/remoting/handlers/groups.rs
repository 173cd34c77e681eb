//! Creating and deleting consumer groups.

use retrorocket_core::admin::OffsetsOnDelete;
use retrorocket_remoting::requests::{DeleteGroup, PutGroup};

use crate::front::remoting::call::Call;
use crate::front::remoting::refused::Refused;

pub(crate) fn put(call: &Call, request: PutGroup) -> Result<(), Refused> {
    Ok(call.core.state.groups.put(request.body)?)
}

pub(crate) fn delete(call: &Call, request: DeleteGroup) -> Result<(), Refused> {
    let offsets = match request.with_offsets {
        Some(true) => OffsetsOnDelete::Delete,
        Some(false) | None => OffsetsOnDelete::Keep,
    };
    Ok(call.core.admin.groups.delete(&request.group, offsets)?)
}
