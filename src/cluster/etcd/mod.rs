//! A blocking client of etcd's v3 JSON gateway, for a cluster's keys under `/mayhold/<name>/`.
//!
//! | Key | Value |
//! |---|---|
//! | `topology` | The [`Topology`] in JSON |
//! | `topology/digest` | Its SHA-1, written with it |
//! | `present/<run id>` | Empty. It is on a lease that the node keeps alive. |
//!
//! `gateway` sends the requests, over the connections of `connector`, and `replies` has their types.

mod connector;
mod error;
mod gateway;
#[cfg(test)]
mod mock;
mod replies;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

pub use error::EtcdError;

use crate::config::Config;
use crate::topology::{TOPOLOGY_FORMAT, Topology};
use error::Cause;
use gateway::{Gateway, Resend};
use replies::{KeyValue, Lease, Range, Transaction, WatchUpdate};

/// A frozen member sends nothing, so a watch is set up anew after this long.
const WATCH_TIME: Duration = Duration::from_secs(10);
/// etcd grants no shorter lease.
const MIN_LEASE_SECONDS: u64 = 2;

/// The topology as etcd had it. The default stands for an absent key.
#[derive(Clone, Debug, Default)]
pub struct Stored {
    pub topology: Arc<Topology>,
    mod_revision: i64,
    /// An etcd that is restored or set up anew uses revisions a second time, so they alone do not
    /// tell topologies apart.
    digest: Option<Vec<u8>>,
}

#[derive(Default)]
struct PresenceLease {
    lease: Option<i64>,
    has_left: bool,
}

pub struct Etcd {
    gateway: Gateway,
    prefix: String,
    topology_key: String,
    digest_key: String,
    presence_prefix: String,
    lease_seconds: u64,
    /// Stays locked during its requests, so that no renewal comes after [`Self::leave`].
    presence: Mutex<PresenceLease>,
}

impl Etcd {
    /// Checks the options and reads the PEM files. Nothing is sent.
    pub fn new(config: &Config) -> Result<Self, EtcdError> {
        let prefix = format!("/mayhold/{}/", config.cluster_name);
        Ok(Self {
            gateway: Gateway::new(config)?,
            topology_key: format!("{prefix}topology"),
            digest_key: format!("{prefix}topology/digest"),
            presence_prefix: format!("{prefix}present/"),
            prefix,
            lease_seconds: config.cluster_node_timeout.div_ceil(1000).max(MIN_LEASE_SECONDS),
            presence: Mutex::default(),
        })
    }

    /// Is linearizable. The value is transferred only if it differs from `known`.
    pub fn read(&self, known: &Stored) -> Result<Stored, EtcdError> {
        let request = self.transaction(known, &[]);
        self.gateway.ask(Resend::Allowed, |member| match member.call("kv/txn", &request) {
            Ok(Transaction { succeeded: true, .. }) => Ok(known.clone()),
            Ok(failed) => self.stored_after(failed),
            // Once they are full, older releases of etcd refuse even a transaction that only reads.
            Err(Cause::QuotaExceeded) => {
                let Range { kvs } = member.call("kv/range", &range_of(&self.topology_key))?;
                self.stored_in(&kvs)
            }
            Err(cause) => Err(cause),
        })
    }

    /// Stores `next` if etcd still has `known`. Returns whether it did, and what is stored now,
    /// which is linearizable either way. After an error, `next` may still be stored at any time.
    pub fn swap(&self, known: &Stored, next: &Topology) -> Result<(bool, Stored), EtcdError> {
        let value = serde_json::to_vec(next).expect("a topology's maps have strings as keys");
        let digest = sha1_smol::Sha1::from(&value).digest().to_string().into_bytes();
        let put =
            |key, value| json!({ "request_put": { "key": base64(key), "value": base64(value) } });
        let puts = [put(&self.topology_key, &value), put(&self.digest_key, &digest)];
        let request = self.transaction(known, &puts);
        self.gateway.ask(Resend::Never, |member| match member.call("kv/txn", &request)? {
            Transaction { succeeded: true, header, .. } => {
                let (topology, digest) = (Arc::new(next.clone()), Some(digest.clone()));
                Ok((true, Stored { topology, mod_revision: header.revision, digest }))
            }
            failed => Ok((false, self.stored_after(failed)?)),
        })
    }

    /// Calls `on_change` once the watch is established, and after every change of the cluster's
    /// keys. Returns when the watch breaks, or after about ten seconds. It is only a hint to read.
    pub fn watch(&self, mut on_change: impl FnMut()) -> Result<(), EtcdError> {
        let request = json!({ "create_request": range_of(&self.prefix) });
        self.gateway.ask(Resend::Allowed, |member| {
            let mut reply = member.open("watch", &request, WATCH_TIME)?;
            let mut is_established = false;
            loop {
                match reply.next_message() {
                    Ok(WatchUpdate { canceled: false, .. }) => on_change(),
                    Ok(cancelled) => return Err(Cause::from_message(&cancelled.cancel_reason)),
                    Err(Cause::TimedOut) if is_established => return Ok(()),
                    Err(cause) => return Err(cause),
                }
                is_established = true;
            }
        })
    }

