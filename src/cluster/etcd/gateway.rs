//! Sends requests to etcd's JSON gateway: chooses the member, logs in, and reads the messages of a
//! reply.

use std::io::{self, BufRead, BufReader, Read};
use std::net::{IpAddr, ToSocketAddrs, UdpSocket};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use socket2::{Domain, Socket, Type};
use ureq::http::{StatusCode, Uri};
use ureq::{Agent, BodyReader};

use super::connector::{bare_host, new_agent};
use super::error::{Cause, EtcdError};
use super::replies::Login;
use crate::config::{Config, PemFile, TlsIdentity, tls_client_config};

const MIN_TIMEOUT: Duration = Duration::from_millis(500);
/// etcd checks a password with bcrypt, which is slow by design.
const EXTRA_LOGIN_TIME: Duration = Duration::from_secs(2);
/// By default, etcd stores no value above 1.5 MiB. One message of a watch may have several.
pub const MAX_MESSAGE_BYTES: u64 = 16 << 20;
/// How much of a foreign reply an error repeats.
const MAX_QUOTED_CHARACTERS: usize = 100;

pub struct Gateway {
    agent: Agent,
    urls: Vec<String>,
    /// The index of the member that is asked next.
    current: AtomicUsize,
    timeout: Duration,
    /// The request that logs in, if there is a user.
    credentials: Option<Value>,
    /// All members accept it. There is none until etcd has asked for a login.
    token: Mutex<Option<String>>,
    /// The timeouts since the token has last worked.
    timeouts_with_token: AtomicUsize,
}

/// Whether a request that has failed may be sent again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Resend {
    Allowed,
    Never,
}

impl Gateway {
    pub fn new(config: &Config) -> Result<Self, EtcdError> {
        let urls = Vec::from_iter(config.etcd_urls().map(String::from));
        let uses_tls = urls.iter().any(|url| url.starts_with("https:"));
        if let Some(problem) = problem_with_options(config, uses_tls) {
            return Err(EtcdError::Options(problem));
        }
        let file = |option, path| PemFile { option, path };
        let ca_file = Some(file("cluster-etcd-ca-cert-file", &config.cluster_etcd_ca_cert_file));
        let identity = TlsIdentity {
            certificate: file("cluster-etcd-cert-file", &config.cluster_etcd_cert_file),
            key: file("cluster-etcd-key-file", &config.cluster_etcd_key_file),
        };
        let load_tls = || tls_client_config(ca_file.filter(|file| !file.path.is_empty()), identity);
        let (name, password) = (&config.cluster_etcd_user, &config.cluster_etcd_password);
        Ok(Self {
            agent: new_agent(uses_tls.then(load_tls).transpose()?),
            urls,
            current: 0.into(),
            timeout: Duration::from_millis(config.cluster_node_timeout / 3).max(MIN_TIMEOUT),
            credentials: (!name.is_empty()).then(|| json!({ "name": name, "password": password })),
            token: Mutex::default(),
            timeouts_with_token: 0.into(),
        })
    }

    /// Sends a request that may be repeated, and has a reply of one message.
    pub fn call<T: DeserializeOwned>(&self, path: &str, request: &Value) -> Result<T, EtcdError> {
        self.ask(Resend::Allowed, |member| member.call(path, request))
    }

