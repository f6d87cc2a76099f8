//! RedisBloom's dump formats, checked against bytes that Redis 8.8 wrote.

use super::*;

const HEADER: &str = "0200000000000000 01000000 05000000 02000000 1000000000000000 8000000000000000 0200000000000000 \
                      7b14ae47e17a743f e9862fb2350e2640 08000000 0a00000000000000 00";
const BITS: &str = "40444004004040404000044044400040";
const VALUE: &str = "07 813016e5a289bef804 0202 0201 0205 0202 020a 047b14ae47e17a743f 0208 04e9862fb2350e2640 \
                     024080 0200 0510 40444004004040404000044044400040 0202 00";
const FOOTER: &str = "0e00 3eef8a4ac2fb69d5";
/// RDB version 9 and a zero checksum, which Redis accepts without checking.
const UNCHECKED_FOOTER: &str = "0900 0000000000000000";
/// What RedisBloom 2.0.3 wrote after `BF.MADD b 1 2 3`.
const PAYLOAD_OF_2_0: &str = "\
    07813016e5a289bef80302030201020402406a047b14ae47e17a843f02070488168ac58c2b23400200020a05c3 \
    404440800300000100a000011020a008e0011201000420032000c02320210080200ec0170004800d0210004020 \
    038000010402600700022012e003000008e0030c800040530100000203000a00b4c2d91d78285245";
const HEADER_OF_2_0: &str = "0300000000000000 01000000 04000000 8000000000000000 0000000000000000 0300000000000000 \
                             7b14ae47e17a843f 88168ac58c2b2340 07000000 6a000000 0a";

fn bytes(hex: &str) -> Vec<u8> {
    let digits = hex.replace(' ', "");
    (0..digits.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap())
        .collect()
}

#[test]
fn a_new_filter_has_the_bytes_of_redis() {
    let server = TestServer::new(REDISBLOOM);
    server.run("BF.RESERVE k 0.01 10; BF.MADD k x y");
    assert_eq!(scan(&server, "k"), [(1, bytes(HEADER)), (17, bytes(BITS))]);
    assert_eq!(
        dump(&server, "k").split_last_chunk::<8>().unwrap().0,
        bytes(&format!("{VALUE} 0900"))
    );
    restore(&server, "restored", &bytes(&format!("{VALUE} {FOOTER}"))).unwrap();
    assert_eq!(state(&server, "restored"), state(&server, "k"));
}

#[test]
fn chunks_may_have_any_size_and_get_the_errors_of_redis() {
    let server = TestServer::new(&[]);
    let bits = bytes(BITS);
    assert_eq!(load(&server, "k", &(17, bits.clone())).unwrap_err(), "ERR not found");
    load(&server, "k", &(1, bytes(HEADER))).unwrap();
    for (chunk, error) in [
        ((1, bytes(HEADER)), "ERR received bad data"),
        ((0, Vec::new()), "ERR received bad data"),
        ((18, vec![0]), "ERR invalid offset - no link found"),
        ((18, vec![0; 2]), "ERR invalid chunk - Too big for current filter"),
    ] {
        assert_eq!(load(&server, "k", &chunk).unwrap_err(), error);
    }
    for (range, missing) in [(12..16, 12), (0..3, 9), (5..7, 7), (2..6, 5), (7..12, 0)] {
        load(&server, "k", &(range.end as i64 + 1, bits[range].to_vec())).unwrap();
        assert_eq!(stat::<u64>(&server, "k", "missing_bytes"), missing);
    }
    assert_eq!(server.run("BF.MEXISTS k x y z; BF.INFO k SIZE"), "*3 :1 :1 :0 *1 :112");
}

#[test]
fn each_field_of_a_header_is_checked() {
    let server = TestServer::new(&[]);
    for (right, wrong) in [
        ("0200000000000000 01", "0300000000000000 01"),
        ("01000000 05", "00000000 05"),
        ("01000000 05", "ffffffff 05"),
        ("05000000", "10000000"),
        ("8000000000000000", "8800000000000000"),
        ("7b14ae47e17a743f", "000000000000f03f"),
        ("7b14ae47e17a743f", "000000000000f87f"),
        ("08000000", "09000000"),
        ("0a00000000000000 00", "0a00000000000000 08"),
        ("0a00000000000000 00", "0a00000000000000 0000"),
    ] {
        let header = bytes(&HEADER.replace(right, wrong));
        assert_eq!(
            load(&server, "k", &(1, header)).unwrap_err(),
            "ERR received bad data",
            "{wrong}"
        );
    }
}

