//! Batching must not change what adds and checks reply or store.

use proptest::prelude::*;

use super::*;
use crate::keyspace::{LockMode, ShardGuard, WriteEffects};
use crate::testing::seeded;

fn any_command() -> impl Strategy<Value = String> {
    let names = vec!["BF.ADD", "bf.add", "BF.ADD", "BF.EXISTS", "BF.MADD", "BF.MEXISTS", "BF.CARD"];
    let items = prop_oneof![4 => prop::collection::vec(0..60_u8, 1), 1 => prop::collection::vec(0..60_u8, 0..6)];
    (prop::sample::select(names), prop_oneof![9 => Just("f"), 1 => Just("g")], items).prop_map(
        |(name, key, items)| {
            items.iter().fold(format!("{name} {key}"), |command, item| format!("{command} {item}"))
        },
    )
}

/// Runs of one command on changing keys, between commands that make all kinds of filter.
fn any_scattered_commands() -> impl Strategy<Value = Vec<String>> {
    let run = (prop::sample::select(vec!["BF.ADD", "BF.EXISTS"]), 1..150_usize).prop_flat_map(
        |(name, length)| {
            let command =
                (0..8_u8, 0..30_u8).prop_map(move |(key, item)| format!("{name} k{key} {item}"));
            prop::collection::vec(command, length)
        },
    );
    let other = prop::sample::select(vec![
        "BF.RESERVE k0 0.01 5 WINDOW 100",
        "BF.RESERVE k1 0.01 5 NONSCALING",
        "BF.RESERVE k2 0.01 5000",
        "CONFIG SET bf-layout redisbloom",
        "CONFIG SET bf-strict yes",
        "CONFIG SET maxmemory 1500",
        "DEL k0 k1 k2 k3",
        "BF.ADD k4",
    ]);
    let part = prop_oneof![run, other.prop_map(|command| vec![command.into()])];
    prop::collection::vec(part, 1..10).prop_map(|parts| parts.concat())
}

#[test]
fn large_batches_in_the_redisbloom_layout_answer_as_single_items_do() {
    let mut random = fastrand::Rng::with_seed(1);
    for reserve in ["0.25 700", "0.01 40 EXPANSION 1", "1e-30 2000 NONSCALING", "0.01 2000000"] {
        let [singly, batched] = [(); 2].map(|()| TestServer::new(REDISBLOOM));
        let mut client = singly.connect();
        client.run(&format!("BF.RESERVE f {reserve}"));
        batched.run(&format!("BF.RESERVE f {reserve}"));
        for [single, batch] in [["BF.ADD", "BF.MADD"], ["BF.EXISTS", "BF.MEXISTS"]] {
            let items = Vec::from_iter((0..2_500).map(|_| random.u16(..3_000).to_string()));
            let replies = items.iter().map(|item| client.run(&format!("{single} f {item}")));
            let replies = Vec::from_iter(replies).join(" ");
            assert_eq!(
                batched.run(&format!("{batch} f {}", items.join(" "))),
                format!("*2500 {replies}")
            );
        }
        assert_eq!(batched.restarted(&[]).contents(), singly.contents());
    }
}

#[test]
fn a_scattered_pipeline_waits_only_from_the_key_that_is_busy() {
    let server = TestServer::new(&[]);
    let keyspace = &server.state.store.keyspace;
    let shard_of = |key: &str| keyspace.shard_of(key.as_bytes());
    let keys = (0..).map(|number| format!("k{number}"));
    let adds = keys.filter(|key| shard_of(key) != shard_of("busy")).take(20);
    let adds = String::from_iter(adds.map(|key| format!("BF.ADD {key} a;")));
    let mut effects = WriteEffects::default();
    let mut guard = ShardGuard::lock(keyspace, shard_of("busy"), LockMode::Write, &mut effects);
    guard.hold_long();
    let mut client = server.connect();
    assert_eq!(client.run(&format!("{adds} BF.ADD busy a")), [":1"; 20].join(" "));
    drop(guard);
    assert_eq!(client.await_replies(), ":1");
}

proptest! {
    #![proptest_config(seeded(96))]

    #[test]
    fn a_scattered_pipeline_answers_and_counts_as_its_commands_do_singly(
        commands in any_scattered_commands(),
    ) {
        let [singly, pipelined] = [(); 2].map(|()| TestServer::new(&["--bf-initial-size", "5"]));
        let replies: Vec<_> = commands.iter().map(|command| singly.run(command)).collect();
        prop_assert_eq!(pipelined.run(&commands.join(";")), replies.join(" "));
        prop_assert_eq!(pipelined.restarted(&[]).contents(), singly.contents());
        for field in ["keyspace_hits", "keyspace_misses", "total_commands_processed", "used_memory"] {
            prop_assert_eq!(info_field(&pipelined, field), info_field(&singly, field), "{}", field);
        }
        let stats = String::from_iter((0..8).map(|key| format!("BF.STATS k{key};")));
        prop_assert_eq!(pipelined.run(&stats), singly.run(&stats));
    }

    /// The flags make the filter grow, fill up or run out of memory in the middle of a batch.
    #[test]
    fn a_pipeline_answers_as_its_commands_do_singly(
        flags in prop::sample::select(vec![["--bf-expansion-factor", "2"], ["--bf-expansion-factor", "0"], ["--maxmemory", "500"], ["--maxmemory", "290"]]),
        layout in prop::sample::select(vec!["native", "native", "redisbloom"]),
        overcommit in prop::sample::select(vec!["no", "yes"]),
        commands in prop::collection::vec(any_command(), 1..120),
    ) {
        let start = || TestServer::new(&[flags[0], flags[1], "--bf-initial-size", "5", "--bf-overcommit", overcommit, "--bf-layout", layout]);
        let singly = start();
        let pipelined = start();
        let queued = start();
        let replies: Vec<_> = commands.iter().map(|command| singly.run(command)).collect();
        prop_assert_eq!(pipelined.run(&commands.join(";")), replies.join(" "));
        prop_assert_eq!(pipelined.contents(), singly.contents());

        let well_formed = commands.iter().zip(&replies).filter(|(_, reply)| !reply.contains("wrong number"));
        let (commands, replies): (Vec<_>, Vec<_>) = well_formed.map(|(command, reply)| (command.as_str(), reply.as_str())).unzip();
        let expected = format!("+OK {}*{} {}", "+QUEUED ".repeat(replies.len()), replies.len(), replies.join(" "));
        prop_assert_eq!(queued.run(&format!("MULTI;{};EXEC", commands.join(";"))), expected.trim_end());
        prop_assert_eq!(queued.contents(), singly.contents());
    }
}
