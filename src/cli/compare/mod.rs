//! `mayhold compare`

mod bloom;
mod contents;
mod suspects;
mod verdict;
