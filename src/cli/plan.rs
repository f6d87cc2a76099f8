//! `mayhold plan`: computes a filter's memory without a server.

use std::io::Write;

use indicatif::{DecimalBytes, HumanCount};

use super::Result;
use crate::filter::bloom::{FilterRequest, FilterSpec, Window};
use crate::filter::{self, MAX_EXPANSION, Options};
use crate::keyspace::KEY_OVERHEAD;

/// How many sub-filters the table shows.
const ROWS: usize = 8;

/// Print the memory that a filter needs, as reserved and as it grows
#[derive(clap::Args)]
pub struct Plan {
    /// How many items it takes before it grows
    #[arg(long, value_name = "N", value_parser = parse_capacity)]
    capacity: u64,
    /// The share of non-members that it may claim
    #[arg(long, value_name = "P", default_value = "0.01", value_parser = parse_error_rate)]
    error_rate: f64,
    /// The factor between the capacities of its sub-filters; 0 is non-scaling
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u32).range(..=i64::from(MAX_EXPANSION)))]
    expansion: u32,
    #[arg(long, default_value = "native", value_parser = ["native", "redisbloom"])]
    layout: String,
    /// Plan a filter with a time window, through which N distinct items pass in each window
    #[arg(long, conflicts_with_all = ["layout", "expansion"])]
    window: bool,
}

/// Parses a capacity. Digits may be grouped, as in 1_000_000 or 1,000,000.
pub fn parse_capacity(text: &str) -> std::result::Result<u64, String> {
    let number = text.replace(['_', ','], "").parse::<i64>().ok().filter(|&number| number > 0);
    number.map(i64::unsigned_abs).ok_or("expected a whole number above 0".into())
}

pub fn parse_error_rate(text: &str) -> std::result::Result<f64, String> {
    let rate = text.parse().ok().filter(|rate| 0.0 < *rate && *rate < 1.0);
    rate.ok_or("expected a number between 0 and 1, such as 0.01 for 1%".into())
}

impl Plan {
    pub fn run(self) -> Result {
        let request = FilterRequest {
            options: Options::new(self.error_rate, self.capacity).expansion(self.expansion),
            non_scaling: false,
            as_redisbloom: self.layout == "redisbloom",
            window: self.window.then_some(Window { seconds: 1, renews: true }),
        };
        let spec = request.spec().map_err(|error| match error {
            filter::Error::OutOfMemory => {
                "that is more than a sub-filter can hold, which is 4 TiB".into()
            }
            error => error.to_string(),
        })?;
        let mut out = std::io::stdout().lock();
        let items = HumanCount(self.capacity);
        let rate = spec.error_rate();
        if self.window {
            let steady = format_bytes(spec.memory());
            writeln!(
                out,
                "A steady flow of {items} items a window at an error rate of {rate:?} takes {steady}."
            )?;
            return print_charge(spec, &mut out);
        }
        let mut sizes = vec![spec.first_size()];
        let reserved = spec.reported_size(sizes.iter().copied());
        let bits = reserved as f64 * 8.0 / self.capacity as f64;
        writeln!(
            out,
            "As reserved, {items} items at an error rate of {rate:?} take {}: {bits:.1} bits each.",
            format_bytes(reserved)
        )?;
        print_charge(spec, &mut out)?;
        if spec.expansion().is_none() {
            return Ok(());
        }
        writeln!(
            out,
            "\nAs it grows:\n{:>11}  {:>25}  {:<36}  Charged",
            "Sub-filters", "Items, up to", "Memory"
        )?;
        for count in 1..=ROWS {
            let items = sizes.iter().map(|size| size.capacity()).sum();
            let bytes = format_bytes(spec.reported_size(sizes.iter().copied()));
            let charges = sizes.iter().map(|size| size.charge());
            let charged = format_bytes(KEY_OVERHEAD + spec.overhead() + charges.sum::<u64>());
            writeln!(
                out,
                "{count:>11}  {:>25}  {bytes:<36}  {charged}",
                HumanCount(items).to_string()
            )?;
            let Ok(next) = spec.next_size(count, sizes[count - 1]) else { break };
            sizes.push(next);
        }
        Ok(())
    }
}

/// Prints what counts against `maxmemory`. That is more than `BF.INFO` reports, by the key and the
/// allocator's rounding.
fn print_charge(spec: FilterSpec, out: &mut impl Write) -> Result {
    let charged = format_bytes(KEY_OVERHEAD + spec.memory());
    writeln!(out, "With a short key, it is charged {charged} against maxmemory.")?;
    if spec.starts_sparse() {
        writeln!(out, "\nWith bf-overcommit yes, while it is nearly empty:")?;
        writeln!(out, "{:>12}  Charged", "Items, up to")?;
        for (items, bytes) in std::iter::once((0, 0)).chain(spec.sparse_charges()) {
            let items = HumanCount(items).to_string();
            writeln!(out, "{items:>12}  {}", format_bytes(KEY_OVERHEAD + bytes))?;
        }
    }
    Ok(())
}

fn format_bytes(bytes: u64) -> String {
    format!("{} ({bytes} bytes)", DecimalBytes(bytes))
}
