//! Options of Redis's that mayhold lacks, and that matter at some of their values.

use crate::config::options::Config;
use crate::config::value::ClientAuth;

pub const RENAME_COMMAND: &str = "commands cannot be renamed, so every client could run this one. Remove the line, and deny the command in a `user` line";
pub const SENTINEL: &str = "mayhold is not a Sentinel. Run redis-sentinel, which can watch it";

/// What follows from leaving an option out.
pub enum Consequence {
    Harmless,
    /// The operator will notice a difference, which the text names.
    Warn(&'static str),
    /// Security would be weaker, or data would be lost. The text says why, and what to do.
    Refuse(&'static str),
}

/// `name` is one of Redis's options. A value that Redis would refuse counts as turning it on.
pub fn judge(name: &str, value: &str, config: &Config) -> Consequence {
    use Consequence::{Harmless, Refuse, Warn};
    let is = |word: &str| value.eq_ignore_ascii_case(word);
    let has = |word: &str| value.split_whitespace().any(|given| given.eq_ignore_ascii_case(word));
    match name {
        _ if value.is_empty() => Harmless,
        "shutdown-on-sigint" | "shutdown-on-sigterm"
            if has("save") && !config.appendonly && config.save.is_empty() =>
        {
            Refuse("a stop would lose every filter. Set appendonly yes, or a save point")
        }
        "unixsocketgroup" if !config.unixsocket.is_empty() => Refuse(
            "unixsocketperm would apply to the server's own group. Remove it, and put the socket in a setgid directory of that group",
        ),
        _ if name.starts_with("tls-") => judge_tls(name, value, config),
        "daemonize" if !is("no") => {
            Warn("mayhold stays in the foreground. Start it from a service manager, or with &")
        }
        "aof-load-truncated" if !is("yes") => {
            Warn("a torn end of the log is dropped, with a warning")
        }
        "bind-source-addr" | "socket-mark-id" if !is("0") => {
            Warn("a replica connects to its primary as any other program would")
        }
        "notify-keyspace-events" => Warn("no keyspace events are published"),
        "rdb-del-sync-files" if !is("no") => Warn("a replica writes a full sync to a file in dir"),
        "rdma-port" if !is("0") => Warn("clients cannot connect over RDMA"),
        "replica-announced" if !is("yes") => Warn("Sentinel tells clients of this replica"),
        "replica-serve-stale-data" if !is("yes") => {
            Warn("a replica that has lost its primary still answers, and lacks the newer adds")
        }
        "syslog-enabled" if !is("no") => Warn("the server log is not sent to syslog"),
        _ => Harmless,
    }
}

fn judge_tls(name: &str, value: &str, config: &Config) -> Consequence {
    use Consequence::{Harmless, Refuse, Warn};
    let verifies_clients = config.tls_port != 0 && config.tls_auth_clients != ClientAuth::No;
    match name {
        _ if config.tls_port == 0 && !config.tls_replication => Harmless,
        // Offering TLS 1.3 as well weakens nothing.
        "tls-protocols"
            if !value.split_whitespace().any(|name| name.eq_ignore_ascii_case("TLSv1.2")) =>
        {
            Refuse(
                "TLS 1.2 and 1.3 are always offered, and no other version. Remove it if that is acceptable",
            )
        }
        "tls-ciphers" if !allows_our_ciphers(value) => Refuse(
            "TLS 1.2 always offers ECDHE with AES-GCM and ChaCha20-Poly1305. Remove it if that is acceptable",
        ),
        "tls-ciphersuites" if !allows_our_cipher_suites(value) => Refuse(
            "TLS 1.3 always offers AES-GCM and ChaCha20-Poly1305. Remove it if that is acceptable",
        ),
        "tls-ca-cert-dir" if verifies_clients || config.tls_replication => {
            Refuse("no directory is searched. Join its certificates in one tls-ca-cert-file")
        }
        "tls-client-cert-file" if config.tls_replication && value != config.tls_cert_file => {
            Refuse(
                "a replica shows tls-cert-file to its primary. Remove it if the primary accepts that",
            )
        }
        "tls-auto-reload-interval" if value != "0" => {
            Warn("a renewed certificate is read at SIGHUP")
        }
        _ => Harmless,
    }
}

/// Recognises only the lists in OpenSSL's syntax that take a broad class and strike out weak
/// ciphers, none of which rustls has.
fn allows_our_ciphers(list: &str) -> bool {
    const BROAD: [&str; 3] = ["ALL", "DEFAULT", "HIGH"];
    const WEAK: &str = "3DES ADH aNULL CAMELLIA DES DSS eNULL EXP EXPORT IDEA kRSA LOW MD5 MEDIUM \
        NULL PSK RC2 RC4 SEED SHA SHA1 SRP SSLv2 SSLv3";
    let terms = Vec::from_iter(list.split([':', ',', ' ']).filter(|term| !term.is_empty()));
    let keeps_ours = |term: &&str| match term.strip_prefix(['!', '-']) {
        Some(class) => WEAK.split(' ').any(|weak| weak == class),
        None => !term.starts_with("@SECLEVEL"),
    };
    terms.iter().any(|term| BROAD.contains(term)) && terms.iter().all(keeps_ours)
}

fn allows_our_cipher_suites(list: &str) -> bool {
    ["TLS_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384", "TLS_CHACHA20_POLY1305_SHA256"]
        .iter()
        .all(|ours| list.split(':').any(|suite| suite == *ours))
}
