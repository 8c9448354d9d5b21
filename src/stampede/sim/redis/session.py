"""The server's end of one connection: fakeredis's commands, corrected where they differ from Redis's."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import redis
from fakeredis._command_args_parsing import Int, Timeout
from fakeredis._commands import SUPPORTED_COMMANDS, Signature
from fakeredis._core import CommandItem
from fakeredis._helpers import OK, NoResponse, SimpleError, SimpleString
from fakeredis._msgs import COMMAND_IN_SCRIPT_MSG, FLAG_TRANSACTION, SCRIPT_READ_ONLY_WRITE_MSG
from fakeredis._socket._fakesocket import FakeSocket
from fakeredis._socket._resp import extract_command
from fakeredis.commands_mixins.list_mixin import _parse_list_end
from fakeredis.model import get_command_info

from ...run import resp
from ...run.resp import Fields
from ..loop import Handle
from . import gaps
from .keyspace import SETTING
from .rejections import NO_WAIT, rejecting, rejecting_function, rejection
from .state import DISPATCH, ServerState

_BLMOVE = Signature("blmove", "blmove", (bytes, bytes, bytes, bytes, Timeout))  # type: ignore[arg-type]


class Session(FakeSocket):
    def __init__(self, server: ServerState, reply: Callable[[Any], None]) -> None:
        """`reply` is given each reply as fakeredis has it."""
        self._host, self._reply = server, reply
        self._backlog: deque[Fields] = deque()
        self._timer: Handle | None = None
        self._written: list[bytes] = []  # the keys that the last command wrote
        self._script_wrote = False
        super().__init__(server.fake, 0, client_class=redis.Redis)
        self._client_info["resp"] = 2
        self._number: int = self._client_info["id"]

    def __hash__(self) -> int:
        """Subscribers are kept in sets, whose order must not depend on addresses."""
        return self._number

    @property
    def database(self) -> int:
        return self._db_num

    @property
    def protocol(self) -> int:
        return self._client_info["resp"]  # type: ignore[no-any-return]

    def put_response(self, msg: Any) -> None:
        self._reply(msg)

    def run(self, fields: Fields) -> None:
        if self._host.blocked and self in self._host.blocked:
            self._backlog.append(fields)
        else:
            if self._host.memory:
                self._host.make_room()
            self._process_command(fields)
            self._host.wake()

    def answer(self, fields: Fields) -> Any:
        """Run a command that neither blocks nor changes the connection's state. Returns the reply, decoded."""
        try:
            func, sig, args = self._look_up(fields)
            if self._host.errors:
                sig.check_arity(args)
                self._admit(sig, args)
            reply = self._run_now(func, sig, args)
        except SimpleError as error:
            reply = error
        self._host.wake()
        return self._decode_result(reply)

    def hang_up(self) -> None:
        self._stop_waiting()
        self.kill()

    # Dispatch.

    def _look_up(self, fields: Fields) -> tuple[Any, Signature, Fields]:
        name, args = extract_command(fields)
        if self._host.memory and gaps.under_maxmemory(name, args):
            self._host.refuse(f"{name.upper()} in a scenario with maxmemory")
        if name in gaps.CHECKED or name not in SUPPORTED_COMMANDS:
            if cause := resp.refusal(fields):
                self._host.halt(cause)
            gaps.check(fields, self._server, self._host.refuse)
        if name == "blmove":
            return self._blmove, _BLMOVE, args
        try:
            return (*self._name_to_func(name), args)
        except SimpleError as error:
            raise self._unknown_subcommand(fields) or error from None

    def _process_command(self, fields: Fields) -> None:
        """fakeredis's, with the gaps refused and without its access control."""
        try:
            func, sig, args = self._look_up(fields)
            sig.check_arity(args)
            if self._host.errors:
                self._admit(sig, args)
        except SimpleError as error:
            self._transaction_failed = self._transaction is not None
            return self._reply(error)
        if self._transaction is not None and FLAG_TRANSACTION not in sig.flags:
            self._transaction.append((func, sig, args))
            return self._reply(b"QUEUED")
        reply = self._run_now(func, sig, args)
        if not isinstance(reply, NoResponse):
            self._reply(reply)

    def _admit(self, sig: Signature, args: Fields) -> None:
        """Raise the error of a RedisErrors fault, if it rejects the command."""
        errors = self._rejecting(sig, args)
        if self._transaction is not None:
            if sig.name == "exec":
                errors = errors.union(*(self._rejecting(*queued[1:]) for queued in self._transaction))
            elif sig.name not in ("discard", "reset"):
                errors.add("OOM")  # the queue itself takes memory
        if error := rejection(self._host.errors, errors):
            raise self._exec_abort(error.value) if sig.name == "exec" else error

    def _rejecting(self, sig: Signature, args: Fields) -> set[str]:
        if sig.name in ("fcall", "fcall_ro") and (function := self._functions().find(args[0])):
            return rejecting_function(function.flags)
        return set(rejecting(sig.name))

    def _admit_from_script(self, sig: Signature, args: Fields) -> None:
        """A script cannot be undone, so one that has written goes on although Redis is full."""
        sig.check_arity(args)
        errors = rejecting(sig.name)
        if error := rejection(self._host.errors, errors - {"OOM"} if self._script_wrote else errors):
            raise error
        self._script_wrote |= "READONLY" in errors

    def _run_now(self, func: Any, sig: Signature, args: Fields) -> Any:
        now = self._host.loop.wall_time()
        for db in self._server.dbs.values():
            db.time = now
        with self._server.lock:
            return self._run_command(func, sig, args, False)

    def _run_command(self, func: Any, sig: Signature, args: Fields, from_script: bool) -> Any:
        """Every command that takes effect comes through here, also from EXEC and from a script."""
        host = self._host
        if not self._pubsub and (reply := host.short_path(sig.name.encode(), args, self._db_num)) is not DISPATCH:
            return reply
        if not host.events.on:
            return super()._run_command(func, sig, args, from_script)
        before = host.events.before(self._db, sig, args)
        reply = super()._run_command(func, sig, args, from_script)
        host.events.after(self._db_num, sig.name, before, self._written, expiring=bool(self._key_events))
        return reply

    def _keyspace_notifications(self, command_items: list[CommandItem], event: bytes) -> None:
        """fakeredis would publish whatever the configuration, and under the command's name."""
        if memory := self._host.memory:
            if event in (b"flushall", b"flushdb"):
                memory.forget_flushed()
            for item in command_items:
                changed = item.is_modified or item._expireat_modified
                (memory.update if changed else memory.touch)(self._db_num, item.key, self._db.time)
        if self._host.events.on:
            self._written = [item.key for item in command_items if item.is_modified]

    # Commands. fakeredis finds each by the name of its method.

    def _auth(self, *credentials: bytes) -> SimpleString:
        """Any user and password will do, since they are meant for another server."""
        return OK

    def hello(self, *args: bytes) -> dict[str, Any]:
        if args and Int.decode(args[0]) not in (2, 3):
            raise SimpleError("NOPROTO unsupported protocol version")
        version = self._server.info_server_fields()["redis_version"]
        return {**super().hello(*args), "server": "redis", "version": version}

    def _info_fields(self, name: bytes) -> dict[str, Any]:
        fields, errors = super()._info_fields(name), self._host.errors
        if name == b"persistence" and "LOADING" in errors:
            fields["loading"] = 1
        if name == b"replication" and "READONLY" in errors:
            fields |= {"role": "slave", "master_link_status": "down"}
        return fields

    def config_set(self, *args: bytes) -> SimpleString:
        for name, value in zip(args[::2], args[1::2], strict=True):
            if (name := name.lower()) == SETTING:
                value = self._host.events.configure(value)
            self._server.config[name] = value
        return OK

    def select(self, index: int) -> Any:
        """A database is made on first use, with its clock at 0."""
        self._server.dbs[index].time = self._db.time
        return super().select(index)

    def setex(self, key: CommandItem, seconds: int, value: bytes) -> Any:
        """fakeredis rounds the expiry down to a whole second."""
        reply = super().setex(key, seconds, value)
        key.expireat = self._db.time + seconds
        return reply

    def geodist(self, *args: Any) -> Any:
        distance = super().geodist(*args)
        return distance if distance is None else b"%.4f" % distance

    def wait(self, numreplicas: bytes, timeout: bytes) -> Any:
        """There is no replica, so whoever waits for one waits until the timeout."""
        if "READONLY" in self._host.errors:
            raise SimpleError(NO_WAIT)
        super().wait(numreplicas, timeout)
        enough = 0 if Int.decode(numreplicas) <= 0 else None
        return self._blocking(Int.decode(timeout) / 1000, lambda first: enough, lambda found: 0)

    def script_load(self, *args: bytes) -> Any:
        if len(args) == 1:
            self._host.lua.compile(args[0])
        return super().script_load(*args)

    def eval(self, script: bytes, numkeys: int, *words: bytes) -> Any:
        self._check_numkeys(numkeys, words)
        lua, db = self._host.lua, self._db_num
        compiled = lua.compile(script)
        self._server.script_cache[compiled.sha] = script
        self._script_wrote = False
        self._script_resp = 2  # also marks that a script is running, in which nothing blocks
        try:
            result = lua.run(compiled, words[:numkeys], words[numkeys:], partial(self._call_from_script, lua.runtime))
        finally:
            self._script_resp = None
            if self._db_num != db:  # a script's SELECT ends with the script
                self.select(db)
        return self._convert_lua_result(result, nested=False)

    def _convert_lua_result(self, result: Any, nested: bool = True) -> Any:
        """What has no reply of its own, such as `cjson.null` or a function, is nil."""
        reply = super()._convert_lua_result(result, nested)
        return reply if isinstance(reply, bytes | int | float | list | dict | SimpleString | SimpleError) else None

    def _call_from_script(self, runtime: Any, fields: Fields) -> Any:
        reply = DISPATCH
        if not self._script_read_only:
            reply = self._host.short_path(fields[0].lower(), fields[1:], self._db_num)
        if reply is DISPATCH:
            func, sig, args = self._look_up(fields)
            if (info := get_command_info(sig.name.encode())) and b"noscript" in info.flags:
                raise SimpleError(COMMAND_IN_SCRIPT_MSG)
            if self._script_read_only and self._is_refused_read_only(sig.name):
                raise SimpleError(SCRIPT_READ_ONLY_WRITE_MSG)
            if self._host.errors:
                self._admit_from_script(sig, args)
            reply = self._run_command(func, sig, args, True)
        return self._convert_redis_result(runtime, reply)

    # Blocking commands.

    def _blocking(self, timeout: float | None, func: Callable[[bool], Any], shape: Any = None) -> Any:
        self._attempt, self._shape = func, shape or (lambda found: found)
        found = func(True)
        if found is not None or self._in_transaction or self._script_resp:
            return self._shape(found)
        self._host.blocked[self] = None
        self._db.add_change_callback(self._host.note_change)
        if timeout:
            self._timer = self._host.loop.timer(self._host.loop.now + timeout, self._unblock, None)
        return NoResponse()

    def _blmove(self, source: bytes, destination: bytes, take: bytes, put: bytes, timeout: float) -> Any:
        """fakeredis's own gives up at once if the source does not exist."""
        ends = _parse_list_end(take), _parse_list_end(put)
        attempt = partial(self._blmovem_pass, source, destination, *ends, False, 1, True)
        return self._blocking(timeout, attempt, lambda moved: moved and moved[0])

    def retry(self) -> None:
        if self in self._host.blocked:
            with self._server.lock:
                found = self._attempt(False)
            if found is not None:
                self._unblock(found)

    def interrupt(self, error: SimpleError) -> None:
        """End a blocked command with an error."""
        self._shape = lambda found: found
        self._unblock(error)

    def _unblock(self, found: Any) -> None:
        self._stop_waiting()
        self._reply(self._shape(found))
        while self._backlog and self not in self._host.blocked:
            self.run(self._backlog.popleft())

    def _stop_waiting(self) -> None:
        self._host.blocked.pop(self, None)
        if self._timer:
            self._timer.cancel()
