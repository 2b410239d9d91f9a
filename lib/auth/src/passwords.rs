//! Passwords, in the files that Apache's `htpasswd` writes: bcrypt, or the MD5 scheme that Pulsar reads.

use std::collections::HashMap;
use std::sync::OnceLock;

use geminga_node::secrets::{Secret, text};
use md5::{Digest, Md5};
use subtle::ConstantTimeEq;

use crate::{Error, check_role};

const APR1: &str = "$apr1$";
const BCRYPT_COST: u32 = 10;
/// A dearer hash would let every wrong guess hold a core for over a second.
const MAX_BCRYPT_COST: u32 = 14;
/// bcrypt reads no more.
const MAX_PASSWORD_BYTES: usize = 72;

#[derive(Default)]
pub struct Passwords(HashMap<String, Account>);

struct Account {
    hash: String,
    /// A quick digest of the password, once it has been seen to be right.
    known: OnceLock<ring::digest::Digest>,
}

impl Passwords {
    pub fn parse(file: &Secret) -> Result<Self, Error> {
        let mut accounts = HashMap::new();
        let lines = text(file)?.lines().map(str::trim).zip(1..);
        for (line, number) in lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#')) {
            let problem = |cause: &str| file.problem(format!("line {number}: {cause}"));
            let (user, hash) = line.split_once(':').ok_or_else(|| problem("write USER:HASH"))?;
            check_role(user).map_err(|cause| problem(&cause))?;
            let is_bcrypt = hash.parse::<bcrypt::HashParts>().is_ok_and(|it| it.get_cost() <= MAX_BCRYPT_COST);
            if !is_bcrypt && apr1_salt(hash).is_none() {
                return Err(problem(
                    "the hash must be bcrypt, of cost 14 at most, or $apr1$; see `geminga tokens password`",
                ));
            }
            if accounts.insert(user.to_owned(), Account { hash: hash.to_owned(), known: OnceLock::new() }).is_some() {
                return Err(problem("this user has an earlier line"));
            }
        }
        Ok(Self(accounts))
    }

    pub(crate) fn hash_of(&self, user: &str) -> Option<&str> {
        Some(&self.0.get(user)?.hash)
    }

    /// Quick, and true only for a password that [`Self::verify`] has accepted.
    pub(crate) fn remembers(&self, user: &str, password: &str) -> bool {
        let same = |it: &Account| Some(it.known.get()?.as_ref().ct_eq(it.digest(password).as_ref()).into());
        self.0.get(user).and_then(same).unwrap_or(false)
    }

    /// Slow by design, and as slow for a user who is not there.
    pub fn verify(&self, user: &str, password: &str) -> bool {
        let (own, any) = (self.0.get(user), self.0.values().next());
        let Some(account) = own.or(any).filter(|_| password.len() <= MAX_PASSWORD_BYTES) else { return false };
        let is_right = match apr1_salt(&account.hash) {
            Some(salt) => apr1(password.as_bytes(), salt).as_bytes().ct_eq(account.hash.as_bytes()).into(),
            None => bcrypt::verify(password, &account.hash).unwrap_or(false),
        };
        own.filter(|_| is_right).map(|own| own.known.get_or_init(|| own.digest(password))).is_some()
    }
}

impl Account {
    fn digest(&self, password: &str) -> ring::digest::Digest {
        ring::digest::digest(&ring::digest::SHA256, [&self.hash, password].concat().as_bytes())
    }
}

/// A line for a password file.
pub fn line(user: &str, password: &str) -> Result<String, Error> {
    check_role(user).map_err(Error::Secret)?;
    if user.contains(':') || user.starts_with('#') || user.trim() != user {
        return Err(Error::Secret("a user's name has no colon, and starts with no # or space".into()));
    } else if password.is_empty() || password.len() > MAX_PASSWORD_BYTES {
        return Err(Error::Secret(format!("a password has from 1 to {MAX_PASSWORD_BYTES} bytes")));
    }
    let hash = bcrypt::hash(password, BCRYPT_COST).map_err(|cause| Error::Secret(cause.to_string()))?;
    Ok(format!("{user}:{hash}"))
}

fn apr1_salt(hash: &str) -> Option<&str> {
    let (salt, sum) = hash.strip_prefix(APR1)?.split_once('$')?;
    (salt.len() <= 8 && sum.len() == 22).then_some(salt)
}

/// The MD5-based `crypt`, with Apache's prefix.
fn apr1(password: &[u8], salt: &str) -> String {
    const ALPHABET: &[u8; 64] = b"./0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    const ORDER: [&[usize]; 6] = [&[0, 6, 12], &[1, 7, 13], &[2, 8, 14], &[3, 9, 15], &[4, 10, 5], &[11]];
    let inner = Md5::digest([password, salt.as_bytes(), password].concat());
    let mut first = [password, APR1.as_bytes(), salt.as_bytes()].concat();
    first.extend(inner.iter().cycle().take(password.len()));
    let lengths = std::iter::successors(Some(password.len()), |length| Some(length >> 1)).take_while(|&it| it > 0);
    first.extend(lengths.map(|length| if length & 1 == 1 { 0 } else { password[0] }));
    let sum = (0..1000).fold(Md5::digest(first), |sum, round| {
        let (head, tail) = if round % 2 == 1 { (password, &sum[..]) } else { (&sum[..], password) };
        let unless = |divisor, bytes| if round % divisor == 0 { &[][..] } else { bytes };
        Md5::digest([head, unless(3, salt.as_bytes()), unless(7, password), tail].concat())
    });
    let digits = ORDER.into_iter().flat_map(|group| {
        let bits = group.iter().fold(0, |bits, &index| bits << 8 | usize::from(sum[index]));
        (0..=group.len()).map(move |digit| char::from(ALPHABET[bits >> (6 * digit) & 63]))
    });
    format!("{APR1}{salt}${}", digits.collect::<String>())
}
