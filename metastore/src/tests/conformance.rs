//! What every metastore does: each test runs against the twin, and against three real nodes.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use geminga_meta::state::MAX_HISTORY_BYTES;
use geminga_meta::*;

use super::rig::{Rig, advance, patiently, put};

const LONG: Duration = Duration::from_secs(600);

macro_rules! against_both {
    ($(async fn $name:ident($meta:ident) $body:block)*) => {$(
        mod $name {
            use super::*;

            async fn test($meta: Meta) $body

            #[tokio::test]
            async fn twin() {
                patiently(test(Arc::new(Memory::new()))).await;
            }

            #[tokio::test]
            async fn real() {
                patiently(async {
                    let mut rig = Rig::started(3).await;
                    test(rig.client().await).await;
                    rig.stop_all().await;
                })
                .await;
            }
        }
    )*};
}

async fn keys(meta: &Meta, range: Range) -> Vec<String> {
    meta.scan(range).await.unwrap().into_iter().map(|stored| stored.key).collect()
}

async fn revision(meta: &Meta) -> Revision {
    meta.read(Vec::new()).await.unwrap().revision
}

async fn refusal(meta: &Meta, txn: Txn) -> String {
    match meta.commit(txn).await {
        Err(Error::Invalid(cause)) => cause,
        other => panic!("it was not refused: {other:?}"),
    }
}

