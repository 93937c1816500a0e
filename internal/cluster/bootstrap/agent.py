#!/usr/bin/python3
"""Makes this server a Kubernetes node. systemd starts it again after a failure or a reboot, until it has succeeded.

What it prints goes to the console, which every member of the OpenStack project can read.
"""

import hmac
import http.client
import io
import json
import os
import re
import shutil
import ssl
import subprocess
import sys
import tarfile
import time
from pathlib import Path

KEY_ITEM = "cleat.v1.key"
INSTANCE_DATA = Path("/run/cloud-init/instance-data-sensitive.json")
STATE = Path("/var/lib/cleat")
SECRET = STATE / "secret"
CONFIG = SECRET / "kubeadm.yaml"
KUBELET_CERTIFICATE = Path("/var/lib/kubelet/pki/kubelet-client-current.pem")
COMMAND_LOG = Path("/var/log/cleat-commands.log")
APT_HELPER = "/usr/lib/apt/apt-helper"
APT_KEYRING = Path("/etc/apt/keyrings/kubernetes.asc")
APT_SOURCE = Path("/etc/apt/sources.list.d/kubernetes.list")
BAD_SIGNATURE = re.compile("is not signed|EXPKEYSIG|NO_PUBKEY")
CONTAINERD_CONFIG = Path("/etc/containerd/config.toml")
CONTAINERD = """version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = %s
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/opt/cni/bin"
conf_dir = "/etc/cni/net.d"
[plugins."io.containerd.grpc.v1.cri".registry]
config_path = "/etc/containerd/certs.d"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options]
SystemdCgroup = true
"""
# The phases of kubeadm init that need no API, and those that do.
LOCAL_PHASES = "preflight,certs,kubeconfig,etcd,control-plane,kubelet-start"
API_PHASES = "wait-control-plane,upload-config,upload-certs,mark-control-plane,bootstrap-token,kubelet-finalize,addon"
# kubeadm logs this twice a second while a new etcd member catches up, which would push all else off the console's end.
ETCD_RETRY = '"msg":"retrying of unary invoker failed"'
# Bootstrap tokens, keys, and what stands before the host in a URL.
SECRETS = re.compile(r"\b[a-z0-9]{6}\.[a-z0-9]{16}\b|(?<!sha256:)\b[0-9a-fA-F]{64}\b|(?<=://)[^/\s]+(?=@)")
# The spec's passwords and the lines of its files, which a program may quote in an error. secrets.go has the same limit.
SPEC_SECRETS: set[str] = set()
MIN_SECRET_LINE = 8


class Failure(Exception):
    pass


def say(text):
    for secret in sorted(SPEC_SECRETS, key=len, reverse=True):
        text = text.replace(secret, "(hidden)")
    print(SECRETS.sub("(hidden)", text), flush=True)


def note_secrets(settings: dict) -> None:
    SPEC_SECRETS.update(settings.get("passwords", []))
    for path in settings.get("specFiles", []):
        lines = map(str.strip, Path(path).read_text(errors="replace").splitlines())
        SPEC_SECRETS.update(line for line in lines if len(line) >= MIN_SECRET_LINE)


def run(*command, env=None, show=True):
    """Returns the command's output. A command that hangs is ended, so that it is tried again."""
    lines = []
    with subprocess.Popen(
        ["timeout", "--kill-after=10", "30m", *map(str, command)], env={**os.environ, **(env or {})},
        stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8", errors="replace",
    ) as process:
        for line in process.stdout:
            if line.strip() and ETCD_RETRY not in line:
                lines.append(line.rstrip())
                if show:
                    say(lines[-1])
    if process.returncode:
        causes = [line for line in lines if re.search(r"^(E:|error)|\[ERROR", line)] or lines[-3:]
        raise Failure(f"{command[0]} {command[1] if command[1:] else ''} ended with status {process.returncode}: "
                      + " | ".join(line.strip() for line in causes[-4:]))
    return "\n".join(lines)


