//! What the unit tests, benchmarks and fuzz targets share. This is not a stable interface.

mod client;
#[cfg(test)]
pub mod cluster;
pub mod fuzz;
pub mod fuzz_import;
pub mod redis_data;
mod server;

pub use client::TestClient;
pub use server::{Contents, TestServer, contents};

use crate::resp::{Buffer, Decoder, Limits, ProtocolError, Requests};

pub const LIMITS: Limits = Limits { max_bulk_len: 512 << 20, authenticated: true };

pub type Request = Vec<Vec<u8>>;

#[cfg(test)]
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(6379);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}

pub fn owned(requests: Requests<'_>) -> impl Iterator<Item = Request> {
    requests.iter().map(|args| args.iter().map(<[u8]>::to_vec).collect())
}

/// Decodes `bytes` as they would arrive in pieces of `step` bytes.
pub fn decode_in_pieces(
    bytes: &[u8],
    step: usize,
    limits: Limits,
) -> (Vec<Request>, Option<ProtocolError>) {
    let mut decoder = Decoder::default();
    let mut input = Buffer::default();
    let mut requests = Vec::new();
    for piece in bytes.chunks(step) {
        input.tail(piece.len()).extend_from_slice(piece);
        loop {
            let outcome = decoder.decode(input.as_mut_slice(), limits);
            requests.extend(owned(decoder.requests(input.as_slice())));
            input.consume(decoder.discard_complete());
            match outcome {
                Ok(true) => {}
                Ok(false) => break,
                Err(error) => return (requests, Some(error)),
            }
        }
    }
    (requests, None)
}

/// Decodes one turn of `input`, without copying anything out.
pub fn count_arguments(input: &mut [u8]) -> usize {
    let mut decoder = Decoder::default();
    assert_eq!(decoder.decode(input, LIMITS), Ok(false));
    decoder.requests(input).iter().map(|args| args.len()).sum()
}