against_both! {
    async fn a_failed_condition_changes_nothing_and_says_what_it_found(meta) {
        let version = put(&meta, "a/1", "one").await;
        let found = Some(KeyValue { key: "a/1".into(), value: "".into(), version, lease: None });
        for (txn, found) in [
            (Txn::new().if_absent("a/1"), found.clone()),
            (Txn::new().if_version("a/1", version + 1), found.clone()),
            (Txn::new().if_empty("a/"), found),
            (Txn::new().if_exists("a/2"), None),
            (Txn::new().if_version("a/2", version), None),
        ] {
            let txn = Txn::new().if_exists("a/1").and(txn).put("b", "");
            assert_eq!(meta.commit(txn).await, Ok(Outcome::Conflict { condition: 1, found }));
        }
        let unchanged = meta.commit(Txn::new().delete("b")).await.unwrap();
        assert_eq!(unchanged.committed().unwrap().revision, version);
        let txn = Txn::new().if_version("a/1", version).if_empty("a/2").if_absent("b").delete("a/1").put("b", "two");
        assert_eq!(meta.commit(txn).await.unwrap().committed().unwrap().revision, version + 1);
        let stored = KeyValue { key: "b".into(), value: "two".into(), version: version + 1, lease: None };
        assert_eq!((meta.get("a/1").await, meta.get("b").await), (Ok(None), Ok(Some(stored))));
    }

    async fn ranges_keep_byte_order_around_nul_and_the_last_character(meta) {
        let all = ["t", "t\0", "t\0a", "t\0é", "t\0\u{10ffff}", "t\u{1}", "u"];
        for key in all {
            put(&meta, key, "value").await;
        }
        assert_eq!(keys(&meta, Range::key("t")).await, ["t"]);
        assert_eq!(keys(&meta, Range::prefix("t\0")).await, all[1..5]);
        assert_eq!(keys(&meta, Range::prefix("t").after("t\0").limit(2)).await, all[2..4]);
        let backwards = Range { start: "u".into(), end: "t".into(), limit: 0, keys_only: false };
        let read = meta.read(vec![backwards, Range::key("u").keys_only(), Range::key("v")]).await.unwrap();
        assert_eq!(read.ranges.iter().map(Vec::len).collect::<Vec<_>>(), [0, 1, 0]);
        assert!(read.ranges[1][0].value.is_empty());
        assert!(meta.commit(Txn::new().delete_prefix("t\0")).await.is_ok());
        assert_eq!(keys(&meta, Range::prefix("t")).await, ["t", "t\u{1}"]);
    }

    async fn a_transaction_that_fails_half_way_is_undone(meta) {
        let txn = Txn::new().advance("n", 7).put_numbered("s/", "").put("text", "abc");
        let Committed { revision: before, number } = meta.commit(txn).await.unwrap().committed().unwrap();
        assert_eq!((number, keys(&meta, Range::prefix("s/")).await), (7, vec![numbered_key("s/", 7)]));
        let everything = meta.read(vec![Range::prefix("")]).await;
        let start = || Txn::new().delete_prefix("s/").put("new", "").put("text", "x");
        assert!(refusal(&meta, start().advance("text", 1)).await.contains("not a counter"));
        assert!(refusal(&meta, start().advance("n", COUNTER_LIMIT - 7)).await.contains("2^53"));
        assert!(refusal(&meta, start().advance("n", u64::MAX)).await.contains("2^53"));
        assert!(refusal(&meta, start().put_numbered("s/", "")).await.contains("no advance"));
        assert_eq!(meta.read(vec![Range::prefix("")]).await, everything);
        assert_eq!(put(&meta, "next", "").await, before + 1);
    }

    async fn what_is_at_a_limit_is_stored_and_what_is_over_it_is_refused(meta) {
        let (key, value) = ("k".repeat(MAX_KEY_BYTES), vec![7; MAX_VALUE_BYTES]);
        let over = || Txn::new().put("a", value.clone()).put("b", value.clone());
        assert!(refusal(&meta, Txn::new().put(format!("{key}k"), "")).await.contains("a key has 4097 bytes"));
        assert!(refusal(&meta, Txn::new().put("a", vec![0; MAX_VALUE_BYTES + 1])).await.contains("a value has"));
        assert!(refusal(&meta, over()).await.contains("the transaction has"));
        assert!(refusal(&meta, Txn::new().delete_prefix("")).await.contains("empty"));
        assert!(matches!(meta.grant(Duration::ZERO).await, Err(Error::Invalid(_))));
        let full = Txn::new().put(&key, value.clone());
        let rest = MAX_TXN_BYTES - full.clone().put("b", "").bytes();
        assert!(meta.commit(full.put("b", vec![0; rest])).await.is_ok());
        assert!(meta.get(&key).await.unwrap().unwrap().value == value);
    }

    async fn a_long_read_is_of_one_revision_while_writes_go_on(meta) {
        let fill = (0..10_000).fold(Txn::new(), |txn, n| txn.put(numbered_key("k/", n), vec![0; 300]));
        let first = meta.commit(fill).await.unwrap().committed().unwrap().revision;
        let both_ends = || Txn::new().put(numbered_key("k/", 0), "").put(numbered_key("k/", 9_999), "");
        let writing = async {
            for _ in 0..20 {
                assert!(meta.commit(both_ends()).await.is_ok());
            }
        };
        let (read, ()) = tokio::join!(meta.read(vec![Range::prefix("k/")]), writing);
        let Snapshot { revision, ranges } = read.unwrap();
        assert!(ranges[0].iter().map(|stored| trailing_number(&stored.key).unwrap()).eq(0..10_000));
        assert_eq!([0, 1, 9_999].map(|n| ranges[0][n].version), [revision, first, revision]);
    }

    async fn concurrent_calls_each_get_their_own_answer(meta) {
        let racing = (0..3000).map(|n| meta.commit(Txn::new().if_absent(format!("k{}", n / 2)).put(format!("k{}", n / 2), "")));
        let won = join_all(racing).await.into_iter().filter_map(|outcome| outcome.unwrap().committed());
        assert_eq!(won.count(), 1500);
        let mut numbers = join_all((0..500).map(|_| advance(&meta, "n"))).await;
        numbers.sort();
        assert!(numbers.into_iter().eq(1..=500));
        let names: Vec<String> = (0..3000).map(|n| format!("k{n}")).collect();
        for (n, found) in join_all(names.iter().map(|key| meta.get(key))).await.into_iter().enumerate() {
            assert_eq!(found.unwrap().map(|stored| stored.key), (n < 1500).then(|| format!("k{n}")));
        }
    }

    async fn a_revoked_lease_takes_only_the_keys_that_it_still_holds(meta) {
        let (lease, other) = (meta.grant(LONG).await.unwrap(), meta.grant(LONG).await.unwrap());
        let txn = ["l/gone", "l/moved", "l/freed"].into_iter().fold(Txn::new(), |txn, key| txn.put_leased(key, "", lease));
        assert!(meta.commit(txn.put_leased("l/moved", "", other).put("l/freed", "")).await.is_ok());
        assert_eq!(meta.get("l/gone").await.unwrap().unwrap().lease, Some(lease));
        assert_eq!((meta.keep_alive(lease).await, meta.revoke(lease).await), (Ok(()), Ok(())));
        assert_eq!(keys(&meta, Range::prefix("l/")).await, ["l/freed", "l/moved"]);
        assert_eq!((meta.keep_alive(lease).await, meta.revoke(lease).await), (Err(Error::LeaseEnded), Ok(())));
        assert_eq!(meta.commit(Txn::new().put_leased("l/late", "", lease)).await, Err(Error::LeaseEnded));
    }

    async fn a_lease_that_nobody_keeps_alive_ends_and_is_seen_to(meta) {
        let session = Session::start(&meta, Duration::from_secs(3)).await.unwrap();
        let (lease, txn) = (session.lease(), Txn::new().put_leased("l/a", "", session.lease()));
        let mut watch = meta.watch("l/", meta.commit(txn).await.unwrap().committed().unwrap().revision);
        drop(session);
        assert_eq!(watch.next().await.unwrap().unwrap().changes, [Change::Delete { key: "l/a".into() }]);
        assert_eq!(meta.keep_alive(lease).await, Err(Error::LeaseEnded));
    }

    async fn a_watch_starts_after_its_revision_and_reports_when_it_has_caught_up(meta) {
        let after = put(&meta, "w/old", "").await;
        assert!(meta.commit(Txn::new().put("w/a", "1").put("x", "").delete("w/old")).await.is_ok());
        let present = put(&meta, "x", "").await;
        let mut watch = meta.watch("w/", after);
        let stored = KeyValue { key: "w/a".into(), value: "1".into(), version: after + 1, lease: None };
        let changes = vec![Change::Put(stored), Change::Delete { key: "w/old".into() }];
        assert_eq!(watch.next().await, Some(Ok(Changes { revision: present, changes })));
        let quiet = meta.watch("quiet/", after).next().await;
        assert_eq!(quiet, Some(Ok(Changes { revision: present, changes: Vec::new() })));
        let (page, (_, version)) = tokio::join!(watch.next(), async { (put(&meta, "x", "").await, put(&meta, "w/b", "").await) });
        assert_eq!(page.unwrap().unwrap().revision, version);
    }

    async fn a_watch_with_hints_has_their_puts_in_order_but_not_their_deletions(meta) {
        let after = put(&meta, "h/old", "").await;
        assert!(meta.commit(Txn::new().put("h/a", "").put("x", "").delete("h/old").put("w/a", "")).await.is_ok());
        let page = meta.watch_with_hints("w/", Some("h/"), after).next().await.unwrap().unwrap();
        assert_eq!(page.changes.iter().map(Change::key).collect::<Vec<_>>(), ["h/a", "w/a"]);
    }

    async fn a_watch_from_beyond_the_history_ends_as_compacted(meta) {
        let old = revision(&meta).await;
        for _ in 0..=MAX_HISTORY_BYTES / MAX_VALUE_BYTES {
            put(&meta, "big", vec![0; MAX_VALUE_BYTES]).await;
        }
        for after in [old, revision(&meta).await + 1] {
            assert_eq!(meta.watch("w/", after).collect::<Vec<_>>().await, [Err(Error::Compacted)]);
        }
    }

    async fn a_mirror_catches_up_whether_or_not_its_prefix_changed(meta) {
        let mirror = Mirror::start(&meta, "m/", |stored| Ok(stored.version)).await.unwrap();
        for _ in 0..10 {
            let version = put(&meta, "m/a", "").await;
            for _ in 0..2 {
                put(&meta, "elsewhere", "").await;
                join_all([mirror.catch_up(), mirror.catch_up()]).await;
                assert_eq!(mirror.read(|map| map["m/a"]), version);
            }
        }
    }
}
