//! Run ids and replication ids, which have 40 hexadecimal digits as in Redis.

pub fn random_id() -> String {
    (0..40).map(|_| fastrand::digit(16)).collect()
}
