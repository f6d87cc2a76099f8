//! `mayhold ping`

use std::time::Duration;

use super::Result;
use super::remote::{Certificates, URL_FORM};
use crate::config;

const TIMEOUT: Duration = Duration::from_secs(3);

/// Check that a server answers; the exit status says whether it does
#[derive(clap::Args)]
pub struct Ping {
    /// The server [default: 127.0.0.1, at MAYHOLD_PORT or 6379]
    #[arg(long, value_name = URL_FORM)]
    url: Option<String>,
    #[command(flatten)]
    certificates: Certificates,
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
        let client = self.certificates.client(&url)?;
        let ping = || {
            let mut connection = client.get_connection_with_timeout(TIMEOUT)?;
            connection.set_read_timeout(Some(TIMEOUT))?;
            redis::cmd("PING").query::<String>(&mut connection)
        };
        match ping() {
            Ok(reply) => println!("{reply}"),
            // A health check need not know the password to see that the server is up.
            Err(error) if error.code() == Some("NOAUTH") => {
                println!("The server is up, and asks for a password.")
            }
            Err(error) => {
                let server = client.get_connection_info().addr();
                let cause = config::with_tls_advice(error);
                return Err(format!("no answer from {server}: {cause}").into());
            }
        }
        Ok(())
    }
}
