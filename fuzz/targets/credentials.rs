//! Tokens, keys and password files: only what was signed passes, and only the right password.
#![no_main]

use geminga_auth::passwords::Passwords;
use geminga_auth::tokens::{self, Claims, Key};
use geminga_fuzz::{Input, within};
use geminga_node::secrets::Secret;

const MAX_BYTES: usize = 1 << 20;
/// The password is `p`. A bcrypt hash would take most of the run.
const PASSWORD_FILES: &[&str] = &["", "\u{feff}# users\r\nuser:$apr1$x$ya00XvwA0viq10Nb5bv6L.\r\n"];

fn file(bytes: impl Into<Vec<u8>>) -> Secret {
    Secret { path: "file".into(), bytes: bytes.into() }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let (mut input, secret) = (Input(data), file([7; 32]));
    match input.below(3) {
        0 => {
            let claims = Claims { role: "role".into(), expires: Some(u64::MAX), audience: Some("us".into()) };
            let signed = tokens::sign_with_secret(&claims, &secret).unwrap();
            let (edited, keys) = (input.edited(&[&signed]), [Key::secret(&secret).unwrap()]);
            let token = String::from_utf8_lossy(&edited);
            assert_eq!(within(MAX_BYTES, || tokens::verify(&token, &keys, Some("us"))).is_ok(), token == signed);
        }
        1 => {
            let key =
                file(input.edited(&["", "-----BEGIN PUBLIC KEY-----\nMCowBQYDK2VwAyEA\n-----END PUBLIC KEY-----\n"]));
            assert!(within(MAX_BYTES, || Key::public(&key).is_err() || Key::secret(&key).is_err()));
        }
        _ => {
            let (guess, text) = (String::from_utf8_lossy(input.part()), file(input.edited(PASSWORD_FILES)));
            if let Ok(passwords) = within(MAX_BYTES, || Passwords::parse(&text)) {
                assert!(!passwords.verify("user", &guess) || guess == "p");
            }
        }
    }
});
