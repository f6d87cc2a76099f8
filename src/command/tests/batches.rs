//! Batching must not change what adds and checks reply or store.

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

    /// The flags make the filter grow, fill up or run out of memory in the middle of a batch.
    #[test]
    fn a_pipeline_answers_as_its_commands_do_singly(
        flags in prop::sample::select(vec![["--bf-expansion-factor", "2"], ["--bf-expansion-factor", "0"], ["--maxmemory", "500"], ["--maxmemory", "290"]]),
        overcommit in prop::sample::select(vec!["no", "yes"]),
        commands in prop::collection::vec(any_command(), 1..120),
    ) {
        let start = || TestServer::new(&[flags[0], flags[1], "--bf-initial-size", "5", "--bf-overcommit", overcommit]);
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
