//! A client of one server or of a whole cluster, and the options that say how to connect.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use redis::{
    Cmd, ConnectionAddr, FromRedisValue, IntoConnectionInfo, Pipeline, RedisResult, Value,
};

use super::connection::{BufferedStream, Connection, Endpoint};
use super::password::{Password, login_of};
pub use super::remote_error::{RemoteError, TIMED_OUT, describe_failure, unless_refused};
use super::routing::{Claim, Patience, Purpose, Router, SlotMap, slot_of};
use super::terminal::quoted;
use crate::config::{PemFile, TlsError, TlsIdentity, tls_client_config};
use crate::net::Stream;
use crate::slot::Slot;
use crate::value::FilterType;

pub const URL_FORM: &str = "redis[s]://[[USER][:PASSWORD]@]HOST[:PORT][/DB]";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
/// How often work in several steps is begun, if a cluster keeps changing under it.
const MAX_STARTS: usize = 5;

#[derive(clap::Args)]
pub struct ServerUrl {
    /// The server
    #[arg(long, value_name = URL_FORM, default_value = "redis://127.0.0.1:6379")]
    url: String,
    #[command(flatten)]
    connect_options: ConnectOptions,
}

// The options for `rediss://` have redis-cli's names.
#[derive(Clone, Default, clap::Args)]
pub struct ConnectOptions {
    /// Give up when the server has been silent for this long [default: 60, or 3 for ping and for a node's status]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    timeout: Option<u32>,
    /// Read the password from this file, unless the URL has one [default: REDISCLI_AUTH]
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// The authorities that sign the server's certificate [default: the system's]
    #[arg(long, value_name = "FILE", help_heading = "TLS")]
    cacert: Option<String>,
    /// A certificate to show to the server
    #[arg(long, value_name = "FILE", requires = "private_key", help_heading = "TLS")]
    cert: Option<String>,
    /// Its private key
    #[arg(long = "key", value_name = "FILE", requires = "cert", help_heading = "TLS")]
    private_key: Option<String>,
}

impl ConnectOptions {
    pub fn timeout(&self) -> Duration {
        self.timeout_or(DEFAULT_TIMEOUT)
    }

    pub fn timeout_or(&self, default: Duration) -> Duration {
        self.timeout.map_or(default, |seconds| Duration::from_secs(seconds.into()))
    }

    /// The options for one of two servers, which may have a password file of its own.
    pub fn with_password_file(&self, file: Option<&Path>) -> Self {
        let password_file = file.or(self.password_file.as_deref()).map(Into::into);
        Self { password_file, ..self.clone() }
    }

    pub fn connect(&self, url: &str) -> Result<Remote, RemoteError> {
        Remote::connect(self.endpoint(url)?, self.timeout())
    }

    pub fn endpoint(&self, url: &str) -> Result<Endpoint, RemoteError> {
        let invalid = |cause| RemoteError::Unusable { server: "the URL".into(), cause };
        // These would end the host's name, and so make a part of the password the address.
        let is_socket = url.split_once(':').is_some_and(|(scheme, _)| scheme.ends_with("unix"));
        if !is_socket && login_of(url).is_some_and(|login| login.contains(['/', '?', '#'])) {
            return Err(invalid("in a password, write / as %2F, ? as %3F and # as %23".into()));
        }
        let info = url
            .into_connection_info()
            .map_err(|_| invalid(format!("it must have the form {URL_FORM}")))?;
        let settings = info.redis_settings();
        // A user without a password must log in too, or the commands would run as `default`.
        let names_user = settings.username().is_some_and(|user| user != "default");
        let password = Password::find(settings.password(), self.password_file.as_deref())?
            .or(names_user.then(|| Password { text: String::new(), is_optional: true }));
        let uses_tls = matches!(info.addr(), ConnectionAddr::TcpTls { .. });
        let tls = uses_tls.then(|| self.tls_config()).transpose()?;
        Ok(Endpoint { info, password, tls })
    }

