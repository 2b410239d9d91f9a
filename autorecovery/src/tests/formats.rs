//! What is stored, and what is accepted from outside.

use prost::Message;

use super::*;
use crate::board::Draining;
use crate::settings::SETTINGS_PREFIX;
use crate::{Client, Settings};

#[tokio::test(start_paused = true)]
async fn the_first_releases_settings_are_read_and_a_newer_ones_are_kept() {
    let rig = Rig::new(1).await;
    let stored: [(&str, &[u8]); 5] = [
        ("repair", b"\x08\x00"),
        ("delay", b"\x18\x88\x27"),
        ("rate", b"\x20\x80\x10"),
        ("audit-interval", b"\x28\xd0\x0f"),
        ("newer", b"\x78\x01"),
    ];
    let put = |txn: Txn, (name, value)| txn.put(format!("{SETTINGS_PREFIX}{name}"), value);
    _ = rig.cluster.meta.commit(stored.into_iter().fold(Txn::new(), put)).await.unwrap();
    let first = Settings {
        maintenance_left_ms: None,
        repair: false,
        window_left_ms: None,
        delay_ms: 5000,
        bytes_per_second: 2048,
        audit_interval_ms: 2000,
    };
    assert_eq!(rig.answers.settings().await, Ok(first));
    rig.set_repair(true).await;
    assert_eq!(rig.answers.settings().await, Ok(Settings { repair: true, ..first }));
    assert!(rig.cluster.meta.get(&format!("{SETTINGS_PREFIX}newer")).await.unwrap().is_some());
    assert_eq!(Draining::decode(&b"\x0a\x02a1\x10\x05"[..]), Ok(Draining { name: "a1".into(), ledgers: 5 }));
}

#[tokio::test(start_paused = true)]
async fn a_change_with_one_bad_setting_changes_nothing() {
    let rig = Rig::new(1).await;
    let (before, off) = (rig.answers.settings().await, SettingsChange { repair: Some(false), ..Default::default() });
    for change in [
        SettingsChange { bytes_per_second: Some(0), ..off },
        SettingsChange { window_ms: Some(0), ..off },
        SettingsChange { delay_ms: Some(u64::MAX), ..off },
        SettingsChange { audit_interval_ms: Some(1), ..off },
        SettingsChange { window_ms: Some(1000), ..Default::default() },
    ] {
        assert!(matches!(rig.answers.set(change).await, Err(Error::Invalid(_))), "{change:?}");
    }
    assert_eq!(rig.answers.settings().await, before);
}

#[test]
fn an_admin_url_is_a_host_and_a_port_and_nothing_else() {
    for url in ["http://localhost:8080", "http://broker/", "http://[::1]:8080"] {
        assert!(url.parse::<Client>().is_ok(), "{url}");
    }
    for url in ["localhost:8080", "pulsar://a:6650", "http://a:99999", "http://a:1/admin", "http://u@a:1", "http://:1"]
    {
        assert!(url.parse::<Client>().is_err(), "{url}");
    }
}