#[test]
fn a_payload_may_be_compressed_and_must_be_intact() {
    let server = TestServer::new(&[]);
    let restore_with = |from: &str, to: &str| {
        let value = VALUE.replace(from, to);
        restore(&server, "k", &bytes(&format!("{value} {UNCHECKED_FOOTER}")))
    };
    let plain = format!("0510 {BITS}");
    // LZF data: one literal byte, and a back reference that should repeat it 15 times. These repeat
    // it 14 times, repeat it 16 times, and declare a wrong length.
    for packed in ["05c30510 00ff e00500", "05c30510 00ff e00700", "05c30580ffffffff 00ff e00600"] {
        assert_eq!(restore_with(&plain, packed).unwrap_err(), "ERR Bad data format");
    }
    assert_eq!(restore_with("f804", "f805").unwrap_err(), "ERR Bad data format");
    for footer in ["0f00 0000000000000000", "0e00 3eef8a4ac2fb69d4"] {
        let error = restore(&server, "k", &bytes(&format!("{VALUE} {footer}"))).unwrap_err();
        assert_eq!(error, "ERR DUMP payload version or checksum are wrong");
    }
    restore_with(&plain, "05c30510 00ff e00600").unwrap();
    assert_eq!(scan(&server, "k")[1], (17, vec![0xff; 16]));
}

#[test]
fn old_filters_with_32_bit_hashes_probe_where_redis_does() {
    let server = TestServer::new(&[]);
    load(&server, "k", &(1, bytes(&HEADER.replace("05000000", "01000000")))).unwrap();
    load(&server, "k", &(17, vec![0; 16])).unwrap();
    server.run("BF.ADD k foo");
    let first = 0x23a2_56d0_u64;
    let second = 0x9fbc_0655_u64;
    let mut expected = vec![0; 16];
    for position in (0..8).map(|probe| (first + probe * second) % 128) {
        expected[position as usize / 8] |= 1 << (position % 8);
    }
    assert_eq!(scan(&server, "k")[1].1, expected);
}

#[test]
fn a_payload_is_judged_by_its_value_and_checksum_whatever_its_rdb_version() {
    let server = TestServer::new(&[]);
    // Redis 8.10 and Valkey 9, and a key to which a module has attached data.
    for (value, version) in [
        (VALUE.into(), "0f00"),
        (VALUE.into(), "5000"),
        (format!("f301 01020304 020700 {VALUE}"), "0e00"),
    ] {
        let mut payload = bytes(&format!("{value} {version}"));
        let checksum = crc_fast::checksum(crc_fast::CrcAlgorithm::Crc64Redis, &payload);
        payload.extend(checksum.to_le_bytes());
        restore(&server, "k", &payload).unwrap();
        assert_eq!(server.run("BF.MEXISTS k x y z; DEL k"), "*3 :1 :1 :0 :1");
    }
}

#[test]
fn a_filter_that_cannot_be_converted_is_refused_with_the_cause() {
    let server = TestServer::new(&[]);
    let too_old = "ERR the filter is from a RedisBloom before 2.2; rebuild it from its items";
    let odd_bits = VALUE.replace("f804 0202 0201 0205 0202", "f803 0202 0201 0205");
    for (value, error) in [
        (odd_bits.replace("024080", "02407d"), too_old),
        ("07 813016e5a289821403 0201 0202 0200 050400000000 00".into(), too_old),
        ("07 816e5a2899f96dac01 0201 00".into(), "ERR the filter is valkey-bloom's"),
    ] {
        let refusal = restore(&server, "k", &bytes(&format!("{value} {UNCHECKED_FOOTER}")));
        assert!(refusal.as_ref().unwrap_err().starts_with(error), "{refusal:?}");
    }
    let old_header = redis::cmd("CF.LOADCHUNK").arg("k").arg(1).arg(&[1_u8; 32][..]).take();
    assert_eq!(server.call::<()>(&mut old_header.clone()).unwrap_err(), too_old);
}

#[test]
fn a_bloom_filter_of_redisbloom_2_0_keeps_its_members() {
    let server = TestServer::new(&[]);
    restore(&server, "restored", &bytes(PAYLOAD_OF_2_0)).unwrap();
    assert_eq!(server.run("BF.MEXISTS restored 1 2 3 4"), "*4 :1 :1 :1 :0");
    load(&server, "loaded", &(1, bytes(HEADER_OF_2_0))).unwrap();
    load(&server, "loaded", &scan(&server, "restored")[1]).unwrap();
    assert_eq!(state(&server, "loaded"), state(&server, "restored"));
}
