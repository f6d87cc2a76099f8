//! `mayhold ping`

use std::time::Duration;

use super::Result;
use super::remote::{ConnectOptions, RemoteError, URL_FORM, describe_failure};
use crate::config;

const TIMEOUT: Duration = Duration::from_secs(3);

/// Check that a server answers; the exit status says whether it does
#[derive(clap::Args)]
pub struct Ping {
    /// The server [default: 127.0.0.1, at MAYHOLD_PORT or 6379]
    #[arg(long, value_name = URL_FORM)]
    url: Option<String>,
    #[command(flatten)]
    connect_options: ConnectOptions,
}

impl Ping {
    pub fn run(self) -> Result {
        let url = match self.url {
            Some(url) => url,
            None => {
                let port = std::env::var("MAYHOLD_PORT").map(|port| ("MAYHOLD_PORT".into(), port));
                format!("redis://127.0.0.1:{}", config::load(&[], port)?.0.port)
            }
        };
        let endpoint = self.connect_options.endpoint(&url)?;
        let timeout = self.connect_options.timeout_or(TIMEOUT);
        let ping = || redis::cmd("PING").query::<String>(&mut endpoint.connect(timeout)?);
        match ping() {
            Ok(reply) => println!("{reply}"),
            // A health check need not know the password to see that the server is up.
            Err(error) if error.code() == Some("NOAUTH") => {
                println!("The server is up, and asks for a password.")
            }
            // A restart would not help these, and would interrupt the checks that are still served.
            Err(error) if matches!(error.code(), Some("MISCONF" | "BUSY" | "NOPERM")) => {
                println!("The server is up, but says: {}", error.detail().unwrap_or_default())
            }
            Err(error) if error.code() == Some("LOADING") => {
                return Err("the server is still loading its data".into());
            }
            Err(error) if error.code().is_some() => {
                return Err(RemoteError::from_redis(&endpoint.address(), &error).into());
            }
            Err(error) => {
                let server = endpoint.address();
                let cause = describe_failure(&error);
                return Err(format!("no answer from {server}: {cause}").into());
            }
        }
        Ok(())
    }
}
