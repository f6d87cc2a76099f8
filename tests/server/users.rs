//! Users of a real server: replicas and the tools.

use crate::support::{Server, fails, fill, run, succeeds, wait_until};

fn url_as(server: &Server, user: &str) -> String {
    server.url().replace("//", &format!("//{user}:sesame@"))
}

#[test]
fn a_replica_needs_only_psync_and_loses_its_link_with_that_right() {
    let primary = Server::start(&["--user", "replica", "on", ">sesame", "+psync"]);
    fill(&primary, &["BF.ADD f first"]);
    let port = primary.port.to_string();
    let login = ["--masteruser", "replica", "--masterauth", "sesame"];
    let replica = Server::start(&[&["--replicaof", "127.0.0.1", &port], &login[..]].concat());
    let has = |item: &str| replica.connect().ask(&format!("BF.EXISTS f {item}")) == ":1";
    wait_until(|| has("first"));

    for revoke in ["ACL SETUSER replica -psync", "ACL SETUSER replica +@all", "ACL DELUSER replica"]
    {
        let item = revoke.replace(' ', "");
        fill(&primary, &[revoke, &format!("BF.ADD f {item}")]);
        wait_until(|| replica.info_text("master_link_status") == "down");
        assert!(!has(&item), "{revoke}");
        fill(&primary, &["ACL SETUSER replica reset on >sesame +psync"]);
        wait_until(|| has(&item));
    }
    assert!(!(primary.log() + &replica.log()).contains("sesame"));
}

#[test]
fn the_list_tools_work_within_a_key_pattern() {
    let rules = "~shop:* +@bloom +@cuckoo +@keyspace +@transaction -@dangerous";
    let server = Server::start(&[]);
    fill(&server, &[&format!("ACL SETUSER shop on >sesame {rules}"), "BF.ADD shop:f old"]);
    let list = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&list, "apple\n").unwrap();
    let url = url_as(&server, "shop");
    let tool =
        |words: &[&str]| run(&[words, &[list.path().to_str().unwrap(), "--url", &url]].concat());
    for words in [
        &["add", "shop:f", "--replace"][..],
        &["add", "shop:c", "--cuckoo"],
        &["check", "shop:f"],
        &["remove", "shop:c"],
    ] {
        let (succeeded, output) = tool(words);
        assert!(succeeded, "{words:?}: {output}");
    }
    let (succeeded, output) = tool(&["add", "other", "--replace"]);
    assert!(!succeeded && output.contains("NOPERM") && !output.contains("sesame"), "{output}");
    let answers = ["BF.EXISTS shop:f apple", "BF.EXISTS shop:f old", "DBSIZE"];
    assert_eq!(answers.map(|command| server.connect().ask(command)), [":1", ":0", ":2"]);
}

#[test]
fn a_backup_needs_only_sync_and_a_health_check_no_right() {
    let server = Server::start(&[]);
    fill(
        &server,
        &[
            "BF.ADD f x",
            "ACL SETUSER all on >sesame +sync",
            "ACL SETUSER some on >sesame +@all ~f",
            "ACL SETUSER default -@all",
        ],
    );
    let directory = tempfile::TempDir::new().unwrap();
    let file = directory.path().join("backup").display().to_string();
    fails(&["backup", &file, "--url", &url_as(&server, "some")], &["reaches all keys"]);
    succeeds(&["backup", &file, "--url", &url_as(&server, "all")]);
    assert!(succeeds(&["ping", "--url", &server.url()]).contains("The server is up"));
}