    /// Runs `exchange` with the member that has last worked. After a failure the next member takes
    /// its place, and is asked at once if the failure came quickly.
    pub fn ask<T>(
        &self,
        resend: Resend,
        mut exchange: impl FnMut(EtcdMember<'_>) -> Result<T, Cause>,
    ) -> Result<T, EtcdError> {
        let started = Instant::now();
        let first = self.current.load(Relaxed);
        let mut failures = Vec::new();
        for index in (first..self.urls.len()).chain(0..first) {
            let member = EtcdMember { gateway: self, index };
            let outcome = member.with_login(resend, &mut exchange);
            if matches!(outcome, Err(Cause::TimedOut)) {
                self.note_timeout();
            }
            let cause = match outcome {
                Ok(reply) => return Ok(reply),
                Err(cause) if cause.is_of_all_members() => return Err(member.error(cause)),
                Err(cause) => cause,
            };
            member.give_up();
            failures.push((member, cause));
            if resend == Resend::Never || started.elapsed() > self.timeout / 2 {
                break;
            }
        }
        // A member that runs tells more about the trouble than one that is down.
        let telling = failures.into_iter().min_by_key(|(_, cause)| *cause == Cause::Refused);
        let (member, cause) = telling.expect("there is at least one URL");
        Err(member.error(cause))
    }

    /// The local address on the route to the first member that has one.
    pub fn local_address(&self) -> io::Result<IpAddr> {
        let (earlier, later) = self.urls.split_at(self.current.load(Relaxed));
        first_success(later.iter().chain(earlier).map(|url| local_address_towards(url)))
    }

    /// A token names a place in etcd's log, and a member waits for that place before it answers. If
    /// etcd has been restored or set up anew, that wait is endless, and only a new login helps.
    fn note_timeout(&self) {
        if self.timeouts_with_token.fetch_add(1, Relaxed) >= self.urls.len() {
            self.timeouts_with_token.store(0, Relaxed);
            *self.token.lock() = None;
        }
    }
}

fn problem_with_options(config: &Config, uses_tls: bool) -> Option<&'static str> {
    let has_certificate = !config.cluster_etcd_cert_file.is_empty();
    let has_key = !config.cluster_etcd_key_file.is_empty();
    let has_authority = !config.cluster_etcd_ca_cert_file.is_empty();
    let has_user = !config.cluster_etcd_user.is_empty();
    let has_password = !config.cluster_etcd_password.is_empty();
    let problems = [
        (config.etcd_urls().next().is_none(), "cluster-etcd has no URL"),
        (
            config.etcd_urls().any(|url| host_and_port(url).is_none()),
            "cluster-etcd has a URL whose host or port is not valid",
        ),
        (has_certificate && !has_key, "cluster-etcd-cert-file needs cluster-etcd-key-file"),
        (has_key && !has_certificate, "cluster-etcd-key-file needs cluster-etcd-cert-file"),
        (has_password && !has_user, "cluster-etcd-password needs cluster-etcd-user"),
        (has_user && !has_password, "cluster-etcd-user needs cluster-etcd-password"),
        (
            (has_certificate || has_authority) && !uses_tls,
            "certificates for etcd are set, but no URL in cluster-etcd begins with https://",
        ),
    ];
    problems.into_iter().find_map(|(is_so, problem)| is_so.then_some(problem))
}

fn host_and_port(url: &str) -> Option<(String, u16)> {
    let url: Uri = url.parse().ok()?;
    let default_port = if url.scheme_str() == Some("https") { 443 } else { 80 };
    let has_port = url.authority()?.as_str() != url.host()?;
    let port = if has_port { url.port_u16()? } else { default_port };
    Some((bare_host(&url).to_owned(), port)).filter(|(host, _)| !host.is_empty())
}

/// Connecting a UDP socket chooses a route, and sends nothing.
fn local_address_towards(url: &str) -> io::Result<IpAddr> {
    let addresses = host_and_port(url).ok_or(io::ErrorKind::InvalidInput)?.to_socket_addrs()?;
    first_success(addresses.map(|address| {
        let socket = UdpSocket::from(Socket::new(Domain::for_address(address), Type::DGRAM, None)?);
        socket.connect(address)?;
        Ok(socket.local_addr()?.ip())
    }))
}

fn first_success<T>(attempts: impl Iterator<Item = io::Result<T>>) -> io::Result<T> {
    let mut last_error = io::ErrorKind::NotFound.into();
    for attempt in attempts {
        match attempt {
            Ok(found) => return Ok(found),
            Err(error) => last_error = error,
        }
    }
    Err(last_error)
}

/// One member of etcd.
#[derive(Clone, Copy)]
pub struct EtcdMember<'a> {
    gateway: &'a Gateway,
    index: usize,
}

