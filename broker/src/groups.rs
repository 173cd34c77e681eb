//! Consumer groups' configuration.

use std::collections::BTreeMap;
use std::sync::Arc;

use retrorocket_message::names::{self, TOOLS_GROUP};
use retrorocket_remoting::bodies::{DataVersion, GroupConfig, GroupTable};
use retrorocket_remoting::code::{self, Refusal};
use retrorocket_remoting::requests::DeleteGroup;

use crate::Broker;
use crate::catalog::Item;

impl Item for GroupConfig {
    type Table = GroupTable;
    const FILE_STEM: &str = "subscriptionGroup";
    const BYTES: usize = 195;

    fn pack(
        data_version: DataVersion,
        subscription_group_table: BTreeMap<String, Self>,
    ) -> GroupTable {
        GroupTable {
            data_version,
            subscription_group_table,
        }
    }

    fn unpack(table: GroupTable) -> (DataVersion, BTreeMap<String, Self>) {
        (table.data_version, table.subscription_group_table)
    }
}

impl Broker {
    pub(crate) fn add_built_in_groups(&self) {
        self.groups.replace(|version, mut groups| {
            let count = groups.len();
            for name in [TOOLS_GROUP, "FILTERSRV_CONSUMER", "SELF_TEST_C_GROUP"] {
                groups
                    .entry(name.into())
                    .or_insert_with(|| GroupConfig::new(name));
            }
            (
                if groups.len() == count {
                    version
                } else {
                    version.next()
                },
                groups,
            )
        });
    }

    /// The group, made now if that is allowed.
    #[inline]
    pub(crate) fn group(&self, name: &str) -> Result<Arc<GroupConfig>, Refusal> {
        if let Some(group) = self.groups.get(name) {
            return Ok(group);
        }
        if self.settings().auto_create_groups {
            names::check_group(name).map_err(Refusal::system)?;
            match self.groups.change(name, |old| {
                Some(old.cloned().unwrap_or_else(|| GroupConfig::new(name)))
            }) {
                // Defaults need no saving, and a full disk must not stop a new reader.
                Err(refusal) if refusal.code == code::SERVICE_NOT_AVAILABLE => {
                    return Ok(Arc::new(GroupConfig::new(name)));
                }
                changed => changed?,
            };
        }
        let missing = || {
            Refusal::new(
                code::GROUP_NOT_EXIST,
                format!("subscription group not exist, {name} "),
            )
            .with_faq(42)
        };
        self.groups.get(name).ok_or_else(missing)
    }

    pub(crate) fn put_group(&self, group: GroupConfig) -> Result<(), Refusal> {
        let name = group.group_name.clone();
        if self.groups.get(&name).is_none() {
            names::check_group(&name).map_err(Refusal::system)?;
        }
        self.groups.change(&name, |_| Some(group)).map(drop)
    }

    pub(crate) fn delete_group(&self, request: DeleteGroup) -> Result<(), Refusal> {
        self.groups.change(&request.group, |_| None)?;
        self.stats
            .lock()
            .forget(|_, group| group == request.group && !group.is_empty());
        self.filters.forget(|_, group| group == request.group);
        if request.with_offsets == Some(true) {
            self.offsets.remove(|_, group| group == request.group);
        }
        Ok(())
    }
}
