use proptest::prelude::*;
use redis_protocol::resp2::types::{OwnedFrame, Resp2Frame};

use super::*;
use crate::testing::{LIMITS, Request, decode_in_pieces as decode, owned, seeded};

fn encode_with_redis_protocol(requests: &[Request]) -> Vec<u8> {
    let encode = |request: &Request| {
        let frame =
            OwnedFrame::Array(request.iter().cloned().map(OwnedFrame::BulkString).collect());
        let mut bytes = vec![0; frame.encode_len(false)];
        redis_protocol::resp2::encode::encode(&mut bytes, &frame, false).unwrap();
        bytes
    };
    requests.iter().flat_map(encode).collect()
}

/// Generates requests that often share argument lengths and leading arguments, to exercise the
/// decoder's fast paths.
fn any_requests() -> impl Strategy<Value = Vec<Request>> {
    let argument = || {
        prop_oneof![Just(3), Just(16), 0..12_usize, 90..110_usize].prop_flat_map(|length| {
            prop::collection::vec(prop::sample::select(&b"*$\r\n019a\0\xff"[..]), length)
        })
    };
    let add = ("[fg]", argument())
        .prop_map(|(key, item)| vec![b"BF.ADD".to_vec(), key.into_bytes(), item]);
    let request = prop_oneof![add, prop::collection::vec(argument(), 1..14)];
    // Each further request of a run has the same lengths, and other bytes.
    let run = (request, prop_oneof![Just(1), 1..6_u8]).prop_map(|(request, count)| {
        let vary = |step: u8| {
            Request::from_iter(
                request.iter().map(|bytes| bytes.iter().map(|byte| byte ^ step).collect()),
            )
        };
        Vec::from_iter((0..count).map(vary))
    });
    prop::collection::vec(run, 1..8).prop_map(|runs| runs.concat())
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn decodes_what_the_redis_protocol_crate_encodes(requests in any_requests(), step in 1..300_usize) {
        prop_assert_eq!(decode(&encode_with_redis_protocol(&requests), step, LIMITS), (requests, None));
    }

    #[test]
    fn corrupt_input_decodes_the_same_however_it_is_split(
        requests in any_requests(),
        corruptions in prop::collection::vec((any::<prop::sample::Index>(), prop::sample::select(&b"*$\r\n-09\"' \\"[..])), 1..4),
        step in 1..20_usize,
    ) {
        let mut bytes = encode_with_redis_protocol(&requests);
        for (index, byte) in corruptions {
            *index.get_mut(&mut bytes) = byte;
        }
        prop_assert_eq!(decode(&bytes, step, LIMITS), decode(&bytes, usize::MAX, LIMITS));
    }

    #[test]
    fn quoted_inline_arguments_round_trip(requests in any_requests(), step in 1..50_usize) {
        let quote = |argument: &Vec<u8>| format!("\"{}\" ", argument.escape_ascii());
        let line = |request: &Request| request.iter().map(quote).collect::<String>() + "\r\n";
        let text: String = requests.iter().map(line).collect();
        prop_assert_eq!(decode(text.as_bytes(), step, LIMITS), (requests, None));
    }

    #[test]
    fn a_queue_returns_the_requests_appended_to_it(requests in any_requests(), split in any::<prop::sample::Index>()) {
        let mut bytes = encode_with_redis_protocol(&requests);
        let mut decoder = Decoder::default();
        decoder.decode(&mut bytes, LIMITS).unwrap();
        let decoded = decoder.requests(&bytes);
        let split = split.index(requests.len());
        let mut queue = RequestQueue::default();
        queue.extend(decoded.slice(split..decoded.len()));
        queue.extend(decoded);
        prop_assert_eq!(owned(queue.requests()).collect::<Vec<_>>(), [&requests[split..], &requests].concat());
    }
}

/// A decoder that parsed the request from its start at each new byte would take hours here.
#[test]
fn a_huge_request_can_arrive_a_byte_at_a_time() {
    let requests = vec![vec![b"x".to_vec(); 300_000], vec![vec![b'y'; 2_000_000]]];
    assert!(decode(&encode_with_redis_protocol(&requests), 1, LIMITS) == (requests, None));
}

