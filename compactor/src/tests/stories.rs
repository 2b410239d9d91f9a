//! What becomes of a topic's files.

use geminga_lake::table::TableId;
use geminga_meta::{COLLECTION_PAUSED_KEY, Range, Txn};
use geminga_stream::{Settings, Span, keys};
use tokio::time::sleep;

use super::world::{INTERVAL, Rows, World, namespace, typed, until};

#[tokio::test(start_paused = true)]
async fn a_plain_topic_is_compacted_late_and_a_late_table_gets_its_files_and_letters() {
    let (world, bad) = (World::start().await, b"junk".to_vec());
    let (_compactor, topic) = (world.compactor().await, world.topic("t", 1).await);
    world.give_schema(&topic).await;
    let rows = world.send(&topic, 0, vec![typed(1), bad.clone(), typed(2)]).await;
    sleep(10 * INTERVAL).await;
    assert!(world.stored_files(&topic).is_empty());
    until("the WAL is gone", async || world.under("wal/").iter().all(|name| !name.contains("/0"))).await;
    assert_eq!((world.consumed(&topic).await, world.letters(&topic).await), (rows.clone(), Rows::new()));
    world.enable(&topic).await;
    world.until_tables_hold(&topic, &rows).await;
    until("there is a letter", async || world.letters(&topic).await == Rows::from([((0, 1), bad.clone())])).await;
}

#[tokio::test(start_paused = true)]
async fn small_files_merge_and_nothing_is_deleted_while_collection_is_paused() {
    let world = World::start().await;
    let (_compactor, topic, mut rows) = (world.compactor().await, world.topic("t", 2).await, Rows::new());
    world.commit(Txn::new().put(COLLECTION_PAUSED_KEY, "")).await;
    world.enable(&topic).await;
    for number in 0..8 {
        rows.extend(world.send(&topic, u32::from(number % 2), vec![typed(number)]).await);
        world.until_tables_hold(&topic, &rows).await;
    }
    until("they are one", async || world.listed_files(&topic).await.len() == 1).await;
    let orphan = TableId::stream(topic.id).object(world.fake.cluster.id, "1-1-a.parquet");
    world.objects.put(&orphan, "".into()).await.unwrap();
    sleep(60 * INTERVAL).await;
    assert_eq!(world.stored_files(&topic).len(), 10);
    world.commit(Txn::new().delete(COLLECTION_PAUSED_KEY)).await;
    until("the rest are gone", async || world.stored_files(&topic).len() == 1).await;
    assert_eq!((world.consumed(&topic).await, world.tables(&topic).await), (rows.clone(), [rows.clone(), rows]));
}

#[tokio::test(start_paused = true)]
async fn a_deleted_topic_leaves_nothing() {
    let world = World::start().await;
    let (_compactor, topic) = (world.compactor().await, world.topic("t", 1).await);
    world.enable(&topic).await;
    world.until_tables_hold(&topic, &world.send(&topic, 0, vec![typed(1)]).await).await;
    world.commit(Txn::new().put(COLLECTION_PAUSED_KEY, "")).await;
    world.broker.catalog().delete(&namespace(), "t", Txn::new()).await.unwrap();
    sleep(10 * INTERVAL).await;
    assert_eq!(world.stored_files(&topic).len(), 1);
    world.commit(Txn::new().delete(COLLECTION_PAUSED_KEY)).await;
    let (root, meta) = (TableId::root(world.fake.cluster.id), &world.fake.meta);
    let records =
        async || meta.read(["tables/", keys::FILES_PREFIX].map(Range::prefix).into()).await.unwrap().ranges.concat();
    until("all is gone", async || world.under(&root).is_empty() && records().await.is_empty()).await;
}

#[tokio::test(start_paused = true)]
async fn a_topic_that_came_back_unseen_has_each_row_once() {
    let world = World::start().await;
    let (compactor, topic) = (world.compactor().await, world.topic("t", 1).await);
    world.enable(&topic).await;
    world.until_tables_hold(&topic, &world.send(&topic, 0, vec![typed(1), typed(2)]).await).await;
    drop(compactor);
    // As a migration away and back does.
    world.commit(topic.removal()).await;
    world.commit(Txn::new().put(topic.key(), topic.encode()).put(keys::head(topic.log(0)), "")).await;
    let rows = world.send(&topic, 0, vec![typed(1), typed(2), typed(3)]).await;
    let _compactor = world.compactor().await;
    world.until_tables_hold(&topic, &rows).await;
    assert_eq!(world.consumed(&topic).await, rows);
}

