//! A tenant's usage in the whole region: the sum of what each cluster has counted.

use futures::future::join_all;
use geminga_admin::usage::Report;
use http::{StatusCode, header};

use crate::admin::{Answer, Call, json};
use crate::error::Refusal;

/// Every cluster that the tenant is in, or has been in, must answer.
pub(super) async fn summed(call: &Call, tenant: &str) -> Answer {
    let (shared, mut asked) = (&call.shared, call.shared.directory.clusters());
    let needed = shared.patiently(shared.stays(tenant)).await?;
    asked.retain(|cluster| needed.contains(cluster) || shared.directory.is_reachable(cluster));
    let (mut sum, mut absence) = (None::<(Report, _)>, None);
    for (cluster, answer) in asked.iter().zip(join_all(asked.iter().map(|cluster| call.send(cluster))).await) {
        let lacking = |cause: &dyn std::fmt::Display| {
            let name = &cluster.address.name;
            Refusal::unavailable(format!("the usage would be incomplete without the cluster {name}: {cause}"))
        };
        match answer {
            Ok(reply) if reply.status().is_success() => {
                let part: Report = serde_json::from_slice(reply.body()).map_err(|cause| lacking(&cause))?;
                match &mut sum {
                    Some((sum, _)) => part.namespaces.into_iter().for_each(|(name, it)| sum.add(name, it.hours)),
                    None => sum = Some((part, reply.headers().get(header::WARNING).cloned())),
                }
            }
            Ok(reply) if reply.status() == StatusCode::NOT_FOUND => absence = Some(reply),
            Ok(reply) if reply.status().is_client_error() => return Ok(reply),
            _ if !needed.contains(cluster) => {}
            Ok(reply) => return Err(lacking(&format_args!("it answers {}", reply.status()))),
            Err(refusal) => return Err(lacking(&refusal)),
        }
    }
    let Some((sum, warning)) = sum else { return absence.ok_or_else(|| Refusal::not_found("Tenant does not exist")) };
    let mut reply = json(&sum);
    reply.headers_mut().extend(warning.map(|warning| (header::WARNING, warning)));
    Ok(reply)
}
