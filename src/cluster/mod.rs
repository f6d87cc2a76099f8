//! A node of a cluster on etcd.

mod etcd;
