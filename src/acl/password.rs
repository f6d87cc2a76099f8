//! A user's passwords, which are kept only as their SHA-256.

use indexmap::IndexSet;
use ring::digest::{SHA256, SHA256_OUTPUT_LEN, digest};
use subtle::{Choice, ConstantTimeEq};

use super::error::RuleError;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct PasswordHash([u8; SHA256_OUTPUT_LEN]);

impl PasswordHash {
    pub fn of(password: &[u8]) -> Self {
        Self(digest(&SHA256, password).as_ref().try_into().expect("the length is SHA-256's"))
    }

    pub fn parse(digits: &[u8]) -> Result<Self, RuleError> {
        let hash = hex::FromHex::from_hex(digits).ok();
        hash.filter(|_| !digits.iter().any(u8::is_ascii_uppercase))
            .map(Self)
            .ok_or(RuleError::BadHash)
    }
}

#[derive(Clone, Default)]
pub(super) struct Passwords {
    /// `nopass`: any password is right.
    pub accepts_any: bool,
    hashes: IndexSet<PasswordHash>,
}

impl Passwords {
    pub fn any() -> Self {
        Self { accepts_any: true, ..Self::default() }
    }

    pub fn add(&mut self, hash: PasswordHash) {
        self.accepts_any = false;
        self.hashes.insert(hash);
    }

    pub fn remove(&mut self, hash: PasswordHash) -> Result<(), RuleError> {
        self.hashes.shift_remove(&hash).then_some(()).ok_or(RuleError::NoSuchPassword)
    }

    /// Compares with every hash in constant time, so that timing reveals nothing about them.
    pub fn accept(&self, given: PasswordHash) -> bool {
        let matches = self.hashes.iter().map(|hash| hash.0.ct_eq(&given.0));
        self.accepts_any || matches.fold(Choice::from(0), |any, this| any | this).into()
    }

    pub fn hashes(&self) -> impl Iterator<Item = String> {
        self.hashes.iter().map(|hash| hex::encode(hash.0))
    }

    pub fn memory(&self) -> usize {
        2 * self.hashes.len() * size_of::<PasswordHash>()
    }
}
