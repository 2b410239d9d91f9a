//! Runs a node that is told only addresses, as a pod is: it finds its own id, and makes itself a member.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use futures::future::join_all;
use geminga_journal::RealDisk;
use geminga_node::{DataDirLock, Dialer, Listener, Node};
use geminga_rpc::metastore::{Identity, View};
use tokio::time::sleep;

use super::Admin;
use crate::admission::identity;
use crate::replica::MAX_MEMBERS;
use crate::server::joining::look_at;
use crate::{Config, Error, files};

/// A new id ends in the node's place in the list, so two that join at once choose different ones.
const ID_STEP: u64 = 10;
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// A node that is removed is about to be stopped. If it ended at once it would be restarted, and join again.
const REMOVED_LINGER: Duration = Duration::from_secs(120);

/// [`crate::run`], with the `id` and `peers` of `config` worked out from `members`, which has this node's address.
pub async fn run_among(members: &[String], mut config: Config, node: Node, listener: Listener) -> Result<(), Error> {
    let own = listener.advertised().to_owned();
    if !members.contains(&own) {
        return Err(Error::Invalid(format!("--members does not list this node: add {own}, or correct --advertise")));
    } else if members.len() > MAX_MEMBERS || (1..members.len()).any(|i| members[..i].contains(&members[i])) {
        return Err(Error::Invalid(format!("--members must list up to {MAX_MEMBERS} addresses, each once")));
    }
    let views = look_around(members, &own, &node.dialer).await;
    let stored = {
        let _lock = DataDirLock::acquire(&config.data_dir)?;
        let disk = RealDisk::open(&config.data_dir)?;
        match files::stored_identity(&disk)? {
            Some(stored) if is_removed(&stored, &views) => {
                tracing::warn!("this directory was that of node {}, which has been removed; erasing it", stored.id);
                files::erase(&disk).map(|()| None)?
            }
            stored => stored,
        }
    };
    (config.id, config.peers) = seat(members, &own, stored.as_ref(), &views);
    config.peers_are_guessed = true;
    let (id, data_dir, admin) = (config.id, config.data_dir.clone(), Admin::connect(members, &node.dialer)?);
    // A guessed id may be another node's too. The directory's is not.
    let me = {
        let _lock = DataDirLock::acquire(&data_dir)?;
        files::identify(&RealDisk::open(&data_dir)?, id, config.expected_cluster(), rand::random())?
    };
    let mut has_joined = false;
    let ended = tokio::select! {
        ended = crate::run(config, node.clone(), listener) => ended,
        never = admin.take_seat(&me, &own, &mut has_joined) => match never {},
    };
    if ended.is_err() && has_joined {
        let views = look_around(members, &own, &node.dialer).await;
        if files::stored_identity(&RealDisk::open(&data_dir)?)?.is_some_and(|stored| is_removed(&stored, &views)) {
            tracing::warn!("node {id} has been removed; if it is started again, it joins as a new member");
            return node.shutdown.run_until_cancelled(sleep(REMOVED_LINGER)).await.map_or(Ok(()), |()| ended);
        }
    }
    ended
}

impl Admin {
    /// Adds this node unless it is a member, and then removes any other that has its address: that one's disk is gone.
    pub(crate) async fn take_seat(&self, me: &Identity, own: &str, has_joined: &mut bool) -> Infallible {
        let id = me.id;
        let attempt = async || {
            self.add_expecting(own, Some(me)).await?;
            for earlier in self.members().await?.iter().filter(|it| it.address == own && it.id != id) {
                self.remove(earlier.id).await?;
                tracing::info!("node {id} has replaced node {}, which had its address", earlier.id);
            }
            Ok::<_, Error>(())
        };
        while let Err(cause) = attempt().await {
            tracing::warn!("cannot become a member yet: {cause}");
            sleep(RETRY_INTERVAL).await;
        }
        *has_joined = true;
        std::future::pending().await
    }
}

async fn look_around(members: &[String], own: &str, dialer: &Dialer) -> Vec<View> {
    let looks = members.iter().filter(|address| *address != own).map(|address| look_at(address, dialer));
    join_all(looks).await.into_iter().flatten().collect()
}

