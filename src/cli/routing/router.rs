//! Sends each request to the owner of its slot, and repeats it after a setback.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use redis::{Arg, Cmd, ConnectionLike, Pipeline, RedisResult, Value, cmd};

use super::map::SlotMap;
use super::setback::{Patience, Setback};
use crate::cli::connection::{Connection, Endpoint};
use crate::cli::remote_error::RemoteError;
use crate::slot::{Slot, key_slot};

/// The subcommands' commands that have arguments, but no key.
const KEYLESS_COMMANDS: [&str; 7] =
    ["CLUSTER", "HELLO", "INFO", "MAYHOLD.TOP", "SCAN", "SCRIPT", "SELECT"];

type Result<T = ()> = std::result::Result<T, RemoteError>;

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Reading,
    Writing,
}

pub fn slot_of(command: &Cmd) -> Option<Slot> {
    let mut words = command.args_iter().map(|word| match word {
        Arg::Simple(bytes) => bytes,
        _ => b"",
    });
    let key = match words.next()? {
        b"EVAL" => words.nth(2),
        name if KEYLESS_COMMANDS.iter().any(|keyless| keyless.as_bytes() == name) => None,
        _ => words.next(),
    };
    key.map(key_slot)
}

pub struct Router {
    pub map: SlotMap,
    timeout: Duration,
    connections: HashMap<usize, Connection>,
    /// The node of the latest request. It gets those without a key, or whose owner is unknown.
    current: usize,
    /// How often a request has been sent again, or has had to wait for a connection.
    pub retries: u64,
    /// Writes are going to a cluster that may lose acknowledged ones in a failover.
    stops_at_failover: bool,
    /// Once a request has failed for good, the cleanup does not wait as long again.
    pub has_given_up: bool,
}

impl Router {
    pub fn new(map: SlotMap, timeout: Duration) -> Self {
        Self {
            map,
            timeout,
            connections: HashMap::new(),
            current: 0,
            retries: 0,
            stops_at_failover: false,
            has_given_up: false,
        }
    }

    /// Only the nodes of a mayhold cluster wait for each other before they acknowledge a write.
    pub fn prepare_for_writes(&mut self) -> Result {
        // Without arguments this does nothing, and its error tells whether the command exists.
        let probe = self.run(None, |connection| cmd("CF.MDEL").exec(connection));
        let is_redis = match probe {
            Err(error @ RemoteError::Unusable { .. }) => return Err(error),
            other => other.is_err_and(|error| error.is_unknown_command()),
        };
        self.stops_at_failover = is_redis || !self.map.has_several_nodes();
        Ok(())
    }

    pub fn current_endpoint(&self) -> Endpoint {
        self.map.endpoint_of(self.current)
    }

    fn patience(&self) -> Patience {
        Patience::new(if self.has_given_up { Duration::ZERO } else { self.timeout })
    }

    /// Later connections select the database of `endpoint`.
    pub fn reconnect_as(&mut self, endpoint: Endpoint) {
        self.map.endpoint = endpoint;
        self.connections.clear();
    }

    /// The connection of the latest request, unless it has been given up.
    pub fn current_connection(&mut self) -> Option<&mut Connection> {
        self.connections.get_mut(&self.current)
    }

    /// Makes the slot's owner the current node, once there is a connection to it.
    pub fn go_to(&mut self, slot: Option<Slot>, patience: &mut Patience) -> Result {
        while let Err(error) = self.connect(self.owner(slot)) {
            Setback::of(&error).ok_or_else(|| error.clone())?;
            self.recover(slot, &error, patience)?;
        }
        Ok(())
    }

    /// Repeats `request` until the slot's owner has answered it. It must be safe to repeat.
    pub fn run<T>(
        &mut self,
        slot: Option<Slot>,
        request: impl Fn(&mut Connection) -> RedisResult<T>,
    ) -> Result<T> {
        let mut patience = self.patience();
        loop {
            match self.try_on(self.owner(slot), &request) {
                Err(error) if Setback::of(&error).is_some() => {
                    self.recover(slot, &error, &mut patience)?
                }
                outcome => return outcome,
            }
        }
    }

