//! A link between a replica and its primary that a test can break.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::thread::spawn;

#[derive(Default)]
struct State {
    streams: Mutex<Vec<TcpStream>>,
    /// How many more bytes may come from the primary. At 0, every link breaks.
    allowance: AtomicU64,
}

pub struct Proxy {
    pub port: u16,
    state: Arc<State>,
}

impl Proxy {
    pub fn to(primary: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { port: listener.local_addr().unwrap().port(), state: Arc::default() };
        proxy.restore();
        let state = proxy.state.clone();
        spawn(move || {
            for mut replica in listener.incoming().flatten() {
                let Ok(mut primary) = TcpStream::connect(("127.0.0.1", primary)) else { continue };
                let copy = |stream: &TcpStream| {
                    stream.set_nodelay(true).and_then(|()| stream.try_clone()).unwrap()
                };
                state.streams.lock().unwrap().extend([copy(&replica), copy(&primary)]);
                let from = copy(&primary);
                let to = copy(&replica);
                let state = state.clone();
                spawn(move || {
                    std::io::copy(&mut replica, &mut primary)
                        .map(|_| primary.shutdown(Shutdown::Both))
                });
                spawn(move || state.forward(from, to));
            }
        });
        proxy
    }

    /// Breaks the link after `bytes` more bytes, and keeps it broken.
    pub fn break_after(&self, bytes: u64) {
        self.state.allowance.store(bytes, SeqCst);
    }

    pub fn is_broken(&self) -> bool {
        self.state.allowance.load(SeqCst) == 0
    }

    pub fn break_now(&self) {
        self.break_after(0);
        self.state
            .streams
            .lock()
            .unwrap()
            .drain(..)
            .for_each(|stream| _ = stream.shutdown(Shutdown::Both));
    }

    pub fn restore(&self) {
        self.break_after(u64::MAX);
    }
}

impl State {
    fn forward(&self, mut from: TcpStream, mut to: TcpStream) {
        let mut buffer = [0; 16 << 10];
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            let allowed =
                self.allowance.update(SeqCst, SeqCst, |left| left.saturating_sub(count as u64));
            if to.write_all(&buffer[..allowed.min(count as u64) as usize]).is_err()
                || allowed <= count as u64
            {
                break;
            }
        }
        let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
    }
}
