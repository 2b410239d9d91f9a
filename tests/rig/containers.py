"""Runs a pod's commands as local processes, each as the pod's user, in a root directory that it cannot write to."""

import base64
import ctypes
import functools
import os
import re
import shlex
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

from rig.binary import BINARY, tethered

CLONE_NEWNS = 0x20000
# The file is rewritten in place, at one size, so a reader never finds it empty.
HOSTS_BYTES = 32 << 10
SYSTEM = ["/usr", "/bin", "/lib", "/lib64", "/dev", "/proc", "/etc/hosts", "/etc/nsswitch.conf"]


@contextmanager
def own_names(folder):
    """Gives this thread, and all that it starts, a hosts file in place of DNS. Yields a function that fills it."""
    hosts, switch = folder / "hosts", folder / "nsswitch.conf"

    def publish(names):
        text = "".join(f"{address} {name}\n" for name, address in [("localhost", "127.0.0.1"), *names])
        with hosts.open("r+b", buffering=0) as file:
            file.write(text.encode().ljust(HOSTS_BYTES, b"\n"))

    hosts.touch()
    switch.write_text("passwd: files\ngroup: files\nhosts: files\n")
    publish([])
    assert ctypes.CDLL(None).unshare(CLONE_NEWNS) == 0, "this test needs root, for a mount namespace of its own"
    subprocess.run(["mount", "--make-rslave", "/"], check=True)
    mounted = []
    try:
        for file in (hosts, switch):
            file.chmod(0o644)
            subprocess.run(["mount", "--bind", file, f"/etc/{file.name}"], check=True)
            mounted.append(f"/etc/{file.name}")
        yield publish
    finally:
        subprocess.run(["umount", "--lazy", *mounted], check=bool(mounted))


@functools.cache
def libraries():
    """The folders of those that the binary loads from outside the system's."""
    paths = re.findall(r"=> (/\S+)", subprocess.run(["ldd", BINARY], capture_output=True, text=True).stdout)
    return sorted({os.path.normpath(Path(path).parent) for path in paths if not path.startswith(("/usr/", "/lib"))})


def expand(text, variables):
    """As Kubernetes does in a command."""
    return re.sub(r"\$\$|\$\((\w+)\)", lambda it: variables.get(it[1], it[0]) if it[1] else "$", text)


def write_secret(folder, secret, volume, group):
    folder.mkdir(parents=True, exist_ok=True)
    for item in volume["items"]:
        file = folder / item["path"]
        file.write_bytes(base64.b64decode(secret["data"][item["key"]]))
        os.chown(file, 0, group)
        file.chmod(volume["defaultMode"])


def start(pod, container, address, root, volumes, read_secret, log):
    """`volumes` has a folder for each of the pod's, by name."""
    fields = {"metadata.name": pod["metadata"]["name"], "status.podIP": address}

    def value(source):
        if named := source.get("secretKeyRef"):
            return base64.b64decode(read_secret(named["name"])["data"][named["key"]]).decode()
        return fields[source["fieldRef"]["fieldPath"]]

    variables = {it["name"]: value(it["valueFrom"]) for it in container.get("env", [])}
    words = [expand(word, variables) for word in container["command"] + container["args"]]
    assert words[1] == "kube" or f"--bind={address}" in words, "it would listen beyond loopback"
    assert container["securityContext"]["readOnlyRootFilesystem"]

    mounts = [(path, path, "ro") for path in SYSTEM + libraries() if os.path.exists(path)]
    mounts.append((BINARY, "/opt/bin/geminga", "ro"))
    for mount in container.get("volumeMounts", []):
        mounts.append((volumes[mount["name"]], mount["mountPath"], "ro" if mount.get("readOnly") else "rw"))
    script = []
    for source, target, mode in mounts:
        place = Path(f"{root}{target}")
        place.parent.mkdir(parents=True, exist_ok=True)
        place.mkdir(exist_ok=True) if os.path.isdir(source) else place.touch()
        script.append(["mount", "--rbind", "--options", mode, source, place])
    user = pod["spec"]["securityContext"]
    become = ["setpriv", f"--reuid={user['runAsUser']}", f"--regid={user['runAsGroup']}", f"--groups={user['fsGroup']}"]
    script.append(["exec", "chroot", root, *become, "--no-new-privs", "--pdeathsig=KILL", *words])
    script = " && ".join(shlex.join(map(str, command)) for command in script)
    # The mounts are the process's own, and go with it.
    command = tethered(["unshare", "--mount", "--propagation=private", "sh", "-c", script], signal.SIGKILL)
    env = variables | {"PATH": "/opt/bin:/usr/sbin:/usr/bin:/sbin:/bin", "GEMINGA_THREADS": "1"}
    with log.open("ab") as output:
        return subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
