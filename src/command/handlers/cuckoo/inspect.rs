//! `CF.INFO`, `CF.DEBUG` and `CF.STATS`: describing a filter.

use crate::command::handlers::filters::{Stat, write_stats};
use crate::command::handlers::prelude::*;
use crate::filter::cuckoo::{CuckooSummary, Tuning};

pub fn info(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let summary = summary(context, &args[0])?;
    let Tuning { bucket_size, max_iterations } = summary.spec.tuning();
    // go-redis fails on a field that it does not know, so these eight are all there can ever be.
    let fields = [
        ("Size", summary.size()),
        ("Number of buckets", summary.tables[0].buckets),
        ("Number of filters", summary.tables.len() as u64),
        ("Number of items inserted", summary.items),
        ("Number of items deleted", summary.deletes),
        ("Bucket size", bucket_size.into()),
        ("Expansion rate", summary.spec.expansion().into()),
        ("Max iterations", max_iterations.into()),
    ];
    replies.map(fields.len());
    for (label, value) in fields {
        replies.status(label);
        replies.integer(value);
    }
    Ok(())
}

pub fn debug(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let CuckooSummary { spec, tables, items, deletes, .. } = summary(context, &args[0])?;
    let Tuning { bucket_size, max_iterations } = spec.tuning();
    replies.bulk(format!(
        "bktsize:{bucket_size} buckets:{} items:{items} deletes:{deletes} filters:{} max_iterations:{max_iterations} expansion:{}",
        tables[0].buckets,
        tables.len(),
        spec.expansion(),
    ));
    Ok(())
}

pub fn stats(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    use Stat::{Absent, Count, Ratio, Text};
    let summary = summary(context, &args[0])?;
    let stats = [
        ("error_rate", summary.spec.error_rate().map_or(Absent, Ratio)),
        ("expected_error_rate", Ratio(summary.expected_error_rate)),
        ("layout", Text(summary.spec.layout_name())),
        ("items", Count(summary.items)),
        ("capacity", Count(summary.capacity())),
        ("fill", Ratio(summary.entries as f64 / summary.capacity() as f64)),
        ("sub_filters", Count(summary.tables.len() as u64)),
        ("overflow_entries", Count(summary.overflow_entries)),
        ("deletes", Count(summary.deletes)),
    ];
    write_stats(context, stats, &args[0], context.get_or_not_found(&args[0])?, replies);
    Ok(())
}

fn summary(context: &Context<'_, '_>, key: &[u8]) -> Result<CuckooSummary> {
    Ok(context.get_or_not_found(key)?.value.read().even_if_loading().cuckoo()?.summary())
}
