//! Both formats over a directory. What other programs make of them is in `tests/test_tables.py`.

use std::sync::Arc;

use geminga_objects::Objects;
use geminga_stream::now_ms;
use tempfile::TempDir;

use super::{DataFile, Delta, Files, Iceberg, Wanted};
use crate::TableSchema;

const FOLDER: &str = "c/tables/t";

struct Both {
    iceberg: Iceberg,
    delta: Delta,
}

fn store() -> (TempDir, Objects) {
    let dir = tempfile::tempdir().unwrap();
    let objects = Objects::directory(dir.path().join("a")).unwrap();
    (dir, objects)
}

fn files(numbers: impl IntoIterator<Item = u32>) -> Files {
    let file =
        |number| DataFile { name: format!("{number:04}.parquet"), day: 7, rows: 2, bytes: 9, ..DataFile::default() };
    numbers.into_iter().map(file).map(|file| (file.name.clone(), Arc::new(file))).collect()
}

async fn count(objects: &Objects, part: &str) -> usize {
    objects.list(FOLDER).await.unwrap().iter().filter(|it| it.name.contains(part)).count()
}

impl Both {
    async fn open(objects: &Objects) -> Self {
        Iceberg::ensure(objects, FOLDER, &TableSchema::new(), now_ms()).await.unwrap();
        Delta::ensure(objects, FOLDER, &TableSchema::new(), now_ms()).await.unwrap();
        let iceberg = Iceberg::open(objects, FOLDER).await.unwrap().unwrap();
        Self { iceberg, delta: Delta::open(objects, FOLDER).await.unwrap().unwrap() }
    }

    /// Whether each format took it. Snapshots expire as soon as they can.
    async fn commit(&mut self, files: &Files, must_fence: bool) -> [bool; 2] {
        let schema = &TableSchema::new();
        let wanted = Wanted { schema, files, now_ms: now_ms() + 1000, life_ms: 0, must_fence };
        [self.iceberg.commit(wanted).await.is_ok(), self.delta.commit(wanted).await.is_ok()]
    }

    async fn clean(&self) -> [bool; 2] {
        [self.iceberg.clean(now_ms() + 1000, 0).await.is_ok(), self.delta.clean(now_ms() + 1000, 0).await.is_ok()]
    }

    fn has(&self, files: &Files) -> bool {
        self.iceberg.files().eq(files.keys()) && self.delta.files().eq(files.keys())
    }
}

#[tokio::test]
async fn a_long_history_leaves_little_behind_and_is_read_again() {
    let (_dir, objects) = store();
    let mut both = Both::open(&objects).await;
    for last in 0..45_u32 {
        assert_eq!(both.commit(&files(last.saturating_sub(30)..=last), false).await, [true; 2]);
    }
    assert_eq!(both.clean().await, [true; 2]);
    assert!(Both::open(&objects).await.has(&files(14..45)));
    // A checkpoint at 40, its commit and five more, and the pointer.
    assert_eq!(count(&objects, "_delta_log").await, 8);
    assert_eq!((count(&objects, ".metadata.json").await, count(&objects, "list.avro").await), (11, 2));
    assert!(count(&objects, ".avro").await < 22);
}

#[tokio::test]
async fn a_deposed_writer_can_neither_commit_nor_clean() {
    let (_dir, objects) = store();
    let (mut old, mut older, mut new) =
        (Both::open(&objects).await, Both::open(&objects).await, Both::open(&objects).await);
    // Nothing differs, and yet the old writer's file may be about to be deleted.
    assert_eq!(new.commit(&files([]), true).await, [true; 2]);
    assert_eq!(old.commit(&files([99]), false).await, [false; 2]);
    for last in 0..21 {
        assert_eq!(new.commit(&files(0..=last), false).await, [true; 2]);
    }
    assert_eq!(new.clean().await, [true; 2]);
    // The version that it puts has been cleaned up, so it gets that far.
    assert_eq!(older.commit(&files([99]), false).await, [true; 2]);
    assert_eq!(older.clean().await, [false; 2]);
    assert!(Both::open(&objects).await.has(&files(0..21)));
}

#[tokio::test]
async fn a_table_follows_its_store_to_another_place() {
    let (dir, objects) = store();
    assert_eq!(Both::open(&objects).await.commit(&files(0..5), false).await, [true; 2]);
    std::fs::rename(dir.path().join("a"), dir.path().join("b")).unwrap();
    let objects = Objects::directory(dir.path().join("b")).unwrap();
    assert_eq!(Both::open(&objects).await.commit(&files(0..3), false).await, [true; 2]);
    let both = Both::open(&objects).await;
    assert!(both.has(&files(0..3)));
    assert_eq!(both.iceberg.metadata().location(), objects.url(FOLDER));
    assert_eq!(both.iceberg.oldest_sequence(), 2);
}
