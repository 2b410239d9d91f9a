//! Members are changed, and backups taken and restored, under running clients.

use std::fs;
use std::time::{Duration, SystemTime};

use geminga_meta::{COLLECTION_PAUSED_KEY, Cluster, Error, ID_COUNTER_KEY, Meta, Mirror, Session, Txn};
use geminga_model::ClusterNumber;

use super::network::address;
use super::rig::{Rig, advance, cluster, patiently, put};
use crate::Config;
use crate::admin::{Admin, Role, restore};

fn admin(rig: &Rig) -> Admin {
    Admin::connect(&rig.addresses(), &rig.observer).unwrap()
}

async fn next_id(meta: &Meta) -> (u64, u64) {
    loop {
        match meta.commit(Txn::new().advance(ID_COUNTER_KEY, ClusterNumber::COUNT)).await {
            Err(Error::Unknown) => {}
            outcome => return outcome.unwrap().committed().map(|it| (it.number, it.revision)).unwrap(),
        }
    }
}

#[tokio::test]
async fn every_member_is_replaced_under_a_client_that_was_given_only_the_old_ones() {
    patiently(async {
        let mut rig = Rig::started(3).await;
        let (meta, admin, done) = (rig.client().await, admin(&rig), geminga_node::CancellationToken::new());
        let counting = async {
            let mut count = 0;
            while !done.is_cancelled() {
                count += 1;
                assert_eq!(advance(&meta, "n").await, count);
            }
            count
        };
        let replacing = async {
            let (leader, dead) = (rig.leader().await, rig.follower().await);
            rig.stop(dead).await;
            rig.start(4).await;
            assert_eq!(admin.replace(dead, &address(4)).await.unwrap(), 4);
            assert_eq!(admin.replace(dead, &address(4)).await.unwrap(), 4);
            rig.start(dead).await;
            assert!(rig.failure(dead).await.contains("has been removed"));
            for (old, new) in [(leader, 5), (6 - leader - dead, 6)] {
                rig.start(new).await;
                admin.replace(old, &address(new)).await.unwrap();
                assert!(rig.failure(old).await.contains("has been removed"));
            }
            // Their --peers name only themselves and members that are gone.
            rig.stop_all().await;
            for id in [4, 5, 6] {
                rig.start(id).await;
            }
            done.cancel();
        };
        let (count, ()) = tokio::join!(counting, replacing);
        assert_eq!(advance(&meta, "n").await, count + 1);
        let members = Admin::connect(&[address(rig.leader().await)], &rig.observer).unwrap().members().await.unwrap();
        assert_eq!(members.iter().map(|member| member.id).collect::<Vec<_>>(), [4, 5, 6]);
        assert!(members.iter().all(|member| member.role != Role::Learner));
    })
    .await;
}

#[tokio::test]
async fn a_change_that_would_lose_the_majority_or_let_a_stranger_in_is_refused() {
    patiently(async {
        let mut rig = Rig::started(1).await;
        let admin = admin(&rig);
        let refused = |result: Result<(), crate::Error>, expected: &str| {
            let refusal = result.unwrap_err().to_string();
            assert!(refusal.contains(expected), "{refusal}");
        };
        refused(admin.remove(1).await, "the only voter");
        refused(admin.remove(9).await, "no member has the id 9");
        refused(admin.replace(9, &address(2)).await.map(drop), "no member has the id 9");
        refused(admin.replace(1, &address(1)).await.map(drop), "itself");
        rig.start_with(Config { peers: [(7, address(7))].into(), ..rig.config(7) }).await;
        super::rig::until(async || rig.view(7).await.leading.then_some(())).await;
        refused(admin.add(&address(7)).await.map(drop), "another metastore's data");
        let peers = [8, 9].map(|id| (id, address(id))).into();
        rig.start_with(Config { peers, cluster: cluster("other"), ..rig.config(8) }).await;
        refused(admin.add(&address(8)).await.map(drop), "of another cluster");
        for id in [2, 3] {
            rig.start(id).await;
            admin.add(&address(id)).await.unwrap();
        }
        let second = rig.network.listening.lock()[&2].clone();
        rig.network.listening.lock().insert(9, second);
        refused(admin.replace(3, &address(9)).await.map(drop), "is member 2");
        rig.stop(3).await;
        tokio::time::sleep(Duration::from_secs(2)).await;
        refused(admin.remove(2).await, "no majority");
        let down = admin.members().await.unwrap().pop().unwrap();
        assert_eq!((down.id, down.role, down.applied), (3, Role::Voter, None));
        for id in [3, 2] {
            // The first attempts may find the other voter out of touch, on a busy machine.
            super::rig::until(async || admin.remove(id).await.ok()).await;
        }
        put(&rig.client().await, "alone", "").await;
    })
    .await;
}

