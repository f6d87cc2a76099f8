//! A connection to a server, whose errors name that server.

use std::time::Duration;

use redis::{Client, Cmd, Connection, FromRedisValue, Pipeline, RedisError, Value};

pub const URL_FORM: &str = "redis://[:PASSWORD@]HOST[:PORT][/DB]";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct ServerUrl {
    /// The server
    #[arg(long, value_name = URL_FORM, default_value = "redis://127.0.0.1:6379")]
    url: String,
}

impl ServerUrl {
    pub fn connect(&self) -> Result<Remote, Failure> {
        Remote::connect(&self.url)
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    /// The connection can go on.
    #[error("{server} answers: {}", text.escape_debug().to_string().replace("\\'", "'"))]
    Refused { server: String, text: String },
    #[error("cannot use {server}: {cause}")]
    Broken { server: String, cause: String },
}

impl Failure {
    pub fn mentions(&self, words: &str) -> bool {
        matches!(self, Self::Refused { text, .. } if text.contains(words))
    }

    fn of(server: &str, error: &RedisError) -> Self {
        let server = server.to_string();
        match error.clone().into_server_errors().as_deref() {
            Some([(_, first), ..]) => {
                let text = [Some(first.code()), first.details()].into_iter().flatten();
                Self::Refused { server, text: text.collect::<Vec<_>>().join(" ") }
            }
            _ => Self::Broken { server, cause: error.to_string() },
        }
    }
}

pub struct Remote {
    /// The address, without the password.
    pub name: String,
    pub client: Client,
    connection: Connection,
}

impl Remote {
    pub fn connect(url: &str) -> Result<Self, Failure> {
        let client = Client::open(url).map_err(|_| Failure::Broken {
            server: "the URL".into(),
            cause: format!("it must have the form {URL_FORM}"),
        })?;
        let name = client.get_connection_info().addr().to_string();
        let connection = client.get_connection_with_timeout(CONNECT_TIMEOUT);
        let connection = connection.map_err(|error| Failure::of(&name, &error))?;
        Ok(Self { name, client, connection })
    }

    pub fn ask<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T, Failure> {
        command.query(&mut self.connection).map_err(|error| Failure::of(&self.name, &error))
    }

    pub fn ask_all<T: FromRedisValue>(&mut self, commands: &Pipeline) -> Result<T, Failure> {
        commands.query(&mut self.connection).map_err(|error| Failure::of(&self.name, &error))
    }

    pub fn send(&mut self, packed: &[u8]) -> Result<(), Failure> {
        self.connection.send_packed_command(packed).map_err(|error| Failure::of(&self.name, &error))
    }

    /// The next reply, which may be an error.
    pub fn receive(&mut self) -> Result<Value, Failure> {
        self.connection.recv_response().map_err(|error| Failure::of(&self.name, &error))
    }

    pub fn interpret<T: FromRedisValue>(&self, reply: Value) -> Result<T, Failure> {
        let value = reply.extract_error().and_then(|value| Ok(T::from_redis_value(value)?));
        value.map_err(|error| Failure::of(&self.name, &error))
    }

    /// Fails if the key holds something else than a filter.
    pub fn has_filter(&mut self, key: &[u8]) -> Result<bool, Failure> {
        match self.ask::<Value>(redis::cmd("BF.INFO").arg(key)) {
            Err(failure) if failure.mentions("not found") => Ok(false),
            other => other.map(|_| true),
        }
    }
}
