//! The steps of a scenario.

use std::fmt;
use std::time::Duration;

use serde::Deserialize;

use super::Target;

const MAX_SPAN: Duration = Duration::from_secs(24 * 3600);
const MAX_ROUNDS: usize = 1000;

/// A duration, written with its unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Span(pub Duration);

impl Span {
    fn patience() -> Self {
        Self(Duration::from_secs(90))
    }
}

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let span = humantime::parse_duration(&text).ok().filter(|span| *span <= MAX_SPAN);
        span.map(Self).ok_or_else(|| format!("{text:?} is not a duration: write up to 24h, such as 250ms or 5s"))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(Duration::from_millis(self.0.as_millis() as u64)).fmt(f)
    }
}

/// Bytes, written with a unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Size(pub u64);

impl TryFrom<String> for Size {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let size = text.parse::<bytesize::ByteSize>();
        size.map(|size| Self(size.0)).map_err(|_| format!("{text:?} is not a size: write one such as 2MiB"))
    }
}

/// Which of the target's traffic a partition stalls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Direction {
    #[default]
    Both,
    In,
    Out,
}

/// How far a migration has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Stage {
    Copying,
    Switching,
    #[default]
    Ended,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(tag = "do", rename_all = "kebab-case", deny_unknown_fields)]
pub(crate) enum Step {
    Kill {
        nodes: Target,
    },
    Terminate {
        nodes: Target,
    },
    Start {
        nodes: Target,
    },
    /// Terminates and starts each node in turn, with writes flowing again before the next.
    Restart {
        nodes: Target,
    },
    Pause {
        nodes: Target,
    },
    Resume {
        nodes: Target,
    },
    Partition {
        nodes: Target,
        #[serde(default)]
        direction: Direction,
    },
    Slow {
        nodes: Target,
        delay: Span,
    },
    Wipe {
        nodes: Target,
    },
    /// Gives the bookies small disks, and waits until the load has filled them.
    Fill {
        nodes: Target,
        size: Size,
        #[serde(default = "Span::patience")]
        timeout: Span,
    },
    Rot {
        nodes: Target,
    },
    /// The object store takes requests, and carries none out until it is healed.
    StallStore {},
    /// Undoes every fault that is in force.
    Heal {},
    Repair {
        on: bool,
    },
    /// Starts to move the namespace to the next cluster.
    Migrate {
        rate: Option<Size>,
        topics_at_once: Option<u32>,
    },
    AbortMigration {},
    WaitForMigration {
        #[serde(default)]
        stage: Stage,
        #[serde(default = "Span::patience")]
        timeout: Span,
    },
    /// Ends every producer and consumer, and opens them again, under the same names, in this region.
    MoveClients {
        to: String,
    },
    /// Until every region has every message that had a receipt when this began.
    WaitForReplication {
        #[serde(default = "Span::patience")]
        timeout: Span,
    },
    /// With `undo` it is a fault, which `heal` or the drill's end undoes.
    Run {
        command: String,
        undo: Option<String>,
        #[serde(default = "Span::patience")]
        timeout: Span,
    },
    Wait {
        #[serde(rename = "for")]
        least: Span,
        up_to: Option<Span>,
    },
    WaitForFlow {
        #[serde(default = "Span::patience")]
        timeout: Span,
    },
    WaitForDamage {
        #[serde(default = "Span::patience")]
        timeout: Span,
    },
    WaitForRedundancy {
        #[serde(default = "Span::patience")]
        timeout: Span,
    },
    WaitForMetric {
        nodes: Target,
        name: String,
        #[serde(default = "Span::patience")]
        timeout: Span,
    },
    /// Each round takes one list of steps, chosen by the seed, and after it those of `then`.
    Random {
        rounds: usize,
        choices: Vec<Vec<Step>>,
        #[serde(default)]
        then: Vec<Step>,
    },
}

impl Step {
    /// The nodes that it acts on. Only a drill's own cluster can take such a step.
    pub fn target(&self) -> Option<&Target> {
        match self {
            Self::Kill { nodes }
            | Self::Terminate { nodes }
            | Self::Start { nodes }
            | Self::Restart { nodes }
            | Self::Pause { nodes }
            | Self::Resume { nodes }
            | Self::Partition { nodes, .. }
            | Self::Slow { nodes, .. }
            | Self::Wipe { nodes }
            | Self::Fill { nodes, .. }
            | Self::Rot { nodes }
            | Self::WaitForMetric { nodes, .. } => Some(nodes),
            _ => None,
        }
    }

