//! JSON bodies. Field names are the wire's, and a missing field takes its default as it does in
//! Java.

mod assignments;
mod clients;
mod declare;
mod progress;
mod routes;

use std::collections::BTreeMap;

pub use assignments::*;
pub use clients::*;
pub use progress::*;
pub use retrorocket_message::MessageQueue;
pub use retrorocket_message::config::*;
pub use retrorocket_message::consumer::*;
pub use routes::*;

use crate::typed::JsonBody;

declare::bodies! {
    TopicConfigs { topic_config_list: Vec<TopicConfig> }
    GroupConfigs { group_config_list: Vec<GroupConfig> }
    Quotas { quotas: BTreeMap<String, QuotaUse> }
    AccountList { global_white_addrs: Vec<String>, plain_access_configs: Vec<ListedAccount> }
    ListedAccount {
        access_key: String,
        admin: bool,
        default_group_perm: Option<String>,
        default_topic_perm: Option<String>,
        group_perms: Vec<String>,
        secret_key: Option<String>,
        topic_perms: Vec<String>,
        white_remote_address: Option<String>,
    }
    QuotaUse { quota: Quota, paced_sends: u64, refused_sends: u64 }
}

// A broker saves these in the same form as it sends them, so they are declared with the nouns.
impl JsonBody for DelayOffsets {}
impl JsonBody for GroupConfig {}
impl JsonBody for GroupTable {}
impl JsonBody for OffsetTable {}
impl JsonBody for Quota {}
impl JsonBody for TombstoneTable {}
impl JsonBody for TopicConfig {}
impl JsonBody for TopicTable {}
