//! Relays that play the nodes of a cluster, whose slots and faults a test controls.

use std::sync::{Arc, Mutex};

use crate::relay::{Action, Relay};
use crate::support::Server;

const KEYLESS: &[&str] = &["INFO", "SCAN", "SCRIPT", "MAYHOLD.TOP", "AUTH", "CLUSTER"];

/// What the nodes tell their clients.
pub struct Layout {
    /// The node that has each slot.
    pub owners: Vec<Option<usize>>,
    /// A slot whose keys are on their way to another node, as only Redis has them.
    pub migrating: Option<usize>,
    ports: Vec<u16>,
}

pub struct MockCluster {
    pub layout: Arc<Mutex<Layout>>,
    relays: Vec<Relay>,
}

impl MockCluster {
    /// The slots start in equal ranges. If nodes share a server, a slot's keys move with it.
    ///
    /// `fault` sees each request that its node serves, and returns what to do instead, if anything.
    pub fn start(
        servers: &[&Server],
        fault: impl FnMut(&mut Layout, usize, &[&str]) -> Option<Action> + Send + 'static,
    ) -> Self {
        let owners = (0..16_384).map(|slot| Some(slot * servers.len() / 16_384)).collect();
        let layout = Arc::new(Mutex::new(Layout { owners, migrating: None, ports: Vec::new() }));
        let fault = Arc::new(Mutex::new(fault));
        let relays = Vec::from_iter(servers.iter().enumerate().map(|(node, server)| {
            let (layout, fault) = (layout.clone(), fault.clone());
            Relay::acting(server, move |words| {
                let layout = &mut *layout.lock().unwrap();
                (layout.redirect(node, words).map(Action::Answer))
                    .or_else(|| fault.lock().unwrap()(layout, node, words))
                    .or_else(|| layout.describe(node, words).map(Action::Answer))
                    .unwrap_or(Action::Pass)
            })
        }));
        layout.lock().unwrap().ports = relays.iter().map(|relay| relay.port).collect();
        Self { layout, relays }
    }

    pub fn url(&self, node: usize) -> String {
        self.relays[node].url()
    }
}

impl Layout {
    /// Gives all of a node's slots to the next one.
    pub fn depose(&mut self, node: usize) {
        let successor = (node + 1) % self.ports.len();
        self.owners.iter_mut().flatten().filter(|it| **it == node).for_each(|it| *it = successor);
    }

    fn redirect(&self, node: usize, words: &[&str]) -> Option<String> {
        let key = match words {
            ["EVAL" | "EVALSHA", _, _, key, ..] => key,
            [name, key, ..] if !KEYLESS.contains(name) && !matches!(*name, "HELLO" | "SELECT") => {
                key
            }
            _ => return None,
        };
        let slot = slot_of(key);
        let Some(owner) = self.owners[slot] else { return Some("-CLUSTERDOWN Not served".into()) };
        (owner != node).then(|| format!("-MOVED {slot} 127.0.0.1:{}", self.ports[owner]))
    }

    fn describe(&self, node: usize, words: &[&str]) -> Option<String> {
        match words {
            ["HELLO", ..] => Some("*2\r\n+mode\r\n+cluster".into()),
            ["SELECT", db] if *db != "0" => {
                Some("-ERR SELECT is not allowed in cluster mode".into())
            }
            ["CLUSTER", "SLOTS"] => {
                let entries =
                    Vec::from_iter(self.ranges().into_iter().map(|(first, last, owner)| {
                        // Redis may leave out the host.
                        let host = if owner == 2 { "$-1" } else { "+127.0.0.1" };
                        let node =
                            format!("*4\r\n{host}\r\n:{0}\r\n+id{0}\r\n*0", self.ports[owner]);
                        format!("\r\n*3\r\n:{first}\r\n:{last}\r\n{node}")
                    }));
                Some(format!("*{}{}", entries.len(), entries.concat()))
            }
            ["CLUSTER", "NODES"] => {
                let own = self.ranges().into_iter().filter(|&(.., owner)| owner == node);
                let own = own.map(|(first, last, _)| format!(" {first}-{last}"));
                let moving = self.migrating.map(|slot| format!(" [{slot}->-id9]"));
                let text = format!(
                    "id9 :0@0 slave id0 0 0 1 connected\nid{} :0@0 myself,master - 0 0 1 connected{}\n",
                    self.ports[node],
                    String::from_iter(own.chain(moving))
                );
                Some(format!("${}\r\n{text}", text.len()))
            }
            _ => None,
        }
    }

    fn ranges(&self) -> Vec<(usize, usize, usize)> {
        let mut end = 0;
        let runs = self.owners.chunk_by(|one, other| one == other).filter_map(|run| {
            end += run.len();
            Some((end - run.len(), end - 1, run[0]?))
        });
        runs.collect()
    }
}

pub fn slot_of(key: &str) -> usize {
    let tag = key.split_once('{').and_then(|(_, rest)| rest.split_once('}')).map(|(tag, _)| tag);
    let hashed = tag.filter(|tag| !tag.is_empty()).unwrap_or(key);
    usize::from(crc16::State::<crc16::XMODEM>::calculate(hashed.as_bytes())) % 16_384
}
