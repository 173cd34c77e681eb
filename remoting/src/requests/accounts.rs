//! Requests about accounts.

use crate::bodies::AccountList;
use crate::typed::{Caveat, messages};

messages! {
    /// What is left out stays as it is. The lists are joined by commas.
    PutAccount {
        access_key: String = "accessKey",
        secret_key: Option<String> = "secretKey",
        is_admin: Option<bool> = "admin",
        white_address: Option<String> = "whiteRemoteAddress",
        default_topic_permission: Option<String> = "defaultTopicPerm",
        default_group_permission: Option<String> = "defaultGroupPerm",
        topic_permissions: Option<String> = "topicPerms",
        group_permissions: Option<String> = "groupPerms",
    } => 50 -> Caveat;
    DeleteAccount {
        access_key: String = "accessKey",
        /// Ours: only undo what commands have changed.
        uses_file: Option<bool> = "useFile",
    } => 51 -> ();
    /// Apache's also names a file, which no peer may choose here.
    PutWhiteList {
        addresses: String = "globalWhiteAddrs",
        /// Ours, as above.
        uses_file: Option<bool> = "useFile",
    } => 53 -> ();

    GetAccountsVersion {} => 52 -> AccountsVersion;
    /// The versions are JSON.
    AccountsVersion {
        version: String = "version",
        version_by_file: Option<String> = "allAclFileVersion",
        broker_name: String = "brokerName",
        address: String = "brokerAddr",
        cluster: String = "clusterName",
    };
    GetAccounts {} => 54 -> AccountList;
    /// The reply is what commands have changed, in the broker's own encoding. Secrets are sealed.
    GetAccountChanges {} => 9021 -> Vec<u8>;
    /// Takes such a reply from another broker. The receiver's own changes stay.
    AddAccountChanges {} + Vec<u8> => 9022 -> ();

    /// To a broker or a name server. The reply is a `RefusalReport` in JSON.
    GetRefusals {} => 9019 -> Vec<u8>;
    /// Succeeds only if an account has signed it, whatever white lists and modes would let through.
    CheckLogin {} => 9020 -> ();
}
