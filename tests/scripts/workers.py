"""An application for gunicorn and for Celery. Each job makes two calls at once."""

import json
import os
import pathlib

import celery
import gevent
import httpx

from httpx_liveness import LivenessError, LivenessTransport

FOLDER = os.environ["WORKERS_FOLDER"]
client = httpx.Client(transport=LivenessTransport(verify=False, on_event=lambda event: None))


def outcome(url, stall_timeout):
    try:
        return client.post(
            url, extensions={"liveness": {"stall_timeout": stall_timeout}}
        ).status_code
    except LivenessError as error:
        return error.outcome


def job(hung, healthy):
    calls = [gevent.spawn(outcome, hung, 0.3), gevent.spawn(outcome, healthy, 20)]
    return json.dumps([call.get() for call in calls])


def wsgi(environ, start_response):
    start_response("200 OK", [])
    return [job(*environ["QUERY_STRING"].split("&")).encode()]


folders = dict.fromkeys(("data_folder_in", "data_folder_out", "control_folder"), FOLDER)
app = celery.Celery(broker="filesystem://", broker_transport_options=folders)


@app.task(name="job")
def task(hung, healthy):
    pathlib.Path(FOLDER).with_name("result").write_text(job(hung, healthy))
