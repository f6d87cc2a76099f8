//! `mayhold cluster failover`

use std::io::{self, Write};
use std::time::Instant;

use indicatif::HumanBytes;

use super::diagnosis::{self, addresses};
use super::nodes::Nodes;
use super::overview::Overview;
use super::patience::Patience;
use crate::cli::Result;
use crate::cli::remote::{RemoteError, ServerUrl};
use crate::cli::terminal::pluralize;
use crate::state::NodeStatus;
use crate::topology::{Node, NodeId, Shard};

/// Make a replica the primary of its shard, and wait until it serves
#[derive(clap::Args)]
pub struct Failover {
    shard: String,
    /// The node to promote, as `status` shows it [default: any replica in sync]
    #[arg(long, value_name = "HOST:PORT")]
    to: Option<String>,
    /// Promote a node that may lack acknowledged items, if all nodes in sync are gone for good
    #[arg(long)]
    accept_loss: bool,
    #[command(flatten)]
    server: ServerUrl,
}

impl Failover {
    pub fn run(self) -> Result {
        let name = &self.shard;
        let mut nodes = Nodes::find(&self.server)?;
        let started_at = Instant::now();
        let before = nodes.overview.shard(name)?.clone();
        let named = self.named_node(&nodes.overview, &before)?;
        if named.as_ref() == Some(&before.primary) && nodes.overview.is_served(&before) {
            let address = &before.primary().address;
            return Ok(writeln!(io::stdout(), "{address} is the primary of {name} already.")?);
        }
        let (successor, request) = if self.accept_loss {
            self.wait_until_absent(&mut nodes)?;
            (self.survivor(&nodes.overview, named)?, "ACCEPTLOSS")
        } else {
            (self.replica_in_sync(&nodes.overview, named)?, "FAILOVER")
        };
        let version = nodes.request(request, &[name, &successor]).map_err(|error| match error {
            RemoteError::ErrorReply { .. } if !error.reply_starts_with("CLUSTERDOWN") => {
                error.to_string()
            }
            _ => format!(
                "{error}\nThe failover may take place all the same; see `mayhold cluster status`"
            ),
        })?;
        self.wait_until_serving(&mut nodes, &successor, version)?;

        let out = &mut io::stdout().lock();
        let address = &nodes.overview.shard(name)?.primary().address;
        let seconds = started_at.elapsed().as_secs_f64();
        writeln!(out, "{address} is the primary of {name}, and serves after {seconds:.1} s.")?;
        if self.accept_loss {
            writeln!(
                out,
                "Items that it lacks are now reported as absent, so add them again. The old nodes must stay stopped: one that returned would discard its data, which may be the only copy of those items."
            )?;
        }
        Ok(())
    }

    fn named_node(&self, overview: &Overview, shard: &Shard) -> Result<Option<NodeId>> {
        let Some(wanted) = &self.to else { return Ok(None) };
        let is_named = |Node { address, .. }: &Node| {
            [false, true]
                .iter()
                .any(|&tls| *wanted == format!("{}:{}", address.host, address.port_for(tls)))
        };
        // A node that has lost its data is listed twice for a while, and only its new self answers.
        let named = shard.nodes.iter().filter(|(_, node)| is_named(node));
        let (id, _) =
            named.max_by_key(|(id, _)| overview.status(id).is_some()).ok_or_else(|| {
                let choices = addresses(shard.nodes.values());
                format!("shard {} has no node {wanted}. --to can be {choices}", self.shard)
            })?;
        match &overview.answers[id] {
            Ok(_) => Ok(Some(id.clone())),
            Err(cause) => Err(format!("{wanted} does not answer: {cause}").into()),
        }
    }

    fn replica_in_sync(&self, overview: &Overview, named: Option<NodeId>) -> Result<NodeId> {
        let (name, shard) = (&self.shard, overview.shard(&self.shard)?);
        let found = overview.answering(shard).find(|(id, node, _)| {
            **id != shard.primary && node.is_in_sync() && named.as_ref().is_none_or(|it| it == *id)
        });
        let (id, ..) = found.ok_or_else(|| {
            let mut message = match &self.to {
                Some(address) => format!("{address} is no replica in sync."),
                None => format!("shard {name} has no running replica that is in sync."),
            };
            if !overview.is_served(shard) {
                message = format!("{message} {}", diagnosis::outage(overview, name, shard));
            }
            message
        })?;
        Ok(id.clone())
    }

    /// etcd lists a node for a little while after its end, and no loss is accepted until then.
    fn wait_until_absent(&self, nodes: &mut Nodes) -> Result {
        let mut patience = Patience::default();
        loop {
            let overview = &nodes.overview;
            let shard = overview.shard(&self.shard)?;
            if let Some((_, node, _)) = overview.answering(shard).find(|(_, it, _)| it.is_in_sync())
            {
                let address = &node.address;
                return Err(
                    format!("{address} runs and is in sync, so no loss need be accepted").into()
                );
            }
            let mut in_sync = shard.nodes.iter().filter(|(_, node)| node.is_in_sync());
            let Some((_, node)) = in_sync.find(|(id, node)| overview.is_running(id, node)) else {
                return Ok(());
            };
            let trouble = format!("{} is in sync, and etcd still hears from it.", node.address);
            patience.bear(Some(trouble), overview)?;
            nodes.look_again();
        }
    }

    fn survivor(&self, overview: &Overview, named: Option<NodeId>) -> Result<NodeId> {
        let name = &self.shard;
        let mut candidates = Vec::from_iter(overview.answering(overview.shard(name)?));
        candidates.retain(|(id, ..)| named.as_ref().is_none_or(|it| it == *id));
        let describe = |(_, node, status): &(_, &Node, &NodeStatus)| {
            let (keys, memory) = (pluralize(status.keys, "key"), HumanBytes(status.used_memory));
            format!("{}, which has {keys} in {memory}", node.address)
        };
        match &candidates[..] {
            [] => {
                Err(format!("no node of {name} answers. Start one with --cluster-shard {name}")
                    .into())
            }
            [only @ (id, ..)] => {
                eprintln!("Promoting {}.", describe(only));
                Ok((*id).clone())
            }
            several => {
                let list = Vec::from_iter(several.iter().map(describe)).join("\n  ");
                Err(format!("several nodes of {name} run, so choose one with --to:\n  {list}")
                    .into())
            }
        }
    }

    fn wait_until_serving(&self, nodes: &mut Nodes, successor: &NodeId, version: u64) -> Result {
        let (name, mut patience) = (&self.shard, Patience::default());
        loop {
            nodes.look_again();
            let overview = &nodes.overview;
            let shard = overview.shard(name)?;
            if shard.primary == *successor && overview.is_served(shard) {
                return Ok(());
            }
            let is_chosen =
                shard.primary == *successor || shard.successor.as_ref() == Some(successor);
            if overview.topology.version >= version && !is_chosen {
                let primary = &shard.primary().address;
                return Err(format!("the failover was given up, and {primary} is the primary of {name}. Its log may say why").into());
            }
            let trouble = "The successor does not serve yet; see `mayhold cluster status`.";
            patience.bear(Some(trouble.into()), overview)?;
        }
    }
}
