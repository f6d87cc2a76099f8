//! The real binary, over real sockets.

mod clients;
mod concurrency;
mod copy;
mod crash;
mod data_directory;
mod guava;
mod limits;
mod lists;
mod replay;
mod startup;
mod support;
