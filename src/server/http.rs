//! `/metrics`, `/ready` and `/live`: one request for each connection.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::metrics;
use super::stream::linger;
use crate::state::{ClusterHealth, ServerState};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REQUEST_BYTES: u64 = 16 << 10;
const MAX_HEADERS: usize = 100;

/// Answers in the background, or drops the connection if too many are open already.
pub fn answer(mut stream: TcpStream, state: &Arc<ServerState>) -> io::Result<()> {
    // More open requests would use up the file descriptors that the log and snapshots need.
    static OPEN: Semaphore = Semaphore::const_new(12);
    let permit = OPEN.try_acquire().map_err(io::Error::other)?;
    let state = state.clone();
    tokio::spawn(async move {
        if let Ok(Ok(())) = timeout(REQUEST_TIMEOUT, exchange(&mut stream, state)).await {
            linger(stream).await;
        }
        drop(permit);
    });
    Ok(())
}

async fn exchange(stream: &mut TcpStream, state: Arc<ServerState>) -> io::Result<()> {
    let (method, path) = read_request(stream).await?.unwrap_or_default();
    let (status, body) = match (method.as_str(), path.split('?').next()) {
        ("GET" | "HEAD", Some("/metrics")) => {
            ("200 OK", spawn_blocking(|| metrics::render(state)).await?)
        }
        ("GET" | "HEAD", Some("/ready")) => match obstacle_to_serving(&state) {
            Some(obstacle) => ("503 Service Unavailable", format!("{obstacle}\n")),
            None => ("200 OK", "ready\n".into()),
        },
        ("GET" | "HEAD", Some("/live")) => ("200 OK", "alive\n".into()),
        ("GET" | "HEAD", _) => ("404 Not Found", "try /metrics, /ready or /live\n".into()),
        _ => ("400 Bad Request", "this port takes GET /metrics, GET /ready and GET /live\n".into()),
    };
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
         Content-Length: {}\r\nConnection: close\r\n\r\n{}",
        body.len(),
        if method == "HEAD" { "" } else { &body },
    );
    stream.write_all(response.as_bytes()).await
}

pub(super) fn obstacle_to_serving(state: &ServerState) -> Option<&'static str> {
    if state.role.is_starting() {
        Some("loading the data")
    } else if state.role.is_loading() {
        Some("waiting for the primary's data")
    } else {
        ClusterHealth::of(state.cluster.as_ref()?).obstacle()
    }
}

/// The method and the path, if the request is well formed.
async fn read_request(stream: &mut TcpStream) -> io::Result<Option<(String, String)>> {
    let mut stream = stream.take(MAX_REQUEST_BYTES);
    let mut bytes = Vec::with_capacity(1 << 10);
    while stream.read_buf(&mut bytes).await? > 0 {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        match (request.parse(&bytes), request.method.zip(request.path)) {
            (Ok(httparse::Status::Partial), _) => {}
            (Ok(_), Some((method, path))) => return Ok(Some((method.into(), path.into()))),
            _ => break,
        }
    }
    Ok(None)
}
