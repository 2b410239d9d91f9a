//! Nodes that are told only addresses, while names resolve late or wrongly.

use std::time::Duration;

use geminga_node::{Listener, Node};
use geminga_rpc::metastore::Identity;

use super::network::address;
use super::rig::{Rig, patiently, until};
use crate::admin::{Admin, run_among};
use crate::admission::identity;

#[tokio::test]
async fn a_newcomer_that_guessed_its_peers_takes_their_addresses_from_the_log() {
    patiently(async {
        let rig = Rig::started(3).await;
        let listener = Listener::bind(([127, 0, 0, 1], 0).into(), "node-4.invalid").await.unwrap();
        let own = listener.advertised().to_owned();
        rig.network.listening.lock().insert(4, own.replace("node-4.invalid", "127.0.0.1"));
        // As from 1-1-1 to 2-2-1: members 2 and 3 are third and fifth in the list.
        let members = [address(1), address(9), address(2), own.clone(), address(3)];
        let node = Node::new(rig.network.dialer(4).await);
        rig.cut(4, [1, 2, 3]);
        let checking = async {
            assert_eq!(rig.view(4).await.members()[2].address, address(2));
            rig.heal();
            let view =
                until(async || Some(rig.view(4).await).filter(|view| view.applied > 0 && view.members().len() == 4))
                    .await;
            let shown: Vec<_> = view.members().iter().map(|member| (member.id, member.address.clone())).collect();
            assert_eq!(shown, [(1, address(1)), (2, address(2)), (3, address(3)), (4, own.clone())]);
            node.shutdown.cancel();
        };
        tokio::join!(run_among(&members, rig.config(4), node.clone(), listener), checking).0.unwrap();
    })
    .await;
}

#[tokio::test]
async fn a_successor_changes_nothing_until_its_name_leads_to_itself() {
    patiently(async {
        let mut rig = Rig::started(3).await;
        rig.stop(3).await;
        rig.start(4).await;
        let (own, me) = (address(3), identity(&rig.view(4).await));
        let admin = Admin::connect(&[address(1), address(2)], &rig.observer).unwrap();
        let ids = async || admin.members().await.unwrap().iter().map(|member| member.id).collect::<Vec<_>>();
        let resolve_to = |id: u64| {
            let mut listening = rig.network.listening.lock();
            let real = listening[&id].clone();
            listening.insert(3, real);
            rig.network.reset.notify_waiters();
        };
        resolve_to(1);
        let (twin, [mut has_joined, mut twin_has_joined]) = (Identity { id: 1, ..me.clone() }, [false; 2]);
        let checking = async {
            tokio::select! {
                never = admin.take_seat(&twin, &own, &mut twin_has_joined) => match never {},
                () = tokio::time::sleep(Duration::from_secs(3)) => {}
            }
            assert_eq!(ids().await, [1, 2, 3]);
            resolve_to(4);
            until(async || (admin.members().await.ok()?.iter().map(|it| it.id).eq([1, 2, 4])).then_some(())).await;
        };
        tokio::select! {
            never = admin.take_seat(&me, &own, &mut has_joined) => match never {},
            () = checking => {}
        }
    })
    .await;
}
