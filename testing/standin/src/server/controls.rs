//! The `standin.*` procedures, by which tests cause what only time or trouble would.

use super::groups::{Group, Replica};
use super::{agent, zones};
use crate::cdc::jobs::Settings;
use crate::cdc::{self, Reader};
use crate::error::Result;
use crate::session::{Arguments, Procedure, Runner};
use crate::store::{Login, Node, World};
use crate::syntax;
use crate::types::temporal::SECOND;
use crate::types::{Value, same};

/// An error that the next logins, requests or scans get.
#[derive(Clone)]
pub struct Injection {
    on: String,
    number: i32,
    times: i64,
    /// How many are let through first.
    after: i64,
}

impl Node {
    pub fn injected(&mut self, on: &str) -> Result<()> {
        let Some(injection) = self.injections.iter_mut().find(|injection| injection.on == on) else { return Ok(()) };
        if injection.after > 0 {
            injection.after -= 1;
            return Ok(());
        }
        let number = injection.number;
        injection.times -= 1;
        self.injections.retain(|injection| injection.times > 0);
        fail!(number, "Error {number} was injected into this {on}.")
    }
}

pub static ALL: &[Procedure] = &[
    Procedure::new("standin.advance_clock", "@seconds bigint", |runner, a| {
        let ticks = a.int("@seconds").filter(|seconds| seconds.abs() < 1 << 32).map(|seconds| seconds * SECOND);
        let ticks = ticks.ok_or_else(|| error!(50000, "The clock moves by at most a century."))?;
        agent::settle(runner.shared, |world| world.skew += ticks);
        Ok(0)
    }),
    Procedure::new("standin.set_time_zone", "@zone sysname", |runner, a| {
        control(runner, |world, _| zones::named(&a.required("@zone")?).map(|zone| world.zone = zone))
    }),
    Procedure::new("standin.run_capture", "", |runner, _| {
        let database = runner.session.database.clone();
        control(runner, |world, node| {
            let holder = world.nodes[node].hosted_mut(&database)?.reader.holder.take();
            let outcome = cdc::cycle(world, node, &database, 0, Settings::UNLIMITED);
            world.nodes[node].hosted_mut(&database)?.reader.holder = holder;
            outcome.map(drop)
        })
    }),
    Procedure::new("standin.run_cleanup", "", |runner, _| runner.batch("EXEC sys.sp_MScdc_cleanup_job").map(|()| 0)),
    Procedure::new(
        "standin.create_group",
        "@name sysname, @databases nvarchar(max), @nodes nvarchar(max), @asynchronous nvarchar(max) = NULL, @readable sysname = 'all'",
        create_group,
    ),
    Procedure::new("standin.fail_over", "@group sysname, @node sysname", |runner, a| {
        let caller = runner.session.id;
        control(runner, |world, _| world.fail_over(&a.required("@group")?, named_node(world, a)?, true, caller))
    }),
    Procedure::new("standin.suspend_replica", "@group sysname, @node sysname", |runner, a| suspend(runner, a, true)),
    Procedure::new("standin.resume_replica", "@group sysname, @node sysname", |runner, a| suspend(runner, a, false)),
    Procedure::new("standin.stop_node", "@node sysname", |runner, a| {
        control(runner, |world, _| {
            let node = named_node(world, a)?;
            world.nodes[node].down = true;
            world.stop_agent(node);
            world.disconnect(|_, peer| peer.node == node);
            Ok(())
        })
    }),
    Procedure::new("standin.start_node", "@node sysname", |runner, a| {
        control(runner, |world, _| {
            let node = named_node(world, a)?;
            world.start_node(node);
            Ok(())
        })
    }),
    Procedure::new("standin.stop_agent", "", |runner, _| {
        control(runner, |world, node| {
            world.stop_agent(node);
            Ok(())
        })
    }),
    Procedure::new("standin.start_agent", "", |runner, _| {
        control(runner, |world, node| {
            world.start_agent(node);
            Ok(())
        })
    }),
    Procedure::new("standin.drop_connections", "", |runner, _| {
        let caller = runner.session.id;
        control(runner, |world, node| {
            world.disconnect(|id, peer| id != caller && peer.node == node);
            Ok(())
        })
    }),
    Procedure::new(
        "standin.inject_error",
        "@number int, @times int = 1, @on sysname = 'request', @after int = 0",
        |runner, a| {
            let (on, number, times) =
                (a.required("@on")?, a.int("@number").unwrap_or(50000) as i32, a.int("@times").unwrap_or(1));
            ensure!(
                ["login", "request", "capture"].contains(&on.as_str()),
                50000,
                "@on is 'login', 'request' or 'capture'."
            );
            control(runner, |world, node| {
                let injections = &mut world.nodes[node].injections;
                injections.retain(|injection| times > 0 || injection.on != on);
                injections.extend((times > 0).then_some(Injection {
                    on,
                    number,
                    times,
                    after: a.int("@after").unwrap_or(0),
                }));
                Ok(())
            })
        },
    ),
    Procedure::new("standin.add_token", "@token nvarchar(max), @login sysname", |runner, a| {
        let (token, name) = (a.required("@token")?, a.required("@login")?);
        control(runner, |world, _| {
            for node in world.nodes.iter_mut().filter(|node| node.login(&name).is_none()) {
                node.logins.push(Login { name: name.clone(), ..Login::default() });
            }
            world.tokens.insert(token, name);
            Ok(())
        })
    }),
    Procedure::new("standin.redirect", "@node sysname", |runner, a| {
        control(runner, |world, node| {
            let target = a.text("@node").map(|name| world.node_named(&name)).transpose()?;
            world.nodes[node].redirect = target.filter(|target| *target != node).map(|target| world.nodes[target].port);
            Ok(())
        })
    }),
    Procedure::new("standin.set_switch", "@name sysname, @on bit", |runner, a| {
        control(runner, |world, _| world.set_switch(&a.required("@name")?, a.flag("@on")))
    }),
    Procedure::new("standin.set_volume", "@mount nvarchar(260), @bytes bigint", |runner, a| {
        let (mount, bytes) = (a.required("@mount")?, a.int("@bytes").unwrap_or(0).max(0) as u64);
        control(runner, |world, node| {
            world.nodes[node].volumes.extend([(mount, bytes)]);
            Ok(())
        })
    }),
];

