//! Passing questions and admin calls to one cluster.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use geminga_auth::Caller;
use geminga_meta::{Cluster, Meta};
use geminga_node::{Dialer, http_client};
use geminga_pulsar::proto::{CommandLookupTopic, ServerError};
use geminga_pulsar::{Command, FRAME_OVERHEAD_BYTES};
use http::{HeaderMap, Method, Request, Response, header};
use rand::seq::IteratorRandom;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::links::{self, Link, Reach};
use crate::{ClusterAddress, Error};

/// Counts the clusters that an admin call has been passed on to.
pub const HOPS_HEADER: &str = "x-geminga-hops";
/// What a question can grow by when it gets an id of its link's.
const MAX_REQUEST_ID_BYTES: usize = 16;
const MAX_HOPS: u8 = 16;
/// Requests wait for a cluster until it has been out of reach for this long, and then fail at once.
const PATIENCE: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_millis(50);

pub fn hops(headers: &HeaderMap) -> u8 {
    headers.get(HOPS_HEADER).and_then(|value| value.to_str().ok()?.parse().ok()).unwrap_or(0)
}

pub struct Gateway {
    pub address: ClusterAddress,
    meta: Meta,
    zone: String,
    pub(crate) dialer: Dialer,
    reach: watch::Receiver<Reach>,
    _follower: AbortOnDropHandle<()>,
}

impl Gateway {
    pub(crate) fn open(address: ClusterAddress, zone: String, dialer: Dialer) -> Result<Self, Error> {
        let meta = geminga_meta::connect(&address.metastore, &dialer)
            .map_err(|cause| Error::Unreachable(format!("cluster {}: {cause}", address.name)))?;
        let (sender, reach) =
            watch::channel(Reach { cluster: None, problem: None, links: Default::default(), lost_at: Instant::now() });
        let follower = tokio::spawn(links::follow(address.clone(), meta.clone(), dialer.clone(), Arc::new(sender)));
        Ok(Self { address, meta, zone, dialer, reach, _follower: AbortOnDropHandle::new(follower) })
    }

    /// The cluster's record and its metastore, which has been seen to be the right one.
    pub async fn cluster(&self) -> Result<(Cluster, Meta), Error> {
        Ok((self.wait_for("its metastore does not answer", |reach| reach.cluster.clone()).await?, self.meta.clone()))
    }

    /// The brokers that answer now.
    pub fn links(&self) -> Vec<Arc<Link>> {
        self.reach.borrow().links.values().cloned().collect()
    }

    /// One of them, in this process's zone if there is one there.
    pub fn try_link(&self) -> Option<Arc<Link>> {
        self.try_link_at("")
    }

    /// The same, of those that advertise a listener; or of the others, if none does.
    pub fn try_link_at(&self, listener: &str) -> Option<Arc<Link>> {
        self.choose(&self.reach.borrow(), listener)
    }

    /// [`Self::try_link`], once there is one.
    pub async fn link(&self) -> Result<Arc<Link>, Error> {
        self.link_at("").await
    }

    /// [`Self::try_link_at`], once there is one.
    pub async fn link_at(&self, listener: &str) -> Result<Arc<Link>, Error> {
        self.link_where(|link| link.broker.has_listener(listener)).await
    }

    /// A broker that answers, and is `wanted` if any is.
    pub(crate) async fn link_where(&self, wanted: impl Fn(&Link) -> bool) -> Result<Arc<Link>, Error> {
        self.wait_for("none of its brokers answers", |reach| self.prefer(reach, &wanted)).await
    }

    fn choose(&self, reach: &Reach, listener: &str) -> Option<Arc<Link>> {
        self.prefer(reach, |link| link.broker.has_listener(listener))
    }

    fn prefer(&self, reach: &Reach, wanted: impl Fn(&Link) -> bool) -> Option<Arc<Link>> {
        let open = || reach.links.values().filter(|link| !link.connection.is_closed());
        let merit = |link: &Link| (wanted(link), link.broker.zone == self.zone);
        let best = open().map(|link| merit(link)).max()?;
        open().filter(|link| merit(link) == best).choose(&mut rand::rng()).cloned()
    }

    async fn wait_for<T>(&self, otherwise: &str, find: impl Fn(&Reach) -> Option<T>) -> Result<T, Error> {
        let (mut reach, mut found) = (self.reach.clone(), None);
        let is_found = |reach: &Reach| {
            found = find(reach);
            found.is_some()
        };
        let patience = PATIENCE.saturating_sub(self.reach.borrow().lost_at.elapsed());
        _ = timeout(patience, reach.wait_for(is_found)).await;
        found.ok_or_else(|| {
            let why = self.reach.borrow().problem.clone().unwrap_or_else(|| otherwise.to_owned());
            Error::Unreachable(format!("cluster {} is out of reach: {why}", self.address.name))
        })
    }

