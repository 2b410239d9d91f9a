//! Conversions to and from the metastore's protocol.

use geminga_rpc::metastore as rpc;
use rpc::answer::Answer;

use crate::{Change, Committed, Condition, Error, KeyValue, LeaseId, Op, Outcome, Range, Txn};

impl From<KeyValue> for rpc::KeyValue {
    fn from(KeyValue { key, value, version, lease }: KeyValue) -> Self {
        Self { key, value, version, lease: lease.map(|lease| lease.0) }
    }
}

impl From<rpc::KeyValue> for KeyValue {
    fn from(rpc::KeyValue { key, value, version, lease }: rpc::KeyValue) -> Self {
        Self { key, value, version, lease: lease.map(LeaseId) }
    }
}

impl From<Change> for rpc::KeyValue {
    fn from(change: Change) -> Self {
        match change {
            Change::Put(stored) => stored.into(),
            Change::Delete { key } => Self { key, ..Self::default() },
        }
    }
}

impl From<rpc::KeyValue> for Change {
    fn from(change: rpc::KeyValue) -> Self {
        if change.version == 0 { Self::Delete { key: change.key } } else { Self::Put(change.into()) }
    }
}

impl From<Range> for rpc::Range {
    fn from(Range { start, end, limit, keys_only }: Range) -> Self {
        Self { start, end, limit, keys_only }
    }
}

impl From<rpc::Range> for Range {
    fn from(rpc::Range { start, end, limit, keys_only }: rpc::Range) -> Self {
        Self { start, end, limit, keys_only }
    }
}

impl From<Txn> for rpc::Txn {
    fn from(txn: Txn) -> Self {
        let conditions = txn.conditions.into_iter().map(|condition| {
            use rpc::condition::Kind;
            let (kind, key, version) = match condition {
                Condition::Version { key, version } => (Kind::Version, key, version),
                Condition::Exists { key } => (Kind::Exists, key, 0),
                Condition::Empty { prefix } => (Kind::Empty, prefix, 0),
            };
            rpc::Condition { kind: kind.into(), key, version }
        });
        let ops = txn.ops.into_iter().map(|op| {
            use rpc::op::Kind;
            let on = |kind: Kind, key| rpc::Op { kind: kind.into(), key, ..rpc::Op::default() };
            match op {
                Op::Put { key, value, lease } => rpc::Op { value, lease: lease.map(|it| it.0), ..on(Kind::Put, key) },
                Op::Delete { key } => on(Kind::Delete, key),
                Op::DeletePrefix { prefix } => on(Kind::DeletePrefix, prefix),
                Op::Advance { key, by } => rpc::Op { by, ..on(Kind::Advance, key) },
                Op::PutNumbered { prefix, value } => rpc::Op { value, ..on(Kind::PutNumbered, prefix) },
            }
        });
        Self { conditions: conditions.collect(), ops: ops.collect() }
    }
}

impl TryFrom<rpc::Txn> for Txn {
    type Error = Error;

    fn try_from(txn: rpc::Txn) -> Result<Self, Error> {
        let conditions = txn.conditions.into_iter().map(|condition| {
            use rpc::condition::Kind;
            let (kind, rpc::Condition { key, version, .. }) = (condition.kind(), condition);
            match kind {
                Kind::Version => Ok(Condition::Version { key, version }),
                Kind::Exists => Ok(Condition::Exists { key }),
                Kind::Empty => Ok(Condition::Empty { prefix: key }),
                Kind::Unspecified => Err(newer("condition")),
            }
        });
        let ops = txn.ops.into_iter().map(|op| {
            use rpc::op::Kind;
            let (kind, rpc::Op { key, value, lease, by, .. }) = (op.kind(), op);
            match kind {
                Kind::Put => Ok(Op::Put { key, value, lease: lease.map(LeaseId) }),
                Kind::Delete => Ok(Op::Delete { key }),
                Kind::DeletePrefix => Ok(Op::DeletePrefix { prefix: key }),
                Kind::Advance => Ok(Op::Advance { key, by }),
                Kind::PutNumbered => Ok(Op::PutNumbered { prefix: key, value }),
                Kind::Unspecified => Err(newer("operation")),
            }
        });
        Ok(Self { conditions: conditions.collect::<Result<_, _>>()?, ops: ops.collect::<Result<_, _>>()? })
    }
}

fn newer(what: &str) -> Error {
    Error::Invalid(format!("this release does not know the {what}: upgrade the metastore"))
}

impl From<Outcome> for Answer {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Committed(Committed { revision, number }) => Self::Committed(rpc::Committed { revision, number }),
            Outcome::Conflict { condition, found } => {
                Self::Conflict(rpc::Conflict { condition: condition as u32, found: found.map(Into::into) })
            }
        }
    }
}

impl From<Error> for Answer {
    fn from(refusal: Error) -> Self {
        match refusal {
            Error::LeaseEnded => Self::LeaseEnded(true),
            Error::Invalid(cause) => Self::Invalid(cause),
            other => Self::Invalid(other.to_string()),
        }
    }
}

impl TryFrom<Answer> for Outcome {
    type Error = Error;

    fn try_from(answer: Answer) -> Result<Self, Error> {
        match answer {
            Answer::Committed(rpc::Committed { revision, number }) => {
                Ok(Self::Committed(Committed { revision, number }))
            }
            Answer::Conflict(rpc::Conflict { condition, found }) => {
                Ok(Self::Conflict { condition: condition as usize, found: found.map(Into::into) })
            }
            Answer::LeaseEnded(_) => Err(Error::LeaseEnded),
            Answer::Invalid(cause) => Err(Error::Invalid(cause)),
            Answer::Lease(_) | Answer::Appended(_) => Err(Error::Unknown),
        }
    }
}
