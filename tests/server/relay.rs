//! A relay that answers some requests itself, so that a mayhold can play a Redis: one with users,
//! with keys of other types, or in a cluster.

use std::io::{BufRead, BufReader, Read, Write, copy, sink};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread::spawn;

use crate::support::Server;

pub struct Relay {
    pub port: u16,
}

/// What a relay does with a request. A reply is given without its last CRLF.
pub enum Action {
    Pass,
    /// Passes the request on, and all that the server sends from then on back.
    PassRest,
    Answer(String),
    RunAndAnswer(String),
    RunAndClose,
    /// Stays silent until the client leaves.
    Hang,
}

impl Relay {
    /// `answer` gets each request's words, and returns a reply without its last CRLF, or `None`
    /// to pass the request on.
    pub fn to(
        server: &Server,
        answer: impl Fn(&[&str]) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        Self::acting(server, move |words| answer(words).map_or(Action::Pass, Action::Answer))
    }

    pub fn acting(
        server: &Server,
        answer: impl Fn(&[&str]) -> Action + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let (server_port, answer) = (server.port, Arc::new(answer));
        spawn(move || {
            for client in listener.incoming().flatten() {
                // Connections reach the server in the order in which they were made.
                let server = TcpStream::connect(("127.0.0.1", server_port)).unwrap();
                let answer = answer.clone();
                spawn(move || serve(&client, &server, &*answer));
            }
        });
        Self { port }
    }

    /// Plays a server whose user may not run these commands.
    pub fn refusing(server: &Server, commands: &'static [&str]) -> Self {
        Self::to(server, |words| {
            let refusal = format!("-NOPERM User u has no permissions to run '{}'", words[0]);
            commands.contains(&words[0]).then_some(refusal)
        })
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }
}

fn serve(
    mut client: &TcpStream,
    mut server: &TcpStream,
    answer: &dyn Fn(&[&str]) -> Action,
) -> Option<()> {
    client.set_nodelay(true).and(server.set_nodelay(true)).ok()?;
    let (mut requests, mut replies) = (BufReader::new(client), BufReader::new(server));
    loop {
        let (mut request, mut reply, mut words) = (Vec::new(), Vec::new(), Vec::new());
        read_frame(&mut requests, &mut request, &mut words)?;
        let action = answer(&Vec::from_iter(words.iter().map(String::as_str)));
        if !matches!(action, Action::Answer(_) | Action::Hang) {
            server.write_all(&request).ok()?;
            read_frame(&mut replies, &mut reply, &mut Vec::new())?;
        }
        match action {
            Action::Pass => {}
            Action::PassRest => {
                return copy(&mut reply.chain(replies), &mut client).ok().map(drop);
            }
            Action::Answer(text) | Action::RunAndAnswer(text) => {
                reply = format!("{text}\r\n").into()
            }
            Action::RunAndClose => return None,
            Action::Hang => return copy(&mut requests, &mut sink()).ok().map(drop),
        }
        client.write_all(&reply).ok()?;
    }
}

/// Appends one RESP2 value to `frame`, and the start of each of its bulk strings to `words`.
fn read_frame(
    input: &mut impl BufRead,
    frame: &mut Vec<u8>,
    words: &mut Vec<String>,
) -> Option<()> {
    let mut line = String::new();
    input.read_line(&mut line).ok()?;
    frame.extend(line.as_bytes());
    let (kind, rest) = line.split_at_checked(1)?;
    match (kind, rest.trim_end().parse::<usize>()) {
        ("*", Ok(count)) => (0..count).try_for_each(|_| read_frame(input, frame, words))?,
        ("$", Ok(length)) => {
            let mut bytes = vec![0; length + 2];
            input.read_exact(&mut bytes).ok()?;
            words.push(String::from_utf8_lossy(&bytes[..length.min(100)]).into());
            frame.extend(bytes);
        }
        _ => {}
    }
    Some(())
}
