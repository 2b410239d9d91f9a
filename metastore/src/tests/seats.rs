//! Nodes that are told only addresses, while names resolve late or wrongly.

use geminga_node::{Listener, Node};

use super::network::address;
use super::rig::{Rig, patiently, until};
use crate::admin::run_among;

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
