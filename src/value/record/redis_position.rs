//! How far the keys match a Redis that they were taken from.

use bytes::{Buf, BufMut};

use super::fields::Malformed;

/// Redis's replication ids are this many hexadecimal digits.
pub type RedisReplicationId = [u8; 40];

/// Stored data depend on these numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FollowStage {
    /// Redis's stream can be resumed from the position.
    Following = 0,
    /// Some change of Redis's is missing, so only a full sync could catch up.
    Diverged = 1,
    /// This server has been a primary since.
    Promoted = 2,
}

/// A place in Redis's replication stream, between two commands and outside any transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RedisPosition {
    pub replication_id: RedisReplicationId,
    pub offset: u64,
    /// The selected database, which Redis does not repeat when the stream is resumed.
    pub db: u64,
    pub stage: FollowStage,
}

impl RedisPosition {
    pub fn replication_id_text(&self) -> String {
        String::from_utf8_lossy(&self.replication_id).into()
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.put_slice(&self.replication_id);
        out.put_u64_le(self.offset);
        out.put_u64_le(self.db);
        out.put_u8(self.stage as u8);
    }

    pub(super) fn decode(input: &mut &[u8]) -> Result<Self, Malformed> {
        let mut replication_id = [0; _];
        input.try_copy_to_slice(&mut replication_id)?;
        let (offset, db) = (input.try_get_u64_le()?, input.try_get_u64_le()?);
        let stage = match input.try_get_u8()? {
            0 => FollowStage::Following,
            1 => FollowStage::Diverged,
            2 => FollowStage::Promoted,
            _ => return Err(Malformed),
        };
        let is_valid =
            replication_id.iter().all(u8::is_ascii_hexdigit) && offset <= i64::MAX as u64;
        if is_valid { Ok(Self { replication_id, offset, db, stage }) } else { Err(Malformed) }
    }
}
