//! One server's accounts, and the check that each request passes.

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use retrorocket_message::UnixMillis;

use super::account::{Account, Denial, shortened};
use super::directory::{Directory, Overrides, shadowed};
use super::files::{AccountFiles, Defined, Texts};
use super::refusals::{RefusalKind, RefusalReport, Refusals};
use crate::access::AllowList;
use crate::cluster_secret::ClusterSecret;
use crate::credentials::Credentials;
use crate::proof::{Claim, Proof};
use crate::tasks::blocking;
use crate::{audit, warn_throttled};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub struct GateOptions {
    pub files: AccountFiles,
    pub is_report_only: bool,
    /// `replicationAllowList`, without what it takes from the other lists.
    pub replicas: AllowList,
}

/// What a connection has shown, apart from the signatures of its requests.
#[derive(Clone)]
pub enum Standing {
    Stranger,
    /// Its address is in `replicationAllowList`.
    Listed,
    /// It has answered a challenge with the cluster's secret.
    Server,
    /// It has answered one with this account's secret.
    Owner(Arc<Account>),
}

#[derive(Clone)]
pub struct Caller {
    /// For a relayed connection, this is the client's.
    pub address: SocketAddr,
    pub standing: Standing,
}

impl Caller {
    /// A client that is behind a relay, and whose address is therefore on no list.
    pub const UNKNOWN: Self = Self {
        address: SocketAddr::new(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0),
        standing: Standing::Stranger,
    };
}

#[derive(Clone)]
pub enum Rights {
    /// Those of a server, of a white address, and of everyone while accounts are off.
    Unlimited,
    Of(Arc<Account>),
}

/// A request, as the report of refusals names it.
#[derive(Clone, Copy)]
pub struct Attempt<'a> {
    pub address: SocketAddr,
    pub access_key: Option<&'a str>,
    pub request: &'a str,
}

struct Sources {
    defined: Defined,
    overrides: Overrides,
    /// The files as they were last parsed, well or not.
    parsed: Texts,
    /// The files as they were last seen.
    seen: Texts,
    /// Why the files as they are now are not in effect.
    trouble: Option<String>,
    version: i64,
    changed: UnixMillis,
}

pub struct Gate {
    files: AccountFiles,
    replicas: AllowList,
    is_report_only: AtomicBool,
    sources: Mutex<Sources>,
    directory: ArcSwap<Directory>,
    refusals: Refusals,
}

impl GateOptions {
    /// Returns the warnings about the files, or why they cannot be used.
    pub fn check(&self) -> io::Result<Vec<String>> {
        Ok(Defined::parse(&self.files.read()?)?.warnings)
    }
}

impl Gate {
    pub fn open(options: GateOptions) -> io::Result<Self> {
        let texts = options.files.read()?;
        let defined = Defined::parse(&texts)?;
        let overrides = Overrides::default();
        Ok(Self {
            files: options.files,
            replicas: options.replicas,
            is_report_only: options.is_report_only.into(),
            directory: ArcSwap::from_pointee(Directory::new(&defined, &overrides)),
            sources: Mutex::new(Sources {
                defined,
                overrides,
                parsed: texts.clone(),
                seen: texts,
                trouble: None,
                version: 0,
                changed: UnixMillis::now(),
            }),
            refusals: Refusals::default(),
        })
    }

    /// Who is at the other end of a connection.
    pub fn caller(
        &self,
        address: SocketAddr,
        proof: Option<&Proof>,
        secret: Option<&ClusterSecret>,
    ) -> Caller {
        let caller = |address, standing| Caller { address, standing };
        if let Some(proof) = proof {
            let is_servers = secret.is_some_and(|secret| secret.has_made(proof));
            match &proof.claim {
                Claim::Server if is_servers => return caller(address, Standing::Server),
                Claim::RelayOf(client) if is_servers => return caller(*client, Standing::Stranger),
                Claim::Server => warn_throttled!(
                    peer = %address,
                    "a server's proof does not fit this one's clusterSecretFile"
                ),
                // A relay that cannot be believed must not lend its client the rights of its address.
                Claim::RelayOf(_) => return Caller::UNKNOWN,
                Claim::Account(key) => {
                    let is_owner =
                        |account: &Arc<Account>| proof.is_made_with(account.credentials.secret());
                    if let Some(account) = self.account(key).filter(is_owner) {
                        return caller(address, Standing::Owner(account));
                    }
                }
            }
        }
        if self.replicas.has(address.ip()) {
            return caller(address, Standing::Listed);
        }
        caller(address, Standing::Stranger)
    }

    /// The rights of one request, by Apache's steps.
    #[inline]
    pub fn authenticate(
        &self,
        caller: &Caller,
        access_key: Option<&str>,
        is_signed_by: impl FnOnce(&Credentials) -> bool,
    ) -> Result<Rights, Denial> {
        let directory = self.directory.load();
        let address = caller.address.ip();
        if matches!(caller.standing, Standing::Server) || directory.is_white(address) {
            return Ok(Rights::Unlimited);
        }
        let key = access_key.ok_or(Denial::NoKey)?;
        let account = directory.accounts.get(key);
        let account = account.ok_or_else(|| Denial::UnknownKey(shortened(key)))?;
        if account.white_address.matches(address) {
            return Ok(Rights::Unlimited);
        }
        if !is_signed_by(&account.credentials) {
            return Err(Denial::WrongSignature(key.into()));
        }
        Ok(Rights::Of(account.clone()))
    }

