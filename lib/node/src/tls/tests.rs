//! Who gets through a handshake, and as what.

use std::path::Path;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::issue::{self, Holder, LONGEST_LIFE};
use super::*;
use crate::{Dialer, Incoming, Listener};

fn authority(dir: &Path, name: &str) -> Pair {
    let files = Pair::at(&dir.join(name));
    files.write(&issue::authority(name).unwrap()).unwrap();
    files
}

fn issued(authority: &Pair, name: &str, holder: Holder) -> Pair {
    let files = Pair::at(&authority.cert.with_file_name(name));
    files.write(&authority.issue(&holder, LONGEST_LIFE).unwrap()).unwrap();
    files
}

fn node(authority: &Pair, name: &str) -> Result<Tls, Error> {
    let node = Some((issued(authority, name, Holder::Node), authority.cert.clone()));
    Tls::watch(TlsFiles { node, ..TlsFiles::default() })
}

fn client(authority: &Pair, own: Option<&Pair>) -> Dialer {
    Dialer::direct().as_client(Trust::load(Some(&authority.cert), own).unwrap())
}

/// What the server makes of a caller, if it lets it in.
async fn meet(incoming: &mut Incoming, address: &str, dialer: &Dialer) -> Option<Proof> {
    let calling = async {
        let mut stream = dialer.open(address).await.ok()?;
        stream.write_all(b"hello, is this a bookie?").await.ok()?;
        stream.read_to_end(&mut Vec::new()).await.ok()
    };
    tokio::select! {
        (_, origin) = incoming.next() => Some(origin.proof),
        _ = calling => None,
    }
}

#[tokio::test]
async fn a_port_for_nodes_lets_in_no_stranger_and_no_client_of_the_same_authority() {
    let dir = tempfile::tempdir().unwrap();
    let (ours, theirs) = (authority(dir.path(), "ours"), authority(dir.path(), "theirs"));
    let listener = Listener::loopback().await.unwrap().secured(&node(&ours, "one").unwrap());
    let (address, mut incoming) = (listener.advertised().to_owned(), listener.for_nodes());
    let trusting_us = |own: Pair| {
        let [cert, key, ca] = [&own.cert, &own.key, &ours.cert].map(|path| Secret::read(path).unwrap());
        let builder = crypto::client().with_root_certificates(pem::roots(&ca).unwrap());
        let client = builder.with_client_auth_cert(pem::certificates(&cert).unwrap(), pem::key(&key).unwrap());
        let server = for_clients(Pair { cert: &cert, key: &key }, None).unwrap();
        let nodes = Some(Reloading::fixed(NodeConfigs { server, client: Arc::new(client.unwrap()) }));
        Dialer::direct().as_node(&Tls { clients: None, nodes })
    };
    for stranger in [
        Dialer::direct(),
        client(&ours, None),
        trusting_us(issued(&theirs, "foreign", Holder::Node)),
        trusting_us(issued(&ours, "tenant", Holder::Client(NODE_NAME.into()))),
    ] {
        assert_eq!(meet(&mut incoming, &address, &stranger).await, None);
    }
    let fellow = trusting_us(issued(&ours, "two", Holder::Node));
    assert_eq!(meet(&mut incoming, &address, &fellow).await, Some(Proof::Node));
}

#[tokio::test]
async fn a_port_for_clients_tells_nodes_and_clients_apart() {
    let dir = tempfile::tempdir().unwrap();
    let (public, nodes) = (authority(dir.path(), "public"), authority(dir.path(), "nodes"));
    let tls = Tls::watch(TlsFiles {
        server: Some(issued(&public, "server", Holder::Server(vec!["127.0.0.1".into()]))),
        client_ca: Some(public.cert.clone()),
        node: Some((issued(&nodes, "node", Holder::Node), nodes.cert.clone())),
    });
    let (tls, listener) = (tls.unwrap(), Listener::loopback().await.unwrap());
    let (address, mut incoming) = (listener.advertised().to_owned(), listener.secured(&tls).for_clients());
    let mut meet = async |dialer| meet(&mut incoming, &address, &dialer).await;
    assert_eq!(meet(Dialer::direct().as_node(&tls)).await, Some(Proof::Node));
    assert_eq!(meet(client(&public, None)).await, Some(Proof::NoCertificate));
    let alice = meet(client(&public, Some(&issued(&public, "alice", Holder::Client("alice".into()))))).await;
    assert!(matches!(alice, Some(Proof::Client { common_name: Some(name), .. }) if name == "alice"));
    let impostor = Dialer::direct().as_node(&node(&public, "impostor").unwrap());
    for refused in [Dialer::direct(), client(&nodes, None), impostor] {
        assert_eq!(meet(refused).await, None);
    }
}

#[test]
fn a_node_certificate_that_others_would_refuse_is_named_at_the_start() {
    let dir = tempfile::tempdir().unwrap();
    let (ours, theirs) = (authority(dir.path(), "ours"), authority(dir.path(), "theirs"));
    let (good, foreign) = (issued(&ours, "good", Holder::Node), issued(&theirs, "foreign", Holder::Node));
    for (own, expected) in [
        (issued(&ours, "server", Holder::Server(vec!["a".into()])), "server.pem: the certificate lacks the DNS name"),
        (Pair { key: foreign.key.clone(), ..good.clone() }, "good.pem: it does not go with the key"),
        (Pair { cert: good.key.clone(), ..good }, "good.key: it must hold whole certificates"),
        (foreign, "foreign.pem: nodes that trust"),
    ] {
        let error = Tls::watch(TlsFiles { node: Some((own, ours.cert.clone())), ..TlsFiles::default() }).unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
}
