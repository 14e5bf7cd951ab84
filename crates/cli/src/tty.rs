//! Terminal controls that the line editor does not offer.

#[cfg(unix)]
pub use unix::{drop_typed_ahead, is_key_waiting, leave_ctrl_z_to_editor, restorer};

#[cfg(unix)]
mod unix {
    use std::fs::File;
    use std::io::{Write, stdin};
    use std::os::fd::AsFd;

    use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
    use nix::sys::signal::{SigSet, Signal};
    use nix::sys::termios::{FlushArg, SetArg, tcflush, tcgetattr, tcsetattr};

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

    /// Blocks SIGTSTP. Every thread but the editor's calls this: the editor raises that signal and then
    /// returns to raw mode, which would come too early if another thread took the signal.
    pub fn leave_ctrl_z_to_editor() {
        let _ = SigSet::from(Signal::SIGTSTP).thread_block();
    }

    pub fn drop_typed_ahead() {
        let _ = tcflush(stdin(), FlushArg::TCIFLUSH);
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

#[cfg(not(unix))]
pub fn leave_ctrl_z_to_editor() {}

#[cfg(not(unix))]
pub fn drop_typed_ahead() {}
