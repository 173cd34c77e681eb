//! Apache's `tls.*` keys, which servers and tools share.

use std::path::{Path, PathBuf};

use super::{ClientOptions, Identity, Verification};
use crate::credentials::Secret;
use crate::settings::file::{self, Line};
use crate::settings::{Diagnostic, Settings, java_properties};

const PREFIX: &str = "tls.";
/// Apache's brokers take `tls.enable` under this name too.
const USE_TLS: &str = "useTLS";
const DEFAULT_FILE: &str = "/etc/rocketmq/tls.properties";

crate::choices! {
    Mode { Disabled = "DISABLED", Permissive = "PERMISSIVE", Enforcing = "ENFORCING" }
    ClientAuth { Never = "NONE", Optional = "OPTIONAL", Required = "REQUIRE" }
}

crate::settings! {
    TlsSettings {
        /// A file with these keys. Default: `/etc/rocketmq/tls.properties`, if it exists.
        "tls.config.file" [OURS DETECTED] file: Option<PathBuf> = "";
        /// `disabled` closes TLS connections, `enforcing` closes plain ones, and `permissive` takes
        /// both.
        "tls.server.mode" [OURS] mode: Mode = "permissive";
        /// The server's certificate and its chain, in PEM. Unset: one is made on first use.
        "tls.server.certPath" [OURS] server_certificate: Option<PathBuf> = "";
        /// Its private key, in PEM.
        "tls.server.keyPath" [OURS] server_key: Option<PathBuf> = "";
        /// That key's password.
        "tls.server.keyPassword" [OURS SECRET] server_password: Option<Secret> = "";
        /// Whether clients show a certificate: `none`, `optional` or `require`.
        "tls.server.need.client.auth" [OURS] client_auth: ClientAuth = "none";
        /// The authorities that issue those, in PEM.
        "tls.server.trustCertPath" [OURS] client_authorities: Option<PathBuf> = "";
        /// `false` refuses to start without `tls.server.certPath`.
        "tls.test.mode.enable" [OURS] may_make_certificate: bool = "true";
        /// Call servers with TLS. Unset: only if `tls.server.mode` is `enforcing`.
        "tls.enable" [OURS] calls_with_tls: Option<bool> = "";
        /// Verify their certificates. Unset: a tool does, and so does a server that has
        /// `tls.client.trustCertPath`.
        "tls.client.authServer" [OURS] verifies_servers: Option<bool> = "";
        /// The authorities that issue those, in PEM. Unset: the system's.
        "tls.client.trustCertPath" [OURS] server_authorities: Option<PathBuf> = "";
        /// Also verify that a certificate names the host or address that was called.
        "tls.client.verifyHostName" [OURS] verifies_names: bool = "true";
        /// The certificate to show when calling, in PEM.
        "tls.client.certPath" [OURS] client_certificate: Option<PathBuf> = "";
        /// Its private key, in PEM.
        "tls.client.keyPath" [OURS] client_key: Option<PathBuf> = "";
        /// That key's password.
        "tls.client.keyPassword" [OURS SECRET] client_password: Option<Secret> = "";
        "tls.server.authClient" [OURS IGNORED] verifies_clients: bool = "true";
    }
}

fn is_tls_line(line: &Line) -> bool {
    line.key.starts_with(PREFIX) || line.key == USE_TLS
}

/// The lines of a server's file that are for the server's own settings.
pub fn without_tls_lines(lines: &[Line]) -> Vec<Line> {
    let others = lines.iter().filter(|line| !is_tls_line(line));
    others.cloned().collect()
}

fn tls_lines(lines: &[Line]) -> Vec<Line> {
    let mut chosen = Vec::from_iter(lines.iter().filter(|line| is_tls_line(line)).cloned());
    for line in chosen.iter_mut().filter(|line| line.key == USE_TLS) {
        line.key = "tls.enable".into();
    }
    chosen
}

fn lines_in_file(path: &Path) -> Result<Vec<Line>, Diagnostic> {
    let bytes = std::fs::read(path).map_err(|error| {
        let text = format!("cannot read {}: {error}", path.display());
        Diagnostic::new("tls.config.file", text)
    })?;
    file::parse(&bytes)
}