    /// Like [`Self::run`], for commands in any slots. Those without a key go with the first key.
    /// Each reply comes with the address of its node.
    pub fn run_each(&mut self, commands: &Pipeline) -> Result<Vec<(String, Value)>> {
        let commands = Vec::from_iter(commands.cmd_iter());
        let first_slot = commands.iter().find_map(|command| slot_of(command));
        let slots = Vec::from_iter(commands.iter().map(|it| slot_of(it).or(first_slot)));
        let mut replies = vec![None; commands.len()];
        let mut patience = self.patience();
        loop {
            let mut by_node = BTreeMap::<usize, Vec<usize>>::new();
            for index in (0..commands.len()).filter(|&index| replies[index].is_none()) {
                by_node.entry(self.owner(slots[index])).or_default().push(index);
            }
            if by_node.is_empty() {
                return Ok(replies.into_iter().flatten().collect());
            }
            for (node, indexes) in by_node {
                let packed = indexes.iter().map(|&index| commands[index].get_packed_command());
                let packed = Vec::from_iter(packed).concat();
                let outcome =
                    self.try_on(node, |it| it.req_packed_commands(&packed, 0, indexes.len()));
                let address = self.current_endpoint().address();
                let mut failed_slots = HashSet::new();
                let mut failure = outcome.as_ref().err().map(|it| (slots[indexes[0]], it.clone()));
                for (&index, reply) in indexes.iter().zip(outcome.unwrap_or_default()) {
                    let slot = slots[index];
                    if let Some(error) = setback_in(&address, &reply) {
                        self.follow(slot, &error);
                        failed_slots.insert(slot);
                        failure.get_or_insert((slot, error));
                    } else if !failed_slots.contains(&slot) {
                        // Otherwise it is repeated too, so that it still takes effect last.
                        replies[index] = Some((address.clone(), reply));
                    }
                }
                if let Some((slot, error)) = failure {
                    Setback::of(&error).ok_or_else(|| error.clone())?;
                    self.recover(slot, &error, &mut patience)?;
                    break;
                }
            }
        }
    }

    /// Prepares for another attempt after the current node has failed a request with `error`.
    pub fn recover(
        &mut self,
        slot: Option<Slot>,
        error: &RemoteError,
        patience: &mut Patience,
    ) -> Result {
        self.retries += 1;
        let is_lost = matches!(error, RemoteError::Unusable { .. });
        if is_lost {
            self.connections.remove(&self.current);
            self.map.suspect(self.current);
        }
        patience.wait(error).inspect_err(|_| self.has_given_up = true)?;
        if self.map.refresh().is_err() && is_lost {
            slot.into_iter().for_each(|slot| self.map.forget_owner(slot));
        }
        self.follow(slot, error);
        if is_lost {
            self.current = self.map.nodes_after(self.current)[0];
        }
        if self.stops_at_failover && (is_lost || self.map.has_seen_promotion) {
            (self.stops_at_failover, self.has_given_up) = (false, true);
            let cause = format!(
                "{error}; a node has failed or been replaced, so writes that it had acknowledged may be lost"
            );
            return Err(RemoteError::Unusable { server: "the cluster".into(), cause });
        }
        Ok(())
    }

    fn follow(&mut self, slot: Option<Slot>, error: &RemoteError) {
        if let (Some(slot), Some(target)) = (slot, error.moved_to()) {
            self.map.redirect(slot, self.current, target);
        }
    }

    fn owner(&self, slot: Option<Slot>) -> usize {
        slot.and_then(|slot| self.map.owner(slot)).unwrap_or(self.current)
    }

    fn try_on<T>(
        &mut self,
        node: usize,
        request: impl Fn(&mut Connection) -> RedisResult<T>,
    ) -> Result<T> {
        request(self.connect(node)?).map_err(|error| self.describe(&error))
    }

    fn connect(&mut self, node: usize) -> Result<&mut Connection> {
        self.current = node;
        if !self.connections.get(&node).is_some_and(Connection::is_open) {
            let (_, connection) =
                self.map.connect_watched(node, self.timeout).map_err(|it| self.describe(&it))?;
            self.connections.insert(node, connection);
        }
        Ok(self.connections.get_mut(&node).expect("it has just been opened"))
    }

    fn describe(&self, error: &redis::RedisError) -> RemoteError {
        RemoteError::from_redis(&self.current_endpoint().address(), error)
    }
}

fn setback_in(address: &str, reply: &Value) -> Option<RemoteError> {
    let Value::ServerError(error) = reply else { return None };
    Some(RemoteError::from_redis(address, &error.clone().into()))
        .filter(|error| Setback::of(error).is_some())
}