    /// Unlike a request, a login always needs its signature. Only an admin may log in from a host on
    /// a white list, since whatever is asked from there is allowed.
    pub fn check_login(
        &self,
        caller: &Caller,
        access_key: Option<&str>,
        is_signed_by: impl FnOnce(&Credentials) -> bool,
    ) -> Result<(), Denial> {
        let key = access_key.ok_or(Denial::NoKey)?;
        let account = self.account(key);
        let account = account.ok_or_else(|| Denial::UnknownKey(shortened(key)))?;
        if !is_signed_by(&account.credentials) {
            return Err(Denial::WrongSignature(key.into()));
        }
        match self.authenticate(caller, access_key, |_| true)? {
            Rights::Unlimited if !account.is_admin => Err(Denial::WhiteHost(key.into())),
            _ => Ok(()),
        }
    }

    /// Records a refusal, and returns it unless refusals are only reported.
    #[cold]
    pub fn refuse(&self, attempt: Attempt<'_>, denial: Denial) -> Result<(), Denial> {
        if self.is_report_only() {
            self.record(attempt, &denial, false);
            return Ok(());
        }
        Err(self.refuse_in_any_mode(attempt, denial))
    }

    #[cold]
    pub fn refuse_in_any_mode(&self, attempt: Attempt<'_>, denial: Denial) -> Denial {
        self.record(attempt, &denial, true);
        denial
    }

    fn record(&self, attempt: Attempt<'_>, denial: &Denial, is_enforced: bool) {
        let kind = RefusalKind {
            account: attempt.access_key.map(shortened),
            address: attempt.address.ip(),
            request: attempt.request.into(),
            cause: denial.to_string(),
        };
        self.refusals.add(kind, is_enforced, UnixMillis::now());
    }

    pub fn is_report_only(&self) -> bool {
        self.is_report_only.load(Relaxed)
    }

    pub fn set_report_only(&self, is_report_only: bool) {
        self.is_report_only.store(is_report_only, Relaxed);
    }

    pub fn refusal_total(&self) -> u64 {
        self.refusals.total()
    }

    pub fn report(&self) -> RefusalReport {
        self.refusals.report(self.is_report_only())
    }

    pub fn account(&self, key: &str) -> Option<Arc<Account>> {
        self.directory.load().accounts.get(key).cloned()
    }

    /// The accounts in effect, by key.
    pub fn accounts(&self) -> Vec<Arc<Account>> {
        let mut accounts = Vec::from_iter(self.directory.load().accounts.values().cloned());
        accounts.sort_by(|a, b| a.key().cmp(b.key()));
        accounts
    }

    pub fn white_list(&self) -> Vec<String> {
        self.directory.load().white_list.clone()
    }

    pub fn files(&self) -> &AccountFiles {
        &self.files
    }

    pub fn is_in_files(&self, key: &str) -> bool {
        self.sources.lock().defined.accounts.contains_key(key)
    }

    /// How often the accounts have changed since the start, and when they last did.
    pub fn version(&self) -> (i64, UnixMillis) {
        let sources = self.sources.lock();
        (sources.version, sources.changed)
    }

    /// What an operator should know of the accounts, a sentence each.
    pub fn findings(&self) -> Vec<String> {
        let sources = self.sources.lock();
        let mut findings = Vec::from_iter(sources.trouble.clone());
        findings.extend(shadowed(&sources.defined, &sources.overrides));
        if self.is_report_only() {
            findings.push("aclReportOnly is on, so accounts protect nothing yet".into());
        }
        findings
    }

    pub fn set_overrides(&self, overrides: Overrides) {
        let mut sources = self.sources.lock();
        sources.overrides = overrides;
        self.put_in_effect(&mut sources);
    }

    fn put_in_effect(&self, sources: &mut Sources) {
        let directory = Directory::new(&sources.defined, &sources.overrides);
        self.directory.store(directory.into());
        sources.version += 1;
        sources.changed = UnixMillis::now();
    }

    pub async fn follow_files_for_ever(self: Arc<Self>) -> Infallible {
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            blocking(|| self.poll_files());
        }
    }

    /// The whole of the files takes effect, or nothing of them.
    fn poll_files(&self) {
        let read = self.files.read();
        let mut sources = self.sources.lock();
        let texts = match read {
            Ok(texts) => texts,
            Err(error) => {
                sources.parsed.clear();
                return sources.keep_old_accounts(&error);
            }
        };
        // A file that is being written may be empty for a moment, which would lock everyone out.
        let is_at_rest = std::mem::replace(&mut sources.seen, texts.clone()) == texts;
        if !is_at_rest || texts == sources.parsed {
            return;
        }
        let parsed = Defined::parse(&texts);
        sources.parsed = texts;
        let defined = match parsed {
            Ok(defined) => defined,
            Err(error) => return sources.keep_old_accounts(&error),
        };
        let old = std::mem::replace(&mut sources.defined, defined);
        sources.trouble = None;
        self.put_in_effect(&mut sources);
        audit_files(&old, &sources.defined);
        let shadowed = shadowed(&sources.defined, &sources.overrides);
        for warning in sources.defined.warnings.iter().chain(&shadowed) {
            tracing::warn!("{warning}");
        }
        tracing::info!("the files of accounts were read again");
    }
}

impl Sources {
    fn keep_old_accounts(&mut self, error: &io::Error) {
        let trouble = format!("the accounts stay as they were, since {error}");
        if self.trouble.as_ref() != Some(&trouble) {
            tracing::warn!("{trouble}");
            self.trouble = Some(trouble);
        }
    }
}

fn audit_files(old: &Defined, new: &Defined) {
    let author = audit::Author::File;
    let added = new.accounts.keys();
    let added = added.filter(|key| !old.accounts.contains_key(*key));
    for key in old.accounts.keys().chain(added) {
        let [old, new] = [old, new].map(|defined| defined.accounts.get(key).map(Arc::as_ref));
        audit::log_account_change(author, key, old, new);
    }
    let what = "global white list";
    audit::log_change(author, what, &old.white_list, &new.white_list);
}
