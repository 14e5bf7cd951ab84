//! The command on a pseudo-terminal, and the screen that a user would see.

use std::io::Write;

use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};

use super::process::{Capture, send_signal, wait_until};
use super::{COMMAND, Sandbox};

pub const PROMPT: &str = "insert-new> ";
pub const COLUMNS: u16 = 80;
/// So tall that nothing scrolls away.
const ROWS: u16 = 300;
/// The editor turns bracketed paste on each time that it is ready for keys.
const READY: &str = "\x1b[?2004h";

pub struct Terminal {
    child: Box<dyn Child + Send + Sync>,
    master: Box<dyn MasterPty + Send>,
    keyboard: Box<dyn Write + Send>,
    output: Capture,
    /// How much output came before the last `submit`.
    mark: usize,
}

impl Terminal {
    /// A REPL at its first prompt. `arguments` are as `sh` takes them.
    pub fn open(sandbox: &Sandbox, arguments: &str) -> Self {
        let mut terminal = Self::start(sandbox, arguments);
        terminal.answer();
        terminal
    }

    pub fn start(sandbox: &Sandbox, arguments: &str) -> Self {
        let mut command = CommandBuilder::new("/bin/sh");
        command.args(["-c", &format!("exec \"$0\" {arguments}"), COMMAND]);
        command.cwd(sandbox.path(""));
        command.env_clear();
        command.env("TERM", "xterm");
        for (name, value) in sandbox.program(COMMAND).get_envs() {
            command.env(name, value.unwrap());
        }
        let pair =
            native_pty_system().openpty(PtySize { rows: ROWS, cols: COLUMNS, ..PtySize::default() }).unwrap();
        let (child, master) = (pair.slave.spawn_command(command).unwrap(), pair.master);
        let (keyboard, output) =
            (master.take_writer().unwrap(), Capture::new(master.try_clone_reader().unwrap()));
        Self { child, master, keyboard, output, mark: 0 }
    }

    pub fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    /// Presses keys that end a line, and does not wait.
    pub fn submit(&mut self, keys: &str) {
        self.mark = self.output.text().len();
        self.press(keys);
    }

    /// Waits for the next prompt, and gives what appeared between the submitted line and it.
    #[track_caller]
    pub fn answer(&mut self) -> String {
        self.until("a prompt", |terminal| {
            terminal.bytes()[terminal.mark..].contains(READY) && terminal.line().ends_with("> ")
        });
        let bytes = self.bytes();
        let answer = bytes[self.mark..].split(READY).next().unwrap();
        let answer = answer.split_once("\x1b[?2004l").map_or(answer, |(_, after_typing)| after_typing);
        render(answer).screen().contents().trim_matches('\n').to_owned()
    }

    #[track_caller]
    pub fn enter(&mut self, line: &str) -> String {
        self.submit(&format!("{line}\r"));
        self.answer()
    }

    /// Drops what is typed, with Ctrl-C.
    #[track_caller]
    pub fn discard(&mut self) {
        self.submit("\x03");
        self.answer();
    }

    /// Fails with the screen if the command ends first, or if it never happens.
    #[track_caller]
    pub fn until(&mut self, what: &str, mut happened: impl FnMut(&Self) -> bool) {
        let mut done = false;
        wait_until(what, || {
            let ended = self.output.is_closed();
            done = happened(self);
            done || ended
        });
        assert!(done, "ended before {what}");
    }

    #[track_caller]
    pub fn until_shown(&mut self, text: &str) {
        self.until(text, |terminal| terminal.text().contains(text));
    }

    /// Everything that the command wrote, with its escape sequences.
    pub fn bytes(&self) -> String {
        self.output.text()
    }

    pub fn screen(&self) -> vt100::Screen {
        render(&self.bytes()).screen().clone()
    }

    pub fn text(&self) -> String {
        self.screen().contents()
    }

    /// The cursor's line, up to the cursor.
    pub fn line(&self) -> String {
        let screen = self.screen();
        let (row, column) = screen.cursor_position();
        screen.contents_between(row, 0, row, column)
    }

    /// Whether typed lines are echoed and edited by the terminal itself, as a shell expects.
    pub fn is_cooked(&self) -> bool {
        format!("{:?}", self.master.get_termios().unwrap().local_flags).contains("ICANON")
    }

    pub fn signal(&self, name: &str) {
        send_signal(self.child.process_id().unwrap(), name);
    }

    /// Waits for the end, and gives the exit status.
    #[track_caller]
    pub fn status(&mut self) -> u32 {
        wait_until("the end", || self.output.is_closed());
        self.child.wait().unwrap().exit_code()
    }
}

fn render(bytes: &str) -> vt100::Parser {
    let mut parser = vt100::Parser::new(ROWS, COLUMNS, 0);
    parser.process(bytes.as_bytes());
    parser
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The screen:\n{}", self.text());
        }
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}
