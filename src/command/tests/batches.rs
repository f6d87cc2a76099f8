use proptest::prelude::*;

use super::*;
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

proptest! {
    #![proptest_config(seeded(96))]

    /// The filter grows, is full, or runs out of memory in the middle of a batch.
    #[test]
    fn a_pipeline_answers_as_its_commands_do_singly(
        flags in prop::sample::select(vec![["--bf-expansion-factor", "2"], ["--bf-expansion-factor", "0"], ["--maxmemory", "500"]]),
        commands in prop::collection::vec(any_command(), 1..120),
    ) {
        let start = || TestServer::new(&[flags[0], flags[1], "--bf-initial-size", "5"]);
        let (singly, pipelined, queued) = (start(), start(), start());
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

#[test]
fn filters_describe_themselves() {
    converse(
        &TestServer::new(&[]),
        &[
            ("BF.RESERVE f 0.0001 2 EXPANSION 3; BF.MADD f a b c", "+OK *3 :1 :1 :1"),
            (
                "BF.INFO f",
                "*10 +Capacity :8 +Size :256 +Number of filters :2 +Number of items inserted :3 +Expansion rate :3",
            ),
            (
                "BF.DEBUG f",
                "*3 $6 size:3 $76 bytes:64 bits:512 hashes:4 hashwidth:128 capacity:2 size:2 ratio:6.07927e-05 \
                 $76 bytes:64 bits:512 hashes:4 hashwidth:128 capacity:6 size:1 ratio:1.51982e-05",
            ),
            (
                "BF.RESERVE g 0.9 1 NONSCALING; BF.DEBUG g",
                "+OK *2 $6 size:0 $69 bytes:64 bits:512 hashes:4 hashwidth:128 capacity:1 size:0 ratio:0.25",
            ),
        ],
    );
}

#[test]
fn options_are_whole_words_after_the_key() {
    converse(
        &TestServer::new(&[]),
        &[
            ("BF.RESERVE expansion 0.01 10; BF.INFO expansion EXPANSION", "+OK *1 :2"),
            ("BF.RESERVE f 0.01 10 EXPANSON 4", "-ERR unknown option 'EXPANSON'"),
            ("BF.INSERT f CAP 10 ITEMS a", "-Unknown argument received"),
            ("BF.RESERVE f 0.01 0", "-ERR capacity must be in the range [1, 9223372036854775807]"),
            ("BF.RESERVE f 0.01 -1", "-ERR capacity must be in the range [1, 9223372036854775807]"),
            ("BF.RESERVE f 1e-320 10", "-ERR error rate must be at least 1e-20 and less than 1"),
            (
                "BF.INSERT f ERROR 1e-21 ITEMS a",
                "-ERR error rate must be at least 1e-20 and less than 1",
            ),
            ("EXISTS f", ":0"),
        ],
    );
}

#[test]
fn the_defaults_of_new_filters_can_be_changed() {
    let server = TestServer::new(&[]);
    server.run("BF.ADD old x; CONFIG SET bf-error-rate 0.5 bf-initial-size 7 bf-expansion-factor 3 bf-hash-seed 9; BF.ADD new x");
    let described = |key: &str| server.contents()[&(0, key.into())].clone();
    let has_all = |key, parts: [&str; 2]| parts.iter().all(|part| described(key).contains(part));
    assert!(has_all("old", ["error_rate: 0.01, expansion: 2, seed: 0,", "capacity: 100,"]));
    assert!(has_all("new", ["error_rate: 0.25, expansion: 3, seed: 9,", "capacity: 7,"]));
    assert_eq!(server.run("BF.EXISTS old x; BF.EXISTS new x"), ":1 :1");
}

#[test]
fn a_filter_at_the_limit_of_sub_filters_says_so() {
    let server = TestServer::new(&[]);
    let items: String = (0..4_096).map(|item| format!(" {item}")).collect();
    assert!(
        !server
            .run(&format!("BF.INSERT f CAPACITY 1 ERROR 1e-9 EXPANSION 1 ITEMS{items}"))
            .contains('-')
    );
    let refusal =
        "-ERR problem inserting into filter: the filter has reached the limit of 4096 sub-filters";
    assert_eq!(server.run("BF.MADD f new 7 newer"), format!("*3 {refusal} :0 {refusal}"));
}
