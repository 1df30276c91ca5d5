//! Where commands inside reach the gate. Nothing that arrives here is trusted.

use std::sync::Arc;

use anyhow::{Context, Result};
use oncegate_hook::EVENT_BYTES_MAX;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::OwnedWriteHalf;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{Semaphore, mpsc};

use super::hook::Hook;
use super::messages::{Answer, Request};
use super::outside::Commands;
use super::report::Report;
use super::servers::Servers;

/// Each may hold an event in memory.
const VISITS_MAX: usize = 64;
/// As a shell says that a command could not be run.
const NOT_RUN: u8 = 126;

pub(super) struct Door {
    pub(super) commands: Commands,
    pub(super) servers: Servers,
    pub(super) report: Arc<Report>,
}

impl Door {
    pub(super) async fn serve(self: Arc<Self>, listener: UnixListener) {
        let room = Arc::new(Semaphore::new(VISITS_MAX));
        while let Ok(place) = room.clone().acquire_owned().await {
            if let Ok((stream, _)) = listener.accept().await {
                let door = self.clone();
                tokio::spawn(async move { (door.visit(stream).await, place) });
            }
        }
    }

    async fn visit(self: Arc<Self>, stream: UnixStream) -> Result<()> {
        let (reader, mut writer) = stream.into_split();
        let mut reader = BufReader::new(reader);
        let mut line = String::new();
        (&mut reader).take(2 * EVENT_BYTES_MAX as u64).read_line(&mut line).await?;
        let request = serde_json::from_str(&std::mem::take(&mut line));
        let (answers, mut unsent) = mpsc::channel(4);
        let work = async move |door: Arc<Self>, request| {
            let status = match request {
                Ok(Request::Outside { words, cwd }) => {
                    door.commands.run(&words, &cwd, &answers).await
                }
                Ok(Request::Hook { client, event }) => door.hook(client, event, &answers).await,
                Ok(Request::Server { .. }) => Ok(NOT_RUN),
                Err(error) => Err(anyhow::Error::new::<serde_json::Error>(error)
                    .context("the request cannot be read")),
            };
            if let Err(error) = &status {
                _ = answers.send(Answer::note(&format!("{error:#}"))).await;
            }
            _ = answers.send(Answer::Status(status.unwrap_or(NOT_RUN))).await;
        };
        if let Ok(Request::Server { name }) = &request {
            return match self.servers.start(name, &self.commands.outside).await {
                Ok(server) => {
                    send(&mut writer, &Answer::Open).await?;
                    self.servers.relay(name, server, reader, writer).await
                }
                Err(error) => {
                    self.report.add(&format!("{error:#}"));
                    send(&mut writer, &Answer::note(&format!("{error:#}"))).await?;
                    send(&mut writer, &Answer::Status(NOT_RUN)).await
                }
            };
        }
        let sending = async {
            while let Some(answer) = unsent.recv().await {
                send(&mut writer, &answer).await?;
            }
            Ok(())
        };
        tokio::select! {
            ((), sent) = async { tokio::join!(work(self, request), sending) } => sent,
            // Whoever asked has gone.
            _ = reader.read_u8() => Ok(()),
        }
    }

    async fn hook(
        self: Arc<Self>,
        client: String,
        event: String,
        answers: &mpsc::Sender<Answer>,
    ) -> Result<u8> {
        let client = super::clients::named(&client).context("there is no such client")?;
        let root = &self.servers.root;
        let hook = Hook { client, terms: &self.commands.terms, report: &self.report, root };
        // Of all failures, only this status stops every client.
        let answer = match hook.answer(&event).await {
            Ok(answer) => answer,
            Err(error) => {
                return Ok(answers.send(Answer::note(&format!("{error:#}"))).await.map(|()| 2)?);
            }
        };
        if let Some(answer) = answer {
            answers.send(Answer::Output(format!("{answer}\n").into())).await?;
        }
        Ok(0)
    }
}

async fn send(writer: &mut OwnedWriteHalf, answer: &Answer) -> Result<()> {
    Ok(writer.write_all((serde_json::to_string(answer)? + "\n").as_bytes()).await?)
}
