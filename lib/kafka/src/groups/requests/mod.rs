//! Kafka's requests about groups: checked, permitted, and put to the group's task.

mod admin;
mod commit;
mod fetch;
mod find;
mod members;
mod newer;

use std::collections::BTreeSet;

use futures::{StreamExt, stream};
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::protocol::StrBytes;

use super::limits::{MAX_ANSWER_BYTES, MAX_NAME_BYTES};
use super::loaded::Name;
use super::membership::Identity;
use crate::Act;
use crate::context::Context;
use crate::fault::Fault;

/// How many of the groups that one request names are asked at once.
const GROUPS_AT_ONCE: usize = 4;

fn is_name(text: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&text.len())
}

fn check_group(group: &str) -> Result<(), Fault> {
    match is_name(group) {
        true => Ok(()),
        false => Err(Fault::new(InvalidGroupId, format!("a group's name has 1 to {MAX_NAME_BYTES} bytes"))),
    }
}

async fn permit(cx: &Context, act: Act<'_>, denied: ResponseError) -> Result<(), Fault> {
    cx.access.permit(act).await.map_err(|refusal| Fault::of(refusal, denied, CoordinatorNotAvailable))
}

/// The group, if the client may `act` on it and has come to the right broker.
async fn reach<'a>(cx: &Context, group: &'a str, act: fn(&'a str) -> Act<'a>) -> Result<Name, ResponseError> {
    check_group(group).map_err(|fault| fault.error)?;
    permit(cx, act(group), GroupAuthorizationFailed).await.map_err(|fault| fault.error)?;
    if !cx.access.roster().coordinator(cx.namespace(), group).is_some_and(|broker| cx.is_me(broker)) {
        return Err(NotCoordinator);
    }
    Ok(Name { namespace: cx.namespace().clone(), group: group.to_owned() })
}

/// Whether the client may `act` on a topic. An error is for the whole request.
async fn may(cx: &Context, act: Act<'_>) -> Result<bool, ResponseError> {
    match permit(cx, act, TopicAuthorizationFailed).await {
        Ok(()) => Ok(true),
        Err(fault) if fault.error == CoordinatorNotAvailable => Err(fault.error),
        Err(_) => Ok(false),
    }
}

fn identity(id: &str, instance: Option<&StrBytes>) -> Result<Identity, ResponseError> {
    if id.len() > MAX_NAME_BYTES || instance.is_some_and(|instance| instance.len() > MAX_NAME_BYTES) {
        return Err(UnknownMemberId);
    }
    Ok(Identity { id: id.to_owned(), instance: instance.filter(|it| !it.is_empty()).map(StrBytes::to_string) })
}

fn code<T>(outcome: &Result<T, ResponseError>) -> i16 {
    outcome.as_ref().map_or_else(ResponseError::code, |_| 0)
}

/// Each group once, in the order given.
fn distinct<T>(mut asked: Vec<T>, group: impl Fn(&T) -> &StrBytes) -> Vec<T> {
    let mut seen = BTreeSet::new();
    asked.retain(|it| seen.insert(group(it).clone()));
    asked
}

/// Awaits the answer and its size for each group. Those that would make the response too large are put off.
async fn gather<T: Send>(
    asked: Vec<impl Future<Output = (StrBytes, Result<(T, usize), ResponseError>)> + Send>,
) -> Vec<(StrBytes, Result<T, ResponseError>)> {
    let (mut answers, mut all, mut bytes) = (stream::iter(asked).buffered(GROUPS_AT_ONCE), Vec::new(), 0);
    while let Some((group, outcome)) = answers.next().await {
        let is_late = bytes > MAX_ANSWER_BYTES;
        bytes += outcome.as_ref().map_or(0, |(_, bytes)| *bytes);
        all.push((group, if is_late { Err(CoordinatorLoadInProgress) } else { outcome.map(|(answer, _)| answer) }));
    }
    all
}
