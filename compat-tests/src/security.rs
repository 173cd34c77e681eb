//! The files of accounts and of TLS, in a site's folder.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use ring::hmac;

use crate::site::Site;

#[derive(Clone, Copy, Debug)]
pub struct Account {
    pub key: &'static str,
    pub secret: &'static str,
}

impl Account {
    pub const ADMIN: Self = Self {
        key: "operator",
        secret: "secret-of-the-operator",
    };
    /// It may use the topic `T` and the group `readers`.
    pub const APPLICATION: Self = Self {
        key: "orders-app",
        secret: "secret-of-orders",
    };
    /// It may use the topic `Own` and the group `neighbours`.
    pub const NEIGHBOUR: Self = Self {
        key: "neighbour",
        secret: "secret-of-the-neighbour",
    };

    /// Adds the key and Apache's signature to a request's fields.
    pub(crate) fn sign(self, fields: &mut BTreeMap<String, String>, body: &[u8]) {
        fields.insert("AccessKey".into(), self.key.into());
        let values: String = fields.values().map(String::as_str).collect();
        let signature = self.signature_of(&[values.as_bytes(), body].concat());
        fields.insert("Signature".into(), BASE64_STANDARD.encode(signature));
    }

    pub(crate) fn signature_of(self, bytes: &[u8]) -> hmac::Tag {
        let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, self.secret.as_bytes());
        hmac::sign(&key, bytes)
    }

    /// The header with which a browser logs in.
    pub fn basic_login(self) -> String {
        let login = BASE64_STANDARD.encode(format!("{}:{}", self.key, self.secret));
        format!("Authorization: Basic {login}")
    }

    /// Gives a tool or an application this account, in its environment.
    pub fn give_to(self, command: &mut Command) -> &mut Command {
        command
            .env("ROCKETMQ_ACCESS_KEY", self.key)
            .env("ROCKETMQ_SECRET_KEY", self.secret)
    }
}

const ACCOUNTS: &str = "\
accounts:
  - accessKey: operator
    secretKey: secret-of-the-operator
    admin: true
  - accessKey: orders-app
    secretKey: secret-of-orders
    topicPerms:
      - T=PUB|SUB
    groupPerms:
      - readers=SUB
  - accessKey: neighbour
    secretKey: secret-of-the-neighbour
    topicPerms:
      - Own=PUB|SUB
    groupPerms:
      - neighbours=SUB
";

/// A certificate authority, whose certificate is the file `NAME.pem`.
pub struct Authority<'a> {
    site: &'a Site,
    issuer: CertifiedIssuer<'static, KeyPair>,
}

impl Site {
    pub fn account_file(&self) -> PathBuf {
        self.path().join("conf/plain_acl.yml")
    }

    /// Writes the three accounts and a cluster's secret. Returns the settings that make a broker or
    /// a name server use them.
    pub fn with_accounts(&self) -> &'static str {
        fs::create_dir_all(self.path().join("conf")).unwrap();
        fs::write(self.account_file(), ACCOUNTS).unwrap();
        let secret = self.path().join("cluster.secret");
        fs::write(secret, "the-secret-of-the-cluster\n").unwrap();
        "aclEnable=true\naclFile=conf/plain_acl.yml\nclusterSecretFile=cluster.secret\n"
    }

    pub fn authority(&self, name: &str) -> Authority<'_> {
        let mut parameters = CertificateParams::default();
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        parameters.distinguished_name.push(DnType::CommonName, name);
        let issuer = CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap());
        let issuer = issuer.unwrap();
        fs::write(self.path().join(format!("{name}.pem")), issuer.pem()).unwrap();
        Authority { site: self, issuer }
    }

    /// Writes an authority `ca`, with certificates `server` for loopback and `client`. Returns
    /// settings by which servers demand TLS and certificates, and by which tools comply.
    pub fn with_mutual_tls(&self) -> &'static str {
        const SETTINGS: &str = "tls.server.mode=enforcing\n\
            tls.server.certPath=server.pem\n\
            tls.server.keyPath=server.key\n\
            tls.server.need.client.auth=require\n\
            tls.server.trustCertPath=ca.pem\n\
            tls.client.trustCertPath=ca.pem\n\
            tls.client.certPath=client.pem\n\
            tls.client.keyPath=client.key\n";
        let authority = self.authority("ca");
        authority.issue("server", "127.0.0.1");
        authority.issue("client", "client.test");
        fs::write(self.path().join("tls.properties"), SETTINGS).unwrap();
        SETTINGS
    }
}

impl Authority<'_> {
    /// Writes the files `NAME.pem` and `NAME.key`.
    pub fn issue(&self, name: &str, host: &str) {
        let key = KeyPair::generate().unwrap();
        let parameters = CertificateParams::new([host.into()]).unwrap();
        let certificate = parameters.signed_by(&key, &self.issuer).unwrap();
        let path = self.site.path().join(name);
        fs::write(path.with_extension("key"), key.serialize_pem()).unwrap();
        fs::write(path.with_extension("pem"), certificate.pem()).unwrap();
    }
}
