//! Verdicts, and what the two formats say.

use super::*;
use crate::check::history::{Delivery, Mark, ProducerHistory, Read, Receipt};

const HOSTILE: &str = r#""><script>alert(1)</script>"#;

/// One message, which waited 3 s for its receipt.
fn run(is_stored: bool, max_pause: Option<Duration>) -> RunReport {
    let (read, at) =
        (Read { id: Default::default(), mark: Some(Mark { producer: 0, sequence: 0 }) }, Duration::from_secs(3));
    let producer = ProducerHistory {
        zone: "a".into(),
        sent_at: vec![Duration::ZERO],
        receipts: vec![Receipt { at, id: None }],
        ..Default::default()
    };
    let topic = TopicHistory {
        name: HOSTILE.into(),
        producers: vec![producer],
        deliveries: vec![Delivery { read, at, subscribed_at: Duration::ZERO, ack_receipt_at: Some(at) }],
        stored: is_stored.then_some(read).into_iter().collect(),
        ..Default::default()
    };
    let fault = Event {
        at_ms: 0,
        took_ms: 1,
        kind: EventKind::Fault,
        what: HOSTILE.into(),
        nodes: vec![HOSTILE.into(); 2],
        ok: true,
        outcome: HOSTILE.into(),
        undone_at_ms: Some(2000),
    };
    let mut run = RunReport { namespace: HOSTILE.into(), server_version: Some(HOSTILE.into()), ..RunReport::new(1) };
    run.judge(&[topic], Record { events: vec![fault], ..Default::default() }, Duration::from_secs(4));
    run.conclude(max_pause, false);
    run
}

#[test]
fn a_loss_a_long_pause_or_an_empty_history_fails_a_run() {
    assert_eq!(run(true, Some(Duration::from_secs(3))).totals.verdict, Verdict::Passed);
    assert_eq!(run(true, Some(Duration::from_millis(2999))).totals.verdict, Verdict::Failed);
    assert_eq!(run(false, None).totals.verdict, Verdict::Failed);
    let mut empty = RunReport::new(1);
    empty.conclude(None, true);
    assert_eq!(empty.totals.verdict, Verdict::Interrupted);
    empty.judge(&[], Record::default(), Duration::ZERO);
    empty.conclude(None, false);
    assert_eq!(empty.totals.verdict, Verdict::Failed);
}

#[test]
fn one_bad_run_fails_the_drill_and_the_json_has_the_sums_at_its_top() {
    let mut report = Report::default();
    [false, true].into_iter().for_each(|is_stored| report.add(run(is_stored, None)));
    let json = serde_json::to_value(&report).unwrap();
    let figures = ["acknowledged", "lost", "duplicated", "reordered", "longest_pause_ms"].map(|key| json[key].as_u64());
    assert_eq!(figures, [2, 1, 0, 0, 3000].map(Some));
    assert!(json["verdict"] == "failed" && !report.passed());
}

#[test]
fn no_text_from_outside_becomes_markup() {
    let text = || HOSTILE.to_owned();
    let mut report = Report {
        scenario: text(),
        description: text(),
        scenario_source: text(),
        service_url: Some(text()),
        ..Default::default()
    };
    report.add(run(false, None));
    report.add(RunReport::new(2));
    let page = report.to_html();
    assert!(!page.contains("<script") && !page.contains("NaN"));
    assert!(page.matches("&#60;script&#62;").count() > 10 && page.contains(r#"<rect class="band""#));
}
