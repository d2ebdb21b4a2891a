"""A stand-in for W&B's server on the loopback, which the real client talks to.

It answers what the client asks and keeps what it is sent. It checks no query against W&B's schema.
"""

import gzip
import itertools
import json
import os
import re
import threading
from collections import defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest
import wandb
import yaml

USER = "ada"
HISTORY, SUMMARY = "wandb-history.jsonl", "wandb-summary.json"


class Run:
    def __init__(self):
        self.fields, self.uploads, self.exit_code = {}, {}, None
        #: Each streamed file's lines by their number. As on W&B, a line sent again replaces one.
        self.lines = defaultdict(dict)

    def rows(self, file=HISTORY):
        return [json.loads(line) for _, line in sorted(self.lines[file].items())]

    @property
    def summary(self):
        return (self.rows(SUMMARY) or [{}])[-1]

    @property
    def config(self):
        return {key: entry["value"] for key, entry in json.loads(self.fields["config"]).items()}


class StandIn(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.runs, self.views, self.sweep, self.trials = defaultdict(Run), {}, None, []
        #: An HTTP status to give every request, such as 401 for an expired key.
        self.refusal = None
        #: The GraphQL operations that the user may not make.
        self.denied = ()

    def answer(self, query, given):
        operation = re.search(r"(?:query|mutation)\s+(\w+)", query)[1]
        if handler := getattr(self, operation, None):
            return handler(given)
        teams = {"edges": []}
        viewer = {
            "id": "1",
            "entity": USER,
            "username": USER,
            "flags": "{}",
            "teams": teams,
        }
        return {"viewer": viewer, "serverInfo": {"features": []}}

    @staticmethod
    def project(name, entity):
        return {"id": "1", "name": name, "entity": {"id": "1", "name": entity or USER}}

    def UpsertBucket(self, given):
        name = given.get("name") or given["id"]
        fields = self.runs[name].fields
        fields |= {key: value for key, value in given.items() if value is not None}
        bucket = {
            "id": name,
            "name": name,
            "displayName": fields.get("displayName"),
            "sweepName": fields.get("sweep"),
            "project": self.project(fields.get("project"), fields.get("entity")),
        }
        return {"upsertBucket": {"bucket": bucket}}

    def RunResumeStatus(self, given):
        if given["name"] not in self.runs:
            return {"model": None}
        run = self.runs[given["name"]]
        bucket = {
            "id": given["name"],
            "name": given["name"],
            "config": run.fields.get("config", "{}"),
            "wandbConfig": '{"t": 1}',
            "summaryMetrics": json.dumps(run.summary),
            "historyLineCount": len(run.lines[HISTORY]),
            "historyTail": json.dumps([json.dumps(row) for row in run.rows()[-1:]]),
            "eventsLineCount": 0,
            "eventsTail": "[]",
            "logLineCount": 0,
        }
        return {"model": self.project(given["project"], given["entity"]) | {"bucket": bucket}}

    def CreateRunFiles(self, given):
        files = [
            {"name": name, "uploadUrl": f"{self.url}/upload/{given['run']}/{name}"}
            for name in given["files"]
        ]
        return {"createRunFiles": {"runID": given["run"], "uploadHeaders": [], "files": files}}

    def ArtifactType(self, given):
        return {"project": None}

    def CreateArtifact(self, given):
        """Says that it has this table's artifact already. The table also comes as a run's file."""
        artifact = {"id": "1", "state": "COMMITTED", "artifactSequence": {"latestArtifact": None}}
        return {"createArtifact": {"artifact": artifact}}

    def UpsertSweep(self, given):
        self.sweep = given
        values = {k: v["values"] for k, v in yaml.safe_load(given["config"])["parameters"].items()}
        self.trials = [
            {key: {"value": value} for key, value in zip(values, combination, strict=True)}
            for combination in itertools.product(*values.values())
        ]
        project = self.project(given["projectName"], given["entityName"])
        return {"upsertSweep": {"sweep": {"name": "sweep1", "project": project}}}

    def SweepWithRuns(self, given):
        return {"project": {"sweep": {"config": self.sweep["config"], "runs": {"edges": []}}}}

    def CreateAgent(self, given):
        return {"createAgent": {"agent": {"id": "agent1"}}}

    def Heartbeat(self, given):
        if json.loads(given["runState"]):
            commands = []
        elif self.trials:
            name = f"trial{len(self.trials)}"
            commands = [{"type": "run", "run_id": name, "program": "", "args": self.trials.pop(0)}]
        else:
            commands = [{"type": "exit"}]
        return {"agentHeartbeat": {"commands": json.dumps(commands)}}

    def UpsertView2(self, given):
        name = given["name"]
        view = self.views[name] = given | {"id": name, "updatedAt": "2026-01-01T00:00:00"}
        return {"upsertView": {"view": view, "inserted": "id" not in given}}

    def View(self, given):
        edges = [{"node": view} for name, view in self.views.items() if name == given["viewName"]]
        return {"project": {"allViews": {"edges": edges}}}

    def stream(self, name, posted):
        run = self.runs[name]
        for file, chunk in posted.get("files", {}).items():
            run.lines[file].update(enumerate(chunk["content"], chunk["offset"]))
        if posted.get("complete"):
            run.exit_code = posted.get("exitcode", 0)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, server, reply = self.rfile.read(int(self.headers["Content-Length"])), self.server, {}
        if self.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        status = server.refusal or 200
        if server.refusal:
            reply = {"errors": [{"message": "user is not logged in"}]}
        elif self.path == "/graphql":
            asked = json.loads(body)
            if any(operation in asked["query"] for operation in server.denied):
                status, reply = 403, {"errors": [{"message": "permission denied"}]}
            else:
                reply = {"data": server.answer(asked["query"], asked.get("variables") or {})}
        elif self.path.endswith("/file_stream"):
            server.stream(self.path.split("/")[-2], json.loads(body))
        elif self.path.startswith("/upload/"):
            name, _, file = unquote(self.path).removeprefix("/upload/").partition("/")
            server.runs[name].uploads[file] = body
        content = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_PUT = do_POST

    def log_message(self, *_):
        pass


@contextmanager
def logged_in():
    """A running stand-in, with an environment that points this process and its children at it."""
    wandb.teardown()  # the client reads its environment once
    with StandIn() as server, pytest.MonkeyPatch.context() as patch:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        patch.setenv("WANDB_BASE_URL", server.url)
        patch.setenv("WANDB_API_KEY", "k" * 40)
        patch.setenv("WANDB__DISABLE_STATS", "true")
        patch.setenv("WANDB__DISABLE_META", "true")
        patch.setenv("no_proxy", "127.0.0.1")
        patch.delenv("WANDB_MODE")
        before = set(os.environ)
        try:
            yield server
        finally:
            wandb.teardown()
            server.shutdown()
            for name in set(os.environ) - before:  # such as those that a sweep's agent sets
                del os.environ[name]
