//! Clients that race, on several threads.

use std::sync::Barrier;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use redis::cmd;

use crate::support::{Server, wait_until};

#[test]
fn of_clients_that_add_one_item_at_most_one_is_told_that_it_is_new() {
    const ITEMS: u32 = 30_000;
    // There are no false positives at this rate, so exactly one client gets 1 for each item. The
    // filter keeps growing meanwhile.
    let server =
        Server::start(&["--io-threads", "4", "--bf-error-rate", "1e-15", "--bf-initial-size", "1"]);
    let styles = [
        (1_000, "batch"),
        (37, "batch"),
        (100, "pipeline"),
        (11, "pipeline"),
        (50, "transaction"),
        (7, "batch"),
    ];
    let barrier = Barrier::new(styles.len());
    let race = |(size, style): (usize, &str)| {
        let mut connection = server.redis();
        let mut added = Vec::new();
        for round in Vec::from_iter(0..ITEMS).chunks(1_000) {
            barrier.wait();
            for items in round.chunks(size) {
                let mut pipeline = redis::pipe();
                items.iter().for_each(|item| _ = pipeline.cmd("BF.ADD").arg("f").arg(item));
                let answers: Vec<bool> = match style {
                    "batch" => cmd("BF.MADD").arg("f").arg(items).query(&mut connection).unwrap(),
                    "pipeline" => pipeline.query(&mut connection).unwrap(),
                    _ => pipeline.atomic().query(&mut connection).unwrap(),
                };
                let found: Vec<bool> =
                    cmd("BF.MEXISTS").arg("f").arg(items).query(&mut connection).unwrap();
                assert!(!found.contains(&false));
                added.extend(
                    items.iter().zip(answers).filter(|(_, new)| *new).map(|(item, _)| *item),
                );
            }
        }
        added
    };
    let mut added: Vec<u32> = std::thread::scope(|scope| {
        styles
            .map(|style| scope.spawn(move || race(style)))
            .into_iter()
            .flat_map(|racer| racer.join().unwrap())
            .collect()
    });
    added.sort();
    assert!(added.into_iter().eq(0..ITEMS));
}

#[test]
fn nobody_sees_half_of_a_transaction_or_of_a_rename() {
    let server = Server::start(&["--io-threads", "4", "--bf-error-rate", "1e-15"]);
    cmd("BF.ADD").arg("live").arg("member").exec(&mut server.redis()).unwrap();
    let write = |writer: u32| {
        let mut connection = server.redis();
        for round in 0..1_000 {
            let item = format!("{writer}:{round}");
            let next = format!("next{writer}");
            // The keys come in opposite orders, which would deadlock without a fixed lock order.
            let keys = if writer == 0 { ["left", "right"] } else { ["right", "left"] };
            let mut pipeline = redis::pipe();
            keys.iter().for_each(|key| _ = pipeline.cmd("BF.ADD").arg(key).arg(&item));
            pipeline.atomic().exec(&mut connection).unwrap();
            redis::pipe()
                .cmd("BF.ADD")
                .arg(&next)
                .arg("member")
                .rename(next.as_str(), "live")
                .exec(&mut connection)
                .unwrap();
        }
    };
    std::thread::scope(|scope| {
        let writers = [0, 1].map(|writer| scope.spawn(move || write(writer)));
        let mut connection = server.redis();
        let mut transaction = redis::pipe();
        transaction
            .atomic()
            .cmd("BF.CARD")
            .arg("left")
            .cmd("BF.CARD")
            .arg("right")
            .cmd("BF.EXISTS")
            .arg("live")
            .arg("member");
        while !writers.iter().all(|writer| writer.is_finished()) {
            let (left, right, member): (u32, u32, bool) =
                transaction.query(&mut connection).unwrap();
            assert_eq!((left, member), (right, true));
        }
        assert_eq!(transaction.query(&mut connection), Ok((2_000, 2_000, true)));
    });
}

#[test]
fn two_busy_connections_part_and_keep_working() {
    let server = Server::start(&["--io-threads", "4"]);
    let mut observer = server.redis();
    let mut clients = [(); 8].map(|()| server.connect());
    let ids = clients.each_mut().map(|client| client.ask("CLIENT ID")[1..].to_string());
    let mut thread_of = |index: usize| {
        let line: String =
            cmd("CLIENT").arg(&["LIST", "ID", &ids[index]]).query(&mut observer).unwrap();
        line.split("io-thread=").nth(1).map(|rest| rest[..1].to_string())
    };
    let other = (1..8).find(|&index| thread_of(index) == thread_of(0)).unwrap();
    let have_parted = AtomicBool::new(false);
    std::thread::scope(|scope| {
        for (key, client) in
            ["a", "b"].into_iter().zip(clients.get_disjoint_mut([0, other]).unwrap())
        {
            let work = format!("EVAL 'for n = 1, 50000 do end return 1' 1 {key}");
            let have_parted = &have_parted;
            scope.spawn(move || {
                let start = std::time::Instant::now();
                // The limit lets the scope end if the wait below fails.
                while !have_parted.load(Relaxed) && start.elapsed().as_secs() < 60 {
                    assert_eq!(client.ask(&work), ":1");
                }
            });
        }
        wait_until(|| thread_of(0) != thread_of(other));
        have_parted.store(true, Relaxed);
    });
    // A moved connection is still woken by its socket, and by the server.
    for index in [0, other] {
        assert_eq!(clients[index].ask("PING"), "+PONG");
        assert_eq!(server.connect().ask(&format!("CLIENT KILL ID {}", ids[index])), ":1");
        assert_eq!(clients[index].rest(), b"");
    }
}
