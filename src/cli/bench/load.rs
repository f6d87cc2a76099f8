//! The load generator. One thread sends requests over many connections, and each connection waits
//! for its reply before it sends again.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::Builder;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::connector::{Connector, Stream, send};
use super::template::Template;
use crate::cli::interrupt::is_interrupted;
use crate::cli::remote::TIMED_OUT;

/// Items from this number on are never added.
const FIRST_NON_MEMBER: u64 = 1 << 62;
/// Several times the requested 1%. A server that exceeds this rate is not working as a filter, so
/// the run fails.
const MAX_FALSE_POSITIVE_RATE: f64 = 0.05;
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

/// Which items are sent, and therefore which answers are correct. Items are numbered, and a filter
/// with `n` members holds the items `0..n`.
#[derive(Clone, Copy)]
pub enum Items {
    /// The items `from..to`, which are being added. The run may reach its time limit first.
    New {
        from: u64,
        to: u64,
    },
    /// The members of a filter that holds this many items, repeated as needed.
    Members(u64),
    /// The items `0..n`, once each, for a command that must answer 1 to all: an add to a cuckoo
    /// filter, or a delete. The run may reach its time limit first.
    Once(u64),
    NonMembers,
    /// Like `Members`, but every other request holds non-members.
    Mixed(u64),
}

#[derive(Clone)]
pub struct Load {
    pub template: Template,
    pub items: Items,
    pub connections: usize,
    pub duration: Option<Duration>,
    /// How many numbered keys the items are spread over.
    pub key_count: u64,
    /// Whether an item's key is chosen pseudo-randomly instead of round-robin.
    pub random_keys: bool,
}

/// A server, or one primary of a cluster.
#[derive(Clone)]
pub struct Primary {
    pub connector: Connector,
    /// The start of all its keys. In a cluster, it has a hash tag for one of its slots.
    pub prefix: String,
}

/// The consecutively numbered items of one request.
struct RequestItems {
    first: u64,
    /// Whether every answer must be 1.
    are_members: bool,
}

impl Load {
    pub fn new(template: Template, items: Items) -> Self {
        Self { template, items, connections: 8, duration: None, key_count: 1, random_keys: false }
    }

    /// Returns the items of request number `index`, or `None` if there are no more to send.
    fn request(&self, index: u64) -> Option<RequestItems> {
        let size = self.template.items();
        let members = |first| RequestItems { first, are_members: true };
        let non_members = |first| RequestItems { first, are_members: false };
        match self.items {
            Items::New { from, to } => {
                Some(non_members(from + index * size)).filter(|items| items.first < to)
            }
            Items::Members(count) => Some(members(index % (count / size) * size)),
            Items::Once(count) => Some(members(index * size)).filter(|items| items.first < count),
            Items::Mixed(count) if index.is_multiple_of(2) => {
                Some(members(index / 2 % (count / size) * size))
            }
            Items::Mixed(_) | Items::NonMembers => {
                Some(non_members(FIRST_NON_MEMBER + index * size))
            }
        }
    }

    fn key_of(&self, item: u64) -> u64 {
        let count = self.key_count;
        if self.random_keys { fastrand::Rng::with_seed(item).u64(..count) } else { item % count }
    }

    /// Runs the whole load on each primary, all at once. The template has the first one's keys.
    pub fn run(self, primaries: &[Primary]) -> io::Result<Stats> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let connect = |connector: &Connector| {
            let connected =
                runtime.block_on(async { timeout(connector.timeout, connector.connect()).await });
            connected.map_err(|_| io::Error::other(TIMED_OUT))?
        };
        let streams: Vec<Vec<_>> = primaries
            .iter()
            .map(|primary| (0..self.connections).map(|_| connect(&primary.connector)).collect())
            .collect::<io::Result<_>>()?;
        let start = Instant::now();
        let has_failed = Arc::<AtomicBool>::default();
        let runs = Vec::from_iter(primaries.iter().map(|primary| {
            let template = self.template.with_prefix(&primaries[0].prefix, &primary.prefix);
            let load = Self { template, ..self };
            Arc::new(Run { load, start, next: 0.into(), has_failed: has_failed.clone() })
        }));
        let mut stats = runtime.block_on(async {
            let mut connections = JoinSet::new();
            for (run, streams) in runs.iter().zip(streams) {
                connections.extend(streams.into_iter().map(|it| run_connection(run.clone(), it)));
            }
            let mut total = Stats::default();
            let all_stats = tokio::select! {
                all_stats = connections.join_all() => all_stats,
                () = until_stalled(&runs, primaries[0].connector.timeout) => {
                    return Err(io::Error::other(TIMED_OUT));
                }
            };
            for stats in all_stats {
                total.add(stats?);
            }
            io::Result::Ok(total)
        })?;
        stats.elapsed = start.elapsed();
        stats.checked()
    }
}

#[derive(Default)]
pub struct Stats {
    pub items: u64,
    pub non_members: u64,
    pub false_positives: u64,
    pub latencies: Vec<Duration>,
    pub elapsed: Duration,
}

impl Stats {
    /// Fails if there were far too many false positives.
    pub fn checked(self) -> io::Result<Self> {
        if self.false_positives as f64 > MAX_FALSE_POSITIVE_RATE * self.non_members as f64 + 20.0 {
            return Err(io::Error::other(format!(
                "it claims {} of {} items that it never got",
                self.false_positives, self.non_members
            )));
        }
        Ok(self)
    }

