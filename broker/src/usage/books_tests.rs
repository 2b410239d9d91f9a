//! Counts are added once, whatever happens to a save.

use super::*;

async fn books(count: usize) -> (Meta, Vec<Books>, NamespaceName, Hour) {
    let meta: Meta = Arc::new(geminga_meta::Memory::new());
    _ = meta.commit(Txn::new().put(tenant_key("t"), "{}")).await.unwrap();
    let books = (0..count).map(|_| Books::new(meta.clone(), "c1")).collect();
    (meta, books, "t/n".parse().unwrap(), Hour::holding(wall_clock_ms()))
}

fn messages(messages_in: u64) -> impl FnOnce() -> Traffic {
    move || Traffic { messages_in, ..Traffic::default() }
}

async fn booked(meta: &Meta) -> Vec<u64> {
    let rows = crate::usage::rows(meta, "t", None, Hour(Hour::holding(wall_clock_ms()).0 - 72)..Hour(u64::MAX)).await;
    rows.unwrap().unwrap().into_values().flatten().map(|row| row.traffic.messages_in).collect()
}

#[tokio::test]
async fn a_save_whose_outcome_was_not_heard_is_not_counted_again() {
    let (meta, books, namespace, hour) = books(2).await;
    books[0].count(&namespace, hour, messages(1));
    let hours = books[0].state.lock().counted.values().next().cloned().unwrap();
    books[0].save().await;
    books[1].count(&namespace, hour, messages(10));
    books[1].save().await;

    let mark = books[0].state.lock().last;
    books[0].state.lock().saving.insert((namespace.clone(), hour.day()), (mark, Arc::new(hours)));
    books[0].count(&namespace, hour, messages(100));
    books[0].save().await;
    books[0].save().await;
    assert_eq!(booked(&meta).await, [111]);
}

#[tokio::test]
async fn old_days_expire_and_a_deleted_tenant_leaves_nothing() {
    let (meta, books, namespace, hour) = books(1).await;
    books[0].count(&namespace, Hour(hour.0 - 24), messages(1));
    books[0].count(&namespace, hour, messages(2));
    books[0].save().await;
    assert_eq!(booked(&meta).await, [1, 2]);
    for _ in 0..2 {
        books[0].expire_a_day(hour.day()).await;
        assert_eq!(booked(&meta).await, [2]);
    }

    books[0].count(&namespace, hour, messages(4));
    _ = meta.commit(forget_tenant(Txn::new().delete(tenant_key("t")), "t")).await.unwrap();
    books[0].save().await;
    assert!(booked(&meta).await.is_empty() && books[0].state.lock().saving.is_empty());
}
