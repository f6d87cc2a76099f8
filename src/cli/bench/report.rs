//! The results, as Markdown tables that also line up in a terminal.

use super::memory::Footprint;
use super::target::{Dataset, Measurement, Target};
use super::workloads::Workload;

const SERVERS: [&str; 2] = ["A", "B"];

/// Formats `value` with three significant digits and an SI prefix, as in `12.3M`.
pub fn with_si_prefix(value: f64) -> String {
    let (scale, prefix) = [(1e9, "G"), (1e6, "M"), (1e3, "k")]
        .into_iter()
        .find(|(scale, _)| value >= *scale)
        .unwrap_or((1.0, ""));
    format!("{}{prefix}", three_digits(value / scale))
}

fn three_digits(value: f64) -> String {
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
    format!("{value:.decimals$}")
}

fn median(rounds: &[Measurement], metric: fn(&Measurement) -> Option<f64>) -> Option<f64> {
    let mut values: Vec<_> = rounds.iter().filter_map(metric).collect();
    values.sort_by(f64::total_cmp);
    Some(values.get(values.len() / 2)?.midpoint(values[(values.len() - 1) / 2]))
}

/// Formats the report. For each workload, `speeds` holds each server's rounds. For each footprint,
/// `sizes` holds each server's result in bytes.
pub fn tables(
    targets: &[Target],
    speeds: &[(&Workload, Vec<Vec<Measurement>>)],
    sizes: &[(&Footprint, Vec<f64>)],
) -> String {
    let mut text: String = SERVERS
        .iter()
        .zip(targets)
        .map(|(server, target)| {
            let shared = match target.primaries.len() {
                1 => String::new(),
                count => format!(", whose {count} primaries each have a share of every filter"),
            };
            format!("{server}: {} at {}{shared}\n", target.version, target.address)
        })
        .collect();
    let count = |dataset| {
        let each = targets[0].filters(dataset).unwrap_or(targets[0].members(dataset));
        with_si_prefix((each * targets[0].primaries.len() as u64) as f64)
    };
    text += &format!(
        "The large filter holds {} items at 1%, the grown one {}, the cuckoo filter {}; there are {} small ones.\n",
        count(Dataset::Large),
        count(Dataset::Grown),
        count(Dataset::Cuckoo),
        count(Dataset::Small)
    );

    let names = &SERVERS[..targets.len()];
    let headers =
        |header: &str| names.iter().map(|server| format!("{header} {server}")).collect::<Vec<_>>();
    let ratio_header = (names.len() == 2).then(|| "A/B".to_string());
    let ratio = |values: &[f64]| {
        values.get(1).map(|second| format!("{}×", three_digits(values[0] / second)))
    };

    let mut rows = vec![Vec::from_iter(
        ["Workload".into()].into_iter().chain(headers("Items/s")).chain(ratio_header.clone()),
    )];
    rows[0].extend(
        ["CPU ns/item", "p50 µs", "p99 µs", "False positives %"]
            .map(|header| format!("{header} {}", names.join(", "))),
    );
    for (workload, servers) in speeds {
        let rates: Vec<_> = servers
            .iter()
            .filter_map(|rounds| median(rounds, |round| Some(round.items_per_second)))
            .collect();
        let cell = |metric| {
            Vec::from_iter(
                servers
                    .iter()
                    .map(|rounds| median(rounds, metric).map_or("-".into(), three_digits)),
            )
            .join(", ")
        };
        let mut row = vec![workload.description.to_string()];
        row.extend(rates.iter().copied().map(with_si_prefix).chain(ratio(&rates)));
        row.push(cell(|round| round.cpu_ns_per_item));
        row.push(cell(|round| Some(round.p50.as_secs_f64() * 1e6)));
        row.push(cell(|round| Some(round.p99.as_secs_f64() * 1e6)));
        row.push(cell(|round| Some(round.false_positive_rate? * 100.0)));
        rows.push(row);
    }
    text += &table(&rows);

    let mut rows = vec![Vec::from_iter(
        ["Memory".into()].into_iter().chain(headers("Bytes")).chain(ratio_header),
    )];
    for (footprint, bytes) in sizes {
        let cells = bytes.iter().map(|bytes| format!("{bytes:.0}")).chain(ratio(bytes));
        rows.push([footprint.description.into()].into_iter().chain(cells).collect());
    }
    text + &table(&rows)
}

/// Formats a table whose first row is the header. Returns an empty string if there are no other
/// rows.
fn table(rows: &[Vec<String>]) -> String {
    let [headers, body @ ..] = rows else { return String::new() };
    let widths: Vec<_> = (0..headers.len())
        .map(|column| rows.iter().map(|row| row[column].chars().count()).fold(0, usize::max))
        .collect();
    let line = |row: &Vec<String>| {
        row.iter()
            .zip(&widths)
            .map(|(cell, &width)| format!("| {cell:width$} "))
            .collect::<String>()
            + "|\n"
    };
    let rule = widths.iter().map(|&width| "-".repeat(width)).collect();
    if body.is_empty() {
        String::new()
    } else {
        format!("\n{}{}{}", line(headers), line(&rule), body.iter().map(line).collect::<String>())
    }
}
