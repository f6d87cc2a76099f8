//! `mayhold compare`

mod bloom;
mod contents;
mod cuckoo;
mod suspects;
mod verdict;
