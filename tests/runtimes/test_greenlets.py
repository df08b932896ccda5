"""gevent and eventlet, alone and under real servers. Needs the `runtimes` group."""

import json
import subprocess
import sys

import httpx
import pytest
from support.checks import ROOT, python
from support.clients import eventually
from support.programs import running


@pytest.mark.parametrize("patching", ["first", "after-use", "no-thread", "no-select"])
@pytest.mark.parametrize("library", ["gevent", "eventlet"])
def test_calls_end_as_they_do_with_threads(library, patching, provide):
    urls = [provide(name, lifetime=90).url for name in ("healthy", "comment_pings", "silence")]
    python("-m", "scripts.greenlets", library, patching, *urls)


@pytest.fixture
def urls(provide, tmp_path, monkeypatch):
    (tmp_path / "queue").mkdir()
    monkeypatch.setenv("WORKERS_FOLDER", str(tmp_path / "queue"))
    return [provide(name, lifetime=90).url for name in ("comment_pings", "slow")]


@pytest.mark.parametrize("options", [[], ["--preload"]], ids=["patched first", "imported first"])
def test_gunicorn(options, urls):
    def command(port):
        gunicorn = [sys.executable, "-m", "gunicorn", "-k", "gevent", *options]
        return [*gunicorn, "-b", f"127.0.0.1:{port}", "scripts.workers:wsgi"]

    with running(command) as port:
        for _ in range(2):
            response = httpx.get(f"http://127.0.0.1:{port}/?{'&'.join(urls)}", timeout=30)
            assert response.json() == ["stalled", 200]


def test_celery(urls, tmp_path, stack):
    celery = ["-m", "celery", "-A", "scripts.workers"]
    python(*celery, "call", "job", "--args", json.dumps(urls))
    command = [sys.executable, *celery, "worker", "-P", "gevent", "--without-mingle"]
    stack.callback(stack.enter_context(subprocess.Popen(command, cwd=ROOT / "tests")).kill)
    result = tmp_path / "result"
    assert json.loads(eventually(lambda: result.exists() and result.read_text(), 60)) == [
        "stalled",
        200,
    ]