    pub fn needs_bookies(&self) -> bool {
        matches!(self, Self::Wipe { .. } | Self::Fill { .. } | Self::Rot { .. })
    }

    pub fn is_about_migration(&self) -> bool {
        matches!(self, Self::Migrate { .. } | Self::AbortMigration {} | Self::WaitForMigration { .. })
    }

    /// Whether it only watches.
    pub fn is_wait(&self) -> bool {
        use Step::*;
        matches!(
            self,
            Wait { .. }
                | WaitForFlow { .. }
                | WaitForDamage { .. }
                | WaitForRedundancy { .. }
                | WaitForMetric { .. }
                | WaitForMigration { .. }
                | WaitForReplication { .. }
        )
    }

    /// As a report says it, with `nodes` for its target.
    pub fn describe(&self, nodes: &str) -> String {
        match self {
            Self::Kill { .. } => format!("Kill {nodes}"),
            Self::Terminate { .. } => format!("Terminate {nodes}"),
            Self::Start { .. } => format!("Start {nodes}"),
            Self::Restart { .. } => format!("Restart {nodes}"),
            Self::Pause { .. } => format!("Pause {nodes}"),
            Self::Resume { .. } => format!("Resume {nodes}"),
            Self::Partition { direction: Direction::Both, .. } => format!("Cut off {nodes}"),
            Self::Partition { direction: Direction::In, .. } => format!("Cut traffic into {nodes}"),
            Self::Partition { direction: Direction::Out, .. } => format!("Cut traffic out of {nodes}"),
            Self::Slow { delay, .. } => format!("Delay {nodes} by {delay} each way"),
            Self::Wipe { .. } => format!("Wipe the disk of {nodes}"),
            Self::Fill { .. } => format!("Fill the disk of {nodes}"),
            Self::Rot { .. } => format!("Flip bits on the disk of {nodes}"),
            Self::StallStore {} => "Stall the object store".to_owned(),
            Self::Heal {} => "Heal".to_owned(),
            Self::Repair { on } => format!("Turn repair {}", if *on { "on" } else { "off" }),
            Self::Migrate { .. } => "Start a migration".to_owned(),
            Self::AbortMigration {} => "Abort the migration".to_owned(),
            Self::WaitForMigration { stage: Stage::Copying, .. } => "Wait until messages are being copied".to_owned(),
            Self::WaitForMigration { stage: Stage::Switching, .. } => "Wait until topics are moving".to_owned(),
            Self::WaitForMigration { stage: Stage::Ended, .. } => "Wait until the migration has ended".to_owned(),
            Self::MoveClients { to } => format!("Move the clients to {to}"),
            Self::WaitForReplication { .. } => "Wait until every region has caught up".to_owned(),
            Self::Run { command, .. } => format!("Run {command}"),
            Self::Wait { .. } => "Keep the load running".to_owned(),
            Self::WaitForFlow { .. } => "Wait until writes flow".to_owned(),
            Self::WaitForDamage { .. } => "Wait until the audit finds damage".to_owned(),
            Self::WaitForRedundancy { .. } => "Wait for full redundancy".to_owned(),
            Self::WaitForMetric { name, .. } => format!("Wait for {name} on {nodes}"),
            Self::Random { rounds, .. } => format!("Take {rounds} random rounds"),
        }
    }
}

/// What the types alone do not refuse.
pub(super) fn check(steps: &[Step]) -> Result<(), String> {
    if steps.is_empty() {
        return Err("a list of steps is empty".to_owned());
    }
    steps.iter().zip(1..).try_for_each(|(step, number)| {
        let outcome = match step {
            Step::Wait { least, up_to: Some(most) } if most < least => Err("`up_to` is less than `for`".to_owned()),
            Step::Random { rounds, choices, .. } if choices.is_empty() || !(1..=MAX_ROUNDS).contains(rounds) => {
                Err(format!("`random` needs 1 to {MAX_ROUNDS} rounds, and at least one choice"))
            }
            Step::Random { choices, then, .. } => choices.iter().try_for_each(|choice| {
                let round = [&choice[..], then].concat();
                let is_nested = round.iter().any(|step| matches!(step, Step::Random { .. }));
                if is_nested { Err("`random` cannot be inside `random`".to_owned()) } else { check(&round) }
            }),
            _ => Ok(()),
        };
        outcome.map_err(|problem| format!("step {number}: {problem}"))
    })
}