impl EtcdMember<'_> {
    pub fn call<T: DeserializeOwned>(self, path: &str, request: &Value) -> Result<T, Cause> {
        let message = self.open(path, request, self.gateway.timeout)?.only_message()?;
        // For a lease's renewal, etcd does not look at the token.
        if path.starts_with("kv/") {
            self.gateway.timeouts_with_token.store(0, Relaxed);
        }
        Ok(message)
    }

    /// Sends a request. Its reply must begin within the usual timeout, and is cut off after `limit`.
    pub fn open(self, path: &str, request: &Value, limit: Duration) -> Result<Reply, Cause> {
        let token = self.gateway.token.lock().clone();
        self.post(path, request, token, self.gateway.timeout, limit)
    }

    fn url(&self) -> &str {
        &self.gateway.urls[self.index]
    }

    fn error(self, cause: Cause) -> EtcdError {
        EtcdError::Request { url: self.url().into(), cause }
    }

    /// Turns to the next member, unless another thread has.
    fn give_up(self) {
        let next = (self.index + 1) % self.gateway.urls.len();
        _ = self.gateway.current.compare_exchange(self.index, next, Relaxed, Relaxed);
    }

    fn with_login<T>(
        self,
        resend: Resend,
        exchange: &mut impl FnMut(Self) -> Result<T, Cause>,
    ) -> Result<T, Cause> {
        match (exchange(self), &self.gateway.credentials) {
            (Err(cause), Some(credentials)) if cause.calls_for_login() => {
                self.log_in(credentials)?;
                if resend == Resend::Allowed { exchange(self) } else { Err(Cause::StaleToken) }
            }
            (outcome, _) => outcome,
        }
    }

    /// Holds no lock meanwhile, or a frozen member would hold up the threads that have left it.
    fn log_in(self, credentials: &Value) -> Result<(), Cause> {
        let timeout = self.gateway.timeout + EXTRA_LOGIN_TIME;
        let reply = self.post("auth/authenticate", credentials, None, timeout, timeout);
        *self.gateway.token.lock() = match reply.and_then(Reply::only_message) {
            Ok(Login { token }) => Some(token),
            Err(Cause::HasNoLogins) => None,
            Err(cause) => return Err(cause),
        };
        Ok(())
    }

    fn post(
        self,
        path: &str,
        request: &Value,
        token: Option<String>,
        timeout: Duration,
        limit: Duration,
    ) -> Result<Reply, Cause> {
        let post = self.gateway.agent.post(format!("{}/v3/{path}", self.url()));
        // Without this header, a member that has no leader lets requests and watches hang.
        let mut post = post.header("Grpc-Metadata-hasleader", "true");
        if let Some(token) = token {
            post = post.header("Authorization", token);
        }
        let timeouts = post.config().timeout_global(Some(limit)).timeout_connect(Some(timeout));
        let post = timeouts
            .timeout_send_request(Some(timeout))
            .timeout_recv_response(Some(timeout))
            .build();
        let response = post.content_type("application/json").send(request.to_string())?;
        let status = response.status();
        Ok(Reply { status, body: BufReader::new(response.into_body().into_reader()) })
    }
}

/// It has one JSON message in each line.
pub struct Reply {
    status: StatusCode,
    body: BufReader<BodyReader<'static>>,
}

impl Reply {
    pub fn next_message<T: DeserializeOwned>(&mut self) -> Result<T, Cause> {
        let mut line = Vec::new();
        match self.body.by_ref().take(MAX_MESSAGE_BYTES).read_until(b'\n', &mut line)? as u64 {
            0 if self.status.is_success() => Err(Cause::Closed),
            MAX_MESSAGE_BYTES => Err(Cause::NotEtcd("its reply is too large".into())),
            _ => self.parse(&line),
        }
    }

    fn only_message<T: DeserializeOwned>(mut self) -> Result<T, Cause> {
        let message = self.next_message()?;
        // A connection is used again only if its reply has been read to the end.
        _ = self.body.fill_buf();
        Ok(message)
    }

    fn parse<T: DeserializeOwned>(&self, line: &[u8]) -> Result<T, Cause> {
        let foreign = || {
            let text = String::from_utf8_lossy(line);
            let start = String::from_iter(text.trim().chars().take(MAX_QUOTED_CHARACTERS));
            match Cause::from_message(&start) {
                // This refusal comes as plain text.
                Cause::CommonName => Cause::CommonName,
                _ => Cause::NotEtcd(format!("HTTP status {}, {start:?}", self.status.as_u16())),
            }
        };
        let mut message: Value = serde_json::from_slice(line).map_err(|_| foreign())?;
        // A stream wraps each message in `error` or `result`, and may have status 200 for both.
        let error = message.get("error").filter(|error| error.is_object()).unwrap_or(&message);
        if let Some(text) = error["message"].as_str() {
            return Err(Cause::from_message(text));
        }
        let message = message.get_mut("result").map(Value::take).unwrap_or(message);
        // Any other JSON could pass for a reply whose fields are all empty.
        if !self.status.is_success() || message.get("header").is_none() {
            return Err(foreign());
        }
        T::deserialize(message).map_err(|_| foreign())
    }
}
