//! Credentials that must not pass, and limits that must hold.

use std::num::NonZeroU32;
use std::path::Path;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use geminga_node::Origin;
use geminga_node::secrets::Secret;
use geminga_node::tls::Proof;
use geminga_pulsar::Command;
use geminga_pulsar::proto::{AuthData, CommandAuthResponse, CommandConnect, FeatureFlags, ServerError};
use jsonwebtoken::{EncodingKey, Header};
use serde_json::json;

use crate::allowance::{Allowances, Client, Holding};
use crate::audit::{Entry, Writer};
use crate::passwords::{self, Passwords};
use crate::tokens::{self, Claims, Key};
use crate::*;

fn file(bytes: impl Into<Vec<u8>>) -> Secret {
    Secret { path: "file".into(), bytes: bytes.into() }
}

fn signed(claims: serde_json::Value, key: &[u8]) -> String {
    jsonwebtoken::encode(&Header::default(), &claims, &EncodingKey::from_secret(key)).unwrap()
}

fn origin() -> Origin {
    Origin { address: ([127, 0, 0, 1], 1).into(), proof: Proof::Plain, listener: None }
}

fn with_key(dir: &Path, key: &[u8]) -> Guard {
    std::fs::write(dir.join("key"), key).unwrap();
    let providers = Providers { token_secret_keys: vec![dir.join("key")], ..Providers::default() };
    Guard::start(Config { providers, superusers: ["root".into()].into(), ..Config::default() }).unwrap()
}

