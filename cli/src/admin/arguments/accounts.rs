//! The flags of the subcommands about accounts, spelt as Apache 4.9 spells them.

use clap::Args;

use super::TargetOptions;
use crate::time::Time;

#[derive(Args)]
pub(crate) struct UpdateAclConfig {
    #[command(flatten)]
    pub(crate) target: TargetOptions,
    /// The account's key
    #[arg(short = 'a', long = "accessKey")]
    pub(crate) key: String,
    /// Its secret, or - to read that from stdin. A new account needs one
    #[arg(short = 's', long = "secretKey")]
    pub(crate) secret: Option<String>,
    /// Addresses from which the key alone may do anything, with no signature
    #[arg(short = 'w', long = "whiteRemoteAddress")]
    pub(crate) white_address: Option<String>,
    /// The permission on topics without an entry: PUB, SUB, PUB|SUB or DENY
    #[arg(short = 'i', long = "defaultTopicPerm")]
    pub(crate) default_topic_permission: Option<String>,
    /// The same for groups
    #[arg(short = 'u', long = "defaultGroupPerm")]
    pub(crate) default_group_permission: Option<String>,
    /// All entries for topics, like Orders=PUB,News=SUB. A lone comma removes them
    #[arg(short = 't', long = "topicPerms")]
    pub(crate) topics: Option<String>,
    /// The same for groups
    #[arg(short = 'g', long = "groupPerms")]
    pub(crate) groups: Option<String>,
    /// Whether the account may do everything
    #[arg(short = 'm', long = "admin")]
    pub(crate) is_admin: Option<bool>,
}

#[derive(Args)]
pub(crate) struct DeleteAclConfig {
    #[command(flatten)]
    pub(crate) target: TargetOptions,
    /// The account's key
    #[arg(short = 'a', long = "accessKey")]
    pub(crate) key: String,
    /// Only undo what commands have done to it, so that its file counts again
    #[arg(long = "useFile")]
    pub(crate) uses_file: bool,
}

#[derive(Args)]
pub(crate) struct UpdateGlobalWhiteAddr {
    #[command(flatten)]
    pub(crate) target: TargetOptions,
    /// The whole list, joined by commas. It may be empty
    #[arg(
        short = 'g',
        long = "globalWhiteRemoteAddresses",
        required_unless_present = "uses_file"
    )]
    pub(crate) addresses: Option<String>,
    /// Let the files' list count again
    #[arg(long = "useFile", conflicts_with = "addresses")]
    pub(crate) uses_file: bool,
    #[arg(short = 'p', long = "aclFileFullPath", hide = true)]
    _path: Option<String>,
}

#[derive(Args)]
pub(crate) struct AclReport {
    /// Leave out what has not happened since this time
    #[arg(long)]
    pub(crate) since: Option<Time>,
}
