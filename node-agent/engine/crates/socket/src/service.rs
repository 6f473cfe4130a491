//! Turns gRPC requests into calls, and bounds how many are under way.

use std::sync::Arc;

use orlop_proto as pb;
use tokio::sync::Semaphore;
use tonic::{Request, Response};

use crate::call::{Call, Command, Reply, SlowCall};
use crate::generated::engine_server::Engine;

/// Of each kind, so that hung devices delay no other call. Further calls wait their turn.
const MAX_CALLS: usize = 16;

/// Takes calls on the socket's thread, so it must pass them on without blocking.
pub trait Handler: Send + Sync + 'static {
    fn call(&self, call: Call);
    fn slow_call(&self, call: SlowCall);
}

type Answer<T> = tonic::Result<Response<T>>;

pub struct Service {
    handler: Box<dyn Handler>,
    calls: Arc<Semaphore>,
    slow_calls: Arc<Semaphore>,
}

impl Service {
    pub fn new(handler: Box<dyn Handler>) -> Service {
        let limit = || Arc::new(Semaphore::new(MAX_CALLS));
        Service { handler, calls: limit(), slow_calls: limit() }
    }

    async fn call<T>(&self, call: impl FnOnce(Reply<T>) -> Call) -> Answer<T> {
        ask(&self.calls, |reply| self.handler.call(call(reply))).await
    }

    async fn slow_call<T>(&self, call: impl FnOnce(Reply<T>) -> SlowCall) -> Answer<T> {
        ask(&self.slow_calls, |reply| self.handler.slow_call(call(reply))).await
    }

    async fn command(&self, command: Command) -> Answer<pb::Status> {
        self.call(|reply| Call::Command(command, reply)).await
    }
}

async fn ask<T>(limit: &Arc<Semaphore>, start: impl FnOnce(Reply<T>)) -> Answer<T> {
    let (reply, answer) = Reply::new(limit.clone().acquire_owned().await.expect("it is never closed"));
    start(reply);
    match answer.await {
        Ok(answer) => answer.map(Response::new).map_err(tonic::Status::failed_precondition),
        Err(_) => Err(tonic::Status::unavailable("the engine dropped the call")),
    }
}

#[tonic::async_trait]
impl Engine for Service {
    async fn read_status(&self, _: Request<pb::GetStatus>) -> Answer<pb::Status> {
        self.command(Command::Status).await
    }

    async fn open_store(&self, request: Request<pb::Open>) -> Answer<pb::Status> {
        self.command(Command::Open(request.into_inner())).await
    }

    async fn apply_catalog(&self, request: Request<pb::Catalog>) -> Answer<pb::Status> {
        self.command(Command::Apply(request.into_inner())).await
    }

    async fn start_destage(&self, _: Request<pb::Destage>) -> Answer<pb::Status> {
        self.command(Command::Destage).await
    }

    async fn set_scrub(&self, request: Request<pb::Scrub>) -> Answer<pb::Status> {
        self.command(Command::Scrub(request.into_inner())).await
    }

    async fn set_credentials(&self, request: Request<pb::Credentials>) -> Answer<pb::Status> {
        self.command(Command::Credentials(request.into_inner())).await
    }

    async fn drain_drive(&self, request: Request<pb::Drain>) -> Answer<pb::Status> {
        self.command(Command::Drain(request.into_inner())).await
    }

    async fn add_listener(&self, request: Request<pb::Listen>) -> Answer<pb::Status> {
        self.command(Command::Listen(request.into_inner())).await
    }

    async fn await_proposals(&self, request: Request<pb::GetProposals>) -> Answer<pb::Proposals> {
        self.call(|reply| Call::Proposals(request.into_inner(), reply)).await
    }

    async fn judge_swap(&self, request: Request<pb::Swap>) -> Answer<pb::Judgement> {
        self.call(|reply| Call::JudgeSwap(request.into_inner(), reply)).await
    }

    async fn judge_restore(&self, request: Request<pb::Restore>) -> Answer<pb::Judgement> {
        self.call(|reply| Call::JudgeRestore(request.into_inner(), reply)).await
    }

    async fn read_catalog(&self, _: Request<pb::GetCatalog>) -> Answer<pb::Catalog> {
        self.call(Call::Catalog).await
    }

    async fn list_changes(&self, request: Request<pb::GetChanges>) -> Answer<pb::Changes> {
        self.call(|reply| Call::Changes(request.into_inner(), reply)).await
    }

    async fn read_traffic(&self, _: Request<pb::GetTraffic>) -> Answer<pb::Traffic> {
        self.call(Call::Traffic).await
    }

    async fn probe_drive(&self, request: Request<pb::Probe>) -> Answer<pb::Probed> {
        self.slow_call(|reply| SlowCall::Probe(request.into_inner(), reply)).await
    }

    async fn add_drive(&self, request: Request<pb::DriveSpec>) -> Answer<pb::Status> {
        self.slow_call(|reply| SlowCall::Add(request.into_inner(), reply)).await
    }

    async fn use_card(&self, request: Request<pb::Card>) -> Answer<pb::Status> {
        self.slow_call(|reply| SlowCall::Card(request.into_inner(), reply)).await
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::sync::mpsc;
    use std::task::{Context, Poll, Waker};

    use super::*;

    struct Queues(mpsc::Sender<Call>, mpsc::Sender<SlowCall>);

    impl Handler for Queues {
        fn call(&self, call: Call) {
            self.0.send(call).unwrap();
        }

        fn slow_call(&self, call: SlowCall) {
            self.1.send(call).unwrap();
        }
    }

    fn poll<T>(future: impl Future<Output = T>) -> Poll<T> {
        pin!(future).poll(&mut Context::from_waker(Waker::noop()))
    }

    #[test]
    fn abandoned_probes_stay_bounded_and_delay_no_status() {
        let ((call, calls), (slow_call, slow_calls)) = (mpsc::channel(), mpsc::channel());
        let service = Service::new(Box::new(Queues(call, slow_call)));
        let probe = || service.probe_drive(Request::new(pb::Probe::default()));
        for _ in 0..2 * MAX_CALLS {
            assert!(poll(probe()).is_pending());
        }
        let mut hung: Vec<_> = slow_calls.try_iter().collect();
        assert_eq!(hung.len(), MAX_CALLS);

        let mut status = service.read_status(Request::new(pb::GetStatus {}));
        assert!(poll(&mut status).is_pending());
        let Ok(Call::Command(Command::Status, reply)) = calls.try_recv() else { panic!("it was held up") };
        reply.send(Ok(pb::Status::default()));
        assert!(matches!(poll(status), Poll::Ready(Ok(_))));

        let mut waiting = probe();
        assert!(poll(&mut waiting).is_pending() && slow_calls.try_recv().is_err());
        hung.pop();
        assert!(poll(&mut waiting).is_pending());
        drop(slow_calls.try_recv().expect("one has ended, so it starts"));
        assert!(matches!(poll(waiting), Poll::Ready(Err(error)) if error.code() == tonic::Code::Unavailable));
    }
}
