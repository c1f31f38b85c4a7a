"""One message through Apprise, from a process of its own: the daemon would keep its 28 MB for ever."""

import json
import sys

from mesh_bus.config.phone import expanded
from mesh_bus.errors import MeshError
from mesh_bus.sandbox import spawn

_SECONDS = 60
_NOT_UNDERSTOOD = "Apprise does not understand its URL: correct it in mesh.yaml"
_NOT_TAKEN = "its service did not take the message: check the network and the URL"
_BAD_URL = 3  # an exit status


def flaw_in(url: str) -> str:
    """Why nothing can be sent to a URL whose variables are set, or nothing."""
    from apprise import Apprise

    return "" if Apprise().add(expanded(url)) else _NOT_UNDERSTOOD


def send(url: str, title: str, body: str) -> str:
    """Returns why it failed, or nothing. Neither the URL nor Apprise's output is quoted: they hold secrets."""
    try:
        request = json.dumps([expanded(url), title, body]).encode()
        argv = [sys.executable, "-P", "-m", __name__]
        process = spawn.start(argv, stdin=spawn.PIPE, stdout=spawn.DEVNULL, stderr=spawn.DEVNULL)
    except (MeshError, OSError) as error:
        return str(error)
    process.communicate(request)
    return {0: "", _BAD_URL: _NOT_UNDERSTOOD}.get(process.returncode, _NOT_TAKEN)


def _main() -> int:
    import signal

    signal.alarm(_SECONDS)  # Apprise's timeouts are no deadline
    from apprise import Apprise, NotifyFormat

    url, title, body = json.load(sys.stdin)
    if not (apprise := Apprise()).add(url):
        return _BAD_URL
    return 0 if apprise.notify(body, title, body_format=NotifyFormat.TEXT) else 1


if __name__ == "__main__":
    sys.exit(_main())