#[test]
fn a_changed_byte_in_a_run_of_like_requests_is_seen_wherever_it_is() {
    let request = vec![b"BF.EXISTS".to_vec(), b"key".to_vec(), vec![], vec![b'x'; 100]];
    let bytes = encode_with_redis_protocol(&vec![request; 5]);
    for index in 0..bytes.len() {
        let mut changed = bytes.clone();
        changed[index] ^= 1;
        assert_eq!(decode(&changed, usize::MAX, LIMITS), decode(&changed, 1, LIMITS), "{index}");
    }
}

#[test]
fn declared_lengths_allocate_nothing() {
    let mut decoder = Decoder::default();
    assert_eq!(
        decoder.decode(&mut b"*2147483647\r\n$536870912\r\nab".to_owned(), LIMITS),
        Ok(false)
    );
    assert_eq!(decoder.memory(), 0);
}

#[test]
fn oversized_and_malformed_requests_are_rejected() {
    let unauthenticated = Limits { authenticated: false, ..LIMITS };
    let cases: [(&[u8], Limits, Option<ProtocolError>); 10] = [
        (b"*10\r\n$16384\r\n", unauthenticated, None),
        (b"*11\r\n", unauthenticated, Some(ProtocolError::UnauthenticatedMultibulkLength)),
        (b"*1\r\n$16385\r\n", unauthenticated, Some(ProtocolError::UnauthenticatedBulkLength)),
        (b"*2147483648\r\n", LIMITS, Some(ProtocolError::InvalidMultibulkLength)),
        (b"*1111111111111111111111", LIMITS, Some(ProtocolError::InvalidMultibulkLength)),
        (b"*1\rx", LIMITS, Some(ProtocolError::InvalidMultibulkLength)),
        (b"*1\r\n$01\r\na\r\n", LIMITS, Some(ProtocolError::InvalidBulkLength)),
        (b"*1\r\n$1\r\nab\r\n", LIMITS, Some(ProtocolError::ExpectedCrlf)),
        (&[b'a'; 65_536], LIMITS, None),
        (&[b'a'; 65_537], LIMITS, Some(ProtocolError::InlineTooLong)),
    ];
    for (bytes, limits, error) in cases {
        assert_eq!(decode(bytes, 7, limits), (vec![], error), "{}", bytes.escape_ascii());
    }
}

fn written(protocol: Protocol, write: impl Fn(&mut Replies)) -> String {
    let mut replies = Replies::default();
    replies.protocol = protocol;
    write(&mut replies);
    String::from_utf8(replies.unsent().to_vec()).unwrap()
}

#[test]
fn integers_next_to_every_power_of_ten_are_exact() {
    let near_powers =
        (0..19).flat_map(|exponent| [-1, 0, 1].map(|step| 10_i64.pow(exponent) + step));
    for value in near_powers.flat_map(|value| [value, -value]).chain([i64::MIN, i64::MAX]) {
        assert_eq!(
            written(Protocol::Resp2, |replies| replies.integer(value)),
            format!(":{value}\r\n")
        );
    }
}

#[test]
fn each_protocol_gets_its_own_types() {
    let write = |replies: &mut Replies| {
        replies.map(1);
        replies.verbatim("hi");
        replies.set(3);
        replies.booleans(&[true, false]);
        replies.null();
    };
    assert_eq!(written(Protocol::Resp2, write), "*2\r\n$2\r\nhi\r\n*3\r\n:1\r\n:0\r\n$-1\r\n");
    assert_eq!(written(Protocol::Resp3, write), "%1\r\n=6\r\ntxt:hi\r\n~3\r\n#t\r\n#f\r\n_\r\n");
}

#[test]
fn an_error_is_one_line() {
    assert_eq!(
        written(Protocol::Resp2, |replies| replies.error("ERR a\r\n+OK")),
        "-ERR a  +OK\r\n"
    );
}

#[test]
fn retracting_keeps_the_replies_in_between() {
    let write = |replies: &mut Replies| {
        (1..=5).for_each(|value| replies.integer(value));
        replies.replace_with_errors(&[(4..12, 2), (16..20, 1)], "NO");
    };
    assert_eq!(written(Protocol::Resp2, write), ":1\r\n-NO\r\n-NO\r\n:4\r\n-NO\r\n");
}

#[test]
fn nothing_is_written_past_the_limit() {
    let mut replies = Replies::default();
    replies.set_limiter(Some(std::sync::Arc::new(|growth| growth < 1 << 20)));
    replies.ok();
    replies.bulk(vec![0; 1 << 20]);
    replies.array(1);
    assert!(replies.overflowed());
    assert_eq!(replies.unsent(), b"+OK\r\n");
}
