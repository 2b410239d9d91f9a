//! Whether clients should be sent to this broker.
//!
//! What all brokers suffer alike, and serve through, leaves it ready: a metastore that is away, or bookies that are full.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use geminga_node::waiting_for;
use prometheus::IntGauge;
use tokio::time::{Instant, sleep, timeout};

use crate::service::Shared;

const CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// What passes sooner than this changes nothing.
const PATIENCE: Duration = Duration::from_secs(3);

impl Shared {
    pub(crate) async fn follow_readiness(&self) -> Infallible {
        let gauge = |name, help| self.node.metric(IntGauge::new(format!("geminga_broker_{name}"), help));
        let can_write = gauge("can_write", "1 while enough bookies take writes for the default quorum");
        let has_metastore = gauge("has_metastore", "1 while the metastore renews this broker's lease");
        let first = async {
            let writable = || timeout(CHECK_INTERVAL, self.ledgers.writable(self.config.placement()));
            while writable().await.is_err() && self.hindrance().is_some() {
                has_metastore.set(self.ownership.is_fresh().into());
            }
        };
        waiting_for(&format!("enough bookies for {}", self.config.default_quorum), first).await;
        let mut fine_at = Instant::now();
        loop {
            can_write.set(self.can_write().into());
            has_metastore.set(self.ownership.is_fresh().into());
            match (self.hindrance(), self.node.is_ready()) {
                (None, true) => fine_at = Instant::now(),
                (None, false) => {
                    fine_at = Instant::now();
                    self.node.set_ready(true);
                    tracing::info!("serving {}", self.ownership.me().service_url);
                }
                (Some(why), true) if fine_at.elapsed() >= PATIENCE => {
                    self.node.set_ready(false);
                    tracing::warn!("this broker is not ready: {why}");
                }
                (Some(_), _) => {}
            }
            sleep(CHECK_INTERVAL).await;
        }
    }

    fn hindrance(&self) -> Option<&'static str> {
        let reaches_enough =
            || self.ledgers.judge(BTreeSet::new()).can_place(self.config.placement(), |it| it.reachable);
        if self.ownership.session().is_none() {
            Some("it has given up its bundles, and has yet to join again")
        } else {
            (!self.can_write() && !reaches_enough()).then_some("it reaches too few bookies for the default quorum")
        }
    }
}
