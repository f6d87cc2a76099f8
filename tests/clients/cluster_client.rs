//! The redis crate's cluster client, as a worker of test_cluster_clients.py:
//! `cluster_client NAME PORT...`

use std::thread::sleep;
use std::time::Duration;

use redis::cluster::{ClusterClient, ClusterConnection};
use redis::{RedisResult, cmd};

const KEY_COUNT: usize = 16;

fn main() -> RedisResult<()> {
    let name = std::env::args().nth(1).expect("the first argument is a name");
    let urls = std::env::args().skip(2).map(|port| format!("redis://127.0.0.1:{port}"));
    let client = ClusterClient::new(urls)?;
    let mut connection = client.get_connection()?;
    for item in 0.. {
        sleep(Duration::from_millis(50));
        if let Err(error) = add_to_all(&mut connection, &name, item) {
            println!("error {}", error.to_string().escape_debug());
            // A connection that cannot reach a slot's primary does not look for its successor.
            connection = client.get_connection().unwrap_or(connection);
        }
    }
    Ok(())
}

fn add_to_all(connection: &mut ClusterConnection, name: &str, item: u64) -> RedisResult<()> {
    for key in (0..KEY_COUNT).map(|number| format!("{name}:{number}")) {
        cmd("BF.ADD").arg(&key).arg(item).exec(connection)?;
        let is_present = cmd("BF.EXISTS").arg(&key).arg(item).query(connection)?;
        println!("{} {key} {item}", if is_present { "added" } else { "denied" });
    }
    Ok(())
}
