//! The gateway's replies. It leaves out every field that is zero, false or empty, and writes 64-bit
//! integers as strings and bytes in Base64.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

#[derive(Deserialize)]
pub struct KeyValue {
    #[serde(deserialize_with = "bytes")]
    pub key: Vec<u8>,
    #[serde(default, deserialize_with = "bytes")]
    pub value: Vec<u8>,
    #[serde(deserialize_with = "integer")]
    pub mod_revision: i64,
    #[serde(default, deserialize_with = "integer")]
    pub lease: i64,
}

#[derive(Deserialize)]
pub struct Header {
    #[serde(deserialize_with = "integer")]
    pub revision: i64,
}

#[derive(Deserialize)]
pub struct Range {
    #[serde(default)]
    pub kvs: Vec<KeyValue>,
}

#[derive(Deserialize)]
pub struct Transaction {
    pub header: Header,
    #[serde(default)]
    pub succeeded: bool,
    #[serde(default)]
    pub responses: Vec<Response>,
}

#[derive(Deserialize)]
pub struct Response {
    pub response_range: Option<Range>,
}

#[derive(Deserialize)]
pub struct Lease {
    #[serde(rename = "ID", deserialize_with = "integer")]
    pub id: i64,
    /// It is 0 if the lease has expired.
    #[serde(rename = "TTL", default, deserialize_with = "integer")]
    pub seconds_to_live: i64,
}

#[derive(Deserialize)]
pub struct Login {
    pub token: String,
}

#[derive(Deserialize)]
pub struct WatchUpdate {
    #[serde(default)]
    pub canceled: bool,
    #[serde(default)]
    pub cancel_reason: String,
}

fn integer<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i64, D::Error> {
    String::deserialize(deserializer)?.parse().map_err(Error::custom)
}

fn bytes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(Error::custom)
}
