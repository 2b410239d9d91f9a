//! What a bookie is sent: frames, and the requests in them. None stops the store, and what it accepts it keeps.
#![no_main]

use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use geminga_bookie::{Identity, MemoryIndex, Options, Store};
use geminga_fuzz::{Input, within};
use geminga_journal::SimDisk;
use geminga_model::{BookieId, ClusterId, LedgerId};
use geminga_rpc::bookie::request::Operation;
use geminga_rpc::bookie::{Add, Entry, Fence, ListEntries, Read, Request, RequestFrame, Status, WriteConfirmed};
use geminga_rpc::frames::{FrameReader, FrameWriter};
use prost::Message;

const MAX_FRAME_BYTES: usize = 64 << 10;
const IDENTITY: Identity = Identity { bookie: BookieId::from_u128(1), cluster: ClusterId::from_u128(2) };

fn request(input: &mut Input) -> Request {
    let ledger = input.number();
    let entry = |input: &mut Input| {
        Entry::sealed(ledger, input.number(), input.number(), Default::default(), input.part().to_vec().into())
    };
    let operation = match input.below(6) {
        0 => Operation::Fence(Fence {}),
        1 => Operation::ListEntries(ListEntries {}),
        2 => Operation::WriteConfirmed(WriteConfirmed { confirmed: input.number() }),
        3 => {
            let (first, last, max_bytes) = (input.number(), input.number(), input.number() as u32);
            Operation::Read(Read { first, last, max_bytes, fence: input.below(4) == 1 })
        }
        _ => {
            let entries = (0..input.below(4)).map(|_| entry(input)).collect();
            Operation::Add(Add { entries, purpose: input.below(4) as i32 })
        }
    };
    Request { tag: input.number(), ledger, operation: Some(operation) }
}

/// A few frames, with edits.
fn stream(input: &mut Input, cx: &mut Context) -> Vec<u8> {
    let (mut writer, mut bytes) = (FrameWriter::default(), Vec::new());
    for _ in 0..input.below(4) {
        let requests = (0..input.below(6)).map(|_| request(input)).collect();
        writer.push(&RequestFrame { requests, ..Default::default() });
    }
    assert!(matches!(writer.poll_flush(cx, &mut bytes), Poll::Ready(Ok(()))));
    input.edited(&[bytes])
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let (cx, disk) = (&mut Context::from_waker(Waker::noop()), Arc::new(SimDisk::new(0)));
    let options = Options { file_bytes: Some(8 << 10), ..Options::default() };
    let open = || Store::open(disk.clone(), Arc::new(MemoryIndex::new()), IDENTITY, &options, LedgerId(0));
    let (stream, store) = (stream(&mut Input(data), cx), open().unwrap());
    let (mut socket, mut reader, mut stored) = (&stream[..], FrameReader::new(MAX_FRAME_BYTES), Vec::new());
    while let Poll::Ready(Ok(Some(bytes))) = within(3 * MAX_FRAME_BYTES, || reader.poll_next(cx, &mut socket)) {
        let Ok(frame) = within(256 * bytes.len() + 1024, || RequestFrame::decode_bounded(bytes)) else { break };
        assert_eq!(RequestFrame::decode_bounded(frame.encode_to_vec().into()).unwrap(), frame);
        for (request, reply) in frame.requests.iter().zip(store.handle(frame.requests.clone()).unwrap()) {
            assert!(reply.tag == request.tag && reply.entries.iter().all(|entry| entry.is_intact(request.ledger)));
            if let (Some(Operation::Add(add)), Status::Ok) = (&request.operation, reply.status()) {
                stored.extend(add.entries.iter().map(|entry| (request.ledger, entry.id, entry.checksum)));
            }
        }
    }
    drop(store);
    disk.crash();
    let store = open().unwrap();
    for (ledger, id, checksum) in stored {
        let operation = Some(Operation::Read(Read { first: id, last: id, max_bytes: 0, fence: false }));
        let replies = store.handle(vec![Request { tag: 0, ledger, operation }]).unwrap();
        assert_eq!(Vec::from_iter(replies[0].entries.iter().map(|entry| entry.checksum)), [checksum]);
    }
});
