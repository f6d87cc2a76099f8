//! A socket that follows its connection from one I/O thread to another.

use std::cell::Cell;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpStream, UnixStream};

use crate::server::stream::Stream;

thread_local! {
    /// The index of the worker whose connection this thread is running.
    pub(super) static CURRENT_WORKER: Cell<Option<usize>> = const { Cell::new(None) };
}

pub trait Socket: Stream + Sized {
    /// Moves the socket from the runtime that has registered it to the current one.
    fn register_here(self) -> io::Result<Self>;
}

impl Socket for TcpStream {
    fn register_here(self) -> io::Result<Self> {
        Self::from_std(self.into_std()?)
    }
}

impl Socket for UnixStream {
    fn register_here(self) -> io::Result<Self> {
        Self::from_std(self.into_std()?)
    }
}

/// Registers itself with the worker that uses it. Otherwise each request would wake two threads.
pub struct MovableSocket<S> {
    /// `None` after a registration has failed.
    socket: Option<S>,
    worker: Option<usize>,
}

impl<S: Socket> MovableSocket<S> {
    pub fn new(socket: S) -> Self {
        Self { socket: Some(socket), worker: None }
    }

    #[inline]
    fn get(&mut self) -> io::Result<Pin<&mut S>> {
        if self.worker != CURRENT_WORKER.get() {
            self.worker = CURRENT_WORKER.get();
            self.socket = self.socket.take().map(S::register_here).transpose()?;
        }
        self.socket.as_mut().map(Pin::new).ok_or_else(|| io::ErrorKind::NotConnected.into())
    }
}

impl<S: Socket> AsyncRead for MovableSocket<S> {
    #[inline]
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.get()?.poll_read(context, buffer)
    }
}

impl<S: Socket> AsyncWrite for MovableSocket<S> {
    #[inline]
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.get()?.poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.get()?.poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.as_ref().is_some_and(S::is_write_vectored)
    }

    #[inline]
    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get()?.poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get()?.poll_shutdown(context)
    }
}