#[tokio::test(start_paused = true)]
async fn a_broken_topic_holds_up_no_other_and_a_sealed_one_is_left_alone() {
    let world = World::start().await;
    let (broken, sound) = (world.topic("broken", 1).await, world.topic("sound", 1).await);
    let before = world.under("wal/");
    let held = world.send(&broken, 0, vec![typed(1)]).await;
    let name = format!("wal/{}", world.under("wal/").difference(&before).find(|it| it.contains("/0")).unwrap());
    let lost = world.store.lock().remove(&name).unwrap();
    for topic in [&broken, &sound] {
        world.enable(topic).await;
    }
    let _compactors = [world.compactor().await, world.compactor().await];
    world.until_tables_hold(&sound, &world.send(&sound, 0, vec![typed(2)]).await).await;
    let error = async || TableId::stream(broken.id).status(&world.fake.meta).await.unwrap().error;
    until("the cause is shown", async || error().await.contains(&name)).await;

    world.commit(Txn::new().put(keys::sealed(&namespace()), "")).await;
    world.store.lock().insert(name, lost);
    sleep(40 * INTERVAL).await;
    assert!(world.listed_files(&broken).await.is_empty());
    world.commit(Txn::new().delete(keys::sealed(&namespace()))).await;
    world.until_tables_hold(&broken, &held).await;
    until("no error is shown", async || error().await.is_empty()).await;
}

#[tokio::test(start_paused = true)]
async fn the_longest_name_has_a_dead_letter_topic_of_its_own() {
    let world = World::start().await;
    let (_compactor, topic) = (world.compactor().await, world.topic(&format!("{}-dlq", "t".repeat(245)), 1).await);
    world.give_schema(&topic).await;
    world.enable(&topic).await;
    world.until_tables_hold(&topic, &world.send(&topic, 0, vec![b"junk".to_vec()]).await).await;
    let name = format!("{}-{:x}-dlq", "t".repeat(200), topic.id);
    let letters = world.broker.catalog().find(&namespace(), &name).await.unwrap();
    assert_eq!(world.consumed(&letters).await.into_values().collect::<Vec<_>>(), [b"junk"]);
}

#[tokio::test(start_paused = true)]
async fn small_entries_of_a_ledger_are_read_together_among_those_of_another_topic() {
    let (world, mut settings, mut rows) = (World::start().await, Settings::default(), Rows::new());
    settings.set("geminga.wal", Some("bookies")).unwrap();
    let create = async |name| world.broker.catalog().create(&namespace(), name, 2, settings.clone(), Txn::new()).await;
    let (topic, other) = (create("t").await.unwrap(), create("other").await.unwrap());
    for number in 0..100 {
        rows.extend(world.send(&topic, u32::from(number % 2), vec![vec![number]]).await);
        world.send(&other, 0, vec![vec![255]]).await;
    }
    world.enable(&topic).await;
    let _compactor = world.compactor().await;
    world.until_tables_hold(&topic, &rows).await;
    assert!((1..10).contains(&world.fake.reads("a")), "{} reads", world.fake.reads("a"));
    assert_eq!(world.consumed(&topic).await, rows);
}

#[tokio::test(start_paused = true)]
async fn a_span_with_a_wild_size_holds_up_no_other_topic() {
    let world = World::start().await;
    let (damaged, sound) = (world.topic("damaged", 1).await, world.topic("sound", 1).await);
    world.send(&damaged, 0, vec![typed(1)]).await;
    let span = world.broker.index().locate(damaged.log(0), 0, 1).await.unwrap().spans.remove(0);
    world.commit(Txn::new().put(keys::wal_span(damaged.log(0), 1), Span { bytes: 1 << 60, ..span }.encode())).await;
    let _compactor = world.compactor().await;
    world.enable(&damaged).await;
    sleep(10 * INTERVAL).await;
    world.enable(&sound).await;
    world.until_tables_hold(&sound, &world.send(&sound, 0, vec![typed(2)]).await).await;
    assert!(world.listed_files(&damaged).await.is_empty());
}