impl World {
    pub fn set_switch(&mut self, name: &str, on: bool) -> Result<()> {
        let switch =
            self.switches.get_mut(name).ok_or_else(|| error!(50000, "'{name}' is not in standin.switches."))?;
        *switch = on;
        Ok(())
    }

    fn start_agent(&mut self, node: usize) {
        let now = self.now();
        if !self.nodes[node].agent.running && !self.is_azure_database() && self.edition != crate::Edition::Express {
            self.nodes[node].agent.start(now);
        }
    }

    pub fn start_node(&mut self, node: usize) {
        (self.nodes[node].down, self.nodes[node].started) = (false, self.now());
        self.nodes[node].databases.iter_mut().for_each(|hosted| hosted.reader = Reader::default());
        self.start_agent(node);
        self.replicate_all();
    }
}

fn control(runner: &mut Runner, change: impl FnOnce(&mut World, usize) -> Result<()>) -> Result<i32> {
    runner.shared.update(|world| change(world, runner.session.node)).map(|()| 0)
}

fn named_node(world: &World, arguments: &Arguments) -> Result<usize> {
    world.node_named(&arguments.required("@node")?)
}

fn create_group(runner: &mut Runner, arguments: &Arguments) -> Result<i32> {
    let list = |name: &str| arguments.text(name).and_then(|list| syntax::names(&list)).unwrap_or_default();
    let (name, readable) = (arguments.required("@name")?, arguments.required("@readable")?);
    ensure!(["all", "read_only", "no"].contains(&readable.as_str()), 50000, "@readable is 'all', 'read_only' or 'no'.");
    control(runner, |world, primary| {
        let replica = |name: &String| {
            let asynchronous = list("@asynchronous").iter().any(|other| same(other, name));
            Ok(Replica { id: Value::new_guid(), node: world.node_named(name)?, asynchronous, suspended: false })
        };
        let replicas = list("@nodes").iter().map(replica).collect::<Result<_>>()?;
        world.add_group(Group {
            id: Value::new_guid(),
            name,
            primary,
            databases: list("@databases"),
            replicas,
            readable,
        })
    })
}

fn suspend(runner: &mut Runner, arguments: &Arguments, suspended: bool) -> Result<i32> {
    control(runner, |world, _| {
        let (node, group) = (named_node(world, arguments)?, world.group_named(&arguments.required("@group")?)?);
        let replica = group.replicas.iter_mut().find(|replica| replica.node == node && node != group.primary);
        replica.ok_or_else(|| error!(50000, "The node is no secondary of that group."))?.suspended = suspended;
        world.replicate_all();
        Ok(())
    })
}
