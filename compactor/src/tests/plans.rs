//! The rules that choose which files to write.

use std::sync::Arc;

use geminga_lake::table::{DataFile, Files, Part};
use geminga_stream::{Bounds, Place, Span};

use crate::plan::{Logs, Rules, cut, rewrites};

const DAY_MS: u64 = 86_400_000;

fn spans(count: u64, bytes: u64, stored_ms: impl Fn(u64) -> u64) -> Vec<Span> {
    let span = |start| Span {
        start,
        end: start + 1,
        bytes,
        total_bytes: (start + 1) * bytes,
        reached_time_ms: 0,
        stored_ms: stored_ms(start),
        max_time_ms: 0,
        place: Place::File(String::new()),
        at: 0,
    };
    (0..count).map(span).collect()
}

#[test]
fn tasks_grow_with_throughput_and_never_cross_midnight() {
    let count = |bytes| cut((0..8).map(|partition| (partition, spans(10, bytes, |_| 0))).collect(), 4, 8000).len();
    assert_eq!([1, 25, 100, 1000].map(count), [1, 2, 4, 10]);
    let cuts = cut((0..2).map(|partition| (partition, spans(4, 1, |at| DAY_MS + at - 1))).collect(), 4, 8000);
    let shape: Vec<_> = cuts.iter().map(|it| (it.day, it.spans.values().map(Vec::len).collect::<Vec<_>>())).collect();
    assert_eq!(shape, [(0, vec![1, 1]), (1, vec![3, 3])]);
}

fn file(start: u64, end: u64) -> (String, Arc<DataFile>) {
    let mut file = DataFile::default();
    (file.name, file.rows, file.bytes) = (format!("{start}-{end}"), end - start, end - start);
    (file.first_stored_ms, file.last_stored_ms) = (start, end - 1);
    file.parts = vec![Part { partition: 0, start, end, bytes: end - start }];
    (file.name.clone(), Arc::new(file))
}

#[test]
fn a_row_is_copied_a_few_times_and_no_merge_outlasts_retention() {
    for (retention_ms, most_files, largest) in [(None, 16, 2000), (Some(1000), 60, 101)] {
        let rules = Rules { is_table: true, file_bytes: 1 << 20, retention_ms, retention_bytes: None, today: 0 };
        let (mut files, mut copied) = (Files::new(), 0);
        for end in 1..=2000 {
            files.extend([file(end - 1, end)]);
            let logs = Logs::from([(0, Bounds { end, compacted: end, ..Bounds::default() })]);
            for group in rewrites(&files, &logs, &rules) {
                let (start, end) = (group[0].parts[0].start, group[group.len() - 1].parts[0].end);
                assert_eq!(group.iter().map(|it| files.remove(&it.name).unwrap().rows).sum::<u64>(), end - start);
                files.extend([file(start, end)]);
                copied += end - start;
            }
        }
        assert!(files.len() <= most_files && copied <= 8 * 2000, "{} files, {copied} copies", files.len());
        assert!(files.values().all(|it| it.rows <= largest));
    }
}

#[test]
fn many_narrow_rows_do_not_merge_with_a_wide_file() {
    let rules = Rules { is_table: true, file_bytes: 64 << 20, retention_ms: None, retention_bytes: None, today: 1 };
    let merges = |rows: u64, width| {
        let (narrow, mut wide) = (file(0, rows), file(rows, rows + 1));
        Arc::make_mut(&mut wide.1).width = width;
        let logs = Logs::from([(0, Bounds { end: rows + 1, compacted: rows + 1, ..Bounds::default() })]);
        rewrites(&Files::from([narrow, wide]), &logs, &rules).len()
    };
    assert_eq!([merges(2_000_000, 20), merges(2_000_000, 1000), merges(1000, 1000)], [1, 0, 1]);
}
