//! The client against a scripted broker.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use geminga_model::TopicName;
use geminga_node::Listener;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::connection::next_frame;
use super::message::acknowledging;
use super::*;
use crate::proto::command_lookup_topic_response::LookupType;
use crate::proto::command_subscribe::InitialPosition;
use crate::proto::*;
use crate::{BatchBuilder, Command, Frame, encode_head, join};

/// The broker's end of one connection.
struct Peer {
    stream: TcpStream,
    input: BytesMut,
    /// What it answers to lookups.
    owner: (LookupType, String),
}

impl Peer {
    async fn accept(listener: &Listener) -> Self {
        let owner = (LookupType::Connect, listener.advertised().to_owned());
        Self { stream: listener.accept().await.0, input: BytesMut::new(), owner }
    }

    async fn send(&mut self, command: impl Into<Command>, payload: &[u8]) {
        let mut out = BytesMut::new();
        encode_head(&command.into(), payload.len(), &mut out);
        self.stream.write_all(&[&out[..], payload].concat()).await.unwrap();
    }

    /// Says yes to every routine request, and returns at the first send, flow, ack or subscription.
    async fn next(&mut self) -> Frame {
        loop {
            let frame = next_frame(&mut self.stream, &mut self.input).await.unwrap();
            let reply: Command = match frame.command {
                Command::Connect(_) => CommandConnected { max_message_size: Some(1000), ..Default::default() }.into(),
                Command::Ping(_) => CommandPong {}.into(),
                Command::PartitionedMetadata(CommandPartitionedTopicMetadata { request_id, .. }) => {
                    CommandPartitionedTopicMetadataResponse { request_id, ..Default::default() }.into()
                }
                Command::Lookup(CommandLookupTopic { request_id, .. }) => CommandLookupTopicResponse {
                    request_id,
                    response: Some(self.owner.0.into()),
                    broker_service_url: Some(format!("pulsar://{}", self.owner.1)),
                    ..Default::default()
                }
                .into(),
                Command::Producer(producer) => CommandProducerSuccess {
                    request_id: producer.request_id,
                    last_sequence_id: Some(4),
                    ..Default::default()
                }
                .into(),
                _ => return frame,
            };
            self.send(reply, b"").await;
        }
    }

    async fn confirm(&mut self, frame: &Frame, entry_id: u64) {
        let Command::Send(CommandSend { producer_id, sequence_id, .. }) = frame.command else { panic!("{frame:?}") };
        let message_id = Some(MessageIdData { ledger_id: 1, entry_id, ..Default::default() });
        self.send(CommandSendReceipt { producer_id, sequence_id, message_id, ..Default::default() }, b"").await;
    }

    async fn admit(&mut self) -> CommandSubscribe {
        let Command::Subscribe(subscribe) = self.next().await.command else { panic!("not a subscription") };
        self.send(CommandSuccess { request_id: subscribe.request_id, schema: None }, b"").await;
        assert!(matches!(self.next().await.command, Command::Flow(_)));
        *subscribe
    }

    async fn deliver(&mut self, consumer_id: u64, entry_id: u64, ack_set: Vec<i64>, entry: Bytes) {
        let message_id = MessageIdData { ledger_id: 1, entry_id, ..Default::default() };
        self.send(CommandMessage { consumer_id, message_id, ack_set, ..Default::default() }, &entry).await;
    }
}

async fn start(options: ClientOptions) -> (Listener, Client, TopicName) {
    let listener = Listener::loopback().await.unwrap();
    let client = Client::new(format!("pulsar://{}", listener.advertised()).parse().unwrap(), options);
    (listener, client, "t".parse().unwrap())
}

fn outgoing(value: &[u8]) -> Outgoing {
    Outgoing { value: Bytes::copy_from_slice(value), ..Default::default() }
}

#[tokio::test]
async fn a_producer_leaves_a_silent_broker_and_resends_only_what_lacks_a_receipt() {
    let (listener, client, topic) =
        start(ClientOptions { keep_alive: Duration::from_millis(300), ..Default::default() }).await;
    let broker = async {
        let mut silent = Peer::accept(&listener).await;
        let (first, second) = (silent.next().await, silent.next().await);
        assert!(matches!(&first.command, Command::Send(send) if send.sequence_id == 5));
        silent.confirm(&first, 0).await;
        let mut successor = Peer::accept(&listener).await;
        assert_eq!(successor.next().await, second);
        successor.confirm(&second, u64::MAX).await;
        successor
    };
    let application = async {
        let mut producer = client.producer(&topic, ProducerOptions::default()).await.unwrap();
        let (first, second) = (producer.send(outgoing(b"a")).await, producer.send(outgoing(b"b")).await);
        assert_eq!(first.await.unwrap().unwrap().to_string(), "1:0");
        assert_eq!(second.await, Ok(None));
    };
    tokio::join!(broker, application);
}

