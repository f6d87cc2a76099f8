//! Where a subcommand's password comes from, and how it is kept out of messages.

use std::env::{self, VarError};
use std::fs;
use std::path::{Path, PathBuf};

/// redis-cli reads the same variable.
const VARIABLE: &str = "REDISCLI_AUTH";

#[derive(Clone)]
pub struct Password {
    pub text: String,
    /// Whether a server that needs no password may refuse this one. The variable is often set for
    /// another server, or for only one of two.
    pub is_optional: bool,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum PasswordError {
    // The path is left out, in case the password itself was given in its place.
    #[error("cannot read the password file: {0}")]
    Unreadable(String),
    #[error("the password file {0:?} must have one line")]
    NotOneLine(PathBuf),
    #[error("{VARIABLE} is not UTF-8 text")]
    NotText,
}

impl Password {
    /// Takes the first of the URL's password, the file's, and the variable's.
    pub fn find(in_url: Option<&str>, file: Option<&Path>) -> Result<Option<Self>, PasswordError> {
        let required = |text: &str| Ok(Some(Self { text: text.into(), is_optional: false }));
        if let Some(text) = in_url {
            return required(text);
        }
        if let Some(path) = file {
            let text = fs::read_to_string(path)
                .map_err(|error| PasswordError::Unreadable(error.to_string()))?;
            return match Vec::from_iter(text.lines().filter(|line| !line.is_empty()))[..] {
                [line] => required(line),
                _ => Err(PasswordError::NotOneLine(path.into())),
            };
        }
        match env::var(VARIABLE) {
            Ok(text) => Ok((!text.is_empty()).then_some(Self { text, is_optional: true })),
            Err(VarError::NotPresent) => Ok(None),
            Err(VarError::NotUnicode(_)) => Err(PasswordError::NotText),
        }
    }

    /// Whether this error reply to `AUTH` means that the connection can go on without a password.
    pub fn is_needless(&self, reply: &str) -> bool {
        self.is_optional
            && ["without any password configured", "no password is set"]
                .iter()
                .any(|words| reply.contains(words))
    }
}

/// Returns the `USER:PASSWORD` of a URL, even of one that is not valid.
pub fn login_of(url: &str) -> Option<&str> {
    let (login, _) = url.rsplit_once('@')?;
    Some(login.split_once("://").map_or(login, |(_, login)| login))
}

/// Hides the passwords of this process's URLs. A URL in the wrong place is taken for a file or an
/// option, whose errors quote it.
pub fn redacted(message: String) -> String {
    env::args_os().fold(message, |message, argument| {
        let argument = argument.to_string_lossy();
        let Some((_, password)) = login_of(&argument).and_then(|login| login.split_once(':'))
        else {
            return message;
        };
        let escaped = format!("{password:?}");
        [password, &escaped[1..escaped.len() - 1]]
            .iter()
            .fold(message, |message, form| message.replace(&format!(":{form}@"), ":***@"))
    })
}