    fn tls_config(&self) -> Result<Arc<rustls::ClientConfig>, TlsError> {
        let [ca_file, certificate, key] =
            [("--cacert", &self.cacert), ("--cert", &self.cert), ("--key", &self.private_key)].map(
                |(option, path)| PemFile { option, path: path.as_deref().unwrap_or_default() },
            );
        tls_client_config(
            self.cacert.is_some().then_some(ca_file),
            TlsIdentity { certificate, key },
        )
    }
}

impl ServerUrl {
    pub fn connect(&self) -> Result<Remote, RemoteError> {
        self.connect_options.connect(&self.url)
    }

    /// If the server is a node of a cluster, the client is one of the whole cluster.
    pub fn connect_for(&self, purpose: Purpose) -> Result<Remote, RemoteError> {
        self.connect()?.routed(purpose)
    }

    pub fn names_database(&self) -> bool {
        names_database(&self.url)
    }

    pub fn endpoint(&self) -> Result<Endpoint, RemoteError> {
        self.connect_options.endpoint(&self.url)
    }

    pub fn timeout_or(&self, default: Duration) -> Duration {
        self.connect_options.timeout_or(default)
    }
}

/// The parsed settings have database 0 both for `/0` and for none.
pub fn names_database(url: &str) -> bool {
    redis::parse_redis_url(url).is_some_and(|url| match url.scheme().ends_with("unix") {
        true => url.query_pairs().any(|(name, _)| name == "db"),
        false => !url.path().trim_matches('/').is_empty(),
    })
}

pub struct Remote {
    /// In a cluster, that of the node which has got the latest request.
    pub address: String,
    pub endpoint: Endpoint,
    link: Link,
    timeout: Duration,
}

enum Link {
    Server(Connection),
    Cluster(Box<Router>),
}

impl Remote {
    pub fn connect(endpoint: Endpoint, timeout: Duration) -> Result<Self, RemoteError> {
        let connection = endpoint
            .connect(timeout)
            .map_err(|error| RemoteError::from_redis(&endpoint.address(), &error))?;
        Ok(Self::new(endpoint, Link::Server(connection), timeout))
    }

    /// A client of a known cluster. It connects when it has a request.
    pub fn of_cluster(map: SlotMap, timeout: Duration) -> Self {
        Self::new(map.endpoint.clone(), Link::Cluster(Router::new(map, timeout).into()), timeout)
    }

    /// A client of one of a cluster's nodes, which follows no redirection.
    pub fn of_node(map: &mut SlotMap, node: usize, timeout: Duration) -> Result<Self, RemoteError> {
        let (endpoint, connection) = map
            .connect_watched(node, timeout)
            .map_err(|error| RemoteError::from_redis(&map.endpoint_of(node).address(), &error))?;
        Ok(Self::new(endpoint, Link::Server(connection), timeout))
    }

    fn new(endpoint: Endpoint, link: Link, timeout: Duration) -> Self {
        Self { address: endpoint.address(), endpoint, link, timeout }
    }

    /// If the server is a node of a cluster, returns a client of the whole cluster.
    ///
    /// That client sends each `query` to the owner of its key, and repeats it after a failover or a
    /// move. A query without a key goes to the node of the one before it.
    pub fn routed(mut self, purpose: Purpose) -> Result<Self, RemoteError> {
        let (true, Link::Server(seed)) = (self.is_in_cluster()?, &mut self.link) else {
            return Ok(self);
        };
        let mut router = Router::new(SlotMap::new(self.endpoint.clone(), seed), self.timeout);
        if purpose == Purpose::Writing {
            router.prepare_for_writes()?;
        }
        Ok(Self { link: Link::Cluster(router.into()), ..self })
    }

    pub fn is_in_cluster(&mut self) -> Result<bool, RemoteError> {
        // Redis allows every user `HELLO`, but has it only since version 6.
        let hello: Option<HashMap<String, Value>> =
            unless_refused(self.query(redis::cmd("HELLO").arg(2)))?;
        Ok(match hello {
            Some(mut fields) => self
                .parse_reply::<String>(fields.remove("mode").unwrap_or_default())
                .is_ok_and(|mode| mode == "cluster"),
            None => {
                unless_refused(self.query::<Value>(redis::cmd("CLUSTER").arg("SLOTS")))?.is_some()
            }
        })
    }

