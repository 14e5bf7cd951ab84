//! What the line editor does not offer of the terminal.

#[cfg(unix)]
pub use unix::{is_key_waiting, restorer};

#[cfg(unix)]
mod unix {
    use std::fs::File;
    use std::io::{Write, stdin};
    use std::os::fd::AsFd;

    use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
    use nix::sys::termios::{SetArg, tcgetattr, tcsetattr};

    /// Puts the terminal back as it is now, for an exit while the editor has it in raw mode.
    pub fn restorer() -> impl FnOnce() + Send {
        const BRACKETED_PASTE_OFF: &[u8] = b"\x1b[?2004l\n";
        let modes = tcgetattr(stdin());
        move || {
            let _ = modes.and_then(|modes| tcsetattr(stdin(), SetArg::TCSANOW, &modes));
            let terminal = File::options().write(true).open("/dev/tty");
            drop(terminal.and_then(|mut terminal| terminal.write_all(BRACKETED_PASTE_OFF)));
        }
    }

    pub fn is_key_waiting() -> bool {
        poll(&mut [PollFd::new(stdin().as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) != Ok(0)
    }
}

#[cfg(not(unix))]
pub fn restorer() -> impl FnOnce() + Send {
    || {}
}

#[cfg(not(unix))]
pub fn is_key_waiting() -> bool {
    true
}
