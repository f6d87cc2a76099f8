//! A client connection whose errors include the server's address.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use redis::{Cmd, ConnectionAddr, FromRedisValue, IntoConnectionInfo, Pipeline, RedisError, Value};

use super::connection::{BufferedStream, Connection, Endpoint, without_arguments};
use super::password::{Password, PasswordError, login_of};
use super::terminal::quoted;
use crate::config::{PemFile, TlsError, TlsIdentity, tls_client_config, with_tls_advice};
use crate::net::Stream;
use crate::value::FilterType;

pub const URL_FORM: &str = "redis[s]://[[USER][:PASSWORD]@]HOST[:PORT][/DB]";
pub const TIMED_OUT: &str = "it did not answer in time (see --timeout)";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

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

/// Says why a connection failed. The system calls a timeout "temporarily unavailable".
pub fn describe_failure(error: &RedisError) -> String {
    if error.is_timeout() {
        TIMED_OUT.into()
    } else if error.is_connection_dropped() && !error.is_connection_refusal() {
        let cause = with_tls_advice(error);
        format!(
            "{cause} (it closed the connection; its log may name a limit such as maxmemory-clients)"
        )
    } else {
        with_tls_advice(error)
    }
}

impl ServerUrl {
    pub fn connect(&self) -> Result<Remote, RemoteError> {
        self.connect_options.connect(&self.url)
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

#[derive(Clone, Debug, thiserror::Error)]
pub enum RemoteError {
    /// The server replied with an error. The connection is still usable.
    #[error("{server} answers: {}", text.escape_debug().to_string().replace("\\'", "'"))]
    ErrorReply { server: String, text: String },
    /// The connection failed, or could not be set up from the URL.
    #[error("cannot use {server}: {cause}")]
    Unusable { server: String, cause: String },
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error(transparent)]
    Password(#[from] PasswordError),
}

impl RemoteError {
    /// Returns whether this is an error reply that contains `fragment`.
    pub fn reply_contains(&self, fragment: &str) -> bool {
        matches!(self, Self::ErrorReply { text, .. } if text.contains(fragment))
    }

    pub fn reply_starts_with(&self, code: &str) -> bool {
        matches!(self, Self::ErrorReply { text, .. } if text.starts_with(code))
    }

    pub fn is_unknown_command(&self) -> bool {
        self.reply_contains("unknown command")
    }

    pub fn from_redis(server: &str, error: &RedisError) -> Self {
        let server = server.to_string();
        match error.clone().into_server_errors().as_deref() {
            Some([(_, first), ..]) => {
                // What differs from key to key is left out, so that errors can be summed up.
                let details = first.details().map(|details| match first.code() {
                    "MOVED" | "ASK" => {
                        details.split_once(' ').map_or(details, |(_slot, node)| node)
                    }
                    _ => without_arguments(details),
                });
                let text = [Some(first.code()), details].into_iter().flatten();
                Self::ErrorReply { server, text: text.collect::<Vec<_>>().join(" ") }
            }
            _ => Self::Unusable { server, cause: describe_failure(error) },
        }
    }
}

/// Turns an error reply into `None`, for a command that one can do without.
pub fn unless_refused<T>(outcome: Result<T, RemoteError>) -> Result<Option<T>, RemoteError> {
    match outcome {
        Err(RemoteError::ErrorReply { .. }) => Ok(None),
        other => other.map(Some),
    }
}

pub struct Remote {
    pub address: String,
    pub endpoint: Endpoint,
    connection: Connection,
    timeout: Duration,
}

impl Remote {
    fn connect(endpoint: Endpoint, timeout: Duration) -> Result<Self, RemoteError> {
        let address = endpoint.address();
        let connection =
            endpoint.connect(timeout).map_err(|error| RemoteError::from_redis(&address, &error))?;
        Ok(Self { address, endpoint, connection, timeout })
    }

    /// Opens another connection with the same login, database and TLS settings.
    pub fn connect_to(&self, address: ConnectionAddr) -> Result<Self, RemoteError> {
        let info = self.endpoint.info.clone().set_addr(address);
        Self::connect(Endpoint { info, ..self.endpoint.clone() }, self.timeout)
    }

    /// Sends nothing if `db` is selected already, since not every user may `SELECT`.
    pub fn select(&mut self, db: i64) -> Result<(), RemoteError> {
        if db != self.endpoint.db() {
            self.query::<()>(redis::cmd("SELECT").arg(db))?;
            let settings = self.endpoint.info.redis_settings().clone().set_db(db);
            self.endpoint.info = self.endpoint.info.clone().set_redis_settings(settings);
        }
        Ok(())
    }

    pub fn query<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T, RemoteError> {
        command
            .query(&mut self.connection)
            .map_err(|error| RemoteError::from_redis(&self.address, &error))
    }

    pub fn query_pipeline<T: FromRedisValue>(
        &mut self,
        commands: &Pipeline,
    ) -> Result<T, RemoteError> {
        commands
            .query(&mut self.connection)
            .map_err(|error| RemoteError::from_redis(&self.address, &error))
    }

    /// Returns each command's own outcome. It fails as a whole only if the connection does.
    pub fn query_each<T: FromRedisValue>(
        &mut self,
        commands: &Pipeline,
    ) -> Result<Vec<Result<T, RemoteError>>, RemoteError> {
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

    pub fn send(&mut self, packed: &[u8]) -> Result<(), RemoteError> {
        self.connection.send(packed).map_err(|error| RemoteError::from_redis(&self.address, &error))
    }

    /// Reads the next reply. An error reply is returned as a `Value`, not as `Err`.
    pub fn receive(&mut self) -> Result<Value, RemoteError> {
        self.connection.receive().map_err(|error| RemoteError::from_redis(&self.address, &error))
    }

    /// See [`Connection::receive_with`].
    pub fn receive_with<T>(
        &mut self,
        read: impl FnOnce(&mut BufferedStream) -> redis::RedisResult<T>,
    ) -> Result<T, RemoteError> {
        let reply = self.connection.receive_with(read);
        reply.map_err(|error| RemoteError::from_redis(&self.address, &error))
    }

    /// For a command whose reply is followed by bytes that are not RESP.
    pub fn into_stream(self) -> io::Result<Box<dyn Stream>> {
        self.connection.into_stream()
    }

    pub fn parse_reply<T: FromRedisValue>(&self, reply: Value) -> Result<T, RemoteError> {
        let value = reply.extract_error().and_then(|value| Ok(T::from_redis_value(value)?));
        value.map_err(|error| RemoteError::from_redis(&self.address, &error))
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
