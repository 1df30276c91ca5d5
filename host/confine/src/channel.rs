//! What the gate outside and the keeper inside say to each other. Nobody else holds either end.

use std::ffi::OsString;
use std::io::{IoSlice, IoSliceMut, Read, Write};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use anyhow::{Result, anyhow, ensure};
use parking_lot::Mutex;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(crate) enum Order {
    /// The project's folders, none of which is in another.
    Prepare(Vec<OsString>),
    Cover(Vec<Cover>),
    /// Answered with a socket that listens on this port of the loopback inside.
    Listen(u16),
    /// Answered with a socket that listens at [`crate::DOOR`].
    Door,
    /// Answered with a connection to this port inside.
    Connect(u16),
    /// Comes with standard input, output and error, and a channel for [`Event`]s.
    Start(Launch),
    /// For the program.
    Signal(i32),
    /// For each process inside.
    SignalAll(i32),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Launch {
    pub(crate) words: Vec<OsString>,
    pub(crate) variables: Vec<(OsString, OsString)>,
    pub(crate) cwd: OsString,
}

/// What a path looks like inside. It can then be neither removed nor renamed, and nor can any folder
/// above it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Cover {
    pub(crate) path: OsString,
    pub(crate) kind: CoverKind,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum CoverKind {
    /// Nothing else changes.
    Pinned,
    ReadOnly,
    /// Within a folder that is read-only.
    Writable,
    /// An empty file or folder.
    Empty,
    /// The stand-in with this number.
    StandIn(usize),
    /// A folder that has only that stand-in, as Git's settings.
    Shelter(usize),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Event {
    Stopped,
    Exited(u8),
    Killed(i32),
}

pub(crate) type Reply = Result<(), String>;

pub(crate) struct Channel(pub(crate) UnixStream);

/// The gate's end, which its threads share.
pub(crate) struct Keeper(pub(crate) Mutex<Channel>);

impl Cover {
    pub(crate) fn new(path: impl Into<OsString>, kind: CoverKind) -> Self {
        Self { path: path.into(), kind }
    }
}

impl Keeper {
    pub(crate) fn ask(&self, order: &Order, files: &[BorrowedFd<'_>]) -> Result<Vec<OwnedFd>> {
        let channel = self.0.lock();
        channel.send(order, files)?;
        let (reply, files) = channel.receive::<Reply>()?;
        reply.map(|()| files).map_err(|cause| anyhow!(cause))
    }
}

impl Channel {
    pub(crate) fn send(&self, message: &impl Serialize, files: &[BorrowedFd<'_>]) -> Result<()> {
        let body = serde_json::to_vec(message)?;
        let length = u32::try_from(body.len())?.to_le_bytes();
        let mut space = [0; rustix::cmsg_space!(ScmRights(8))];
        let mut attached = SendAncillaryBuffer::new(&mut space);
        if !files.is_empty() {
            attached.push(SendAncillaryMessage::ScmRights(files));
        }
        let head = [IoSlice::new(&length)];
        rustix::net::sendmsg(&self.0, &head, &mut attached, SendFlags::NOSIGNAL)?;
        Ok((&self.0).write_all(&body)?)
    }

    pub(crate) fn receive<M: DeserializeOwned>(&self) -> Result<(M, Vec<OwnedFd>)> {
        let mut length = [0; 4];
        let mut space = [0; rustix::cmsg_space!(ScmRights(8))];
        let mut attached = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::WAITALL;
        let head = rustix::io::retry_on_intr(|| {
            rustix::net::recvmsg(&self.0, &mut [IoSliceMut::new(&mut length)], &mut attached, flags)
        })?;
        ensure!(head.bytes == length.len(), "the sandbox has ended");
        let mut files = Vec::new();
        for message in attached.drain() {
            if let RecvAncillaryMessage::ScmRights(sent) = message {
                files.extend(sent);
            }
        }
        let mut body = vec![0; u32::from_le_bytes(length) as usize];
        (&self.0).read_exact(&mut body)?;
        Ok((serde_json::from_slice(&body)?, files))
    }
}
