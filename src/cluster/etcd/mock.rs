//! A member of etcd for tests, which gives prepared replies and keeps the requests.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::Value;

use crate::net::Stream;

pub enum Answer {
    /// A status and a body.
    Http(u16, String),
    /// These bytes, and then the end of the connection.
    Raw(String),
    Silence,
}

pub struct Request {
    /// Without `/v3/`.
    pub path: String,
    /// Whole lines, in lower case.
    pub headers: Vec<String>,
    pub body: Value,
}

#[derive(Default)]
struct Script {
    answers: VecDeque<Answer>,
    requests: Vec<Request>,
    connections: usize,
}

pub struct MockMember {
    pub url: String,
    script: Arc<Mutex<Script>>,
}

impl MockMember {
    pub fn new(answers: impl IntoIterator<Item = Answer>) -> Self {
        Self::with_tls(None, answers)
    }

    pub fn with_tls(
        tls: Option<Arc<ServerConfig>>,
        answers: impl IntoIterator<Item = Answer>,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let scheme = if tls.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}", listener.local_addr().unwrap());
        let answers = answers.into_iter().collect();
        let script = Arc::new(Mutex::new(Script { answers, ..Script::default() }));
        let member = Self { url, script: script.clone() };
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (script, tls) = (script.clone(), tls.clone());
                script.lock().connections += 1;
                thread::spawn(move || serve(socket, tls, &script));
            }
        });
        member
    }

    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.script.lock().requests)
    }

    /// The paths of the requests since the last call, with spaces between them.
    pub fn take_paths(&self) -> String {
        Vec::from_iter(self.take_requests().into_iter().map(|request| request.path)).join(" ")
    }

    pub fn connections(&self) -> usize {
        self.script.lock().connections
    }
}

fn serve(
    socket: TcpStream,
    tls: Option<Arc<ServerConfig>>,
    script: &Mutex<Script>,
) -> io::Result<()> {
    let mut stream = BufReader::<Box<dyn Stream>>::new(match tls {
        Some(tls) => Box::new(StreamOwned::new(ServerConnection::new(tls).unwrap(), socket)),
        None => Box::new(socket),
    });
    loop {
        let request = read_request(&mut stream)?;
        let mut script = script.lock();
        script.requests.push(request);
        let answer = script.answers.pop_front();
        drop(script);
        match answer {
            Some(Answer::Http(status, body)) => {
                let head = format!("HTTP/1.1 {status} X\r\nContent-Length: {}\r\n\r\n", body.len());
                stream.get_mut().write_all((head + &body).as_bytes())?;
            }
            Some(Answer::Raw(text)) => return stream.get_mut().write_all(text.as_bytes()),
            Some(Answer::Silence) => {}
            None => return Ok(()),
        }
    }
}

fn read_request(stream: &mut impl BufRead) -> io::Result<Request> {
    let lines = stream.by_ref().lines().map(|line| line.map(|line| line.to_lowercase()));
    let head = lines.take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
    let headers = head.collect::<io::Result<Vec<_>>>()?;
    let find = |prefix| {
        let rest = headers.iter().find_map(|line| line.strip_prefix(prefix)?.split(' ').next());
        rest.ok_or(io::ErrorKind::UnexpectedEof)
    };
    let path = find("post /v3/")?.into();
    let body = serde_json::from_reader(stream.take(find("content-length: ")?.parse().unwrap()))?;
    Ok(Request { path, headers, body })
}
