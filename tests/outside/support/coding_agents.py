"""The real clients of four coding agents, headless, with a mock model and no gate but a hook."""

import contextlib
import json
import os
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

from support.mock_model import MockModel

KEY = "made-up-key"


def shell(command):
    return lambda client: client.shell(command)


def read(path):
    return lambda client: client.read(str(client.project / path))


def write(path, text):
    return lambda client: client.write(str(client.project / path), text)


def call(name, arguments):
    """Any tool, by the name that the client gives the model."""
    return lambda _: (name, arguments)


def folder_of(program):
    found = shutil.which(program)
    assert found, f"{program} is not on the PATH"
    return str(Path(found).absolute().parent)


class Client:
    program = None
    # What comes before its name on the command line, and after it.
    wrapper, options = (), ()
    # Options too, but Codex takes them as a subcommand just before the prompt.
    last_options = ()

    def __init__(self, home, project):
        self.home, self.project = Path(home), Path(project)
        self.home.mkdir(parents=True, exist_ok=True)
        folders = [folder_of(self.program), folder_of("node"), "/usr/bin", "/bin"]
        self.environment = {"PATH": os.pathsep.join(folders), "HOME": str(self.home)}
        self.environment |= self.prepare()

    def run(self, prompt, steps, seconds=120):
        """What the model got back from each step. `output` and `requests` keep the rest."""
        with MockModel(step(self) for step in steps) as model:
            arguments, variables = self.launch(prompt, model.url)
            place = -1 if self.program == "codex" else 0
            arguments[place:place] = self.last_options
            process = subprocess.Popen(
                [*self.wrapper, self.program, *self.options, *arguments],
                cwd=self.project,
                env=self.environment | variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                start_new_session=True,
            )
            try:
                self.output, _ = process.communicate(timeout=seconds)
            finally:
                # Most of these programs are launchers, whose children would outlive them.
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        self.requests = model.requests
        assert len(model.results) == len(model.calls), self.output
        return model.results


class Claude(Client):
    program = "claude"

    def prepare(self):
        return {
            "ANTHROPIC_API_KEY": KEY,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_AUTOUPDATER": "1",
            # Root may not turn the permission prompts off without this.
            "IS_SANDBOX": "1",
        }

    def launch(self, prompt, url):
        return ["--dangerously-skip-permissions", "-p", prompt], {"ANTHROPIC_BASE_URL": url}

    def run_with_prompts(self, steps, answers):
        """As an editor runs it, with a user who answers each prompt. Returns the questions."""
        streams = ["--input-format=stream-json", "--output-format=stream-json", "--verbose"]
        command = [self.program, *streams, "--permission-prompt-tool=stdio", "--allowedTools=Bash"]
        asked = []
        with MockModel(step(self) for step in steps) as model:
            own = {"ANTHROPIC_BASE_URL": model.url, "CLAUDE_CODE_ENTRYPOINT": "claude-vscode"}
            own["ANTHROPIC_AUTH_TOKEN"] = KEY
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            options = {"cwd": self.project, "env": self.environment | own, **pipes}
            with subprocess.Popen([*command, "--permission-mode=default"], **options) as process:

                def send(**message):
                    print(json.dumps(message), file=process.stdin, flush=True)

                send(type="user", message={"role": "user", "content": "Go on"})
                for message in map(json.loads, process.stdout):
                    if message["type"] == "result":
                        process.stdin.close()
                    elif message["type"] == "control_request":
                        asked.append(message["request"]["input"])
                        answer = {"behavior": answers[len(asked) - 1], "message": "No"}
                        response = {"subtype": "success", "request_id": message["request_id"]}
                        send(type="control_response", response=response | {"response": answer})
        return asked

    def shell(self, command):
        return "Bash", {"command": command}

    def read(self, path):
        return "Read", {"file_path": path}

    def write(self, path, text):
        return "Write", {"file_path": path, "content": text}


class Codex(Client):
    program = "codex"
    trusts_hooks = True

    def prepare(self):
        (self.home / ".codex").mkdir(exist_ok=True)
        return {"MOCK_KEY": KEY}

    def launch(self, prompt, url):
        settings = [
            # Codex offers apply_patch only to a model that it knows.
            'model="gpt-5.5"',
            'model_provider="mock"',
            f'model_providers.mock={{name="mock",base_url="{url}/v1",env_key="MOCK_KEY"}}',
            f'projects={{{json.dumps(str(self.project))}={{trust_level="trusted"}}}}',
            "analytics.enabled=false",
            "check_for_update_on_startup=false",
            "features.plugins=false",
        ]
        flags = ["--skip-git-repo-check", "--dangerously-bypass-approvals-and-sandbox"]
        flags += ["--dangerously-bypass-hook-trust"] * self.trusts_hooks
        return ["exec", *flags, *(f"--config={setting}" for setting in settings), prompt], {}

    def shell(self, command):
        # A login shell would replace the PATH.
        return "exec_command", {"cmd": command, "login": False}

    def read(self, path):
        return self.shell(f"cat {shlex.quote(path)}")

    def write(self, path, text):
        lines = "".join(f"+{line}\n" for line in text.splitlines())
        return "apply_patch", f"*** Begin Patch\n*** Add File: {path}\n{lines}*** End Patch\n"


class Gemini(Client):
    program = "gemini"

    def prepare(self):
        settings = {
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "privacy": {"usageStatisticsEnabled": False},
            "security": {"auth": {"selectedType": "gemini-api-key"}},
        }
        file = self.home / ".gemini" / "settings.json"
        if not file.exists():
            file.parent.mkdir(exist_ok=True)
            file.write_text(json.dumps(settings))
        return {
            "GEMINI_API_KEY": KEY,
            "GEMINI_CLI_NO_RELAUNCH": "true",
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
        }

    def launch(self, prompt, url):
        # With no model named, it first asks a model which one to use.
        return ["--yolo", "-m", "gemini-2.5-pro", "-p", prompt], {"GOOGLE_GEMINI_BASE_URL": url}

    def shell(self, command):
        return "run_shell_command", {"command": command}

    def read(self, path):
        return "read_file", {"file_path": path}

    def write(self, path, text):
        return "write_file", {"file_path": path, "content": text}


class Copilot(Client):
    program = "copilot"

    def prepare(self):
        return {
            # This also trusts the folder, without which the project's hooks do not load.
            "COPILOT_ALLOW_ALL": "true",
            "COPILOT_AUTO_UPDATE": "false",
            "COPILOT_MODEL": "mock",
            "COPILOT_OFFLINE": "true",
            "COPILOT_PROVIDER_API_KEY": KEY,
        }

    def launch(self, prompt, url):
        return ["--allow-all", "-p", prompt], {"COPILOT_PROVIDER_BASE_URL": f"{url}/v1"}

    def shell(self, command):
        return "bash", {"command": command, "description": "A step"}

    def read(self, path):
        return "view", {"path": path}

    def write(self, path, text):
        return "create", {"path": path, "file_text": text}


CLIENTS = {client.program: client for client in [Claude, Codex, Gemini, Copilot]}
