//! `geminga subscriptions why`.

use geminga_admin::why::{Hole, Why, Whys};

use crate::commands::status::{AdminArgs, plain};
use crate::output;

pub(super) async fn run(admin: &AdminArgs, path: &str) -> anyhow::Result<()> {
    let whys: Whys = admin.get(path).await?;
    if admin.json {
        return output::json(&whys);
    }
    whys.subscriptions.iter().flat_map(lines).try_for_each(|line| output::line(plain(&line)))
}

fn lines(why: &Why) -> Vec<String> {
    let state = if why.is_moving { "is moving" } else { "is not moving" };
    let mut lines = vec![format!("{} on {} {state}; its backlog is {}.", why.subscription, why.topic, why.backlog)];
    lines.extend(why.reasons.iter().map(|reason| format!("  {}", reason.text)));
    if let Some(Hole { message_id, state, holder }) = &why.first_hole {
        let holder = holder.as_ref().map(|it| format!(": {} at {}", it.consumer, it.address)).unwrap_or_default();
        lines.push(format!("  Its first hole, {message_id}, is {}{holder}.", state.replace('_', " ")));
    }
    lines
}
