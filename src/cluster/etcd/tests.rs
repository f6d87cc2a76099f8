//! The replies here have the shapes that etcd 3.4 sends.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use socket2::{Domain, Socket, Type};
use tempfile::TempDir;

use super::gateway::MAX_MESSAGE_BYTES;
use super::mock::{Answer, MockMember, Request};
use super::*;
use crate::config::{self, Tls};
use crate::topology::{Address, Node, SyncState};

const KEY: &str = "/mayhold/mayhold/topology";
const DIGEST_KEY: &str = "/mayhold/mayhold/topology/digest";
/// So long that a busy machine causes no timeout.
const PATIENT: &str = "--cluster-node-timeout 300000";
const LOGIN: &str = "--cluster-etcd-user ann --cluster-etcd-password sesame";

fn options(flags: &str) -> Config {
    config::load(&Vec::from_iter(flags.split_whitespace().map(Into::into)), []).unwrap().0
}

fn try_client(urls: &str, flags: &str) -> Result<Etcd, EtcdError> {
    Etcd::new(&options(&format!("--cluster-etcd {urls} --cluster-shard a {PATIENT} {flags}")))
}

fn client(urls: &[&str], flags: &str) -> Etcd {
    try_client(&urls.join(","), flags).unwrap()
}

/// A port that stays ours, and refuses connections.
fn closed_port() -> (Socket, String) {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap().as_socket().unwrap());
    (socket, url)
}

fn topology() -> Topology {
    let (run_id, address) = ("run".into(), Address::default());
    let node = Node { run_id, address, timeout_ms: 3000, sync: SyncState::InSync };
    Topology::of_one_node("id", "a", node)
}

fn with_header(mut message: Value) -> Value {
    message["header"] = json!({ "revision": "9" });
    message
}

fn reply(message: Value) -> Answer {
    Answer::Http(200, with_header(message).to_string())
}

fn stream(messages: &[Value]) -> Answer {
    let line = |message: &Value| json!({ "result": with_header(message.clone()) }).to_string();
    Answer::Http(200, messages.iter().map(|message| line(message) + "\n").collect())
}

fn refusal(status: u16, text: &str) -> Answer {
    let text = format!("etcdserver: {text}");
    Answer::Http(status, json!({ "error": text, "message": text, "code": 2 }).to_string())
}

fn succeeded() -> Answer {
    reply(json!({ "succeeded": true }))
}

fn range_with(value: &str) -> Value {
    let pair =
        |key, value| json!({ "key": base64(key), "value": base64(value), "mod_revision": "7" });
    json!({ "kvs": [pair(KEY, value), pair(DIGEST_KEY, "digest")] })
}

fn failed_with(value: &str) -> Answer {
    reply(json!({ "responses": [{ "response_range": range_with(value) }] }))
}

fn topology_json() -> String {
    serde_json::to_string(&topology()).unwrap()
}

