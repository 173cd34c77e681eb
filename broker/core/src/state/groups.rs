//! The configuration of consumer groups.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use retrorocket_message::config::{DataVersion, GroupConfig, GroupTable};
use retrorocket_message::names::{BUILT_IN_GROUPS, GroupName, NameError};
use retrorocket_store::Config;

use crate::settings::BrokerSettings;
use crate::table::{Catalog, CatalogEntry, CatalogError, Table};

impl CatalogEntry for GroupConfig {
    type Name = GroupName;
    type JavaTable = GroupTable;
    const FILE_STEM: &str = "subscriptionGroup";
    const JSON_BYTES: usize = 195;
    const CAPACITY: &str = "33,000 groups";

    fn existing_name(name: &str) -> GroupName {
        GroupName::existing(name)
    }

    fn to_java_table(
        data_version: DataVersion,
        subscription_group_table: BTreeMap<String, Self>,
    ) -> GroupTable {
        GroupTable {
            data_version,
            subscription_group_table,
        }
    }

    fn from_java_table(table: GroupTable) -> (DataVersion, BTreeMap<String, Self>) {
        (table.data_version, table.subscription_group_table)
    }
}

/// Why a group was not created or changed.
#[derive(Debug, thiserror::Error)]
pub enum GroupError {
    /// The group does not exist, and may not be created by using it.
    #[error("there is no group {0}")]
    Unknown(String),
    #[error(transparent)]
    Name(#[from] NameError),
    #[error(transparent)]
    Catalog(#[from] CatalogError),
}

pub struct Groups {
    catalog: Arc<Catalog<GroupConfig>>,
}

impl Groups {
    /// This writes nothing.
    pub(crate) fn load(config: &Config) -> io::Result<Self> {
        Ok(Self {
            catalog: Catalog::load(config)?.into(),
        })
    }

    pub(crate) fn table(&self) -> Arc<dyn Table> {
        self.catalog.clone()
    }

    pub(crate) fn add_built_in(&self) {
        for name in BUILT_IN_GROUPS {
            if self.get(name).is_none() {
                self.catalog
                    .set_unjournaled(name, Some(GroupConfig::new(name)));
            }
        }
    }

    #[inline]
    pub fn get(&self, name: &str) -> Option<Arc<GroupConfig>> {
        self.catalog.get(name)
    }

    pub fn all(&self) -> Vec<Arc<GroupConfig>> {
        self.catalog.all()
    }

    pub fn version(&self) -> DataVersion {
        self.catalog.version()
    }

    pub fn java_table(&self) -> GroupTable {
        self.catalog.java_table()
    }

    /// Takes over the whole table of a master that sends no pages.
    pub fn adopt(&self, table: GroupTable) {
        self.catalog.adopt(table);
    }

    /// The group, made now if the settings allow that.
    #[inline]
    pub(crate) fn get_or_create(
        &self,
        name: &str,
        settings: &BrokerSettings,
    ) -> Result<Arc<GroupConfig>, GroupError> {
        if let Some(group) = self.get(name) {
            return Ok(group);
        }
        if !settings.auto_create_groups {
            return Err(GroupError::Unknown(name.into()));
        }
        GroupName::new(name)?;
        let default = GroupConfig::new(name);
        match self
            .catalog
            .change(name, |known| Some(known.unwrap_or(&default).clone()))
        {
            // Defaults need no saving, and a full disk must not stop a new consumer.
            Ok(_) | Err(CatalogError::Unsaved(_)) => {
                Ok(self.get(name).unwrap_or_else(|| default.into()))
            }
            Err(full) => Err(full.into()),
        }
    }

    /// A name that Java once accepted may still be used.
    pub(crate) fn check_name(&self, name: &str) -> Result<(), NameError> {
        if self.get(name).is_none() {
            GroupName::new(name)?;
        }
        Ok(())
    }

    pub fn put(&self, group: GroupConfig) -> Result<(), GroupError> {
        let name = group.group_name.clone();
        self.check_name(&name)?;
        self.catalog.change(&name, |_| Some(group))?;
        Ok(())
    }

    pub(crate) fn remove(&self, name: &str) -> Result<(), CatalogError> {
        self.catalog.change(name, |_| None)?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use retrorocket_service::disk::Disk;

    use super::*;
    use crate::testing::Folder;

    #[test]
    fn a_full_disk_stops_an_operator_but_not_a_new_consumer() {
        let folder = Folder::new();
        let disk = Disk::observed(|_, _| Err(io::ErrorKind::StorageFull.into()));
        let groups = Groups::load(&Config {
            disk,
            ..folder.store_config()
        })
        .unwrap();
        let refusal = groups.put(GroupConfig::new("made"));
        assert!(matches!(
            refusal,
            Err(GroupError::Catalog(CatalogError::Unsaved(_)))
        ));
        assert_eq!(
            *groups.get_or_create("new", &folder.settings("")).unwrap(),
            GroupConfig::new("new")
        );
    }

    #[test]
    fn without_auto_creation_an_unknown_group_is_refused() {
        let folder = Folder::new();
        let groups = Groups::load(&folder.store_config()).unwrap();
        let refusal =
            groups.get_or_create("new", &folder.settings("autoCreateSubscriptionGroup=false"));
        assert!(matches!(refusal, Err(GroupError::Unknown(_))));
    }
}
