//! A client connection whose errors include the server's address.

use std::sync::Arc;
use std::time::Duration;

use redis::{
    Client, ClientTlsConfig, Cmd, Connection, ConnectionAddr, FromRedisValue, IntoConnectionInfo,
    Pipeline, RedisError, TlsCertificates, Value,
};

use crate::config::{PemFile, TlsError, TlsIdentity, tls_client_config, with_tls_advice};

pub const URL_FORM: &str = "redis[s]://[:PASSWORD@]HOST[:PORT][/DB]";
pub const TIMED_OUT: &str = "it did not answer in time (see --timeout)";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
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
    /// Give up when the server has been silent for this long [default: 60, or 3 for ping]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    timeout: Option<u32>,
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

    pub fn connect(&self, url: &str) -> Result<Remote, RemoteError> {
        Remote::connect(self.client(url)?, self.timeout())
    }

    /// Builds a TLS configuration for connections that bypass the redis crate. Requires `--cacert`.
    pub fn rustls_config(&self) -> Result<Arc<rustls::ClientConfig>, TlsError> {
        let [ca_file, certificate, key] =
            [("--cacert", &self.cacert), ("--cert", &self.cert), ("--key", &self.private_key)].map(
                |(option, path)| PemFile { option, path: path.as_deref().unwrap_or_default() },
            );
        tls_client_config(ca_file, TlsIdentity { certificate, key })
    }

    pub fn client(&self, url: &str) -> Result<Client, RemoteError> {
        let unusable = |what: String, cause: String| RemoteError::Unusable { server: what, cause };
        let bad_url = |_| unusable("the URL".into(), format!("it must have the form {URL_FORM}"));
        let info = url.into_connection_info().map_err(bad_url)?;
        // The library would wait the whole timeout for each of its two `CLIENT SETINFO` replies.
        let settings = info.redis_settings().clone().set_skip_set_lib_name();
        let info = info.set_redis_settings(settings);
        if !matches!(info.addr(), ConnectionAddr::TcpTls { .. }) {
            return Client::open(info).map_err(bad_url);
        }
        let read = |path: &Option<String>| {
            let read = |path| {
                std::fs::read(path)
                    .map_err(|error| unusable(format!("{path:?}"), error.to_string()))
            };
            path.as_ref().map(read).transpose()
        };
        let identity = read(&self.cert)?.zip(read(&self.private_key)?);
        let client_tls =
            identity.map(|(client_cert, client_key)| ClientTlsConfig { client_cert, client_key });
        Client::build_with_tls(info, TlsCertificates { client_tls, root_cert: read(&self.cacert)? })
            .map_err(|error| unusable("the certificates".into(), error.to_string()))
    }
}

/// Opens a connection on which no read or write waits longer than `timeout`.
pub fn open_connection(client: &Client, timeout: Duration) -> Result<Connection, RedisError> {
    let connection = client.get_connection_with_timeout(CONNECT_TIMEOUT.min(timeout))?;
    connection.set_read_timeout(Some(timeout))?;
    connection.set_write_timeout(Some(timeout))?;
    Ok(connection)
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
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum RemoteError {
    /// The server replied with an error. The connection is still usable.
    #[error("{server} answers: {}", text.escape_debug().to_string().replace("\\'", "'"))]
    ErrorReply { server: String, text: String },
    /// The connection failed, or could not be set up from the URL and certificates.
    #[error("cannot use {server}: {cause}")]
    Unusable { server: String, cause: String },
}

impl RemoteError {
    /// Returns whether this is an error reply that contains `fragment`.
    pub fn reply_contains(&self, fragment: &str) -> bool {
        matches!(self, Self::ErrorReply { text, .. } if text.contains(fragment))
    }

    fn from_redis(server: &str, error: &RedisError) -> Self {
        let server = server.to_string();
        match error.clone().into_server_errors().as_deref() {
            Some([(_, first), ..]) => {
                let text = [Some(first.code()), first.details()].into_iter().flatten();
                Self::ErrorReply { server, text: text.collect::<Vec<_>>().join(" ") }
            }
            _ => Self::Unusable { server, cause: describe_failure(error) },
        }
    }
}

pub struct Remote {
    /// The server's address for messages. Unlike its URL, it has no password.
    pub address: String,
    pub client: Client,
    connection: Connection,
}

impl Remote {
    fn connect(client: Client, timeout: Duration) -> Result<Self, RemoteError> {
        let address = client.get_connection_info().addr().to_string();
        let connection = open_connection(&client, timeout);
        let connection = connection.map_err(|error| RemoteError::from_redis(&address, &error))?;
        Ok(Self { address, client, connection })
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

    pub fn send(&mut self, packed: &[u8]) -> Result<(), RemoteError> {
        self.connection
            .send_packed_command(packed)
            .map_err(|error| RemoteError::from_redis(&self.address, &error))
    }

    /// Reads the next reply. An error reply is returned as a `Value`, not as `Err`.
    pub fn receive(&mut self) -> Result<Value, RemoteError> {
        self.connection
            .recv_response()
            .map_err(|error| RemoteError::from_redis(&self.address, &error))
    }

    pub fn parse_reply<T: FromRedisValue>(&self, reply: Value) -> Result<T, RemoteError> {
        let value = reply.extract_error().and_then(|value| Ok(T::from_redis_value(value)?));
        value.map_err(|error| RemoteError::from_redis(&self.address, &error))
    }

    /// Fails if the key holds a value that is not a filter.
    pub fn has_filter(&mut self, key: &[u8]) -> Result<bool, RemoteError> {
        match self.query::<Value>(redis::cmd("BF.INFO").arg(key)) {
            Err(error) if error.reply_contains("not found") => Ok(false),
            other => other.map(|_| true),
        }
    }
}
