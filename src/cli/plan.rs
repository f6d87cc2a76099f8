//! `mayhold plan`: computes a filter's memory without a server.

use std::io::Write;

use indicatif::{DecimalBytes, HumanCount};

use super::Result;
use crate::config::default_config;
use crate::filter::bloom::{FilterRequest, FilterSpec, Window};
use crate::filter::cuckoo::{CuckooSpec, Tuning};
use crate::filter::{self, MAX_EXPANSION, Options};
use crate::keyspace::KEY_OVERHEAD;

pub const DEFAULT_ERROR_RATE: f64 = 0.01;
/// How many sub-filters the table shows.
const ROWS: usize = 8;

/// Print the memory that a filter needs, as reserved and as it grows
#[derive(clap::Args)]
pub struct Plan {
    /// How many items it takes before it grows, such as 5000 or 10M
    #[arg(long, value_name = "N", value_parser = parse_capacity)]
    capacity: u64,
    /// The share of non-members that it may claim [default: 0.01]
    #[arg(long, value_name = "P", value_parser = parse_error_rate)]
    error_rate: Option<f64>,
    /// The factor between the capacities of its sub-filters; 0 is non-scaling [default: 2, or 1 for a
    /// cuckoo filter in the redisbloom layout]
    #[arg(long, value_parser = clap::value_parser!(u32).range(..=i64::from(MAX_EXPANSION)))]
    expansion: Option<u32>,
    #[arg(long, default_value = "native", value_parser = ["native", "redisbloom"])]
    layout: String,
    /// Plan a filter with a time window, through which N distinct items pass in each window
    #[arg(long, conflicts_with_all = ["layout", "expansion"])]
    window: bool,
    /// Plan a cuckoo filter, from which items can be removed
    #[arg(long, conflicts_with = "window")]
    cuckoo: bool,
}

/// A filter's totals after some growth.
struct Stage {
    items: u64,
    bytes: u64,
    charged: u64,
}

/// Parses a number of items. Digits may be grouped, as in 1_000_000 or 1,000,000, and k, M and G
/// stand for thousands, millions and billions, as in 2.5M.
pub fn parse_capacity(text: &str) -> std::result::Result<u64, String> {
    let units = [(['k', 'K'], 3), (['m', 'M'], 6), (['g', 'G'], 9)];
    let scaled = units.iter().find_map(|&(unit, zeros)| Some((text.strip_suffix(unit)?, zeros)));
    let digits = match scaled {
        // Commas are not dropped here, since 1,5M does not mean 15M.
        Some((number, zeros)) => {
            let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
            (fraction.len() <= zeros).then(|| format!("{whole}{fraction:0<zeros$}"))
        }
        None => Some(text.replace(['_', ','], "")),
    };
    let number = digits.and_then(|digits| digits.parse::<i64>().ok()).filter(|&number| number > 0);
    number
        .map(i64::unsigned_abs)
        .ok_or("expected a whole number above 0, such as 5000 or 10M".into())
}

pub fn parse_error_rate(text: &str) -> std::result::Result<f64, String> {
    let rate = text.parse().ok().filter(|rate| 0.0 < *rate && *rate < 1.0);
    rate.ok_or("expected a number between 0 and 1, such as 0.01 for 1%".into())
}

impl Plan {
    pub fn run(self) -> Result {
        let out = &mut std::io::stdout().lock();
        if self.cuckoo { self.plan_cuckoo(out) } else { self.plan_bloom(out) }
    }

    fn options(&self) -> Options {
        Options::new(self.error_rate.unwrap_or(DEFAULT_ERROR_RATE), self.capacity)
            .expansion(self.expansion.unwrap_or(2))
    }

    fn plan_bloom(&self, out: &mut impl Write) -> Result {
        let request = FilterRequest {
            options: self.options(),
            non_scaling: false,
            as_redisbloom: self.layout == "redisbloom",
            window: self.window.then_some(Window { seconds: 1, renews: true }),
        };
        let spec = request.spec().map_err(explain)?;
        let rate = spec.error_rate();
        if self.window {
            let items = HumanCount(self.capacity);
            let steady = format_bytes(spec.memory());
            writeln!(
                out,
                "A steady flow of {items} items a window at an error rate of {rate:?} takes {steady}."
            )?;
            return print_charge(spec.memory(), out);
        }
        let mut sizes = vec![spec.first_size()];
        self.print_reserved(Some(rate), spec.reported_size(sizes.iter().copied()), out)?;
        print_charge(spec.memory(), out)?;
        print_sparse_charges(spec, out)?;
        if spec.expansion().is_none() {
            return Ok(());
        }
        while sizes.len() < ROWS
            && let Ok(next) = spec.next_size(sizes.len(), sizes[sizes.len() - 1])
        {
            sizes.push(next);
        }
        let stages = (1..=sizes.len()).map(|count| sizes[..count].iter()).map(|sizes| Stage {
            items: sizes.clone().map(|size| size.capacity()).sum(),
            bytes: spec.reported_size(sizes.clone().copied()),
            charged: spec.overhead() + sizes.map(|size| size.charge()).sum::<u64>(),
        });
        print_growth(stages, out)
    }

