//! Answers the agent, and takes the engine from closed to open.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use orlop_proto as pb;
use orlop_socket::{Call, Command, Reply};
use orlop_spdk::Handler;

use crate::blocking;
use crate::credentials::Credentials;
use crate::drives::{self, DriveError};
use crate::mailbox::{Mailbox, Message};
use crate::open::{self, OpenError, Opened};
use crate::poller::Source;
use crate::session::{Context, Lasting, Session};

/// How long a planned stop waits for the other nodes to take over.
const HAND_OVER: Duration = Duration::from_secs(5);
const MAX_WAIT_MS: u32 = 10_000;
const NOT_SERVING: &str = "The engine is not serving. Open its store, and wait until it is.";

enum Phase {
    Closed,
    TakingDrives,
    Open(Box<Session>),
    Failed(Box<pb::Status>),
}

pub struct Runtime {
    context: Context,
    mailbox: Mailbox,
    socket: PathBuf,
    phase: Phase,
    credentials: Credentials,
    /// A session has this while it lasts.
    lasting: Lasting,
    stop_by: Option<Instant>,
    /// The call that waits for a proposal, and until when.
    asker: Option<(Reply<pb::Proposals>, Instant)>,
}

impl Runtime {
    pub fn new(context: Context, mailbox: Mailbox, socket: PathBuf) -> Runtime {
        tracing::info!("Waiting for the agent on {}", socket.display());
        Runtime {
            context,
            mailbox,
            socket,
            phase: Phase::Closed,
            credentials: Credentials::default(),
            lasting: Lasting::default(),
            stop_by: None,
            asker: None,
        }
    }

    fn read_mail(&mut self) {
        for message in self.mailbox.take() {
            match message {
                Message::Call(call) => self.answer(call),
                Message::Add((drive, mut nvme), reply) => {
                    let added = match self.serving() {
                        Ok(session) => session.add(drive, &mut nvme),
                        Err(_) => Err("the store is not open"),
                    };
                    nvme.into_iter().for_each(drives::let_go);
                    reply.send(added.map(|()| self.status()).map_err(String::from));
                }
                Message::CheckAccelerator(card, verdict) => {
                    let _ =
                        verdict.send(self.serving().and_then(|session| session.accelerators.check(&card)));
                }
                Message::Accelerator(attached, reply) => {
                    match &mut self.phase {
                        Phase::Open(session) => session.accelerators.register(attached),
                        _ => self.lasting.accelerators.register(attached),
                    }
                    reply.send(Ok(self.status()));
                }
                Message::Opened(opened) => self.opened(opened),
            }
        }
    }

    fn serving(&mut self) -> Result<&mut Session, String> {
        match &mut self.phase {
            Phase::Open(session) if session.serving() => Ok(session),
            _ => Err(NOT_SERVING.into()),
        }
    }

    fn answer(&mut self, call: Call) {
        match call {
            Call::Command(command, reply) => reply.send(self.carry_out(command).map(|()| self.status())),
            Call::Proposals(pb::GetProposals { wait_ms }, reply) => {
                self.offer_proposals(true);
                let wait = Duration::from_millis(wait_ms.min(MAX_WAIT_MS).into());
                self.asker = Some((reply, Instant::now() + wait));
                self.offer_proposals(false);
            }
            Call::JudgeSwap(swap, reply) => {
                reply.send(self.serving().and_then(|session| {
                    // A wait starts from the engine's clock, which is a whole turn old.
                    session.engine().advance(crate::system::now());
                    Ok(session.engine().judge_swap(swap)?)
                }))
            }
            Call::JudgeRestore(restore, reply) => {
                reply.send(self.serving().and_then(|session| Ok(session.engine().judge_restore(restore)?)))
            }
            Call::Catalog(reply) => reply.send(self.serving().map(|session| session.engine().catalog())),
            Call::Changes(query, reply) => {
                reply.send(self.serving().and_then(|session| Ok(session.engine().changes(query)?)))
            }
            Call::Traffic(reply) => reply.send(match &self.phase {
                Phase::Open(session) => Ok(session.traffic()),
                _ => Err(NOT_SERVING.into()),
            }),
        }
    }

    /// With `now`, the asker gets an answer even if there are none.
    fn offer_proposals(&mut self, now: bool) {
        let Some((reply, until)) = self.asker.take() else { return };
        let proposals = self.serving().map(|session| session.engine().proposals()).unwrap_or_default();
        if now || !proposals.is_empty() || Instant::now() >= until {
            reply.send(Ok(pb::Proposals { proposals }));
        } else {
            self.asker = Some((reply, until));
        }
    }