    /// Keeps this run among those [`present`](Self::present) for about one node timeout.
    pub fn stay_present(&self, run_id: &str) -> Result<(), EtcdError> {
        let mut presence = self.presence.lock();
        if presence.has_left {
            return Ok(());
        }
        let lease = self.renew_or_grant(presence.lease)?;
        presence.lease = Some(lease);
        // The key is missing on a new lease, after a put that failed, or if someone has deleted it.
        let key = base64(format!("{}{run_id}", self.presence_prefix));
        let Range { kvs } = self.gateway.call("kv/range", &json!({ "key": key }))?;
        if !kvs.iter().any(|stored| stored.lease == lease) {
            let request = json!({ "key": key, "lease": lease.to_string() });
            self.gateway.call::<IgnoredAny>("kv/put", &request)?;
        }
        Ok(())
    }

    /// Ends this run's presence at once, and for good.
    pub fn leave(&self) -> Result<(), EtcdError> {
        let mut presence = self.presence.lock();
        presence.has_left = true;
        let Some(lease) = presence.lease else { return Ok(()) };
        match self.gateway.call("lease/revoke", &json!({ "ID": lease.to_string() })) {
            Ok(IgnoredAny) | Err(EtcdError::Request { cause: Cause::NoSuchLease, .. }) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// The run ids of the nodes that seem to run.
    pub fn present(&self) -> Result<BTreeSet<String>, EtcdError> {
        let Range { kvs } = self.gateway.call("kv/range", &range_of(&self.presence_prefix))?;
        let run_ids =
            kvs.iter().filter_map(|kv| kv.key.strip_prefix(self.presence_prefix.as_bytes()));
        Ok(run_ids.map(|run_id| String::from_utf8_lossy(run_id).into()).collect())
    }

    /// The local IP address through which etcd is reached. Nothing is sent to etcd.
    pub fn local_address(&self) -> io::Result<IpAddr> {
        self.gateway.local_address()
    }

    fn renew_or_grant(&self, lease: Option<i64>) -> Result<i64, EtcdError> {
        if let Some(id) = lease {
            let request = json!({ "ID": id.to_string() });
            if self.gateway.call::<Lease>("lease/keepalive", &request)?.seconds_to_live > 0 {
                return Ok(id);
            }
        }
        let request = json!({ "TTL": self.lease_seconds.to_string() });
        Ok(self.gateway.call::<Lease>("lease/grant", &request)?.id)
    }

    /// Does `operations` if etcd still has `known`, and otherwise reads the topology.
    fn transaction(&self, known: &Stored, operations: &[Value]) -> Value {
        let (key, revision) = (base64(&self.topology_key), known.mod_revision.to_string());
        let mut comparisons =
            vec![json!({ "key": key, "target": "MOD", "mod_revision": revision })];
        comparisons.extend(known.digest.as_ref().map(|digest| {
            json!({ "key": base64(&self.digest_key), "target": "VALUE", "value": base64(digest) })
        }));
        let read = json!({ "request_range": range_of(&self.topology_key) });
        json!({ "compare": comparisons, "success": operations, "failure": [read] })
    }

    fn stored_after(&self, failed: Transaction) -> Result<Stored, Cause> {
        let range = failed.responses.into_iter().find_map(|response| response.response_range);
        let range = range.ok_or_else(|| Cause::NotEtcd("a reply lacks its range".into()))?;
        self.stored_in(&range.kvs)
    }

    fn stored_in(&self, kvs: &[KeyValue]) -> Result<Stored, Cause> {
        let find = |key: &str| kvs.iter().find(|kv| kv.key == key.as_bytes());
        let Some(stored) = find(&self.topology_key) else { return Ok(Stored::default()) };
        let topology = parse_topology(&stored.value)
            .map_err(|problem| Cause::NoTopology { key: self.topology_key.clone(), problem })?;
        Ok(Stored {
            topology: Arc::new(topology),
            mod_revision: stored.mod_revision,
            digest: find(&self.digest_key).map(|digest| digest.value.clone()),
        })
    }
}

/// Of a topology in a later format, only that format is read.
fn parse_topology(value: &[u8]) -> Result<Topology, String> {
    #[derive(Deserialize)]
    struct AnyFormat {
        format: u32,
    }
    let AnyFormat { format } = serde_json::from_slice(value).map_err(|error| error.to_string())?;
    if format > TOPOLOGY_FORMAT {
        return Ok(Topology { format, ..Topology::default() });
    }
    let topology: Topology = serde_json::from_slice(value).map_err(|error| error.to_string())?;
    topology.is_consistent().then_some(topology).ok_or("its parts do not fit together".into())
}

/// The range of all keys that begin with `prefix`, which is ASCII.
fn range_of(prefix: &str) -> Value {
    let mut end = prefix.as_bytes().to_vec();
    *end.last_mut().expect("no prefix is empty") += 1;
    json!({ "key": base64(prefix), "range_end": base64(end) })
}

fn base64(bytes: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(bytes)
}
