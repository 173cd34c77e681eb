//! The list of subcommands in `admin --help`. Clap has no headings for those.

use clap::Subcommand;
use clap::builder::{StyledStr, Styles};

use super::commands::Command;

/// Each heading, with the first subcommand under it. The order is that of [`Command`].
const HEADINGS: [(&str, &str); 8] = [
    ("Health", "doctor"),
    ("Topics", "topicList"),
    ("Consumer and producer groups", "consumerProgress"),
    ("Messages", "sendMessage"),
    ("Brokers and name servers", "getBrokerConfig"),
    ("Accounts", "getAclConfig"),
    ("Migration", "migrationReport"),
    ("Automatic failover", "getSyncStateSet"),
];

pub(super) fn template() -> StyledStr {
    let styles = Styles::default();
    let (header, literal) = (styles.get_header(), styles.get_literal());
    let admin = Command::augment_subcommands(clap::Command::new("admin"));
    let mut text = String::from("{about}\n\n{usage-heading} {usage}\n");
    for subcommand in admin.get_subcommands() {
        let name = subcommand.get_name();
        if let Some((heading, _)) = HEADINGS.iter().find(|(_, first)| *first == name) {
            text += &format!("\n{header}{heading}:{header:#}\n");
        }
        let about = subcommand.get_about().cloned().unwrap_or_default();
        text += &format!("  {literal}{name:<22}{literal:#}  {about}\n");
    }
    text += &format!("\n{header}Options:{header:#}\n{{options}}\n");
    text.into()
}
