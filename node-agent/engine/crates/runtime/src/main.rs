//! `orlop-engine`: runs the engine's logic inside SPDK, on real drives and sockets.

mod accelerators;
mod blocking;
mod control;
mod cpus;
mod credentials;
mod drives;
mod exports;
#[cfg_attr(not(feature = "test-hooks"), path = "no_hooks.rs")]
mod hooks;
mod hosts;
mod logging;
mod mailbox;
mod memory;
mod modules;
mod network;
mod open;
mod options;
mod peers;
mod poller;
mod runtime;
mod session;
mod stalls;
mod system;
mod traffic;
mod workers;

use std::convert::Infallible;
use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;
use std::rc::Rc;

use clap::{Command, arg, value_parser};
use rustix::process::{Resource, Rlimit};

use crate::options::Options;

fn command() -> Command {
    Command::new("orlop-engine")
        .about("Orlop's storage engine. Its agent configures it over the socket.")
        .version(env!("CARGO_PKG_VERSION"))
        .arg(
            arg!(--socket <PATH> "Where to make the agent's socket")
                .required(true)
                .value_parser(value_parser!(PathBuf)),
        )
        .arg(
            arg!(--memory <BYTES> "The bound on the whole process's memory; at least 256Mi")
                .default_value("1Gi")
                .value_parser(memory::parse),
        )
        .arg(
            arg!(--cores <COUNT> "How many threads serve I/O")
                .default_value("1")
                .value_parser(value_parser!(u8).range(1..=cpus::MAX_CORES)),
        )
        .arg(
            arg!(--cpus <NUMBERS> "Keep the threads that serve I/O to these CPUs, such as 2,3")
                .value_delimiter(',')
                .value_parser(value_parser!(usize)),
        )
        .arg(arg!(--vfio "Allow drives under SPDK's NVMe driver, with 72Mi beyond --memory"))
        .arg(arg!(--cards "Allow a compression card, with 16Mi beyond --memory"))
        .arg(arg!(--rdma "Take hosts by RDMA too, with 64Mi beyond --memory"))
        .arg(arg!(--hugepages "Keep most of the memory in 2 MiB pages, which the node must have set aside"))
        .arg(arg!(--polling "Never sleep, which takes all of each core"))
}

fn main() -> ExitCode {
    logging::start();
    let Err(error) = run();
    tracing::error!("orlop-engine: {error}");
    ExitCode::FAILURE
}

fn run() -> Result<Infallible, Box<dyn Error>> {
    let arguments = command().get_matches();
    let socket: PathBuf = arguments.get_one("socket").cloned().expect("it is required");
    let backend = hooks::start()?;
    let wanted = arguments.get_many("cpus").map(|cpus| cpus.copied().collect());
    let cores: u8 = *arguments.get_one("cores").expect("it has a default");
    let cpus = cpus::Cpus::new(rustix::thread::sched_getaffinity(None)?, wanted, cores.into())?;
    let plan = memory::Plan::new(*arguments.get_one("memory").expect("it has a default"), cpus.cores);
    let [drives, accelerators, rdma, hugepages, polling] =
        ["vfio", "cards", "rdma", "hugepages", "polling"].map(|name| arguments.get_flag(name));
    let options =
        Options { hardware: orlop_spdk::Hardware { drives, accelerators, rdma, hugepages }, polling };

    // Reclaim may be waiting for this process's I/O, so its own allocations must not wait for reclaim.
    if let Err(error) = rustix::process::configure_io_flusher_behavior(true) {
        tracing::warn!("Running without PR_SET_IO_FLUSHER, which needs CAP_SYS_RESOURCE: {error}");
    }
    // Each host takes sockets and timers, which soon pass the usual soft limit.
    let most = rustix::process::getrlimit(Resource::Nofile).maximum;
    rustix::process::setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
    let heap = memory::reserve(&plan, hugepages)?;

    let poller = Rc::new(poller::Poller::new()?);
    let mailbox = mailbox::Mailbox::new(&poller)?;
    let serve = control::listen(&socket, mailbox.sender(), options)?;
    stalls::watch()?;

    let settings = orlop_spdk::Settings {
        hardware: options.hardware,
        cpus: cpus.serving.clone(),
        connections: plan.connections,
        tick: orlop_node::TICK,
        events: poller.fd(),
    };
    modules::load(&settings);
    Err(orlop_spdk::run(settings, move |reactor| {
        memory::lock([heap, reactor.pool()]);
        serve();
        cpus::ask_for_short_turns();
        Box::new(runtime::Runtime::new(
            session::Context { reactor, poller, plan, backend, cpus, options },
            mailbox,
            socket,
        ))
    })
    .into())
}
