//! The real binary, over real sockets.

mod certificates;
mod clients;
mod compare;
mod concurrency;
mod copy;
mod crash;
mod data_directory;
mod guava;
mod import;
mod interrupts;
mod limits;
mod listeners;
mod lists;
mod logins;
mod metrics;
mod proxy;
mod redis_configuration;
mod relay;
mod replay;
mod replicas;
mod resident;
mod scripts;
mod startup;
mod support;
mod survey;
mod users;
