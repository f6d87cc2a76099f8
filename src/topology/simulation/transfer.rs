//! The data's way in a move of slots, and the deletion of what a primary need not keep.

use std::time::Duration;

use super::environment::Environment;
use super::items::{BLOCK_COUNT, Block, Item, Items, blocks_of, has_block};
use super::network::{Change, Message, Socket};
use super::process::Process;
use crate::topology::{ExportStage, ImportStage, Move};

const LONGEST_COPY_MILLISECONDS: u64 = 500;

pub struct Export {
    move_id: u64,
    blocks: Vec<Block>,
    socket: Socket,
    caught_up_at: Duration,
    has_ended: bool,
}

impl Export {
    pub fn progress(&self, now: Duration) -> (u64, ExportStage) {
        let is_copying = now < self.caught_up_at;
        (self.move_id, if is_copying { ExportStage::Copying } else { ExportStage::CaughtUp })
    }

    pub fn forward(&self, block: Block, item: Item, environment: &mut Environment) {
        if self.blocks.contains(&block) && !self.has_ended {
            self.socket.send(environment.arrival(), Message::Change(Change::Add(block, item)));
        }
    }
}

pub struct Import {
    move_id: u64,
    socket: Option<Socket>,
    stage: ImportStage,
    /// The source may not know of the move yet, so a refusal is not final before this time.
    retries_until: Duration,
}

impl Import {
    pub fn progress(&self) -> (u64, ImportStage) {
        (self.move_id, self.stage.clone())
    }
}

impl Process {
    pub fn begin_export(&mut self, move_id: u64, socket: Socket, environment: &mut Environment) {
        let Some(current) = self.duty.export.as_ref().filter(|it| it.id == move_id) else { return };
        let blocks = blocks_of(&current.slots);
        for &block in &blocks {
            let copy = Message::Change(Change::Replace(block, self.data[block].clone()));
            socket.send(environment.within(LONGEST_COPY_MILLISECONDS), copy);
        }
        let caught_up_at = environment.within(LONGEST_COPY_MILLISECONDS);
        self.export = Some(Export { move_id, blocks, socket, caught_up_at, has_ended: false });
    }

    pub fn transfer_slots(&mut self, environment: &mut Environment) {
        if !self.is_primary() {
            return;
        }
        self.continue_export(environment);
        if let Some(move_id) = id_of(&self.duty.import) {
            self.import.take_if(|import| import.move_id != move_id);
            self.continue_import(environment);
        } else if let Some(import) = &mut self.import {
            // Its stage is still reported, until the next import begins.
            import.socket = None;
        }
        let block = environment.random.usize(..BLOCK_COUNT);
        if !self.data[block].is_empty() && !has_block(&self.duty.kept, block) {
            self.write(Change::Replace(block, Items::default()), environment);
        }
    }

    fn continue_export(&mut self, environment: &mut Environment) {
        self.export.take_if(|export| {
            id_of(&self.duty.export) != Some(export.move_id)
                || environment.network.is_closed(environment.now, &export.socket)
        });
        if let Some(export) = &mut self.export
            && self.duty.may_end_export
            && !std::mem::replace(&mut export.has_ended, true)
        {
            export.socket.send(environment.arrival(), Message::EndOfExport);
        }
    }

    fn continue_import(&mut self, environment: &mut Environment) {
        let mut import = self.import.take().unwrap_or_else(|| self.begin_import(environment));
        if import.stage == ImportStage::Copying {
            let socket = import.socket.take().unwrap_or_else(|| self.fetch(environment));
            while let Some(message) = environment.network.receive(environment.now, &socket) {
                import.retries_until = Duration::ZERO;
                match message {
                    Message::Change(change) => self.write(change, environment),
                    Message::EndOfExport => import.stage = ImportStage::Received,
                    _ => unreachable!("a source sends nothing else"),
                }
            }
            if !environment.network.is_closed(environment.now, &socket) {
                import.socket = Some(socket);
            } else if import.stage == ImportStage::Copying && self.clock > import.retries_until {
                import.stage = ImportStage::Failed("the link has broken".into());
            }
        }
        self.import = Some(import);
    }

    fn begin_import(&mut self, environment: &mut Environment) -> Import {
        let Move { id, slots, .. } = self.duty.import.clone().unwrap();
        for block in blocks_of(&slots) {
            self.write(Change::Replace(block, Items::default()), environment);
        }
        let retries_until = self.clock + self.timeout;
        Import { move_id: id, socket: None, stage: ImportStage::Copying, retries_until }
    }

    fn fetch(&self, environment: &mut Environment) -> Socket {
        let current = self.duty.import.as_ref().unwrap();
        // The agent may know a later topology than the duty's, in which the source has gone.
        let source = self.agent.member.topology().unwrap().shards.get(&current.from);
        let peer = source.map_or(self.machine, |shard| shard.primary().address.port.into());
        let term = source.map(|shard| shard.term()).unwrap_or_default();
        let socket = environment.network.connect(self.machine, peer);
        socket.send(environment.arrival(), Message::Fetch { move_id: current.id, term });
        socket
    }
}

fn id_of(current: &Option<Move>) -> Option<u64> {
    current.as_ref().map(|current| current.id)
}