    /// Returns `None` unless this is the client of a whole cluster.
    pub fn slot_map(&self) -> Option<&SlotMap> {
        if let Link::Cluster(router) = &self.link { Some(&router.map) } else { None }
    }

    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// Rises whenever a request to a cluster is repeated. What belongs to a connection may then be
    /// gone, and a write may have run twice.
    pub fn retries(&self) -> u64 {
        if let Link::Cluster(router) = &self.link { router.retries } else { 0 }
    }

    /// Starts `work` again if it has failed after a failover or a move.
    pub fn restarting<T, E>(
        &mut self,
        mut work: impl FnMut(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        for _ in 1..MAX_STARTS {
            let retries = self.retries();
            match work(self) {
                Err(_) if self.is_worth_restart(retries) => {}
                outcome => return outcome,
            }
        }
        work(self)
    }

    /// Whether the cluster has changed since there had been this many retries, and still works.
    pub fn is_worth_restart(&self, retries: u64) -> bool {
        matches!(&self.link, Link::Cluster(it) if it.retries != retries && !it.has_given_up)
    }

    /// Opens another connection with the same login, database and TLS settings.
    pub fn connect_to(&self, address: ConnectionAddr) -> Result<Self, RemoteError> {
        Self::connect(self.endpoint.at(address), self.timeout)
    }

    /// Sends nothing if `db` is selected already, since not every user may `SELECT`.
    pub fn select(&mut self, db: i64) -> Result<(), RemoteError> {
        if db != self.endpoint.db() {
            self.query::<()>(redis::cmd("SELECT").arg(db))?;
            let settings = self.endpoint.info.redis_settings().clone().set_db(db);
            self.endpoint.info = self.endpoint.info.clone().set_redis_settings(settings);
            if let Link::Cluster(router) = &mut self.link {
                router.reconnect_as(self.endpoint.clone());
            }
        }
        Ok(())
    }

    pub fn query<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T, RemoteError> {
        let reply = self.run(|| slot_of(command), |connection| command.query(connection))?;
        self.parse_reply(reply)
    }

    /// In a cluster, all keys must be in one slot.
    pub fn query_pipeline<T: FromRedisValue>(
        &mut self,
        commands: &Pipeline,
    ) -> Result<T, RemoteError> {
        let slot = || commands.cmd_iter().find_map(slot_of);
        let reply = self.run(slot, |connection| commands.query(connection))?;
        self.parse_reply(reply)
    }

    /// Returns each command's own outcome. It fails as a whole only if the connection does.
    pub fn query_each<T: FromRedisValue>(
        &mut self,
        commands: &Pipeline,
    ) -> Result<Vec<Result<T, RemoteError>>, RemoteError> {
        if let Some(replies) = self.with_router(|router| router.run_each(commands)) {
            return Ok(replies?.into_iter().map(|(node, reply)| parse(&node, reply)).collect());
        }
        self.send(&commands.get_packed_pipeline())?;
        (0..commands.len()).map(|_| self.receive().map(|reply| self.parse_reply(reply))).collect()
    }

    /// Like [`Self::query_each`], for one command on each of the keys.
    pub fn query_keys<'a, T: FromRedisValue>(
        &mut self,
        command: &str,
        keys: impl IntoIterator<Item = &'a Vec<u8>>,
    ) -> Result<Vec<Result<T, RemoteError>>, RemoteError> {
        let mut commands = redis::pipe();
        keys.into_iter().for_each(|key| _ = commands.cmd(command).arg(key));
        self.query_each(&commands)
    }

    pub fn claim(&mut self) -> Result<Claim, RemoteError> {
        self.run(|| None, Claim::ask)
    }

    /// In a cluster, makes [`Self::send`] and queries without a key go to the slot's owner.
    pub fn go_to(&mut self, slot: Slot, patience: &mut Patience) -> Result<(), RemoteError> {
        self.with_router(|router| router.go_to(Some(slot), patience)).unwrap_or(Ok(()))
    }

