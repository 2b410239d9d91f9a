//! The proxies and the disk faults, on sockets and files of the tests' own.

use std::io::ErrorKind;

use geminga_node::Listener;
use rand::SeedableRng;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};

use super::*;
use crate::load::PAYLOAD_MAGIC;

/// Long enough for a byte that is not held to arrive. A slow machine can only make these tests pass.
const A_WHILE: Duration = Duration::from_millis(150);

/// A network of `near`, which dials, and `far`, which listens.
async fn two_ends() -> (Network, Dialer, Listener) {
    let listener = Listener::loopback().await.unwrap();
    let port = listener.advertised().rsplit_once(':').unwrap().1.parse().unwrap();
    let ends =
        vec![Endpoint { name: "near".into(), ports: vec![] }, Endpoint { name: "far".into(), ports: vec![port] }];
    let network = Network::start(ends).await.unwrap();
    let dialer = Dialer::through(&network.proxies["near"]);
    (network, dialer, listener)
}

async fn connected(dialer: &Dialer, listener: &Listener) -> (TcpStream, TcpStream) {
    (dialer.connect(listener.advertised()).await.unwrap(), listener.accept().await.0)
}

fn impose(network: &Network, direction: Direction, delay: Option<Duration>) -> Obstacle {
    let rule =
        Arc::new(Rule { inside: ["far".to_owned()].into(), direction, delay, affected_bytes: AtomicU64::new(0) });
    network.impose(rule.clone());
    Obstacle(rule)
}

#[tokio::test]
async fn a_one_way_cut_holds_bytes_and_even_the_close_until_it_is_lifted() {
    let (network, dialer, listener) = two_ends().await;
    let (mut near, mut far) = connected(&dialer, &listener).await;
    let obstacle = impose(&network, Direction::In, None);
    far.write_u8(1).await.unwrap();
    assert_eq!(near.read_u8().await.unwrap(), 1);
    near.write_all(b"late").await.unwrap();
    drop(near);
    obstacle.evidence().await.unwrap();
    assert!(timeout(A_WHILE, far.read_u8()).await.is_err());
    network.lift_all();
    let mut arrived = Vec::new();
    far.read_to_end(&mut arrived).await.unwrap();
    assert_eq!((&arrived[..], network.received_bytes("far")), (&b"late"[..], 4));
}

#[tokio::test]
async fn what_a_severed_connection_held_never_arrives_and_a_new_one_works() {
    let (network, dialer, listener) = two_ends().await;
    let (mut near, mut far) = connected(&dialer, &listener).await;
    near.write_u8(1).await.unwrap();
    assert_eq!(far.read_u8().await.unwrap(), 1);
    let obstacle = impose(&network, Direction::In, None);
    near.write_u8(2).await.unwrap();
    obstacle.evidence().await.unwrap();
    network.sever(["near".to_owned()].into());
    network.lift_all();
    assert!(far.read_u8().await.is_err());
    let (mut near, mut far) = connected(&dialer, &listener).await;
    near.write_u8(3).await.unwrap();
    assert_eq!(far.read_u8().await.unwrap(), 3);
}

#[tokio::test]
async fn a_dead_node_refuses_connections_unless_a_cut_hides_that() {
    let (network, dialer, listener) = two_ends().await;
    let address = listener.advertised().to_owned();
    drop(listener);
    assert_eq!(dialer.connect(&address).await.unwrap_err().kind(), ErrorKind::ConnectionRefused);
    impose(&network, Direction::Out, None);
    assert!(timeout(A_WHILE, dialer.connect(&address)).await.is_err());
}

#[tokio::test]
async fn a_delay_keeps_every_byte_and_its_order() {
    let (network, dialer, listener) = two_ends().await;
    let (mut near, mut far) = connected(&dialer, &listener).await;
    impose(&network, Direction::Both, Some(A_WHILE));
    let started = Instant::now();
    near.write_u32(7).await.and(near.write_u32(8).await).unwrap();
    assert_eq!(far.read_u64().await.unwrap(), 7 << 32 | 8);
    assert!(started.elapsed() >= A_WHILE);
}

#[tokio::test]
async fn a_proxy_refuses_a_port_that_is_not_the_clusters() {
    let (_network, dialer, _listener) = two_ends().await;
    let outsider = Listener::loopback().await.unwrap();
    assert!(dialer.connect(outsider.advertised()).await.unwrap_err().to_string().contains("403"));
}

#[test]
fn rot_flips_one_bit_in_each_payload_even_across_a_window_and_touches_nothing_else() {
    let dir = tempfile::tempdir().unwrap();
    let (path, starts) = (dir.path().join("log"), [0, (1 << 20) - 4, (1 << 20) + 68]);
    let mut before = vec![0u8; (1 << 20) + 100];
    starts.iter().for_each(|&start| before[start..start + 8].copy_from_slice(PAYLOAD_MAGIC));
    std::fs::write(&path, &before).unwrap();
    assert_eq!(disk::count_payloads(dir.path()).unwrap(), 3);
    assert_eq!(disk::flip_bits(dir.path(), &mut rand::rngs::StdRng::seed_from_u64(1)).unwrap(), 3);
    let after = std::fs::read(&path).unwrap();
    let flips = |range: std::ops::Range<usize>| range.map(|i| (before[i] ^ after[i]).count_ones()).sum::<u32>();
    assert_eq!((starts.map(|start| flips(start..start + 32)), flips(0..before.len())), ([1; 3], 3));
}