#[tokio::test]
async fn a_silent_service_host_and_a_redirect_do_not_stop_a_producer_nor_does_a_huge_message() {
    let (silent, _, topic) = start(ClientOptions::default()).await;
    let (service, owner) = (Listener::loopback().await.unwrap(), Listener::loopback().await.unwrap());
    let url = format!("pulsar://{},{}", silent.advertised(), service.advertised());
    let client = Client::new(url.parse().unwrap(), ClientOptions::default());
    let redirect = (LookupType::Redirect, owner.advertised().to_owned());
    tokio::spawn(async move { Peer { owner: redirect, ..Peer::accept(&service).await }.next().await });
    let broker = async {
        let mut peer = Peer::accept(&owner).await;
        let batch = peer.next().await;
        peer.confirm(&batch, 3).await;
        peer
    };
    let application = async {
        let options = ProducerOptions { max_batch_messages: 10, ..Default::default() };
        let mut producer = client.producer(&topic, options).await.unwrap();
        let huge = producer.send(outgoing(&[0; 1001])).await;
        let (_first, second) = (producer.send(outgoing(b"a")).await, producer.send(outgoing(b"b")).await);
        assert!(matches!(huge.await, Err(Error::Invalid(problem)) if problem.contains("limit of 1000")));
        assert_eq!(second.await.unwrap().unwrap().to_string(), "1:3:1");
    };
    tokio::join!(broker, application);
}

#[tokio::test]
async fn a_reader_goes_on_after_its_last_entry_and_survives_a_damaged_one() {
    let (listener, client, topic) = start(ClientOptions::default()).await;
    let entry = |value: &[u8]| join(&MessageMetadata::default(), value);
    let broker = async {
        let mut peer = Peer::accept(&listener).await;
        let id = peer.admit().await.consumer_id;
        peer.deliver(id, 0, vec![], entry(b"a")).await;
        drop(peer);
        let mut peer = Peer::accept(&listener).await;
        assert_eq!(peer.admit().await.start_message_id.map(|id| (id.ledger_id, id.entry_id)), Some((1, 0)));
        peer.deliver(id, 0, vec![], entry(b"a")).await;
        peer.deliver(id, 1, vec![], entry(b"cut short").slice(..20)).await;
        peer.deliver(id, 2, vec![], entry(b"b")).await;
        peer
    };
    let application = async {
        let options = ConsumerOptions { start: InitialPosition::Earliest, ..Default::default() };
        let mut reader = client.consumer(&topic, options).await.unwrap();
        assert_eq!(reader.receive().await.unwrap().value, "a");
        assert!(matches!(reader.receive().await, Err(Error::Unreadable { id, .. }) if id.entry == 1));
        assert_eq!(reader.receive().await.unwrap().value, "b");
    };
    tokio::join!(broker, application);
}

#[tokio::test]
async fn a_consumer_skips_the_acknowledged_part_of_a_batch_and_hears_of_a_failed_ack() {
    let (listener, client, topic) = start(ClientOptions::default()).await;
    let broker = async {
        let mut peer = Peer::accept(&listener).await;
        let consumer_id = peer.admit().await.consumer_id;
        let mut batch = BatchBuilder::default();
        [b"a", b"b", b"c"].iter().for_each(|value| batch.push(SingleMessageMetadata::default(), *value));
        peer.deliver(consumer_id, 0, vec![0b110], batch.finish(MessageMetadata::default())).await;
        let Command::Ack(ack) = peer.next().await.command else { panic!("not an ack") };
        assert_eq!(ack.message_id[0].ack_set, [0b101]);
        let error = Some(ServerError::MetadataError.into());
        peer.send(CommandAckResponse { request_id: ack.request_id, error, ..Default::default() }, b"").await;
        peer
    };
    let application = async {
        let options = ConsumerOptions { subscription: Some("s".into()), ..Default::default() };
        let mut consumer = client.consumer(&topic, options).await.unwrap();
        let message = consumer.receive().await.unwrap();
        assert_eq!(message.value, "b");
        assert!(matches!(consumer.acknowledge(vec![message.id]).await, Err(Error::Unavailable(_))));
    };
    tokio::join!(broker, application);
}

#[test]
fn a_whole_batch_is_acknowledged_as_its_entry() {
    let ids: Vec<_> = (0..65).map(|index| MessageId { batch: Some((index, 65)), ..Default::default() }).collect();
    assert_eq!(acknowledging(&ids), [MessageIdData::default()]);
    assert_eq!(acknowledging(&ids[1..64])[0].ack_set, [1, 1]);
}

#[test]
fn service_urls_get_default_ports_or_a_clear_refusal() {
    assert_eq!("pulsar+ssl://a".parse(), Ok(ServiceUrl { hosts: vec!["a:6651".into()], is_tls: true }));
    assert_eq!("pulsar://a,b:1,[::1]/".parse::<ServiceUrl>().unwrap().hosts, ["a:6650", "b:1", "[::1]:6650"]);
    for text in ["", "a:1", "http://a:1", "pulsar+tls://a", "pulsar://", "pulsar://a,", "pulsar://a:x", "pulsar://a b"]
    {
        assert!(matches!(text.parse::<ServiceUrl>(), Err(Error::Invalid(_))), "{text}");
    }
}