#[tokio::test]
async fn one_backup_restored_twice_reuses_no_number_and_running_clients_recover() {
    patiently(async {
        let mut rig = Rig::started(3).await;
        let (meta, file) = (rig.client().await, rig.root.path().join("backup"));
        let cluster = Cluster::read(&meta).await.unwrap().unwrap();
        let mirror = Mirror::start(&meta, "m/", |stored| Ok(stored.value.clone())).await.unwrap();
        let session = Session::start(&meta, Duration::from_secs(20)).await.unwrap();
        assert!(meta.commit(Txn::new().put_leased("m/leased", "", session.lease())).await.is_ok());
        let version = put(&meta, "m/old", vec![1; 3 << 20]).await;
        let backup = admin(&rig).backup(&file).await.unwrap();
        assert_eq!((backup.cluster.as_str(), backup.revision, backup.keys), ("test", version, 4));
        assert!(admin(&rig).backup(&file).await.unwrap_err().to_string().contains("it exists"));

        for holder in [3, 1] {
            put(&meta, "m/newer", "").await;
            let (used, lease) = (next_id(&meta).await, meta.grant(Duration::from_secs(60)).await.unwrap());
            mirror.catch_up().await;
            rig.stop_all().await;
            let occupied = restore(&file, &rig.dir(holder), SystemTime::now()).unwrap_err();
            assert!(occupied.to_string().contains("restore to an empty directory"));
            rig.ids().into_iter().for_each(|id| fs::remove_dir_all(rig.dir(id)).unwrap());
            let restored = restore(&file, &rig.dir(holder), SystemTime::now()).unwrap();
            rig.start_all().await;

            let (id, revision) = next_id(&meta).await;
            assert!(id > used.0 && restored.revision > used.1 && revision > restored.revision);
            assert_eq!(id % ClusterNumber::COUNT, cluster.number.get());
            assert!(meta.grant(Duration::from_secs(60)).await.unwrap() > lease);
            assert_eq!(Cluster::read(&meta).await.unwrap().unwrap(), cluster);
            assert_eq!(meta.get("m/old").await.unwrap().unwrap().version, restored.revision);
            assert!(meta.get(COLLECTION_PAUSED_KEY).await.unwrap().is_some());
            mirror.catch_up().await;
            assert_eq!(mirror.read(|map| map.keys().cloned().collect::<Vec<_>>()), ["m/old"]);
        }
        session.ended().await;
    })
    .await;
}

#[tokio::test]
async fn a_bad_backup_or_a_wrong_clock_restores_nothing() {
    patiently(async {
        let rig = Rig::started(1).await;
        let (file, bad, target) = (rig.root.path().join("backup"), rig.root.path().join("bad"), rig.dir(2));
        let meta = rig.client().await;
        put(&meta, "a", vec![1; 2 << 20]).await;
        put(&meta, "b", "").await;
        admin(&rig).backup(&file).await.unwrap();
        let (good, now, year) = (fs::read(&file).unwrap(), SystemTime::now(), Duration::from_secs(365 * 86_400));
        let mut flipped = good.clone();
        flipped[good.len() / 2] ^= 1;
        for (bytes, now, expected) in [
            (&good[..0], now, "not a backup"),
            (&good[..good.len() - 4096], now, "cut short"),
            (&flipped, now, "damaged"),
            (&good, now - year, "clock is earlier"),
            (&good, now + 100 * year, "past 2^53"),
        ] {
            fs::write(&bad, bytes).unwrap();
            let refusal = restore(&bad, &target, now).unwrap_err().to_string();
            assert!(refusal.contains(expected), "{refusal}");
            assert_eq!(fs::read_dir(&target).map_or(0, Iterator::count), 0);
        }
    })
    .await;
}
