//! The leaderless log.
