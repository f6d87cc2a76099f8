//! What the listeners and connections need of a socket.

use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

const LINGER_QUIET: Duration = Duration::from_millis(50);

const MAX_LINGER: Duration = Duration::from_secs(2);

pub trait Stream: AsyncRead + AsyncWrite + Unpin {}

impl<S: AsyncRead + AsyncWrite + Unpin> Stream for S {}

/// Closes the stream once the client has stopped writing. Closing with unread input would reset the
/// connection, which can destroy replies that the client has not read yet.
pub async fn linger(mut stream: impl Stream) {
    let read_until_quiet = async {
        let mut discarded = vec![0; 16 << 10];
        if stream.shutdown().await.is_ok() {
            while let Ok(Ok(1..)) = timeout(LINGER_QUIET, stream.read(&mut discarded)).await {}
        }
    };
    let _ = timeout(MAX_LINGER, read_until_quiet).await;
}
