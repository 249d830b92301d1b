"""Each front end as a real process, behind one method: `say` sends a line and gives all that the user was shown.

Whoever can be asked allows each call once, and picks the last option of each question.
"""

import json
import re
import subprocess
from contextlib import asynccontextmanager
from itertools import count

from tests.support.parts import DSH
from tests.support.web import connected, serving

ERASE_LINE = "\x15"


class Headless:
    can_ask = False

    def __init__(self, patch, id="s"):
        self._command = [DSH, "headless", "--patch", patch, "--session-id", id]

    async def say(self, text):
        done = subprocess.run([*self._command, text], stdin=subprocess.DEVNULL, capture_output=True, text=True)
        return done.stdout + done.stderr


class Chat:
    can_ask = True

    def __init__(self, terminal):
        self._terminal = terminal
        terminal.rests()

    async def say(self, text):
        terminal, answers = self._terminal, {"Type y, a or n": "y", "Type a number": "2"}
        echo = f"\n> {text}\n"
        before = terminal.text.count(echo)
        terminal.type(f"{ERASE_LINE}{text}\r")
        while True:
            terminal.until(lambda: any(hint in terminal.text for hint in answers) or self._rests(echo, before))
            if not (hint := next((hint for hint in answers if hint in terminal.text), None)):
                return terminal.text.rpartition(echo)[2]
            terminal.type(f"{answers[hint]}\r")
            terminal.until(lambda hint=hint: hint not in terminal.text)

    def _rests(self, echo, before):
        text = self._terminal.text
        box = re.search(r"\n>.*\n.*gen \d+", text.rpartition(echo)[2])
        return text.count(echo) > before and box and not re.search("Ctrl-C stops|Waiting for a pause", text)


class Rpc:
    can_ask = True

    def __init__(self, process):
        self.process = process
        self.heard = []
        self._ids = count(1)

    def write(self, **message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.process.stdin.flush()

    def ask(self, method, **params):
        self.write(id=(id := next(self._ids)), method=method, params=params)
        for line in self.process.stdout:
            message = json.loads(line)
            if "method" not in message and message["id"] == id:
                assert "error" not in message, message
                return message["result"]
            self.heard.append(message)
            if "id" in message:
                self.write(id=message["id"], result=self.reply(message["method"], message["params"]))
        raise AssertionError("the server hung up")

    def told(self, method):
        told, self.heard = [message["params"] for message in self.heard if message["method"] == method], []
        return json.dumps(told)


class Sdk(Rpc):
    profile = "sdk"
    id = "s"

    def begin(self, work):
        self.ask("initialize", capabilities=dict.fromkeys(("approvals", "questions", "commands", "items"), True))

    def reply(self, method, params):
        if method == "approval/request":
            return {"answer": "once"}
        return {"answers": [question["options"][-1] for question in params["questions"]]}

    async def say(self, text):
        self.ask("session/prompt", sessionId=self.id, contentBlocks=[{"type": "text", "text": text}])
        self.ask("session/wait", sessionId=self.id)
        return self.told("session.item")


class Acp(Rpc):
    profile = "acp"

    def begin(self, work):
        self.ask("initialize", protocolVersion=1)
        self.id = self.ask("session/new", cwd=str(work), mcpServers=[])["sessionId"]

    def reply(self, method, params):
        allowing = [option for option in params["options"] if option["kind"] == "allow_once"]
        return {"outcome": {"outcome": "selected", "optionId": allowing[-1]["optionId"]}}

    async def say(self, text):
        self.ask("session/prompt", sessionId=self.id, prompt=[{"type": "text", "text": text}])
        return self.told("session/update")


@asynccontextmanager
async def over_stdio(kind, patch, work, *flags):
    command = [DSH, kind.profile, "--patch", patch, *flags]
    with subprocess.Popen(command, cwd=work, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            client = kind(process)
            client.begin(work)
            yield client
        finally:
            process.terminate()


class Web:
    can_ask = True

    def __init__(self, page):
        self._page = page

    async def say(self, text):
        page = self._page
        start, answered = len(page.heard), set()
        # A rewind starts the transcript again, perhaps before any frame has carried the command's echo.
        sign = '"session"' if text.startswith("/rewind") else '"kind": "user"'
        assert "error" not in await page.ask("send", text=text)
        while True:
            await page.until(lambda: self._waiting(answered) or self._rests(start, sign))
            if not (ask := self._waiting(answered)):
                return page.heard[start:]
            answered.add(ask["id"])
            answer = "once" if "approval" in ask else [question["options"][-1] for question in ask["questions"]]
            await page.ask("answer", ask=ask["id"], answer=answer)

    def _waiting(self, answered):
        return next((ask for ask in self._page.state["asks"] if ask["id"] not in answered), None)

    def _rests(self, start, sign):
        """Frames come apart from replies, and one that was cut short says nothing of the turn."""
        page = self._page
        return sign in page.heard[start:] and not (page.state["behind"] or page.state["turn"])


@asynccontextmanager
async def in_a_page(patch, work):
    with serving("web", "--patch", patch, cwd=work) as served:
        async with connected(served) as page:
            yield Web(page)


class Pi:
    can_ask = True

    def __init__(self, rpc):
        self._rpc = rpc

    async def say(self, text):
        rpc = self._rpc
        start = len(rpc.notices)
        rpc.prompt(text)
        while True:
            heard = rpc.until(lambda m: m["type"] == "agent_settled" or m.get("method") in ("confirm", "select"))
            if heard["type"] == "agent_settled":
                break
            reply = {"confirmed": True} if heard["method"] == "confirm" else {"value": heard["options"][-2]}
            rpc.write(type="extension_ui_response", id=heard["id"], **reply)
        answer = [message for message in rpc.heard if message["type"] == "message_end"][-1]["message"]
        return json.dumps([answer["content"], rpc.notices[start:]])
