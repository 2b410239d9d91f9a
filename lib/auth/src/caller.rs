//! On whose behalf something is asked.

use std::sync::Arc;

const MAX_ROLE_BYTES: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Caller {
    /// Nobody has asked who it is. Only a server without authentication lets it do anything.
    Unchecked,
    /// One of our own nodes, on its own behalf.
    Node,
    Role(Arc<str>),
}

impl Caller {
    pub fn role(&self) -> Option<&str> {
        match self {
            Self::Role(role) => Some(role),
            Self::Unchecked | Self::Node => None,
        }
    }

    /// What a node says, with a request that it passes on, of where that came from.
    pub fn vouched(&self) -> Option<String> {
        (*self != Self::Node).then(|| self.role().unwrap_or_default().to_owned())
    }

    /// Whom a request is from, given what its sender says. Only a node is believed.
    pub fn on_behalf(&self, vouched: Option<&str>) -> Self {
        match (self, vouched) {
            (Self::Node, Some("")) => Self::Unchecked,
            (Self::Node, Some(role)) => Self::Role(role.into()),
            _ => self.clone(),
        }
    }
}

pub fn check_role(role: &str) -> Result<(), String> {
    match role.is_empty() || role.len() > MAX_ROLE_BYTES || role.contains(char::is_control) {
        true => Err(format!("a role has from 1 to {MAX_ROLE_BYTES} bytes, and no control characters")),
        false => Ok(()),
    }
}
