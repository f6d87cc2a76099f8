//! Certificates for tests, and servers and subcommands that use them.

use std::fs;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use crate::support::{Server, free_port, run};

/// A certificate authority, and a certificate for 127.0.0.1 that it has signed.
pub struct Certificates(TempDir);

impl Certificates {
    pub fn new() -> Self {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "authority");
        let authority =
            CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new(["127.0.0.1".into()])
            .unwrap()
            .signed_by(&key, &authority)
            .unwrap();
        let files = Self(TempDir::new().unwrap());
        for (name, text) in
            [("ca", authority.pem()), ("cert", certificate.pem()), ("key", key.serialize_pem())]
        {
            fs::write(files.path(name), text).unwrap();
        }
        files
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    /// Starts a server with these certificates, and returns it with its TLS port.
    pub fn server(&self, flags: &[&str]) -> (Server, u16) {
        let directory = TempDir::new_in(&self.0).unwrap().keep();
        let server = Server::start_with(|command| {
            command.args([
                "--tls-port",
                &free_port().to_string(),
                "--tls-cert-file",
                &self.path("cert"),
            ]);
            command.args([
                "--tls-key-file",
                &self.path("key"),
                "--tls-ca-cert-file",
                &self.path("ca"),
            ]);
            command.args(flags).arg("--dir").arg(&directory);
        });
        let port = server.option("tls-port").parse().unwrap();
        (server, port)
    }

    pub fn run(&self, arguments: &[&str]) -> (bool, String) {
        let files = [
            "--cacert",
            &self.path("ca"),
            "--cert",
            &self.path("cert"),
            "--key",
            &self.path("key"),
        ];
        run(&[arguments, &files].concat())
    }
}
