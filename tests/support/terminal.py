"""An interactive bash on a real terminal, driven through tmux."""
from support.host import wait_until


class Terminal:
    def __init__(self, lab):
        self.lab = lab
        self._run_tmux("new", "-d", "-x", "200", "-y", "100", "PS1='ready> ' bash --norc --noediting")
        self.wait_for_text("ready>")

    def _run_tmux(self, *args):
        return self.lab.check_output(["tmux", "-L", "terminal", *args])

    def type_line(self, line):
        self._run_tmux("send-keys", "-l", line + "\n")

    def press_key(self, key):
        self._run_tmux("send-keys", key)

    def read_screen(self):
        return self._run_tmux("capture-pane", "-p")

    def wait_for_text(self, text):
        try:
            wait_until(lambda: text in self.read_screen(), f"{text!r} on the terminal")
        except AssertionError as error:
            raise AssertionError(f"{error}:\n{self.read_screen()}") from None