    /// A broker's answer to a question of this node's own.
    pub async fn relay(&self, query: &Command) -> Result<Command, Error> {
        self.relay_for(&Caller::Node, query).await
    }

    /// Why a caller may not look a topic up, if it may not. A broker knows that without its metastore.
    pub async fn objection(&self, caller: &Caller, topic: &str) -> Result<Option<String>, Error> {
        let query =
            CommandLookupTopic { topic: topic.to_owned(), asks_only_if_allowed: Some(true), ..Default::default() };
        Ok(self.relay_for(caller, &query.into()).await?.query_denial().map(String::from))
    }

    /// A broker's answer to a client's question, within that client's rights. Any of those may be asked twice.
    pub async fn relay_for(&self, caller: &Caller, query: &Command) -> Result<Command, Error> {
        let (began, mut query) = (Instant::now(), query.clone());
        query.query_principal().into_iter().for_each(|principal| *principal = caller.vouched());
        let mut frame = BytesMut::new();
        geminga_pulsar::encode(&query, &mut frame);
        loop {
            let link = self.link().await?;
            // The broker would close the link, which all clients share.
            if frame.len() + MAX_REQUEST_ID_BYTES > link.connection.max_message_bytes + FRAME_OVERHEAD_BYTES {
                let why = format!("it has {} bytes, which is too many for cluster {}", frame.len(), self.address.name);
                return Ok(query.query_failure(ServerError::NotAllowedError, why));
            }
            match link.connection.relay(query.clone()).await {
                Ok(answer) => return Ok(answer),
                Err(cause) if began.elapsed() > PATIENCE => return Err(Error::Unanswered(cause.to_string())),
                Err(_) => sleep(RETRY_INTERVAL).await,
            }
        }
    }

    /// A broker's answer to an admin call of this node's own.
    pub async fn call(&self, method: &Method, target: &str, body: &Bytes, hops: u8) -> Result<Response<Bytes>, Error> {
        self.call_for(&Caller::Node, method, target, body, hops).await
    }

    /// A broker's answer to an admin call that has had so many [`hops`]. It waits for as long as that broker lives.
    pub async fn call_for(
        &self,
        caller: &Caller,
        method: &Method,
        target: &str,
        body: &Bytes,
        hops: u8,
    ) -> Result<Response<Bytes>, Error> {
        if hops >= MAX_HOPS {
            return Err(Error::Unreachable(format!("the request has been passed between clusters {MAX_HOPS} times")));
        }
        let began = Instant::now();
        loop {
            let request = Request::builder().method(method).uri(target).header(HOPS_HEADER, u16::from(hops + 1));
            let request = request.header(header::CONTENT_TYPE, "application/json").body(body.clone());
            let mut request =
                request.map_err(|cause| Error::Unreachable(format!("it cannot be passed on: {cause}")))?;
            geminga_auth::http::vouch(request.headers_mut(), caller);
            let link = self.link().await?;
            let sent = tokio::select! {
                biased;
                sent = http_client::send(&self.dialer, link.http_address(), request) => sent,
                () = self.given_up(&link) => Err(std::io::Error::other("it has gone silent")),
            };
            let cause = match sent {
                Ok(reply) => return Ok(without_transport_headers(reply)),
                Err(cause) => cause,
            };
            let problem = format!("broker {} of cluster {} did not answer", link.broker.name, self.address.name);
            if method != Method::GET && cause.kind() != ErrorKind::ConnectionRefused {
                return Err(Error::Unanswered(format!("{problem}, and may have carried the request out: {cause}")));
            } else if began.elapsed() > PATIENCE {
                return Err(Error::Unreachable(format!("{problem}: {cause}")));
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    /// Returns once a broker has stayed silent for longer than a busy moment would explain.
    pub async fn given_up(&self, link: &Link) {
        const GRACE: Duration = Duration::from_millis(1500);
        let mut reach = self.reach.clone();
        let answers = |reach: &Reach| reach.links.values().any(|it| it.broker.peer_address == link.broker.peer_address);
        while reach.wait_for(|reach| !answers(reach)).await.is_ok()
            && timeout(GRACE, reach.wait_for(answers)).await.is_ok()
        {}
    }
}

impl Link {
    pub fn http_address(&self) -> &str {
        geminga_node::address_of(&self.broker.http_url)
    }
}

fn without_transport_headers(mut reply: Response<Bytes>) -> Response<Bytes> {
    for name in [header::CONTENT_LENGTH, header::DATE, header::CONNECTION, header::TRANSFER_ENCODING] {
        reply.headers_mut().remove(name);
    }
    reply
}
