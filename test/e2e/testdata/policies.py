"""Serves tables of policies with HAProxy, as Octavia checks and renders them. It runs inside the wire cloud.

The first line of input is a JSON list of tables, each a list of model.Policy. The output is a JSON list with the
loopback port of each. A pool answers with its key in the header X-Pool. HAProxy stops when the input ends.
"""
import json
import socket
import subprocess
import sys
import tempfile
import uuid

from octavia.common import constants, data_models, validate
from octavia.common.jinja.haproxy.combined_listeners import jinja_cfg

templater = jinja_cfg.JinjaTemplater()
macros = templater._get_template().environment.get_template("macros.j2").module


def render(policy):
    rules = [
        data_models.L7Rule(id=str(uuid.uuid4()), type=rule["Type"], compare_type=rule["Comparison"],
                           key=rule["Key"] or None, value=rule["Value"], invert=rule["Invert"], enabled=True)
        for rule in policy["Rules"]
    ]
    for rule in rules:
        validate.l7rule_data(rule)

    redirect = policy["Redirect"]
    target = validate.sanitize_l7policy_api_args({
        "redirect_pool_id": policy["PoolKey"], "redirect_url": redirect["URL"], "redirect_prefix": redirect["Prefix"],
        "redirect_http_code": redirect["Code"],
    }, create=True)
    values = templater._transform_l7policy(data_models.L7Policy(enabled=True, l7rules=rules, **target), {}, False)
    values["redirect_pool"] = {"id": policy["PoolKey"], "enabled": True}
    return str(macros.l7policy_macro(constants, values, {"id": "listener"}))


def configuration(tables, sockets):
    lines = ["global", "maxconn 200", "nbthread 1",
             "defaults", "mode http", "timeout client 1m", "timeout server 1m", "timeout connect 1m"]
    for number, (policies, listening) in enumerate(zip(tables, sockets)):
        lines += [f"frontend table-{number}", f"bind fd@{listening.fileno()}", *map(render, policies)]
    for key in {policy["PoolKey"] for policies in tables for policy in policies} - {""}:
        lines += [f"backend {key}:listener", f"http-request return status 200 hdr X-Pool {key}"]
    return "\n".join(lines) + "\n"


def main():
    tables = json.loads(sys.stdin.readline())
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in tables]
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(configuration(tables, sockets))
        file.flush()
        haproxy = subprocess.Popen(["/usr/sbin/haproxy", "-db", "-q", "-f", file.name], stdout=sys.stderr,
                                   pass_fds=[listening.fileno() for listening in sockets])
        print(json.dumps([listening.getsockname()[1] for listening in sockets]), flush=True)
        for listening in sockets:
            listening.close()  # so that a client is refused if HAProxy rejects the configuration
        sys.stdin.read()
        haproxy.kill()
        haproxy.wait()


main()
