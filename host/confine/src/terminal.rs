//! A terminal of the program's own, which the gate relays to the real one. The program never holds the
//! real one, so it can neither type into that nor read it after the run.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::OwnedFd;
use std::thread::JoinHandle;

use anyhow::Result;
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, OptionalActions, OutputModes, Termios};

pub(crate) struct Terminal {
    /// Where the program's output goes.
    screen: File,
    relay: File,
    /// The keyboard's modes as they were, if the program gets its keys.
    keyboard: Option<Termios>,
    shown: Option<JoinHandle<()>>,
}

/// Puts the program's own terminal in the place of each of `streams` that is the real one.
pub(crate) fn stand_in_for(streams: &mut [OwnedFd; 3]) -> Result<Option<Terminal>> {
    let Some(screen) = streams.iter().rev().find(|stream| stream.is_terminal()) else {
        return Ok(None);
    };
    let screen = File::from(screen.try_clone()?);
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let relay = pty::openpt(flags)?;
    pty::unlockpt(&relay)?;
    let own = pty::ioctl_tiocgptpeer(&relay, flags)?;

    // A job in the background that read the keyboard would be stopped.
    let is_background =
        termios::tcgetpgrp(&screen).is_ok_and(|job| job != rustix::process::getpgrp());
    let keyboard = termios::tcgetattr(io::stdin()).ok().filter(|_| !is_background);
    let mut modes = termios::tcgetattr(&screen)?;
    if keyboard.is_none() || !io::stdout().is_terminal() {
        // The real terminal goes on doing this, for the rest of a pipeline too.
        modes.output_modes.remove(OutputModes::OPOST);
    }
    termios::tcsetattr(&own, OptionalActions::Now, &modes)?;
    for stream in streams.iter_mut().filter(|stream| stream.is_terminal()) {
        *stream = own.try_clone()?;
    }
    let mut terminal = Terminal { screen, relay: relay.into(), keyboard, shown: None };
    terminal.take_over();
    terminal.start_relaying()?;
    Ok(Some(terminal))
}

impl Terminal {
    /// Passes each key on as it is, so that the program's own terminal gives it its meaning.
    pub(crate) fn take_over(&self) {
        if let Some(mut raw) = self.keyboard.clone() {
            let output_modes = raw.output_modes;
            raw.make_raw();
            if !io::stdout().is_terminal() {
                raw.output_modes = output_modes;
            }
            _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw);
        }
        self.resize();
    }

    pub(crate) fn give_back(&self) {
        if let Some(modes) = &self.keyboard {
            _ = termios::tcsetattr(io::stdin(), OptionalActions::Drain, modes);
        }
    }

    pub(crate) fn resize(&self) {
        _ = termios::tcgetwinsize(&self.screen)
            .map(|size| termios::tcsetwinsize(&self.relay, size));
    }

    /// Shows what is left. Nothing inside may be running.
    pub(crate) fn finish(mut self) {
        _ = self.shown.take().map(JoinHandle::join);
    }

    fn start_relaying(&mut self) -> Result<()> {
        let relay = self.relay.try_clone()?;
        let screen = self.screen.try_clone()?;
        self.shown = Some(std::thread::spawn(move || pass_on(relay, screen)));
        if self.keyboard.is_some() {
            let relay = self.relay.try_clone()?;
            std::thread::spawn(move || pass_on(io::stdin(), relay));
        }
        Ok(())
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.give_back();
    }
}

/// Not `io::copy`, whose splice would hold one terminal's lock while it waits for the other.
fn pass_on(mut from: impl Read, mut to: impl Write) {
    let mut buffer = [0; 16 << 10];
    while let Ok(count @ 1..) = from.read(&mut buffer) {
        _ = to.write_all(buffer.get(..count).unwrap_or_default());
    }
}