    fn carry_out(&mut self, command: Command) -> Result<(), String> {
        match command {
            Command::Open(request) if matches!(self.phase, Phase::Closed | Phase::Failed(_)) => {
                self.open(request)
            }
            Command::Open(_) | Command::Status => {}
            Command::Apply(update) => self.serving()?.apply(update)?,
            Command::Destage => self.serving()?.engine().destage(),
            Command::Scrub(order) => self.serving()?.engine().scrub(order),
            Command::Drain(order) => self.serving()?.engine().drain(&order.path)?,
            Command::Listen(pb::Listen { ip }) => self.serving()?.listen(&ip)?,
            Command::Credentials(given) => {
                self.credentials = Credentials::new(given).map_err(|error| error.to_string())?;
                if let Phase::Open(session) = &mut self.phase {
                    session.use_credentials(self.credentials.clone());
                }
            }
        }
        Ok(())
    }

    fn open(&mut self, request: pb::Open) {
        self.phase = Phase::TakingDrives;
        let (reactor, options) = (self.mailbox.sender(), self.context.options);
        let ours: Vec<_> = self.lasting.for_hosts.keys().copied().collect();
        let open = move || reactor.send(Message::Opened(open::open(request, options, &ours)));
        if let Err(error) = blocking::spawn("open", open) {
            self.opened(Err(error.into()));
        }
    }

    fn opened(&mut self, opened: Result<Opened, OpenError>) {
        let (context, credentials) = (self.context.clone(), self.credentials.clone());
        let start = |opened| Ok(Session::new(context, opened, credentials, &mut self.lasting)?);
        self.phase = match opened.and_then(start) {
            Ok(session) => Phase::Open(Box::new(session)),
            Err(error) => {
                tracing::error!("{error}");
                let failed_drive = match &error {
                    OpenError::Drive(
                        DriveError::Io(path, _) | DriveError::Vfio(path, _) | DriveError::NoSpace(path),
                    ) => path.clone(),
                    _ => String::new(),
                };
                Phase::Failed(Box::new(pb::Status {
                    failed_drive,
                    out_of_space: matches!(error, OpenError::Drive(DriveError::NoSpace(_))),
                    error: error.to_string(),
                    ..bare_status(pb::State::Failed)
                }))
            }
        };
    }

    fn status(&self) -> pb::Status {
        let mut status = match &self.phase {
            Phase::Closed => bare_status(pb::State::Closed),
            Phase::TakingDrives => bare_status(pb::State::Opening),
            Phase::Open(session) => session.status(),
            Phase::Failed(status) => (**status).clone(),
        };
        status.cards.extend_from_slice(&self.lasting.accelerators.tried);
        pb::Status { credentials: self.credentials.digest.clone(), ..status }
    }

    /// All that was acknowledged is durable, so there is nothing to write out or take down.
    fn exit(&self) -> ! {
        let _ = std::fs::remove_file(&self.socket);
        // SAFETY: it ends the process, without the destructors that expect SPDK to have stopped.
        unsafe { libc::_exit(0) }
    }
}

fn bare_status(state: pb::State) -> pb::Status {
    pb::Status { state: state.into(), ..Default::default() }
}

impl Handler for Runtime {
    fn turn(&mut self) {
        for source in self.context.poller.ready() {
            match (source, &mut self.phase) {
                (Source::Mailbox, _) => self.read_mail(),
                (_, Phase::Open(session)) => session.ready(source),
                _ => {}
            }
        }
        if let Phase::Open(session) = &mut self.phase {
            session.turn();
            if let Some(status) = session.end(&mut self.lasting) {
                self.phase = Phase::Failed(Box::new(status));
            }
        }
        if let Some(deadline) = self.stop_by {
            let is_needed = match &mut self.phase {
                Phase::Open(session) => !session.engine().may_stop(),
                _ => false,
            };
            if !is_needed || Instant::now() >= deadline {
                tracing::info!(
                    "Stopped{}",
                    if is_needed { ", though the other nodes have not taken over" } else { "" }
                );
                self.exit();
            }
        }
    }

    fn tick(&mut self) {
        if let Phase::Open(session) = &mut self.phase {
            session.tick();
        }
        self.offer_proposals(false);
    }

    fn stop(&mut self) {
        tracing::info!("Stopping");
        self.stop_by = Some(Instant::now() + HAND_OVER);
        if let Phase::Open(session) = &mut self.phase {
            session.engine().begin_stopping();
        }
        self.context.reactor.wake();
    }
}