fn identity(
    certificate: &Option<PathBuf>,
    key: &Option<PathBuf>,
    password: &Option<Secret>,
) -> Option<Identity> {
    Some(Identity {
        certificate: certificate.clone()?,
        key: key.clone()?,
        password: password.clone(),
    })
}

impl TlsSettings {
    /// The settings of the Java options alone.
    pub fn of_java_options(warnings: &mut Vec<Diagnostic>) -> Result<Self, Diagnostic> {
        let mut settings = Self::default();
        warnings.extend(settings.apply(&tls_lines(&java_properties()))?);
        if settings.file.is_none() && Path::new(DEFAULT_FILE).exists() {
            settings.file = Some(DEFAULT_FILE.into());
        }
        Ok(settings)
    }

    /// Applies `tls.config.file`, and over that the lines of a server's own file.
    pub fn resolve(&mut self, lines: &[Line]) -> Result<Vec<Diagnostic>, Diagnostic> {
        let lines = tls_lines(lines);
        let mut warnings = self.apply(&lines)?;
        if let Some(path) = self.file.clone() {
            let in_file = |problem: Diagnostic| problem.in_file(&path);
            let applied = self.apply(&lines_in_file(&path)?).map_err(in_file)?;
            warnings.extend(applied.into_iter().map(in_file));
            self.apply(&lines)?;
        }
        self.check()?;
        Ok(warnings)
    }

    fn check(&self) -> Result<(), Diagnostic> {
        for (end, certificate, key) in [
            ("server", &self.server_certificate, &self.server_key),
            ("client", &self.client_certificate, &self.client_key),
        ] {
            if certificate.is_some() != key.is_some() {
                let text = format!("it and tls.{end}.keyPath must be set together");
                return Err(Diagnostic::new(&format!("tls.{end}.certPath"), text));
            }
        }
        Ok(())
    }

    /// Like [`resolve`](Self::resolve), with the checks that only a server needs.
    pub fn resolve_for_server(&mut self, lines: &[Line]) -> Result<Vec<Diagnostic>, Diagnostic> {
        let mut warnings = self.resolve(lines)?;
        if self.mode != Mode::Disabled {
            if !self.may_make_certificate && self.server_certificate.is_none() {
                let text = "without test mode, a server needs tls.server.certPath";
                return Err(Diagnostic::new("tls.test.mode.enable", text));
            }
            if self.client_auth != ClientAuth::Never && self.client_authorities.is_none() {
                let text = "clients' certificates cannot be verified without \
                            tls.server.trustCertPath";
                return Err(Diagnostic::new("tls.server.need.client.auth", text));
            }
        }
        if self.mode == Mode::Permissive && self.client_auth == ClientAuth::Required {
            let text = "a client can still do without TLS, since tls.server.mode is not enforcing";
            warnings.push(Diagnostic::new("tls.server.need.client.auth", text));
        }
        let calls = self.calls_of_server();
        if calls.is_some_and(|options| options.verification == Verification::Nothing) {
            let text = "this server does not verify the certificates of the servers that it calls";
            warnings.push(Diagnostic::new("tls.client.trustCertPath", text));
        }
        Ok(warnings)
    }

    pub(super) fn server_identity(&self) -> Option<Identity> {
        identity(
            &self.server_certificate,
            &self.server_key,
            &self.server_password,
        )
    }

    /// How a server calls others, if it does so with TLS. Those may have made their certificates
    /// themselves, so it verifies them only if it is told to.
    pub fn calls_of_server(&self) -> Option<ClientOptions> {
        let uses_tls = self.calls_with_tls.unwrap_or(self.mode == Mode::Enforcing);
        uses_tls.then(|| self.client_options(self.server_authorities.is_some()))
    }

    pub fn calls_of_tool(&self) -> ClientOptions {
        self.client_options(true)
    }

    fn client_options(&self, verifies_by_default: bool) -> ClientOptions {
        let verification = match self.verifies_servers.unwrap_or(verifies_by_default) {
            true if self.verifies_names => Verification::Full,
            true => Verification::IssuerOnly,
            false => Verification::Nothing,
        };
        ClientOptions {
            verification,
            authorities: self.server_authorities.clone(),
            identity: identity(
                &self.client_certificate,
                &self.client_key,
                &self.client_password,
            ),
        }
    }
}
