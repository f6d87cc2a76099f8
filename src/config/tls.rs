//! Builds rustls configurations from the TLS options.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use super::options::Config;
use super::value::ClientAuth;

const RING_SUPPORTS_VERSIONS: &str = "ring has TLS 1.2 and 1.3";

#[derive(Clone, Debug, thiserror::Error)]
pub enum TlsError {
    #[error("TLS needs {0}")]
    Missing(&'static str),
    #[error("cannot use {option} {path:?}: {cause}")]
    File { option: &'static str, path: String, cause: String },
    #[error("the system has no certificate authorities that can be read; give --cacert")]
    NoSystemAuthorities,
}

/// Returns the error's text, with advice added for common certificate problems, such as those that
/// OpenSSL's defaults cause. It matches on the text, because the errors arrive in several types.
pub fn with_tls_advice(error: impl ToString) -> String {
    let advice = [
        (
            "CaUsedAsEndEntity",
            "the certificate is marked as an authority; make it with basicConstraints=CA:FALSE",
        ),
        (
            "UnsupportedCertVersion",
            "the certificate must be X.509 version 3; make it with an extension, such as subjectAltName",
        ),
        ("CertificateRequired", "a client certificate is needed"),
        (
            "failed to parse private key",
            "the key must be RSA of 2,048 bits or more, P-256, P-384 or Ed25519",
        ),
    ];
    let text = error.to_string();
    let found = advice.iter().find(|(pattern, _)| text.contains(pattern));
    found.map_or_else(|| text.clone(), |(_, advice)| format!("{text} ({advice})"))
}

#[derive(Default)]
pub struct Tls {
    pub server: Option<Arc<ServerConfig>>,
    /// The configuration for a replica's link to its primary.
    pub client: Option<Arc<ClientConfig>>,
}

impl Tls {
    pub fn load(config: &Config) -> Result<Self, TlsError> {
        Ok(Self {
            server: (config.tls_port != 0).then(|| server_config(config)).transpose()?,
            client: config
                .tls_replication
                .then(|| tls_client_config(Some(ca_file(config)), identity(config)))
                .transpose()?,
        })
    }
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but is far less C to build")]
fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

fn ca_file(config: &Config) -> PemFile<'_> {
    PemFile { option: "tls-ca-cert-file", path: &config.tls_ca_cert_file }
}

fn identity(config: &Config) -> TlsIdentity<'_> {
    TlsIdentity {
        certificate: PemFile { option: "tls-cert-file", path: &config.tls_cert_file },
        key: PemFile { option: "tls-key-file", path: &config.tls_key_file },
    }
}

/// The path of a PEM file, and the option that supplied it, for error messages.
#[derive(Clone, Copy)]
pub struct PemFile<'a> {
    pub option: &'static str,
    pub path: &'a str,
}

/// The certificate chain and private key that one side of a connection presents.
#[derive(Clone, Copy)]
pub struct TlsIdentity<'a> {
    pub certificate: PemFile<'a>,
    pub key: PemFile<'a>,
}

impl PemFile<'_> {
    fn error(self, cause: impl ToString) -> TlsError {
        let Self { option, path } = self;
        let cause = with_tls_advice(cause);
        if path.is_empty() {
            TlsError::Missing(option)
        } else {
            TlsError::File { option, path: path.into(), cause }
        }
    }

    fn certificates(self) -> Result<Vec<CertificateDer<'static>>, TlsError> {
        match CertificateDer::pem_file_iter(self.path)
            .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        {
            Ok(certificates) if certificates.is_empty() => {
                Err(self.error("it holds no certificate in PEM"))
            }
            other => other.map_err(|error| self.error(error)),
        }
    }
}

fn with_identity<T>(
    identity: TlsIdentity<'_>,
    build: impl FnOnce(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) -> Result<T, rustls::Error>,
) -> Result<Arc<T>, TlsError> {
    let TlsIdentity { certificate, key: key_file } = identity;
    let chain = certificate.certificates()?;
    let key = PrivateKeyDer::from_pem_file(key_file.path).map_err(|error| match error {
        pem::Error::Io(error) => key_file.error(error),
        _ => key_file.error(format!("expected a key in PEM without a passphrase: {error}")),
    })?;
    let built = build(chain, key).map(Arc::new);
    built.map_err(|error| {
        key_file.error(format!("it does not work with {}: {error}", certificate.option))
    })
}

fn root_store(file: PemFile<'_>) -> Result<RootCertStore, TlsError> {
    let mut store = RootCertStore::empty();
    let added = file.certificates()?.into_iter().try_for_each(|certificate| store.add(certificate));
    added.map(|()| store).map_err(|error| file.error(error))
}

fn system_root_store() -> Result<RootCertStore, TlsError> {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if store.is_empty() { Err(TlsError::NoSystemAuthorities) } else { Ok(store) }
}

fn server_config(config: &Config) -> Result<Arc<ServerConfig>, TlsError> {
    let verifier = if config.tls_auth_clients == ClientAuth::No {
        WebPkiClientVerifier::no_client_auth()
    } else if config.tls_ca_cert_file.is_empty() {
        return Err(TlsError::Missing(
            "tls-ca-cert-file to check clients' certificates, or tls-auth-clients no",
        ));
    } else {
        let file = ca_file(config);
        let mut builder =
            WebPkiClientVerifier::builder_with_provider(root_store(file)?.into(), provider());
        if config.tls_auth_clients == ClientAuth::Optional {
            builder = builder.allow_unauthenticated();
        }
        builder.build().map_err(|error| file.error(error))?
    };
    let builder = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .expect(RING_SUPPORTS_VERSIONS)
        .with_client_cert_verifier(verifier);
    with_identity(identity(config), |chain, key| builder.with_single_cert(chain, key))
}

/// Without `ca_file`, the client trusts the system's authorities. If the certificate's path in
/// `identity` is empty, it presents no certificate.
pub fn tls_client_config(
    ca_file: Option<PemFile<'_>>,
    identity: TlsIdentity<'_>,
) -> Result<Arc<ClientConfig>, TlsError> {
    let root_store = ca_file.map_or_else(system_root_store, root_store)?;
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .expect(RING_SUPPORTS_VERSIONS)
        .with_root_certificates(root_store);
    if identity.certificate.path.is_empty() {
        return Ok(builder.with_no_client_auth().into());
    }
    with_identity(identity, |chain, key| builder.with_client_auth_cert(chain, key))
}
