"""Runs the scripts of EVAL. fakeredis compiles a script and collects all garbage on every call, which is too slow."""

import hashlib
import json
import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fakeredis import _msgs
from fakeredis._helpers import SimpleError
from fakeredis.commands_mixins import scripting_mixin as fake
from fakeredis.commands_mixins._lua_libraries import lua_libraries

from .gaps import Refuse

_LUPA = fake.LUA_MODULE  # Lua 5.1, as in Redis

# Builds the globals that Redis 7.0 gives a script, read-only as they are there, and returns `compile` and `run`.
_SET_UP = b"""
local python, null = ...
local error, getinfo, pcall, setmetatable, type = error, debug.getinfo, pcall, setmetatable, type

local function read_only(members, missing)
  setmetatable(members, {__index = missing})
  local function refuse() error("Attempt to modify a readonly table", 2) end
  return setmetatable({}, {__index = members, __newindex = refuse, __metatable = false})
end

local function gap(library, names)
  return function(_, name)
    if not names or names:find(" " .. name .. " ", 1, true) then python.refuse("Lua's " .. library .. "." .. name) end
  end
end

local function checked(result, failed)
  if failed then error(result) end
  return result
end

local function raising(name)
  local call = python[name]
  return function(...) return checked(call(...)) end
end

local globals, bit = {}, nil
for name in ([[_VERSION assert collectgarbage error gcinfo getmetatable ipairs next pairs rawequal rawget rawset select
    setmetatable tonumber tostring type unpack xpcall]]):gmatch("%S+") do
  globals[name] = _G[name]
end
local env = read_only(globals, function(_, name)
  error("Script attempted to access nonexistent global variable '" .. tostring(name) .. "'", 2)
end)

local function compile(source, name)
  if source:byte() == 27 then return nil, "user_script:1: unexpected symbol" end  -- bytecode
  local script, problem = loadstring(source, name)
  if script then return setfenv(script, env) end
  return nil, problem
end

local function error_as_text(ok, ...)
  local problem = ...
  if not ok and type(problem) == "table" and problem.err then return ok, problem.err end
  return ok, ...
end

math.random, math.randomseed = raising("random"), raising("randomseed")
globals._G, globals.loadstring = env, compile
globals.pcall = function(...) return error_as_text(pcall(...)) end
globals.load = function() python.refuse("Lua's load") end
globals.string, globals.table = read_only(string), read_only(table)
globals.math, globals.coroutine = read_only(math), read_only(coroutine)
globals.struct, globals.cmsgpack = read_only({}, gap("struct")), read_only({}, gap("cmsgpack"))
globals.bit = read_only({}, function(_, name)
  bit = bit or python.bit()  -- made on first use, since most runs have none
  return bit[name]
end)
globals.cjson = read_only({encode = raising("encode"), decode = raising("decode"), null = null}, gap("cjson"))
globals.redis = read_only({
  call = raising("call"), sha1hex = raising("sha1hex"), pcall = function(...) return (python.call(...)) end,
  error_reply = function(text) return {err = text:find(" ") and text or "ERR " .. text} end,
  status_reply = function(text) return {ok = text} end,
  setresp = function(version) if tonumber(version) ~= 2 then python.refuse("Lua's redis.setresp(3)") end end,
  replicate_commands = function() return true end, set_repl = function() end, log = function() end,
  LOG_DEBUG = 0, LOG_VERBOSE = 1, LOG_NOTICE = 2, LOG_WARNING = 3,
  REPL_NONE = 0, REPL_AOF = 1, REPL_SLAVE = 2, REPL_REPLICA = 2, REPL_ALL = 3,
  REDIS_VERSION = "7.0.0", REDIS_VERSION_NUM = 0x070000,
}, gap("redis", " acl_check_cmd breakpoint debug "))

local function with_line(problem)
  local level = 2
  while getinfo(level) and getinfo(level).source ~= "@user_script" do level = level + 1 end
  return {problem, getinfo(level) and getinfo(level).currentline or 1}
end

return compile, function(script, keys, arguments)
  globals.KEYS, globals.ARGV = keys, arguments
  local ok, result = xpcall(script, with_line)
  return ok, result
end
"""

