//! Lists, adds, removes and replaces members.

use std::time::Duration;

use futures::future::join_all;
use geminga_node::waiting_for;
use geminga_rpc::metastore::member_change::Change;
use geminga_rpc::metastore::{self as rpc, Identity, MemberChange, Membership, View};
use tokio::time::sleep;

use super::Admin;
use crate::Error;
use crate::admission::identity;
use crate::config::flags;
use crate::server::joining::look_at;

const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Leader,
    Voter,
    Learner,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub id: u64,
    pub address: String,
    pub role: Role,
    /// Its `zone/rack`. This and `applied` are `None` if it did not answer.
    pub location: Option<String>,
    /// The last entry of the log that it has applied.
    pub applied: Option<u64>,
}

impl Admin {
    /// The members, as the leader knows them or, with no leader, the member that knows most. It does not wait.
    pub async fn members(&self) -> Result<Vec<Member>, Error> {
        let mut best = self.best_view(self.addresses.clone()).await?;
        if !best.leading {
            let named = best.members().iter().map(|member| member.address.clone());
            best = self.best_view(named.chain(self.addresses.clone()).collect()).await?;
        }
        let statuses = best.members().iter().map(async |member| {
            let view = look_at(&member.address, &self.dialer).await.filter(|view| identity(view).disk == member.disk);
            let role = match member.learner {
                true => Role::Learner,
                false if best.leading && identity(&best).id == member.id => Role::Leader,
                false => Role::Voter,
            };
            let (location, applied) = view.map(|view| (view.location, view.applied)).unzip();
            Member { id: member.id, address: member.address.clone(), role, location, applied }
        });
        Ok(join_all(statuses).await)
    }

    /// Adds the node that runs at `address` as a learner, and returns its id once it has caught up and votes.
    pub async fn add(&self, address: &str) -> Result<u64, Error> {
        self.add_expecting(address, None).await
    }

    /// Changes nothing if another node than the `expected` one answers, as it may while a name is stale.
    pub(super) async fn add_expecting(&self, address: &str, expected: Option<&Identity>) -> Result<u64, Error> {
        let ours = self.leaders_view().await?;
        let looking = async {
            loop {
                match look_at(address, &self.dialer).await {
                    Some(view) => return view,
                    None => sleep(POLL_INTERVAL).await,
                }
            }
        };
        let view = waiting_for(&format!("a metastore node to start at {address}"), looking).await;
        let (new, our_flags) = (identity(&view), flags(ours.cluster()));
        if let Some(expected) = expected.filter(|it| (it.id, it.disk) != (new.id, new.disk)) {
            return Err(Error::Unavailable(format!("{address} leads to another node than this node {}", expected.id)));
        }
        if view.restored || ![0, identity(&ours).group].contains(&new.group) {
            let remedy = "start it with an empty data directory, and with this metastore's members in --peers";
            return Err(Error::Invalid(format!("the node at {address} holds another metastore's data; {remedy}")));
        }
        if flags(view.cluster()) != our_flags {
            return Err(Error::Invalid(format!("the node at {address} is of another cluster; give it `{our_flags}`")));
        }
        let member = rpc::Member { id: new.id, disk: new.disk, address: address.to_owned(), learner: true };
        let catching_up = async {
            while self.change(Change::Add(member.clone())).await?.voters().all(|voter| voter != new.id) {
                sleep(POLL_INTERVAL).await;
            }
            Ok(new.id)
        };
        waiting_for(&format!("node {} to catch up", new.id), catching_up).await
    }

    /// A leader hands over first. The node stops by itself, if it runs.
    pub async fn remove(&self, id: u64) -> Result<(), Error> {
        self.change(Change::Remove(id)).await.map(drop)
    }

    /// Adds, then removes, so that there are never fewer copies than before. Returns the new member's id.
    pub async fn replace(&self, old: u64, address: &str) -> Result<u64, Error> {
        let membership = self.leaders_view().await?.membership.unwrap_or_default();
        if membership.get(old).is_none() && !membership.removed.contains(&old) {
            return Err(Error::Invalid(format!("no member has the id {old}; see `geminga metastore members`")));
        }
        match self.add(address).await? {
            new if new == old => Err(Error::Invalid(format!("the node at {address} is {old} itself; name a new one"))),
            new if membership.get(new).is_some_and(|member| member.address != address) => Err(Error::Invalid(format!(
                "the node at {address} is member {new}, which has another address; name a new one, or use `remove`"
            ))),
            new => self.remove(old).await.map(|()| new),
        }
    }

    async fn change(&self, change: Change) -> Result<Membership, Error> {
        let request = &MemberChange { change: Some(change) };
        let call = self.leader.call(|mut route| async move { route.control.change_members(request.clone()).await });
        Ok(waiting_for("the metastore's leader", call).await?.into_inner())
    }

    async fn leaders_view(&self) -> Result<View, Error> {
        let call = self.leader.call(|mut route| async move { route.observe().await });
        Ok(waiting_for("the metastore's leader", call).await?.0)
    }

    async fn best_view(&self, addresses: Vec<String>) -> Result<View, Error> {
        let views =
            join_all(addresses.iter().map(|address| look_at(address, &self.dialer))).await.into_iter().flatten();
        let best = views.filter(|view| view.applied > 0).max_by_key(|view| (view.term, view.leading, view.applied));
        best.ok_or_else(|| {
            let addresses = self.addresses.join(", ");
            Error::Unavailable(format!("no member of a metastore answers at {addresses}; check that the nodes run"))
        })
    }
}