fn token_of(request: &Request) -> Option<&str> {
    request.headers.iter().find_map(|line| line.strip_prefix("authorization: "))
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(outcome: Result<T, EtcdError>, expected: &str) {
    let text = outcome.unwrap_err().to_string();
    assert!(text.contains(expected), "{text}");
}

#[test]
fn a_read_keeps_a_known_topology_and_its_connection() {
    let absent = reply(json!({ "responses": [{ "response_range": {} }] }));
    let member = MockMember::new([failed_with(&topology_json()), succeeded(), absent]);
    let etcd = client(&[&member.url], "");
    let first = etcd.read(&Stored::default()).unwrap();
    assert_eq!(*first.topology, topology());
    assert!(Arc::ptr_eq(&etcd.read(&first).unwrap().topology, &first.topology));
    assert_eq!(*etcd.read(&first).unwrap().topology, Topology::default());

    let requests = member.take_requests();
    let revision = |number| json!({ "key": base64(KEY), "target": "MOD", "mod_revision": number });
    let digest = json!({ "key": base64(DIGEST_KEY), "target": "VALUE", "value": base64("digest") });
    assert_eq!(requests[0].body["compare"], json!([revision("0")]));
    assert_eq!(requests[1].body["compare"], json!([revision("7"), digest]));
    assert_eq!(requests[1].body["success"], json!([]));
    assert!(requests[1].headers.contains(&"grpc-metadata-hasleader: true".into()));
    assert_eq!(member.connections(), 1);
}

#[test]
fn a_swap_returns_what_is_stored_either_way() {
    let member = MockMember::new([succeeded(), failed_with(&topology_json())]);
    let etcd = client(&[&member.url], "");
    let next = Topology { version: 5, ..topology() };
    let (has_swapped, stored) = etcd.swap(&Stored::default(), &next).unwrap();
    assert_eq!((has_swapped, &*stored.topology), (true, &next));
    let (has_swapped, stored) = etcd.swap(&stored, &next).unwrap();
    assert_eq!((has_swapped, &*stored.topology), (false, &topology()));

    let [first, second] = &member.take_requests()[..] else { panic!("two requests") };
    let put = |index: usize| &first.body["success"][index]["request_put"]["value"];
    assert_eq!(*put(0), base64(serde_json::to_vec(&next).unwrap()));
    assert_eq!(second.body["compare"][0]["mod_revision"], "9");
    assert_eq!(second.body["compare"][1]["value"], *put(1));
}

#[test]
fn a_later_format_comes_through_and_other_values_are_errors() {
    let read = |value: &str| {
        client(&[&MockMember::new([failed_with(value)]).url], "").read(&Stored::default())
    };
    assert_eq!(read(r#"{"format":2,"shards":7}"#).unwrap().topology.format, 2);
    let inconsistent = topology_json().replace(r#""primary":"id""#, r#""primary":"other""#);
    for value in ["", "hello", r#"{"format":1}"#, &inconsistent] {
        assert_fails(read(value), "a value under /mayhold/mayhold/topology that is no topology");
    }
}

#[test]
fn a_full_etcd_can_still_be_read() {
    let full = || refusal(429, "mvcc: database space exceeded");
    let member = MockMember::new([full(), reply(range_with(&topology_json())), full()]);
    let etcd = client(&[&member.url], "");
    let stored = etcd.read(&Stored::default()).unwrap();
    assert_eq!(*stored.topology, topology());
    assert_fails(etcd.swap(&stored, &topology()), "space quota");
}

#[test]
fn a_read_goes_on_to_a_member_that_works_and_stays_there() {
    let (_socket, down) = closed_port();
    let cut_off = MockMember::new([refusal(503, "no leader")]);
    let healthy = MockMember::new([succeeded(), succeeded()]);
    let etcd = client(&[&down, &cut_off.url, &healthy.url], "");
    etcd.read(&Stored::default()).unwrap();
    etcd.read(&Stored::default()).unwrap();
    assert_eq!(cut_off.take_paths(), "kv/txn");
    assert_eq!(healthy.take_paths(), "kv/txn kv/txn");
}

#[test]
fn the_error_is_that_of_a_member_that_runs() {
    let (_socket, down) = closed_port();
    let cut_off = MockMember::new([refusal(503, "no leader")]);
    let outcome = client(&[&down, &cut_off.url, &down], "").present();
    assert_fails(outcome, &format!("etcd at {} has no leader", cut_off.url));
    assert_fails(client(&[&down], "").present(), &format!("etcd at {down} refuses the connection"));
}

#[test]
fn a_swap_is_never_sent_again() {
    let dying = MockMember::new([Answer::Raw(String::new())]);
    let healthy = MockMember::new([succeeded()]);
    let etcd = client(&[&dying.url, &healthy.url], "");
    assert_fails(etcd.swap(&Stored::default(), &topology()), "has closed the connection");
    assert_eq!((dying.take_paths().as_str(), healthy.connections()), ("kv/txn", 0));
    assert!(etcd.swap(&Stored::default(), &topology()).unwrap().0);
}

#[test]
fn a_frozen_member_is_left_after_the_timeout() {
    let (frozen, (_socket, down)) = (MockMember::new([Answer::Silence]), closed_port());
    let etcd = client(&[&frozen.url, &down], "--cluster-node-timeout 500");
    assert_fails(etcd.present(), &format!("{} does not answer in time", frozen.url));
    assert_fails(etcd.swap(&Stored::default(), &topology()), &down);
}

#[test]
fn a_login_comes_whenever_etcd_asks_for_one() {
    let token = |token| reply(json!({ "token": token }));
    let stale = || refusal(401, "invalid auth token");
    let member = MockMember::new([
        refusal(400, "user name is empty"),
        token("first"),
        succeeded(),
        stale(),
        token("second"),
        stale(),
        refusal(412, "authentication is not enabled"),
        succeeded(),
    ]);
    let etcd = client(&[&member.url], LOGIN);
    etcd.read(&Stored::default()).unwrap();
    assert_fails(etcd.swap(&Stored::default(), &topology()), "does not accept the token");
    etcd.read(&Stored::default()).unwrap();

    let requests = member.take_requests();
    assert_eq!(requests[1].body, json!({ "name": "ann", "password": "sesame" }));
    let (first, second) = (Some("first"), Some("second"));
    let tokens = Vec::from_iter(requests.iter().map(token_of));
    assert_eq!(tokens, [None, None, first, first, None, second, None, None]);
}

#[test]
fn a_token_that_makes_requests_hang_is_dropped() {
    let member = MockMember::new([
        refusal(400, "user name is empty"),
        reply(json!({ "token": "of-a-former-etcd" })),
        reply(json!({})),
        refusal(503, "request timed out"),
        refusal(503, "request timed out"),
        reply(json!({})),
    ]);
    let etcd = client(&[&member.url], LOGIN);
    assert_eq!([(); 4].map(|()| etcd.present().is_ok()), [true, false, false, true]);
    let requests = member.take_requests();
    assert_eq!([token_of(&requests[4]), token_of(&requests[5])], [Some("of-a-former-etcd"), None]);
}

#[test]
fn errors_name_the_cause() {
    let anonymous = || refusal(400, "user name is empty");
    let text = |status, body: &str| Answer::Http(status, body.into());
    let (_socket, elsewhere) = closed_port();
    let redirect = format!("HTTP/1.1 307 X\r\nLocation: {elsewhere}\r\nContent-Length: 0\r\n\r\n");
    let common_name = "CommonName of client sending a request against gateway will be ignored\n";
    let cases = [
        ("", vec![anonymous()], "Set cluster-etcd-user"),
        (LOGIN, vec![anonymous(), refusal(400, "authentication failed, x")], "does not accept cl"),
        ("", vec![refusal(403, "permission denied")], "needs readwrite on the prefix"),
        ("", vec![text(400, common_name)], "a subject without CN"),
        ("", vec![refusal(500, "corrupt cluster")], "the error \"etcdserver: corrupt cluster\""),
        ("", vec![text(503, r#"{"message":"connection closed"}"#)], "must allow clientAuth"),
        ("", vec![text(404, "Not Found\n")], "does (HTTP status 404, \"Not Found\")"),
        ("", vec![text(200, "{}")], "does (HTTP status 200, \"{}\")"),
        ("", vec![text(200, "[1]")], "does (HTTP status 200, \"[1]\")"),
        ("", vec![Answer::Raw(redirect)], "does (HTTP status 307"),
        ("", vec![Answer::Raw("-ERR unknown command\r\n".into())], "does not answer as etcd's"),
        ("", vec![text(200, &" ".repeat(MAX_MESSAGE_BYTES as usize + 1))], "reply is too large"),
    ];
    for (flags, answers, expected) in cases {
        assert_fails(client(&[&MockMember::new(answers).url], flags).present(), expected);
    }
}

#[test]
fn a_watch_reports_its_start_and_each_event_until_it_breaks() {
    let event = json!({ "events": [{ "kv": { "key": base64(KEY) } }] });
    let reason = "rpc error: code = InvalidArgument desc = etcdserver: user name is empty";
    let no_leader = json!({ "error": { "grpc_code": 14, "message": "etcdserver: no leader" } });
    let member = MockMember::new([
        stream(&[json!({ "created": true, "canceled": true, "cancel_reason": reason })]),
        reply(json!({ "token": "token" })),
        stream(&[json!({ "created": true }), event.clone(), event]),
        Answer::Http(200, format!("{no_leader}\n")),
    ]);
    let etcd = client(&[&member.url], LOGIN);
    let mut calls = 0;
    assert_fails(etcd.watch(|| calls += 1), "has closed the connection");
    assert_fails(etcd.watch(|| calls += 1), "has no leader");
    assert_eq!(calls, 3);
    let range =
        json!({ "key": base64("/mayhold/mayhold/"), "range_end": base64("/mayhold/mayhold0") });
    assert_eq!(member.take_requests()[0].body["create_request"], range);
}

#[test]
fn presence_is_renewed_restored_and_ended() {
    let key = base64("/mayhold/mayhold/present/run");
    let on_lease = |id| reply(json!({ "kvs": [{ "key": key, "mod_revision": "3", "lease": id }] }));
    let alive = |id| json!({ "ID": id, "TTL": "2" });
    let empty = || reply(json!({}));
    let answers = [
        vec![reply(alive("11")), empty(), refusal(503, "no leader")],
        vec![stream(&[alive("11")]), empty(), empty()],
        vec![stream(&[alive("11")]), on_lease("11"), on_lease("11")],
        vec![stream(&[json!({ "ID": "11" })]), reply(alive("12")), on_lease("11"), empty()],
        vec![refusal(404, "requested lease not found")],
    ];
    let member = MockMember::new(answers.into_iter().flatten());
    let etcd = client(&[&member.url], "");
    assert_fails(etcd.stay_present("run"), "no leader");
    assert_eq!(member.take_paths(), "lease/grant kv/range kv/put");
    etcd.stay_present("run").unwrap();
    assert_eq!(member.take_paths(), "lease/keepalive kv/range kv/put");
    etcd.stay_present("run").unwrap();
    assert_eq!(member.take_paths(), "lease/keepalive kv/range");
    assert_eq!(etcd.present().unwrap(), ["run".to_owned()].into());

    etcd.stay_present("run").unwrap();
    assert_eq!(member.take_requests()[4].body, json!({ "key": key, "lease": "12" }));
    etcd.leave().unwrap();
    etcd.stay_present("run").unwrap();
    assert_eq!(member.take_paths(), "lease/revoke");
}

#[test]
fn options_must_fit_together() {
    let (plain, secure) = ("http://127.0.0.1:1", "https://127.0.0.1:1");
    let cases = [
        (secure, "--cluster-etcd-cert-file a", "needs cluster-etcd-key-file"),
        (secure, "--cluster-etcd-key-file a", "needs cluster-etcd-cert-file"),
        (secure, "--cluster-etcd-ca-cert-file missing", "cannot use cluster-etcd-ca-cert-file"),
        (plain, "--cluster-etcd-password a", "needs cluster-etcd-user"),
        (plain, "--cluster-etcd-user a", "needs cluster-etcd-password"),
        (plain, "--cluster-etcd-ca-cert-file a", "no URL in cluster-etcd begins with https://"),
        ("http://127.0.0.1:70000", "", "host or port is not valid"),
        ("http://:2379", "", "host or port is not valid"),
    ];
    for (url, flags, expected) in cases {
        assert_fails(try_client(url, flags).map(drop), expected);
    }
    assert!(try_client("http://[::1]:2379,http://localhost/", "").is_ok());
}

#[test]
fn the_local_address_is_found_without_a_connection() {
    let member = MockMember::new([]);
    assert_eq!(client(&[&member.url], "").local_address().unwrap(), Ipv4Addr::LOCALHOST);
    assert_eq!(member.connections(), 0);
}

#[test]
fn the_password_is_kept_out_of_a_rewritten_configuration() {
    let directory = TempDir::new().unwrap();
    let (file, password_file) = (directory.path().join("conf"), directory.path().join("password"));
    fs::write(&password_file, "sesame\n").unwrap();
    let from_file = format!("--cluster-etcd-password-file {}", password_file.display());
    for flags in ["--cluster-etcd-password sesame", &from_file] {
        fs::write(&file, "").unwrap();
        let config = options(&format!("--cluster-etcd-user ann {flags}"));
        assert_eq!(config.cluster_etcd_password, "sesame");
        config::rewrite(&file, &config, |_| Ok(config::UserChanges::new())).unwrap();
        let text = fs::read_to_string(&file).unwrap();
        assert!(text.contains("cluster-etcd-user ann") && !text.contains("sesame"), "{text}");
    }
}

/// Returns the files `ca`, `cert` and `key`.
fn certificates() -> TempDir {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let names = CertificateParams::new(["127.0.0.1".into()]).unwrap();
    let certificate = names.signed_by(&key, &authority).unwrap();
    let files = TempDir::new().unwrap();
    for (name, text) in
        [("ca", authority.pem()), ("cert", certificate.pem()), ("key", key.serialize_pem())]
    {
        fs::write(files.path().join(name), text).unwrap();
    }
    files
}

#[test]
fn tls_verifies_etcd_and_shows_a_certificate() {
    let (ours, foreign) = (certificates(), certificates());
    let flags = |prefix: &str, authority: &TempDir| {
        let (ours, authority) = (ours.path().display(), authority.path().display());
        format!(
            "--{prefix}-ca-cert-file {authority}/ca --{prefix}-cert-file {ours}/cert --{prefix}-key-file {ours}/key"
        )
    };
    let server = options(&format!("--tls-port 1 --tls-auth-clients yes {}", flags("tls", &ours)));
    let answers = [succeeded(), succeeded()];
    let member = MockMember::with_tls(Tls::load(&server).unwrap().server, answers);
    let etcd = client(&[&member.url], &flags("cluster-etcd", &ours));
    etcd.read(&Stored::default()).unwrap();
    etcd.read(&Stored::default()).unwrap();
    assert_eq!(member.connections(), 1);
    let outcome = client(&[&member.url], &flags("cluster-etcd", &foreign)).present();
    assert_fails(outcome, "over TLS: invalid peer certificate");
}