    fn add(&mut self, other: Self) {
        self.items += other.items;
        self.non_members += other.non_members;
        self.false_positives += other.false_positives;
        self.latencies.extend(other.latencies);
    }
}

/// The state that the connections of one run on one primary share.
struct Run {
    load: Load,
    start: Instant,
    /// The index of the next request.
    next: AtomicU64,
    /// Shared with the runs on other primaries.
    has_failed: Arc<AtomicBool>,
}

/// Ends when no request has been answered for `limit`. A timeout on each request would slow the
/// load down.
async fn until_stalled(runs: &[Arc<Run>], limit: Duration) {
    let requests = || runs.iter().map(|run| run.next.load(Relaxed)).sum::<u64>();
    loop {
        let before = requests();
        tokio::time::sleep(limit).await;
        if requests() == before {
            return;
        }
    }
}

/// Returns only when the server has finished this connection's requests, even after an error.
/// Otherwise an add that is still in flight could recreate a key after the cleanup has deleted it.
async fn run_connection(run: Arc<Run>, mut stream: impl Stream) -> io::Result<Stats> {
    let outcome = send_requests(&run, &mut stream).await;
    if outcome.is_err() {
        run.has_failed.store(true, Relaxed);
        let drain = async {
            stream.shutdown().await?;
            tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
        };
        // The first error is the one to report.
        let _ = timeout(DRAIN_TIMEOUT, drain).await;
    }
    outcome
}

async fn send_requests(run: &Run, stream: &mut impl Stream) -> io::Result<Stats> {
    let Run { load, start, next, has_failed } = run;
    let mut template = load.template.clone();
    let mut stats = Stats::default();
    // The buffer is larger than the reply, so reads are short. A short read tells tokio that the
    // socket is drained, which saves a system call that would find nothing.
    let mut buffer = vec![0; template.reply_len() + 256];
    while let Some(RequestItems { first, are_members }) = load.request(next.fetch_add(1, Relaxed)) {
        template.fill(first, |item| load.key_of(item));
        let sent = Instant::now();
        send(stream, &template.request).await?;
        let mut received = 0;
        let mut ones = 0;
        while received < template.reply_len() {
            let count = stream.read(&mut buffer).await?;
            let chunk = &buffer[..count];
            ones += template
                .count_ones(chunk, received)
                .filter(|_| count > 0)
                .ok_or_else(|| unexpected_reply(chunk))?;
            received += count;
        }
        let answered = Instant::now();
        stats.latencies.push(answered - sent);

        let size = template.items();
        stats.items += size;
        if !are_members {
            stats.non_members += size;
            let one_is_new = matches!(load.items, Items::New { .. }) && !template.has_bit_offsets;
            stats.false_positives += if one_is_new { size - ones } else { ones };
        } else if ones != size {
            return Err(io::Error::other(format!(
                "it has forgotten {} of {size} items that it was given",
                size - ones
            )));
        }
        if is_interrupted() {
            return Err(io::Error::other("interrupted"));
        }
        if has_failed.load(Relaxed)
            || load.duration.is_some_and(|duration| answered - *start >= duration)
        {
            break;
        }
    }
    Ok(stats)
}

fn unexpected_reply(reply: &[u8]) -> io::Error {
    let mut lines = reply.split(|&byte| byte == b'\r').map(<[u8]>::trim_ascii_start);
    let shown = lines.find(|line| line.starts_with(b"-")).unwrap_or(reply);
    io::Error::other(match shown {
        [] => "it closed the connection".into(),
        _ => format!("it answered {}", shown[..shown.len().min(120)].escape_ascii()),
    })
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::TcpListener;

    use super::*;
    use crate::cli::remote::ConnectOptions;

    #[test]
    fn a_failed_load_waits_for_requests_in_flight() {
        // More than the socket buffers hold, so the write succeeds only if the client keeps
        // reading.
        const ANSWERS: usize = 8 << 20;
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("redis://{}", listener.local_addr().unwrap());
        let options = ConnectOptions::default();
        let connector = Connector::new(&options.endpoint(&url).unwrap(), options.timeout());
        let template = Template::pipeline("BF.ADD", "f", 1);
        let request_bytes = template.request.len();
        let server = std::thread::spawn(move || {
            let accept = |_| {
                let (mut socket, _) = listener.accept().unwrap();
                socket.read_exact(&mut [0; b"*2\r\n$6\r\nSELECT\r\n$1\r\n0\r\n".len()]).unwrap();
                socket.write_all(b"+OK\r\n").unwrap();
                socket
            };
            let sockets: Vec<_> = (0..2).map(accept).collect();
            for mut socket in sockets {
                socket.read_exact(&mut vec![0; request_bytes]).unwrap();
                socket.write_all(b"-ERR full\r\n").unwrap();
                socket.write_all(&b":1\r\n".repeat(ANSWERS)).unwrap();
                assert_eq!(socket.read(&mut [0]).unwrap(), 0);
            }
        });
        let load = Load { connections: 2, ..Load::new(template, Items::New { from: 0, to: 100 }) };
        let error = load
            .run(&[Primary { connector: connector.unwrap(), prefix: "f".into() }])
            .err()
            .unwrap();
        assert_eq!(error.to_string(), "it answered -ERR full");
        server.join().unwrap();
    }
}
