//! One filter, as `MAYHOLD.TOP`, `BF.STATS` and `CF.STATS` describe it.

use std::collections::BTreeMap;

use redis::Value as Reply;
use serde_json::{Map, Value as Json};

use crate::cli::Result;
use crate::cli::remote::Remote;

/// In RESP2 these come as text.
const RATIOS: [&str; 3] = ["fill", "error_rate", "expected_error_rate"];

pub type StatsReply = BTreeMap<String, Reply>;

pub struct FilterStats {
    pub db: i64,
    pub key: Vec<u8>,
    fields: Map<String, Json>,
}

/// The error for a server that lacks what these subcommands need.
pub fn unsupported(remote: &Remote, lacking: &str) -> Box<dyn std::error::Error> {
    let address = &remote.address;
    format!("{address} is not mayhold, or is an older version: it has no {lacking}").into()
}

impl FilterStats {
    pub fn new(remote: &Remote, key: Vec<u8>, reply: StatsReply) -> Result<Self> {
        if !reply.contains_key("at_risk") {
            return Err(unsupported(remote, "figures on a filter's growth"));
        }
        let mut fields = Map::new();
        for (name, value) in reply {
            let value = match value {
                Reply::Nil => Json::Null,
                Reply::Int(flag) if name == "at_risk" => (flag != 0).into(),
                Reply::Int(count) => count.into(),
                ratio if RATIOS.contains(&&*name) => remote.parse_reply::<f64>(ratio)?.into(),
                text => remote.parse_reply::<String>(text)?.into(),
            };
            fields.insert(name, value);
        }
        Ok(Self { db: remote.endpoint.db(), key, fields })
    }

    pub fn count(&self, name: &str) -> Option<u64> {
        self.fields.get(name)?.as_u64()
    }

    pub fn number(&self, name: &str) -> Option<f64> {
        self.fields.get(name)?.as_f64()
    }

    pub fn text(&self, name: &str) -> &str {
        self.fields.get(name).and_then(Json::as_str).unwrap_or_default()
    }

    pub fn is_at_risk(&self) -> bool {
        self.fields["at_risk"] == true
    }

    /// Rounds down, so that only a full filter shows 100%.
    pub fn fill(&self) -> String {
        let tenths = (self.number("fill").unwrap_or_default() * 1_000.0 + 1e-9).floor();
        format!("{:.1}%", tenths / 10.0)
    }

    /// Formats a false-positive rate in the form in which it is reserved.
    pub fn rate(&self, name: &str) -> Option<String> {
        self.number(name).map(|rate| {
            let rounded: f64 = format!("{rate:.1e}").parse().unwrap_or(rate);
            if rate == 0.0 { "0".into() } else { format!("{rounded:?}") }
        })
    }

    /// The key for a terminal. It is in quotes, with escapes, unless it is one plain word.
    pub fn name(&self) -> String {
        match str::from_utf8(&self.key) {
            Ok(text) => {
                let quoted = format!("{text:?}");
                let is_plain = quoted.len() == text.len() + 2 && !text.contains(' ');
                if is_plain && !text.is_empty() { text.into() } else { quoted }
            }
            Err(_) => format!("\"{}\"", self.key.escape_ascii()),
        }
    }

    /// JSON has only Unicode text, so any other key also comes in hexadecimal.
    pub fn into_json(self) -> Json {
        let Self { db, key, mut fields } = self;
        fields.insert("db".into(), db.into());
        fields.insert("key".into(), String::from_utf8_lossy(&key).into());
        if str::from_utf8(&key).is_err() {
            fields.insert("key_hex".into(), hex::encode(key).into());
        }
        fields.into()
    }
}
