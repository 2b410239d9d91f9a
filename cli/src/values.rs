//! Parsers for the kinds of value that flags take. Each error says what would be accepted.

use std::net::{IpAddr, Ipv6Addr};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytesize::ByteSize;
use geminga_model::{ClusterNumber, Invalid, check_label};

const MAX_DURATION: Duration = Duration::from_secs(10 * 365 * 24 * 3600);
const MAX_SIZE_BYTES: u64 = 1 << 60;
const MAX_HOST_BYTES: usize = 253;

/// Bytes, plain or with a unit: `5242880`, `5MiB`, `1.5GB`.
pub fn size(text: &str) -> Result<u64, String> {
    let bytes = match text.trim().parse::<u64>() {
        Ok(bytes) => Some(bytes),
        // Without a unit, 1.500 is more likely a grouped thousand than a byte and a half.
        Err(_) if !text.contains(char::is_alphabetic) => None,
        Err(_) => text.trim().parse::<ByteSize>().ok().map(|size| size.0),
    };
    bytes
        .filter(|bytes| (1..=MAX_SIZE_BYTES).contains(bytes))
        .ok_or_else(|| "write a size from 1 byte to 1EiB, such as 5MiB, 10GB or 5242880".to_owned())
}

/// A number with its unit: `250ms`, `5s`, `1h30m`.
pub fn duration(text: &str) -> Result<Duration, String> {
    let duration = humantime::parse_duration(text.trim()).ok().filter(|duration| *duration <= MAX_DURATION);
    duration.ok_or_else(|| "write a duration of up to ten years with its unit, such as 250ms, 5s or 2h".to_owned())
}

/// A host's name or IP address, without a port.
pub fn host(text: &str) -> Result<String, String> {
    let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    let is_name = (1..=MAX_HOST_BYTES).contains(&text.len())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    if bare.parse::<IpAddr>().is_ok_and(|address| address.is_unspecified()) {
        return Err("nobody can connect to that address: write this machine's name or IP address".to_owned());
    }
    match is_name || bare.parse::<Ipv6Addr>().is_ok() {
        true => Ok(text.to_owned()),
        false => Err("write a host name or an IP address, with no scheme or port".to_owned()),
    }
}

/// `host:port`, with brackets around an IPv6 address.
pub fn address(text: &str) -> Result<String, String> {
    let text = text.trim();
    let valid = text.rsplit_once(':').is_some_and(|(name, port)| {
        host(name).is_ok()
            && (!name.contains(':') || name.starts_with('['))
            && port.parse::<u16>().is_ok_and(|port| port != 0)
    });
    valid.then(|| text.to_owned()).ok_or_else(|| "write HOST:PORT, such as 127.0.0.1:7100".to_owned())
}

/// The name of a zone, rack, node or cluster; `what` says which.
pub fn label(what: &'static str) -> impl Fn(&str) -> Result<String, Invalid> + Clone {
    move |text| check_label(what, text).map(|()| text.to_owned())
}

/// `KEY=VALUE`, as a cluster's label is.
pub fn pair(text: &str) -> Result<(String, String), Invalid> {
    let (key, value) = text.split_once('=').ok_or_else(|| Invalid("write KEY=VALUE".into()))?;
    Ok((label("label")(key)?, label("label")(value)?))
}

pub fn cluster_number(text: &str) -> Result<ClusterNumber, String> {
    let number = text.parse().ok().and_then(|number| ClusterNumber::new(number).ok());
    number.ok_or_else(|| format!("write a number from 0 to {}", ClusterNumber::COUNT - 1))
}

/// A time, or an age, in milliseconds since 1970.
pub fn past_time_ms(text: &str) -> Result<u64, &'static str> {
    let ago = || SystemTime::now().checked_sub(duration(text).ok()?);
    let since = humantime::parse_rfc3339(text).ok().or_else(ago).and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    let ms = since.and_then(|since| since.as_millis().try_into().ok());
    ms.ok_or("write a UTC time such as 2030-01-31T09:00:00Z, or an age such as 2h")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_exact_and_doubtful_ones_are_refused() {
        for (text, bytes) in [("5242880", 5 << 20), ("5MiB", 5 << 20), ("5 mib", 5 << 20), ("1.5GB", 1_500_000_000)] {
            assert_eq!(size(text), Ok(bytes), "{text}");
        }
        for text in ["", "0", "-1", "-5MiB", "1.500", "1,5GB", "5 apples", "MiB", "99999999999999999999EiB"] {
            assert!(size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_duration_needs_its_unit() {
        assert_eq!(duration("1m30s"), Ok(Duration::from_secs(90)));
        for text in ["5", "-5s", "soon", "99999999999years"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn an_address_is_a_host_and_a_port() {
        for text in ["localhost:1", "meta-0.svc:7100", "[::1]:7100"] {
            assert_eq!(address(text).as_deref(), Ok(text));
        }
        for text in ["localhost", ":7100", "a:0", "a:70000", "http://a:7100", "::1:7100", "0.0.0.0:7100", "a b:1"] {
            assert!(address(text).is_err(), "{text}");
        }
    }
}