    fn plan_cuckoo(&self, out: &mut impl Write) -> Result {
        let config = default_config();
        let tuning =
            Tuning { bucket_size: config.cf_bucket_size, max_iterations: config.cf_max_iterations };
        let spec = if self.layout == "native" {
            CuckooSpec::native(self.options(), tuning).map_err(explain)?
        } else if self.error_rate.is_some() {
            return Err(
                "a cuckoo filter in the redisbloom layout has no error rate to choose".into()
            );
        } else {
            let expansion =
                self.expansion.map_or(config.cf_expansion_factor, |factor| factor as u16);
            CuckooSpec::classic(self.capacity, expansion, tuning)
                .ok_or("the redisbloom layout takes a capacity from 4 to 1073741824")?
        };
        let tables = Vec::from_iter(spec.tables().take(ROWS));
        self.print_reserved(spec.error_rate(), spec.reported_size(&tables[..1]), out)?;
        print_charge(spec.memory(1), out)?;
        if let CuckooSpec::Classic(_) = spec {
            writeln!(
                out,
                "In this layout, a sub-filter counts as full well before all its slots are taken."
            )?;
        }
        if spec.expansion() == 0 {
            return Ok(());
        }
        let stages = (1..=tables.len()).map(|count| Stage {
            items: tables[..count].iter().map(|table| table.capacity).sum(),
            bytes: spec.reported_size(&tables[..count]),
            charged: spec.memory(count),
        });
        print_growth(stages, out)
    }

    fn print_reserved(&self, rate: Option<f64>, bytes: u64, out: &mut impl Write) -> Result {
        let items = HumanCount(self.capacity);
        let at_rate = rate.map(|rate| format!(" at an error rate of {rate:?}")).unwrap_or_default();
        let bits = bytes as f64 * 8.0 / self.capacity as f64;
        let bytes = format_bytes(bytes);
        Ok(writeln!(out, "As reserved, {items} items{at_rate} take {bytes}: {bits:.1} bits each.")?)
    }
}

fn explain(error: filter::Error) -> String {
    match error {
        filter::Error::OutOfMemory => {
            "that is more than a sub-filter can hold, which is 4 TiB".into()
        }
        error => error.to_string(),
    }
}

fn print_growth(stages: impl Iterator<Item = Stage>, out: &mut impl Write) -> Result {
    writeln!(
        out,
        "\nAs it grows:\n{:>11}  {:>25}  {:<36}  Charged",
        "Sub-filters", "Items, up to", "Memory"
    )?;
    for (count, stage) in (1..).zip(stages) {
        let items = HumanCount(stage.items).to_string();
        let [bytes, charged] = [stage.bytes, KEY_OVERHEAD + stage.charged].map(format_bytes);
        writeln!(out, "{count:>11}  {items:>25}  {bytes:<36}  {charged}")?;
    }
    Ok(())
}

/// Prints what counts against `maxmemory`. That is more than `BF.INFO` reports, by the key and the
/// allocator's rounding.
fn print_charge(memory: u64, out: &mut impl Write) -> Result {
    let charged = format_bytes(KEY_OVERHEAD + memory);
    Ok(writeln!(out, "With a short key, it is charged {charged} against maxmemory.")?)
}

fn print_sparse_charges(spec: FilterSpec, out: &mut impl Write) -> Result {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_capacity_may_have_a_unit() {
        for (text, items) in [
            ("1,000", 1_000),
            ("5k", 5_000),
            ("10M", 10_000_000),
            ("2.5m", 2_500_000),
            ("0.001K", 1),
            ("3G", 3_000_000_000),
        ] {
            assert_eq!(parse_capacity(text), Ok(items), "{text}");
        }
        for text in ["M", "0M", "-1k", "1,5M", "1.5", "1.0005k", "1.2.3M", "10MB", "99999999999G"] {
            assert!(parse_capacity(text).is_err(), "{text}");
        }
    }
}
