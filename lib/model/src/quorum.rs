//! A ledger's layout: ensemble, write quorum and ack quorum, and the bookies that they are drawn from.

use std::fmt;
use std::str::FromStr;

use crate::names::quoted;
use crate::{EntryId, Groups, Invalid};

/// E-Qw-Qa, with E ≥ Qw ≥ Qa ≥ 1. Its bookies are of the default group, unless it is [`Quorum::within`] others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Quorum {
    ensemble: u8,
    write: u8,
    ack: u8,
    groups: Groups,
}

impl Quorum {
    /// The largest ensemble. A set of positions fits in a `u32`.
    pub const MAX_ENSEMBLE: usize = 32;
    /// 3-3-2.
    pub const DEFAULT: Self = Self { ensemble: 3, write: 3, ack: 2, groups: Groups::DEFAULT };
    /// 1-1-1.
    pub const SINGLE: Self = Self { ensemble: 1, write: 1, ack: 1, groups: Groups::DEFAULT };

    pub fn new(ensemble: usize, write: usize, ack: usize) -> Result<Self, Invalid> {
        if ensemble > Self::MAX_ENSEMBLE || write > ensemble || ack > write || ack == 0 {
            return Err(Invalid(format!(
                "quorum {ensemble}-{write}-{ack} is not valid: it needs {} >= ensemble >= write quorum >= ack quorum >= 1",
                Self::MAX_ENSEMBLE
            )));
        }
        Ok(Self { ensemble: ensemble as u8, write: write as u8, ack: ack as u8, groups: Groups::DEFAULT })
    }

    /// The same numbers, of bookies in these groups.
    pub fn within(self, groups: Groups) -> Self {
        Self { groups, ..self }
    }

    pub fn groups(self) -> Groups {
        self.groups
    }

    pub fn ensemble(self) -> usize {
        self.ensemble.into()
    }

    pub fn write(self) -> usize {
        self.write.into()
    }

    pub fn ack(self) -> usize {
        self.ack.into()
    }

    /// The ensemble positions that store an entry.
    pub fn write_set(self, entry: EntryId) -> impl Iterator<Item = usize> + Clone {
        let first = (entry % u64::from(self.ensemble)) as usize;
        (0..self.write()).map(move |i| (first + i) % self.ensemble())
    }
}

impl FromStr for Quorum {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.split('-').map(str::parse).collect::<Result<Vec<usize>, _>>().as_deref() {
            Ok(&[ensemble, write, ack]) => Self::new(ensemble, write, ack),
            _ => Err(Invalid(format!("{} is not a quorum: write ensemble-write-ack, such as 3-3-2", quoted(text)))),
        }
    }
}

impl fmt::Display for Quorum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{}", self.ensemble, self.write, self.ack)?;
        if self.groups == Groups::DEFAULT { Ok(()) } else { write!(f, " in {}", self.groups) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn write_sets_wrap_around_and_keep_all_64_bits() {
        let quorum: Quorum = "3-2-2".parse().unwrap();
        assert_eq!(quorum.write_set(2).collect::<Vec<_>>(), [2, 0]);
        assert_eq!(quorum.write_set(1 << 32).collect::<Vec<_>>(), [1, 2]);
    }

    #[test]
    fn a_bad_quorum_is_named() {
        for text in ["2-3-2", "3-2-3", "3-3-0", "33-3-2", "3-3", "a-b-c"] {
            assert!(text.parse::<Quorum>().unwrap_err().0.contains(text), "{text}");
        }
    }
}
