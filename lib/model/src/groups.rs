//! The groups of bookies that a ledger may be stored on.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::{Mutex, PoisonError};

use crate::{Invalid, check_label};

/// The group of a bookie that names none.
pub const DEFAULT_GROUP: &str = "default";
/// In a list, it stands for every group.
const ANY_GROUP: &str = "*";
const MAX_LIST_BYTES: usize = 512;

/// Each distinct pair of lists is kept once, until the process ends, which makes [`Groups`] a plain value.
static KNOWN: Mutex<BTreeMap<[String; 2], Groups>> = Mutex::new(BTreeMap::new());

/// Names between commas, sorted, and each in one list only.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Lists {
    primary: &'static str,
    secondary: &'static str,
}

/// Primary groups, and secondary ones for when those cannot hold a safe ensemble.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Groups(&'static Lists);

impl Groups {
    /// The default group alone.
    pub const DEFAULT: Self = Self(&Lists { primary: DEFAULT_GROUP, secondary: "" });
    /// No bookie is in these.
    pub const NONE: Self = Self(&Lists { primary: "", secondary: "" });

    /// From two lists of names between commas. Without a primary group, the default group is that.
    pub fn new(primary: &str, secondary: &str) -> Result<Self, Invalid> {
        let (mut primary, secondary) = (names(primary)?, names(secondary)?);
        if primary.is_empty() {
            primary.insert(DEFAULT_GROUP);
        }
        let secondary = &secondary - &primary;
        let lists = [primary, secondary].map(|names| Vec::from_iter(names).join(","));
        if lists == [DEFAULT_GROUP, ""] {
            return Ok(Self::DEFAULT);
        }
        let keep = |lists: &[String; 2]| {
            let [primary, secondary] = lists.clone().map(|list| &*list.leak());
            Self(Box::leak(Box::new(Lists { primary, secondary })))
        };
        Ok(*KNOWN.lock().unwrap_or_else(PoisonError::into_inner).entry(lists).or_insert_with_key(keep))
    }

    /// As [`Groups::new`] takes it.
    pub fn primary(self) -> &'static str {
        self.0.primary
    }

    pub fn secondary(self) -> &'static str {
        self.0.secondary
    }

    pub fn is_primary(self, group: &str) -> bool {
        has(self.primary(), group)
    }

    /// Whether a group is primary or secondary.
    pub fn admits(self, group: &str) -> bool {
        self.is_primary(group) || has(self.secondary(), group)
    }
}

fn names(list: &str) -> Result<BTreeSet<&str>, Invalid> {
    if list.len() > MAX_LIST_BYTES {
        return Err(Invalid(format!("a list of groups has {} bytes, and may have {MAX_LIST_BYTES}", list.len())));
    }
    let names = list.split(',').map(str::trim).filter(|name| !name.is_empty());
    names.map(|name| if name == ANY_GROUP { Ok(name) } else { check_label("group", name).map(|()| name) }).collect()
}

fn has(list: &str, group: &str) -> bool {
    list.split_terminator(',').any(|name| name == group || name == ANY_GROUP)
}

impl fmt::Display for Groups {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.primary(), self.secondary()) {
            ("", _) => f.write_str("no valid group"),
            (primary, "") => write!(f, "group {primary}"),
            (primary, secondary) => write!(f, "group {primary} or else {secondary}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_that_mean_the_same_are_equal() {
        let groups = Groups::new(" silver, gold,,gold", "spare,gold").unwrap();
        assert_eq!(groups, Groups::new("gold,silver", "spare").unwrap());
        assert_eq!(groups.to_string(), "group gold,silver or else spare");
        assert_eq!(Groups::new("", "default"), Ok(Groups::DEFAULT));
    }

    #[test]
    fn only_named_groups_are_admitted() {
        let groups = Groups::new("gold", "spare").unwrap();
        let standing = |group| (groups.is_primary(group), groups.admits(group));
        assert_eq!(
            ["gold", "spare", "gol", "default"].map(standing),
            [(true, true), (false, true), (false, false), (false, false)]
        );
        assert!(
            Groups::new("gold", "*").unwrap().admits("any")
                && !Groups::NONE.admits("default")
                && !Groups::NONE.admits("")
        );
    }

    #[test]
    fn a_bad_list_is_named() {
        assert!(Groups::new("gold;silver", "").unwrap_err().0.contains("\"gold;silver\""));
        assert!(Groups::new("gold", &"g,".repeat(300)).unwrap_err().0.contains("600 bytes"));
    }
}
