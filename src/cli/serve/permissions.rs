//! Advice for a data directory that the server may not use, as when it was Redis's.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::unistd::{getegid, geteuid};

use crate::{persist, server};

/// Returns the error's text, and how to mend it if it is about the rights in `dir`.
pub fn with_advice(error: &server::Error, dir: &Path) -> String {
    let advice = match error {
        server::Error::Data(persist::Error::Io { path, source }) => match source.kind() {
            ErrorKind::PermissionDenied => ownership_advice(path, dir),
            ErrorKind::ReadOnlyFilesystem => {
                Some("Mount it writable, or choose another dir".into())
            }
            _ => None,
        },
        _ => None,
    };
    advice.map_or_else(|| error.to_string(), |advice| format!("{error}. {advice}"))
}

fn ownership_advice(path: &Path, dir: &Path) -> Option<String> {
    let (user, group) = (geteuid(), getegid());
    // Nobody should be told to hand over the whole file system.
    if dir.parent().is_none() || !dir.exists() {
        return Some(format!(
            "Set dir to a directory that user {user} may write, such as a volume"
        ));
    }
    let metadata = path.metadata().or_else(|_| dir.metadata()).ok()?;
    let (owner, dir) = (metadata.uid(), dir.display());
    if owner == user.as_raw() {
        return Some(format!("Let its owner read and write it, with `chmod -R u+rwX {dir}`"));
    }
    Some(format!(
        "It belongs to user {owner}, and mayhold runs as user {user}. Either run mayhold as the owner \
         (in a compose file, `user: \"{owner}:{}\"`), or run `chown -R {user}:{group} {dir}` as root \
         (`docker compose run --rm --user 0 --entrypoint chown SERVICE -R {user}:{group} {dir}`)",
        metadata.gid()
    ))
}
