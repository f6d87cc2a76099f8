//! A node of a cluster on etcd.
