//! A node of a cluster on etcd.

mod etcd;
mod node_file;