fn is_removed(stored: &Identity, views: &[View]) -> bool {
    let of_its_group = views.iter().filter(|view| stored.group != 0 && identity(view).group == stored.group);
    of_its_group.filter_map(|view| view.membership.as_ref()).any(|it| it.removed.contains(&stored.id))
}

/// This node's id and peers. While the members are out of reach both are guesses. Admission refuses an id that has been
/// used, and the next start guesses again. It admits any other, even if the peers' ids are all wrong.
fn seat(members: &[String], own: &str, stored: Option<&Identity>, views: &[View]) -> (u64, BTreeMap<u64, String>) {
    let places = || (1..).zip(members.iter().cloned());
    let place = places().find(|(_, address)| address == own).map_or(1, |(place, _)| place);
    let joined = stored.filter(|stored| stored.group != 0);
    let known =
        views.iter().filter(|view| view.applied > 0 && joined.is_none_or(|it| it.group == identity(view).group));
    let newest = known.max_by_key(|view| (view.term, view.leading, view.applied));
    let Some(membership) = newest.and_then(|view| view.membership.as_ref()) else {
        return match joined {
            Some(joined) => (joined.id, BTreeMap::from([(joined.id, own.to_owned())])),
            None => (place, places().collect()),
        };
    };
    let is_listed = |stored: &&Identity| membership.get(stored.id).is_some_and(|member| member.disk == stored.disk);
    let used = membership.members.iter().map(|member| member.id).chain(membership.removed.iter().copied());
    let unused = (used.max().unwrap_or(0) / ID_STEP + 1) * ID_STEP + place;
    let id = joined.or(stored.filter(is_listed)).map_or(unused, |stored| stored.id);
    // While a member is being replaced, two have one address. The later one is there.
    let others: BTreeMap<_, _> = membership.members.iter().map(|member| (member.address.as_str(), member.id)).collect();
    let others = others.into_iter().filter(|&(address, other)| address != own && other != id).take(MAX_MEMBERS - 1);
    (id, others.chain([(own, id)]).map(|(address, id)| (id, address.to_owned())).collect())
}

#[cfg(test)]
mod tests {
    use geminga_rpc::metastore::{Member, Membership};

    use super::*;

    const GROUP: u64 = 7;

    /// That of a member of a group at a, b and c, in which each disk is 100 times its id, and 14 was removed.
    fn view() -> View {
        let member =
            |(id, address): (u64, &str)| Member { id, disk: 100 * id, address: address.into(), learner: false };
        let membership = Membership { members: (1..).zip(["a", "b", "c"]).map(member).collect(), removed: vec![14] };
        View { identity: Some(disk(1, 100, GROUP)), membership: Some(membership), applied: 9, ..View::default() }
    }

    fn disk(id: u64, disk: u64, group: u64) -> Identity {
        Identity { id, disk, group, cluster: None }
    }

    fn ids(own: &str, stored: Option<Identity>, views: &[View]) -> (u64, Vec<u64>) {
        let (id, peers) = seat(&["a", "b", "c", "d", "e"].map(String::from), own, stored.as_ref(), views);
        assert_eq!(peers[&id], own);
        (id, peers.into_keys().collect())
    }

    #[test]
    fn founders_take_their_places_and_keep_them() {
        assert_eq!(ids("b", None, &[View::default()]), (2, vec![1, 2, 3, 4, 5]));
        assert_eq!(ids("b", Some(disk(2, 200, 0)), &[view()]), (2, vec![1, 2, 3]));
        assert_eq!(ids("d", Some(disk(24, 5, GROUP)), &[]), (24, vec![24]));
    }

    #[test]
    fn newcomers_and_a_wiped_member_take_ids_that_were_never_used() {
        assert_eq!(ids("d", None, &[view()]), (24, vec![1, 2, 3, 24]));
        assert_eq!(ids("e", None, &[view()]).0, 25);
        assert_eq!(ids("b", Some(disk(2, 201, 0)), &[view()]), (22, vec![1, 3, 22]));
    }

    #[test]
    fn only_its_own_group_can_say_that_a_directory_is_to_be_erased() {
        assert!(is_removed(&disk(14, 5, GROUP), &[view()]));
        for kept in [disk(14, 5, GROUP + 1), disk(14, 5, 0), disk(2, 200, GROUP)] {
            assert!(!is_removed(&kept, &[view()]));
        }
    }
}