# Compiling it would be a good part of a small run.
_SET_UP_BYTECODE = _LUPA.LuaRuntime(encoding=None).eval("function(text) return string.dump(loadstring(text)) end")(
    _SET_UP
)

Call = Callable[[list[bytes]], Any]


class Script(NamedTuple):
    sha: bytes
    function: Any


class Lua:
    """One interpreter, which belongs to one server and so to one run."""

    def __init__(self, refuse: Refuse) -> None:
        self.runtime = _LUPA.LuaRuntime(
            encoding=None, unpack_returned_tuples=True, register_eval=False, register_builtins=False
        )
        self._refuse = refuse
        self._scripts: dict[bytes, Script] = {}
        self._call: Call
        self._dice = random.Random(0)  # Lua's own generator belongs to the process, and would outlast the run
        helpers: dict[bytes, Any] = {
            b"call": self._command,
            b"sha1hex": lambda text: _sha(fake._convert_redis_arg(text)),
            b"encode": lambda value: _json(fake._cjson_lua_to_python(value)).encode(),
            b"decode": self._decode,
            b"random": self._random,
            b"randomseed": self._dice.seed,
            b"refuse": lambda feature: refuse(feature.decode()),
            b"bit": lambda: lua_libraries(_LUPA, self.runtime, lambda function: function)[b"bit"],
        }
        python = self.runtime.table_from({name: self._guarded(helper) for name, helper in helpers.items()})
        self._compile, self._run = self.runtime.execute(_SET_UP_BYTECODE, python, fake._lua_cjson_null)

    def compile(self, source: bytes) -> Script:
        if source not in self._scripts:
            if source.startswith(b"#!"):
                self._refuse("a script that starts with #!")
            function = self._compile(source, b"@user_script")
            if isinstance(function, tuple):
                raise SimpleError(f"ERR Error compiling script (new function): {function[1].decode(errors='replace')}")
            self._scripts[source] = Script(_sha(source), function)
        return self._scripts[source]

    def run(self, script: Script, keys: Sequence[bytes], arguments: Sequence[bytes], call: Call) -> Any:
        """`call` runs the script's commands."""
        self._call, table = call, self.runtime.table_from
        ok, result = self._run(script.function, table(keys), table(arguments))
        if ok:
            return result
        problem, line = result[1], result[2]
        if _LUPA.lua_type(problem) == "table" and problem[b"err"]:
            text = problem[b"err"].decode(errors="replace")
        else:
            text = f"ERR {problem.decode(errors='replace') if isinstance(problem, bytes) else problem}"
        raise SimpleError(f"{text} script: {script.sha.decode()}, on @user_script:{line}.")

    def _guarded(self, helper: Callable[..., Any]) -> Callable[..., Any]:
        """Lua gets a failure as an error reply and `true`, so that it can return the reply or raise it."""

        def guarded(*args: Any) -> Any:
            try:
                return helper(*args)
            except (SimpleError, TypeError, ValueError) as error:
                text = error.value if isinstance(error, SimpleError) else f"ERR {error}"
                return self.runtime.table_from({b"err": text.encode()}), True

        return guarded

    def _command(self, *args: Any) -> Any:
        if not args:
            raise SimpleError(_msgs.LUA_CALL_NO_ARGS_MSG)
        return self._call([arg if type(arg) is bytes else fake._convert_redis_arg(arg) for arg in args])

    def _decode(self, text: bytes) -> Any:
        value = fake._cjson_python_to_lua(json.loads(text))
        return self.runtime.table_from(value, recursive=True) if isinstance(value, dict | list) else value

    def _random(self, *bounds: float) -> float:
        return self._dice.randint(*(1, *map(int, bounds))[-2:]) if bounds else self._dice.random()


def _sha(text: bytes) -> bytes:
    return hashlib.sha1(text).hexdigest().encode()


def _json(value: Any) -> str:
    """As cjson writes it: numbers to 14 digits, slashes escaped, and other text as it is."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{_json(str(key))}:{_json(part)}" for key, part in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(_json, value))}]"
    if type(value) in (int, float):
        return f"{value:.14g}"
    return json.dumps(value, ensure_ascii=False).replace("/", "\\/")
