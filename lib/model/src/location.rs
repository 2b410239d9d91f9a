//! Where a node stands, and which part of that is expected to fail as one.

use std::fmt;
use std::str::FromStr;

use crate::names::quoted;
use crate::{Invalid, check_label};

/// A zone, and a rack within it. Written `zone/rack`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Location {
    pub zone: String,
    pub rack: String,
}

impl Location {
    pub fn new(zone: &str, rack: &str) -> Result<Self, Invalid> {
        check_label("zone", zone)?;
        check_label("rack", rack)?;
        Ok(Self { zone: zone.to_owned(), rack: rack.to_owned() })
    }

    /// The name of the fault domain that holds this location.
    pub fn domain(&self, kind: FaultDomain) -> String {
        match kind {
            FaultDomain::Zone => self.zone.clone(),
            FaultDomain::Rack => self.to_string(),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.zone, self.rack)
    }
}

/// The unit whose loss a cluster is set up to survive. Configured, never inferred from who is alive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FaultDomain {
    #[default]
    Zone,
    Rack,
}

impl FromStr for FaultDomain {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text {
            "zone" => Ok(Self::Zone),
            "rack" => Ok(Self::Rack),
            _ => Err(Invalid(format!("{} is not a fault domain: use zone or rack", quoted(text)))),
        }
    }
}

impl fmt::Display for FaultDomain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Zone => "zone",
            Self::Rack => "rack",
        })
    }
}
