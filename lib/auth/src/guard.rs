//! The one place where a server decides who may do what.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use geminga_node::tls::Proof;
use geminga_node::{Node, Origin};
use prometheus::{IntCounter, IntCounterVec, Opts};

use crate::allowance::{Allowances, Client, Held, Holding};
use crate::audit::{Audit, Entry};
use crate::identity::{Authenticator, Credentials, Failure, Identity};
use crate::{Caller, Caps, Denied, Error, Grants, Need, Providers};

/// The default asks nobody who they are, and limits nobody.
#[derive(Clone, Debug, Default)]
pub struct Config {
    pub providers: Providers,
    pub superusers: BTreeSet<String>,
    /// These may read the metrics that name tenants, as superusers may.
    pub metrics_roles: BTreeSet<String>,
    /// Without it, a server with authentication audits into its own log.
    pub audit_dir: Option<PathBuf>,
    pub caps: Caps,
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Guard(pub(crate) Arc<Parts>);

pub(crate) struct Parts {
    pub authenticator: Option<Authenticator>,
    superusers: BTreeSet<String>,
    pub metrics_roles: BTreeSet<String>,
    pub audit: Option<Audit>,
    allowances: Arc<Allowances>,
    metrics: Metrics,
}

struct Metrics {
    refusals: IntCounterVec,
    delayed: IntCounter,
    missing: IntCounter,
}

#[derive(Clone, Copy)]
pub(crate) enum Ground {
    Identity,
    Rights,
    Limit,
    /// A change that its route has turned down.
    Request,
}

impl Guard {
    pub fn start(config: Config) -> Result<Self, Error> {
        let valid = "a metric has a valid name";
        let refusals = Opts::new(
            "geminga_access_refusals_total",
            "Refusals: for a caller's identity, its rights, a limit, or a change that cannot be made",
        );
        let metrics = Metrics {
            refusals: IntCounterVec::new(refusals, &["ground"]).expect(valid),
            delayed: IntCounter::new("geminga_access_delayed_total", "Requests held back by a client's rate")
                .expect(valid),
            missing: IntCounter::new("geminga_audit_missing_total", "Entries that the audit log lacks").expect(valid),
        };
        let authenticator = Some(config.providers).filter(|it| !it.is_empty()).map(Authenticator::start).transpose()?;
        let is_audited = authenticator.is_some() || config.audit_dir.is_some();
        let audit =
            is_audited.then(|| Audit::start(config.audit_dir.as_deref(), metrics.missing.clone())).transpose()?;
        let (superusers, metrics_roles, allowances) =
            (config.superusers, config.metrics_roles, Allowances::new(config.caps));
        Ok(Self(Arc::new(Parts { authenticator, superusers, metrics_roles, audit, allowances, metrics })))
    }

    /// Adds its own metrics to a node's, and decides who sees those that name tenants.
    pub fn show_metrics(&self, node: &Node) {
        let guard = self.clone();
        node.guard_tenant_metrics(move |request| guard.clone().shows_tenants(request));
        let Metrics { refusals, delayed, missing } = &self.0.metrics;
        node.metric(Ok(refusals.clone()));
        node.metric(Ok(delayed.clone()));
        node.metric(Ok(missing.clone()));
    }

    pub fn is_on(&self) -> bool {
        self.0.authenticator.is_some()
    }

    /// Who asks when this server acts by itself, or on a request that it has already allowed.
    pub fn itself(&self) -> Caller {
        if self.is_on() { Caller::Node } else { Caller::Unchecked }
    }

    /// Whether it meets every need, whatever the catalog says.
    pub fn is_unrestricted(&self, caller: &Caller) -> bool {
        !self.is_on() || *caller == Caller::Node || caller.role().is_some_and(|role| self.0.superusers.contains(role))
    }

    pub fn check(&self, caller: &Caller, need: &Need, grants: &impl Grants) -> Result<(), Denied> {
        match caller.role() {
            _ if self.is_unrestricted(caller) => Ok(()),
            Some(role) if need.is_met(role, grants) => Ok(()),
            Some(role) => Err(Denied(format!("the role {role:?} is not authorized: this needs {need}"))),
            None => Err(Denied("this came through a node that has no authentication, and this one needs it".into())),
        }
    }

    /// There is no identity for a node, nor on a server without authentication.
    pub(crate) async fn identify(
        &self,
        origin: &Origin,
        credentials: &Credentials,
    ) -> Result<(Caller, Option<Identity>), Failure> {
        match &self.0.authenticator {
            _ if origin.proof == Proof::Node => Ok((Caller::Node, None)),
            None => Ok((Caller::Unchecked, None)),
            Some(authenticator) => {
                let identity = authenticator.identify(credentials, origin).await?;
                Ok((Caller::Role(identity.role.clone()), Some(identity)))
            }
        }
    }

    /// Nodes have no limits. What they pass on has been counted where it came in.
    fn client(caller: &Caller, address: IpAddr) -> Option<Client> {
        match caller {
            Caller::Node => None,
            Caller::Role(role) => Some(Client::Role(role.clone())),
            Caller::Unchecked => Some(Client::Address(address)),
        }
    }

    pub(crate) fn hold(&self, caller: &Caller, origin: &Origin, holding: Holding) -> Result<Option<Held>, String> {
        Self::client(caller, origin.address.ip()).map(|client| self.0.allowances.hold(&client, holding)).transpose()
    }

    pub(crate) fn pace(&self, caller: &Caller, origin: &Origin) -> Result<Duration, String> {
        let client = Self::client(caller, origin.address.ip());
        let delay = client.map_or(Ok(Duration::ZERO), |client| self.0.allowances.pace(&client))?;
        self.0.metrics.delayed.inc_by(u64::from(!delay.is_zero()));
        Ok(delay)
    }

    /// A request that a node has passed on is recorded by that node, which knows the client's address.
    pub(crate) fn note_refusal(&self, origin: &Origin, ground: Ground, entry: impl FnOnce() -> Entry) {
        if origin.proof != Proof::Node {
            self.0
                .metrics
                .refusals
                .with_label_values(&[["identity", "rights", "limit", "request"][ground as usize]])
                .inc();
            self.0.audit.iter().zip([entry]).for_each(|(audit, entry)| audit.refusal(entry()));
        }
    }
}

impl Default for Guard {
    fn default() -> Self {
        Self::start(Config::default()).expect("it has no files to read")
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard").field("is_on", &self.is_on()).finish()
    }
}
