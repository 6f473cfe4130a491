//! Answers the agent, and takes the engine from closed to open.

use std::path::PathBuf;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use orlop_proto::{self as pb, request::Call, response::Result as Answer};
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
    asker: Option<(mpsc::Sender<Answer>, Instant)>,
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
                Message::Call(Call::Proposals(pb::GetProposals { wait_ms }), reply) => {
                    self.offer_proposals(true);
                    self.asker = Some((
                        reply,
                        Instant::now() + Duration::from_millis(wait_ms.min(MAX_WAIT_MS).into()),
                    ));
                    self.offer_proposals(false);
                }
                Message::Call(call, reply) => {
                    let answer = self.call(call).unwrap_or_else(Answer::Error);
                    // The agent may have gone.
                    let _ = reply.send(answer);
                }
                Message::Add((drive, mut nvme), reply) => {
                    let added = match &mut self.phase {
                        Phase::Open(session) if session.serving() => session.add(drive, &mut nvme),
                        _ => Err("the store is not open"),
                    };
                    nvme.into_iter().for_each(drives::let_go);
                    let _ = reply.send(
                        added
                            .map_or_else(|why| Answer::Error(why.into()), |()| Answer::Status(self.status())),
                    );
                }
                Message::Accelerator(attached, reply) => {
                    match &mut self.phase {
                        Phase::Open(session) => session.accelerators.register(attached),
                        _ => self.lasting.accelerators.register(attached),
                    }
                    let _ = reply.send(Answer::Status(self.status()));
                }
                Message::Opened(opened) => self.opened(opened),
            }
        }
    }

    /// With `now`, the asker gets an answer even if there are none.
    fn offer_proposals(&mut self, now: bool) {
        let Some((reply, until)) = &self.asker else { return };
        let proposals = match &mut self.phase {
            Phase::Open(session) if session.serving() => session.engine().proposals(),
            _ => Vec::new(),
        };
        if now || !proposals.is_empty() || Instant::now() >= *until {
            let _ = reply.send(Answer::Proposals(pb::Proposals { proposals }));
            self.asker = None;
        }
    }

    fn call(&mut self, call: Call) -> Result<Answer, String> {
        match (call, &mut self.phase) {
            (Call::Open(request), Phase::Closed | Phase::Failed(_)) => self.open(request),
            (Call::Apply(update), Phase::Open(session)) if session.serving() => session.apply(update)?,
            (Call::Destage(_), Phase::Open(session)) if session.serving() => session.engine().destage(),
            (Call::Scrub(order), Phase::Open(session)) if session.serving() => session.engine().scrub(order),
            (Call::Drain(order), Phase::Open(session)) if session.serving() => {
                session.engine().drain(&order.path)?
            }
            (Call::Listen(pb::Listen { ip }), Phase::Open(session)) if session.serving() => {
                session.listen(&ip)?
            }
            (Call::Card(accelerator), Phase::Open(session)) if session.serving() => {
                session.accelerators.check(&accelerator)?
            }
            (Call::Catalog(_), Phase::Open(session)) if session.serving() => {
                return Ok(Answer::Catalog(session.engine().catalog()));
            }
            (Call::Changes(query), Phase::Open(session)) if session.serving() => {
                return Ok(Answer::Changes(session.engine().changes(query)?));
            }
            (Call::Traffic(_), Phase::Open(session)) => return Ok(Answer::Traffic(session.traffic())),
            (Call::Credentials(given), phase) => {
                self.credentials = Credentials::new(given).map_err(|error| error.to_string())?;
                if let Phase::Open(session) = phase {
                    session.use_credentials(self.credentials.clone());
                }
            }
            (
                Call::Apply(_)
                | Call::Destage(_)
                | Call::Scrub(_)
                | Call::Drain(_)
                | Call::Listen(_)
                | Call::Card(_)
                | Call::Traffic(_)
                | Call::Catalog(_)
                | Call::Changes(_),
                _,
            ) => {
                return Err("The engine is not serving. Open its store, and wait until it is.".into());
            }
            (Call::Open(_) | Call::Status(_) | Call::Probe(_) | Call::Add(_) | Call::Proposals(_), _) => {}
        }
        Ok(Answer::Status(self.status()))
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
