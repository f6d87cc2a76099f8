//! `BF.CARD`, `BF.INFO`, `BF.DEBUG` and `BF.STATS`: describing a filter.

use crate::command::handlers::filters::{Stat, write_stats};
use crate::command::handlers::prelude::*;
use crate::filter::bloom::FilterSummary;

pub fn card(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let exists = context.get(&args[0]).is_some();
    replies.integer(if exists { summary(context, &args[0])?.items() } else { 0 });
    Ok(())
}

pub fn info(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    if args.len() > 2 {
        return Err(Error::arity("bf.info"));
    }
    let summary = summary(context, &args[0])?;
    // go-redis fails on a field that it does not know, so these five are all there can ever be.
    let fields = [
        ("CAPACITY", "Capacity", Some(summary.capacity())),
        ("SIZE", "Size", Some(summary.size())),
        ("FILTERS", "Number of filters", Some(summary.sub_filters.len() as u64)),
        ("ITEMS", "Number of items inserted", Some(summary.items())),
        ("EXPANSION", "Expansion rate", summary.spec.expansion().map(u64::from)),
    ];
    let chosen = match args.get(1).map(keyword) {
        None => &fields[..],
        Some(wanted) => std::slice::from_ref(
            fields.iter().find(|(name, ..)| *name == wanted).ok_or(errors::BAD_INFO_FIELD)?,
        ),
    };
    // In RESP2 a single field comes without its name.
    let labelled = chosen.len() > 1 || replies.protocol == crate::resp::Protocol::Resp3;
    if labelled {
        replies.map(chosen.len())
    } else {
        replies.array(1)
    }
    for &(_, label, value) in chosen {
        if labelled {
            replies.status(label);
        }
        match value {
            Some(value) => replies.integer(value),
            None => replies.null(),
        }
    }
    Ok(())
}

pub fn debug(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let summary = summary(context, &args[0])?;
    replies.array(1 + summary.sub_filters.len());
    replies.bulk(format!("size:{}", summary.items()));
    for sub_filter in &summary.sub_filters {
        let size = sub_filter.size;
        replies.bulk(format!(
            "bytes:{} bits:{} hashes:{} hashwidth:{} capacity:{} size:{} ratio:{}",
            size.bytes(),
            size.bytes() * 8,
            size.probes(),
            summary.spec.hash_bits(),
            size.capacity(),
            sub_filter.count,
            format_rate(summary.spec.rate_of(sub_filter.id.index, size)),
        ));
    }
    Ok(())
}

pub fn stats(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    use Stat::{Absent, Count, Ratio, Text};
    let entry = context.get_or_not_found(&args[0])?;
    let summary = summary(context, &args[0])?;
    let spec = summary.spec;
    let window = summary.spec.window();
    let stats = [
        ("error_rate", Ratio(spec.error_rate())),
        ("expected_error_rate", Ratio(summary.expected_error_rate())),
        ("layout", Text(spec.layout_name())),
        ("funnel", spec.funnel().map_or(Absent, |funnel| Text(funnel.name()))),
        ("items", Count(summary.items())),
        ("capacity", Count(summary.capacity())),
        ("fill", Ratio(summary.items() as f64 / summary.capacity().max(1) as f64)),
        ("sub_filters", Count(summary.sub_filters.len() as u64)),
        ("window", window.map_or(Absent, |window| Count(window.seconds.into()))),
        ("refresh", window.map_or(Absent, |window| Count(window.renews.into()))),
    ];
    write_stats(context, stats, &args[0], entry, replies);
    Ok(())
}

fn summary(context: &Context<'_, '_>, key: &[u8]) -> Result<FilterSummary> {
    Ok(context
        .get_or_not_found(key)?
        .value
        .read()
        .even_if_loading()
        .bloom()?
        .summary(context.guard.now()))
}

/// Formats a number between 0 and 1 as C's `%g` does, with six significant digits.
fn format_rate(rate: f64) -> String {
    let rounded: f64 = format!("{rate:.5e}").parse().unwrap_or(rate);
    match format!("{rounded:e}").split_once("e-") {
        Some((digits, exponent)) if rounded < 1e-4 => format!("{digits}e-{exponent:0>2}"),
        _ => rounded.to_string(),
    }
}