    /// Prepares to repeat what [`Self::send`] has sent, after a setback in a cluster.
    pub fn recover(
        &mut self,
        slot: Slot,
        error: &RemoteError,
        patience: &mut Patience,
    ) -> Result<(), RemoteError> {
        let outcome = self.with_router(|router| router.recover(Some(slot), error, patience));
        outcome.unwrap_or_else(|| Err(error.clone()))
    }

    /// Unlike a query, this is neither routed nor repeated.
    pub fn send(&mut self, packed: &[u8]) -> Result<(), RemoteError> {
        self.with_connection(|connection| connection.send(packed))
    }

    /// Reads the next reply. An error reply is returned as a `Value`, not as `Err`.
    pub fn receive(&mut self) -> Result<Value, RemoteError> {
        self.with_connection(Connection::receive)
    }

    /// See [`Connection::receive_with`].
    pub fn receive_with<T>(
        &mut self,
        read: impl FnOnce(&mut BufferedStream) -> RedisResult<T>,
    ) -> Result<T, RemoteError> {
        self.with_connection(|connection| connection.receive_with(read))
    }

    /// For a command whose reply is followed by bytes that are not RESP.
    pub fn into_stream(self) -> io::Result<Box<dyn Stream>> {
        match self.link {
            Link::Server(connection) => connection.into_stream(),
            Link::Cluster(_) => Err(io::ErrorKind::Unsupported.into()),
        }
    }

    fn run<T>(
        &mut self,
        slot: impl FnOnce() -> Option<Slot>,
        request: impl Fn(&mut Connection) -> RedisResult<T>,
    ) -> Result<T, RemoteError> {
        let routed = self.with_router(|router| router.run(slot(), &request));
        routed.unwrap_or_else(|| self.with_connection(request))
    }

    fn with_router<T>(&mut self, work: impl FnOnce(&mut Router) -> T) -> Option<T> {
        let Link::Cluster(router) = &mut self.link else { return None };
        let outcome = work(router);
        self.address = router.current_endpoint().address();
        Some(outcome)
    }

    fn with_connection<T>(
        &mut self,
        work: impl FnOnce(&mut Connection) -> RedisResult<T>,
    ) -> Result<T, RemoteError> {
        let connection = match &mut self.link {
            Link::Server(connection) => Some(connection),
            Link::Cluster(router) => router.current_connection(),
        };
        let connection = connection.ok_or(io::Error::from(io::ErrorKind::NotConnected).into());
        connection.and_then(work).map_err(|error| RemoteError::from_redis(&self.address, &error))
    }

    pub fn parse_reply<T: FromRedisValue>(&self, reply: Value) -> Result<T, RemoteError> {
        parse(&self.address, reply)
    }

    /// Returns `None` if the key is missing, and fails if it holds a value that is not a filter.
    pub fn filter_type(&mut self, key: &[u8]) -> Result<Option<FilterType>, RemoteError> {
        let mut probe = |kind: FilterType| match self
            .query::<Value>(redis::cmd(&kind.command("INFO")).arg(key))
        {
            Err(error) if error.reply_contains("not found") => Ok(None),
            other => other.map(|_| Some(kind)),
        };
        match probe(FilterType::Bloom) {
            Err(error) if error.reply_contains("WRONGTYPE") => probe(FilterType::Cuckoo),
            other => other,
        }
    }

    /// Like [`Self::filter_type`], for a filter that must exist.
    pub fn existing_filter_type(&mut self, key: &[u8]) -> super::Result<FilterType> {
        let missing = format!("{} has no filter {}", self.address, quoted(key));
        match self.filter_type(key) {
            Err(error) if error.reply_contains("WRONGTYPE") => {
                Err(format!("{} holds a value that is not a filter", quoted(key)).into())
            }
            kind => Ok(kind?.ok_or(missing)?),
        }
    }
}

fn parse<T: FromRedisValue>(server: &str, reply: Value) -> Result<T, RemoteError> {
    let value = reply.extract_error().and_then(|value| Ok(T::from_redis_value(value)?));
    value.map_err(|error| RemoteError::from_redis(server, &error))
}
