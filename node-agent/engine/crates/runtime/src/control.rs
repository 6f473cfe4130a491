//! The agent's socket. A thread for each connection parses and waits, so the reactor does neither.

use std::fs::{self, Permissions};
use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use orlop_proto::{self as pb, request::Call, response::Result as Answer};
use prost::Message as _;
use socket2::{Domain, SockAddr, Socket, Type};

use crate::blocking::{self, while_busy};
use crate::mailbox::{Message, Sender};
use crate::{Options, accelerators, drives};

const MAX_MESSAGE: usize = 16 << 20;
const MAX_CONNECTIONS: usize = 16;

/// Returns what starts to answer, for when SPDK runs and can be given devices.
pub fn listen(path: &Path, reactor: Sender, options: Options) -> io::Result<impl FnOnce() + use<>> {
    let listener = while_busy(|| bind(path)).map_err(|error| {
        io::Error::other(format!(
            "cannot make the socket {}: {error}. Give --socket another path.",
            path.display()
        ))
    })?;
    let serve = move || {
        let open = Arc::new(());
        for stream in listener.incoming() {
            match stream {
                Ok(stream) if Arc::strong_count(&open) <= MAX_CONNECTIONS => {
                    let (counted, reactor) = (open.clone(), reactor.clone());
                    // If no thread can start, the connection closes and the agent tries again.
                    let _ = blocking::spawn("control", move || {
                        let _counted = counted;
                        let _ = converse(&stream, &reactor, options);
                    });
                }
                Ok(stream) => {
                    let refusal = format!("The engine has {MAX_CONNECTIONS} control connections. Close one.");
                    let _ = answer(&stream, Answer::Error(refusal));
                }
                Err(_) => std::thread::sleep(Duration::from_millis(100)),
            }
        }
    };
    Ok(move || blocking::spawn("control", serve).expect("a thread can start"))
}

fn bind(path: &Path) -> io::Result<UnixListener> {
    if fs::symlink_metadata(path).is_ok_and(|found| found.file_type().is_socket()) {
        if UnixStream::connect(path).is_ok() {
            return Err(io::Error::new(ErrorKind::AddrInUse, "another engine is listening there"));
        }
        fs::remove_file(path)?;
    }
    // No one can connect before `listen`, so the wider permissions are never of use.
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.bind(&SockAddr::unix(path)?)?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    socket.listen(64)?;
    Ok(socket.into())
}

fn converse(stream: &UnixStream, reactor: &Sender, options: Options) -> io::Result<()> {
    let mut reader = BufReader::new(stream);
    loop {
        let result = match read_request(&mut reader) {
            Ok(Some(Call::Probe(probe))) => match drives::probe(&probe.path) {
                Ok(label) => Answer::Probed(pb::Probed { label }),
                Err(error) => Answer::Error(error.to_string()),
            },
            Ok(Some(Call::Add(spec))) => match drives::take(&spec, options) {
                Ok(mut taken) => match drives::is_unlabelled(&mut taken) {
                    true => ask(reactor, |reply| Message::Add(taken, reply))?,
                    false => Answer::Error("it has an Orlop label, or cannot be read".into()),
                },
                Err(error) => Answer::Error(format!("the engine cannot open it. {error}")),
            },
            Ok(Some(Call::Card(accelerator))) => {
                match ask(reactor, |reply| Message::Call(Call::Card(accelerator.clone()), reply))? {
                    refusal @ Answer::Error(_) => refusal,
                    _ => ask(reactor, |reply| {
                        Message::Accelerator(accelerators::attach(accelerator, options), reply)
                    })?,
                }
            }
            Ok(Some(call)) => ask(reactor, |reply| Message::Call(call, reply))?,
            Ok(None) => {
                Answer::Error("The engine does not know this call. Run the agent of its release.".into())
            }
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                return answer(
                    stream,
                    Answer::Error(format!("The engine cannot read the request: {error}.")),
                );
            }
            Err(error) => return Err(error),
        };
        answer(stream, result)?;
    }
}

fn ask(reactor: &Sender, message: impl FnOnce(mpsc::Sender<Answer>) -> Message) -> io::Result<Answer> {
    let (reply, replied) = mpsc::channel();
    reactor.send(message(reply));
    replied.recv().map_err(io::Error::other)
}

fn read_request(reader: &mut impl Read) -> io::Result<Option<Call>> {
    let mut prefix = Vec::new();
    while prefix.last().is_none_or(|byte| byte & 0x80 != 0) && prefix.len() < 10 {
        let mut byte = [0];
        reader.read_exact(&mut byte)?;
        prefix.extend(byte);
    }
    let len = prost::decode_length_delimiter(&prefix[..])?;
    if len > MAX_MESSAGE {
        return Err(io::Error::new(ErrorKind::InvalidData, "it is longer than 16 MiB"));
    }
    let mut body = Vec::new();
    if reader.take(len as u64).read_to_end(&mut body)? < len {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    Ok(pb::Request::decode(&body[..])?.call)
}

fn answer(mut stream: &UnixStream, result: Answer) -> io::Result<()> {
    stream.write_all(&pb::Response { result: Some(result) }.encode_length_delimited_to_vec())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_are_read_one_by_one() {
        let calls = [Call::Probe(pb::Probe { path: "p".repeat(300) }), Call::Status(pb::GetStatus {})];
        let encode = |call: &Call| pb::Request { call: Some(call.clone()) }.encode_length_delimited_to_vec();
        let bytes: Vec<u8> = calls.iter().flat_map(encode).collect();
        let mut reader = &bytes[..];
        for call in calls {
            assert_eq!(read_request(&mut reader).unwrap(), Some(call));
        }
    }

    #[test]
    fn garbage_is_refused() {
        let refusal = |mut bytes: &[u8]| read_request(&mut bytes).unwrap_err().kind();
        assert_eq!(refusal(&[0xff; 64]), ErrorKind::InvalidData);
        assert_eq!(refusal(&[0x81, 0x80, 0x80, 0x08]), ErrorKind::InvalidData, "16 MiB and a byte");
        assert_eq!(refusal(&[2, 0xff, 0xff]), ErrorKind::InvalidData);
        assert_eq!(refusal(&[4, 0x22, 0]), ErrorKind::UnexpectedEof, "a whole call, but cut short");
    }

    #[test]
    fn only_a_dead_socket_is_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("socket");
        let first = bind(&path).unwrap();
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
        assert!(bind(&path).is_err());
        drop(first);
        bind(&path).unwrap();

        let file = folder.path().join("file");
        fs::write(&file, "kept").unwrap();
        assert!(bind(&file).is_err());
        assert_eq!(fs::read(&file).unwrap(), b"kept");
    }
}
