//! Forgetting a server that is gone for good.

use anyhow::{Context, Result, ensure};
use maud::html;

use super::{Change, Step};
use crate::cluster::Cluster;
use crate::console::fields::Fields;

pub(super) struct Forget {
    broker_name: String,
    address: String,
}

impl Forget {
    pub(super) fn from_form(fields: &Fields) -> Result<Self> {
        Ok(Self {
            broker_name: fields.require("broker")?.into(),
            address: fields.require("address")?.into(),
        })
    }
}

impl Change for Forget {
    fn question<'a>(&'a self, cluster: &'a Cluster) -> Step<'a> {
        Box::pin(async move {
            let Self {
                broker_name,
                address,
            } = self;
            let broker = cluster.brokers_named(Some(broker_name)).await?[0];
            let server = broker
                .server_at(address)
                .with_context(|| format!("{address} is not known"))?;
            ensure!(!server.is_registered(), "{address} is registered");
            Ok(html! { p {
                "This forgets " b { (broker_name) " at " (address) } ". No page, command or alert will "
                "miss it any more, nor any message that only it has."
            } })
        })
    }

    fn apply<'a>(&'a self, cluster: &'a Cluster) -> Step<'a> {
        Box::pin(async move {
            let accepts_loss = false;
            cluster
                .forget_servers(&self.broker_name, Some(&self.address), accepts_loss)
                .await?;
            Ok(html! {
                p { (self.address) " is forgotten." }
                p.links { a.button href="/" { "Overview" } }
            })
        })
    }
}