#[test]
fn a_token_passes_only_with_a_known_key_within_its_time_and_for_its_audience() {
    let (old, new) = ([1; 32], [2; 32]);
    let keys = [old, new].map(|key| Key::secret(&file(key)).unwrap());
    let verify = |claims, key: &[u8], audience| tokens::verify(&signed(claims, key), &keys, audience).map(|it| it.role);
    for key in [old, new] {
        assert_eq!(verify(json!({"sub": "a", "exp": now() + 100, "aud": "x"}), &key, None), Ok("a".into()));
    }
    assert_eq!(verify(json!({"sub": "a", "aud": ["x", "us"]}), &new, Some("us")), Ok("a".into()));
    for (claims, key, audience, expected) in [
        (json!({"sub": "a"}), [3; 32], None, "not signed by a key"),
        (json!({"sub": "a", "exp": now()}), new, None, "expired"),
        (json!({"sub": "a", "exp": "never"}), new, None, "not a signed"),
        (json!({"sub": "a", "exp": -1}), new, None, "not a signed"),
        (json!({"sub": "a", "nbf": now() + 100}), new, None, "not valid yet"),
        (json!({"sub": "a"}), new, Some("us"), "audience"),
        (json!({"sub": "a", "aud": "them"}), new, Some("us"), "audience"),
        (json!({"sub": "a", "aud": 5}), new, Some("us"), "audience"),
        (json!({"sub": ["a"]}), new, None, "not a signed"),
    ] {
        let outcome = verify(claims.clone(), &key, audience);
        assert!(outcome.as_ref().is_err_and(|cause| cause.contains(expected)), "{claims}: {outcome:?}");
    }
    let unsigned = [r#"{"alg":"none"}"#, r#"{"sub":"a"}"#, ""].map(|part| URL_SAFE_NO_PAD.encode(part)).join(".");
    assert!(tokens::verify(&unsigned, &keys, None).is_err());
}

#[test]
fn a_public_key_cannot_be_made_to_serve_as_a_secret() {
    let (private, public) = tokens::new_key_pair().unwrap();
    let (keys, claims) = ([Key::public(&file(&*public)).unwrap()], Claims { role: "a".into(), ..Claims::default() });
    let token = tokens::sign_with_private_key(&claims, &file(&*private)).unwrap();
    assert_eq!(tokens::verify(&token, &keys, None), Ok(claims));
    assert!(tokens::verify(&signed(json!({"sub": "a"}), public.as_bytes()), &keys, None).is_err());
    assert!(Key::secret(&file(public)).is_err() && Key::public(&file(private)).is_err());
    assert!(Key::secret(&file("short")).is_err());
}

#[test]
fn a_password_file_reads_the_same_from_windows_and_takes_only_its_own_passwords() {
    // From `openssl passwd -apr1`.
    let lines = [
        "# users".to_owned(),
        "long:$apr1$saltsalt$fQOsGdVFkAc33miSw81BR1".into(),
        "short:$apr1$x$ya00XvwA0viq10Nb5bv6L.".into(),
        passwords::line("new", "pass:word").unwrap(),
    ];
    let accounts = [("long", "a longer password than sixteen bytes"), ("short", "p"), ("new", "pass:word")];
    for text in [lines.join("\n"), format!("\u{feff}{}\r\n", lines.join("\r\n"))] {
        let passwords = Passwords::parse(&file(text)).unwrap();
        for (user, password) in accounts {
            assert!(!passwords.verify("nobody", password) && !passwords.verify(user, ""));
            assert!(!passwords.remembers(user, password));
            assert!(passwords.verify(user, password) && passwords.remembers(user, password));
            assert!(!passwords.remembers(user, "other"));
        }
    }
    let error = Passwords::parse(&file("\nalice:hunter2")).err().unwrap().to_string();
    assert!(error.contains("line 2") && !error.contains("hunter2"), "{error}");
}

#[test]
fn only_a_node_is_believed_about_whom_it_acts_for_and_an_unchecked_caller_stays_so() {
    let dir = tempfile::tempdir().unwrap();
    let (guard, alice) = (with_key(dir.path(), &[1; 32]), Caller::Role("alice".into()));
    assert_eq!(alice.on_behalf(Some("root")), alice);
    for caller in [alice, Caller::Unchecked, Caller::Node, Caller::Role("root".into())] {
        let passed_on = Caller::Node.on_behalf(caller.vouched().as_deref());
        assert_eq!(passed_on, caller);
        let is_allowed = guard.check(&passed_on, &Need::Superuser, &NoGrants).is_ok();
        assert_eq!(is_allowed, caller == Caller::Node || caller.role() == Some("root"));
    }
    assert!(guard.check(&Caller::Unchecked, &Need::Authenticated, &NoGrants).is_err());
}

#[tokio::test]
async fn a_connection_whose_key_is_retired_is_challenged_and_must_answer_as_the_same_role() {
    let dir = tempfile::tempdir().unwrap();
    let guard = with_key(dir.path(), &[1; 32]);
    let token = |role, key| Some(signed(json!({"sub": role}), &[key; 32]).into_bytes().into());
    let connect = |supports_auth_refresh| CommandConnect {
        auth_method_name: Some("token".into()),
        auth_data: token("a", 1),
        feature_flags: Some(FeatureFlags { supports_auth_refresh, ..Default::default() }),
        ..Default::default()
    };
    let (old_client, pass) =
        (guard.admit(&connect(None), origin()).await, guard.admit(&connect(Some(true)), origin()).await);
    let (old_client, pass) = (old_client.unwrap(), pass.unwrap());
    std::fs::write(dir.path().join("next"), [2; 32]).unwrap();
    std::fs::rename(dir.path().join("next"), dir.path().join("key")).unwrap();
    assert_eq!(old_client.lapsed(|_| panic!("it cannot answer")).await.error(), ServerError::AuthenticationError);

    tokio::time::pause();
    let (sent, mut received) = tokio::sync::mpsc::channel(1);
    let answer = |auth_data| CommandAuthResponse {
        response: Some(AuthData { auth_data, ..Default::default() }),
        ..Default::default()
    };
    let client = async {
        assert!(matches!(received.recv().await, Some(Command::AuthChallenge(_))));
        assert!(pass.refresh(&answer(token("a", 1))).await.is_err());
        assert!(pass.refresh(&answer(token("root", 2))).await.is_err());
        pass.refresh(&answer(token("a", 2))).await.unwrap();
        tokio::time::sleep(Duration::from_secs(3600)).await;
    };
    tokio::select! {
        error = pass.lapsed(|command| sent.try_send(command).unwrap()) => panic!("{error:?}"),
        () = client => {}
    }
}

#[tokio::test(start_paused = true)]
async fn one_client_is_held_to_its_caps_and_another_is_not_touched() {
    let caps = Caps { connections: NonZeroU32::new(1), requests_per_second: NonZeroU32::new(100), ..Caps::default() };
    let (allowances, greedy, other) = (Allowances::new(caps), Client::Role("a".into()), Client::Role("b".into()));
    let held = allowances.hold(&greedy, Holding::Connection).unwrap();
    // Passing strangers make the table shed idle accounts.
    (0..1000).for_each(|n| drop(allowances.hold(&Client::Role(n.to_string().into()), Holding::Connection)));
    assert!(allowances.hold(&greedy, Holding::Connection).is_err());
    assert!(allowances.hold(&other, Holding::Connection).is_ok());
    drop(held);
    assert!(allowances.hold(&greedy, Holding::Connection).is_ok());

    let delays: Vec<_> = (0..1000).map_while(|_| allowances.pace(&greedy).ok()).collect();
    assert_eq!((delays.len(), delays[99], delays[599]), (600, Duration::ZERO, Duration::from_secs(5)));
    assert_eq!(allowances.pace(&other), Ok(Duration::ZERO));
    tokio::time::sleep(Duration::from_secs(6)).await;
    assert_eq!(allowances.pace(&greedy), Ok(Duration::ZERO));
}

#[test]
fn an_audit_entry_is_one_line_without_the_secrets_of_its_body() {
    let body =
        json!({"a": [{"s3ManagedLedgerOffloadCredentialSecret": "hush"}], "authenticationParameters": "hush", "b": 1});
    let entry = Entry::new(Some("a\"\n"), origin().address, "PUT /\n").with_body(body.to_string().as_bytes());
    let line = serde_json::to_string(&entry).unwrap();
    assert!(!line.contains("hush") && !line.contains('\n') && line.contains(r#""b":1"#), "{line}");
}

#[tokio::test]
async fn the_audit_log_keeps_a_bounded_number_of_files_and_mends_a_torn_line() {
    let dir = tempfile::tempdir().unwrap();
    let (path, missing) = (dir.path().join("changes.jsonl"), prometheus::IntCounter::new("n", "n").unwrap());
    std::fs::write(&path, "{").unwrap();
    let writer = Writer::start(path.clone(), 3, missing).unwrap();
    for number in 0..30 {
        let (synced, is_synced) = tokio::sync::oneshot::channel();
        writer.send((format!("line {number}"), Some(synced))).await.unwrap();
        is_synced.await.unwrap();
        let expected = format!("{}line {number}\n", if number == 0 { "{\n" } else { "" });
        assert_eq!(std::fs::read_to_string(&path).unwrap(), expected);
    }
    assert_eq!(std::fs::read_dir(dir.path()).unwrap().count(), 8);
    assert_eq!(std::fs::read_to_string(dir.path().join("changes.7.jsonl")).unwrap(), "line 22\n");
}
