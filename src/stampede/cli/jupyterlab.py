"""JupyterLab, with terminals that find `stampede` even if its environment is not activated."""

import os
import sysconfig
from typing import Any

from jupyter_server.serverapp import ServerApp
from jupyterlab.labapp import LabApp
from traitlets import default


class Server(ServerApp):
    @default("terminado_settings")
    def _name_the_shell(self) -> dict[str, Any]:
        """With no shell named, a server that has no terminal of its own starts login shells, which reset PATH."""
        return {} if os.name == "nt" else {"shell_command": [os.environ.get("SHELL") or "sh"]}


def launch(options: list[str]) -> None:
    os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    LabApp.serverapp_class = Server
    LabApp.launch_instance(options)  # type: ignore[no-untyped-call]
