//! The real binary, over real sockets.

mod clients;
mod concurrency;
mod crash;
mod data_directory;
mod limits;
mod replay;
mod startup;
mod support;
