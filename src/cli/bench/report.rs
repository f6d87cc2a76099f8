//! The results, as Markdown tables that also line up in a terminal.

use super::memory::Footprint;
use super::target::{Data, Measured, Target};
use super::workloads::Workload;

const SERVERS: [&str; 2] = ["A", "B"];

/// Three digits and a decimal prefix.
pub fn amount(value: f64) -> String {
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

fn median(rounds: &[Measured], figure: fn(&Measured) -> Option<f64>) -> Option<f64> {
    let mut figures: Vec<_> = rounds.iter().filter_map(figure).collect();
    figures.sort_by(f64::total_cmp);
    Some(figures.get(figures.len() / 2)?.midpoint(figures[(figures.len() - 1) / 2]))
}

/// `speeds` holds each server's rounds, and `sizes` each server's bytes.
pub fn tables(
    targets: &[Target],
    speeds: &[(&Workload, Vec<Vec<Measured>>)],
    sizes: &[(&Footprint, Vec<f64>)],
) -> String {
    let mut text: String = SERVERS
        .iter()
        .zip(targets)
        .map(|(server, target)| format!("{server}: {} at {}\n", target.version, target.label))
        .collect();
    let count = |data| amount(targets[0].filters(data).unwrap_or(targets[0].members(data)) as f64);
    text += &format!(
        "The large filter holds {} items at 1%, the grown one {}; there are {} small ones.\n",
        count(Data::Large),
        count(Data::Grown),
        count(Data::Small)
    );

    let pair = &SERVERS[..targets.len()];
    let titles =
        |title: &str| pair.iter().map(|server| format!("{title} {server}")).collect::<Vec<_>>();
    let ratio_title = (pair.len() == 2).then(|| "A/B".to_string());
    let ratio = |figures: &[f64]| {
        figures.get(1).map(|second| format!("{}×", three_digits(figures[0] / second)))
    };

    let mut rows = vec![Vec::from_iter(
        ["Workload".into()].into_iter().chain(titles("Items/s")).chain(ratio_title.clone()),
    )];
    rows[0].extend(
        ["CPU ns/item", "p50 µs", "p99 µs", "False positives %"]
            .map(|title| format!("{title} {}", pair.join(", "))),
    );
    for (workload, servers) in speeds {
        let rates: Vec<_> = servers
            .iter()
            .filter_map(|rounds| median(rounds, |round| Some(round.items_per_second)))
            .collect();
        let cell = |figure| {
            Vec::from_iter(
                servers
                    .iter()
                    .map(|rounds| median(rounds, figure).map_or("-".into(), three_digits)),
            )
            .join(", ")
        };
        let mut row = vec![workload.description.to_string()];
        row.extend(rates.iter().copied().map(amount).chain(ratio(&rates)));
        row.push(cell(|round| round.server_cpu));
        row.push(cell(|round| Some(round.p50.as_secs_f64() * 1e6)));
        row.push(cell(|round| Some(round.p99.as_secs_f64() * 1e6)));
        row.push(cell(|round| Some(round.false_positive_rate? * 100.0)));
        rows.push(row);
    }
    text += &table(&rows);

    let mut rows = vec![Vec::from_iter(
        ["Memory".into()].into_iter().chain(titles("Bytes")).chain(ratio_title),
    )];
    for (footprint, bytes) in sizes {
        let cells = bytes.iter().map(|bytes| format!("{bytes:.0}")).chain(ratio(bytes));
        rows.push([footprint.description.into()].into_iter().chain(cells).collect());
    }
    text + &table(&rows)
}

/// Nothing, if there are only titles.
fn table(rows: &[Vec<String>]) -> String {
    let [titles, body @ ..] = rows else { return String::new() };
    let widths: Vec<_> = (0..titles.len())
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
        format!("\n{}{}{}", line(titles), line(&rule), body.iter().map(line).collect::<String>())
    }
}
