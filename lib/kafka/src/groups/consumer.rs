//! Reading what consumers put in their metadata and assignments. To the protocol itself both are opaque.

use std::collections::BTreeSet;

use bytes::Buf;

pub const PROTOCOL_TYPE: &str = "consumer";

/// The topics of a subscription, which every version begins with.
pub fn subscribed(mut metadata: &[u8]) -> Option<BTreeSet<&str>> {
    metadata.try_get_i16().ok()?;
    list(&mut metadata, text)
}

/// The partitions of an assignment, by topic.
pub fn assigned(mut assignment: &[u8]) -> Option<Vec<(String, Vec<i32>)>> {
    assignment.try_get_i16().ok()?;
    list(&mut assignment, |rest| Some((text(rest)?.to_owned(), list(rest, |rest| rest.try_get_i32().ok())?)))
}

/// Nothing is set aside for the count, which a client chose.
fn list<'a, T, C: FromIterator<T>>(rest: &mut &'a [u8], item: impl Fn(&mut &'a [u8]) -> Option<T>) -> Option<C> {
    (0..rest.try_get_i32().ok()?).map(|_| item(rest)).collect()
}

fn text<'a>(rest: &mut &'a [u8]) -> Option<&'a str> {
    let length = rest.try_get_u16().ok()?;
    std::str::from_utf8(rest.split_off(..usize::from(length))?).ok()
}
