//! `mayhold backup`: fetches a snapshot of a running server.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind, Read, Seek, Write};
use std::path::{Path, PathBuf};

use indicatif::HumanBytes;
use redis::Value;
use tempfile::NamedTempFile;

use super::Result;
use super::interrupt::{INTERRUPTED_STATUS, on_interrupt};
use super::remote::{Remote, RemoteError, ServerUrl, TIMED_OUT};
use super::routing::Purpose;
use super::terminal::progress_bar;
use crate::config::with_tls_advice;
use crate::persist::{self, SNAPSHOT_BUFFER_BYTES, TransferError};

const MAX_REPLY_BYTES: u64 = 4 << 10;

/// Fetch a consistent snapshot of all databases from a running server, or of one shard
#[derive(clap::Args)]
pub struct Backup {
    /// Where it is stored; an older file is replaced only by a complete backup
    file: PathBuf,
    #[command(flatten)]
    server: ServerUrl,
}

impl Backup {
    pub fn run(self) -> Result {
        let unwritable = |error: io::Error| format!("cannot write {:?}: {error}", self.file);
        let path = resolve(&self.file).map_err(unwritable)?;
        let (Some(directory), Some(name)) = (path.parent(), path.file_name()) else {
            return Err(unwritable(ErrorKind::InvalidFilename.into()).into());
        };
        let _lock = persist::lock_for_backup(directory, &name.to_string_lossy())?;
        let partial = create_partial(directory).map_err(unwritable)?;

        let remote = self.server.connect()?;
        let address = remote.address.clone();
        let (stream, is_stale) = request_backup(remote)?;
        download(stream, partial.as_file()).map_err(|error| match error {
            TransferError::Read(error) => {
                format!("the backup of {address} has failed: {}", describe(&error))
            }
            TransferError::Write(error) => unwritable(error),
        })?;
        partial.as_file().sync_all().map_err(unwritable)?;
        let bytes = read_back(partial.as_file()).map_err(|error| {
            format!("the backup cannot be read back from {directory:?}: {error}")
        })?;
        partial.persist(&path).map_err(|failure| unwritable(failure.error))?;
        File::open(directory).and_then(|directory| directory.sync_all()).map_err(|error| {
            format!("{:?} is complete, but may not survive a power cut: {error}", self.file)
        })?;

        if is_stale {
            eprintln!(
                "Warning: {address} is a replica without a link to its primary, so the backup may be out of date."
            );
        }
        if self.has_other_shards() {
            eprintln!(
                "Warning: {address} is a node of a cluster, so the backup has only its shard. Back up one node of each shard."
            );
        }
        Ok(writeln!(
            io::stdout(),
            "Saved {} from {address} to {:?}.",
            HumanBytes(bytes),
            self.file
        )?)
    }

    /// The backup is whole by now, so a server that does not tell is no failure.
    fn has_other_shards(&self) -> bool {
        let Ok(remote) = self.server.connect_for(Purpose::Reading) else { return false };
        remote.slot_map().is_some_and(|map| map.primaries().len() != 1)
    }
}

/// Returns the absolute path of the file to replace, which is the target of a symbolic link.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    let names_directory = path.as_os_str().as_encoded_bytes().ends_with(b"/");
    match fs::metadata(path) {
        Ok(metadata) if metadata.is_file() => fs::canonicalize(path),
        Err(_) if path != "-" && !names_directory => std::path::absolute(path),
        _ => Err(io::Error::other("a backup needs a regular file, so that it can be verified")),
    }
}

/// Creates a file that only its owner may read. It is removed after a failure or an interrupt.
fn create_partial(directory: &Path) -> io::Result<NamedTempFile> {
    let partial =
        tempfile::Builder::new().prefix(".mayhold-").suffix(".partial").tempfile_in(directory)?;
    let path = partial.path().to_owned();
    on_interrupt(move || {
        // Once the file has been renamed, the backup is complete and may finish.
        if fs::remove_file(&path).is_ok() || path.exists() {
            eprintln!("mayhold: interrupted, and no backup was stored");
            std::process::exit(INTERRUPTED_STATUS);
        }
    })?;
    Ok(partial)
}

/// Returns the stream of the snapshot, and whether it comes from a replica whose link is down.
fn request_backup(mut remote: Remote) -> Result<(impl Read, bool)> {
    let address = remote.address.clone();
    if remote.endpoint.db() != 0 {
        return Err("a backup has all databases, so leave the number out of the URL".into());
    }
    let unusable =
        |error| RemoteError::Unusable { server: address.clone(), cause: describe(&error) };
    remote.send(&redis::cmd("MAYHOLD.BACKUP").get_packed_command())?;
    // The connection's own parser would read on into the snapshot.
    let stream = remote.into_stream().map_err(unusable)?;
    let mut stream = BufReader::with_capacity(SNAPSHOT_BUFFER_BYTES, stream);
    let mut line = Vec::new();
    stream.by_ref().take(MAX_REPLY_BYTES).read_until(b'\n', &mut line).map_err(unusable)?;
    match redis::parse_redis_value(&line).and_then(Value::extract_error) {
        Ok(Value::Okay) => Ok((stream, false)),
        Ok(Value::SimpleString(status)) if status == "STALE" => Ok((stream, true)),
        Err(error) if error.code().is_some() => match RemoteError::from_redis(&address, &error) {
            refusal if refusal.is_unknown_command() => Err(format!(
                "{address} cannot send a backup: it is a Redis, or an older mayhold. For a Redis, use `redis-cli --rdb`, whose file `mayhold import` reads"
            )
            .into()),
            refusal => Err(refusal.into()),
        },
        _ if line.is_empty() => Err(unusable(ErrorKind::UnexpectedEof.into()).into()),
        _ => Err(unusable(io::Error::other("its reply is not mayhold's; check the port, and rediss://")).into()),
    }
}

fn download(stream: impl Read, file: &File) -> std::result::Result<(), TransferError> {
    let bar = progress_bar(None);
    let mut output = BufWriter::with_capacity(SNAPSHOT_BUFFER_BYTES, bar.wrap_write(file));
    persist::copy_snapshot(&mut { stream }, &mut output)?;
    output.flush().map_err(TransferError::Write)
}

/// Checks the file, and returns its size.
fn read_back(mut file: &File) -> io::Result<u64> {
    let bytes = file.metadata()?.len();
    file.rewind()?;
    let input = progress_bar(Some(bytes)).wrap_read(file);
    persist::check_snapshot(BufReader::with_capacity(SNAPSHOT_BUFFER_BYTES, input)).map(|()| bytes)
}

fn describe(error: &io::Error) -> String {
    match error.kind() {
        ErrorKind::WouldBlock | ErrorKind::TimedOut => TIMED_OUT.into(),
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => {
            "it closed the connection; its log may say why".into()
        }
        _ => with_tls_advice(error),
    }
}
