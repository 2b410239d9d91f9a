//! A bookie affinity binds only if it was set while bookies had groups. A field that is never shown says that it was.

use geminga_model::{Groups, Invalid};
use serde_json::Value;

use super::{Policies, keys};

/// The groups that a value names.
pub(super) fn groups(value: &Value) -> Result<Groups, Invalid> {
    let list = |field: &str| value[field].as_str().unwrap_or_default();
    Groups::new(list("bookkeeperAffinityGroupPrimary"), list("bookkeeperAffinityGroupSecondary"))
}

pub(super) fn make_binding(value: &mut Value) {
    value[keys::AFFINITY_BINDS] = "true".into();
}

/// Makes a stored value fit to be shown.
pub fn reveal(value: &mut Value) {
    value.as_object_mut().map(|fields| fields.remove(keys::AFFINITY_BINDS));
}

impl Policies {
    /// An affinity that makes no sense admits no bookie: writes wait, and nothing reaches bookies that were not meant.
    pub fn bookie_groups(&self) -> Groups {
        let binding = self.0.get(keys::BOOKIE_AFFINITY.name).filter(|_| !self.has_idle_affinity());
        binding.map_or(Groups::DEFAULT, |value| groups(value).unwrap_or(Groups::NONE))
    }

    /// Whether there is an affinity that does not bind.
    pub fn has_idle_affinity(&self) -> bool {
        self.0.get(keys::BOOKIE_AFFINITY.name).is_some_and(|value| value.get(keys::AFFINITY_BINDS).is_none())
    }
}

#[test]
fn an_affinity_from_a_release_without_groups_binds_only_once_it_is_set_again() {
    use serde_json::json;
    let (affinity, policy) = (json!({"bookkeeperAffinityGroupPrimary": "gold"}), super::find(&keys::BOOKIE_AFFINITY));
    let mut policies: Policies = serde_json::from_value(json!({"bookieAffinity": affinity})).unwrap();
    assert_eq!((policies.bookie_groups(), policies.has_idle_affinity()), (Groups::DEFAULT, true));
    policy.set(&mut policies, policy.accept(&affinity, policy.endpoint(super::Level::Namespace).unwrap()).ok());
    assert_eq!((policies.bookie_groups(), policies.has_idle_affinity()), (Groups::new("gold", "").unwrap(), false));
}
