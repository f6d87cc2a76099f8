//! `mayhold bench`

mod connector;
mod load;
mod memory;
mod report;
mod target;
mod template;
mod workloads;

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::PossibleValuesParser;

use super::Result;
use super::interrupt::catch_interrupts;
use super::remote::{ConnectOptions, URL_FORM};
use memory::FOOTPRINTS;
use target::Target;
use workloads::WORKLOADS;

/// Measure any server or cluster that has the BF.* commands, or two side by side
///
/// It uses keys of its own, named bench:*, and removes them. At the default size the server needs
/// about 750 MB for them. Every answer is checked.
#[derive(clap::Args)]
pub struct Bench {
    /// One or two servers, or nodes of clusters; ratios are the first against the second
    #[arg(value_name = URL_FORM, num_args = 1..=2, default_value = "redis://127.0.0.1:6379")]
    urls: Vec<String>,
    /// The capacity of the large filter; the other sizes follow from it
    #[arg(long, default_value_t = 100_000_000, value_parser = clap::value_parser!(u64).range(10_000..=1 << 40))]
    items: u64,
    /// How long a workload runs, unless it fills a filter
    #[arg(long, default_value = "2", value_parser = parse_seconds)]
    seconds: Duration,
    /// How often each workload runs on each server; the median is reported
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Run only these, separated by commas. Those of bitmaps and of resident memory run only if
    /// named. The first need 560 MB, and the others a fresh server
    #[arg(long, value_delimiter = ',', value_parser = benchmark_names())]
    only: Vec<String>,
    /// Like --password-file, for the second server only
    #[arg(long, value_name = "FILE")]
    second_password_file: Option<PathBuf>,
    #[command(flatten)]
    connect_options: ConnectOptions,
}

fn benchmark_names() -> PossibleValuesParser {
    PossibleValuesParser::new(
        WORKLOADS
            .iter()
            .map(|workload| workload.name)
            .chain(FOOTPRINTS.iter().map(|footprint| footprint.name)),
    )
}

fn parse_seconds(text: &str) -> std::result::Result<Duration, String> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration
        .filter(|duration| !duration.is_zero())
        .ok_or("expected a number of seconds above 0".into())
}

impl Bench {
    pub fn run(self) -> Result {
        // Ctrl-C then ends the load with an error, so that the keys are still removed.
        catch_interrupts()?;
        let options = [None, self.second_password_file.as_deref()]
            .map(|file| self.connect_options.with_password_file(file));
        let mut targets: Vec<_> = self
            .urls
            .iter()
            .zip(&options)
            .map(|(url, options)| Target::connect(url, options, self.items, self.seconds))
            .collect::<Result<_>>()?;
        let have_cuckoo = targets.iter_mut().all(Target::has_cuckoo_filters);
        if !have_cuckoo && self.only.is_empty() {
            eprintln!("A server lacks the CF.* commands, so cuckoo filters are left out.");
        }
        let is_chosen = |name: &str, by_default| {
            if self.only.is_empty() {
                by_default && (have_cuckoo || !name.contains("cuckoo"))
            } else {
                self.only.iter().any(|only| only == name)
            }
        };

        let mut speeds = Vec::new();
        for workload in
            WORKLOADS.iter().filter(|it| is_chosen(it.name, !it.name.starts_with("bitmap")))
        {
            let mut rounds: Vec<_> = targets.iter().map(|_| Vec::new()).collect();
            for round in 1..=self.rounds {
                for (target, rounds) in targets.iter_mut().zip(&mut rounds) {
                    let measurement = (workload.run)(target)
                        .map_err(|error| target.describe_failure(workload.name, &*error))?;
                    eprintln!(
                        "{}, round {round}, {}: {} items/s",
                        workload.name,
                        target.address,
                        report::with_si_prefix(measurement.items_per_second)
                    );
                    rounds.push(measurement);
                }
            }
            speeds.push((workload, rounds));
        }
        let mut sizes = Vec::new();
        for footprint in
            FOOTPRINTS.iter().filter(|footprint| is_chosen(footprint.name, !footprint.is_resident))
        {
            let measure = |target: &mut Target| {
                (footprint.measure)(target)
                    .map_err(|error| target.describe_failure(footprint.name, &*error))
            };
            sizes.push((
                footprint,
                targets.iter_mut().map(measure).collect::<std::result::Result<_, _>>()?,
            ));
        }
        print!("{}", report::tables(&targets, &speeds, &sizes));
        Ok(())
    }
}
