use super::*;

/// Counts what is charged, up to a limit.
struct Counted {
    used: u64,
    limit: u64,
}

impl MemoryAccount for Counted {
    fn try_charge(&mut self, bytes: u64) -> bool {
        let fits = self.used + bytes <= self.limit;
        self.used += if fits { bytes } else { 0 };
        fits
    }

    fn release(&mut self, bytes: u64) {
        self.used -= bytes;
    }
}

fn bytes_of(string: &StringValue) -> Vec<u8> {
    let mut all = Vec::new();
    string.visit_bytes(0..usize::MAX, |bytes| all.extend_from_slice(bytes));
    all
}

fn write_to_model(model: &mut Vec<u8>, offset: usize, bytes: &[u8]) {
    model.resize(model.len().max(offset + bytes.len()), 0);
    model[offset..][..bytes.len()].copy_from_slice(bytes);
}

#[test]
fn a_string_is_a_vector_of_bytes_and_is_charged_exactly() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut string, mut model) = (StringValue::default(), Vec::new());
        let account = &mut Counted { used: 0, limit: random.u64(8_000..120_000) };
        for step in 0..60 {
            let offset = random.usize(..=(step * step * 40));
            if random.bool() {
                let fill = random.u8(..2) * random.u8(..);
                let bytes = vec![fill; random.usize(..9_000) >> random.u32(..10)];
                if string.write(offset, &bytes, account).is_ok() {
                    write_to_model(&mut model, offset, &bytes);
                }
            } else {
                let (shift, bit) = (random.u8(..8), random.bool());
                let old = model.get(offset).copied().unwrap_or(0);
                if let Ok(was_set) =
                    string.set_bit(offset as u32 * 8 + 7 - shift as u32, bit, account)
                {
                    assert_eq!(was_set, old >> shift & 1 == 1);
                    write_to_model(
                        &mut model,
                        offset,
                        &[old & !(1 << shift) | (bit as u8) << shift],
                    );
                }
            }
            assert_eq!((string.len(), string.memory()), (model.len(), account.used), "{seed}");
        }
        assert!(bytes_of(&string) == model && string.equals(&model), "{seed}");
        assert_eq!(StringValue::of(&model).memory(), StringValue::memory_of(&model));
        let start = random.usize(..model.len() * 8);
        let bits = start..random.usize(start + 1..=model.len() * 8);
        let ones = bits.clone().filter(|offset| model[offset / 8] << (offset % 8) >= 0x80);
        assert_eq!(string.count_ones(bits), ones.count() as u64, "{seed}");
    }
}

#[test]
fn the_last_of_four_billion_bits_costs_a_few_pages_and_one_byte_of_records() {
    let mut string = StringValue::default();
    assert_eq!(string.set_bit(u32::MAX, true, &mut ()), Ok(false));
    assert_eq!((string.len(), string.bit(u32::MAX)), (MAX_STRING_BYTES, true));
    assert!(string.memory() < 3 * SMALL_PAGE_BYTES as u64, "{}", string.memory());
    let mut records = Vec::new();
    string.visit_nonzero(0..string.len(), |record| records.push(format!("{record:?}")));
    assert_eq!(records, ["Write { offset: 536870911, bytes: [1] }"]);
}

#[test]
fn records_beyond_the_limits_are_refused() {
    let end = MAX_STRING_BYTES as u32;
    for record in [
        StringRecord::Extend { length: end + 1 },
        StringRecord::Write { offset: end, bytes: b"x" },
        StringRecord::Write { offset: u32::MAX, bytes: b"x" },
        StringRecord::Replace { bytes: &[1; MAX_SHORT_BYTES + 1] },
    ] {
        assert_eq!(StringValue::default().apply(record, &mut ()), Err(ApplyError::Mismatch));
    }
}
