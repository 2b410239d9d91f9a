use bytes::Bytes;

use crate::bulk::MIN_DIRECT_BYTES;
use crate::{Config, Error, Keys, Objects};

#[tokio::test]
async fn a_directory_keeps_lists_and_deletes_objects() {
    let folder = tempfile::tempdir().unwrap();
    let objects = Objects::directory(folder.path()).unwrap();
    for name in ["a/b/2", "a/1", "ab/3"] {
        objects.put(name, Bytes::from(name)).await.unwrap();
    }
    assert_eq!(objects.put_new("a/1", "other".into()).await, Err(Error::Exists("a/1".into())));
    assert_eq!(objects.get("a/1").await.unwrap(), "a/1");
    assert_eq!(objects.get_range("a/b/2", 2..5).await.unwrap(), "b/2");
    assert!(matches!(objects.get_range("a/b/2", 2..u64::MAX).await, Err(Error::Invalid(_))));
    let listed = objects.list("a/").await.unwrap();
    assert_eq!(listed.iter().map(|it| (&*it.name, it.bytes)).collect::<Vec<_>>(), [("a/1", 3), ("a/b/2", 5)]);

    for name in ["a/b/2", "a/b/2", "a/1"] {
        objects.delete(name).await.unwrap();
    }
    assert_eq!(objects.get("a/1").await, Err(Error::Missing("a/1".into())));
    assert_eq!(objects.list("a").await.unwrap(), []);
    assert!(!folder.path().join("a").exists());
    assert_eq!(std::fs::read_dir(folder.path().join(".drafts")).unwrap().count(), 0);
}

#[tokio::test]
async fn a_large_object_comes_back_whatever_its_size_and_the_range() {
    let folder = tempfile::tempdir().unwrap();
    let objects = Objects::directory(folder.path()).unwrap();
    let pattern = Bytes::from((0..251).collect::<Vec<u8>>().repeat(22_000));
    let sizes = [MIN_DIRECT_BYTES - 1, MIN_DIRECT_BYTES, MIN_DIRECT_BYTES + 5000, 2 << 20, (5 << 20) - 7];
    let page = pattern.as_ptr().align_offset(4096);
    for (all, size) in [page, page + 1].map(|start| sizes.map(|size| (pattern.slice(start..), size))).concat() {
        objects.put("a", all.slice(..size)).await.unwrap();
        assert!(std::fs::read(folder.path().join("a")).unwrap() == all[..size], "{size}");
        for (start, end) in [(0, size), (1, size), (4095, size - 1), (4096, size - 513)] {
            let read = objects.get_range("a", start as u64..end as u64).await.unwrap();
            assert!(read == all[start..end], "{start}..{end} of {size}");
        }
    }
}

#[tokio::test]
async fn no_name_leaves_the_directory() {
    let folder = tempfile::tempdir().unwrap();
    let objects = Objects::directory(folder.path().join("store")).unwrap();
    for name in ["../x", "/x", "a/../../x", "a//b", "", ".drafts/x", "a b", "a\0"] {
        assert!(matches!(objects.put(name, "x".into()).await, Err(Error::Invalid(_))), "{name:?}");
    }
    assert_eq!(objects.requests("put"), 0);
}

#[test]
fn a_bucket_without_credentials_is_refused_before_anything_is_asked() {
    let bucket = Config { location: "s3://bucket/prefix/".into(), ..Config::default() };
    let refusal = |config: &Config| Objects::open(config, None).err().map(|cause| cause.to_string());
    assert!(refusal(&bucket).unwrap().contains("either an access key"));

    let keyed = Config { keys: Some(Keys { id: "id".into(), secret: "hidden".into() }), ..bucket };
    assert!(refusal(&Config { endpoint: Some("localhost:1".into()), ..keyed.clone() }).unwrap().contains("URL"));
    assert!(refusal(&Config { location: "gs://b".into(), ..keyed.clone() }).unwrap().contains("not \"gs\""));
    assert!(!format!("{keyed:?}").contains("hidden"));
    assert_eq!(Objects::open(&keyed, None).unwrap().url("x"), "s3://bucket/prefix/x");
}