def write(path, content, mode=0o644):
    """Leaves the whole file or none of it, even if the power fails."""
    path = Path(os.path.realpath(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(".cleat-draft")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
        file.flush()
        os.fchmod(file.fileno(), mode)
        os.fsync(file.fileno())
    draft.replace(path)


def reached(step):
    return (STATE / step).exists()


def reach(step):
    os.sync()
    write(STATE / step, "")
    os.sync()


def unseal(sealed, key):
    def derive(purpose):
        return hmac.digest(bytes.fromhex(key), purpose, "sha256")

    body, tag = sealed[:-32], sealed[-32:]
    if not re.fullmatch("[0-9a-fA-F]{64}", key) or not hmac.compare_digest(tag, hmac.digest(derive(b"authenticate"), body, "sha256")):
        raise Failure(f"the server's metadata item {KEY_ITEM} does not open its user-data: replace the server")
    return subprocess.run(
        ["openssl", "enc", "-d", "-aes-256-ctr", "-pbkdf2", "-iter", "10000", "-md", "sha256", "-pass", "env:PASSWORD"],
        env={**os.environ, "PASSWORD": derive(b"encrypt").hex()}, input=body, stdout=subprocess.PIPE, check=True,
    ).stdout


def unpack():
    """Writes the sealed files, again at each try because kubeadm reset deletes some. Returns the settings."""
    instance = json.loads(INSTANCE_DATA.read_bytes())
    opened = SECRET / "files.tar.gz"
    if not opened.exists():
        key = (instance["ds"]["meta_data"].get("meta") or {}).get(KEY_ITEM)
        if not key:
            raise Failure(f"cloud-init found no server metadata item {KEY_ITEM} (data source {instance['v1'].get('platform')}): "
                          "use an image whose cloud-init reads ConfigDrive or OpenStack data")
        SECRET.mkdir(mode=0o700, exist_ok=True)
        write(opened, unseal((STATE / "sealed").read_bytes(), key), 0o600)
    with tarfile.open(fileobj=io.BytesIO(opened.read_bytes())) as archive:
        for member in archive:
            write(member.name, archive.extractfile(member).read(), member.mode)
    uuid = instance["ds"]["meta_data"]["uuid"]
    write(CONFIG, CONFIG.read_bytes().replace(b"openstack:///SERVER-UUID", b"openstack:///" + uuid.encode()), 0o600)
    return json.loads((SECRET / "settings.json").read_bytes())


def minor_version(settings):
    return int(settings["version"].split(".")[1])


def install(settings):
    """Installs what the image lacks. The list is kept, since a package that is half installed looks present."""
    wanted = STATE / "packages"
    if not wanted.exists():
        missing = [] if shutil.which("containerd") else ["containerd"]
        if shutil.which("kubeadm") and shutil.which("kubelet"):
            check_versions(settings)  # an image with the wrong ones is hopeless, whatever else it lacks
        else:
            missing += ["kubeadm", "kubelet", "kubectl"]
        if minor_version(settings) < 32 and not shutil.which("conntrack"):
            missing.append("conntrack")  # kubeadm demands it, but its package does not depend on it
        write(wanted, " ".join(missing + settings.get("packages", [])))
    packages = wanted.read_text().split()
    if not packages:
        say("the image has containerd, kubeadm and kubelet: installing nothing")
        return
    say("installing " + ", ".join(packages))
    env = {"DEBIAN_FRONTEND": "noninteractive", "NEEDRESTART_SUSPEND": "1", "LC_ALL": "C.UTF-8", **settings.get("proxy", {})}
    held = [name for name in packages if name in ("kubeadm", "kubelet", "kubectl")]
    if held:
        add_repository(settings, env)
    apt = ["-q", "-y", "-o", "DPkg::Lock::Timeout=300", "-o", "DPkg::Options::=--force-confold", "-o", "DPkg::Use-Pty=0"]
    run("dpkg", "--configure", "--pending", "--force-confold", env=env)
    try:
        run("apt-get", "update", *apt, env=env)
    except Failure as failure:
        say(f"going on with the package sources that answered: {failure}")
    run("apt-get", "install", *apt, "--no-install-recommends", "iptables",
        *(f"{name}={settings['version']}-*" if name in held else name for name in packages), env=env)
    if held:
        run("apt-mark", "hold", *held)


def download_key(repository, env):
    download = SECRET / "Release.key"
    download.unlink(missing_ok=True)
    run(APT_HELPER, "-o", "APT::Sandbox::User=root", "download-file", repository + "Release.key", download, env=env, show=False)
    return download.read_bytes()


def signing_keys(settings, env):
    """Yields the keys to try. All minor versions share one key, but only the supported ones get its renewed copy."""
    if settings["packageKey"]:
        yield settings["packageKey"]
        return
    yield download_key(settings["repository"], env)
    for repository in settings.get("laterRepositories", []):
        try:
            key = download_key(repository, env)
        except Failure:  # that version is not released yet, or not mirrored
            continue
        say(f"trying the signing key of {repository}")
        yield key


def refuses_signature(env):
    """Has apt read Kubernetes' repository alone. Any other fault of it shows when the packages are installed."""
    try:
        run("apt-get", "update", "-q", "--no-list-cleanup", "-o", f"Dir::Etc::SourceList={APT_SOURCE}", "-o", "Dir::Etc::SourceParts=-", env=env)
    except Failure as failure:
        return bool(BAD_SIGNATURE.search(str(failure)))
    return False


def add_repository(settings, env):
    url = settings["repository"]
    write(APT_SOURCE, f"deb [signed-by={APT_KEYRING}] {url} /\n", 0o600 if "@" in url else 0o644)
    for key in signing_keys(settings, env):
        write(APT_KEYRING, key)
        if not refuses_signature(env):
            return
    if settings["packageKey"]:
        raise Failure(f"apt refuses the signature of {url}, so bootstrap.packageKey has expired or is not its signing key: "
                      "put the current key there")
    raise Failure(f"apt refuses the signature of {url}, whose signing key has probably expired, and no later minor version has "
                  "a Release.key that it accepts: use a kubernetesVersion that is still supported, or set bootstrap.packageKey")


def check_versions(settings):
    want = settings["version"]
    for command in ("kubeadm", "version", "-o", "short"), ("kubelet", "--version"):
        have = re.search(r"v(\d+\.\d+\.\d+)", run(*command, show=False))[1]
        if have.split(".")[:2] != want.split(".")[:2]:
            raise Failure(f"the image has {command[0]} {have}, but kubernetesVersion is {want}: "
                          "use an image with that minor version, or one without Kubernetes")
        if have != want:
            say(f"using the image's {command[0]} {have} for Kubernetes {want}")


def check_containerd(settings):
    if minor_version(settings) < 38:
        return
    have = re.search(r"\sv?(\d+)\.\d+\S*", run("containerd", "--version", show=False))
    if have and int(have[1]) < 2:
        raise Failure(f"this server has containerd{have[0]}, but Kubernetes {settings['version']} needs containerd 2: "
                      "use an image whose distribution has that, such as Ubuntu 24.04")


def configure_containerd(settings):
    if settings["ownContainerd"]:
        return
    registry = ["--image-repository", settings["registry"]] if settings["registry"] else []
    images = run("kubeadm", "config", "images", "list", "--kubernetes-version", settings["version"], *registry, show=False)
    pause = json.dumps(re.search(r"^\S+/pause:\S+$", images, re.M)[0])
    config = CONTAINERD_CONFIG.read_text() if CONTAINERD_CONFIG.exists() else ""
    if not re.search(r"^\s*SystemdCgroup\s*=\s*true", config, re.M):
        write(CONTAINERD_CONFIG, CONTAINERD % pause)
    elif registry:  # the image was made for Kubernetes, and its other settings stay
        write(CONTAINERD_CONFIG, re.sub(r"^(\s*sandbox(_image)?\s*=\s*).*", lambda m: m[1] + pause, config, flags=re.M))


def run_commands(settings: dict) -> None:
    """Runs each of the group's commands until it has succeeded once. Its output may hold a secret, so it stays off the console."""
    for number, command in enumerate(settings.get("commands", []), start=1):
        if reached(f"command-{number}"):
            continue
        say(f"running command {number} of the group")
        script = SECRET / "command"
        write(script, command, 0o600)
        with open(os.open(COMMAND_LOG, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab") as log:
            status = subprocess.call(["timeout", "--kill-after=10", "30m", "bash", "-e", "-o", "pipefail", script],
                                     env={**os.environ, **settings.get("proxy", {})}, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        if status:
            raise Failure(f"command {number} of the group ended with status {status}; its output is in {COMMAND_LOG}")
        reach(f"command-{number}")


def prepare(settings):
    run("update-ca-certificates", show=False)
    run("modprobe", "--all", "overlay", "br_netfilter")
    run("sysctl", "--load", "/etc/sysctl.d/99-cleat.conf", show=False)
    run("swapoff", "--all")
    install(settings)
    check_versions(settings)
    check_containerd(settings)
    configure_containerd(settings)
    run("systemctl", "daemon-reload")
    run("systemctl", "enable", "containerd", "kubelet", show=False)
    run("systemctl", "restart", "containerd")
    if settings["controlPlane"]:
        run("systemctl", "enable", "--now", "cleat-renew-certificates.timer", show=False)
    run_commands(settings)


def get(settings, path, certificate=None):
    context = ssl.create_default_context(cadata=settings["ca"])
    if certificate:
        context.load_cert_chain(certificate)
    connection = http.client.HTTPSConnection(settings["endpoint"], timeout=10, context=context)
    try:
        connection.request("GET", path)
        response = connection.getresponse()
        if response.status != 200:
            raise Failure(f"GET {path} gave {response.status} {response.reason}")
        return response.read()
    except (OSError, http.client.HTTPException) as error:
        raise Failure(f"the API at {settings['endpoint']} does not answer: {error}") from error
    finally:
        connection.close()


def wait(what, check, detail=lambda: None):
    """Calls check until it does not fail, and gives the reason once a minute."""
    said = None
    while True:
        try:
            return check()
        except Failure as failure:
            if said is None or time.monotonic() - said > 60:
                if said is not None:
                    detail()
                say(f"waiting for {what}: {failure}")
                said = time.monotonic()
        time.sleep(2)


def show_kubelet_log():
    """Shows why the kubelet or a pod does not start, without the kubelet's many complaints about the missing API."""
    log = run("journalctl", "--unit=kubelet", "--lines=200", "--output=cat", "--no-pager", show=False)
    for line in re.findall(r"^.*(?:command failed|Failed to start|Error syncing pod).*$", log, re.M)[-2:]:
        say("kubelet: " + line)


def start_afresh():
    if reached("tried"):
        say("cleaning up after the last try")
        run("kubeadm", "reset", "--force", "--cri-socket=unix:///run/containerd/containerd.sock", show=False)
        for log in etcd_logs():
            log.unlink(missing_ok=True)
        unpack()
    reach("tried")


def init(settings):
    """Once the API may have had a client, nothing is reset: the remaining phases can be repeated."""
    command = "kubeadm", "init", "--config", CONFIG, "--skip-token-print"
    if not reached("started"):
        start_afresh()
        run(*command, f"--skip-phases={API_PHASES},show-join-command")
        reach("started")
    wait("this server's API, by way of the cluster's address", lambda: get(settings, "/readyz"), show_kubelet_log)
    run(*command, f"--skip-phases={LOCAL_PHASES},show-join-command")


def restore(settings: dict) -> None:
    """Like init, but etcd starts with a backup's data, and kubeadm overwrites none of the cluster's objects."""
    command = "kubeadm", "init", "--config", CONFIG, "--skip-token-print"
    if not reached("started"):
        start_afresh()
        run(*command, f"--skip-phases=kubelet-start,{API_PHASES},show-join-command")
        run(sys.executable, SECRET / "receive_backup.py", settings["restore"].get("volumeID", ""))
        run("kubeadm", "init", "phase", "kubelet-start", "--config", CONFIG)
        reach("started")
    wait("this server's API, by way of the cluster's address", lambda: get(settings, "/readyz"), show_kubelet_log)
    run(*command, f"--skip-phases={LOCAL_PHASES},upload-config,upload-certs,bootstrap-token,addon,show-join-command")


def check_token(settings):
    info = json.loads(get(settings, "/api/v1/namespaces/kube-public/configmaps/cluster-info"))
    if "jws-kubeconfig-" + settings["tokenID"] not in info.get("data", {}):
        raise Failure("the API answers, but does not know this server's token yet; cleat update cluster --yes admits the server")


def has_joined(settings):
    """Recognises a join that was cut off after the cluster had accepted it, when the token may be gone."""
    if not (reached("tried") and KUBELET_CERTIFICATE.exists()):
        return False
    if not settings["controlPlane"]:
        return True
    try:
        node = json.loads(get(settings, "/api/v1/nodes/" + settings["name"], KUBELET_CERTIFICATE))
    except Failure:
        return False
    return "node-role.kubernetes.io/control-plane" in node["metadata"].get("labels", {})


def etcd_logs():
    return list(Path("/var/log/pods").glob("kube-system_etcd-*/etcd/*.log"))


def may_have_etcd_vote():
    """Wiping a member that has a vote could cost the cluster its quorum."""
    removed = any(b"has been permanently removed from the cluster" in log.read_bytes() for log in etcd_logs())
    return Path("/var/lib/etcd/member").exists() and not removed


def join(settings):
    wait("this server's turn to join", lambda: has_joined(settings) or check_token(settings))
    if has_joined(settings):
        return
    command = "kubeadm", "join", "--config", CONFIG
    if reached("tried") and may_have_etcd_vote():
        say("resuming the last try")
        run(*command, "--skip-phases=preflight,kubelet-start")
    else:
        start_afresh()
        run(*command)


def main():
    if not reached("joined"):
        settings = unpack()
        note_secrets(settings)
        if not reached("prepared"):
            say(f"preparing {settings['name']} for Kubernetes {settings['version']}")
            prepare(settings)
            reach("prepared")
        if "restore" in settings:
            restore(settings)
        elif settings["first"]:
            init(settings)
        else:
            join(settings)
        reach("joined")
    if SECRET.exists():
        shutil.rmtree(SECRET)
    (STATE / "sealed").unlink(missing_ok=True)
    run("systemctl", "disable", "cleat-bootstrap.service", show=False)
    say("this server has joined the cluster")


if __name__ == "__main__":
    try:
        main()
    except Exception as error:  # a traceback would get past say
        say(f"FAILED, and will try again: {error if isinstance(error, Failure) else f'{type(error).__name__}: {error}'}")
        sys.exit(1)
