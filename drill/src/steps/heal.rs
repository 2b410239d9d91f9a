//! The faults that are in force, and how each is undone.

use std::time::Duration;

use super::Player;
use crate::Error;
use crate::check::measure::millis;
use crate::local::Node;
use crate::rig::Obstacle;
use crate::scenario::Step;

pub(crate) struct Fault {
    /// Those that it still touches.
    pub(super) nodes: Vec<Node>,
    undo: Undo,
    /// The event that began it.
    event: usize,
}

pub(super) enum Undo {
    Start,
    Resume,
    Lift(Obstacle),
    Regrow,
    Unstall,
    Run(String, Duration),
}

impl Player<'_> {
    pub(super) fn note_fault(&mut self, nodes: &[Node], undo: Undo) {
        self.faults.push(Fault { nodes: nodes.to_vec(), undo, event: self.record.events.len().saturating_sub(1) });
    }

    /// Takes `nodes` out of the faults of one kind. A fault ends with its last node.
    pub(super) fn forget(&mut self, nodes: &[Node], is_kind: fn(&Undo) -> bool) {
        let now_ms = millis(self.now());
        self.faults.retain_mut(|fault| {
            if !is_kind(&fault.undo) {
                return true;
            }
            fault.nodes.retain(|node| nodes.iter().all(|other| other.name != node.name));
            if fault.nodes.is_empty() {
                self.record.events[fault.event].undone_at_ms = Some(now_ms);
            }
            !fault.nodes.is_empty()
        });
    }

    /// Undoes every fault, the latest first, even if undoing one fails. Then waits until every node is ready.
    pub(super) async fn heal(&mut self) -> Result<String, Error> {
        let now = self.now();
        self.rig.iter().for_each(|rig| rig.clear_network());
        self.record.isolations.iter_mut().for_each(|cut| cut.during.end = cut.during.end.min(now));
        let mut outcomes = Vec::new();
        // A fault stays on the list while it is being undone, so that a drill that is interrupted then tries again.
        while let Some(fault) = self.faults.last() {
            let (nodes, event) = (fault.nodes.clone(), fault.event);
            outcomes.push(match &fault.undo {
                Undo::Run(script, timeout) => {
                    self.shell(script, *timeout).await.map(|said| format!("ran {script}, and {said}"))
                }
                Undo::Lift(obstacle) => {
                    Ok(format!("network restored, after {} bytes met the fault", obstacle.affected_bytes()))
                }
                Undo::Resume => self.rig()?.resume(&nodes),
                Undo::Start => self.rig()?.launch(&nodes),
                Undo::Unstall => self.rig()?.store().map(|store| store.resume()),
                Undo::Regrow => self.rig()?.regrow(&nodes).await,
            });
            self.record.events[event].undone_at_ms = Some(millis(self.now()));
            self.faults.pop();
        }
        let mut said = outcomes.into_iter().collect::<Result<Vec<_>, _>>()?;
        if let Some(rig) = &mut self.rig {
            said.push(rig.require_all_ready().await?);
        }
        Ok(said.join("; "))
    }

    /// For a drill that is cut short. Its own cluster is about to go, but an operator's must not be left broken.
    pub async fn undo_commands(&mut self) -> Result<(), Error> {
        self.faults.retain(|fault| matches!(fault.undo, Undo::Run(..)));
        self.rig = None;
        if self.faults.is_empty() { Ok(()) } else { self.take(&Step::Heal {}).await }
    }
}
