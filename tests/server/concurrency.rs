//! Clients that race, on several threads.

use std::sync::Barrier;

use redis::cmd;

use crate::support::Server;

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
